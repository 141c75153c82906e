import copy
import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from mc3_gpu import ops
from tests.gpu_support.standin import api, installed

HOST = np.random.default_rng(0).normal(size=(4, 4))

# Code that must give NumPy's result, on the stand-in and on a GPU.
ACCEPTED = [
    "np.float32(2) * a + 1 - a.T / np.int64(3)",
    "xp.stack([a, a]) @ xp.stack([a.T, a])",
    "xp.einsum('ij,kj->ik', a, a, optimize=True)",
    "xp.sort(xp.take_along_axis(a, xp.argpartition(a, 1, axis=1)[:, :2], axis=1))",
    "a[xp.arange(4), a.argmax(axis=1)]",
    "a[a > 0]",
    "a[[2, 0], 1:]",
    "xp.where(a > 0, a, 0).sum()",
    "xp.linalg.solve(a, a[0])",
    "xp.linalg.eigh(a @ a.T)[0]",
    "xp.bincount(a.argmin(axis=0), weights=a[0], minlength=4)",
    "xp.unique(a > 0, return_counts=True)[1]",
    "xp.maximum(a, 0, out=xp.empty_like(a))",
    "xp.asarray([a.min(), a.max()])",
    "xp.zeros((2, 3), dtype=a.dtype).reshape(3, -1).astype(xp.int32)",
    "np.exp(np.sum(a, axis=0))",
]
# Code that fails on a GPU, and so must fail on the stand-in.
REFUSED = [
    "a + HOST",
    "HOST + a",
    "a @ HOST",
    "a * [1, 2, 3, 4]",
    "xp.exp(HOST)",
    "xp.concatenate([a, HOST])",
    "xp.where(HOST > 0, a, 0)",
    "xp.linalg.solve(a, HOST)",
    "xp.add(a, a, out=HOST.copy())",
    "xp.sum([1, 2])",
    "np.asarray(a)",
    "HOST[a.argmax(axis=0)]",
    "[1, 2][a[0, :2].argmax()]",
    "xp.asarray(['text'])",
    "xp.errstate",
    "xp.nanquantile",
    "xp.sum(a, where=a > 0)",
    "a.max(initial=0)",
    "xp.divide(a, a, where=a > 0)",
    "xp.argsort(a, stable=True)",
    "xp.einsum('ij->j', a, out=a[0])",
    "xp.logaddexp.reduce(a)",
    "xp.add.at(xp.zeros(4, xp.int8), a.argmax(axis=0), 1)",
]


@pytest.mark.parametrize("code", ACCEPTED)
def test_array_code_gives_numpys_result(cupy, code):
    result = eval(code, {"np": np, "xp": cupy, "a": cupy.asarray(HOST)})
    assert isinstance(result, cupy.ndarray)
    np.testing.assert_allclose(result.get(), eval(code, {"np": np, "xp": np, "a": HOST}))


@pytest.mark.parametrize("code", REFUSED)
def test_mistakes_are_refused(cupy, code):
    names = {"np": np, "xp": cupy, "a": cupy.asarray(HOST), "HOST": HOST}
    with pytest.raises((TypeError, ValueError, AttributeError, IndexError, NotImplementedError)):
        eval(code, names)


def test_views_and_in_place_operations_share_memory(cupy):
    array = cupy.zeros((2, 2))
    row, element = array[0], array[0, 1]
    row += 1
    assert cupy.multiply(array, 3, out=array) is array
    cupy.add.at(array, (cupy.asarray([1, 1]), cupy.asarray([0, 0])), 2)
    assert (array.tolist(), element.shape, float(element)) == ([[3, 3], [4, 0]], (), 3)


def test_pickles_and_copies_stay_on_the_device(cupy):
    array = cupy.asarray(HOST)
    for reference in (pickle.loads(pickle.dumps(array)), copy.deepcopy(array)):
        assert isinstance(reference, cupy.ndarray)
        reference += 1
        np.testing.assert_array_equal(reference.get(), array.get() + 1)


def test_a_pickle_does_not_load_without_a_gpu():
    with installed() as cupy:
        data = pickle.dumps(cupy.ones(3))
    with pytest.raises(RuntimeError, match="without a GPU"):
        pickle.loads(data)


def test_hidden_uploads_are_refused(standin):
    array = standin.asarray(HOST)
    with pytest.raises(TypeError, match="asarray"):
        array[np.arange(2)]
    with pytest.raises(TypeError, match="asarray"):
        array[0] = HOST[1]


