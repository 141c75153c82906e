"""The built-in learners on scikit-learn."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import (
    ExtraTreesClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from mc3_gpu._data.features import Features
from mc3_gpu._data.training_set import TrainingSet
from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.adapter import LibraryLearner, Sample
from mc3_gpu._learners.base import Model, Params
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import Gaussian, Linear, SparseLinear, library_output
from mc3_gpu._learners.neighbours import Neighbours, max_references
from mc3_gpu._learners.parameters import DEFAULTS, MAX_TREE_ROWS
from mc3_gpu._learners.tree_arrays import TreeArrays, from_scikit_learn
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
        if estimator.get_params().get("random_state", 0) is None:
            estimator.set_params(random_state=seed)
        return estimator


class LinearLearner(ScikitLearner):
    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        coef = np.asarray(estimator.coef_, np.float32)
        intercept = np.zeros(len(coef), np.float32) + np.asarray(estimator.intercept_, np.float32)
        return Linear(to_device(coef, data.xp), to_device(intercept, data.xp), not self.margins)


class Logistic(LinearLearner):
    name = "logistic"
    estimator_class = LogisticRegression
    fixed: ClassVar[Params] = {"max_iter": 1000}


class SparseLogistic(ScikitLearner):
    """Logistic regression that also sees every word and every category."""

    name = "sparse"
    view = "sparse"
    estimator_class = LogisticRegression
    margins = True
    cost = 4.0
    fixed: ClassVar[Params] = {"solver": "newton-cg", "tol": 1e-3}

    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        coef = np.ascontiguousarray(estimator.coef_.T, np.float32)
        return SparseLinear(coef, estimator.intercept_.astype(np.float32))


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

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        super().train(estimator, replace(sample, X=sample.X.astype(np.float64)), data, budget)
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
        if not self.margins:  # a forest's own method spends far longer on checks than on few rows
            X, trees = np.ascontiguousarray(X, np.float32), self.fitted.estimators_
            total = sum(tree.tree_.predict(X) for tree in trees)
            return to_device(np.asarray(total / len(trees), np.float32), features.xp)
        return to_device(library_output(self.fitted, X, self.margins), features.xp)

    def as_treelite(self) -> Any:
        import treelite

        return treelite.sklearn.import_model(self.fitted)

    def as_arrays(self) -> TreeArrays:
        return from_scikit_learn(self.fitted, self.view)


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

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        super().train(estimator.set_params(n_jobs=budget.threads), sample, data, budget)
        estimator.set_params(n_jobs=1)  # threads would add the trees up in varying order


class ExtraTrees(Forest):
    name = "extra_trees"
    estimator_class = ExtraTreesClassifier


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
    lacking = ("subsample", "reg_alpha", "extra_trees")

    def __init__(self) -> None:
        self.defaults = DEFAULTS["boosting"] | {"max_iter": 100, "early_stopping": False}

    def accepts(self, names: Collection[str]) -> bool:
        return super().accepts(set(names) - set(self.lacking))

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        known = {name: value for name, value in params.items() if name not in self.lacking}
        return super().build(known, data, seed, n_rows)


LEARNERS = (
    Logistic,
    SparseLogistic,
    Svm,
    Sgd,
    Lda,
    NaiveBayes,
    Knn,
    Forest,
    ExtraTrees,
    Tree,
    HistogramBoosting,
)
