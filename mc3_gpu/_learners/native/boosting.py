"""Gradient-boosted trees on our own kernels, with all folds and outputs in the same launches."""

from __future__ import annotations

import functools
import math
from collections.abc import Collection, Sequence

import numpy as np

from mc3_gpu._device import Array, to_host
from mc3_gpu._learners.base import (
    FoldFit,
    Grid,
    GridFits,
    Learner,
    Params,
    Regressor,
    predict_held_out,
    select_targets,
)
from mc3_gpu._learners.boosting import (
    MIN_LEAF_HESSIAN,
    ROUNDS_PER_CHECK,
    BoostedTrees,
    cap_leaf_count,
    choose_max_bins,
    count_sampled_columns,
)
from mc3_gpu._learners.budget import Budget, EarlyStopping
from mc3_gpu._learners.loss import get_loss, is_regression
from mc3_gpu._learners.models import add_initial_scores
from mc3_gpu._learners.native.boosted_model import Binning, BoostedModel
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu.ops import _trees
from mc3_gpu.ops._boosting import LOSS_UNITS, MAX_INTEGER, TEMPERATURES, Objective, bin_rows
from mc3_gpu.ops._trees import TreeGrower, TreeSettings, download_splits

# The host reads the held-out losses when early stopping could first end the fit, but at least this
# often, so that it notices a time limit or Ctrl-C.
MAX_ROUNDS_PER_WAIT = 64
# Each level of a tree costs three launches, so it may be only this much deeper than balanced.
EXTRA_LEVELS = 4
# Each parameter's least and greatest value.
RANGES = {
    "learning_rate": (1e-12, math.inf),
    "max_iter": (1, math.inf),
    "max_leaf_nodes": (2, math.inf),
    "min_samples_leaf": (0, math.inf),
    "l2_regularization": (0, math.inf),
    "reg_alpha": (0, math.inf),
    "max_features": (1e-12, 1),
    "subsample": (1e-12, 1),
}


