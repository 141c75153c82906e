"""Gradient-boosted trees on the CPU with LightGBM, binned once per task and stopped early."""

from __future__ import annotations

import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.base import (
    FoldFit,
    Grid,
    GridFits,
    Params,
    Regressor,
    group_folds_for_early_stopping,
    select_targets,
)
from mc3_gpu._learners.boosting import (
    MAX_ONE_HOT_CATEGORIES,
    MIN_LEAF_HESSIAN,
    BoostedTrees,
    boost_in_step,
    cap_leaf_count,
    choose_max_bins,
    compute_column_fractions,
    expand_monotonic_cst,
)
from mc3_gpu._learners.budget import Budget, EarlyStopping
from mc3_gpu._learners.loss import AbsoluteError, get_loss, is_regression
from mc3_gpu._learners.models import expand_binary_scores
from mc3_gpu._learners.trees import LiveTrees, limit_lightgbm, predict_lightgbm_scores
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet

# OpenMP's threads spin while they wait, which on a busy machine costs several times the work
# itself. So threads go to separate folds first, and a tree gets one only per this many cells.
CELLS_PER_THREAD = 1_000_000
# Bin edges come from a fifth of the rows, within these limits. Sorting all can take as long as the
# boosting.
BINNING_ROWS = (30_000, 200_000)


class LightGbmTrees(LiveTrees):
    """A fitted LightGBM booster, which predicts raw scores on the host."""

    def predict(self, features: Features) -> Array:
        """Return raw scores (n_rows, n_outputs), computed on the host wherever `features` are."""
        scores = predict_lightgbm_scores(self.fitted, features.get_on_host("raw"))
        scores = expand_binary_scores(scores.astype(np.float32), self.regression)
        return to_device(scores, features.xp)

    def as_treelite(self) -> Any:
        import treelite

        return treelite.frontend.from_lightgbm(self.fitted)


