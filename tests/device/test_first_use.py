"""Planted GPU failures: "auto" warns once and uses the CPU, and "cuda" says why."""

import io
import logging
import pickle
import shutil
from unittest import mock

import numpy as np
import pytest

from mc3_gpu import MC3RClassifier, load, ops
from mc3_gpu._device import faults, kernels
from mc3_gpu._device.faults import require
from mc3_gpu._learners.base import LearnerError
from mc3_gpu._learners.native.generative import Lda
from mc3_gpu.cluster import LocallyWeightedClustering, consensus_labels
from mc3_gpu.margin import MarginBaggingClassifier, find_mislabeled
from mc3_gpu.ops import _selfcheck
from tests.helpers import blobs

X, y = blobs(300)


@pytest.fixture
def gpu(standin, monkeypatch):
    """A stand-in GPU with a self-test of one kernel, which "auto" chooses for any table."""
    cases = [case for case in _selfcheck._make_cases() if case[0] == "meta_features"][:1]
    monkeypatch.setattr(_selfcheck, "_make_cases", lambda: cases)
    monkeypatch.setattr("mc3_gpu._device.selection.SMALL_TABLE_CELLS", 0)
    with mock.patch.object(faults, "require", require):
        yield standin


@pytest.fixture
def plant(gpu, monkeypatch, tmp_path):
    def kernel(old, new):
        shutil.copytree(kernels.source_directory(), tmp_path, dirs_exist_ok=True)
        source = tmp_path / "meta_features.cu"
        source.write_text(source.read_text().replace(old, new))
        monkeypatch.setattr(kernels, "source_directory", lambda: tmp_path)
        kernels.clear_caches()

    def during_the_fit(error):
        def fit(self, data, *args, fit=Lda.fit):
            if data.xp is not np and data.n_rows == len(y):
                raise error
            return fit(self, data, *args)

        monkeypatch.setattr(Lda, "fit", fit)

    solve, cuda = gpu.linalg.solve, gpu.cuda
    failures = {
        "no compiler": lambda: kernel("* largest", "* undeclared"),
        "wrong kernel": lambda: kernel("* largest", "* entropy"),
        "wrong solver": lambda: monkeypatch.setattr(gpu.linalg, "solve", lambda *a: solve(*a) / 4),
        "small GPU": lambda: monkeypatch.setattr(cuda.runtime, "memGetInfo", lambda: (9000, 9000)),
        "GPU fills up": lambda: during_the_fit(cuda.memory.OutOfMemoryError(1 << 30, 0)),
        "launch fails": lambda: during_the_fit(cuda.runtime.CUDARuntimeError("launch failure")),
        "other error": lambda: during_the_fit(ValueError("a bad parameter")),
    }
    return lambda name: failures[name]()


def classifier(device):
    return MC3RClassifier(["lda"], max_levels=1, cv=2, device=device, random_state=0)


def assert_falls_back(run, cause, caplog):
    """Check that `run("auto")` warns once and equals `run("cpu")`, and `run("cuda")` raises."""
    with pytest.warns(UserWarning, match=f"(?s)CPU takes over.*{cause}") as caught:
        found = run("auto")
    assert len(caught) == 1 and caught[0].filename == __file__
    assert not [record for record in caplog.records if record.levelno >= logging.WARNING]
    np.testing.assert_array_equal(found, run("cpu"))
    with pytest.raises((RuntimeError, MemoryError), match=f"(?s){cause}"):
        run("cuda")


@pytest.mark.parametrize(
    ("failure", "cause"),
    [
        ("no compiler", "kernel meta_features failed.*undeclared"),
        ("wrong kernel", "kernel meta_features differs"),
        ("wrong solver", "learner 'lda'.*differed"),
        ("small GPU", "GiB of GPU memory"),
        ("GPU fills up", "Out of memory"),
        ("launch fails", "launch failure"),
    ],
)
def test_a_classifier_falls_back_to_the_cpu(plant, caplog, failure, cause):
    plant(failure)
    assert_falls_back(lambda device: classifier(device).fit(X, y).predict_proba(X), cause, caplog)


def test_other_errors_are_not_hidden(plant):
    plant("other error")
    with pytest.raises(LearnerError, match="a bad parameter"):
        classifier("auto").fit(X, y)


def save_and_load(device):
    file = io.BytesIO()
    classifier("cpu").fit(X, y).save(file)
    file.seek(0)
    return load(file, device).predict_proba(X)


def fit_bagging(device):
    model = MarginBaggingClassifier(n_estimators=3, max_rounds=1, device=device, random_state=0)
    return model.fit(X, y).predict_proba(X)


def find_wrong_labels(device):
    return find_mislabeled(
        X, np.r_[y[:9][::-1], y[9:]], voters=["lda"], device=device, random_state=0
    )


def fit_clusterer(device):
    return LocallyWeightedClustering(3, n_members=3, device=device, random_state=0).fit(X).labels_


def combine_clusterings(device):
    return consensus_labels(np.column_stack([y, y, y // 2]), 2, device=device)


@pytest.mark.parametrize(
    "run", [save_and_load, fit_bagging, find_wrong_labels, fit_clusterer, combine_clusterings]
)
def test_other_entry_points_fall_back_to_the_cpu(plant, caplog, run):
    plant("wrong kernel")
    assert_falls_back(run, "kernel meta_features differs", caplog)


def test_a_voter_is_self_tested(plant, caplog):
    plant("wrong solver")
    assert_falls_back(find_wrong_labels, "learner 'lda'", caplog)


def test_device_input_still_gets_device_output(gpu, plant):
    plant("wrong kernel")
    with pytest.warns(UserWarning, match="CPU takes over"):
        model = classifier("auto").fit(gpu.asarray(X), y)
    expected = classifier("cpu").fit(X, y).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(gpu.asarray(X)).get(), expected, atol=1e-6)


def test_ops_and_pickles_raise_rather_than_answer_wrongly(gpu, plant):
    pickled, proba = pickle.dumps(classifier("cuda").fit(X, y)), gpu.full((5, 2, 2), 0.5)
    faults.passed.clear()  # as in a new process
    plant("wrong kernel")
    for run in (lambda: ops.meta_features(proba), lambda: pickle.loads(pickled).predict(X)):
        with pytest.raises(RuntimeError, match=r"meta_features differs.*mc3 doctor"):
            run()
    assert ops.consensus(gpu.zeros((5, 2), np.int32)) == 1


@pytest.mark.filterwarnings("error")
def test_a_working_gpu_is_self_tested_once(gpu):
    launches = []
    for _ in range(2):
        gpu.counters.reset()
        assert classifier("auto").fit(X, y).device_ == "cuda"
        launches.append(gpu.counters.launches["meta_features_f32"])
    assert launches == [1, 0]
