"""What is predicted: its encoding, its loss and its metrics."""

from mc3_gpu._target.base import Objective, ScoreBlend, Target
from mc3_gpu._target.classes import Classes
from mc3_gpu._target.number_scorer import NumberScorer
from mc3_gpu._target.numbers import Numbers

__all__ = ["Classes", "NumberScorer", "Numbers", "Objective", "ScoreBlend", "Target"]