def test_fresh_memory_and_failed_solves_hold_rubbish(standin):
    assert np.isnan(standin.empty(3).get()).all()
    assert np.isnan(standin.linalg.cholesky(-standin.eye(2)).get()).all()


def test_transfers_waits_and_operations_are_counted(standin):
    counters, array = standin.counters, standin.asarray(HOST)
    total = (array.T[1:] * 2).sum()
    assert (counters.uploads, counters.syncs) == ([(4, 4)], 0)
    assert counters.operations == {"mul": 1, "sum": 1}
    float(total), array[0].get(), array[array > 0]
    assert (counters.downloads, counters.syncs) == ([(), (4,)], 3)


@pytest.mark.parametrize(
    ("call", "launches", "waits"),
    [
        (lambda xp, a: xp.bincount(a.ravel()), 5, 2),
        (lambda xp, a: a.argpartition(1), 9, 2),
        (lambda xp, a: xp.concatenate([a, a, a]), 3, 0),
        (lambda xp, a: a[a, a], 4, 0),
        (lambda xp, a: a @ a.mT, 2, 0),
        (lambda xp, a: a[0] @ a[0].T, 1, 0),
    ],
)
def test_hidden_launches_and_waits_are_counted(standin, call, launches, waits):
    call(standin, standin.asarray(np.zeros((2, 3, 3), int)))
    assert (standin.counters.operations.total(), standin.counters.syncs) == (launches, waits)


def test_calls_that_are_ruinous_on_a_gpu_are_refused(standin):
    rows = standin.ones((5, 3))
    with pytest.raises(TypeError, match="dot products"):
        standin.einsum("rd,rd->r", rows, rows)
    with pytest.raises(TypeError, match="dot products"):
        rows[:, None] @ rows[:, :, None]
    with pytest.raises(OverflowError, match="bins"):
        standin.bincount(standin.arange(3), minlength=10**7)
    assert standin.einsum("rd,sd->rs", rows, rows).shape == (5, 5)


def test_memory_is_counted_and_limited(standin):
    counters = standin.counters
    counters.memory_limit = 2000
    view = (standin.zeros(100) + 1)[:1]
    assert (counters.live_bytes, counters.peak_bytes) == (800, 1600)
    assert standin.cuda.runtime.memGetInfo() == (1200, 2000)
    with pytest.raises(standin.cuda.memory.OutOfMemoryError):
        standin.zeros(151)
    del view
    assert counters.live_bytes == 0


def test_threads_can_share_it(standin):
    def work(seed):
        proba = np.random.default_rng(seed).dirichlet(np.ones(3), (300, 2))
        return np.allclose(
            ops.meta_features(standin.asarray(proba)).get(), ops.meta_features(proba)
        )

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(40)))
    assert (standin.counters.launches.total(), standin.counters.live_bytes) == (40, 0)


def test_it_leaves_no_trace():
    before = sys.modules.get("cupy")
    with installed() as cupy:
        assert sys.modules["cupy"] is cupy
    assert sys.modules.get("cupy") is before


@pytest.mark.gpu
def test_the_installed_cupy_has_all_that_the_stand_in_offers():
    pytest.importorskip("cupy")
    result = subprocess.run([sys.executable, "-P", api.__file__], capture_output=True, check=True)
    real, recorded = json.loads(result.stdout), api.recorded()
    assert set(recorded["ufuncs"]) <= set(real["ufuncs"])
    assert set(recorded["same_as_numpy"]) <= set(real["same_as_numpy"])
    for section in ("functions", "linalg", "methods"):
        for name, parameters in recorded[section].items():
            if hasattr(np.linalg if section == "linalg" else np, name) or section == "methods":
                offered = api.signature(real[section][name]).parameters
                assert set(api.signature(parameters).parameters) <= set(offered), name


def test_the_real_cupy_has_the_stand_ins_cuda_names():
    real = pytest.importorskip("cupy")
    with installed() as standin:
        pairs = [(standin.cuda, real.cuda), (standin.cuda.runtime, real.cuda.runtime)]
        pairs += [(standin.cuda.MemoryPool, real.cuda.MemoryPool), (standin.ndarray, real.ndarray)]
    for ours, theirs in pairs:
        assert {name for name in dir(ours) if name[0] != "_"} <= set(dir(theirs))
