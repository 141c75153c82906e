"""The label-free views, which all folds share: codes, scaled values and typed columns."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from mc3_gpu._data.features import Features, TypedColumns
from mc3_gpu._device import Array, with_smaller_chunks
from mc3_gpu._tables import TableEncoder
from mc3_gpu._views.scaling import Scaler


def table_features(
    raw: Array, categories: tuple[int, ...], scaler: Scaler, typed: TypedColumns | None = None
) -> Features:
    return Features(raw, scaler.transform(raw), categories, typed=typed)


@dataclass
class Encoded:
    """A training table as features, with what it takes to encode new rows alike."""

    encoder: TableEncoder
    scaler: Scaler
    features: Features

    @classmethod
    def of(cls, table: Any, xp: Any, encoder: TableEncoder | None = None) -> Encoded:
        encoder = encoder or TableEncoder.fit(table)
        raw, categories = encoder.transform(table, xp), encoder.categories
        encoder.note_usual(raw)
        scaler = Scaler.fit(raw, categories)
        return cls(
            encoder, scaler, with_smaller_chunks(lambda: table_features(raw, categories, scaler))
        )


def sources(encoder: TableEncoder, named: list[int]) -> list[str]:
    """The user's column behind each column of the encoded matrix, and then behind `named`."""
    positions = [column.position for column in encoder.columns for _ in column.categories]
    names = encoder.feature_names_in or [f"x{i}" for i in range(encoder.n_features_in)]
    return [names[position] for position in positions + named]
