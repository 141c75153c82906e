"""Which candidates, tried on one fold, are worth fitting on the others."""

from __future__ import annotations

from collections.abc import Collection

from mc3_gpu._crossfit.blending import Gain, blend_losses
from mc3_gpu._crossfit.held_out import HeldOut
from mc3_gpu._crossfit.metrics import log_loss
from mc3_gpu._device import Array

# A candidate goes on after its first fold if it lowers the others' loss there by this share.
AUDITION_GAIN = 0.003
# Fewer rows cannot show such a gain, so there a loss within this factor of the best is enough too.
FEW_ROWS, AUDITION_LOSS = 1_000, 1.1


def audition(
    trials: dict[str, Array], rivals: list[Array], held: HeldOut, slow: Collection[str] = ()
) -> list[str]:
    """The names of those probabilities for the rows of `held` that add to the `rivals`.

    The `slow` ones, whose time grows with the classes, have to add that much more, and clearly,
    also to the others that passed.
    """
    passed = [n for n in trials if n not in slow and _adds(trials[n], rivals, held, False)]
    rivals = rivals + [trials[name] for name in passed]
    return passed + [n for n in trials if n in slow and _adds(trials[n], rivals, held, True)]


def _adds(proba: Array, others: list[Array], held: HeldOut, slow: bool) -> bool:
    own, *rest = (log_loss(held.reweighted(p), held.truth) for p in (proba, *others))
    if not others or own <= min(rest) * (AUDITION_LOSS if len(held.rows) < FEW_ROWS else 1):
        return True
    gain = Gain.between(blend_losses(held, others), blend_losses(held, [proba, *others]))
    if slow:
        return gain.share - 2 * gain.error > AUDITION_GAIN * held.n_classes
    return gain.share > max(AUDITION_GAIN, gain.error / 2)
