import itertools

import numpy as np
import pytest
from sklearn.metrics import confusion_matrix, normalized_mutual_info_score

from mc3_gpu import ops
from mc3_gpu.ops._contingency import contingency_tables, pair_scores
from tests.ops.formulas import on_host

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:sklearn")


def labellings(n_rows, n_learners, n_classes, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.integers(n_classes, size=(n_rows, 1))
    noise = rng.integers(n_classes, size=(n_rows, n_learners))
    return np.where(rng.random(noise.shape) < 0.7, truth, noise).astype(np.int32)


def reference_nmi(labels):
    nmi = np.eye(labels.shape[1])
    for i, j in itertools.combinations(range(len(nmi)), 2):
        nmi[i, j] = nmi[j, i] = normalized_mutual_info_score(labels[:, i], labels[:, j])
    return nmi


@pytest.mark.parametrize(
    "shape",
    [
        pytest.param((1, 2, 2), id="one row"),
        pytest.param((5, 1, 3), id="no pairs"),
        pytest.param((10_503, 7, 2), id="several tiles a block"),
        pytest.param((403, 4, 15), id="cells numbered in 8 bits"),
        pytest.param((403, 4, 16), id="cells numbered in 16 bits"),
        pytest.param((1302, 7, 26), id="two groups of pairs"),
        pytest.param((150, 64, 3), id="more pairs than threads"),
        pytest.param((301, 3, 101), id="the largest table in shared memory"),
        pytest.param((301, 3, 102), id="the smallest table in global memory"),
        pytest.param((9, 25, 102), id="several groups in global memory"),
        pytest.param((9001, 2, 1000), id="a thousand classes"),
    ],
)
def test_tables_count_every_row(xp, shape):
    labels, n_classes = labellings(*shape), shape[2]
    first, second = np.triu_indices(shape[1], 1)
    expected = np.zeros((len(first), n_classes, n_classes), dtype=np.int64)
    np.add.at(expected, (np.arange(len(first)), labels[:, first], labels[:, second]), 1)
    assert np.array_equal(on_host(contingency_tables(xp.asarray(labels), n_classes), xp), expected)


def test_rows_beyond_one_host_chunk():
    labels = labellings(300_000, 2, 3)
    np.testing.assert_array_equal(contingency_tables(labels, 3)[0], confusion_matrix(*labels.T))


def test_a_table_is_laid_out_as_a_confusion_matrix(xp):
    labels = labellings(200, 3, 4)
    tables = on_host(contingency_tables(xp.asfortranarray(xp.asarray(labels)), 4), xp)
    np.testing.assert_array_equal(tables[1], confusion_matrix(labels[:, 0], labels[:, 2]))


@pytest.mark.parametrize(
    "shape", [(1, 2, 2), (30, 1, 4), (500, 5, 2), (400, 4, 37), (900, 2, 1000), (300, 3, 5000)]
)
def test_scores_match_scikit_learn(xp, shape):
    labels = labellings(*shape)
    nmi, agreement = pair_scores(xp.asarray(labels), shape[2])
    np.testing.assert_allclose(on_host(nmi, xp), reference_nmi(labels), atol=1e-10)
    equal = (labels[:, :, None] == labels[:, None, :]).mean(axis=0)
    np.testing.assert_allclose(on_host(agreement, xp), equal, atol=1e-12)


def test_sixty_four_learners(cupy):
    labels = labellings(60, 64, 3)
    nmi = ops.pairwise_nmi(cupy.asarray(labels)).get()
    some = [0, 1, 30, 62, 63]
    np.testing.assert_allclose(nmi[np.ix_(some, some)], reference_nmi(labels[:, some]), atol=1e-10)
    np.testing.assert_allclose(nmi, ops.pairwise_nmi(labels), atol=1e-10)


def test_pairs_are_scored_in_batches_when_memory_is_short(standin):
    labels = labellings(300, 9, 60)
    standin.counters.memory_limit = 700_000  # All 36 tables would take 1,036,800 bytes.
    nmi = ops.pairwise_nmi(standin.asarray(labels)).get()
    assert standin.counters.launches["pair_scores"] > 1
    np.testing.assert_allclose(nmi, reference_nmi(labels), atol=1e-10)


def test_constant_and_renamed_labellings(xp):
    varied = np.arange(30) % 3
    labels = np.column_stack([np.zeros(30, int), np.full(30, 2), varied, (varied + 1) % 3])
    nmi = on_host(ops.pairwise_nmi(xp.asarray(labels)), xp)
    np.testing.assert_allclose(nmi, np.kron(np.eye(2), np.ones((2, 2))), atol=1e-12)


@pytest.mark.parametrize(
    "values",
    [
        np.array([False, True]),
        np.array([-3, -1, 4]),
        np.array([-128, 0, 127], dtype=np.int8),
        np.array([0, 100, 255], dtype=np.uint8),
        np.array([7, 50, 300], dtype=np.int16),
        np.array([-(2**63), 5, 2**63 - 1]),
        np.array([2**64 - 90, 2**64 - 2, 2**64 - 1], dtype=np.uint64),
    ],
    ids=str,
)
def test_labels_may_have_any_integer_values(xp, values):
    codes = labellings(200, 3, len(values))
    labels = xp.asarray(values[codes])
    np.testing.assert_allclose(on_host(ops.pairwise_nmi(labels), xp), reference_nmi(codes))
    assert ops.consensus(labels[:, :2], "binary") == pytest.approx(
        np.mean(codes[:, 0] == codes[:, 1])
    )


def test_consensus_is_the_mean_over_pairs(xp):
    labels = labellings(300, 4, 5)
    pairs = list(itertools.combinations(labels.T, 2))
    nmi, binary = (ops.consensus(xp.asarray(labels), kind) for kind in ("nmi", "binary"))
    assert type(nmi) is float
    assert nmi == pytest.approx(np.mean([normalized_mutual_info_score(*pair) for pair in pairs]))
    assert binary == pytest.approx(np.mean([a == b for a, b in pairs]))
    assert ops.consensus(xp.asarray(labels[:, :1])) == 1.0


@pytest.mark.parametrize("seed", range(8))
def test_nmi_ignores_row_order_and_label_names(xp, seed):
    rng = np.random.default_rng(seed)
    n_rows, n_learners, n_classes = rng.integers(2, [400, 6, 130])
    labels = labellings(n_rows, n_learners, n_classes, seed)
    renamed = np.column_stack([rng.permutation(n_classes)[column] for column in labels.T])
    result = on_host(ops.pairwise_nmi(xp.asarray(rng.permutation(renamed))), xp)
    np.testing.assert_allclose(result, reference_nmi(labels), atol=1e-10)
