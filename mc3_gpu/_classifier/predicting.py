"""Runs a fitted cascade on new rows, in chunks and on threads."""

from __future__ import annotations

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from mc3_gpu._cascade.model import Cascade, Key
from mc3_gpu._device import (
    Array,
    array_namespace,
    row_chunks,
    with_smaller_chunks,
)
from mc3_gpu._running.threads import limited, thread_budget


def run_in_chunks(
    cascade: Cascade,
    raw: Array,
    n_classes: int,
    keep: Callable[[Array, dict[Key, Array]], list[Array]],
    n_jobs: int | None,
) -> list[Array]:
    """What `keep` takes from each chunk's probabilities, joined."""
    xp = array_namespace(raw)
    row_bytes = 16 * cascade.scaler.width + 64 * len(cascade.keys) * n_classes

    def run(part: slice) -> list[Array]:
        with limited(1):
            return keep(*cascade.run(raw[part]))

    def run_all() -> list[list[Array]]:
        parts = list(row_chunks(xp, len(raw), row_bytes, at_least=2048))
        threads = min(len(parts), thread_budget(n_jobs)) if xp is np else 1
        if threads == 1:
            return [run(part) for part in parts]
        with ThreadPoolExecutor(threads) as pool:
            return list(pool.map(run, parts))

    return [xp.concatenate(pieces) for pieces in zip(*with_smaller_chunks(run_all), strict=True)]
