"""Which candidates, tried on one fold, are worth fitting on the others."""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array, to_host
from mc3_gpu._method.crossfit.blending import Gain, likeliest_shares, spaced
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._target.metrics import FLOOR


def audition(trials: dict[str, Array], rivals: list[Array], held: HeldOut) -> list[str]:
    """The names of those probabilities for the rows of `held` that may add to the `rivals`.

    They are left out in turn, so put the slowest first, wherever the blend is as good without them.
    Of two twins, one thus stays.
    """
    index, truth = held.to_device(spaced(np.arange(len(held.rows)))), held.truth
    probas = (held.reweighted(proba[index]) for proba in (*trials.values(), *rivals))
    own = [proba[held.xp.arange(len(index)), truth.y[index]] + FLOOR for proba in probas]
    *own, w = to_host(held.xp.stack([*own, truth.w[index]]))

    def losses(kept: list[int]) -> np.ndarray:
        lines = np.stack([own[i] for i in kept])
        return -np.log(likeliest_shares(lines, w / w.mean()) @ lines) * w

    kept = list(range(len(own)))
    best = losses(kept)
    for leaving in range(len(trials)):
        rest = [i for i in kept if i != leaving]
        if rest and Gain.between(without := losses(rest), best).is_negligible():
            kept, best = rest, without
    return [name for i, name in enumerate(trials) if i in kept]
