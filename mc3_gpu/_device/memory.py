"""How much memory there is, and row chunks that fit into it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
import psutil

# Host chunks stay near the size of the caches; device chunks are large, to keep launches few.
HOST_CHUNK_BYTES = 4 << 20
DEVICE_CHUNK_BYTES = 1 << 30


def free_bytes(xp: Any) -> int:
    if xp is np:
        return int(psutil.virtual_memory().available)
    return int(xp.cuda.runtime.memGetInfo()[0] + xp.get_default_memory_pool().free_bytes())


def row_chunks(xp: Any, n_rows: int, bytes_per_row: int, at_least: int = 1) -> Iterator[slice]:
    """Slices covering `n_rows` rows, each needing a bounded amount of scratch memory."""
    budget = HOST_CHUNK_BYTES if xp is np else min(DEVICE_CHUNK_BYTES, free_bytes(xp) // 8)
    step = max(at_least, budget // max(1, bytes_per_row))
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))
