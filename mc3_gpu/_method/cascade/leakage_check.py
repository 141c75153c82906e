"""Keeps an upper level's out-of-fold values honest, since the blend weighs it by them.

A training row's meta-features come from a model that saw the rows now held out, so a flexible
learner can read their labels from them. Such a leak can only make a level look better, and do
about as much harm as the level claims to gain. A small claim therefore needs no check. After a
large one, the level is fitted again on nested meta-features, whose models left the held-out rows
out too.
"""

from __future__ import annotations

from dataclasses import replace

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._learners.base import EARLY_STOPPING_ROWS
from mc3_gpu._method.cascade.fitted_level import FittedLevel, out_of_fold
from mc3_gpu._method.cascade.nesting import Nesting
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.blending import blend_losses
from mc3_gpu._method.crossfit.folds import Splitting
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.members import CrossFitted
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._target.metrics import Gain

# A check costs about as much as level 1 did. So may another level, with its own check.
LARGE_GAIN = 0.01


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
        """Members whose out-of-fold values can be trusted, and whether they gain much.

        They share the seconds of the check. There are none if time runs out before it ends.
        """
        large = Gain.between(*_losses(below, inputs.held, members)).is_clear(LARGE_GAIN)
        if (
            not large or inputs.data.timeline is not None
        ):  # in time order, no model has seen a later row
            return members, large
        own, before = {m.name: m.seconds for m in members}, self._fitter.seconds
        candidates = [replace(c, screened=False) for c in candidates if c.name in own]
        members, large = self._nested(below, candidates, members, inputs)
        spent = self._fitter.seconds - before
        return [replace(m, seconds=own[m.name] + spent / len(members)) for m in members], large

    def _nested(
        self,
        below: list[FittedLevel],
        candidates: list[Candidate],
        members: list[CrossFitted],
        inputs: Inputs,
    ) -> tuple[list[CrossFitted], bool]:
        """On a large table, a fold or two can show that most of the claim is real."""
        held_out = np.cumsum([len(fold.test) for fold in inputs.folds])
        some = inputs.folds[: int(np.searchsorted(held_out, EARLY_STOPPING_ROWS // 2)) + 1]
        for folds in (some, inputs.folds):
            honest = replace(inputs, folds=folds, nested=self._nesting.above(below, folds))
            if not (checked := self._fitter.fit(candidates, honest)[0] if honest.nested else []):
                return [], False
            before, after = _losses(below, honest.held, checked)
            gain = Gain.between(before, after)
            if len(folds) == len(inputs.folds):
                break
            positions = inputs.held.positions(honest.held.rows)
            cut = [replace(member, oof=member.oof[positions]) for member in members]
            if gain.fraction > Gain.between(after, _losses(below, honest.held, cut)[1]).fraction:
                return members, gain.is_clear(LARGE_GAIN)
        return checked, gain.is_clear(LARGE_GAIN)


def _losses(
    levels: list[FittedLevel], held: HeldOut, members: list[CrossFitted]
) -> tuple[Array, Array]:
    """Row by row, the loss of the blend of `levels`, without and with `members`."""
    below = out_of_fold(levels, held)
    return blend_losses(held, below), blend_losses(held, below + [m.oof for m in members])
