"""Gaussian naive Bayes."""

from __future__ import annotations

from typing import Any

import numpy as np

from mc3_gpu._device import array_namespace
from mc3_gpu._learners import native
from mc3_gpu._learners.base import Model, Params
from mc3_gpu._learners.cuml_engine.base import ArrayLearner
from mc3_gpu._learners.cuml_engine.library import cuml_class
from mc3_gpu._learners.models import Gaussian
from mc3_gpu._tables.features.training_set import TrainingSet


class NaiveBayes(ArrayLearner):
    name = "naive_bayes"
    defaults = native.NaiveBayes.defaults

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        return cuml_class("naive_bayes", "GaussianNB")(var_smoothing=params["var_smoothing"])

    def reduce(self, estimator: Any) -> Model:
        arrays = (estimator.theta_, estimator.sigma_, estimator.class_prior_)
        mean, variance, prior = (array.astype(np.float64) for array in arrays)
        xp = array_namespace(mean)
        # Variances are zero if every column is constant, and a prior if its class has no weight.
        return Gaussian(mean, xp.maximum(variance, 1e-12), xp.log(xp.maximum(prior, 1e-300)))
