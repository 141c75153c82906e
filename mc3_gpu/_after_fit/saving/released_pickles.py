"""Reads the pickles in model files of format versions 1 to 3.

A user's learner is pickled, and may hold one of our estimators. Those versions pickled that too,
naming private classes as they were then called. The tables here are frozen: they map those names
to saved tags, so today's classes can be renamed and moved freely.
"""

from __future__ import annotations

import pickle
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from mc3_gpu._utils.serializable import CLASSES, get_field_names

LAST_VERSION = 3
# fmt: off
TAG_OF_CLASS = {
    "Assignment": "cluster_assignment", "Basis": "vector_basis", "BinnedDensity": "binned_density",
    "Cascade": "cascade", "Category": "category_column", "Column": "table_column",
    "Components": "components_view", "Constant": "constant", "Date": "date_column",
    "Derived": "derived_view", "Embedded": "embedded_view", "Encoding": "target_encoding",
    "Formula": "formula", "Frame": "frame", "Frequency": "frequency_column",
    "FromColumns": "from_columns", "FromStart": "from_start", "Fwlc": "fwlc",
    "Gaussian": "gaussian", "Given": "given_probabilities", "InContext": "tabicl",
    "KernelModel": "kernel", "Level": "level", "Linear": "linear", "LogitBlend": "pool",
    "Member": "member", "MetricScorer": "metric_scorer", "Names": "profile_names",
    "Neighbours": "neighbours", "Network": "network", "Number": "number_column",
    "OnView": "on_view", "Origin": "origin", "Part": "part_column", "Pool": "pool",
    "Profile": "profile", "Rank": "rank_column", "Recalibration": "recalibration",
    "Report": "report", "Rule": "decision_rule", "Sampled": "sampled_view", "Scaler": "scaler",
    "SetScores": "set_scores", "SomeClasses": "some_classes", "SparseLinear": "sparse_linear",
    "Splitter": "splitter", "Student": "student", "StudentView": "student_view",
    "TableEncoder": "table_encoder", "Tags": "tags_column", "TfIdf": "tf_idf", "Topics": "topics",
    "TreeArrays": "tree_arrays", "TreeliteTrees": "trees", "TypedReader": "typed_reader",
    "UserEstimator": "user_estimator", "Vector": "vector_column", "Vote": "vote",
    "Weighted": "weighted", "Weights": "pretrained_weights", "WordScores": "word_scores",
    "Words": "text_column",
}
# fmt: on
MODULE_OF_ESTIMATOR = {
    "MC3RClassifier": "mc3_gpu",
    "MC3SClassifier": "mc3_gpu",
    "DistilledClassifier": "mc3_gpu",
    "MarginBaggingClassifier": "mc3_gpu.margin",
    "MislabelFilterClassifier": "mc3_gpu.margin",
    "LocallyWeightedClustering": "mc3_gpu.cluster",
}
# These classes held another library's model. Each maps to the Treelite function that imports it.
IMPORTER_OF_TREES = {
    "LightGbmTrees": "frontend.from_lightgbm",
    "ScikitTrees": "sklearn.import_model",
    "XGBoostTrees": "frontend.from_xgboost",
    "CumlTrees": None,  # cuML exports its own
}


class ReleasedUnpickler(pickle.Unpickler):
    """An unpickler that builds today's classes in place of those of releases up to 0.3.0."""

    def find_class(self, module: str, name: str) -> Any:
        """Return today's class, or a placeholder, for a class that an earlier release pickled."""
        if module.partition(".")[0] != "mc3_gpu":
            return super().find_class(module, name)
        if name in MODULE_OF_ESTIMATOR:
            return super().find_class(MODULE_OF_ESTIMATOR[name], name)
        if name in TAG_OF_CLASS:
            return _make_placeholder(CLASSES[TAG_OF_CLASS[name]], lambda fields: fields)
        if name in IMPORTER_OF_TREES:
            return _make_placeholder(CLASSES["trees"], lambda fields: _export_trees(name, fields))
        return _DiscardedCache


class _DiscardedCache(dict[Any, Any]):
    """Stands in for every other private class. They were caches, which are rebuilt on demand."""


def _make_placeholder(cls: Any, convert: Callable[[dict[str, Any]], dict[str, Any]]) -> type:
    """Return a class whose instances turn into `cls` when pickle gives them their attributes.

    `convert` maps those attributes to fields. They go through the constructor of `cls`, which
    gives newer fields their defaults and starts with empty caches.
    """

    class Placeholder(cls):
        def __new__(placeholder, *arguments: Any) -> Any:
            complete = arguments or not get_field_names(cls)  # then no attributes will follow
            return cls(*arguments) if complete else object.__new__(placeholder)

        def __setstate__(self, attributes: dict[str, Any]) -> None:
            fields = convert(attributes)
            object.__setattr__(self, "__class__", cls)  # `cls` may be frozen
            cls.__init__(self, **{k: fields[k] for k in get_field_names(cls) if k in fields})

    return Placeholder


def _export_trees(class_name: str, attributes: dict[str, Any]) -> dict[str, Any]:
    """Convert the attributes of a class in `IMPORTER_OF_TREES` to the fields of the tag "trees"."""
    import treelite

    importer, fitted = IMPORTER_OF_TREES[class_name], attributes["fitted"]
    model = attrgetter(importer)(treelite)(fitted) if importer else fitted.as_treelite()
    return attributes | {"trees": bytes(model.serialize_bytes())}
