"""The student as serializable data: its network, and the features that it inherits."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._learners.models import OnView, SparseLinear
from mc3_gpu._learners.native.network import Network, fit_piecewise_linear
from mc3_gpu._learners.pretrained.embedding import Embedded
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.views.derived import Derived
from mc3_gpu._method.views.encodings import Encoding
from mc3_gpu._method.views.selection import Selection
from mc3_gpu._tables.features.features import DENSE_BESIDE_TOKENS, Features, TypedColumns
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.table import build_features
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._target import Target
from mc3_gpu._utils.serializable import move_arrays, serializable

T = TypeVar("T")

# The student keeps this many formulas and this many encodings: those that most folds found.
MAX_DERIVED = 16
KNOTS_PER_COLUMN = 32
MIN_SEGMENT_WIDTH = 0.02


@serializable("monotone_ramps")
@dataclass(eq=False)
class MonotoneBasis:
    """Monotone piecewise-linear functions that keep `monotonic_cst` in a student.

    Function k is centred on `knots[k]` of scaled column `columns[k]`; a negative slope decreases.
    The network does not see those columns. From the others it gives the raw scores, and a
    non-negative coefficient for each function. So their sum, which goes to the last raw score (the
    second class's, or the number itself), moves it only in the allowed direction.
    """

    columns: Array
    knots: Array
    slopes: Array

    @classmethod
    def fit(cls, X: np.ndarray, signs: np.ndarray) -> MonotoneBasis:
        """Place knots at the quantiles of the leading columns of `X` whose `signs` are not 0."""
        columns = np.flatnonzero(signs)
        total = KNOTS_PER_COLUMN * len(columns)
        knots, slopes = fit_piecewise_linear(
            X[:, columns], KNOTS_PER_COLUMN, total, MIN_SEGMENT_WIDTH, overlap=1
        )
        slopes = (slopes * signs[columns]).astype(np.float32)
        return cls(np.tile(columns, len(knots)), knots.astype(np.float32).ravel(), slopes.ravel())

    def transform(self, X: Array) -> Array:
        """Return the value (rows, functions) of each basis function, from -0.5 to 0.5."""
        return ((X[:, self.columns] - self.knots) * self.slopes).clip(-0.5, 0.5)


def add_monotone_terms(outputs: Array, values: Array) -> Array:
    """Return raw scores (rows, k) from the network's `outputs` (rows, k + functions).

    `values` (rows, functions) are those of the basis.
    """
    xp, k = array_namespace(outputs), outputs.shape[1] - values.shape[1]
    scores = outputs[:, :k].copy()
    scores[:, -1] += (xp.maximum(outputs[:, k:], np.float32(0)) * values).sum(axis=1)
    return scores


@serializable("student_view")
@dataclass(eq=False)
class StudentView:
    """The student's features: raw scores from words, derived columns, and the scaled table.

    `words` is the ensemble's sparse linear model. It and `derived` are averages over the folds.
    """

    scaler: Scaler
    categories: tuple[int, ...]
    reader: TypedReader | None
    derived: Derived
    words: SparseLinear | None

    @classmethod
    def from_cascade(cls, cascade: Cascade) -> StudentView:
        """Collect, on the host, the features of the first-level learners that the ensemble uses."""
        members = cascade.first_level_in_use
        models = [part for member in members for model in member.models for part in _unwrap(model)]
        fitted = [part.view for part in models if isinstance(part, OnView)]
        inner = [view.derived if isinstance(view, Selection) else view for view in fitted]
        views = move_arrays([view for view in inner if isinstance(view, Derived)], np)
        by_operands = (((f.operation, f.columns), f) for v in views for f in v.formulas)
        by_columns = (((e.columns, e.values.shape[1]), e) for v in views for e in v.encodings)
        formulas, groups = _group_most_common(by_operands), _group_most_common(by_columns)
        encodings = [_average_encodings(group) for group in groups]
        width = len(formulas) + sum(encoding.values.shape[1] for encoding in encodings)
        derived = Derived([group[0] for group in formulas], encodings, width)
        # The student has no sentence encoder, so it needs the words even if the ensemble does not.
        if any(isinstance(view, Embedded) for view in fitted):
            members = cascade.levels[0].members
        # A model of fewer classes, or of derived columns, is wrapped and has another shape.
        linear = [m for member in members for m in member.models if isinstance(m, SparseLinear)]
        words = None
        if linear:
            coef = np.mean([m.coef for m in linear], axis=0)
            words = SparseLinear(coef, np.mean([m.intercept for m in linear], axis=0))
        reader = _prune_reader(cascade.reader, words is not None, bool(encodings))
        return cls(move_arrays(cascade.scaler, np), cascade.categories, reader, derived, words)

    @property
    def n_numeric(self) -> int:
        """The number of leading features that are neither missing-value flags nor indicators."""
        n_scores = 0 if self.words is None else self.words.coef.shape[1]
        return n_scores + self.derived.width + len(self.scaler.numeric)

    def features(self, encoded: Array, typed: TypedColumns | None) -> Features:
        """Return the features of the `encoded` rows. The network reads their `scaled`."""
        table = build_features(encoded, self.categories, self.scaler, typed)
        features = self.derived.transform(table) if self.derived.width else table
        if self.words is None:
            return features
        scores = np.arcsinh(self._score_words(self.words, table))
        blocks = [to_device(scores, table.xp), features.table_scaled]
        return replace(features, table_scaled=table.xp.concatenate(blocks, axis=1))

    def _score_words(self, words: SparseLinear, table: Features) -> Array:
        """Return raw scores (rows, outputs) of `words`, avoiding the slow `table.sparse`."""
        scaled, typed = to_host(table.table_scaled), table.typed
        start = scaled.shape[1]
        scores = np.float32(DENSE_BESIDE_TOKENS) * (scaled @ words.coef[:start]) + words.intercept
        if typed is not None and typed.tokens is not None:
            scores += typed.tokens @ words.coef[start:]
        elif typed is not None and typed.category_codes is not None and self.reader is not None:
            for codes, names in zip(typed.category_codes.T, self.reader.names, strict=True):
                scores += words.coef[start + codes.astype(np.int64)]
                start += len(names) + 2  # missing values and unseen categories follow
        return scores.astype(np.float32)


@serializable("student")
@dataclass(eq=False)
class Student:
    view: StudentView
    network: Network
    monotone: MonotoneBasis | None = None
    target: Target | None = None
    """Files up to release 0.3.0 hold none, and all of them are classifiers."""

    def predict(self, encoded: Array, typed: TypedColumns | None) -> Array:
        """Return the raw scores (rows, outputs) for encoded rows and their typed columns."""
        features = self.view.features(encoded, typed)
        outputs = self.network.predict(features)
        if self.monotone is not None:
            outputs = add_monotone_terms(outputs, self.monotone.transform(features.scaled))
        return outputs


def _unwrap(model: Any) -> Iterator[Any]:
    """Yield a fold's model, and each model that it wraps in turn."""
    while model is not None:
        yield model
        model = getattr(model, "model", None)


def _group_most_common(pairs: Iterable[tuple[Hashable, T]]) -> list[list[T]]:
    """Group the items of (key, item) `pairs` by key, and return the largest groups first."""
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return sorted(groups.values(), key=len, reverse=True)[:MAX_DERIVED]


def _average_encodings(encodings: list[Encoding]) -> Encoding:
    """Average several folds' target encodings of the same columns, over all their keys."""
    keys = np.unique(np.concatenate([encoding.keys for encoding in encodings]))
    total: Array = sum(np.vstack([e.transform(keys), e.values[-1:]]) for e in encodings)
    return Encoding(encodings[0].columns, keys, total / np.float32(len(encodings)))


def _prune_reader(reader: TypedReader | None, tokens: bool, names: bool) -> TypedReader | None:
    """Return `reader`, cut down to the `tokens` and categories that are needed."""
    if reader is None or not (tokens or (names and reader.named)):
        return None
    if tokens and reader.worded:
        return replace(reader, template=None, texts=[])
    return replace(reader, worded=[], tf_idf=[], tokens=False, template=None, texts=[])
