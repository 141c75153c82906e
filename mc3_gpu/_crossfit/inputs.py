"""What a level's candidates learn from, fold by fold."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TypeAlias

import numpy as np

from mc3_gpu._crossfit.held_out import HeldOut, Objective
from mc3_gpu._data.features import Features
from mc3_gpu._data.training_set import Fold, TrainingSet
from mc3_gpu._device import Array
from mc3_gpu._learners.base import early_stopping_batches
from mc3_gpu._presets.candidate import Candidate
from mc3_gpu._views.derived import Derived, fit_view

FromBelow: TypeAlias = tuple[Array, Array]
"""The `meta` and `start` of `Features`."""
# Folds that each need a copy of the table train side by side on a GPU only up to this size.
MAX_STACKED_CELLS = 200_000_000


@dataclass(eq=False)
class Inputs:
    data: TrainingSet
    folds: list[Fold]
    objective: Objective
    tuning_folds: dict[int, list[Fold]] | None = None
    """For each fold's number, the folds within it that choose its grid point."""
    nested: dict[int, FromBelow] = field(default_factory=dict)
    """For every fold's number or none, meta-features that owe nothing to its held-out labels."""

    @cached_property
    def held(self) -> HeldOut:
        return HeldOut(self.data, self.folds, self.objective)

    @cached_property
    def _matrices(self) -> TrainingSet:
        return self.data.with_features(replace(self.data.features, typed=None))

    def shared(self, candidate: Candidate) -> TrainingSet:
        """The candidate's rows, where all folds see the same."""
        return self.data if candidate.needs_typed_columns else self._matrices

    def batches(self, candidate: Candidate, folds: list[Fold]) -> list[list[Fold]]:
        """`folds`, split into tasks."""
        together = candidate.learner.stops_early and self.tuning_folds is None
        if (candidate.derived or self.nested) and not together:
            return [[fold] for fold in folds]
        cells = (
            len(folds) * self.data.features.table_scaled.size
            if candidate.derived or self.nested
            else 0
        )
        if cells > MAX_STACKED_CELLS:
            return early_stopping_batches(folds)
        return candidate.learner.batches(self.data, folds)

    def for_batch(
        self, candidate: Candidate, folds: list[Fold]
    ) -> tuple[TrainingSet, list[Fold], list[Derived]]:
        """A batch's rows, its folds within them, and the folds' views if any derives a column."""
        fitted = [fit_view(self.data, fold) for fold in folds] if candidate.derived else []
        width = max((view.width for view, _ in fitted), default=0)
        data = self.shared(candidate)
        if not width and not self.nested:
            return data, folds, []
        views, blocks = [replace(view, width=width) for view, _ in fitted if width], []
        for position, fold in enumerate(folds):
            features = data.features
            if self.nested:
                meta, start = self.nested[fold.number]
                features = replace(features, meta=meta, start=start)
            blocks.append(
                views[position].joined(features, fitted[position][1]) if width else features
            )
        return (*_stacked(data, folds, blocks), views)


def _stacked(
    data: TrainingSet, folds: list[Fold], blocks: list[Features]
) -> tuple[TrainingSet, list[Fold]]:
    """Each fold's copy of the rows below the last, so that any learner can batch the folds."""
    if len(blocks) == 1:
        return data.with_features(blocks[0]), folds
    n, count = len(data.labels), len(blocks)
    stacked = replace(
        data,
        features=Features.stacked(blocks),
        labels=np.tile(data.labels, count),
        weights=None if data.weights is None else np.tile(data.weights, count),
        groups=None if data.groups is None else np.tile(data.groups, count),
    )
    return stacked, [Fold(f.number, f.train + i * n, f.test + i * n) for i, f in enumerate(folds)]
