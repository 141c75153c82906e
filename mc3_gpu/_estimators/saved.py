"""A fitted classifier's state, as a model file holds it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._after_fit.decisions import DecisionRule
from mc3_gpu._after_fit.decisions.recalibration import Recalibration
from mc3_gpu._after_fit.decisions.sets import ConformalScores
from mc3_gpu._after_fit.inspection.profile import Profile
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._learners.base import Params
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.cascade.result import Report
from mc3_gpu._tables import TableEncoder
from mc3_gpu._target import Classes
from mc3_gpu._utils.serializable import serializable


@serializable("classifier")
@dataclass(eq=False)
class Saved:
    """Files from version 0.1.0 lack the fields that have a default."""

    variant: str
    params: Params
    classes: np.ndarray
    encoder: TableEncoder
    cascade: Cascade
    report: Report
    notes: dict[str, Any]
    rule: DecisionRule | None = None
    profile: Profile | None = None
    background: SerializedFrame | None = None
    recalibration: Recalibration | None = None
    set_scores: ConformalScores | None = None
    oof_rule: DecisionRule | None = None
    """Of a recalibrated model, the rule that it had before, which suits the out-of-fold values."""

    def __post_init__(self) -> None:
        if not self.cascade.target.n_outputs:  # files up to release 0.3.0 hold no target
            self.cascade.target = Classes(len(self.classes))
