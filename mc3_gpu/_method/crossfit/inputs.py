"""What a level's candidates learn from, fold by fold."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from mc3_gpu._device import Array, total_bytes
from mc3_gpu._learners.base import group_folds_for_early_stopping
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.features.view import Cache, FittedView, View
from mc3_gpu._target.base import Objective

FromBelow: TypeAlias = tuple[Array, Array]
"""The `meta` and `start` of `Features`."""
# Folds that each need a copy of the table train side by side only up to this size on the host...
MAX_STACKED_CELLS = 200_000_000
# ...and on a GPU, while it has this much memory for each cell. The copies take under half of that.
CARD_BYTES_PER_CELL = 80
# No view adds more columns than this.
MAX_ADDED_COLUMNS = 500


@dataclass(eq=False)
class Inputs:
    data: TrainingSet
    folds: list[Fold]
    objective: Objective
    tuning_folds: dict[int, list[Fold]] | None = None
    """For each fold's number, the folds within it that choose its grid point."""
    nested: dict[int, FromBelow] = field(default_factory=dict)
    """For every fold's number or none, meta-features that owe nothing to its held-out labels."""
    cache: Cache = field(default_factory=Cache)
    """One for the whole fit."""

    @cached_property
    def held(self) -> HeldOut:
        return HeldOut.of(self.data, self.folds, self.objective)

    @cached_property
    def _matrices(self) -> TrainingSet:
        return self.data.with_features(replace(self.data.features, typed=None))

    def shared(self, view: View) -> TrainingSet:
        """The rows under `view`, where all folds see the same."""
        return self.data if view.keeps_typed_columns else self._matrices

    def batches(self, candidate: Candidate, folds: list[Fold]) -> list[list[Fold]]:
        """`folds`, split into tasks."""
        if candidate.view.uses_labels or self.nested:
            if not candidate.learner.stops_early or self.tuning_folds is not None:
                return [[fold] for fold in folds]
            if not self._can_stack(candidate.view, folds):
                return group_folds_for_early_stopping(folds)
        return candidate.learner.group_folds(self.data, folds)

    def _can_stack(self, view: View, folds: list[Fold]) -> bool:
        """Return whether there is room for a copy of the table under `view` for each fold."""
        features, xp = self.data.features, self.data.xp
        n_rows, width = len(folds) * len(features), features.table_scaled.shape[1]
        if xp is np:
            return n_rows * width <= MAX_STACKED_CELLS
        width += 0 if features.meta is None else features.meta.shape[1]
        room = total_bytes(xp) // CARD_BYTES_PER_CELL // n_rows - width
        # Only where it can decide the matter is the view fitted, to count the columns that it adds.
        return room >= 0 and (
            room >= MAX_ADDED_COLUMNS
            or all(
                under.table_raw.shape[1] - features.table_raw.shape[1] <= room
                for fold in folds
                for _, under in view.fit(self.data, [fold], self.cache)
            )
        )

    def for_batch(
        self, view: View, folds: list[Fold]
    ) -> tuple[TrainingSet, list[Fold], list[FittedView]]:
        """A batch's rows, its folds within them, and what the view fitted for each, if anything."""
        data, fitted = self.shared(view), view.fit(self.data, folds, self.cache)
        if not fitted and not self.nested:
            return data, folds, []
        blocks = [features for _, features in fitted] or [data.features] * len(folds)
        if self.nested:
            below = [self.nested[fold.number] for fold in folds]
            blocks = [
                replace(b, meta=m, initial_scores=s)
                for b, (m, s) in zip(blocks, below, strict=True)
            ]
        return (*_stacked(data, folds, blocks), [own for own, _ in fitted])


def _stacked(
    data: TrainingSet, folds: list[Fold], blocks: list[Features]
) -> tuple[TrainingSet, list[Fold]]:
    """Each fold's copy of the rows below the last, so that any learner can batch the folds."""
    if len(blocks) == 1:
        return data.with_features(blocks[0]), folds
    n, count = data.n_rows, len(blocks)
    stacked = replace(
        data,
        features=Features.concatenate(blocks),
        host_y=np.tile(data.host_y, count),
        weights=None if data.weights is None else np.tile(data.weights, count),
        groups=None if data.groups is None else np.tile(data.groups, count),
    )
    return stacked, [Fold(f.number, f.train + i * n, f.test + i * n) for i, f in enumerate(folds)]
