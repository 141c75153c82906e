"""A classifier's parameters, checked and resolved."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, Literal

from mc3_gpu._method.crossfit.held_out import Objective
from mc3_gpu._method.presets.candidate import Candidate


@dataclass(frozen=True)
class Plan:
    by_level: list[list[Candidate]]
    """The candidates of level 1, 2 and so on. The last list serves all higher levels."""
    objective: Objective
    cv: Any
    tuning_cv: Any
    n_iter: int
    splits: Literal["same folds", "new halves", "half each"]
    """Which rows each level trains on."""
    guarded: bool
    """Whether upper levels are checked for leakage."""
    selection: str
    diversity: str
    alpha: float
    consensus: str
    tol: float
    """With 0, every level is fitted."""
    max_levels: int
    combiner: str
    refit: bool | Literal["auto"] = False

    @property
    def reads(self) -> set[str]:
        """What the candidates' views need of the table beside its matrices."""
        return {c.view.reads for level in self.by_level for c in level if c.view.reads}

    def candidates(self, level: int) -> list[Candidate]:
        return self.by_level[min(level, len(self.by_level)) - 1]
