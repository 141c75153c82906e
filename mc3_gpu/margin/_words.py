"""Summarises text and high-cardinality categories as a few columns that trees can split on."""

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
from mc3_gpu.margin._rows import fit_folds, rank_within_class

FOLDS = 5
CHUNK_ROWS = 2048


@serializable("word_scores")
@dataclass(eq=False)
class WordScores:
    """A linear model on tokens (the learner "sparse"), whose class scores serve as features."""

    reader: TypedReader
    model: Model

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def fit(
        cls, table: Any, encoder: TableEncoder, codes: np.ndarray, rows: np.ndarray, seed: int
    ) -> tuple[WordScores, np.ndarray] | None:
        """Fit on `rows`; return the model and out-of-fold scores (n, l), or None without tokens."""
        if not has_tokens(encoder):
            return None
        reader, typed = TypedReader.fit(table, encoder, {"sparse"})
        shuffled = np.random.default_rng(seed).permutation(rows)
        part = rank_within_class(codes[shuffled]) % FOLDS
        if not (part.any() and typed.tokens.shape[1]):
            return None
        folds = [Fold(FOLDS, rows, np.arange(len(codes)))]
        folds += [Fold(k, shuffled[part != k], shuffled[part == k]) for k in range(part.max() + 1)]
        data = TrainingSet(_wrap_tokens(typed), codes, Classes(int(codes.max()) + 1), seed=seed)
        [fits] = fit_folds(resolve_learner("sparse", "auto", "cpu"), data, folds, [{}], "X", None)
        scores = np.empty((len(codes), data.n_classes), np.float32)
        for fold, fit in zip(folds, fits, strict=True):
            scores[fold.test] = fit.held_out
        return cls(reader, fits[0].model), scores

    def transform(self, table: Any, encoder: TableEncoder) -> np.ndarray:
        """Return float32 class scores of shape (rows, classes) for the tokens of `table`."""
        read = self.reader.make_chunk_reader(table, encoder)
        starts = range(0, table.shape[0], CHUNK_ROWS)
        parts = [self.model.predict(_wrap_tokens(read(slice(s, s + CHUNK_ROWS)))) for s in starts]
        return np.concatenate(parts, dtype=np.float32)


def _wrap_tokens(typed: TypedColumns) -> Features:
    """Return a learner's input that holds only the tokens of `typed`, and no dense column."""
    empty = np.empty((typed.tokens.shape[0], 0), np.float32)
    return Features(empty, empty, (), typed=typed)
