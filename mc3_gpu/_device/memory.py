"""Measures free memory on the host and the GPU, and splits rows into chunks that fit it."""

from __future__ import annotations

import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from mc3_gpu._device.context import user_manages_memory

# Host chunks stay near the size of the caches; device chunks are large, to keep launches few.
HOST_CHUNK_BYTES = 4 << 20
DEVICE_CHUNK_BYTES = 1 << 30
RETRY_DIVISORS = (4, 16, 64)

T = TypeVar("T")
logger = logging.getLogger("mc3_gpu")
_divisor: ContextVar[int] = ContextVar("chunk_divisor", default=1)


PROC = Path("/proc/self")
CGROUPS = Path("/sys/fs/cgroup")
# For cgroups v2 (no controller name) and v1: the files that hold the limit and the usage, and the
# entry of memory.stat for the file cache, which the kernel can reclaim.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_bytes(xp: Any) -> int:
    """Return the bytes that can still be allocated on the host (NumPy) or the GPU (CuPy)."""
    if xp is np:
        limits = [*_read_cgroup_limits(), *_read_ulimits()] if sys.platform == "linux" else []
        return max(0, min([_get_available_ram(), *limits]))
    free, total = xp.cuda.runtime.memGetInfo()
    if user_manages_memory():
        return int(total)  # RMM does not say how much of a pool is in use
    pool = xp.get_default_memory_pool()
    return int(min(free + pool.free_bytes(), total_bytes(xp) - pool.used_bytes()))


def total_bytes(xp: Any) -> int:
    """Return the GPU's total memory, or CuPy's limit if lower. Unlike free memory, it is stable."""
    total = xp.cuda.runtime.memGetInfo()[1]
    return int(min(total, xp.get_default_memory_pool().get_limit() or total))


def row_chunks(xp: Any, n_rows: int, bytes_per_row: int, at_least: int = 1) -> Iterator[slice]:
    """Yield slices of `n_rows` rows, each small enough for its temporary arrays to fit in memory.

    A chunk has `at_least` rows or more, except the last, and after a retry for lack of memory.
    """
    budget = HOST_CHUNK_BYTES if xp is np else min(DEVICE_CHUNK_BYTES, free_bytes(xp) // 8)
    step = max(at_least, budget // max(1, bytes_per_row))
    step = -(-max(1, min(step, n_rows)) // _divisor.get())
    for start in range(0, n_rows, step):
        yield slice(start, min(start + step, n_rows))


def retry_with_smaller_chunks(work: Callable[[], T]) -> T:
    """Return `work()`. After a MemoryError, call it again with smaller `row_chunks`.

    Logs each retry, and raises MemoryError if the smallest chunks fail too.
    """
    for divisor in (1, *RETRY_DIVISORS):
        if divisor > 1:
            logger.info("Out of memory; retrying with chunks %d times smaller.", divisor)
        token = _divisor.set(divisor)
        try:
            return work()
        except MemoryError as error:  # CuPy's and RMM's errors derive from it
            cause = str(error)  # the error itself would keep the failed attempt's arrays alive
        finally:
            _divisor.reset(token)
    raise MemoryError(
        f"Out of memory even with small chunks ({cause}). Free the memory that other programs "
        'hold, or use fewer rows, columns or learners; on a GPU, device="cpu" may fit.'
    )


def _get_available_ram() -> int:
    """Return the machine's available memory in bytes or, without psutil, its total memory."""
    try:
        import psutil
    except ImportError:  # an uninstalled checkout on a GPU machine, which runs Linux
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(psutil.virtual_memory().available)


def _read_cgroup_limits() -> Iterator[int]:
    """Yield the bytes left under the limit of this process's cgroup, and of each ancestor."""
    for line in _read_or_empty(PROC / "cgroup").splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit_file, use_file, cached = CGROUP_FILES[controller]
        group = Path(name.lstrip("/"))
        for folder in (CGROUPS / controller / part for part in (group, *group.parents)):
            limit, used = _read_or_empty(folder / limit_file), _read_or_empty(folder / use_file)
            if limit.isdigit() and used.isdigit():
                yield int(limit) - int(used) + _read_statistic(folder / "memory.stat", cached)


def _read_ulimits() -> Iterator[int]:
    """Yield the bytes left under each memory limit that `ulimit` has set."""
    import resource

    for kind, used in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
        limit = resource.getrlimit(kind)[0]
        if limit != resource.RLIM_INFINITY:
            yield limit - 1024 * _read_statistic(PROC / "status", used)


def _read_statistic(path: Path, name: str) -> int:
    """Return the number after `name` in a file of "name value" lines, or 0 if it is absent."""
    lines = (line.split() for line in _read_or_empty(path).splitlines())
    return next((int(words[1]) for words in lines if words[:1] == [name]), 0)


def _read_or_empty(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