class Boosting(BoostedTrees):
    engine = "lightgbm"
    on_host = True

    def group_folds(self, data: TrainingSet, folds: list[Fold]) -> list[list[Fold]]:
        """Join small folds into tasks that hold out enough rows for early stopping."""
        return group_folds_for_early_stopping(folds)

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Bin the table once, and boost the folds in parallel threads if the budget has any."""
        parallel_folds = min(budget.threads, len(folds))
        worthwhile = len(folds[0].train) * data.features.raw.shape[1] // CELLS_PER_THREAD
        budget = replace(budget, threads=max(1, min(budget.threads // parallel_folds, worthwhile)))
        pool = ThreadPoolExecutor(
            parallel_folds, initializer=_initialize_thread, initargs=(budget,)
        )
        map_folds = pool.map if parallel_folds > 1 else map

        def boost(params: Params, stopping: EarlyStopping, budget: Budget) -> list[FoldFit]:
            boosters = [_FoldBooster(data, fold, binned, params) for fold in folds]
            return boost_in_step(boosters, data, params["max_iter"], stopping, budget, map_folds)

        with limit_lightgbm(budget.threads), pool:
            binned = _bin_dataset(data)
            return self.boost_grid(data, grid, budget, boost)


class BoostingRegressor(Regressor, Boosting):
    pass


def _initialize_thread(budget: Budget) -> None:
    """Limit and silence LightGBM in a new thread. It sets its log level on reading parameters."""
    import lightgbm

    limit_lightgbm(budget.threads)
    lightgbm.Dataset(np.zeros((1, 1)), params={"verbosity": -1}).construct()


def _bin_dataset(data: TrainingSet) -> Any:
    """Bin all rows into one `lightgbm.Dataset`, of which each fold takes subsets."""
    import lightgbm

    features = data.features
    initial_scores = None
    if features.initial_scores is not None:
        initial_scores = get_loss(data.target).reduce_scores(features.get_on_host("initial_scores"))
    options = {"verbosity": -1, "feature_pre_filter": False}
    options["max_bin"] = choose_max_bins(data) - 1
    options["min_data_in_bin"] = 1
    options["bin_construct_sample_cnt"] = int(np.clip(data.n_rows // 5, *BINNING_ROWS))
    # A sparse column's buffers would overrun if a user's own LightGBM set `num_threads` meanwhile.
    options["is_enable_sparse"] = False
    return lightgbm.Dataset(
        features.get_on_host("raw"),
        data.host_y,
        weight=data.weights,
        init_score=initial_scores,
        categorical_feature=[i for i, count in enumerate(features.table_categories) if count > 2],
        params=options,
    ).construct()


def _translate_params(data: TrainingSet, params: Params, seed: int) -> Params:
    """Translate scikit-learn's parameter names into LightGBM's booster parameters."""
    by_tree, by_split = compute_column_fractions(data, params)
    loss = get_loss(data.target)
    return loss.make_lightgbm_params() | {
        "learning_rate": params["learning_rate"],
        "num_leaves": cap_leaf_count(data, params),
        "max_depth": params["max_depth"] or -1,
        "min_data_in_leaf": params["min_samples_leaf"],
        "lambda_l2": params["l2_regularization"],
        "lambda_l1": params["reg_alpha"],
        "bagging_fraction": params["subsample"],
        "bagging_freq": int(params["subsample"] < 1),
        "extra_trees": bool(params["extra_trees"]),
        "feature_fraction": by_tree,
        "feature_fraction_bynode": by_split,
        "min_sum_hessian_in_leaf": MIN_LEAF_HESSIAN,
        "max_delta_step": loss.max_leaf_value,
        "max_cat_to_onehot": MAX_ONE_HOT_CATEGORIES,
        "monotone_constraints": list(expand_monotonic_cst(data, params)) or None,
        "metric": "None",
        "seed": seed,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    }


class _FoldBooster:
    """One fold's LightGBM booster. Under absolute error, the gradients and intercept are ours."""

    def __init__(self, data: TrainingSet, fold: Fold, binned: Any, params: Params) -> None:
        import lightgbm

        self.fold, self.xp, self.regression = fold, np, is_regression(data.target)
        rows, self.loss = np.sort(fold.train), get_loss(data.target)
        params = _translate_params(data, params, data.fold_seed(fold))
        varies = any(map(binned.feature_num_bin, range(binned.num_feature())))
        if isinstance(self.loss, AbsoluteError) and not varies:  # our gradients would be refused
            params |= {"objective": "l1", "monotone_constraints": None}
        self.booster = lightgbm.Booster(params, binned.subset(rows))
        self.booster.add_valid(binned.subset(fold.test), "held out")
        self.objective, self.intercept = None, 0.0
        if isinstance(self.loss, AbsoluteError) and varies:
            if data.features.initial_scores is None:
                self.intercept = float(self.loss.fit_tree_intercept(*select_targets(data, rows))[0])
            differentiate, intercept = self.loss.make_derivatives(data, rows, np), self.intercept
            self.objective = lambda scores, _: differentiate(scores + intercept)

    def grow(self, rounds: int) -> np.ndarray:
        """Train more rounds, and return the held-out raw scores, which only a metric can see."""
        for _ in range(rounds):
            self.booster.update(fobj=self.objective)
        self.n_rounds = self.booster.current_iteration()
        seen = []

        def record(output: np.ndarray, _: Any) -> tuple[str, float, bool]:
            seen.append(output)
            return "", 0.0, False

        self.booster.eval_valid(record)
        return self.loss.convert_lightgbm_output(seen[0]) + self.intercept

    def make_model(self, rounds: int) -> LightGbmTrees:
        """Return the trees of the first `rounds`, with the intercept in the first one's leaves."""
        import lightgbm

        kept = lightgbm.Booster(model_str=_erase_ranges(self.booster.model_to_string(rounds)))
        if self.intercept:
            for leaf in range(kept.dump_model(1)["tree_info"][0]["num_leaves"]):
                kept.set_leaf_output(0, leaf, kept.get_leaf_output(0, leaf) + self.intercept)
        return LightGbmTrees(kept, "raw", True, self.regression)


def _erase_ranges(model: str) -> str:
    """Erase each column's minimum and maximum from a model string: they are private and unused."""
    start = model.index("feature_infos=")
    end = model.index("\n", start)
    return model[:start] + re.sub(r"\[\S+\]", "[0:0]", model[start:end]) + model[end:]
