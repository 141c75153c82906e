"""A candidate once it is cross-fitted: its fold models and out-of-fold probabilities."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._learners.base import Model, Params
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.crossfit.tasks import Outcome, best_point
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._target.logit_blend import LogitBlend
from mc3_gpu._target.metrics import leaderboard_scores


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
    length: float | None = None
    """How long its folds trained on average, if they stopped early."""

    @classmethod
    def of(cls, candidate: Candidate, outcomes: list[Outcome], held: HeldOut) -> CrossFitted:
        """The best grid point on the folds of `held`, from the candidate's tasks."""
        found = {n: (o, i) for o in outcomes for i, n in enumerate(o.fold_numbers)}
        positions = [found[fold.number] for fold in held.folds]
        fits = [[o.fits[point][i] for o, i in positions] for point in range(len(outcomes[0].fits))]
        learner = candidate.learner
        best, proba, calibration = best_point(held, fits, learner.returns_scores)
        chosen = [outcome.params[best][position] for outcome, position in positions]
        popularity = Counter(map(repr, chosen))
        lengths = [fit.length for fit in fits[best] if fit.length is not None]
        return cls(
            name=candidate.name,
            engine=learner.engine,
            device="cpu" if learner.on_host or held.xp is np else "cuda",
            params=max(chosen, key=lambda point: popularity[repr(point)]),
            models=[fit.model for fit in fits[best]],
            calibration=calibration,
            oof=proba,
            outputs=[fit.held_out for fit in fits[best]],
            seconds=sum(outcome.seconds for outcome in outcomes),
            length=float(np.mean(lengths)) if lengths else None,
        )

    def line(self, held: HeldOut) -> dict[str, Any]:
        """Its part of the leaderboard."""
        proba = held.reweighted(self.oof)
        facts = {name: getattr(self, name) for name in ("engine", "device", "params")}
        scores = leaderboard_scores(proba, held.truth)
        return {"learner": self.name, **facts, **scores, "seconds": self.seconds}
