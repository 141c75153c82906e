"""Manages CuPy's global state during a fit or prediction: allocator, current GPU and stream.

The allocator is process-wide. The current GPU and stream belong to one thread, so worker threads
do not inherit the user's choice of either, and cuML ignores the stream.
"""

from __future__ import annotations

import contextlib
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from typing import Any, TypeVar

import numpy as np
from joblib import cpu_count

from mc3_gpu._device.arrays import namespace

T = TypeVar("T")


def _get_rmm_resource() -> Any:
    """Return the memory resource of RMM (RAPIDS' allocator), or None unless CuPy uses RMM."""
    bridge = sys.modules.get("rmm.allocators.cupy")
    if bridge is None or namespace("cuda").cuda.get_allocator() is not bridge.rmm_cupy_allocator:
        return None
    return sys.modules["rmm"].mr.get_current_device_resource()


def _is_unpooled(resource: Any) -> bool:
    """Return whether an RMM memory resource allocates straight from the CUDA driver."""
    return type(resource).__name__ == "CudaMemoryResource"


def user_manages_memory() -> bool:
    """Return whether the user set up an RMM pool, whose free memory the driver cannot report."""
    resource = _get_rmm_resource()
    return resource is not None and not _is_unpooled(resource)


class _CupyOverrides:
    """A context manager that replaces two slow CuPy settings while any thread is inside it.

    Importing cuDF or cuML makes CuPy allocate through RMM, which has no pool by default, so every
    temporary array waits for the driver. CuPy's own pool is used instead. CUB reductions are
    switched off, because they take seconds to compile for each dtype.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._depth = 0
        self._saved_allocator: Any = None
        self._saved_accelerators: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            # RMM raises if there is no driver, and CuPy raises inside `using_allocator`.
            with contextlib.suppress(RuntimeError, ValueError):
                if _is_unpooled(_get_rmm_resource()):
                    xp = namespace("cuda")
                    allocator = xp.cuda.get_allocator()
                    xp.cuda.set_allocator(xp.get_default_memory_pool().malloc)
                    self._saved_allocator = allocator
            core = getattr(sys.modules.get("cupy"), "_core", None)
            if core is not None and (accelerators := core.get_reduction_accelerators()):
                self._saved_accelerators = accelerators
                core.set_reduction_accelerators([])
            self._depth += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._depth -= 1
            if self._depth == 0 and self._saved_accelerators:
                namespace("cuda")._core.set_reduction_accelerators(self._saved_accelerators)
                self._saved_accelerators = []
            if self._depth == 0 and self._saved_allocator is not None:
                xp = namespace("cuda")
                allocator, self._saved_allocator = self._saved_allocator, None
                xp.cuda.set_allocator(allocator)
                xp.get_default_memory_pool().free_all_blocks()  # so that RMM can use them


cupy_overrides = _CupyOverrides()


def make_thread_initializer(xp: Any) -> Callable[[], None] | None:
    """Return a thread initializer that selects the calling thread's GPU, or None for NumPy."""
    return None if xp is np else partial(xp.cuda.runtime.setDevice, xp.cuda.runtime.getDevice())


def map_on_gpu(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Call `function` on each item in threads on the current GPU, to compile kernels in parallel.

    The calls must not use the caller's GPU arrays, because they do not run on the caller's stream.
    """
    with ThreadPoolExecutor(cpu_count(), "mc3", make_thread_initializer(namespace("cuda"))) as pool:
        return list(pool.map(function, items))


@contextmanager
def default_stream(xp: Any) -> Iterator[None]:
    """Run the block on CUDA's default stream, synchronised with the user's before and after."""
    if xp is np or (user_stream := xp.cuda.get_current_stream()).ptr == xp.cuda.Stream.null.ptr:
        yield
        return
    user_stream.synchronize()
    xp.cuda.Stream.null.use()  # `with` would forget a stream that was itself set by `use`
    try:
        yield
        xp.cuda.Stream.null.synchronize()
    finally:
        user_stream.use()
