"""The host memory that this process may still take, within its container's and its own limits."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator
from pathlib import Path

PROC = Path("/proc/self")
CGROUPS = Path("/sys/fs/cgroup")
# By controller, which version 2 leaves unnamed: the files of the limit and of its use, and the
# entry of memory.stat for the cached files that the kernel gives up first.
CGROUP_FILES = {
    "": ("memory.max", "memory.current", "inactive_file"),
    "memory": ("memory.limit_in_bytes", "memory.usage_in_bytes", "total_inactive_file"),
}


def free_host_bytes() -> int:
    limits = [*_left_in_cgroups(), *_left_by_ulimit()] if sys.platform == "linux" else []
    return max(0, min([_available(), *limits]))


def _available() -> int:
    try:
        import psutil
    except ImportError:  # a plain checkout on a GPU machine, which runs Linux
        return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    return int(psutil.virtual_memory().available)


def _left_in_cgroups() -> Iterator[int]:
    """Every group above this process's counts. In a container, the top one is its own."""
    for line in _read(PROC / "cgroup").splitlines():
        _, controller, name = line.split(":", 2)
        if controller not in CGROUP_FILES:
            continue
        limit_file, use_file, cached = CGROUP_FILES[controller]
        group = Path(name.lstrip("/"))
        for folder in (CGROUPS / controller / part for part in (group, *group.parents)):
            limit, used = _read(folder / limit_file), _read(folder / use_file)
            if limit.isdigit() and used.isdigit():
                yield int(limit) - int(used) + _entry(folder / "memory.stat", cached)


def _left_by_ulimit() -> Iterator[int]:
    import resource

    for kind, used in ((resource.RLIMIT_AS, "VmSize:"), (resource.RLIMIT_DATA, "VmData:")):
        limit = resource.getrlimit(kind)[0]
        if limit != resource.RLIM_INFINITY:
            yield limit - 1024 * _entry(PROC / "status", used)


def _entry(path: Path, name: str) -> int:
    lines = (line.split() for line in _read(path).splitlines())
    return next((int(words[1]) for words in lines if words[:1] == [name]), 0)


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""
