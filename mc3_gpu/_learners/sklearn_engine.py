"""The built-in learners on scikit-learn, and a user's own classifiers."""

from __future__ import annotations

import copy
from collections.abc import Collection
from typing import Any, ClassVar

import numpy as np
from sklearn.base import clone
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.svm import LinearSVC
from sklearn.utils.validation import has_fit_parameter

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.adapter import LibraryLearner
from mc3_gpu._learners.base import Model, Params, TrainingSet
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.features import Features
from mc3_gpu._learners.models import Gaussian, Linear, UserEstimator, library_output
from mc3_gpu._learners.neighbours import Neighbours, max_references
from mc3_gpu._learners.parameters import DEFAULTS, MAX_TREE_ROWS
from mc3_gpu._learners.trees import LiveTrees


class ScikitLearner(LibraryLearner):
    engine = "sklearn"
    on_host = True
    estimator_class: ClassVar[Any]
    fixed: ClassVar[Params] = {}

    def __init__(self) -> None:
        self.defaults = DEFAULTS[self.name]

    def accepts(self, names: Collection[str]) -> bool:
        return set(names) <= set(self.estimator_class().get_params())

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        estimator = self.estimator_class(**(self.fixed | params))
        return _seeded(estimator, seed)


class LinearLearner(ScikitLearner):
    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        coef = np.asarray(estimator.coef_, np.float32)
        intercept = np.zeros(len(coef), np.float32) + np.asarray(estimator.intercept_, np.float32)
        return Linear(to_device(coef, data.xp), to_device(intercept, data.xp), not self.margins)


class Logistic(LinearLearner):
    name = "logistic"
    estimator_class = LogisticRegression
    fixed: ClassVar[Params] = {"max_iter": 1000}


class Svm(LinearLearner):
    name = "svm"
    estimator_class = LinearSVC
    margins = True


class Sgd(LinearLearner):
    name = "sgd"
    estimator_class = SGDClassifier
    margins = True


class Lda(LinearLearner):
    name = "lda"
    estimator_class = LinearDiscriminantAnalysis
    takes_weights = False
    fixed: ClassVar[Params] = {"solver": "lsqr"}

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        return _SmallSampleLda(**(self.fixed | params))


class _SmallSampleLda(LinearDiscriminantAnalysis):
    def fit(self, X: np.ndarray, y: np.ndarray) -> Any:
        # scikit-learn refuses one row a class. Doubling the rows changes no estimate.
        repeats = 2 if np.bincount(y).min() == 1 else 1
        return super().fit(X.astype(np.float64).repeat(repeats, axis=0), y.repeat(repeats))


class NaiveBayes(ScikitLearner):
    name = "naive_bayes"
    estimator_class = GaussianNB

    def train(
        self,
        estimator: Any,
        X: Array,
        y: Array,
        weights: Array | None,
        data: TrainingSet,
        budget: Budget,
    ) -> None:
        super().train(estimator, X.astype(np.float64), y, weights, data, budget)
        estimator.var_ = np.maximum(estimator.var_, 1e-12)  # zero if every column is constant

    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        arrays = (estimator.theta_, estimator.var_, np.log(estimator.class_prior_))
        return Gaussian(*(to_device(np.asarray(a, np.float64), data.xp) for a in arrays))


class Knn(ScikitLearner):
    name = "knn"
    estimator_class = KNeighborsClassifier
    takes_weights = False

    def max_rows(self, data: TrainingSet) -> int:
        return max_references(data)

    def accepts(self, names: Collection[str]) -> bool:
        return set(names) <= set(self.defaults)  # all that the saved form can express

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        return KNeighborsClassifier(min(params["n_neighbors"], n_rows), weights=params["weights"])

    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        labels, n_classes = to_device(y, data.xp), len(estimator.classes_)
        k, weighting = estimator.n_neighbors, estimator.weights
        model = Neighbours.over(data, rows, labels, n_classes, k, weighting)
        model.weights = data.xp.ones_like(model.weights)
        return model


