"""Gradient-boosted trees on the GPU with XGBoost, trained from GPU arrays with early stopping."""

from __future__ import annotations

import functools
import json
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from mc3_gpu._device import Array, gpu_problem, namespace, to_device
from mc3_gpu._learners.base import FoldFit, Grid, GridFits, Params, Regressor, select_targets
from mc3_gpu._learners.boosting import (
    BoostedTrees,
    boost_in_step,
    cap_leaf_count,
    choose_max_bins,
    compute_column_fractions,
    expand_monotonic_cst,
)
from mc3_gpu._learners.budget import Budget, EarlyStopping
from mc3_gpu._learners.cuml_engine.library import Absent, release_idle_memory
from mc3_gpu._learners.loss import AbsoluteError, get_loss, is_regression
from mc3_gpu._learners.models import expand_binary_scores
from mc3_gpu._learners.trees import LiveTrees
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet

MAX_EDGE_ROWS = 500_000
# A depth-wise tree spends leaves where there is little to gain. To match a leaf-wise tree it grows
# deeper, with more L2 regularization. The benchmarks compare the two.
DEPTH_FACTOR, EXTRA_L2 = 4 / 3, 5.0
OUT_OF_MEMORY = ("out of memory", "bad_alloc", "Memory allocation error")


@functools.cache
def xgboost_problem() -> str | None:
    """Return why XGBoost cannot use the GPU, or None if it is worth self-testing."""
    if (problem := gpu_problem()) is not None:
        return problem
    try:
        import xgboost

        build = xgboost.build_info()
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == "xgboost":
            return Absent("XGBoost is not installed")
        return f"XGBoost does not start ({type(error).__name__}: {error})"
    if not build["USE_CUDA"]:
        return Absent("this XGBoost was built without CUDA")
    needed = build["CUDA_VERSION"][0]
    if needed > (supported := namespace("cuda").cuda.runtime.driverGetVersion() // 1000):
        return (
            f"this XGBoost needs CUDA {needed}, and the driver stops at {supported}. "
            f"Install the extra cuda{supported}, or a newer driver"
        )
    return None


class XGBoostTrees(LiveTrees):
    """A fitted XGBoost booster, which predicts raw scores on the GPU."""

    def predict(self, features: Features) -> Array:
        """Return raw scores (n_rows, n_outputs), computed on the GPU wherever `features` are."""
        X = to_device(features.raw, namespace("cuda"))
        scores = self.fitted.inplace_predict(X, predict_type="margin")
        return to_device(expand_binary_scores(scores, self.regression), features.xp)

    def as_treelite(self) -> Any:
        import treelite

        return treelite.frontend.from_xgboost(self.fitted)


class Boosting(BoostedTrees):
    engine = "xgboost"

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Bin the folds once, and boost each grid point. Raise MemoryError if the GPU is full."""
        from xgboost.core import XGBoostError

        def boost(params: Params, stopping: EarlyStopping, budget: Budget) -> list[FoldFit]:
            boosters = [_FoldBooster(data, fold, matrix, params, budget) for fold, matrix in binned]
            return boost_in_step(boosters, data, params["max_iter"], stopping, budget)

        release_idle_memory()
        try:
            binned = list(zip(folds, _bin_folds(data, folds), strict=True))
            return self.boost_grid(data, grid, budget, boost)
        except XGBoostError as error:
            if any(sign in str(error) for sign in OUT_OF_MEMORY):
                raise MemoryError(f"XGBoost: {str(error).splitlines()[0]}") from error
            raise


class BoostingRegressor(Regressor, Boosting):
    pass


def supports_grid(grid: Sequence[Params]) -> bool:
    """Return whether XGBoost can grow these trees: it cannot draw thresholds at random."""
    return not any(point.get("extra_trees") for point in grid)


class _FoldBooster:
    """One fold's XGBoost booster, with its current raw scores on the held-out rows."""

    def __init__(
        self, data: TrainingSet, fold: Fold, binned: Any, params: Params, budget: Budget
    ) -> None:
        import xgboost

        test = data.to_device(fold.test)
        self.fold, self.xp, self.binned, self.n_rounds = fold, data.xp, binned, 0
        self.booster = xgboost.Booster(_translate_params(data, fold, params, budget), [binned])
        self.held_out = data.features.raw[test]
        self.scores = _get_base_margin(data, test)
        self.regression = is_regression(data.target)
        self.differentiate = None
        if isinstance(loss := get_loss(data.target), AbsoluteError):
            train = data.to_device(fold.train)
            self.differentiate = loss.make_derivatives(data, fold.train, data.xp)
            self.train_rows = data.features.raw[train]
            self.train_scores = _get_base_margin(data, train)
            if self.train_scores is None:
                start = loss.fit_tree_intercept(*select_targets(data, fold.train))[0]
                self.train_scores = data.xp.full(len(train), start, np.float32)

    def grow(self, rounds: int) -> Array:
        """Train more rounds, and return the held-out raw scores. Raise if it ran on the CPU."""
        first, last = self.n_rounds, self.n_rounds + rounds
        self.n_rounds = last
        for number in range(first, last):
            if self.differentiate is None:
                self.booster.update(self.binned, number)
                continue
            gradients, hessians = self.differentiate(self.train_scores)
            self.booster.boost(self.binned, number, grad=gradients, hess=hessians)
            self.train_scores = self._add(self.train_rows, self.train_scores, number, number + 1)
        if first == 0:
            _require_gpu(self.booster)
        self.scores = self._add(self.held_out, self.scores, first, last)
        return expand_binary_scores(self.scores, self.regression)

    def make_model(self, rounds: int) -> XGBoostTrees:
        """Copy the trees of the first `rounds`, free of the training data and its GPU buffers."""
        return XGBoostTrees(self.booster[:rounds], "raw", True, self.regression)

    def _add(self, X: Array, scores: Array | None, first: int, last: int) -> Array:
        """Add these rounds' trees to the `scores` of `X`. `predict` would return a host array."""
        return self.booster.inplace_predict(
            X, predict_type="margin", iteration_range=(first, last), base_margin=scores
        )


def _get_base_margin(data: TrainingSet, rows: Array) -> Array | None:
    """Return the initial scores of `rows` in the shape that XGBoost takes, or None at level 1."""
    scores = data.features.initial_scores
    return None if scores is None else get_loss(data.target).reduce_scores(scores[rows])


def _bin_folds(data: TrainingSet, folds: list[Fold]) -> list[Any]:
    """Return a QuantileDMatrix of each fold's training rows. All folds share the bin edges."""
    import xgboost

    xp, raw = data.xp, data.features.raw
    counts = np.zeros(raw.shape[1], np.float32)
    counts[: len(data.features.table_categories)] = data.features.table_categories
    matrix = functools.partial(
        xgboost.QuantileDMatrix,
        feature_types=["c" if count > 2 else "q" for count in counts],
        enable_categorical=True,
        max_bin=choose_max_bins(data),
    )
    sample = raw
    if len(raw) > MAX_EDGE_ROWS:
        sample = raw[data.to_device(data.rng().integers(len(raw), size=MAX_EDGE_ROWS))]
    # XGBoost gives bins to the categories up to the highest that it sees.
    highest = np.where(counts > 2, counts - 1, np.float32("nan"))
    edges = matrix(xp.concatenate([sample, data.to_device(highest[None])]))
    return [
        matrix(
            raw[rows],
            label=data.y[rows].astype(np.float32),
            weight=None if data.weights is None else data.w[rows],
            base_margin=_get_base_margin(data, rows),
            ref=edges,
        )
        for rows in (data.to_device(fold.train) for fold in folds)
    ]


def _translate_params(data: TrainingSet, fold: Fold, params: Params, budget: Budget) -> Params:
    """Translate scikit-learn's parameter names into XGBoost's booster parameters."""
    loss, fit_intercept = get_loss(data.target), data.features.initial_scores is None
    objective = loss.make_xgboost_params(*select_targets(data, fold.train), fit_intercept)
    by_tree, by_split = compute_column_fractions(data, params)
    depth = round(DEPTH_FACTOR * math.log2(cap_leaf_count(data, params)))
    if signs := expand_monotonic_cst(data, params):
        objective["monotone_constraints"] = signs
    return objective | {
        "device": "cuda",
        "tree_method": "hist",
        "max_bin": choose_max_bins(data),
        # Growing the best leaf first would make the host wait after every split.
        "grow_policy": "depthwise",
        "learning_rate": params["learning_rate"] * loss.xgboost_rate_factor,
        # `max_leaves` would go to a level's nodes from left to right, whatever they gain.
        "max_depth": min(depth, params["max_depth"] or depth),
        # XGBoost bounds a leaf's sum of hessians, not its row count.
        "min_child_weight": params["min_samples_leaf"] * loss.least_hessian,
        "max_delta_step": loss.max_leaf_value,
        "reg_lambda": params["l2_regularization"] + EXTRA_L2,
        "reg_alpha": params["reg_alpha"],
        "subsample": params["subsample"],
        "colsample_bytree": by_tree,
        # Sampling columns allocates and sorts on the GPU, which is too slow to do for each node.
        "colsample_bylevel": by_split,
        "seed": data.fold_seed(fold),
        "nthread": budget.threads,
    }


def _require_gpu(booster: Any) -> None:
    """Raise if the booster ran on the CPU: without a GPU, XGBoost only warns and carries on."""
    device = json.loads(booster.save_config())["learner"]["generic_param"]["device"]
    if not device.startswith("cuda"):
        raise RuntimeError(f"XGBoost was asked for the GPU but ran on {device!r}")
