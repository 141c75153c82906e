"""Small serializable models and wrappers that several engines share.

The saved field `margins` says, here and in other models, that the output is raw scores. The field
`regression` says that a single output is a number, and does not stand for two classes.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks, to_device
from mc3_gpu._learners.base import Model
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.view import FittedView
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._softmax import softmax


def expand_binary_scores(scores: Array, regression: bool = False) -> Array:
    """Turn a binary model's single score s into the columns (-s/2, s/2); keep wider scores.

    Under `regression` the single score is the prediction, and is returned as one column.
    """
    if regression:
        return scores.reshape(-1, 1)
    if scores.ndim == 2 and scores.shape[1] > 1:
        return scores
    half = scores.reshape(-1, 1) / 2
    return array_namespace(scores).concatenate([-half, half], axis=1)


@dataclass(eq=False)
class Mean:
    """The average of several models' outputs."""

    models: list[Any]

    def predict(self, features: Features) -> Array:
        return sum(model.predict(features) for model in self.models) / len(self.models)


def average_models(models: list[Any]) -> Model:
    """Return a model that averages `models`, using their class's faster `mean_of` if it has one."""
    kind, *others = set(map(type, models))
    return Mean(models) if others else getattr(kind, "mean_of", Mean)(models)


@serializable("constant")
@dataclass(eq=False)
class Constant:
    """A model that predicts `output` (n_outputs,) for every row."""

    output: Array

    def predict(self, features: Features) -> Array:
        return features.xp.tile(self.output, (len(features), 1))


@serializable("linear")
@dataclass(eq=False)
class Linear:
    """A linear model on `Features.scaled`, followed by a softmax if `probabilities`.

    `coef` has shape (n_classes, n_columns), or (1, n_columns) for two classes or a number.
    """

    coef: Array
    intercept: Array
    probabilities: bool
    regression: bool = False

    def predict(self, features: Features) -> Array:
        """Return probabilities or raw scores (n_rows, n_outputs), as `probabilities` says."""
        scores = features.scaled @ self.coef.T + self.intercept
        scores = expand_binary_scores(scores, self.regression)
        return softmax(scores) if self.probabilities else scores


@serializable("sparse_linear")
@dataclass(eq=False)
class SparseLinear:
    """Raw scores from `Features.sparse`. `coef` is (n_columns, n_classes or 1)."""

    stays_on_host = True

    coef: np.ndarray
    intercept: np.ndarray
    regression: bool = False

    def predict(self, features: Features) -> Array:
        """Return raw scores (n_rows, n_outputs), computed on the host wherever `features` are."""
        scores = features.sparse @ self.coef + self.intercept
        return to_device(expand_binary_scores(scores, self.regression), features.xp)


@serializable("gaussian")
@dataclass(eq=False)
class Gaussian:
    """Gaussian naive Bayes. `mean` and `variance` are float64 of shape (n_classes, n_columns)."""

    mean: Array
    variance: Array
    log_prior: Array

    def predict(self, features: Features) -> Array:
        """Return the posterior probabilities (n_rows, n_classes) of the scaled features."""
        xp = features.xp
        slope = self.mean / self.variance
        curvature = -0.5 / self.variance
        base = self.log_prior - 0.5 * (xp.log(self.variance) + self.mean * slope).sum(axis=1)
        out = xp.empty((len(features), len(base)), np.float32)
        for rows in row_chunks(xp, len(features), 16 * sum(self.mean.shape)):
            x = features.scaled[rows].astype(np.float64)
            out[rows] = softmax((x * x) @ curvature.T + x @ slope.T + base)
        return out


@serializable("some_classes")
@dataclass(eq=False)
class PartialClassModel:
    """Wraps a model that was trained on only the classes in `present`, to output all classes."""

    model: Model
    present: list[int]
    n_classes: int
    margins: bool

    def predict(self, features: Features) -> Array:
        """Return the wrapped model's output, with a column added for each absent class."""
        return self.pad_classes(self.model.predict(features))

    def pad_classes(self, output: Array) -> Array:
        """Add the absent classes' columns: probability 0, or a score below the row's lowest."""
        xp = array_namespace(output)
        out = xp.zeros((len(output), self.n_classes), np.float32)
        if self.margins:
            out += output.min(axis=1, keepdims=True) - 1
        out[:, to_device(np.array(self.present), xp)] = output
        return out


@serializable("from_start")
@dataclass(eq=False)
class ResidualModel:
    """Wraps a model whose raw scores are corrections to `Features.initial_scores`."""

    model: Model

    def predict(self, features: Features) -> Array:
        """Return the initial scores plus the wrapped model's correction."""
        return self.model.predict(features) + features.initial_scores

    @staticmethod
    def mean_of(models: list[ResidualModel]) -> Model:
        """Average the wrapped models, and add the initial scores once."""
        return ResidualModel(average_models([model.model for model in models]))


def predict_with_estimator(
    estimator: Any, X: Array, raw_scores: bool, regression: bool = False
) -> Array:
    """Return `predict`, `decision_function` or `predict_proba` as float32 (n_rows, n_outputs)."""
    method = "predict" if regression else "decision_function" if raw_scores else "predict_proba"
    output = getattr(estimator, method)(X)
    output = array_namespace(output).asarray(output, dtype=np.float32)
    return expand_binary_scores(output, regression) if raw_scores or regression else output


@serializable("on_view")
@dataclass(eq=False)
class OnView:
    """Wraps a model with the fitted view that transforms its input."""

    view: FittedView
    model: Model

    def predict(self, features: Features) -> Array:
        """Transform `features` with the view, and return the model's output for them."""
        return self.model.predict(self.view.transform(features))


def add_initial_scores(model: Model, features: Features) -> Model:
    """Wrap `model` in a `ResidualModel` if it was trained on top of the initial scores."""
    return model if features.initial_scores is None else ResidualModel(model)
