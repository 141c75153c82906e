"""Small fitted models as plain data, whichever engine trained them."""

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


def expand_binary_scores(scores: Array) -> Array:
    """Spread a two-class model's single score over two columns; leave others as they are."""
    if scores.ndim == 2 and scores.shape[1] > 1:
        return scores
    half = scores.reshape(-1, 1) / 2
    return array_namespace(scores).concatenate([-half, half], axis=1)


@dataclass(eq=False)
class Mean:
    models: list[Any]

    def predict(self, features: Features) -> Array:
        return sum(model.predict(features) for model in self.models) / len(self.models)


def average_models(models: list[Any]) -> Model:
    """A class of models may have its own `average_models`, which does their shared work once."""
    kind, *others = set(map(type, models))
    return Mean(models) if others else getattr(kind, "mean_of", Mean)(models)


@serializable("constant")
@dataclass(eq=False)
class Constant:
    output: Array

    def predict(self, features: Features) -> Array:
        return features.xp.tile(self.output, (len(features), 1))


@serializable("linear")
@dataclass(eq=False)
class Linear:
    """`coef` is (l, d), or (1, d) for two classes."""

    coef: Array
    intercept: Array
    probabilities: bool

    def predict(self, features: Features) -> Array:
        scores = expand_binary_scores(features.scaled @ self.coef.T + self.intercept)
        return softmax(scores) if self.probabilities else scores


@serializable("sparse_linear")
@dataclass(eq=False)
class SparseLinear:
    """Margins from the sparse view. `coef` is (d, l), or (d, 1) for two classes."""

    stays_on_host = True

    coef: np.ndarray
    intercept: np.ndarray

    def predict(self, features: Features) -> Array:
        return to_device(
            expand_binary_scores(features.sparse @ self.coef + self.intercept), features.xp
        )


@serializable("gaussian")
@dataclass(eq=False)
class Gaussian:
    """Naive Bayes; `mean` and `variance` are (l, d), in float64."""

    mean: Array
    variance: Array
    log_prior: Array

    def predict(self, features: Features) -> Array:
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
class SomeClasses:
    """A model that saw only the classes in `present`."""

    model: Model
    present: list[int]
    n_classes: int
    margins: bool

    def predict(self, features: Features) -> Array:
        return self.widen(self.model.predict(features))

    def widen(self, output: Array) -> Array:
        xp = array_namespace(output)
        out = xp.zeros((len(output), self.n_classes), np.float32)
        if self.margins:
            out += output.min(axis=1, keepdims=True) - 1
        out[:, to_device(np.array(self.present), xp)] = output
        return out


@serializable("from_start")
@dataclass(eq=False)
class FromStart:
    """A model of what the level below got wrong: its margins add to that level's logits."""

    model: Model

    def predict(self, features: Features) -> Array:
        return self.model.predict(features) + features.initial_scores

    @staticmethod
    def mean_of(models: list[FromStart]) -> Model:
        return FromStart(average_models([model.model for model in models]))


def library_output(estimator: Any, X: Array, margins: bool) -> Array:
    """A library estimator's probabilities or margins, a column for each class that it saw."""
    output = estimator.decision_function(X) if margins else estimator.predict_proba(X)
    output = array_namespace(output).asarray(output, dtype=np.float32)
    return expand_binary_scores(output) if margins else output


@serializable("on_view")
@dataclass(eq=False)
class OnView:
    """A model, with the view that was fitted on its fold."""

    view: FittedView
    model: Model

    def predict(self, features: Features) -> Array:
        return self.model.predict(self.view.transform(features))


def add_initial_scores(model: Model, features: Features) -> Model:
    """Wrap `model` in a `FromStart` if it was trained on top of the features' initial scores."""
    return model if features.initial_scores is None else FromStart(model)
