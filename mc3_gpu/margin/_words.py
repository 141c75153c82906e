"""Whole texts and rare categories, as a few columns that trees can split on."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mc3_gpu._learners.base import Model
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import Features, TypedColumns
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._tables.features.typed import TypedReader, has_tokens
from mc3_gpu._target import Classes
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.margin._rows import fit_folds, place_in_class

FOLDS = 5
ROWS_AT_ONCE = 2048


@serializable("word_scores")
@dataclass(eq=False)
class WordScores:
    """Each class's margin under the learner "sparse", from the words and names alone."""

    reader: TypedReader
    model: Model

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit(
        cls, table: Any, encoder: TableEncoder, codes: np.ndarray, rows: np.ndarray, seed: int
    ) -> tuple[WordScores, np.ndarray] | None:
        """Learnt from `rows`. Also gives every row's scores, from a model that never saw it."""
        if not has_tokens(encoder):
            return None
        reader, typed = TypedReader.fit(table, encoder, {"sparse"})
        shuffled = np.random.default_rng(seed).permutation(rows)
        part = place_in_class(codes[shuffled]) % FOLDS
        if not (part.any() and typed.tokens.shape[1]):
            return None
        folds = [Fold(FOLDS, rows, np.arange(len(codes)))]
        folds += [Fold(k, shuffled[part != k], shuffled[part == k]) for k in range(part.max() + 1)]
        data = TrainingSet(_features(typed), codes, Classes(int(codes.max()) + 1), seed=seed)
        [fits] = fit_folds(resolve_learner("sparse", "auto", "cpu"), data, folds, [{}], "X", None)
        scores = np.empty((len(codes), data.n_classes), np.float32)
        for fold, fit in zip(folds, fits, strict=True):
            scores[fold.test] = fit.held_out
        return cls(reader, fits[0].model), scores

    def scores(self, table: Any, encoder: TableEncoder) -> np.ndarray:
        read, starts = (
            self.reader.make_chunk_reader(table, encoder),
            range(0, table.shape[0], ROWS_AT_ONCE),
        )
        parts = [self.model.predict(_features(read(slice(s, s + ROWS_AT_ONCE)))) for s in starts]
        return np.concatenate(parts, dtype=np.float32)


def _features(typed: TypedColumns) -> Features:
    nothing = np.empty((typed.tokens.shape[0], 0), np.float32)
    return Features(nothing, nothing, (), typed=typed)
