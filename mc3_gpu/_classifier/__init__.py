"""The estimators: parameters, validation and fitted state."""

from mc3_gpu._classifier.distilled import DistilledClassifier
from mc3_gpu._classifier.estimators import MC3RClassifier, MC3SClassifier

__all__ = ["DistilledClassifier", "MC3RClassifier", "MC3SClassifier"]
