"""Consensus classification and regression for tables, on NVIDIA GPUs and CPUs."""

# Importing these two also registers their estimators, whose files `load` must open.
from mc3_gpu import cluster as cluster
from mc3_gpu import margin as margin
from mc3_gpu._after_fit.saving.estimator import load
from mc3_gpu._estimators.distilled import DistilledClassifier, DistilledRegressor
from mc3_gpu._estimators.mc3_regressor import MC3Regressor
from mc3_gpu._estimators.mc3r import MC3RClassifier
from mc3_gpu._estimators.mc3s import MC3SClassifier
from mc3_gpu._learners.precomputed import FromColumns
from mc3_gpu._version import __version__

__all__ = [
    "DistilledClassifier",
    "DistilledRegressor",
    "FromColumns",
    "MC3RClassifier",
    "MC3Regressor",
    "MC3SClassifier",
    "__version__",
    "load",
]
