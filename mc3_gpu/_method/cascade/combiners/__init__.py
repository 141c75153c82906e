"""Fits a combiner on out-of-fold probabilities, and cross-fits it for an honest score."""

from __future__ import annotations

from dataclasses import dataclass

from mc3_gpu._device import Array
from mc3_gpu._method.cascade.combiners.fwlc import fit_fwlc
from mc3_gpu._method.cascade.combiners.vote import Vote
from mc3_gpu._method.cascade.combiners.weighted import fit_weighted
from mc3_gpu._method.cascade.model import Combiner, Key
from mc3_gpu._method.crossfit.held_out import HeldOut


@dataclass(frozen=True)
class Combined:
    name: str
    combiner: Combiner
    oof: Array
    score: float


def combine(name: str, probas: dict[Key, Array], held: HeldOut, table: Array = None) -> Combined:
    """All arrays have a line for each held-out row. Only FWLC needs the scaled `table`.

    A vote and FWLC take the last level; the blend takes them all.
    """
    if name == "auto":
        options = (combine(n, probas, held, table) for n in ("weighted", "fwlc", "vote"))
        return max(options, key=lambda option: option.score)
    last = {key: proba for key, proba in probas.items() if key[0] == max(probas)[0]}
    combiner: Combiner
    if name == "vote":
        combiner = Vote(list(last))
        oof = combiner.predict(last, table)
    elif name == "weighted":
        combiner, oof = fit_weighted(probas, held)
    else:
        combiner, oof = fit_fwlc(last, held, table, as_printed=name == "fwlc_paper")
    return Combined(name, combiner, oof, held.objective.scorer(oof, held.truth))
