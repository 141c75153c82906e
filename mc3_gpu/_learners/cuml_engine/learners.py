"""The built-in learners on cuML: linear models, naive Bayes, neighbours and forests."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import Any, ClassVar

import numpy as np

from mc3_gpu._device import Array, array_namespace, namespace, to_device
from mc3_gpu._learners import native, sklearn_engine
from mc3_gpu._learners.adapter import LibraryLearner, LibraryRidge
from mc3_gpu._learners.base import Grid, GridFits, Model, Params, Regressor, get_positive
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.cuml_engine.library import cuml_class, cuml_context, cuml_version
from mc3_gpu._learners.models import Gaussian, Linear, predict_with_estimator
from mc3_gpu._learners.trees import LiveTrees
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu.ops._neighbours import sort_neighbours


class CumlLearner(LibraryLearner):
    """Base of the cuML learners. It holds no cuML object between fits, so it can be pickled."""

    engine = "cuml"

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Fit as `LibraryLearner` does, on cuML's stream and with CuPy arrays as results."""
        with cuml_context():
            return super().fit(data, folds, [_to_python_scalars(point) for point in grid], budget)


class ArrayLearner(CumlLearner):
    """A learner that cuML fits, and whose fitted arrays are copied into one of our own models."""

    @abstractmethod
    def to_model(self, estimator: Any) -> Model:
        """Copy the fitted estimator's arrays into a serializable model."""

    def compute_output(self, estimator: Any, X: Array, data: TrainingSet) -> Array:
        """Predict the scaled rows `X` with the copied arrays, rather than with cuML."""
        return self.to_model(estimator).predict(Features(X, X, ()))

    def make_model(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """Return a serializable model with copies of the estimator's fitted arrays."""
        return self.to_model(estimator)


def _to_python_scalars(params: Params) -> Params:
    """Convert NumPy scalars to Python's, since cuML recognizes counts by `isinstance(_, int)`."""
    return {k: v.item() if isinstance(v, np.generic) else v for k, v in params.items()}


SGD_BATCH_ROWS = 256
SGD_STEPS = 1_000


class LinearLearner(ArrayLearner):
    def to_model(self, estimator: Any) -> Model:
        """Copy the coefficients and intercepts into a `Linear` model."""
        coef = estimator.coef_.astype(np.float32, order="C")
        return Linear(coef, estimator.intercept_.astype(np.float32), not self.returns_scores)


class Logistic(LinearLearner):
    name = "logistic"
    defaults = native.Logistic.defaults

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return cuML's unfitted `LogisticRegression`. Raise ValueError unless `C` > 0."""
        return cuml_class("linear_model", "LogisticRegression")(C=get_positive(params, "C"))


class Ridge(LibraryRidge, ArrayLearner):
    name = "linear"
    defaults = native.Ridge.defaults

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return cuML's unfitted `Ridge`. Raise ValueError unless `alpha` > 0."""
        return cuml_class("linear_model", "Ridge")(alpha=get_positive(params, "alpha"))

    def to_model(self, estimator: Any) -> Model:
        """Copy the coefficients and the intercept into a `Linear` model of one output."""
        coef = estimator.coef_.astype(np.float32).reshape(1, -1)
        intercept = array_namespace(coef).full(1, float(estimator.intercept_), np.float32)
        return Linear(coef, intercept, probabilities=False, regression=True)


class Svm(LinearLearner):
    name = "svm"
    defaults = native.Svm.defaults
    self_test_tolerance = 0.1
    returns_scores = True

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return cuML's unfitted `LinearSVC`. Raise ValueError unless `C` > 0."""
        return cuml_class("svm", "LinearSVC")(C=get_positive(params, "C"))


class Sgd(LinearLearner):
    name = "sgd"
    defaults = native.Sgd.defaults
    self_test_tolerance = 1.0  # random draws differ, so only the labels are compared
    returns_scores = True
    takes_weights = False
    cost = 3.0

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return an unfitted `OneVsRestSgd`. Raise ValueError unless `alpha` > 0."""
        return OneVsRestSgd(get_positive(params, "alpha"), seed)


class OneVsRestSgd:
    """One-vs-rest classification with cuML's binary MBSGDClassifier, avoiding three of its bugs.

    Its intercept comes from centring the labels, which is right for least squares only, so a column
    of ones replaces it. Its hinge loss gets labels 0 and 1 rather than -1 and 1, so the logistic
    loss is used. Its shuffle takes no seed, so the rows are shuffled once, beforehand.
    """

    def __init__(self, alpha: float, seed: int) -> None:
        self.alpha = alpha
        self.seed = seed

    def fit(self, X: Array, y: Array) -> None:
        """Fit a binary model for each class (one for two classes) into `coef_` and `intercept_`."""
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


class NaiveBayes(ArrayLearner):
    name = "naive_bayes"
    defaults = native.NaiveBayes.defaults

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return cuML's unfitted `GaussianNB`."""
        return cuml_class("naive_bayes", "GaussianNB")(var_smoothing=params["var_smoothing"])

    def to_model(self, estimator: Any) -> Model:
        """Copy the class means, variances and priors into a `Gaussian` model."""
        arrays = (estimator.theta_, estimator.sigma_, estimator.class_prior_)
        mean, variance, prior = (array.astype(np.float64) for array in arrays)
        xp = array_namespace(mean)
        # Variances are zero if every column is constant, and a prior if its class has no weight.
        return Gaussian(mean, xp.maximum(variance, 1e-12), xp.log(xp.maximum(prior, 1e-300)))


class Knn(native.Knn):
    """Neighbours found by cuML. The vote is ours, so it takes sample weights, unlike cuML's."""

    engine = "cuml"

    def search(self, queries: Array, references: Array, k: int) -> tuple[Array, Array]:
        """Return exact distances and indices, both (n_queries, k), of cuML's nearest references."""
        with cuml_context():
            # "auto" would take a ball cover for two or three columns, which limits k.
            index_class = cuml_class("neighbors", "NearestNeighbors")
            index = index_class(n_neighbors=int(k), algorithm="brute")
            index.fit(references)
            positions = index.kneighbors(queries, return_distance=False)
        # cuML loses small distances to rounding, and distance weights need them. Its own remedy,
        # two_pass_precision, measures against the queries rather than the references.
        return sort_neighbours(queries, references, positions)


class KnnRegressor(Regressor, Knn):
    pass


# Replaces `max_depth=None`, which cuML 26.02 does not accept.
FULL_DEPTH = 32
MAX_BINS = 128
# A thread block's 48 KiB of shared memory, less room for alignment.
SHARED_BYTES = 47 * 1024


class CumlTrees(LiveTrees):
    """A fitted cuML forest, which predicts on the GPU."""

    def predict(self, features: Features) -> Array:
        """Return the forest's probabilities or numbers, on the device of `features`."""
        X = to_device(getattr(features, self.view), namespace("cuda"))
        with cuml_context():
            output = predict_with_estimator(self.fitted, X, self.margins, self.regression)
        return to_device(output, features.xp)

    def as_treelite(self) -> Any:
        return self.fitted.as_treelite()


class Forest(CumlLearner):
    name = "forest"
    defaults = sklearn_engine.Forest.defaults
    self_test_params = {"n_estimators": 10}
    self_test_tolerance = 1.0  # random draws differ, so only the labels are compared
    representation = "filled"
    cost = 5.0
    class_name = "RandomForestClassifier"
    fixed: ClassVar[Params] = {}

    def __init__(self) -> None:
        self.takes_weights = cuml_version() >= (26, 8)

    def max_rows(self, data: TrainingSet) -> int:
        return sklearn_engine.MAX_TREE_ROWS

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Return an unfitted cuML forest, with depth and bins within this release's limits."""
        params = self.fixed | params
        if params["max_depth"] is None:
            params["max_depth"] = FULL_DEPTH
        if isinstance(params["max_features"], int):
            params["max_features"] = min(params["max_features"], data.features.raw.shape[1])
        n_bins = min(MAX_BINS, n_rows)
        if cuml_version() < (26, 10):  # a node's histogram must fit into shared memory
            n_bins = min(n_bins, SHARED_BYTES // (4 * (data.n_classes + 1)))
        forest = cuml_class("ensemble", self.class_name)
        return forest(**params, n_bins=n_bins, random_state=seed)

    def make_model(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """Wrap the fitted forest, which is converted to Treelite only when it is saved."""
        return CumlTrees(estimator, self.representation, self.returns_scores, self.regression)


class Tree(Forest):
    name = "tree"
    defaults = sklearn_engine.Tree.defaults
    self_test_params = {}
    cost = 2.0
    fixed: ClassVar[Params] = {"n_estimators": 1, "bootstrap": False, "max_features": 1.0}


class ForestRegressor(Regressor, Forest):
    defaults = sklearn_engine.ForestRegressor.defaults
    self_test_params = {"n_estimators": 10, "max_features": 0.8}
    class_name = "RandomForestRegressor"


class TreeRegressor(Regressor, Tree):
    class_name = "RandomForestRegressor"
