"""Offsets beyond 32 bits: only a grid's last block runs, on huge arrays that are never filled."""

import math
import mmap

import numpy as np
import pytest

from mc3_gpu._device import kernels
from tests.gpu_support import emulator
from tests.ops import formulas

pytestmark = pytest.mark.usefixtures("standin")

N_ROWS = 2**31 + 3
MAP_NORESERVE = getattr(mmap, "MAP_NORESERVE", 0x4000)
PROBA = formulas.learner_outputs(3, 2, 3, np.float32)[0]
FEATURES = np.arange(1, 7, dtype=np.float32).reshape(3, 2)


def ending_with(tail, n_rows=N_ROWS):
    """Zeros, which take no memory until they are touched, and then the rows of `tail`."""
    shape = (n_rows, *tail.shape[1:])
    try:
        memory = mmap.mmap(-1, math.prod(shape) * tail.itemsize, mmap.MAP_PRIVATE | MAP_NORESERVE)
    except OSError:
        pytest.skip("This system does not overcommit memory.")
    array = np.frombuffer(memory, tail.dtype).reshape(shape)
    array[-len(tail) :] = tail
    return array


def run_last_block(source, name, blocks, arrays, count, *small, shared=0):
    code = (kernels.source_directory() / f"{source}.cu").read_text()
    args = [
        *arrays,
        np.int64(count),
        *(s if isinstance(s, np.int64) else np.int32(s) for s in small),
    ]
    emulator.run(code, name, blocks, 256, args, shared, checked=False, first_block=blocks - 1)


def test_meta_features():
    out = ending_with(np.zeros((3, 7), np.float32))
    arrays = [ending_with(PROBA[:, 0]), out]
    blocks = math.ceil(N_ROWS / 64)
    run_last_block(
        "meta_features", "meta_features_f32", blocks, arrays, N_ROWS, 3, 64, 4, shared=1792
    )
    np.testing.assert_allclose(out[-3:], formulas.meta_features(PROBA[:, :1]), atol=1e-6)


@pytest.mark.parametrize(("name", "layout"), [("private", (1, 1)), ("global", ())])
def test_contingency(name, layout):
    tables = np.zeros((1, 3, 3), np.int64)
    arrays = [ending_with(np.array([[0, 1], [2, 1], [2, 1]], np.int32)), tables]
    sizes = (N_ROWS, 2, 3, np.int64(0), 1, 1, 64, *layout)
    blocks = math.ceil(N_ROWS / 64)
    run_last_block("contingency", f"contingency_{name}", blocks, arrays, *sizes, shared=172)
    assert tables.tolist() == [[[0, 1, 0], [0, 0, 0], [0, 2, 0]]]


def test_pair_scores():
    n_pairs = math.comb(100, 2)
    table = np.zeros((1, 1000, 1000), np.int64)
    table[0, 3, 3] = table[0, 998, 999] = 2**33
    nmi, agreement = np.zeros((2, 100, 100))
    arrays = [ending_with(table, n_pairs), nmi, agreement]
    run_last_block("pair_scores", "pair_scores", n_pairs, arrays, 2**34, 100, 1000, np.int64(0))
    assert (nmi[98, 99], agreement[99, 98]) == (pytest.approx(1.0), 0.5)


def test_fwlc_expand():
    out = ending_with(np.zeros((3, 3, 2), np.float32))
    arrays = [*map(ending_with, (PROBA, FEATURES, np.ones(3, np.float32))), out]
    run_last_block(
        "fwlc_expand", "fwlc_expand_f32", math.ceil(3 * N_ROWS / 256), arrays, N_ROWS, 2, 3, 2
    )
    overlaps = (PROBA[:, [0, 0, 1]] * PROBA[:, [0, 1, 1]]).sum(axis=2)
    np.testing.assert_allclose(out[-3:], overlaps[:, :, None] * FEATURES[:, None], rtol=1e-5)


def test_fwlc_scores():
    v, out = FEATURES[:2].copy(), ending_with(np.zeros((3, 3), np.float32))
    arrays = [ending_with(PROBA), ending_with(FEATURES), v, out]
    run_last_block(
        "fwlc_scores", "fwlc_scores_f32", math.ceil(N_ROWS / 128), arrays, N_ROWS, 2, 3, 2
    )
    expected = formulas.design_matrix(PROBA, FEATURES) @ v.ravel()
    np.testing.assert_allclose(out[-3:], expected, rtol=1e-5)
