"""For each fold, meta-features from models that never saw its held-out rows."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import replace

import numpy as np

from mc3_gpu._method.cascade.fitted_level import FittedLevel
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.folds import Splitting, restrict_folds
from mc3_gpu._method.crossfit.inputs import FromBelow
from mc3_gpu._method.crossfit.members import CrossFitted
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._tables.features.training_set import Fold, union

INNER_FOLDS = 4

Parts = list[tuple[np.ndarray, Fold]]
"""An outer fold's training rows, piece by piece, each with the fold whose model predicts it."""


class Nesting:
    def __init__(self, plan: Plan, splitting: Splitting, fitter: CrossFitter) -> None:
        self._plan, self._splitting, self._fitter = plan, splitting, fitter
        self._known: dict[int, dict[int, FromBelow]] = defaultdict(dict)
        """By the level that makes them, and then by fold number."""

    def above(self, levels: list[FittedLevel], folds: list[Fold]) -> dict[int, FromBelow]:
        """What the last of `levels` hands up within each of `folds`. Empty if time runs out."""
        for number, level in enumerate(levels, 1):
            below, known = self._known[number - 1], self._known[number]
            inner = {f.number: self._inner(level, f) for f in folds if f.number not in known}
            if not inner:
                continue
            # At level 1, the model that leaves out folds j and k serves both.
            fitted, parts = merged(inner, across=not below)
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
            known |= {k: _handed_up(level, refitted, own) for k, own in parts.items()}
        return {fold.number: known[fold.number] for fold in folds}

    def _inner(self, level: FittedLevel, outer: Fold) -> list[Fold]:
        """The other folds, if they share out `outer`'s training rows; otherwise new ones."""
        data = level.inputs.data
        parts = restrict_folds(level.held.folds, outer.train, data.n_rows)
        tested = np.concatenate([outer.test[:0], *(part.test for part in parts)])
        if len(parts) <= INNER_FOLDS and np.array_equal(np.sort(tested), outer.train):
            return parts
        return self._splitting.folds(INNER_FOLDS, data.fold_seed(outer), outer.train)


def merged(inner: dict[int, list[Fold]], across: bool) -> tuple[list[Fold], dict[int, Parts]]:
    """The folds to fit, numbered from 0, and each outer fold's parts.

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


def _handed_up(level: FittedLevel, refitted: list[CrossFitted], parts: Parts) -> FromBelow:
    held = level.held
    probas = [held.spread_out(m.oof, 1 / held.n_classes).copy() for m in level.selected]
    for rows, fold in parts:
        index = held.to_device(rows.astype(np.int64))
        positions = held.xp.searchsorted(held.to_device(fold.test), index)
        for proba, member, refit in zip(probas, level.selected, refitted, strict=True):
            output = refit.outputs[fold.number][positions]
            proba[index] = member.calibration.predict([output]) if member.calibration else output
    above = level.features_above(probas)
    return above.meta, above.initial_scores
