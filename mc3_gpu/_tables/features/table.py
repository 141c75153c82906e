"""Turns a table into `Features`, by the steps that use no labels and that all folds share."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from mc3_gpu._device import Array, retry_with_smaller_chunks
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import Features, TypedColumns
from mc3_gpu._tables.features.scaling import Basis, Scaler
from mc3_gpu._tables.features.vectors import (
    find_vector_columns,
    narrow_to_components,
    reduce_vectors,
)


def build_features(
    encoded: Array, categories: tuple[int, ...], scaler: Scaler, typed: TypedColumns | None = None
) -> Features:
    """Build `Features` from the `encoded` table: reduce its vector columns, and scale it.

    `categories` counts the categories of each column after that reduction.
    """
    encoded, vectors = reduce_vectors(encoded, scaler.vectors) if scaler.vectors else (encoded, [])
    return Features(encoded, scaler.transform(encoded, vectors), categories, typed=typed)


@dataclass
class EncodedTable:
    """The features of a training table, with the fitted encoder and scaler for new rows."""

    encoder: TableEncoder
    scaler: Scaler
    features: Features
    raw: Array
    """The encoder's output, in which vector columns still have all their values."""

    @classmethod
    def fit(
        cls, table: Any, xp: Any, encoder: TableEncoder | None = None, components: bool = False
    ) -> EncodedTable:
        """Encode and scale `table` into arrays of `xp`, fitting an encoder unless one is given.

        With `components`, vector columns are reduced by PCA; without, each value is a column.
        """
        encoder = encoder or TableEncoder.fit(table)
        raw, categories = encoder.transform(table, xp), encoder.categories
        encoder.fit_imputation(raw)
        if bases := [Basis.fit(raw, *span) for span in find_vector_columns(encoder) if components]:
            categories = narrow_to_components(encoder, categories)
        narrow = reduce_vectors(raw, bases)[0] if bases else raw
        scaler = replace(Scaler.fit(narrow, categories), vectors=bases)
        features = retry_with_smaller_chunks(lambda: build_features(raw, categories, scaler))
        return cls(encoder, scaler, features, raw)


def get_source_names(encoder: TableEncoder, positions: list[int]) -> list[str]:
    """Return the user's column name for each column of `table_raw`, then for `positions`."""

    encoded = [column.position for column in encoder.columns for _ in column.categories]
    names = encoder.feature_names_in or [f"x{i}" for i in range(encoder.n_features_in)]
    return [names[position] for position in (*narrow_to_components(encoder, encoded), *positions)]
