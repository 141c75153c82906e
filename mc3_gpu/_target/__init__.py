"""What is predicted: its encoding, its loss and its metrics."""

from mc3_gpu._target.base import Objective, ScoreBlend, Target
from mc3_gpu._target.classes import Classes

__all__ = ["Classes", "Objective", "ScoreBlend", "Target"]
