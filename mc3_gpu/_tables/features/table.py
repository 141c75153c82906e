"""The label-free views, which all folds share: codes, scaled values and typed columns."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from mc3_gpu._device import Array, retry_with_smaller_chunks
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import Features, TypedColumns
from mc3_gpu._tables.features.scaling import Basis, Scaler
from mc3_gpu._tables.features.vectors import narrow_to_components, spans, taken_apart


def build_features(
    raw: Array, categories: tuple[int, ...], scaler: Scaler, typed: TypedColumns | None = None
) -> Features:
    """`raw` is the encoder's output, and `categories` are those of the features."""
    raw, wholes = taken_apart(raw, scaler.vectors) if scaler.vectors else (raw, [])
    return Features(raw, scaler.transform(raw, wholes), categories, typed=typed)


@dataclass
class EncodedTable:
    """A training table as features, with what it takes to encode new rows alike."""

    encoder: TableEncoder
    scaler: Scaler
    features: Features
    raw: Array
    """The encoder's output, which has every number of a vector."""

    @classmethod
    def fit(
        cls, table: Any, xp: Any, encoder: TableEncoder | None = None, components: bool = False
    ) -> EncodedTable:
        """Without `components`, each number of a vector is a column like any other."""
        encoder = encoder or TableEncoder.fit(table)
        raw, categories = encoder.transform(table, xp), encoder.categories
        encoder.fit_imputation(raw)
        if bases := [Basis.fit(raw, *span) for span in spans(encoder) if components]:
            categories = narrow_to_components(encoder, categories)
        narrow = taken_apart(raw, bases)[0] if bases else raw
        scaler = replace(Scaler.fit(narrow, categories), vectors=bases)
        features = retry_with_smaller_chunks(lambda: build_features(raw, categories, scaler))
        return cls(encoder, scaler, features, raw)


def get_source_names(encoder: TableEncoder, named: list[int]) -> list[str]:
    """The user's column behind each column that trees see, and then behind `named`."""
    positions = [column.position for column in encoder.columns for _ in column.categories]
    names = encoder.feature_names_in or [f"x{i}" for i in range(encoder.n_features_in)]
    return [names[position] for position in (*narrow_to_components(encoder, positions), *named)]
