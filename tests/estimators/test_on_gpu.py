"""Whole fits with device="cuda": on a GPU if there is one, and otherwise on the stand-in."""

import gc
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss
from sklearn.model_selection import TimeSeriesSplit

from mc3_gpu import MC3RClassifier, MC3SClassifier, load
from mc3_gpu._device import gpu_problem, memory
from mc3_gpu._learners import catalogue, native, trees
from mc3_gpu._learners.catalogue import BUILT_IN
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.presets.presets import Candidate
from mc3_gpu._method.views import key_search
from mc3_gpu._method.views.derived import DerivedView
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes
from tests.helpers import QUICK, blobs

NATIVE = [cls.name for cls in catalogue.NATIVE]
ON_GPU = {"device": "cuda", "engine": "native", "cv": 3, "random_state": 0}
BRIEF = {"mlp": {"max_iter": [1], "hidden_layer_sizes": [8]}, "kernel": {"n_components": [20]}}


@pytest.mark.parametrize("n_classes", [2, 3])
@pytest.mark.slow
def test_every_native_learner_matches_the_cpu(cupy, n_classes):
    X, y = blobs(300, n_classes)
    X[::9, 1] = np.nan
    model = MC3RClassifier(NATIVE, max_levels=1, combiner="vote", **ON_GPU)
    on_gpu = model.fit(X, y, 1.0 + y).leaderboard()
    assert (on_gpu["device"] == "cuda").all()
    on_cpu = model.set_params(device="cpu").fit(X, y, 1.0 + y).leaderboard()
    np.testing.assert_allclose(on_gpu["log_loss"], on_cpu["log_loss"], rtol=0.03)


@pytest.mark.parametrize(
    "params",
    [
        {"combiner": "auto", "class_weight": "balanced"},
        {
            "combiner": "fwlc_paper",
            "selection": "greedy",
            "diversity": "nmi",
            "scoring": "f1_macro",
        },
        {"protocol": "halves", "tuning_cv": 2, "selection": "greedy"},
        {
            "cv": TimeSeriesSplit(3),
            "learners": ["lda", "tree", "boosting", "mlp"],
            "tune": {"boosting": {"max_iter": [12], "max_leaf_nodes": [8]}},
        },
    ],
)
@pytest.mark.slow
def test_device_input_gets_device_output(cupy, monkeypatch, params):
    X, y = blobs(300)
    model = MC3SClassifier(**({"learners": QUICK} | ON_GPU | params))
    X_gpu = cupy.asarray(X)
    model.fit(X_gpu, cupy.asarray(y + 5))
    outputs = [model.predict(X_gpu), model.disagreement(X_gpu), model.oof_proba_]
    assert all(
        isinstance(a, cupy.ndarray) for a in [*outputs, *model.learner_proba(X_gpu).values()]
    )
    assert np.array_equal(outputs[0].get(), model.predict(X))
    if params.get("combiner") != "fwlc_paper":
        monkeypatch.setitem(BUILT_IN, "boosting", native.Boosting)  # LightGBM bins otherwise
        on_cpu = MC3SClassifier(**(model.get_params() | {"device": "cpu"})).fit(X, y)
        expected = log_loss(y, on_cpu.predict_proba(X))
        assert log_loss(y, model.predict_proba(X)) == pytest.approx(expected, rel=0.1)


def test_derived_columns_match_the_cpu_s(cupy, monkeypatch):
    rng = np.random.default_rng(0)
    a, difference, shop = (
        30 * rng.normal(size=900),
        rng.normal(size=900),
        rng.integers(40, size=900),
    )
    y = difference + 2 * (shop % 2) + rng.normal(0, 0.3, 900) > 1
    X = pd.DataFrame({"a": a, "b": a + difference, "shop": [f"shop {i}" for i in shop]})
    X.loc[::20, "b"] = np.nan
    tune = {"mlp": {"max_iter": [2]}, "boosting": {"max_iter": [8]}}
    on_gpu, on_cpu = (
        MC3RClassifier.preset("fast", tune=tune, **ON_GPU | {"device": d}) for d in ("cuda", "cpu")
    )
    derived = on_gpu.fit(X, y).leaderboard().set_index("learner")["derived"]["logistic"]
    assert "shop" in derived and ("a - b" in derived or "b - a" in derived)
    # A CPU boosts with LightGBM, which bins otherwise, so it is given the GPU's reference.
    monkeypatch.setitem(BUILT_IN, "boosting", native.Boosting)
    expected = on_cpu.fit(X, y).learner_proba(X)
    for key, proba in on_gpu.learner_proba(X).items():
        assert np.abs(proba - expected[key]).mean() < 5e-3, key


