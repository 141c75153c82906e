"""What boosted trees have in common, whichever library grows them."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mc3_gpu._learners.base import Fold, FoldFit, Job, Learner, Params, early_stopping_batches
from mc3_gpu._learners.parameters import DEFAULTS
from mc3_gpu._learners.stopping import MIN_GAIN, EarlyStopping

ROUNDS_PER_CHECK = 4
MANY_LEAVES = 4096  # stands for no limit
# Without a floor on a leaf's summed curvature, trees go on splitting rows that are already right.
MIN_CURVATURE = 0.2
MAX_LEAF_VALUE = 10.0  # a rare class's first steps would be huge
# Categories split one against the rest: splits into two sets overfit, even with smoothing.
ONE_AGAINST_REST = 256
CLEARLY_BEHIND = 1.01
# Both the trees of a round and the meta-features grow with the classes, so a tree sees a sample.
MAX_META_COLUMNS = 64

Boost = Callable[[Job, Params, EarlyStopping], list[FoldFit]]


class BoostedTrees(Learner):
    name = "boosting"
    margins = True
    view = "raw"
    cost = 10.0
    tunes_on_sample = False  # the best tree size grows with the rows
    defaults = DEFAULTS["boosting"]

    def batches(self, job: Job, folds: list[Fold]) -> list[list[Fold]]:
        return early_stopping_batches(folds)

    def race(
        self, job: Job, folds: list[Fold], grid: list[Params], boost: Boost
    ) -> list[list[FoldFit]]:
        """Boost each grid point in turn, giving up on one that trails the best so far.

        Each has as many rounds to catch up as the best took, or more if its steps are smaller.
        """
        rows = np.concatenate([fold.test for fold in folds])
        y, weights = job.labels[rows], None if job.weights is None else job.weights[rows]
        if not self.on_host:
            y, weights = job.y[job.index(rows)], job.w[job.index(rows)]
        # A round grows a tree for each class, so it has to earn more the more classes there are.
        min_gain = min(MIN_GAIN * job.n_classes / 2, 0.02)
        fits, (checks, rate, loss) = [], (0, 0.0, math.inf)
        for part, params in self.points(job, grid):
            bar = (checks * max(1.0, rate / params["learning_rate"]), loss * CLEARLY_BEHIND)
            stopping = EarlyStopping(y, weights, min_gain=min_gain, bar=bar)
            fits.append(boost(part, params, stopping))
            if stopping.best < loss:
                checks, rate, loss = stopping.checks, params["learning_rate"], stopping.best
        return fits


def max_bins(job: Job) -> int:
    """Few rows cannot place a threshold finely, and small corrections to a level need not."""
    n = len(job.labels)
    bins = np.clip(math.isqrt(n), 64, 256) if job.features.start is None else 32
    return int(min(bins, max(16, n // 3)))


def max_leaves(job: Job, params: Params) -> int:
    """Histograms are set aside for every leaf, so allow no more than the rows can fill."""
    fillable = max(2, len(job.labels) // max(1, params["min_samples_leaf"]))
    return min(params["max_leaf_nodes"] or MANY_LEAVES, fillable)


def column_shares(job: Job, params: Params) -> tuple[float, float]:
    """`max_features`, drawn in two equal steps: for each tree, and then for each split.

    Only the first saves time, since a tree builds histograms for all the columns it has.
    """
    share = math.sqrt(params["max_features"])
    if job.features.meta is None:
        return share, share
    most = job.features.table_raw.shape[1] + MAX_META_COLUMNS
    return share * min(1.0, most / job.features.raw.shape[1]), share
