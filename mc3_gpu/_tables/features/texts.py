"""A table's free texts, each kept once, with the vectors that have been made of them."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd


@dataclass(eq=False)
class TextColumns:
    """`codes` is (n, columns), with positions in `distinct`, and -1 for a gap."""

    codes: np.ndarray
    distinct: np.ndarray
    vectors: dict[str, dict[int, np.ndarray]] = field(default_factory=dict)
    """By the hash of the encoder, and then by code. All rows taken from one table share it."""

    @classmethod
    def of(cls, columns: list[np.ndarray]) -> TextColumns:
        """From a text or None for each row of each column."""
        cells = np.column_stack(columns)
        codes, distinct = pd.factorize(cells.ravel())
        return cls(codes.reshape(cells.shape), distinct)

    def take(self, rows: np.ndarray | slice) -> TextColumns:
        return replace(self, codes=self.codes[rows])
