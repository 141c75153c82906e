"""The kernels that grow trees, against the NumPy reference, and that against LightGBM."""

import lightgbm
import numpy as np
import pytest

from mc3_gpu._device import memory, to_device, to_host
from mc3_gpu.ops import _trees
from mc3_gpu.ops._trees import FINISHED, TreeGrower, TreeSettings, download_splits


def random_problem(seed):
    """Missing values, categories, constant and repeated columns, weights and left-out rows."""
    rng = np.random.default_rng(seed)
    n_folds, n_outputs = [(1, 1), (2, 1), (1, 7), (3, 2)][seed % 4]
    n_rows, n_columns = int(rng.choice([3, 90, 700, 2300])), int(rng.integers(1, 11))
    stride = -(-(n_rows + int(rng.integers(40))) // 4) * 4
    kinds = np.c_[rng.choice([2, 3, 9, 31, 32, 100, 256], n_columns), rng.random(n_columns) < 0.3]
    lowest = rng.random((n_columns, 1)) < 0.5
    bins = rng.integers(lowest, kinds[:, :1], (n_folds, n_columns, stride)).astype(np.uint8)
    bins[:, -1], kinds[-1] = bins[:, 0], kinds[0]
    shape = (n_folds * n_outputs, stride)
    weights = rng.choice([0, 0.02, 1], shape) if seed % 3 else np.ones(shape)
    signal = np.cos(bins[:, 0] / 9).repeat(n_outputs, axis=0) / 2 + rng.uniform(-0.5, 0.5, shape)
    signal = signal.round() if seed % 5 == 0 else signal  # so that many gains are equal
    hessians = 32767 * weights * (1 if seed % 5 == 0 else rng.random(shape))
    packed = (32767 * signal * weights).astype(np.int32) * 65536 + hessians.astype(np.int32)
    slots = np.where((np.arange(stride) < n_rows) & (rng.random(shape) < 0.9), 0, FINISHED)
    tree_columns = int(rng.integers(1, n_columns + 1))
    settings = TreeSettings(
        max_leaves=int(rng.choice([2, 3, 8, 21])),
        max_depth=int(rng.integers(1, 8)),
        tree_columns=tree_columns,
        split_columns=int(rng.integers(1, tree_columns + 1)),
        random_thresholds=bool(rng.random() < 0.3),
        l1=float(rng.choice([0, 3000])),
        l2=float(rng.choice([0, 20_000])),
        min_hessian=float(rng.choice([1, 30_000])),
        min_rows=float(rng.choice([0.5, 9.5])),
        max_value=float(rng.choice([0.3, 10])),
        rate=0.1,
    )
    columns = np.array([rng.permutation(n_columns)[:tree_columns] for _ in packed], np.int32)
    return bins, kinds.astype(np.int32), n_rows, settings, packed, slots.astype(np.uint8), columns


def grow(xp, bins, kinds, n_rows, settings, packed, slots, columns, n_rounds=2):
    """A second round finds the scratch arrays as the first has left them."""
    sizes = n_rows, np.full(len(bins), n_rows), len(packed) // len(bins)
    grower = TreeGrower(to_device(bins, xp), kinds, *sizes, settings)
    trees, scores = grower.allocate(n_rounds), xp.zeros(packed.shape, np.float32)
    for number in range(n_rounds):
        arrays = (to_device(array.copy(), xp) for array in (packed, slots, columns))
        grower.grow(*arrays, 2**32 - 1 - number, trees[number])
        grower.add(trees[number], scores)
    return download_splits(trees), to_host(scores)


def assert_same_trees(xp, problem, **options):
    (trees, scores), (expected, expected_scores) = (grow(x, *problem, **options) for x in (xp, np))
    np.testing.assert_array_equal(trees, expected)
    np.testing.assert_array_equal(scores, expected_scores)
    return trees


@pytest.mark.parametrize(
    "seed", [*range(6), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(6, 40))]
)
def test_the_kernels_grow_the_references_trees(checked_cupy, seed):
    assert_same_trees(checked_cupy, random_problem(seed))


def test_trees_take_turns_where_memory_is_short(checked_cupy, monkeypatch):
    monkeypatch.setattr(memory, "DEVICE_CHUNK_BYTES", 1)
    assert_same_trees(checked_cupy, random_problem(3))


def simple_problem(n_rows, n_bins, settings):
    rng = np.random.default_rng(0)
    bins = rng.integers(1, n_bins, (1, 3, n_rows)).astype(np.uint8)
    gradients = 9000 * np.sin(bins[0, 0] / 7) * np.cos(bins[0, 1] / 5) + rng.normal(0, 3000, n_rows)
    packed = gradients.astype(np.int32)[None] * 65536 + 32767
    slots, kinds = np.zeros((1, n_rows), np.uint8), np.array([[n_bins, 0]] * 3, np.int32)
    return bins, kinds, n_rows, settings, packed, slots, np.arange(3, dtype=np.int32)[None]


def test_the_widest_tree_takes_several_passes_over_the_longest_tiles(cupy, monkeypatch):
    monkeypatch.setattr(_trees, "TILE_ROWS", (_trees.TILE_ROWS[1],) * 2)
    settings = TreeSettings(255, 12, 3, 3, False, 0, 0, 1, 0.5, 10, 1)
    trees = assert_same_trees(cupy, simple_problem(70_000, 256, settings), n_rounds=1)
    assert (trees["gain"] > 0).all()


@pytest.mark.parametrize(("leaves", "depth"), [(6, 5), (20, 4), (31, 8)])
def test_the_reference_grows_lightgbms_tree(leaves, depth):
    settings = TreeSettings(leaves, depth, 3, 3, False, 500, 70_000, 1, 19.5, 10, 0.5)
    problem = simple_problem(3000, 40, settings)
    X, packed = problem[0][0].T.astype(float), problem[4][0]
    options = {"num_leaves": leaves, "max_depth": depth, "learning_rate": 0.5, "verbosity": -1}
    options |= {"lambda_l1": 500, "lambda_l2": 70_000, "min_data_in_leaf": 20}
    options["objective"] = lambda *_: (packed >> 16, packed & 0xFFFF)
    expected = lightgbm.train(options, lightgbm.Dataset(X, X[:, 0]), 1).predict(X)
    np.testing.assert_allclose(grow(np, *problem, n_rounds=1)[1][0], expected, atol=1e-6)
