"""Learners that run on cuML or XGBoost. No other package imports those two libraries."""

from mc3_gpu._learners.cuml_engine.availability import (
    LEARNERS,
    REGRESSORS,
    find_learner,
    learner_problem,
    library_problem,
    regressor_problem,
)
from mc3_gpu._learners.cuml_engine.boosting import Boosting
from mc3_gpu._learners.cuml_engine.library import Absent, cuml_problem, kmeans_labels

__all__ = [
    "LEARNERS",
    "REGRESSORS",
    "Absent",
    "Boosting",
    "cuml_problem",
    "find_learner",
    "kmeans_labels",
    "learner_problem",
    "library_problem",
    "regressor_problem",
]
