"""Which learners are offered, and what is said about the others."""

import logging
import pickle
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest

from mc3_gpu._learners import cuml_engine
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._learners.cuml_engine import Absent, cuml_problem, find_learner, kmeans_labels, library
from tests.gpu_support import cuml_estimators, cuml_standin
from tests.learners.cuml.samples import CUML_NAMES, first_fit, table, training_set


def test_every_learner_passes_its_self_test_and_pickles(cupy, cuml):
    data = training_set(cupy, *table())
    for name in CUML_NAMES:
        assert cuml_engine.learner_problem(name) is None
        learner = pickle.loads(pickle.dumps(resolve_learner(name, "cuml", "cuda")))
        assert (learner.name, learner.engine, learner.on_host) == (name, "cuml", False)
        assert first_fit(learner, data).held_out.shape == (150, 3)


def test_sgd_runs_only_when_asked_and_lda_never(cuml):
    assert find_learner("sgd", requested=False) is None
    assert find_learner("logistic", requested=False).engine == "cuml"
    assert resolve_learner("lda", "cuml", "cuda").engine == "native"


def test_a_parameter_that_cuml_lacks_takes_another_engine(cuml):
    assert resolve_learner("forest", "cuml", "cuda", [{"ccp_alpha": 0.1}]).engine == "sklearn"


def test_the_self_test_runs_once(cuml_standin):
    find_learner("logistic", requested=True)
    cuml_standin.uses.clear()
    assert find_learner("logistic", requested=True) is not None
    assert not cuml_standin.uses


def _crash(self):
    raise RuntimeError("no kernel image")


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (_crash, "no kernel image"),
        (lambda self: np.negative(self.coef_, out=self.coef_), "labels matched"),
        (lambda self: np.multiply(self.coef_, 1.2, out=self.coef_), "differed"),
        (lambda self: self.coef_.fill(np.nan), "finite"),
    ],
)
def test_a_faulty_learner_is_not_offered(standin, monkeypatch, caplog, fault, message):
    def fit(self, *args, **kwargs):
        cuml_estimators._Linear.fit(self, *args, **kwargs)
        fault(self)

    monkeypatch.setattr(cuml_estimators.LogisticRegression, "fit", fit)
    with cuml_standin.installed("26.10"):
        assert resolve_learner("logistic", "auto", "cuda").engine == "native"
        assert resolve_learner("svm", "auto", "cuda").engine == "cuml"
    [record] = caplog.records
    assert record.levelno == logging.WARNING and message in record.getMessage()


def test_trees_that_would_be_saved_wrongly_are_not_offered(cuml_standin, monkeypatch):
    treelite = pytest.importorskip("treelite")

    def as_treelite(self):
        self._reference.estimators_ = self._reference.estimators_[:5]
        self._reference.n_estimators = 5
        return treelite.sklearn.import_model(self._reference)

    monkeypatch.setattr(cuml_estimators.RandomForestClassifier, "as_treelite", as_treelite)
    assert "saved model" in cuml_engine.learner_problem("forest")


def test_asking_for_a_missing_cuml_warns_once(standin):
    assert find_learner("logistic", requested=False) is None
    with pytest.warns(UserWarning, match="cuML is not installed.*cuda12") as caught:
        assert [find_learner(name, requested=True) for name in CUML_NAMES] == [None] * len(
            CUML_NAMES
        )
    assert len(caught) == 1


def test_a_p100_never_touches_cuml(standin, cuml_standin, monkeypatch):
    monkeypatch.setattr(standin.cuda.Device, "compute_capability", "60")
    assert find_learner("forest", requested=False) is None
    assert isinstance(cuml_problem(), Absent) and "6.0" in cuml_problem()
    assert not cuml_standin.uses


def test_an_old_cuml_is_refused(standin):
    with cuml_standin.installed("25.02"):
        assert "25.02 is older" in cuml_problem()


def test_a_cuml_that_imports_but_cannot_fit_is_a_fault(cuml_standin, monkeypatch):
    monkeypatch.setattr(cuml_estimators.KMeans, "fit", lambda self, X: _crash(self))
    assert "no kernel image" in cuml_problem() and not isinstance(cuml_problem(), Absent)


def test_importing_cuml_leaves_cupys_allocator_alone(standin, monkeypatch, tmp_path):
    (tmp_path / "cuml.py").write_text(
        "import cupy\ncupy.cuda.set_allocator('rmm')\n__version__ = '26.10.00'"
    )
    monkeypatch.syspath_prepend(tmp_path)
    before = standin.cuda.get_allocator()
    monkeypatch.delitem(sys.modules, "cuml")
    assert library.cuml_version() == (26, 10)
    assert standin.cuda.get_allocator() is before


@pytest.mark.parametrize(("pooled", "released"), [(1 << 20, False), (1 << 40, True)])
def test_a_large_idle_pool_is_released_for_cuml(
    standin, cuml_standin, monkeypatch, pooled, released
):
    pool = mock.Mock(free_bytes=lambda: pooled)
    monkeypatch.setattr(standin, "get_default_memory_pool", lambda: pool)
    first_fit(cuml_engine.LEARNERS["logistic"](), training_set(standin, *table()))
    assert pool.free_all_blocks.called == released


def test_kmeans_labels(cupy, cuml):
    X, y = table(shift=30)
    labels = kmeans_labels(cupy.asarray(X.astype(np.float64))[:, :4], np.int64(3), np.uint32(5))
    assert isinstance(labels, cupy.ndarray) and labels.dtype == np.int32
    assert len(set(zip(labels.get(), y, strict=True))) == len(set(labels.get())) == 3


def test_importing_the_engine_imports_no_gpu_library():
    code = (
        "import sys, mc3_gpu._learners.cuml_engine\n"
        "print([name for name in ('cupy', 'cuml', 'xgboost', 'treelite') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_cuml_works_on_the_default_stream_after_the_users(standin, cuml_standin):
    with standin.cuda.Stream(non_blocking=True):
        before = standin.ones(3) * 2
        with library.cuml_context():
            assert standin.cuda.get_current_stream().ptr == 0
            inside = before * 2
        assert (inside * 2).tolist() == [8, 8, 8]
    assert standin.counters.races == 0
