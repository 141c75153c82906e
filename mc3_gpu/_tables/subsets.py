"""Some rows of a table, in the table's own type."""

from __future__ import annotations

from typing import Any

import numpy as np

from mc3_gpu._device import array_namespace, to_device


def take_rows(table: Any, rows: np.ndarray) -> Any:
    """`rows` are distinct positions, in order."""
    if len(rows) == table.shape[0]:
        return table
    if hasattr(table, "take") and not hasattr(table, "dtype"):
        return table.take(rows)
    return table[to_device(rows, array_namespace(table))]
