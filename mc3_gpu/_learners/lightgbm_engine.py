"""Boosted trees on the host, with LightGBM: binned once, and stopped early."""

from __future__ import annotations

import functools
import logging
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.base import (
    Fold,
    FoldFit,
    Job,
    Learner,
    Model,
    Params,
    early_stopping_batches,
)
from mc3_gpu._learners.features import Features
from mc3_gpu._learners.models import FromStart, both_classes
from mc3_gpu._learners.parameters import DEFAULTS
from mc3_gpu._learners.stopping import EarlyStopping
from mc3_gpu._learners.trees import LiveTrees

logger = logging.getLogger("mc3_gpu")

ROUNDS_PER_CHECK = 4
EXTRA = {}


@functools.cache
def available() -> bool:
    try:
        import lightgbm  # noqa: F401
    except (ImportError, OSError) as error:
        logger.info("Boosting with scikit-learn, since LightGBM cannot be imported: %s", error)
        return False
    return True


class LightGbmTrees(LiveTrees):
    def predict(self, features: Features) -> Array:
        scores = self.fitted.predict(features.on_host.raw, raw_score=True, num_threads=1)
        return to_device(both_classes(scores.astype(np.float32)), features.xp)

    def as_treelite(self) -> Any:
        import treelite

        return treelite.frontend.from_lightgbm(self.fitted)


class Boosting(Learner):
    name = "boosting"
    engine = "lightgbm"
    on_host = True
    margins = True
    view = "raw"
    cost = 10.0
    defaults = DEFAULTS["boosting"]

    def batches(self, job: Job, folds: list[Fold]) -> list[list[Fold]]:
        return early_stopping_batches(folds)

    def fit(self, job: Job, folds: list[Fold], grid: list[Params]) -> list[list[FoldFit]]:
        binned = _binned(job)
        return [_boost(job, binned, folds, params) for params in self.complete(grid)]


def _binned(job: Job) -> Any:
    import lightgbm

    features = job.features.on_host
    start = features.start
    if start is not None and job.n_classes == 2:
        start = start[:, 1] - start[:, 0]
    options = {"verbosity": -1, "feature_pre_filter": False, "num_threads": job.threads}
    options["max_bin"] = EXTRA.get("max_bin", 255 if start is None else 31)
    options["min_data_in_bin"] = 1
    return lightgbm.Dataset(
        features.raw,
        job.labels,
        weight=job.weights,
        init_score=start,
        categorical_feature=[i for i, count in enumerate(features.table_categories) if count > 2],
        params=options,
    ).construct()


def _options(job: Job, params: Params, seed: int) -> Params:
    return {
        "objective": "binary" if job.n_classes == 2 else "multiclass",
        "num_class": 1 if job.n_classes == 2 else job.n_classes,
        "learning_rate": params["learning_rate"],
        "num_leaves": params["max_leaf_nodes"],
        "max_depth": params["max_depth"] or -1,
        "min_data_in_leaf": params["min_samples_leaf"],
        "lambda_l2": params["l2_regularization"],
        "feature_fraction_bynode": params["max_features"],
        "metric": "None",
        "seed": seed,
        "num_threads": job.threads,
        "deterministic": True,
        "force_col_wise": True,
        "verbosity": -1,
    } | EXTRA


def _boost(job: Job, binned: Any, folds: list[Fold], params: Params) -> list[FoldFit]:
    """Grow the folds' boosters side by side, until their pooled held-out loss stops falling."""
    import lightgbm

    job.clock.check()
    boosters = []
    for fold in folds:
        train = binned.subset(np.sort(fold.train))
        booster = lightgbm.Booster(_options(job, params, job.fold_seed(fold)), train)
        boosters.append(booster.add_valid(binned.subset(fold.test), "held out"))
    tests = np.concatenate([fold.test for fold in folds])
    stopping = EarlyStopping(job.labels[tests], None if job.weights is None else job.weights[tests])
    for done in range(0, params["max_iter"], ROUNDS_PER_CHECK):
        for booster in boosters:
            for _ in range(min(ROUNDS_PER_CHECK, params["max_iter"] - done)):
                booster.update()
        logits = [_held_out_logits(booster) for booster in boosters]
        if stopping.improved(np.concatenate(logits)):
            best = [(b.current_iteration(), z) for b, z in zip(boosters, logits, strict=True)]
        if stopping.done or job.clock.hurry:
            break
    fits = []
    for booster, (rounds, held_out) in zip(boosters, best, strict=True):
        kept = lightgbm.Booster(model_str=booster.model_to_string(num_iteration=rounds))
        model: Model = LightGbmTrees(kept, "raw", margins=True)
        if job.features.start is not None:
            model = FromStart(model)
        fits.append(FoldFit(model, to_device(held_out, job.xp)))
    return fits


def _held_out_logits(booster: Any) -> np.ndarray:
    """LightGBM keeps held-out predictions up to date, and shows them only to a metric."""
    seen = []

    def record(proba: np.ndarray, _: Any) -> tuple[str, float, bool]:
        seen.append(np.column_stack([1 - proba, proba]) if proba.ndim == 1 else proba)
        return "", 0.0, False

    booster.eval_valid(record)
    return np.log(seen[0].astype(np.float32) + np.float32(1e-30))
