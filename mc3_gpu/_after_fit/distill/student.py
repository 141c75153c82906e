"""The student as plain data, with the columns that it inherits from the ensemble."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np

from mc3_gpu._after_fit.distill.monotone import MonotoneRamps, add_ramps
from mc3_gpu._device import Array, to_device, to_host
from mc3_gpu._learners.models import OnView, SparseLinear, softmax
from mc3_gpu._learners.native.network import Network
from mc3_gpu._learners.pretrained.embedding import Embedded
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.views.derived import Derived
from mc3_gpu._method.views.encodings import Encoding
from mc3_gpu._tables.features.features import DENSE_BESIDE_TOKENS, Features, TypedColumns
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.table import build_features
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._utils.serializable import move_arrays, serializable

T = TypeVar("T")

# Of formulas, and of encodings: those that most folds found.
MAX_DERIVED = 16


@serializable("student_view")
@dataclass(eq=False)
class StudentView:
    """The ensemble's scaled view, after its derived columns and its margins from words.

    Each of those is the mean over the ensemble's folds.
    """

    scaler: Scaler
    categories: tuple[int, ...]
    reader: TypedReader | None
    derived: Derived
    words: SparseLinear | None

    @classmethod
    def of(cls, cascade: Cascade) -> StudentView:
        """On the host."""
        members = [m for m in cascade.levels[0].members if (1, m.name) in cascade.used]
        parts = [part for member in members for model in member.models for part in _parts(model)]
        fitted = [part.view for part in parts if isinstance(part, OnView)]
        views = move_arrays([view for view in fitted if isinstance(view, Derived)], np)
        formulas = _commonest(((f.operation, f.columns), f) for v in views for f in v.formulas)
        groups = _commonest(((e.columns, e.values.shape[1]), e) for v in views for e in v.encodings)
        encodings = [_merged(group) for group in groups]
        width = len(formulas) + sum(encoding.values.shape[1] for encoding in encodings)
        derived = Derived([group[0] for group in formulas], encodings, width)
        # The student has no sentence encoder, so it needs the words even if the ensemble does not.
        if any(isinstance(view, Embedded) for view in fitted):
            members = cascade.levels[0].members
        # A model of fewer classes, or of derived columns, is wrapped and has another shape.
        linear = [m for member in members for m in member.models if isinstance(m, SparseLinear)]
        words = None
        if linear:
            words = SparseLinear(
                np.mean([m.coef for m in linear], axis=0),
                np.mean([m.intercept for m in linear], axis=0),
            )
        reader = _reader(cascade.reader, words is not None, bool(encodings))
        return cls(move_arrays(cascade.scaler, np), cascade.categories, reader, derived, words)

    @property
    def n_numeric(self) -> int:
        """The leading columns, which are neither flags nor indicators."""
        margins = 0 if self.words is None else self.words.coef.shape[1]
        return margins + self.derived.width + len(self.scaler.numeric)

    def features(self, raw: Array, typed: TypedColumns | None) -> Features:
        """The result's `scaled` is what the network sees."""
        table = build_features(raw, self.categories, self.scaler, typed)
        features = self.derived.transform(table) if self.derived.width else table
        if self.words is None:
            return features
        margins = np.arcsinh(self._margins(self.words, table))
        blocks = [to_device(margins, table.xp), features.table_scaled]
        return replace(features, table_scaled=table.xp.concatenate(blocks, axis=1))

    def _margins(self, words: SparseLinear, table: Features) -> Array:
        """Those of `words` on `table.sparse`, which takes far longer to build."""
        scaled, typed = to_host(table.table_scaled), table.typed
        start = scaled.shape[1]
        margins = np.float32(DENSE_BESIDE_TOKENS) * (scaled @ words.coef[:start]) + words.intercept
        if typed is not None and typed.tokens is not None:
            margins += typed.tokens @ words.coef[start:]
        elif typed is not None and typed.category_codes is not None and self.reader is not None:
            for codes, names in zip(typed.category_codes.T, self.reader.names, strict=True):
                margins += words.coef[start + codes.astype(np.int64)]
                start += len(names) + 2  # gaps and new names follow
        return margins.astype(np.float32)


@serializable("student")
@dataclass(eq=False)
class Student:
    view: StudentView
    network: Network
    monotone: MonotoneRamps | None = None

    def predict(self, raw: Array, typed: TypedColumns | None) -> Array:
        features = self.view.features(raw, typed)
        outputs = self.network.predict(features)
        if self.monotone is not None:
            outputs = add_ramps(outputs, self.monotone.transform(features.scaled))
        return softmax(outputs)


def _parts(model: Any) -> Iterator[Any]:
    """A fold's model, and those that it wraps."""
    while model is not None:
        yield model
        model = getattr(model, "model", None)


def _commonest(pairs: Iterable[tuple[Hashable, T]]) -> list[list[T]]:
    groups = defaultdict(list)
    for key, item in pairs:
        groups[key].append(item)
    return sorted(groups.values(), key=len, reverse=True)[:MAX_DERIVED]


def _merged(encodings: list[Encoding]) -> Encoding:
    keys = np.unique(np.concatenate([encoding.keys for encoding in encodings]))
    total: Array = sum(np.vstack([e.transform(keys), e.values[-1:]]) for e in encodings)
    return Encoding(encodings[0].columns, keys, total / np.float32(len(encodings)))


def _reader(reader: TypedReader | None, tokens: bool, names: bool) -> TypedReader | None:
    """The ensemble's, less what the student has no use for."""
    if reader is None or not (tokens or (names and reader.named)):
        return None
    if tokens and reader.worded:
        return replace(reader, template=None, texts=[])
    return replace(reader, worded=[], tf_idf=[], tokens=False, template=None, texts=[])
