"""Checks an upper level's out-of-fold predictions for leakage, since the blend weighs it by them.

A training row's meta-features come from a model that saw the rows now held out, so a flexible
learner can read their labels from them. Such a leak can only make a level look better, and do
about as much harm as the level seems to gain. A small gain therefore needs no check. After a large
one, the level is fitted again on nested meta-features, whose models left out the held-out rows too.
"""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._learners.base import EARLY_STOPPING_ROWS
from mc3_gpu._method.cascade.fitted_level import FittedLevel, collect_out_of_fold
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.blending import compute_combined_losses
from mc3_gpu._method.crossfit.folds import Splitting, restrict_folds
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.crossfit.inputs import FromBelow, Inputs
from mc3_gpu._method.crossfit.tasks import CrossFitted
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._tables.features.training_set import Fold, union
from mc3_gpu._target.metrics import Gain

# A check costs about as much as level 1 did. So may another level, with its own check.
LARGE_GAIN = 0.01
INNER_FOLDS = 4

Parts = list[tuple[np.ndarray, Fold]]
"""An outer fold's training rows, piece by piece, each with the inner fold that predicts it."""


class LeakageCheck:
    """Checks the levels of one pass, and keeps the nested meta-features for the next level."""

    def __init__(self, plan: Plan, splitting: Splitting, fitter: CrossFitter) -> None:
        self._plan, self._splitting, self._fitter = plan, splitting, fitter
        self._nested: dict[int, dict[int, FromBelow]] = defaultdict(dict)
        """By the level that makes them, and then by fold number."""

    def run(
        self,
        below: list[FittedLevel],
        candidates: list[Candidate],
        members: list[CrossFitted],
        inputs: Inputs,
    ) -> tuple[list[CrossFitted], bool]:
        """Return `members`, or their replacements without leakage, and whether they gain much.

        The check's seconds are added to theirs. The list is empty if time runs out.
        """
        large = Gain.between(*_compare_losses(below, inputs.held, members)).is_clear(LARGE_GAIN)
        in_time_order = inputs.data.timeline is not None  # then no model has seen a later row
        if not large or in_time_order:
            return members, large
        own, before = {m.name: m.seconds for m in members}, self._fitter.seconds
        candidates = [replace(c, screened=False) for c in candidates if c.name in own]
        members, large = self._refit_nested(below, candidates, members, inputs)
        spent = self._fitter.seconds - before
        return [replace(m, seconds=own[m.name] + spent / len(members)) for m in members], large

    def _refit_nested(
        self,
        below: list[FittedLevel],
        candidates: list[Candidate],
        members: list[CrossFitted],
        inputs: Inputs,
    ) -> tuple[list[CrossFitted], bool]:
        """Fit `candidates` on nested meta-features, and return the same as `run`.

        On a large table, a fold or two can show that most of the gain is real. Then `members` stay.
        """
        held_out = np.cumsum([len(fold.test) for fold in inputs.folds])
        some = inputs.folds[: int(np.searchsorted(held_out, EARLY_STOPPING_ROWS // 2)) + 1]
        for folds in (some, inputs.folds):
            nested = replace(inputs, folds=folds, nested=self._nest_meta_features(below, folds))
            if not (checked := self._fitter.fit(candidates, nested)[0] if nested.nested else []):
                return [], False
            before, after = _compare_losses(below, nested.held, checked)
            gain = Gain.between(before, after)
            if len(folds) == len(inputs.folds):
                break
            positions = inputs.held.positions(nested.held.rows)
            unchecked = [replace(member, oof=member.oof[positions]) for member in members]
            leaked = Gain.between(after, _compare_losses(below, nested.held, unchecked)[1])
            if gain.fraction > leaked.fraction:
                return members, gain.is_clear(LARGE_GAIN)
        return checked, gain.is_clear(LARGE_GAIN)

    def _nest_meta_features(
        self, levels: list[FittedLevel], folds: list[Fold]
    ) -> dict[int, FromBelow]:
        """Compute the last level's meta-features for each fold, without its held-out rows.

        The keys are fold numbers. The result is empty if time runs out.
        """
        for number, level in enumerate(levels, 1):
            below, known = self._nested[number - 1], self._nested[number]
            inner = {f.number: self._split_inner(level, f) for f in folds if f.number not in known}
            if not inner:
                continue
            # At level 1, the model that leaves out folds j and k serves both.
            fitted, parts = merge_inner_folds(inner, across=not below)
            nested = {f.number: below[k] for k in parts for _, f in parts[k] if below}
            chosen = {member.name: member.params for member in level.selected}
            candidates = [
                replace(c, grid=[chosen[c.name]], screened=False, optional=False)
                for c in self._plan.candidates(number)
                if c.name in chosen
            ]
            inputs = replace(level.inputs, folds=fitted, tuning_folds=None, nested=nested)
            refitted = self._fitter.fit(candidates, inputs)[0] if fitted else []
            if fitted and len(refitted) < len(candidates):
                return {}
            known |= {k: _assemble_meta_features(level, refitted, own) for k, own in parts.items()}
        return {fold.number: known[fold.number] for fold in folds}

    def _split_inner(self, level: FittedLevel, outer: Fold) -> list[Fold]:
        """Split `outer`'s training rows: by the level's other folds if they cover them, or anew."""
        data = level.inputs.data
        parts = restrict_folds(level.held.folds, outer.train, data.n_rows)
        tested = np.concatenate([outer.test[:0], *(part.test for part in parts)])
        if len(parts) <= INNER_FOLDS and np.array_equal(np.sort(tested), outer.train):
            return parts
        return self._splitting.folds(INNER_FOLDS, data.fold_seed(outer), outer.train)


def _compare_losses(
    levels: list[FittedLevel], held: HeldOut, members: list[CrossFitted]
) -> tuple[Array, Array]:
    """Return each row's loss under the blend of `levels`, without and with `members`."""
    below, own = collect_out_of_fold(levels, held), [member.oof for member in members]
    return compute_combined_losses(held, below), compute_combined_losses(held, below + own)


def merge_inner_folds(
    inner: dict[int, list[Fold]], across: bool
) -> tuple[list[Fold], dict[int, Parts]]:
    """Number all outer folds' `inner` folds from 0, and return them with each outer fold's parts.

    With `across`, inner folds that train on the same rows become one.
    """
    folds: dict[tuple[int, bytes], Fold] = {}
    keyed = {
        k: [((-1 if across else k, part.train.tobytes()), part) for part in parts]
        for k, parts in inner.items()
    }
    for key, part in (pair for pairs in keyed.values() for pair in pairs):
        known = folds.get(key, replace(part, number=len(folds)))
        folds[key] = replace(known, test=union(known.test, part.test))
    parts = {k: [(part.test, folds[key]) for key, part in pairs] for k, pairs in keyed.items()}
    return list(folds.values()), parts


def _assemble_meta_features(
    level: FittedLevel, refitted: list[CrossFitted], parts: Parts
) -> FromBelow:
    """Build one outer fold's meta-features, predicting its training rows by the inner models."""
    held, predictions = level.held, [each.copy() for each in level.expand_selected()]
    for rows, fold in parts:
        index = held.to_device(rows.astype(np.int64))
        positions = held.xp.searchsorted(held.to_device(fold.test), index)
        for own, member, refit in zip(predictions, level.selected, refitted, strict=True):
            output = refit.outputs[fold.number][positions]
            own[index] = member.calibration.predict([output]) if member.calibration else output
    above = level.build_next_features(predictions)
    return above.meta, above.initial_scores
