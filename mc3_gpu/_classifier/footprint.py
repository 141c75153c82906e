"""A fit's peak memory, estimated before it starts."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from mc3_gpu._cascade.plan import Plan
from mc3_gpu._device import free_bytes
from mc3_gpu._learners.parameters import MAX_TREE_ROWS
from mc3_gpu._presets.presets import Shape
from mc3_gpu._views.scaling import MAX_INDICATORS

GIB = 2**30
# For each column: the network's first layer, for each fold, with its gradient and averages...
NETWORK_VALUES = 6000
# ...and for each class and grid point too: a linear model's weights and the optimiser's history.
LINEAR_VALUES = 150
# For each column: boosting's histograms, for the leaves of the tree that is growing.
HISTOGRAM_VALUES = 15_000
# For each column, class and fold: the kernel densities' bins, their counts and the smoothing.
DENSITY_VALUES = 400
# A forest's tree has about this many nodes for each leaf's worth of rows, unless classes lie apart.
NODES_PER_LEAF = 0.7
NODE_BYTES = 64


def estimate_bytes(shape: Shape, categories: tuple[int, ...], plan: Plan) -> int:
    """Scratch space is left out, since chunks shrink to fit what remains."""
    raw, n_classes = len(categories), shape.n_classes
    scaled = sum(min(count, MAX_INDICATORS) or 1 for count in categories)
    first, upper = plan.candidates(1), len(plan.candidates(2))
    per_row = raw + scaled + 16  # and labels, weights, folds
    # Out-of-fold probabilities of every level, and one more level's worth while it is tuned.
    per_row += (2 * len(first) + (plan.max_levels - 1) * upper) * n_classes
    # One level's own copy of both views with the meta-features, or a fold's with derived columns.
    if plan.max_levels > 1 or "derived" in plan.forms:
        per_row += raw + 2 * scaled
    if plan.max_levels > 1:
        per_row += 4 * upper * (2 * n_classes + 1)
    points = max(len(c.grid) if c.learner.engine == "native" else 1 for c in first)
    linear = LINEAR_VALUES * points * (n_classes if n_classes > 2 else 1)
    per_column = max(NETWORK_VALUES, linear)
    names = {c.learner.name for c in first}
    if "kde_bayes" in names:
        per_column = max(per_column, DENSITY_VALUES * n_classes * _n_folds(plan))
    histograms = raw * HISTOGRAM_VALUES if "boosting" in names else 0
    return 4 * (shape.n_rows * per_row + max(scaled * per_column, histograms))


def forest_bytes(shape: Shape, plan: Plan) -> int:
    """scikit-learn's trees, on the host. Every node holds a share for each class."""
    n_folds, nodes = _n_folds(plan), 0.0
    n_rows = min(shape.n_rows * (1 - 1 / n_folds), MAX_TREE_ROWS)
    for candidate in plan.candidates(1):
        learner = candidate.learner
        if learner.engine == "sklearn" and learner.name in ("forest", "extra_trees"):
            params = learner.defaults | candidate.grid[0]
            trees, leaf, depth = (
                params[k] for k in ("n_estimators", "min_samples_leaf", "max_depth")
            )
            if isinstance(trees, int) and isinstance(leaf, int) and leaf > 0 and depth is None:
                nodes += trees * NODES_PER_LEAF * n_rows / leaf
    return int(nodes * n_folds * (NODE_BYTES + 8 * shape.n_classes))


def _n_folds(plan: Plan) -> int:
    """A splitter's number is not known yet."""
    return int(plan.cv) if isinstance(plan.cv, Integral) else 2


def check_fits(shape: Shape, categories: tuple[int, ...], plan: Plan, xp: Any) -> None:
    needed, free = estimate_bytes(shape, categories, plan), free_bytes(xp)
    needed += forest_bytes(shape, plan) if xp is np else 0
    if needed > free:
        place, other = ("host", "") if xp is np else ("GPU", ' or device="cpu"')
        raise MemoryError(
            f"This fit needs about {needed / GIB:.3g} GiB of {place} memory, and "
            f"{free / GIB:.3g} GiB is free. Use fewer rows, columns, classes or learners, or "
            f"MC3RClassifier(max_levels=1){other}."
        )
