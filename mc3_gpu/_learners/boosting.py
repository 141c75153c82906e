"""What boosted trees have in common, whichever library grows them."""

from __future__ import annotations

from mc3_gpu._device import Array
from mc3_gpu._learners.base import Fold, Job, Learner, early_stopping_batches
from mc3_gpu._learners.parameters import DEFAULTS
from mc3_gpu._learners.stopping import MIN_GAIN, EarlyStopping

ROUNDS_PER_CHECK = 4
MANY_LEAVES = 4096  # stands for no limit
# Without a floor on a leaf's summed curvature, trees go on splitting rows that are already right.
MIN_CURVATURE = 0.2
MAX_LEAF_VALUE = 10.0  # a rare class's first steps would be huge
# Categories split one against the rest: splits into two sets overfit, even with smoothing.
ONE_AGAINST_REST = 256


class BoostedTrees(Learner):
    name = "boosting"
    margins = True
    view = "raw"
    cost = 10.0
    tunes_on_sample = False  # the best tree size grows with the rows
    defaults = DEFAULTS["boosting"]

    def batches(self, job: Job, folds: list[Fold]) -> list[list[Fold]]:
        return early_stopping_batches(folds)


def max_bins(job: Job) -> int:
    """Small corrections to the level below need few bins."""
    return 256 if job.features.start is None else 32


def boosting_stopper(y: Array, weights: Array | None, n_classes: int) -> EarlyStopping:
    """A round grows a tree for each class, so it has to earn more the more classes there are."""
    return EarlyStopping(y, weights, min_gain=min(MIN_GAIN * n_classes / 2, 0.02))
