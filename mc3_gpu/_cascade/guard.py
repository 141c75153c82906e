"""Lets a level count only where it truly helps.

A training row's meta-features come from a model that saw the rows now held out, so a flexible
learner can read their labels from them. Such a leak can only make a level look better. A level
that claims no gain therefore needs no check. One that does is fitted again on nested
meta-features, whose models left the held-out rows out too.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mc3_gpu._cascade.fitted_level import FittedLevel
from mc3_gpu._cascade.nesting import Nesting
from mc3_gpu._cascade.plan import Plan
from mc3_gpu._crossfit.blending import Gain, blend_losses
from mc3_gpu._crossfit.folds import Splitting
from mc3_gpu._crossfit.held_out import HeldOut
from mc3_gpu._crossfit.inputs import Inputs
from mc3_gpu._crossfit.members import CrossFitted
from mc3_gpu._device import Array
from mc3_gpu._presets.candidate import Candidate
from mc3_gpu._running.fitter import CrossFitter

MIN_GAIN = 0.005
"""A level has to lower the blend's log loss by this share, and by more than a standard error."""
CLAIM_ERRORS = 2.0
"""A check costs more than level 1 did, so only a gain of this many standard errors gets one."""
CHECKED_ROWS = 700
"""Folds are nested until they hold out this many rows; the others only if those show a leak."""


class Guard:
    def __init__(self, plan: Plan, splitting: Splitting, fitter: CrossFitter) -> None:
        self._fitter, self._nesting = fitter, Nesting(plan, splitting, fitter)

    def check(
        self,
        below: list[FittedLevel],
        candidates: list[Candidate],
        members: list[CrossFitted],
        inputs: Inputs,
    ) -> tuple[list[CrossFitted], bool]:
        """Members whose out-of-fold values can be trusted, and whether they help.

        There are none if time runs out before a claim is checked.
        """
        if not _clear(Gain.between(*_losses(below, inputs.held, members)), CLAIM_ERRORS):
            return members, False
        if inputs.data.ordered:  # no model has seen a later row
            return members, True
        candidates = [c for c in candidates if c.name in {member.name for member in members}]
        held_out = np.cumsum([len(fold.test) for fold in inputs.folds])
        some = inputs.folds[: int(np.searchsorted(held_out, CHECKED_ROWS)) + 1]
        for folds in [some, inputs.folds] if len(some) < len(inputs.folds) else [some]:
            honest = replace(inputs, folds=folds, nested=self._nesting.above(below, folds))
            checked = self._fitter.fit(candidates, honest)[0] if honest.nested else []
            if not checked:
                return [], False
            before, after = _losses(below, honest.held, checked)
            if len(folds) == len(inputs.folds):
                return checked, _clear(Gain.between(before, after))
            positions = inputs.held.positions(honest.held.rows)
            cut = [replace(member, oof=member.oof[positions]) for member in members]
            claimed = _losses(below, honest.held, cut)[1]
            gain, leak = Gain.between(before, after), Gain.between(after, claimed)
            if leak.share < max(gain.share, 2 * leak.error):
                break
        return members, gain.share > max(leak.share, 0)


def _losses(
    levels: list[FittedLevel], held: HeldOut, members: list[CrossFitted]
) -> tuple[Array, Array]:
    """Row by row, the loss of the levels that count, without and with `members`."""
    below = [
        member.oof
        if len(held.rows) == len(level.held.rows)
        else member.oof[level.held.positions(held.rows)]
        for level in levels
        if level.helps
        for member in level.members
    ]
    return blend_losses(held, below), blend_losses(held, below + [m.oof for m in members])


def _clear(gain: Gain, errors: float = 1.0) -> bool:
    return gain.share > max(MIN_GAIN, errors * gain.error)
