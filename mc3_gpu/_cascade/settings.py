"""A classifier's parameters, checked and resolved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mc3_gpu._cascade.judge import Goal
from mc3_gpu._learners.base import Learner, Params


@dataclass(frozen=True)
class Entry:
    """A learner with its grid for level 1 and its grid for the levels above."""

    learner: Learner
    first_grid: list[Params]
    upper_grid: list[Params]


@dataclass(frozen=True)
class Settings:
    entries: list[Entry]
    goal: Goal
    cv: Any
    tuning_cv: Any
    n_iter: int
    protocol: str
    selection: str
    diversity: str
    alpha: float
    consensus: str
    tol: float | None
    """None for MC3-S, which stops after level 2 whatever the consensus."""
    max_levels: int
    combiner: str
