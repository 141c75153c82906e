import sys

import numpy as np
import pytest

from mc3_gpu import _device


def test_arrays_move_only_when_they_live_elsewhere(cupy):
    host = np.arange(6.0).reshape(2, 3)
    device = _device.to_device(host, cupy)
    assert (_device.array_namespace(host), _device.array_namespace(device)) == (np, cupy)
    assert _device.to_device(device, cupy) is device
    assert _device.to_device(host, np) is host
    np.testing.assert_array_equal(_device.to_device(device, np), host)


def test_auto_takes_the_gpu_for_large_or_device_input(cupy):
    assert _device.resolve_device("auto", cells=10) == "cpu"
    assert _device.resolve_device("auto", cells=10, input_on_device=True) == "cuda"
    assert _device.resolve_device("auto", cells=10**9) == "cuda"
    assert _device.resolve_device("cpu", cells=10**9) == "cpu"


def test_without_cupy_auto_falls_back_and_cuda_raises(standin, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "cupy", None)
        assert _device.resolve_device("auto", cells=10**9) == "cpu"
        with pytest.raises(RuntimeError, match="CuPy cannot be imported"):
            _device.resolve_device("cuda", cells=10)


def test_the_fall_back_is_logged_once(standin, caplog):
    standin.counters.memory_limit = 0
    _device.selection._log_fallback_once.cache_clear()
    assert {_device.resolve_device("auto", cells=10**9) for _ in range(3)} == {"cpu"}
    assert caplog.text.count("Running on the CPU") == 1


def test_a_gpu_that_does_not_start_is_reported(standin):
    standin.counters.memory_limit = 0
    assert "OutOfMemoryError" in _device.gpu_problem()


def test_chunks_cover_the_rows_within_the_free_memory(standin):
    standin.counters.memory_limit = 1 << 20
    chunks = list(_device.row_chunks(standin, 5000, 1000))
    assert [row for chunk in chunks for row in range(5000)[chunk]] == list(range(5000))
    assert max(chunk.stop - chunk.start for chunk in chunks) * 1000 < 1 << 20


@pytest.mark.parametrize("weights", [None, np.arange(4, dtype=np.float32)])
def test_bin_sums_are_bincount_without_its_limit_or_waits(standin, weights):
    bins, size = np.array([3, 9_999_999, 3, 0], np.int32), 10**7 + 1
    moved = None if weights is None else standin.asarray(weights)
    sums = _device.bin_sums(standin.asarray(bins), size, moved)
    assert standin.counters.syncs == 0
    np.testing.assert_array_equal(sums.get(), np.bincount(bins, weights, size), strict=True)
