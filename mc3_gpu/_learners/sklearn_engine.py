"""The built-in learners on scikit-learn."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import Any, ClassVar

import numpy as np
from sklearn import ensemble, linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import ExtraTreesClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, SGDClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners import native
from mc3_gpu._learners.adapter import LibraryLearner, LibraryRidge, Sample
from mc3_gpu._learners.base import Model, Params, Regressor
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import Gaussian, Linear, SparseLinear
from mc3_gpu._learners.native.knn import Neighbours, get_max_references
from mc3_gpu._learners.trees import LiveTrees, predict_in_threads
from mc3_gpu._tables.features.features import Features, Shape
from mc3_gpu._tables.features.training_set import TrainingSet

# A fully grown tree's size follows its rows, so a forest's rows are bounded.
MAX_TREE_ROWS = 100_000
# A tree has about this many nodes per `min_samples_leaf` rows, unless the classes are separable.
NODES_PER_LEAF = 0.7
NODES_PER_REGRESSION_LEAF = 1.4  # no node of numbers is pure, so every one is split
NODE_BYTES = 64


class ScikitLearner(LibraryLearner):
    """A learner that fits `estimator_class`, with the parameters in `fixed` as base settings."""

    engine = "sklearn"
    on_host = True
    estimator_class: ClassVar[Any]
    fixed: ClassVar[Params] = {}

    def accepts(self, names: Collection[str]) -> bool:
        """Return whether all `names` are parameters of `estimator_class`."""
        return set(names) <= set(self.estimator_class().get_params())

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return an unfitted `estimator_class`, with `seed` as any unset `random_state`."""
        estimator = self.estimator_class(**(self.fixed | params))
        if estimator.get_params().get("random_state", 0) is None:
            estimator.set_params(random_state=seed)
        return estimator


