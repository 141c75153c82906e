"""A classifier's parameters, checked and resolved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mc3_gpu._crossfit.held_out import Objective
from mc3_gpu._presets.candidate import Candidate


@dataclass(frozen=True)
class Plan:
    by_level: list[list[Candidate]]
    """The candidates of level 1, 2 and so on. The last list serves all higher levels."""
    objective: Objective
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

    @property
    def forms(self) -> set[str]:
        """The forms of `Features` that the candidates take, and "derived" if any adds columns."""
        first = self.by_level[0]
        return {c.learner.view for c in first} | {"derived" for c in first if c.derived}

    def candidates(self, level: int) -> list[Candidate]:
        return self.by_level[min(level, len(self.by_level)) - 1]
