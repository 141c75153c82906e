"""Logistic regression, the linear SVM and SGD."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._learners import native
from mc3_gpu._learners.base import Model, Params
from mc3_gpu._learners.cuml_engine.base import ArrayLearner
from mc3_gpu._learners.cuml_engine.library import cuml_class
from mc3_gpu._learners.models import Linear
from mc3_gpu._tables.features.training_set import TrainingSet

SGD_BATCH_ROWS = 256
SGD_STEPS = 1_000


class LinearLearner(ArrayLearner):
    def reduce(self, estimator: Any) -> Model:
        coef = estimator.coef_.astype(np.float32, order="C")
        return Linear(coef, estimator.intercept_.astype(np.float32), not self.margins)


class Logistic(LinearLearner):
    name = "logistic"
    defaults = native.Logistic.defaults

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        return cuml_class("linear_model", "LogisticRegression")(C=_positive(params, "C"))


class Svm(LinearLearner):
    name = "svm"
    defaults = native.Svm.defaults
    trial_gap = 0.1
    margins = True

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        return cuml_class("svm", "LinearSVC")(C=_positive(params, "C"))


class Sgd(LinearLearner):
    name = "sgd"
    defaults = native.Sgd.defaults
    trial_gap = 1.0  # the engines differ by their draws, so only their labels are compared
    margins = True
    takes_weights = False
    cost = 3.0

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        return OneAgainstRestSgd(_positive(params, "alpha"), seed)


class OneAgainstRestSgd:
    """cuML's two-class MBSGDClassifier for any number of classes, around three of its faults.

    Its intercept comes from centring the labels, which is right for least squares only, so a
    column of ones stands in for it. Its hinge loss gets labels 0 and 1 rather than -1 and 1, so
    the loss is logistic. Its shuffle takes no seed, so the rows are shuffled once, beforehand.
    """

    def __init__(self, alpha: float, seed: int) -> None:
        self.alpha = alpha
        self.seed = seed

    def fit(self, X: Array, y: Array) -> None:
        xp = array_namespace(X)
        batch = min(SGD_BATCH_ROWS, len(X))
        n_batches = math.ceil(len(X) / batch)
        # A few rows repeat to fill the last batch: a short one would end on a noisy step.
        order = np.resize(np.random.default_rng(self.seed).permutation(len(X)), batch * n_batches)
        rows = xp.asarray(order)
        design = xp.ones((len(order), X.shape[1] + 1), np.float32, order="F")
        design[:, :-1] = X[rows]
        row_norm = float(xp.linalg.norm(design)) / math.sqrt(len(order))
        n_classes = int(y.max()) + 1
        coefs = []
        for positive in range(n_classes) if n_classes > 2 else [1]:
            solver = cuml_class("linear_model", "MBSGDClassifier")(
                loss="log",
                alpha=self.alpha / 2,  # its penalty lacks scikit-learn's factor of a half
                fit_intercept=False,
                shuffle=False,
                batch_size=batch,
                epochs=max(3, SGD_STEPS // n_batches),
                tol=0.0,
                learning_rate="invscaling",
                eta0=min(16 / row_norm, 1 / self.alpha),
                power_t=0.4,
            )
            solver.fit(design, (y[rows] == positive).astype(np.int32))
            coefs.append(solver.coef_)
        stacked = xp.stack(coefs)
        self.coef_, self.intercept_ = stacked[:, :-1], stacked[:, -1]


def _positive(params: Params, name: str) -> float:
    """cuML would take a negative C and return a meaningless model."""
    if not params[name] > 0:
        raise ValueError(f"{name}={params[name]!r} must be above 0")
    return float(params[name])
