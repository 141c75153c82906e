"""Keeps work in order when the user has chosen a CUDA stream or a card.

Either choice belongs to one thread. Our other threads would not follow it, nor cuML the stream.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np


def same_card(xp: Any) -> Callable[[], None] | None:
    """An initialiser that puts new threads on the calling thread's GPU."""
    return None if xp is np else partial(xp.cuda.runtime.setDevice, xp.cuda.runtime.getDevice())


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
