"""The parameters and early stopping that all engines of gradient-boosted trees share."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Iterable, Mapping
from operator import methodcaller
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.base import (
    TRAINING_LENGTH,
    FoldFit,
    Grid,
    GridFits,
    Learner,
    Params,
    get_positive,
    select_targets,
)
from mc3_gpu._learners.budget import Budget, EarlyStopping, FixedLength
from mc3_gpu._learners.loss import get_loss
from mc3_gpu._learners.models import add_initial_scores
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.training_set import TrainingSet

ROUNDS_PER_CHECK = 4
# Boosting stops once the learning rates of the rounds without a gain add up to about this.
PATIENCE = 1.6
MANY_LEAVES = 4096  # replaces `max_leaf_nodes=None`
# Without a minimum sum of hessians in a leaf, trees keep splitting rows that are already right.
MIN_LEAF_HESSIAN = 0.2
# Categorical splits are one-vs-rest up to this many categories. Splits into two sets overfit.
MAX_ONE_HOT_CATEGORIES = 256
# The trees per round and the meta-features both grow with the classes, so a tree sees a sample.
MAX_META_COLUMNS = 64
# A tree learns only the interactions among the columns that it has.
MIN_TREE_COLUMNS, MIN_SPLIT_COLUMNS = 8, 4

Boost = Callable[[Params, EarlyStopping, Budget], list[FoldFit]]


class BoostedTrees(Learner):
    """The base class of the "boosting" learner on LightGBM, XGBoost and the native kernels."""

    name = "boosting"
    returns_scores = True
    stops_early = True
    representation = "raw"
    cost = 10.0
    tunes_on_sample = False  # the best tree size grows with the rows
    monotone = True
    defaults = {
        "learning_rate": 0.1,
        "max_iter": 1000,
        "max_leaf_nodes": 31,
        "max_depth": None,
        "min_samples_leaf": 10,
        "l2_regularization": 0.3,
        "max_features": 0.5,
        "subsample": 1.0,
        "reg_alpha": 0.0,
        "extra_trees": False,
        "tol": 1e-3,
    }
    upper_grid = {
        "max_leaf_nodes": [8],
        "max_features": [0.5],
        "min_samples_leaf": [40],
        "learning_rate": [0.05],
        "l2_regularization": [1.0],
    }
    self_test_params = {"max_iter": 8, "learning_rate": 0.4}
    self_test_tolerance = 1.0  # random draws differ, so only the labels are compared

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """Count the histogram values for the leaves of the tree that is growing."""
        return 15_000 * shape.n_columns

    def accepts(self, names: Collection[str]) -> bool:
        """Return whether all `names` are in `defaults` or are "monotonic_cst"."""
        return super().accepts(set(names) - {"monotonic_cst"})

    def boost_grid(self, data: TrainingSet, grid: Grid, budget: Budget, boost: Boost) -> GridFits:
        """Call the engine's `boost` for each grid point, with its stopping rule and budget."""
        # A round grows a tree for each output, so it must gain more when there are more.
        factor = min(data.target.n_outputs / 2, 20)

        def make_stopping_rule(params: Params) -> EarlyStopping:
            if TRAINING_LENGTH in params:
                return FixedLength(params[TRAINING_LENGTH] / ROUNDS_PER_CHECK)
            checks = PATIENCE / (ROUNDS_PER_CHECK * get_positive(params, "learning_rate"))
            return EarlyStopping(int(np.clip(round(checks), 2, 4)), params["tol"] * factor)

        points = self.iterate_grid(grid, budget)
        return [boost(params, make_stopping_rule(params), limits) for params, limits in points]


def boost_in_step(
    boosters: list[Any],
    data: TrainingSet,
    max_iter: int,
    stopping: EarlyStopping,
    budget: Budget,
    map_folds: Callable[..., Iterable[Array]] = map,
) -> list[FoldFit]:
    """Grow the folds' LightGBM or XGBoost boosters until their combined held-out loss stalls.

    `boosters` are an engine's `_FoldBooster`s. `map_folds` may be the `map` of a thread pool.
    """
    if max_iter < 1:
        raise ValueError(f"max_iter={max_iter!r} must be at least 1")
    xp = boosters[0].xp
    y, weights = select_targets(data, np.concatenate([booster.fold.test for booster in boosters]))
    weights = None if weights is None else to_device(weights, xp)
    loss = get_loss(data.target).held_out_loss(to_device(y, xp), weights)
    for done in range(0, max_iter, ROUNDS_PER_CHECK):
        grow = methodcaller("grow", int(min(ROUNDS_PER_CHECK, max_iter - done)))
        scores = list(map_folds(grow, boosters))
        if stopping.record(loss(xp.concatenate(scores))):
            lengths, best = [booster.n_rounds for booster in boosters], scores
        if stopping.done or budget.past_soft_deadline:
            break
    return [
        FoldFit(add_initial_scores(booster.make_model(n), data.features), to_device(z, data.xp), n)
        for booster, n, z in zip(boosters, lengths, best, strict=True)
    ]


def choose_max_bins(data: TrainingSet) -> int:
    """Choose the bins per column: fewer for small tables, and for higher levels' corrections."""
    n = data.n_rows
    bins = np.clip(math.isqrt(n), 64, 256) if data.features.initial_scores is None else 32
    return int(min(bins, max(16, n // 3)))


def cap_leaf_count(data: TrainingSet, params: Params) -> int:
    """Cap `max_leaf_nodes` at what the rows can fill, since every leaf costs a histogram."""
    fillable = max(2, data.n_rows // max(1, params["min_samples_leaf"]))
    return min(params["max_leaf_nodes"] or MANY_LEAVES, fillable)


def expand_monotonic_cst(data: TrainingSet, params: Params) -> tuple[int, ...]:
    """Expand `monotonic_cst`, a list or a dict by index, to all columns; () if all are 0."""
    given = params.get("monotonic_cst")
    if given is None:
        return ()
    given = given if isinstance(given, Mapping) else dict(enumerate(given))
    signs = tuple(int(given.get(column, 0)) for column in range(data.features.raw.shape[1]))
    return signs if any(signs) else ()


def count_sampled_columns(data: TrainingSet, params: Params) -> tuple[int, int]:
    """Return how many columns to sample for each tree, and from those for each split.

    Each step takes the square root of `max_features`. Only the first saves time, since a tree
    builds histograms for all its columns.
    """
    features, step = data.features, math.sqrt(params["max_features"])
    n_columns = features.raw.shape[1]
    offered = min(n_columns, features.table_raw.shape[1] + MAX_META_COLUMNS)
    by_tree = min(n_columns, max(MIN_TREE_COLUMNS, round(offered * step)))
    by_split = min(by_tree, max(MIN_SPLIT_COLUMNS, round(offered * params["max_features"])))
    return by_tree, by_split


def compute_column_fractions(data: TrainingSet, params: Params) -> tuple[float, float]:
    """Return `count_sampled_columns` as the fractions that LightGBM and XGBoost take."""
    by_tree, by_split = count_sampled_columns(data, params)
    return _to_fraction(by_tree, data.features.raw.shape[1]), _to_fraction(by_split, by_tree)


def _to_fraction(count: int, total: int) -> float:
    """Return a fraction of `total` that gives `count` rounded down (XGBoost) or off (LightGBM)."""
    return min(1.0, (count + 0.25) / total)
