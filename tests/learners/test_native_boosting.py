"""The native boosted trees as a learner: against LightGBM, across devices, and once saved."""

import dataclasses
import pickle

import numpy as np
import pytest
from sklearn.metrics import log_loss

from mc3_gpu import MC3RClassifier, load
from mc3_gpu._device import to_device, to_host
from mc3_gpu._learners import lightgbm_engine
from mc3_gpu._learners.base import TRAINING_LENGTH
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._learners.native.boosted_model import quantile_edges
from mc3_gpu._learners.native.boosting import Boosting
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes
from mc3_gpu.ops import _boosting, _trees
from mc3_gpu.ops._softmax import softmax
from tests.gpu_support import standin
from tests.gpu_support.emulator.build import compiler_is_installed

QUICK = {"max_iter": 6, "learning_rate": 0.4, "max_leaf_nodes": 6}


def table(xp, n_classes, n_rows=600, weighted=False, above=False, n_codes=40):
    """The label depends on a threshold, on whether a value is missing, and on one category."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((n_rows, 4), np.float32)
    X[:, 2] = np.where(
        rng.random(n_rows) < 0.3, min(35, n_codes - 1), rng.integers(n_codes, size=n_rows)
    )
    X[:, 3] = 7
    X[rng.random(X.shape) < [0, 0.3, 0.1, 0]] = np.nan
    effects = np.c_[X[:, 0] > 0.3, np.isnan(X[:, 1]), X[:, 2] == min(35, n_codes - 1)]
    logits = effects @ rng.normal(0, 2, (3, n_classes))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1).astype(np.int32)
    features = Features(to_device(X, xp), to_device(X, xp), (0, 0, n_codes, 0))
    if above:
        features.initial_scores = to_device((logits / 2).astype(np.float32), xp)
    weights = ((1 + 2 * (labels == 0)) / 2).astype(np.float32) if weighted else None
    rows = np.arange(n_rows)
    folds = [Fold(k, rows[rows % 3 != k], rows[rows % 3 == k][: n_rows // 3 - k]) for k in (0, 1)]
    return TrainingSet(features, labels, Classes(n_classes), weights), folds


def fit(learner, data, folds, budget=None, **params):
    return learner.fit(data, folds, [QUICK | params], budget or Budget())[0]


CASES = [
    pytest.param(2, {}, {}, id="two classes"),
    pytest.param(4, {"weighted": True}, {}, id="weights"),
    pytest.param(2, {"above": True}, {"subsample": 0.7}, id="upper level"),
    pytest.param(3, {"above": True}, {"extra_trees": True}, id="random thresholds"),
]


@pytest.mark.parametrize(("n_classes", "kind", "params"), CASES)
def test_held_out_loss_matches_lightgbm(n_classes, kind, params):
    data, folds = table(np, n_classes, 3000, **kind)

    def loss(learner):
        logits = np.concatenate([f.held_out for f in fit(learner, data, folds, **params)])
        rows = np.concatenate([fold.test for fold in folds])
        weights = None if data.weights is None else data.weights[rows]
        return log_loss(data.host_y[rows], softmax(logits.astype(float)), sample_weight=weights)

    assert loss(Boosting()) == pytest.approx(loss(lightgbm_engine.Boosting()), rel=0.02)


@pytest.mark.parametrize(("n_classes", "kind", "params"), CASES)
def test_gpu_and_numpy_grow_the_same_trees_and_predict_alike(cupy, n_classes, kind, params):
    (data, folds), (host, _) = table(cupy, n_classes, **kind), table(np, n_classes, **kind)
    ours, reference = (fit(Boosting(), own, folds, **params) for own in (data, host))
    for fold, found, expected in zip(folds, ours, reference, strict=True):
        assert found.length == expected.length
        np.testing.assert_allclose(to_host(found.held_out), expected.held_out, atol=2e-3)
        on_host = pickle.loads(pickle.dumps(found.model)).predict(host.features.take(fold.test))
        np.testing.assert_allclose(on_host, to_host(found.held_out), atol=1e-5)


@pytest.mark.parametrize("n_codes", [3, 40, 63, 64, 300])
def test_prediction_from_values_repeats_the_scores_from_bins(monkeypatch, n_codes):
    data, folds = table(np, 3, n_codes=n_codes)
    seen, add = [], _trees.TreeGrower.add
    monkeypatch.setattr(_trees.TreeGrower, "add", lambda *a: seen.append(a[2]) or add(*a))
    [found] = fit(Boosting(), data, folds[:1], **{TRAINING_LENGTH: 4})
    rows = np.r_[folds[0].train, folds[0].test]
    assert found.length == 4
    np.testing.assert_allclose(found.model.predict(data.features)[rows], seen[0].T[:600], atol=1e-5)


def test_it_stops_as_early_as_a_check_after_every_fourth_round_would(monkeypatch):
    data, folds = table(np, 2)
    rounds, grow = [], _trees.TreeGrower.grow
    monkeypatch.setattr(_trees.TreeGrower, "grow", lambda *a: rounds.append(1) or grow(*a))
    [found, _] = fit(Boosting(), data, folds, max_iter=1000)
    assert 4 <= found.length < len(rounds) <= found.length + 16
    rounds.clear()
    fit(Boosting(), data, folds, Budget(soft_deadline=0), max_iter=1000, learning_rate=0.001)
    assert len(rounds) == 16


def test_the_squared_errors_derivatives_are_right_on_average(cupy):
    def row(value, dtype=np.float32):
        return cupy.full((1, 4000), value, dtype)

    sizes, loss = cupy.asarray([[3000, 4000]], np.int32), _boosting.BoostingLoss.SQUARED_ERROR
    objective = _boosting.Objective(loss, row(2), row(0.5), sizes, 3.0, 2.5, 1.0)
    packed, losses = row(0, np.int32), cupy.zeros(4, np.int64)
    objective.differentiate(row(0.5), packed, row(0, np.uint8), 0, losses)
    packed = to_host(packed)[0, :3000]
    assert (packed >> 16).mean() == pytest.approx(-1.5 * 0.5 * 3, abs=0.03)
    assert (packed & 0xFFFF).mean() == pytest.approx(0.5 * 2.5, abs=0.03)
    np.testing.assert_allclose(to_host(losses) / _boosting.LOSS_UNITS, 1000 * 0.5 * 1.5**2)


def test_a_common_value_leaves_the_other_bins_to_the_rest():
    values = np.r_[np.zeros(9000), np.arange(1, 901), np.nan].astype(np.float32)
    counts = np.bincount(np.searchsorted(quantile_edges(values, 10), values[:-1]))
    assert counts.tolist() == [9000] + [100] * 9


@pytest.mark.parametrize(("field", "value"), [(0, 4 * 4), (0, -4), (2, 0), (3, 99), (2, -999)])
def test_damaged_trees_are_refused(field, value):
    model = fit(Boosting(), *table(np, 2))[0].model
    splits = model.splits.copy()
    splits[0, field] = value
    with pytest.raises(ValueError, match="do not fit together"):
        dataclasses.replace(model, splits=splits)


@pytest.mark.parametrize(
    ("engine", "device", "point", "expected"),
    [
        ("auto", "cuda", {}, "native"),
        ("native", "cuda", {"extra_trees": True, "max_leaf_nodes": 256}, "native"),
        ("auto", "cuda", {"max_leaf_nodes": None}, "lightgbm"),
        ("auto", "cuda", {"monotonic_cst": (1,)}, "lightgbm"),
        ("sklearn", "cuda", {}, "lightgbm"),
        ("native", "cpu", {}, "lightgbm"),
    ],
)
def test_which_engine_boosts(cupy, engine, device, point, expected):
    assert resolve_learner("boosting", engine, device, [point]).engine == expected


@pytest.mark.skipif(not compiler_is_installed(), reason="Emulating the kernels needs g++.")
def test_lightgbm_takes_over_from_a_kernel_that_fails_its_check(monkeypatch, caplog):
    monkeypatch.setattr(_trees._Launcher, "add", lambda *_: None)
    with standin.installed():
        assert resolve_learner("boosting", "auto", "cuda").engine == "lightgbm"
    assert "the kernel trees differs" in caplog.text


def test_a_refitted_model_is_saved_and_opens_on_either_device(cupy, tmp_path):
    data, _ = table(np, 3, 240)
    X, tune = data.features.raw, {"boosting": {key: [value] for key, value in QUICK.items()}}
    model = MC3RClassifier(["boosting"], tune=tune, cv=2, max_levels=1, refit=True, device="cuda")
    expected = model.fit(X, data.host_y).predict_proba(X)
    assert model.leaderboard()["engine"][0] == "native"
    model.save(tmp_path / "model.mc3")
    for device in ("cpu", "cuda"):
        found = load(tmp_path / "model.mc3", device=device).predict_proba(X)
        np.testing.assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("learner", [Boosting, lightgbm_engine.Boosting])
def test_boosting_needs_a_round(learner):
    with pytest.raises(ValueError, match="max_iter=0 must"):
        fit(learner(), *table(np, 2), max_iter=0)
