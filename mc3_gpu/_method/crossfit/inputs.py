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
from mc3_gpu._target import Objective

FromBelow: TypeAlias = tuple[Array, Array]
"""The `meta` and `initial_scores` of `Features`, which the level below provides."""
# Folds that each need a copy of the table train side by side only up to this size on the host...
MAX_STACKED_CELLS = 200_000_000
# ...and on a GPU, while it has this much memory for each cell. The copies take under half of that.
GPU_BYTES_PER_CELL = 80
# No view adds more columns than this.
MAX_ADDED_COLUMNS = 500


@dataclass(eq=False)
class Inputs:
    """The training rows and the folds of one level."""

    data: TrainingSet
    folds: list[Fold]
    objective: Objective
    tuning_folds: dict[int, list[Fold]] | None = None
    """By fold number, the inner folds that choose that fold's grid point."""
    nested: dict[int, FromBelow] = field(default_factory=dict)
    """Empty, or by fold number the meta-features of models that never saw its held-out rows."""
    cache: Cache = field(default_factory=Cache)
    """What the views have fitted, shared by all levels."""

    @cached_property
    def held(self) -> HeldOut:
        """The rows that the folds hold out."""
        return HeldOut.from_data(self.data, self.folds, self.objective)

    @cached_property
    def _without_typed_columns(self) -> TrainingSet:
        return self.data.with_features(replace(self.data.features, typed=None))

    def get_shared_data(self, view: View) -> TrainingSet:
        """Return the training set that all folds share under `view`, before it is fitted."""
        return self.data if view.keeps_typed_columns else self._without_typed_columns

    def group_folds(self, candidate: Candidate, folds: list[Fold]) -> list[list[Fold]]:
        """Split `folds` into the batches that the candidate trains together, one task each."""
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
        room = total_bytes(xp) // GPU_BYTES_PER_CELL // n_rows - width
        # The view is fitted, to count the columns that it adds, only if that decides the matter.
        return room >= 0 and (
            room >= MAX_ADDED_COLUMNS
            or all(
                wider.table_raw.shape[1] - features.table_raw.shape[1] <= room
                for fold in folds
                for _, wider in view.fit(self.data, [fold], self.cache)
            )
        )

    def prepare_batch(
        self, view: View, folds: list[Fold]
    ) -> tuple[TrainingSet, list[Fold], list[FittedView]]:
        """Return the training set for `folds`, the folds on it, and any fitted view of each."""
        data, fitted = self.get_shared_data(view), view.fit(self.data, folds, self.cache)
        if not fitted and not self.nested:
            return data, folds, []
        blocks = [features for _, features in fitted] or [data.features] * len(folds)
        for i, fold in enumerate(folds if self.nested else []):
            meta, initial_scores = self.nested[fold.number]
            blocks[i] = replace(blocks[i], meta=meta, initial_scores=initial_scores)
        return (*_stack_folds(data, folds, blocks), [own for own, _ in fitted])


def _stack_folds(
    data: TrainingSet, folds: list[Fold], blocks: list[Features]
) -> tuple[TrainingSet, list[Fold]]:
    """Stack each fold's own features into one training set, so that a learner can batch them."""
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
