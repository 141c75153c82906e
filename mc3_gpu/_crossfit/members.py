"""A candidate once it is cross-fitted: its fold models and out-of-fold probabilities."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

import numpy as np

from mc3_gpu._crossfit.blending import Gain, blend_losses
from mc3_gpu._crossfit.calibration import LogitBlend
from mc3_gpu._crossfit.held_out import HeldOut
from mc3_gpu._crossfit.metrics import accuracy, auc, log_loss
from mc3_gpu._crossfit.tasks import Outcome, best_point
from mc3_gpu._device import Array
from mc3_gpu._learners.base import Model, Params
from mc3_gpu._presets.candidate import Candidate

# A candidate goes on after its first fold if it lowers the others' loss there by this share.
AUDITION_GAIN = 0.003
# Fewer rows cannot show such a gain, so there a loss within this factor of the best is enough too.
FEW_ROWS, AUDITION_LOSS = 1_000, 1.1


@dataclass
class CrossFitted:
    name: str
    engine: str
    device: str
    params: Params
    """The grid point that most folds chose."""
    models: list[Model]
    calibration: LogitBlend | None
    oof: Array
    """A line for each row that its folds held out, before class weights."""
    outputs: list[Array]
    """Each fold's part of `oof`, before calibration."""
    seconds: float
    hurried: bool
    screened_out: bool = False
    """Whether it ended after one fold, as no help to the others."""

    @classmethod
    def of(cls, candidate: Candidate, outcomes: list[Outcome], held: HeldOut) -> CrossFitted:
        """The best grid point, put together from the candidate's tasks."""
        found = {n: (o, i) for o in outcomes for i, n in enumerate(o.fold_numbers)}
        positions = [found[fold.number] for fold in held.folds]
        fits = [[o.fits[point][i] for o, i in positions] for point in range(len(outcomes[0].fits))]
        learner = candidate.learner
        best, proba, calibration = best_point(held, fits, learner.margins)
        chosen = [outcome.params[best][position] for outcome, position in positions]
        popularity = Counter(map(repr, chosen))
        return cls(
            name=candidate.name,
            engine=learner.engine,
            device="cpu" if learner.on_host or held.data.xp is np else "cuda",
            params=max(chosen, key=lambda point: popularity[repr(point)]),
            models=[fit.model for fit in fits[best]],
            calibration=calibration,
            oof=proba,
            outputs=[fit.held_out for fit in fits[best]],
            seconds=sum(outcome.seconds for outcome in outcomes),
            hurried=any(outcome.hurried for outcome in outcomes),
        )

    def scores(self, held: HeldOut) -> dict[str, float]:
        proba = held.reweighted(self.oof)
        return {metric.__name__: metric(proba, held.truth) for metric in (auc, log_loss, accuracy)}


def passes_audition(proba: Array, others: list[Array], held: HeldOut, dear: bool) -> bool:
    """Whether `proba` promises to add to the `others`, judged on the rows of one fold.

    A `dear` learner, whose time grows with the classes, has to add that much more, and clearly.
    """
    own, *rest = (log_loss(held.reweighted(p), held.truth) for p in (proba, *others))
    if not others or own <= min(rest) * (AUDITION_LOSS if len(held.rows) < FEW_ROWS else 1):
        return True
    gain = Gain.between(blend_losses(held, others), blend_losses(held, [proba, *others]))
    if dear:
        return gain.share - 2 * gain.error > AUDITION_GAIN * held.data.n_classes
    return gain.share > max(AUDITION_GAIN, gain.error / 2)