class ScikitTrees(LiveTrees):
    def predict(self, features: Features) -> Array:
        X = getattr(features.on_host, self.view)
        return to_device(library_output(self.fitted, X, self.margins), features.xp)

    def as_treelite(self) -> Any:
        import treelite

        return treelite.sklearn.import_model(self.fitted)


class TreeLearner(ScikitLearner):
    view = "filled"

    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        return ScikitTrees(estimator, self.view, self.margins)


class Forest(TreeLearner):
    name = "forest"
    estimator_class = RandomForestClassifier
    cost = 5.0

    def max_rows(self, data: TrainingSet) -> int:
        return MAX_TREE_ROWS

    def train(
        self,
        estimator: Any,
        X: Array,
        y: Array,
        weights: Array | None,
        data: TrainingSet,
        budget: Budget,
    ) -> None:
        super().train(estimator.set_params(n_jobs=budget.threads), X, y, weights, data, budget)
        estimator.set_params(n_jobs=1)  # threads would add the trees up in varying order


class Tree(Forest):
    """CART, as a forest of one tree on all rows and columns, which Treelite can import."""

    name = "tree"
    cost = 2.0
    fixed: ClassVar[Params] = {"n_estimators": 1, "bootstrap": False, "max_features": None}


class HistogramBoosting(TreeLearner):
    """Serves where LightGBM cannot be imported.

    Its own early stopping splits rows at random, across groups and time, so it is off.
    """

    name = "boosting"
    estimator_class = HistGradientBoostingClassifier
    margins = True
    cost = 10.0

    def __init__(self) -> None:
        self.defaults = DEFAULTS["boosting"] | {"max_iter": 100, "early_stopping": False}


class UserLearner(LibraryLearner):
    engine = "user"
    on_host = True
    cost = 5.0

    def __init__(self, name: str, estimator: Any) -> None:
        if isinstance(estimator, type) or not hasattr(estimator, "fit"):
            raise TypeError(
                f"Learner {name!r} is {estimator!r}. Pass a classifier instance, with `fit`."
            )
        self.margins = not hasattr(estimator, "predict_proba")
        if self.margins and not hasattr(estimator, "decision_function"):
            raise TypeError(
                f"Learner {name!r} has neither predict_proba nor decision_function, and MC3 needs "
                "more than labels. Use a classifier that has one of them."
            )
        self.name = name
        self.estimator = estimator
        self.defaults = {}
        self._weight_keyword = _weight_keyword(estimator)
        self.takes_weights = self._weight_keyword is not None

    def accepts(self, names: Collection[str]) -> bool:
        return set(names) <= set(_params(self.estimator))

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        if not _params(self.estimator):
            return copy.deepcopy(self.estimator)
        return _seeded(clone(self.estimator).set_params(**clone(params, safe=False)), seed)

    def train(
        self,
        estimator: Any,
        X: Array,
        y: Array,
        weights: Array | None,
        data: TrainingSet,
        budget: Budget,
    ) -> None:
        for key, value in _params(estimator).items():
            if key.rpartition("__")[2] == "n_jobs" and value not in (None, 1):
                estimator.set_params(**{key: budget.threads})
        if weights is None or self._weight_keyword is None:
            estimator.fit(X, y)
        else:
            estimator.fit(X, y, **{self._weight_keyword: weights * data.weight_scale})

    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        return UserEstimator(estimator, self.margins)


def _params(estimator: Any) -> Params:
    return estimator.get_params() if hasattr(estimator, "get_params") else {}


def _seeded(estimator: Any, seed: int) -> Any:
    for key, value in _params(estimator).items():
        if key.rpartition("__")[2] == "random_state" and value is None:
            estimator.set_params(**{key: seed})
    return estimator


def _weight_keyword(estimator: Any) -> str | None:
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        inner = _weight_keyword(last)
        return inner and f"{name}__{inner}"
    return "sample_weight" if has_fit_parameter(estimator, "sample_weight") else None


LEARNERS = (Logistic, Svm, Sgd, Lda, NaiveBayes, Knn, Forest, Tree, HistogramBoosting)
