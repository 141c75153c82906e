"""Free memory under cgroup and ulimit limits, and CuPy's allocator when RMM is loaded."""

import sys
import types

import numpy as np
import pytest

from mc3_gpu import MC3RClassifier
from mc3_gpu._device import cupy_overrides, free_bytes, memory
from mc3_gpu._learners.models import Linear
from tests.helpers import blobs

MIB = 1 << 20
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="These limits are Linux's.")


@on_linux
@pytest.mark.parametrize(
    ("cgroup", "files", "free"),
    [
        (  # Docker
            "0::/",
            {"memory.max": 100 * MIB, "memory.current": 70 * MIB}
            | {"memory.stat": f"anon 5\ninactive_file {20 * MIB}"},
            50,
        ),
        (  # Slurm, which limits the job and not its step
            "0::/job/step",
            {"job/step/memory.max": "max", "job/step/memory.current": MIB}
            | {"job/memory.max": 90 * MIB, "job/memory.current": 30 * MIB},
            60,
        ),
        (  # version 1, where a container sees the host's name for its group
            "5:cpu,cpuacct:/docker/a\n4:memory:/docker/a\n0::/",
            {"memory/memory.limit_in_bytes": 40 * MIB, "memory/memory.usage_in_bytes": 15 * MIB}
            | {"memory/memory.stat": f"inactive_file 1\ntotal_inactive_file {5 * MIB}"},
            30,
        ),
        ("0::/", {"memory.max": MIB, "memory.current": 2 * MIB}, 0),
        ("0::/", {"memory.max": "max", "memory.current": MIB}, 1000),
    ],
)
def test_free_memory_respects_cgroup_limits(tmp_path, monkeypatch, cgroup, files, free):
    for name, text in (files | {"cgroup": cgroup}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "PROC", tmp_path)
    monkeypatch.setattr(memory, "CGROUPS", tmp_path)
    monkeypatch.setattr(memory, "_get_available_ram", lambda: 1000 * MIB)
    assert free_bytes(np) == free * MIB


@on_linux
@pytest.mark.parametrize(("kind", "used"), [("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data")])
def test_free_memory_respects_ulimit(kind, used):
    import resource

    import psutil

    kind = getattr(resource, kind)
    before, in_use = resource.getrlimit(kind), getattr(psutil.Process().memory_info(), used)
    resource.setrlimit(kind, (in_use + 200 * MIB, before[1]))
    try:
        free = free_bytes(np)
    finally:
        resource.setrlimit(kind, before)
    assert free == pytest.approx(200 * MIB, rel=0.1)


def import_cudf(cupy, monkeypatch, resource):
    """Imitate `import cudf`: CuPy allocates through RMM, from a resource of this class name."""
    allocator, current = object(), type(resource, (), {})()
    mr = types.SimpleNamespace(get_current_device_resource=lambda: current)
    monkeypatch.setitem(sys.modules, "rmm", types.SimpleNamespace(mr=mr))
    bridge = types.SimpleNamespace(rmm_cupy_allocator=allocator)
    monkeypatch.setitem(sys.modules, "rmm.allocators.cupy", bridge)
    cupy.cuda.set_allocator(allocator)
    return allocator


def test_cupy_s_pool_replaces_an_rmm_without_one_until_the_last_user_leaves(standin, monkeypatch):
    rmm = import_cudf(standin, monkeypatch, "CudaMemoryResource")
    with pytest.raises(KeyError), cupy_overrides:
        with cupy_overrides:
            pass
        assert isinstance(standin.cuda.get_allocator().__self__, standin.cuda.MemoryPool)
        raise KeyError
    assert standin.cuda.get_allocator() is rmm


def test_fit_and_predict_allocate_from_a_pool(standin, monkeypatch):
    rmm, seen = import_cudf(standin, monkeypatch, "CudaMemoryResource"), []
    predict = Linear.predict
    monkeypatch.setattr(
        Linear, "predict", lambda *a: seen.append(standin.cuda.get_allocator()) or predict(*a)
    )
    X, y = blobs(90)
    model = MC3RClassifier(["lda"], max_levels=1, device="cuda").fit(X, y)
    in_fit = len(seen)
    model.predict(X)
    assert 0 < in_fit < len(seen) and rmm not in seen
    assert standin.cuda.get_allocator() is rmm


def test_a_user_s_rmm_pool_is_kept_and_not_taken_for_memory_in_use(standin, monkeypatch):
    rmm = import_cudf(standin, monkeypatch, "PoolMemoryResource")
    monkeypatch.setattr(standin.cuda.runtime, "memGetInfo", lambda: (MIB, 1000 * MIB))
    with cupy_overrides:
        assert standin.cuda.get_allocator() is rmm
        assert free_bytes(standin) == 1000 * MIB