class Boosting(BoostedTrees):
    """Boosting on a GPU. On NumPy it grows the same trees slowly, as the kernels' reference."""

    engine = "native"
    kernels = ("trees", "boosting")
    self_test_params = {"max_iter": 4, "learning_rate": 0.4, "max_leaf_nodes": 4}
    self_test_tolerance = Learner.self_test_tolerance

    @staticmethod
    def supports_grid(grid: Sequence[Params]) -> bool:
        """Return whether the kernels support each `max_leaf_nodes`, or at worst one leaf fewer."""
        leaves = [point.get("max_leaf_nodes", 0) for point in grid]
        return all(count is not None and count <= _trees.MAX_LEAVES + 1 for count in leaves)

    def accepts(self, names: Collection[str]) -> bool:
        """Return whether all `names` are in `defaults`. Monotonic constraints need a library."""
        return set(names) <= set(self.defaults)

    def count_working_values(self, shape: Shape, width: int, n_points: int, n_folds: int) -> int:
        """Count the bins, scores and targets that each fold holds for every row."""
        per_row = shape.n_columns // 4 + 3 * shape.n_classes + 3  # bins; scores; targets
        return n_folds * shape.n_rows * per_row

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Bin the folds once, and boost each grid point with early stopping."""
        boost = functools.partial(_boost, data, folds, BinnedFolds(data, folds))
        return self.boost_grid(data, grid, budget, boost)


class BoostingRegressor(Regressor, Boosting):
    pass


class BinnedFolds:
    """Each fold's rows, binned: its training rows, then its held-out rows, then padding."""

    def __init__(self, data: TrainingSet, folds: list[Fold]) -> None:
        self.data, self.binning = data, Binning.fit(data, choose_max_bins(data))
        self.sizes = np.array([(len(f.train), len(f.train) + len(f.test)) for f in folds], np.int32)
        rows = np.zeros((len(folds), -(-self.sizes.max() // 32) * 32), np.int32)
        for own, fold, (middle, end) in zip(rows, folds, self.sizes, strict=True):
            own[:middle], own[middle:end] = fold.train, fold.test
        self.rows = data.to_device(rows)
        self.bins = bin_rows(data.features.raw, self.rows, data.to_device(self.binning.edges))
        self.loss = get_loss(data.target)
        self.n_outputs = self.loss.n_scores
        priors = [self.loss.fit_tree_intercept(*select_targets(data, f.train)) for f in folds]
        self.intercepts = np.array(priors, np.float32)
        if data.features.initial_scores is not None:
            self.intercepts[...] = 0
        self.held_out_weight = sum(
            len(f.test) if data.weights is None else float(data.weights[f.test].sum())
            for f in folds
        )

    def build_objective(self, subsample: float) -> Objective:
        """Return the loss kernel's inputs, scaled so that gradients fill the integer range."""
        data = self.data
        scale = MAX_INTEGER / (1.0 if data.weights is None else float(data.weights.max()))
        targets, sizes = data.y[self.rows].astype(np.float32), data.to_device(self.sizes)
        max_gradient, max_hessian = self.loss.bound_derivatives(data)
        settings = scale / max_gradient, scale / max_hessian, subsample, max_gradient
        return Objective(self.loss.boosting_loss, targets, data.w[self.rows], sizes, *settings)

    def make_initial_scores(self) -> Array:
        """Return raw scores (folds * outputs, padded rows): the prior or the previous level's."""
        data, previous = self.data, self.data.features.initial_scores
        scores = data.xp.empty((len(self.rows), self.n_outputs, self.rows.shape[1]), np.float32)
        if previous is None:
            scores[...] = data.to_device(self.intercepts)[:, :, None]
        else:
            previous = self.loss.reduce_scores(previous).reshape(len(previous), -1)
            scores[...] = previous[self.rows].mT
        return scores.reshape(-1, scores.shape[2])


def make_tree_settings(data: TrainingSet, params: Params, objective: Objective) -> TreeSettings:
    """Translate scikit-learn's parameters into the units of the integer gradients.

    Raises ValueError for a parameter outside its range in `RANGES`.
    """
    for name, (low, high) in RANGES.items():
        if not low <= params[name] <= high:
            raise ValueError(f"{name}={params[name]!r} must lie between {low:g} and {high:g}")
    leaves = int(min(cap_leaf_count(data, params), _trees.MAX_LEAVES))
    balanced = math.log2(leaves)
    depth = params["max_depth"] or round(balanced + min(balanced, EXTRA_LEVELS))
    by_tree, by_split = (min(n, _trees.MAX_COLUMNS) for n in count_sampled_columns(data, params))
    ratio = objective.hessian_scale / objective.gradient_scale
    return TreeSettings(
        max_leaves=leaves,
        max_depth=int(min(depth if depth > 0 else leaves, leaves - 1, _trees.MAX_DEPTH)),
        tree_columns=by_tree,
        split_columns=by_split,
        random_thresholds=bool(params["extra_trees"]),
        l1=params["reg_alpha"] * objective.gradient_scale,
        l2=params["l2_regularization"] * objective.hessian_scale,
        min_hessian=max(1.0, MIN_LEAF_HESSIAN * objective.hessian_scale),
        min_rows=params["min_samples_leaf"] - 0.5,  # the estimated count is rounded off
        max_value=get_loss(data.target).max_leaf_value / ratio,
        rate=params["learning_rate"] * ratio,
    )


class Booster:
    """The state of all folds' boosting for one set of parameters."""

    def __init__(self, rows: BinnedFolds, params: Params, seed: int) -> None:
        self.data, self.rng = rows.data, np.random.default_rng(seed)
        self.objective = rows.build_objective(params["subsample"])
        settings = make_tree_settings(self.data, params, self.objective)
        n_train, root_rows = int(rows.sizes[:, 0].max()), rows.sizes[:, 0] * params["subsample"]
        self.grower = TreeGrower(
            *(rows.bins, rows.binning.kinds, n_train, root_rows.astype(np.int32)),
            *(rows.n_outputs, settings),
        )
        self.scores = rows.make_initial_scores()
        self.gradients = self.data.xp.empty(self.scores.shape, np.int32)
        self.slots = self.data.xp.empty(self.scores.shape, np.uint8)
        self.objective.differentiate(self.scores, self.gradients, self.slots, seed, None)
        self.trees: list[Array] = []

    def queue_rounds(self, n_rounds: int) -> Array:
        """Queue more boosting rounds; return held-out loss sums (n_checks, n_temperatures)."""
        grower, xp = self.grower, self.data.xp
        draws = self.rng.random((n_rounds, grower.n_trees, grower.bins.shape[1] + 1))
        seeds = (draws[:, 0, -1] * 2**32).astype(np.int64).tolist()
        columns = draws[:, :, :-1].argsort(axis=2)[:, :, : grower.settings.tree_columns]
        columns = self.data.to_device(columns.astype(np.int32, order="C"))
        self.trees.append(trees := grower.allocate(n_rounds))
        losses = xp.zeros((-(-n_rounds // ROUNDS_PER_CHECK), len(TEMPERATURES)), np.int64)
        for number, seed in enumerate(seeds):
            grower.grow(self.gradients, self.slots, columns[number], seed, trees[number])
            grower.add(trees[number], self.scores)
            is_check = (number + 1) % ROUNDS_PER_CHECK == 0 or number + 1 == n_rounds
            sums = losses[number // ROUNDS_PER_CHECK] if is_check else None
            self.objective.differentiate(self.scores, self.gradients, self.slots, seed, sums)
        return losses


def _boost(
    data: TrainingSet,
    folds: list[Fold],
    rows: BinnedFolds,
    params: Params,
    stopping: EarlyStopping,
    budget: Budget,
) -> list[FoldFit]:
    """Boost all folds together, and stop early on their combined held-out loss."""
    booster, done, best = Booster(rows, params, data.fold_seed(folds[0])), 0, 0
    while not done or not (
        stopping.done or budget.past_soft_deadline or done == params["max_iter"]
    ):
        n_rounds = min(stopping.checks_left * ROUNDS_PER_CHECK, MAX_ROUNDS_PER_WAIT)
        n_rounds = int(min(n_rounds, params["max_iter"] - done))
        losses = to_host(booster.queue_rounds(n_rounds)).min(axis=1) / LOSS_UNITS
        losses = rows.loss.summarize(losses / max(rows.held_out_weight, 1e-30))
        for check, loss in enumerate(losses, 1):
            if stopping.record(loss):
                best = done + min(check * ROUNDS_PER_CHECK, n_rounds)
        done += n_rounds
    trees = download_splits(data.xp.concatenate(booster.trees)[:best])
    models = [
        BoostedModel.from_splits(own, rows.binning, intercept, is_regression(data.target))
        for own, intercept in zip(np.split(trees, len(folds), axis=1), rows.intercepts, strict=True)
    ]
    wrapped = [add_initial_scores(model, data.features) for model in models]
    return predict_held_out(data, folds, [wrapped], best)[0]
