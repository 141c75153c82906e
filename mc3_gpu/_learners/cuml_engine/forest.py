"""The random forest, and a single tree as a forest of one."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np

from mc3_gpu._device import Array, namespace, to_device
from mc3_gpu._learners import sklearn_engine
from mc3_gpu._learners.base import Model, Params
from mc3_gpu._learners.cuml_engine.base import CumlLearner
from mc3_gpu._learners.cuml_engine.library import cuml_class, cuml_version, using_cuml
from mc3_gpu._learners.models import library_output
from mc3_gpu._learners.trees import LiveTrees
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import TrainingSet

# Stands for no limit, which 26.02 has no way to say.
FULL_DEPTH = 32
MAX_BINS = 128
# A block's 48 KiB, less room for alignment.
SHARED_BYTES = 47 * 1024


class CumlTrees(LiveTrees):
    def predict(self, features: Features) -> Array:
        X = to_device(getattr(features, self.view), namespace("cuda"))
        with using_cuml():
            return to_device(library_output(self.fitted, X, self.margins), features.xp)

    def as_treelite(self) -> Any:
        return self.fitted.as_treelite()


class Forest(CumlLearner):
    name = "forest"
    defaults = sklearn_engine.Forest.defaults
    trial_params = {"n_estimators": 10}
    trial_gap = 1.0  # the engines differ by their draws, so only their labels are compared
    form = "filled"
    cost = 5.0
    fixed: ClassVar[Params] = {}

    def __init__(self) -> None:
        self.takes_weights = cuml_version() >= (26, 8)

    def max_rows(self, data: TrainingSet) -> int:
        return sklearn_engine.MAX_TREE_ROWS

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        params = self.fixed | params
        if params["max_depth"] is None:
            params["max_depth"] = FULL_DEPTH
        if isinstance(params["max_features"], int):
            params["max_features"] = min(params["max_features"], data.features.raw.shape[1])
        n_bins = min(MAX_BINS, n_rows)
        if cuml_version() < (26, 10):  # a node's histogram must fit into shared memory
            n_bins = min(n_bins, SHARED_BYTES // (4 * (data.n_classes + 1)))
        forest = cuml_class("ensemble", "RandomForestClassifier")
        return forest(**params, n_bins=n_bins, random_state=seed)

    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        return CumlTrees(estimator, self.form, self.margins)


class Tree(Forest):
    name = "tree"
    defaults = sklearn_engine.Tree.defaults
    trial_params = {}
    cost = 2.0
    fixed: ClassVar[Params] = {"n_estimators": 1, "bootstrap": False, "max_features": 1.0}
