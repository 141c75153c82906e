"""Ensemble margins, and their use to reduce a training set and to find wrong labels."""

from mc3_gpu.margin._bagging import MarginBaggingClassifier
from mc3_gpu.margin._filter import MislabelFilterClassifier
from mc3_gpu.margin._measures import ensemble_margin, margin_diversity
from mc3_gpu.margin._mislabels import find_mislabeled

__all__ = [
    "MarginBaggingClassifier",
    "MislabelFilterClassifier",
    "ensemble_margin",
    "find_mislabeled",
    "margin_diversity",
]