class LinearLearner(ScikitLearner):
    """A linear estimator, whose coefficients are exported as a `Linear` model."""

    def make_model(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """Copy the coefficients into a `Linear` model on the device of the features."""
        coef = np.atleast_2d(np.asarray(estimator.coef_, np.float32))
        intercept = np.zeros(len(coef), np.float32) + np.asarray(estimator.intercept_, np.float32)
        arrays = data.to_device(coef), data.to_device(intercept)
        return Linear(*arrays, not self.returns_scores, self.regression)


class Logistic(LinearLearner):
    name = "logistic"
    defaults = native.Logistic.defaults
    estimator_class = LogisticRegression
    fixed: ClassVar[Params] = {"max_iter": 1000}


class Ridge(LibraryRidge, LinearLearner):
    name = "linear"
    defaults = native.Ridge.defaults
    estimator_class = linear_model.Ridge

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        """Fit in float64, since one-hot and repeated columns make the equations ill-conditioned."""
        super().train(estimator, replace(sample, X=sample.X.astype(np.float64)), data, budget)


class SparseLogistic(ScikitLearner):
    """Logistic regression on the scaled columns, TF-IDF and all one-hot encoded categories."""

    name = "sparse"
    defaults = {"C": 3.0}
    grid = {"C": [0.5, 3.0]}
    upper_grid = {"C": [0.3]}
    representation = "sparse"
    estimator_class = LogisticRegression
    returns_scores = True
    cost = 4.0
    fixed: ClassVar[Params] = {"solver": "newton-cg", "tol": 1e-3}

    def make_model(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """Copy the coefficients into a `SparseLinear` model on the host."""
        coef = np.ascontiguousarray(np.atleast_2d(estimator.coef_).T, np.float32)
        return SparseLinear(
            coef, np.array(estimator.intercept_, np.float32, ndmin=1), self.regression
        )


class SparseRidge(LibraryRidge, SparseLogistic):
    """Ridge regression on the same columns."""

    defaults = {"alpha": 2.0}
    grid = {"alpha": [1.0, 8.0]}
    upper_grid = {"alpha": [15.0]}
    estimator_class = linear_model.Ridge
    fixed: ClassVar[Params] = {"solver": "lsqr", "tol": 1e-4}


class Svm(LinearLearner):
    name = "svm"
    defaults = native.Svm.defaults
    estimator_class = LinearSVC
    returns_scores = True


class Sgd(LinearLearner):
    name = "sgd"
    defaults = native.Sgd.defaults
    estimator_class = SGDClassifier
    returns_scores = True


class Lda(LinearLearner):
    name = "lda"
    defaults = native.Lda.defaults
    estimator_class = LinearDiscriminantAnalysis
    takes_weights = False
    fixed: ClassVar[Params] = {"solver": "lsqr"}

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return an unfitted LDA that also accepts a class with a single row."""
        return _SmallSampleLda(**(self.fixed | params))


class _SmallSampleLda(LinearDiscriminantAnalysis):
    """LDA in float64 that also accepts a class with a single row."""

    def fit(self, X: np.ndarray, y: np.ndarray) -> Any:
        # scikit-learn refuses one row a class. Doubling the rows changes no estimate.
        repeats = 2 if np.bincount(y).min() == 1 else 1
        return super().fit(X.astype(np.float64).repeat(repeats, axis=0), y.repeat(repeats))


class NaiveBayes(ScikitLearner):
    name = "naive_bayes"
    defaults = native.NaiveBayes.defaults
    estimator_class = GaussianNB

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        """Fit in float64, and keep every variance above zero."""
        super().train(estimator, replace(sample, X=sample.X.astype(np.float64)), data, budget)
        estimator.var_ = np.maximum(estimator.var_, 1e-12)  # zero if every column is constant

    def make_model(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """Copy the class means, variances and priors into a `Gaussian` model."""
        arrays = (estimator.theta_, estimator.var_, np.log(estimator.class_prior_))
        return Gaussian(*(to_device(np.asarray(a, np.float64), data.xp) for a in arrays))


class Knn(ScikitLearner):
    name = "knn"
    defaults = native.Knn.defaults
    estimator_class = KNeighborsClassifier
    takes_weights = False

    def max_rows(self, data: TrainingSet) -> int:
        return get_max_references(data)

    def accepts(self, names: Collection[str]) -> bool:
        """Return whether all `names` are in `defaults`: the saved model supports no others."""
        return set(names) <= set(self.defaults)

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return an unfitted classifier, with no more neighbours than training rows."""
        return KNeighborsClassifier(min(params["n_neighbors"], n_rows), weights=params["weights"])

    def make_model(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """Return a `Neighbours` model of `rows`, which like the estimator ignores weights."""
        labels, n_classes = to_device(y, data.xp), len(estimator.classes_)
        k, weighting = estimator.n_neighbors, estimator.weights
        model = Neighbours.from_rows(data, rows, labels, n_classes, k, weighting)
        model.weights = data.xp.ones_like(model.weights)
        return model


class ScikitTrees(LiveTrees):
    """A fitted scikit-learn forest, which predicts on the host."""

    def predict(self, features: Features) -> Array:
        """Return the mean of the trees' probabilities or numbers, on the device of `features`."""
        # On few rows, `predict_proba` spends far longer on validation than on the trees.
        X = np.ascontiguousarray(features.get_on_host(self.view), np.float32)
        trees = [tree.tree_ for tree in self.fitted.estimators_]
        total = predict_in_threads(lambda X: sum(tree.predict(X) for tree in trees), X)
        return to_device(np.asarray(total / len(trees), np.float32), features.xp)

    def as_treelite(self) -> Any:
        import treelite

        return treelite.sklearn.import_model(self.fitted)


class Forest(ScikitLearner):
    name = "forest"
    defaults = {
        "n_estimators": 32,
        "max_depth": None,
        "max_features": "sqrt",
        "min_samples_leaf": 1,
    }
    upper_grid = {"n_estimators": [16], "min_samples_leaf": [20], "max_depth": [16]}
    representation = "filled"
    monotone = True
    estimator_class = RandomForestClassifier
    cost = 5.0

    def estimate_host_bytes(self, shape: Shape, params: Params, n_folds: int) -> int:
        """Estimate the size of the fully grown trees, whose nodes hold a value for each class."""
        params = self.fixed | self.defaults | params
        trees, leaf = params["n_estimators"], params["min_samples_leaf"]
        if not (isinstance(trees, int) and isinstance(leaf, int) and leaf) or params["max_depth"]:
            return 0
        n_rows = min(shape.n_rows * (n_folds - 1), MAX_TREE_ROWS * n_folds)
        nodes = NODES_PER_REGRESSION_LEAF if self.regression else NODES_PER_LEAF
        return int(trees * nodes * n_rows / leaf * (NODE_BYTES + 8 * shape.n_classes))

    def make_model(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """Wrap the fitted forest, which is converted to Treelite only when it is saved."""
        return ScikitTrees(estimator, self.representation, self.returns_scores, self.regression)

    def max_rows(self, data: TrainingSet) -> int:
        return MAX_TREE_ROWS

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        """Grow the trees on the budget's threads, but leave the forest to predict on one."""
        super().train(estimator.set_params(n_jobs=budget.threads), sample, data, budget)
        estimator.set_params(n_jobs=1)  # threads would add the trees up in varying order


class ExtraTrees(Forest):
    name = "extra_trees"
    defaults = Forest.defaults | {"max_features": 0.5, "min_samples_leaf": 2}
    estimator_class = ExtraTreesClassifier


class Tree(Forest):
    """CART, as a forest of one tree on all rows and columns, which Treelite can import."""

    name = "tree"
    defaults = {"max_depth": None, "min_samples_leaf": 5}
    grid = {"min_samples_leaf": [5, 40]}
    upper_grid = {"min_samples_leaf": [20], "max_depth": [12]}
    cost = 2.0
    fixed: ClassVar[Params] = {"n_estimators": 1, "bootstrap": False, "max_features": None}


class ForestRegressor(Regressor, Forest):
    """A random forest. Like the other two, it splits by squared error under any loss."""

    defaults = Forest.defaults | {"max_features": 0.33, "min_samples_leaf": 2}
    estimator_class = ensemble.RandomForestRegressor


class ExtraTreesRegressor(Regressor, ExtraTrees):
    estimator_class = ensemble.ExtraTreesRegressor


class TreeRegressor(Regressor, Tree):
    estimator_class = ensemble.RandomForestRegressor


NATIVE_EQUIVALENTS = {cls.name: cls for cls in (Logistic, Svm, Sgd, Lda, NaiveBayes, Knn)}
"""scikit-learn's version of each native classifier that has one, for `engine="sklearn"`."""
REGRESSOR_EQUIVALENTS: dict[str, type[ScikitLearner]] = {Ridge.name: Ridge}