@pytest.mark.parametrize(("extra", "returns"), [([], False), (["tree"], True)])
@pytest.mark.slow
def test_rows_return_to_the_host_only_for_a_learner_that_runs_there(
    standin, monkeypatch, extra, returns
):
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.profile.MAX_ROWS", 100)
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.drift.MAX_ROWS", 100)
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.seen_rows.MAX_ROWS", 100)
    monkeypatch.setattr("mc3_gpu._method.crossfit.blending.MAX_BLEND_ROWS", 100)
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.background.CANDIDATES", 100)
    monkeypatch.setattr("mc3_gpu._target.logit_blend.MAX_HOST_CELLS", 0)
    X, y = blobs(450)
    X = standin.asarray(X)
    model = MC3RClassifier(NATIVE + extra, tune=BRIEF, tol=0, selection="greedy", **ON_GPU)
    standin.counters.reset()
    model.fit(X, y).predict_proba(X)
    longest = max(max(shape, default=1) for shape in standin.counters.downloads)
    assert (longest >= 450 // 3) == returns
    assert model.n_levels_ == 3
    assert len(standin.counters.launches) >= 2


def test_the_table_is_uploaded_once(standin):
    X, y = blobs(450)
    MC3SClassifier(QUICK, **ON_GPU).fit(X, y)
    assert sum(shape[:1] == (450,) and len(shape) == 2 for shape in standin.counters.uploads) == 1


@pytest.mark.slow
def test_train_on_a_gpu_and_serve_on_either_device(cupy, tmp_path):
    X, y = blobs(200)
    model = MC3SClassifier(NATIVE, combiner="fwlc", tune=BRIEF, **ON_GPU).fit(X, y)
    model.save(tmp_path / "model.mc3")
    copies = [load(tmp_path / "model.mc3", device) for device in ("cpu", "cuda")]
    assert [copy.device_ for copy in copies] == ["cpu", "cuda"]
    for copy in [*copies, pickle.loads(pickle.dumps(model))]:
        np.testing.assert_allclose(copy.predict_proba(X), model.predict_proba(X), atol=1e-4)


def test_auto_uses_the_gpu_for_large_tables_only(cupy):
    model = MC3RClassifier(["lda"], max_levels=1)
    assert model.fit(*blobs(150)).device_ == "cpu"
    assert model.fit(*blobs(15_000)).device_ == "cuda"


def test_auto_falls_back_from_a_broken_gpu_and_says_why(standin, monkeypatch, caplog):
    def broken(*_):
        raise RuntimeError("no kernel image")

    monkeypatch.setattr(standin, "arange", broken)
    gpu_problem.cache_clear()
    X, y = blobs(15_000)
    with caplog.at_level(logging.WARNING, "mc3_gpu"):
        assert MC3RClassifier(["lda"], max_levels=1).fit(X, y).device_ == "cpu"
    assert "no kernel image" in caplog.text
    with pytest.raises(RuntimeError, match=r"no kernel image.*nvidia-smi"):
        MC3RClassifier(device="cuda").fit(X, y)


def test_running_out_of_memory_retries_with_smaller_chunks(standin, monkeypatch, caplog):
    X, y = blobs(15_000)
    X = X[:, :2]
    caplog.set_level(logging.INFO, "mc3_gpu")
    model = MC3RClassifier(["kernel"], tune=False, max_levels=1, **ON_GPU)
    monkeypatch.setattr("mc3_gpu._learners.native.basis_expansion.MAX_KERNEL_ROWS", 400)
    expected = model.fit(X, y).oof_proba_
    # As if another program took the memory after the chunks were sized.
    monkeypatch.setattr(memory, "free_bytes", lambda xp: 1 << 40)
    standin.counters.memory_limit = standin.counters.peak_bytes * 9 // 10
    # Other chunks round the solver's float32 sums otherwise.
    np.testing.assert_allclose(model.fit(X, y).oof_proba_, expected, atol=2e-4)
    assert "retrying with chunks" in caplog.text


@pytest.mark.slow
def test_thirty_fits_leak_nothing(standin):
    X, y = blobs(90)
    model = MC3SClassifier(["lda", "knn"], tune=False, **ON_GPU)
    gc.collect()
    gc.disable()  # memory must come back at once, not when a cycle is next collected
    try:
        held = [model.fit(X, y) and standin.counters.live_bytes for _ in range(30)]
    finally:
        gc.enable()
    assert held[-1] == held[0]


@pytest.mark.parametrize("saved", [False, True])
@pytest.mark.parametrize("learner", ["boosting", "tree"])
def test_host_trees_predict_on_all_threads(cupy, monkeypatch, tmp_path, learner, saved):
    X, y = blobs(300)
    model = MC3RClassifier([learner], max_levels=1, n_jobs=1, **ON_GPU | {"engine": "sklearn"})
    model.fit(X, y)
    if saved:
        model.save(tmp_path / "model.mc3")
        model = load(tmp_path / "model.mc3", "cuda")
    monkeypatch.setattr(trees, "ROWS_PER_THREAD", 50)
    monkeypatch.setattr(trees, "ThreadPoolExecutor", pool := mock.Mock(wraps=ThreadPoolExecutor))
    expected = model.predict_proba(X)
    assert not pool.called
    np.testing.assert_array_equal(model.set_params(n_jobs=4).predict_proba(X), expected)
    assert pool.call_args_list == [mock.call(4)] * 3


def test_a_fit_inside_the_users_stream_does_not_race(standin):
    X, y = blobs(300)
    model = MC3RClassifier(["lda", "tree", "boosting"], max_levels=2, n_jobs=2, **ON_GPU)
    model.set_params(tune={"boosting": {"max_iter": [4]}})
    standin.cuda.Stream.null.synchronize()
    with standin.cuda.Stream(non_blocking=True) as own:
        model.fit(standin.asarray(X) * 2, y).predict_proba(X)
        assert standin.cuda.get_current_stream() is own and standin.counters.races == 0
        standin.ones(3) * 2
    standin.ones(3) * 2
    assert standin.counters.races > 0


@pytest.mark.parametrize(("gib", "derived", "batches"), [(16, 0, 5), (80, 20, 1), (80, 30, 5)])
def test_folds_train_together_as_far_as_the_gpus_memory_allows(
    standin, monkeypatch, gib, derived, batches
):
    standin.counters.memory_limit, n = gib << 30, 5_000_000
    table = standin.broadcast_to(standin.zeros(1, np.float32), (n, 18))
    data = TrainingSet(Features(table, table, (0,) * 18), np.broadcast_to(0, n), Classes(2))
    folds = [Fold(k, range(n - n // 5), range(n // 5)) for k in range(5)]
    wider = Features(standin.broadcast_to(table[:, :1], (n, 18 + derived)), table, ())
    monkeypatch.setattr(DerivedView, "fit", lambda *_: [(None, wider)])
    candidate = Candidate("mlp", native.Mlp(), [{}], DerivedView())
    assert len(Inputs(data, folds, None).group_folds(candidate, folds)) == batches


def test_the_gpu_scores_pairs_of_columns_as_the_host_does(cupy):
    rng = np.random.default_rng(0)
    codes = {column: rng.integers(size, size=500) for column, size in ((4, 3), (1, 40), (7, 300))}
    errors = (rng.normal(size=(2, 500)) + codes[1] % 2).astype(np.float32)
    groups = [(1,), (4, 1), (1, 7)]
    joint = [codes[1], codes[4] * 40 + codes[1], codes[1] * 300 + codes[7]]
    expected = [key_search.score_key(own, errors, None) for own in joint]
    found = key_search.score_keys_on_gpu(codes, groups, errors, cupy)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
