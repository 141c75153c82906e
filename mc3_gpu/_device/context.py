"""CuPy's process-wide settings while we work: its allocator, and how it compiles reductions.

Importing cuDF or cuML hands allocation to RMM, for the whole process. RMM has no pool unless the
user set one up, so every temporary array would come from the driver, and wait for it.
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


def _rmm_resource() -> Any:
    """RMM's source of memory if CuPy allocates through RMM, and otherwise None."""
    bridge = sys.modules.get("rmm.allocators.cupy")
    if bridge is None or namespace("cuda").cuda.get_allocator() is not bridge.rmm_cupy_allocator:
        return None
    return sys.modules["rmm"].mr.get_current_device_resource()


def _is_unpooled(resource: Any) -> bool:
    return type(resource).__name__ == "CudaMemoryResource"


def user_manages_memory() -> bool:
    """Whether arrays come from an RMM pool or the like, whose free part the driver cannot see."""
    resource = _rmm_resource()
    return resource is not None and not _is_unpooled(resource)


class _Pooled:
    """While any thread is inside, CuPy's own pool replaces an RMM that has none.

    CuPy's reductions also do without CUB then, which takes seconds to compile for each dtype.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._displaced: Any = None
        self._accelerators: list[int] = []

    def __enter__(self) -> None:
        with self._lock:
            # Without a driver RMM raises, and inside the user's `using_allocator` CuPy does.
            with contextlib.suppress(RuntimeError, ValueError):
                if _is_unpooled(_rmm_resource()):
                    xp = namespace("cuda")
                    displaced = xp.cuda.get_allocator()
                    xp.cuda.set_allocator(xp.get_default_memory_pool().malloc)
                    self._displaced = displaced
            core = getattr(sys.modules.get("cupy"), "_core", None)
            if core is not None and (accelerators := core.get_reduction_accelerators()):
                self._accelerators = accelerators
                core.set_reduction_accelerators([])
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0 and self._accelerators:
                namespace("cuda")._core.set_reduction_accelerators(self._accelerators)
                self._accelerators = []
            if self._users == 0 and self._displaced is not None:
                xp, displaced, self._displaced = namespace("cuda"), self._displaced, None
                xp.cuda.set_allocator(displaced)
                xp.get_default_memory_pool().free_all_blocks()  # RMM could not use them


cupy_overrides = _Pooled()


def make_thread_initializer(xp: Any) -> Callable[[], None] | None:
    """An initialiser that puts new threads on the calling thread's GPU."""
    return None if xp is np else partial(xp.cuda.runtime.setDevice, xp.cuda.runtime.getDevice())


def map_on_gpu(function: Callable[[Any], T], items: Iterable[Any]) -> list[T]:
    """Call `function` on each item in threads that use this GPU, so that kernels compile at once.

    The calls must share no arrays on the device with the caller, whose stream they do not follow.
    """
    with ThreadPoolExecutor(cpu_count(), "mc3", make_thread_initializer(namespace("cuda"))) as pool:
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
