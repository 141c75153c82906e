"""Lets a level count only where it truly helps.

A training row's meta-features come from a model that saw the rows now held out, so a flexible
learner can read their labels from them. Such a leak can only make a level look better. A level
that claims no gain therefore needs no check. One that does is fitted again on nested
meta-features, whose models left the held-out rows out too.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np

from mc3_gpu._cascade.level import FittedLevel
from mc3_gpu._cascade.plan import Plan
from mc3_gpu._crossfit.blending import Gain, blend_losses
from mc3_gpu._crossfit.folds import Splitting, within
from mc3_gpu._crossfit.held_out import HeldOut
from mc3_gpu._crossfit.inputs import FromBelow, Inputs
from mc3_gpu._crossfit.members import CrossFitted
from mc3_gpu._data.training_set import Fold, union
from mc3_gpu._device import Array
from mc3_gpu._presets.candidate import Candidate
from mc3_gpu._running.fitter import CrossFitter

MIN_GAIN = 0.005
"""A level has to lower the blend's log loss by this share, and by more than a standard error."""
CLAIM_ERRORS = 2.0
"""A check costs more than level 1 did, so only a gain of this many standard errors gets one."""
CHECKED_ROWS = 700
"""Folds are nested until they hold out this many rows; the others only if those show a leak."""
INNER_FOLDS = 4


@dataclass
class Guard:
    levels: list[FittedLevel]
    """Those finished so far."""
    plan: Plan
    splitting: Splitting
    fitter: CrossFitter
    _nested: dict[int, dict[int, FromBelow]] = field(default_factory=dict)
    """By level and fold number."""

    def check(
        self, candidates: list[Candidate], members: list[CrossFitted], inputs: Inputs
    ) -> tuple[list[CrossFitted], bool]:
        """Members whose out-of-fold values can be trusted, and whether they help.

        There are none if time runs out before a claim is checked.
        """
        if not _clear(Gain.between(*self._losses(inputs.held, members)), CLAIM_ERRORS):
            return members, False
        if inputs.data.ordered:  # no model has seen a later row
            return members, True
        finished = {member.name for member in members if not member.screened_out}
        candidates = [replace(c, auditions=False) for c in candidates if c.name in finished]
        held_out = np.cumsum([len(fold.test) for fold in inputs.folds])
        some = inputs.folds[: int(np.searchsorted(held_out, CHECKED_ROWS)) + 1]
        for folds in [some, inputs.folds] if len(some) < len(inputs.folds) else [some]:
            title = f"Level {len(self.levels) + 1}, checked on {len(folds)} folds"
            for number in range(1, len(self.levels) + 1):
                if not self._nest(number, folds, title):
                    return [], False
            nested = self._nested[len(self.levels) + 1]
            honest = replace(
                inputs, folds=folds, nested={f.number: nested[f.number] for f in folds}
            )
            checked = self.fitter.fit(candidates, honest, title)
            if not checked:
                return [], False
            before, after = self._losses(honest.held, checked)
            if len(folds) == len(inputs.folds):
                return checked, _clear(Gain.between(before, after))
            positions = inputs.held.positions(honest.held.rows)
            cut = [replace(m, oof=m.oof[positions]) for m in members if not m.screened_out]
            claimed = self._losses(honest.held, cut)[1]
            gain, leak = Gain.between(before, after), Gain.between(after, claimed)
            if leak.share < max(gain.share, 2 * leak.error):
                break
        return members, gain.share > max(leak.share, 0)

    def _losses(self, held: HeldOut, members: list[CrossFitted]) -> tuple[Array, Array]:
        """Row by row, the loss of the levels that count, without and with `members`."""
        below = [
            member.oof
            if len(held.rows) == len(level.held.rows)
            else member.oof[level.held.positions(held.rows)]
            for level in self.levels
            if level.helps
            for member in level.members
        ]
        own = [member.oof for member in members if not member.screened_out]
        return blend_losses(held, below), blend_losses(held, below + own)

    def _nest(self, number: int, folds: list[Fold], title: str) -> bool:
        """For each fold, cross-fit level `number` within its training rows. False if too late."""
        level, done = self.levels[number - 1], self._nested.setdefault(number + 1, {})
        data, below = level.held.data, self._nested.get(number, {})
        inner = {
            fold.number: self._inner_folds(level, fold) for fold in folds if fold.number not in done
        }
        # At level 1, the model that leaves out folds j and k serves both.
        merged: dict[tuple[int, bytes], Fold] = {}
        keys = {
            k: [(k if below else -1, part.train.tobytes()) for part in parts]
            for k, parts in inner.items()
        }
        for k, parts in inner.items():
            for key, part in zip(keys[k], parts, strict=True):
                known = merged.get(key, replace(part, number=len(merged)))
                merged[key] = replace(known, test=union(known.test, part.test))
        nested = {part.number: below[key[0]] for key, part in merged.items()} if below else {}
        chosen = {member.name: member.params for member in level.selected}
        candidates = [
            replace(c, grid=[chosen[c.name]], auditions=False, optional=False)
            for c in self.plan.candidates(number)
            if c.name in chosen
        ]
        refitted: list[CrossFitted] = []
        if merged:
            inputs = Inputs(data, list(merged.values()), self.plan.objective, nested=nested)
            refitted = self.fitter.fit(candidates, inputs, f"{title}: level {number} within them")
            if len(refitted) < len(candidates):
                return False
        for k, parts in inner.items():
            probas = [
                level.held.spread_out(m.oof, 1 / data.n_classes).copy() for m in level.selected
            ]
            for key, part in zip(keys[k], parts, strict=True):
                whole, rows = merged[key], data.to_device(part.test)
                positions = data.xp.searchsorted(data.to_device(whole.test), rows.astype(np.int64))
                for proba, member, refit in zip(probas, level.selected, refitted, strict=False):
                    output = refit.outputs[whole.number][positions]
                    proba[rows] = (
                        member.calibration.proba([output]) if member.calibration else output
                    )
            above = level.features_above(probas)
            done[k] = (above.meta, above.start)
        return True

    def _inner_folds(self, level: FittedLevel, outer: Fold) -> list[Fold]:
        """The other folds, if they share out `outer`'s training rows; otherwise new ones."""
        data = level.held.data
        parts = within(level.held.folds, outer.train, len(data.labels))
        tested = np.concatenate([outer.test[:0], *(part.test for part in parts)])
        if len(parts) <= INNER_FOLDS and np.array_equal(np.sort(tested), outer.train):
            return parts
        return self.splitting.inner_folds(INNER_FOLDS, data.fold_seed(outer), outer, False)


def _clear(gain: Gain, errors: float = 1.0) -> bool:
    return gain.share > max(MIN_GAIN, errors * gain.error)
