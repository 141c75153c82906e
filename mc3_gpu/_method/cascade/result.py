"""From finished levels to a fitted model and its report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._after_fit.decisions.sets import ConformalScores
from mc3_gpu._device import Array, to_host
from mc3_gpu._method.cascade.combiners import combine
from mc3_gpu._method.cascade.fitted_level import FittedLevel
from mc3_gpu._method.cascade.model import Cascade, Key
from mc3_gpu._method.cascade.origin import Origin
from mc3_gpu._method.crossfit.folds import fold_numbers
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._utils.serializable import serializable


@serializable("report")
@dataclass(eq=False)
class Report:
    """What a fit measured. Out-of-fold arrays are NaN where a row was never held out."""

    leaderboard: list[dict[str, Any]]
    consensus: list[float]
    combiner: str
    score: float
    folds: Array
    oof: Array
    learner_oof: dict[Key, Array]
    labels: np.ndarray | None = None
    """Each training row's position in `classes_`, on the host. Files before version 3 lack it."""
    weights: np.ndarray | None = None
    """The user's `sample_weight`, on the host."""
    origin: Origin | None = None
    unrepresentative: np.ndarray | None = None
    """The positions of any rows whose fold predates a class of the final model."""

    def set_scores(self) -> ConformalScores:
        """Collect the out-of-fold probabilities that calibrate the prediction sets."""
        assert self.labels is not None
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights.copy()
        if self.unrepresentative is not None:
            weights[to_host(self.unrepresentative)] = 0
        return ConformalScores.from_proba(to_host(self.oof), self.labels, weights)


def conclude(
    levels: list[FittedLevel], held: HeldOut, combiner_name: str, scaler: Scaler
) -> tuple[Cascade, Report]:
    """`held` has the rows that the combiner is fitted and scored on."""
    data, xp = levels[0].inputs.data, held.xp
    reported: dict[Key, Array] = {}
    inputs: dict[Key, Array] = {}
    for number, level in enumerate(levels, 1):
        for member in level.members:
            key = (number, member.name)
            proba = reported[key] = level.held.spread_out(held.reweighted(member.oof), np.nan)
            if len(held.rows) < len(data.labels):
                proba = proba[data.to_device(held.rows)]
            if len(level.held.rows) < len(held.rows):
                # In time order, each level holds out fewer rows. The rest keep the value below.
                proba = xp.where(xp.isnan(proba), inputs[number - 1, member.name], proba)
            inputs[key] = proba
    table = data.features.table_scaled
    table = table if len(held.rows) == len(table) else table[data.to_device(held.rows)]
    combined = combine(combiner_name, inputs, held, table)
    cascade = Cascade(
        scaler,
        data.features.table_categories,
        held.class_weights,
        [level.as_model(top=level is levels[-1]) for level in levels],
        combined.combiner,
    )
    report = Report(
        leaderboard=_leaderboard(levels, cascade),
        consensus=[level.consensus for level in levels],
        combiner=combined.name,
        score=combined.score,
        folds=fold_numbers(held.folds, len(data.labels)),
        oof=held.spread_out(combined.oof, np.nan),
        learner_oof=reported,
        unrepresentative=None if held.representative.all() else held.rows[~held.representative],
    )
    return cascade, report


def _leaderboard(levels: list[FittedLevel], cascade: Cascade) -> list[dict[str, Any]]:
    shares = dict(zip(cascade.combiner.inputs, cascade.combiner.parts, strict=True))
    feeding, fitted, lines = cascade.feeding, cascade.keys, []
    for number, level in enumerate(levels, 1):
        for line in level.lines:
            key = (number, line["learner"])
            roles = ["combined"] * (key in shares)
            if key[1] in cascade.levels[number - 1].selected:
                roles.append(f"feeds level {number + 1}" + " (unused)" * (key not in feeding))
            idle = "unused" if key in fitted else "screened out"
            lines.append(
                {
                    "level": number,
                    **{name: line[name] for name in ("learner", "engine", "device", "params")},
                    "selected": bool(roles),
                    "weight": shares.get(key, 0.0),
                    **{name: line[name] for name in ("auc", "log_loss", "accuracy", "seconds")},
                    "role": ", ".join(roles) or idle,
                }
            )
    return lines
