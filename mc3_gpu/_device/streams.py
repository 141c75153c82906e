"""Keeps work in order when the user has chosen a CUDA stream or a card.

Either choice belongs to one thread. Our other threads would not follow it, nor cuML the stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count

from mc3_gpu._device.arrays import namespace

T = TypeVar("T")


def same_card(xp: Any) -> Callable[[], None] | None:
    """An initialiser that puts new threads on the calling thread's GPU."""
    return None if xp is np else partial(xp.cuda.runtime.setDevice, xp.cuda.runtime.getDevice())


def map_on_gpu(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Call `function` on each item in threads that use this GPU, so that kernels compile at once.

    The calls must share no arrays on the device with the caller, whose stream they do not follow.
    """
    with ThreadPoolExecutor(cpu_count(), "mc3", same_card(namespace("cuda"))) as pool:
        return list(pool.map(function, items))


@contextmanager
def default_stream(xp: Any) -> Iterator[None]:
    """Work inside goes to the default stream, after and before that on the thread's own."""
    if xp is np or (own := xp.cuda.get_current_stream()).ptr == xp.cuda.Stream.null.ptr:
        yield
        return
    own.synchronize()
    xp.cuda.Stream.null.use()  # `with` would forget a stream that was itself set by `use`
    try:
        yield
        xp.cuda.Stream.null.synchronize()
    finally:
        own.use()
