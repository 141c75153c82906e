"""A candidate for the ensemble: a name, a learner, its parameters and its view."""

from __future__ import annotations

from dataclasses import dataclass

from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._method.views.view import View


@dataclass(frozen=True, eq=False)
class Candidate:
    name: str
    learner: Learner
    grid: list[Params]
    view: View
    auditions: bool = False
    """Whether it is fitted on one fold first, and on the rest only if it helps there."""
    optional: bool = False
    """Under a time limit, it gets only the time that the others leave."""
    max_rows: int | None = None
    """A bound on each fold's training rows."""
