"""Multi-class consensus classification for tables, on NVIDIA GPUs and CPUs."""

from mc3_gpu._classifier import DistilledClassifier, MC3RClassifier, MC3SClassifier
from mc3_gpu._learners.outside import FromColumns
from mc3_gpu._loading import load
from mc3_gpu._version import __version__

__all__ = [
    "DistilledClassifier",
    "FromColumns",
    "MC3RClassifier",
    "MC3SClassifier",
    "__version__",
    "load",
]
