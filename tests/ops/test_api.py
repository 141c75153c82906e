import numpy as np
import pandas as pd
import pytest

from mc3_gpu import ops
from mc3_gpu.ops._contingency import contingency_tables, pair_scores
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve
from mc3_gpu.ops._meta import compute_meta_features
from tests.ops.formulas import learner_outputs

PROBA, Y = learner_outputs(12, 2, 3)
FEATURES, V, LABELS = np.ones((12, 4)), np.ones((2, 4)), PROBA.argmax(axis=2)


def with_last(array, value):
    changed = array.copy()
    changed.flat[-1] = value
    return changed


@pytest.mark.parametrize(
    ("function", "args", "error", "message"),
    [
        (ops.meta_features, [PROBA[0]], ValueError, r"\(rows, learners, classes\)"),
        (ops.meta_features, [PROBA[:, :0]], ValueError, "no learners"),
        (ops.meta_features, [with_last(PROBA, np.nan)], ValueError, "NaN or infinity"),
        (ops.meta_features, [with_last(PROBA, -0.5)], ValueError, r"outside \[0, 1\]"),
        (ops.meta_features, [PROBA + 0j], TypeError, "real numbers"),
        (ops.pairwise_nmi, [Y], ValueError, r"\(rows, learners\)"),
        (ops.pairwise_nmi, [LABELS[:0]], ValueError, "no rows"),
        (ops.pairwise_nmi, [LABELS / 2], TypeError, "must hold integers"),
        (ops.consensus, [LABELS, "kappa"], ValueError, "kind='kappa' is unknown"),
        (ops.fwlc_fit, [PROBA, FEATURES[1:], Y, 1], ValueError, "features has 11 rows"),
        (ops.fwlc_fit, [PROBA, FEATURES, Y[1:], 1], ValueError, "y has 11 rows"),
        (ops.fwlc_fit, [PROBA, FEATURES, with_last(Y, 3), 1], ValueError, "has 3 classes"),
        (ops.fwlc_fit, [PROBA, FEATURES, with_last(Y, -1), 1], ValueError, "from -1"),
        (ops.fwlc_fit, [PROBA, with_last(FEATURES, np.inf), Y, 1], ValueError, "features contains"),
        (ops.fwlc_fit, [PROBA, FEATURES, Y, -1], ValueError, "ridge=-1"),
        (ops.fwlc_fit, [PROBA, FEATURES, Y, np.nan], ValueError, "ridge=nan"),
        (ops.fwlc_predict, [PROBA, FEATURES, V.T], ValueError, r"call for \(2, 4\)"),
    ],
)
def test_bad_input_names_its_cause(xp, function, args, error, message):
    with pytest.raises(error, match=message):
        function(*[xp.asarray(arg) if isinstance(arg, np.ndarray) else arg for arg in args])


def test_inputs_on_two_devices_are_refused(cupy):
    with pytest.raises(TypeError, match="proba on the GPU, features, y on the host"):
        ops.fwlc_fit(cupy.asarray(PROBA), FEATURES, Y, 1.0)


def test_lists_and_frames_are_host_input():
    np.testing.assert_array_equal(ops.meta_features(PROBA.tolist()), ops.meta_features(PROBA))
    assert ops.consensus(pd.DataFrame({"a": [1, 2, 2, 1], "b": [1, 2, 1, 1]}), "binary") == 0.75


def test_the_private_operations_never_wait_or_transfer(standin):
    proba, features, v, labels = map(standin.asarray, (PROBA, FEATURES, V, LABELS))
    standin.counters.reset()
    compute_meta_features(proba)
    contingency_tables(labels, 3)
    pair_scores(labels, 3)
    fwlc_scores(proba, features, v)
    assert standin.counters.launches.total() == 5
    assert (standin.counters.syncs, standin.counters.uploads) == (0, [])


def test_ridges_share_one_gram_matrix_and_wait_once_each(standin):
    arrays = [standin.asarray(array) for array in (PROBA, FEATURES, Y)]
    standin.counters.reset()
    fwlc_solve(*arrays, [0.1, 1.0, 10.0])
    assert standin.counters.launches == {"fwlc_expand_f64": 1}
    assert (standin.counters.downloads, standin.counters.uploads) == ([()] * 3, [])
