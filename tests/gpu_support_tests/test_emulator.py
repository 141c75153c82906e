from pathlib import Path

import numpy as np
import pytest

from tests.gpu_support import emulator
from tests.gpu_support.emulator import build

pytestmark = pytest.mark.skipif(not build.compiler_is_installed(), reason="It needs g++.")

CODE = Path(__file__).with_name("planted_bugs.cu").read_text()
VALUES = np.arange(128, dtype=np.float32) ** 2


def arguments(bug=0):
    return [VALUES, np.zeros(128, np.float32), np.zeros(1, np.int32), np.int32(128), np.int32(bug)]


def run(args, checked=True, threads=64, shared=256):
    emulator.run(CODE, "planted", 2, threads, args, shared, checked=checked)
    return args[1], args[2]


def assert_correct(out, count):
    mirrored = VALUES.reshape(2, 64)[:, ::-1].ravel()
    np.testing.assert_array_equal(out, mirrored + mirrored[np.arange(128) ^ 1])
    assert count == 128


@pytest.mark.parametrize("checked", [False, True])
def test_a_correct_kernel_passes(checked):
    assert_correct(*run(arguments(), checked))


@pytest.mark.parametrize(
    ("bug", "message"),
    [
        pytest.param(1, "uninitialised shared", id="counter never cleared"),
        pytest.param(2, "out of bounds", id="past static shared memory"),
        pytest.param(3, "out of bounds: read", id="read past the end"),
        pytest.param(4, "out of bounds: read", id="read before the start"),
        pytest.param(5, "divergent barrier", id="return before a barrier"),
        pytest.param(6, "divergent barrier", id="barrier in each branch"),
        pytest.param(7, "uninitialised shared|race in shared", id="no barrier before a read"),
        pytest.param(8, "race in shared", id="no barrier before a write"),
        pytest.param(9, "wrong mask", id="shuffle in a branch"),
        pytest.param(10, "wrong mask", id="half a mask"),
        pytest.param(11, "uninitialised shared", id="dynamic memory never written"),
        pytest.param(12, "out of bounds: write", id="past dynamic shared memory"),
        pytest.param(13, "race in shared", id="no atomic in a block"),
        pytest.param(14, "out of bounds: write", id="write past the end"),
        pytest.param(15, "race in global", id="two blocks write one place"),
        pytest.param(16, "race in global", id="no atomic between blocks"),
        pytest.param(17, "integer overflow", id="32-bit overflow"),
        pytest.param(18, "division by zero", id="division by zero"),
        pytest.param(19, "misaligned", id="misaligned load"),
    ],
)
def test_a_planted_bug_is_caught(bug, message):
    with pytest.raises(emulator.KernelError, match=message):
        run(arguments(bug))
    assert_correct(*run(arguments()))  # A failure leaves the emulator usable.


def test_unchecked_runs_still_poison_shared_memory():
    assert np.isnan(run(arguments(bug=11), checked=False)[0]).all()


@pytest.mark.parametrize(
    ("position", "value", "message"),
    [
        (0, VALUES.astype(np.float64), "dtype float32"),
        (0, np.repeat(VALUES, 2)[::2], "C-contiguous"),
        (0, np.float32(1), "must be an array"),
        (3, 128, "must be a NumPy scalar"),
        (3, np.int64(128), "dtype int32"),
        (slice(4, None), [], "takes 5 arguments"),
    ],
)
def test_a_wrong_argument_is_caught(position, value, message):
    args = arguments()
    args[position] = value
    with pytest.raises(emulator.KernelError, match=message):
        run(args, checked=False)


@pytest.mark.parametrize("launch", [{"threads": 2048}, {"shared": 49153}, {"shared": 49152}])
def test_launch_limits(launch):
    with pytest.raises(emulator.KernelError, match=r"launch limits|too much shared memory"):
        run(arguments(), **launch)
