"""`threshold_`, `recalibrate` and `predict_set`."""

import math
import pickle
from pathlib import Path

import numpy as np
import pytest
from sklearn.metrics import log_loss

from mc3_gpu import load
from tests.after_fit.saving.make_fixture import table
from tests.helpers import blobs, quick, reloaded


def draw(n, prevalence=0.5, seed=0):
    """Rows, labels, and the true probability of class 1."""
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < prevalence).astype(int)
    X = rng.normal(size=(n, 2)) + 1.5 * y[:, None] * [1, 0]
    return X, y, 1 / (1 + (1 - prevalence) / prevalence * np.exp(1.125 - 1.5 * X[:, 0]))


@pytest.fixture(scope="module")
def models():
    X, y, _ = draw(1500)
    model = quick(["lda"]).fit(X, y)
    return {"ensemble": model, "student": model.distill(X[:300], n_rows=8000)}


@pytest.fixture(params=["ensemble", "student"])
def model(request, models):
    return reloaded(models[request.param])


def test_an_assigned_threshold_moves_predict_and_is_kept(model):
    X, y, _ = draw(300, seed=1)
    model.threshold_ = 0.2
    for kept in (model, reloaded(model), pickle.loads(pickle.dumps(model)).recalibrate(X, y)):
        assert kept.threshold_ == 0.2
        np.testing.assert_array_equal(kept.predict(X), kept.predict_proba(X)[:, 1] > 0.2)
    for wrong in (20, np.nan, "0.2", None):
        with pytest.raises(ValueError, match="not a probability"):
            model.threshold_ = wrong
    assert model.threshold_ == 0.2


def test_a_threshold_needs_two_classes():
    with pytest.raises(ValueError, match="needs two classes"):
        quick(["lda"]).fit(*blobs(60)).threshold_ = 0.2


def test_recalibration_finds_the_true_probabilities_after_the_class_frequencies_change(model):
    (X, y, _), (new, y_new, best) = draw(500, 0.1, seed=1), draw(8000, 0.1, seed=2)
    before = model.predict_proba(new)
    assert log_loss(y_new, before) > 1.4 * log_loss(y_new, best)
    recalibrated = reloaded(model.recalibrate(X, y))
    assert log_loss(y_new, recalibrated.predict_proba(new)) < 1.02 * log_loss(y_new, best)
    assert recalibrated.predict_set(new)[np.arange(8000), y_new].mean() == pytest.approx(
        0.9, abs=0.035
    )
    back = recalibrated.recalibrate(*draw(500, seed=3)[:2]).predict_proba(new)
    assert np.abs(back - before).mean() < 0.015


def test_weights_and_class_weights_count():
    (X, y, _), (new, y_new, _) = draw(600), draw(600, 0.2, seed=1)
    weighted = quick(["lda"]).fit(*draw(600, seed=2)[:2]).recalibrate(X, y, np.where(y, 1, 4))
    weighted = weighted.predict_proba(new)
    assert weighted[:, 1].mean() == pytest.approx(0.2, abs=0.04)
    balanced = quick(["lda"], class_weight="balanced").fit(X, y).recalibrate(new, y_new)
    assert balanced.predict_proba(X)[:, 1].mean() == pytest.approx(0.5, abs=0.04)


def test_the_decision_rule_is_refitted():
    model = quick(["lda"], scoring="balanced_accuracy", decision="scoring").fit(*draw(300)[:2])
    assert model.recalibrate(*draw(600, 0.1)[:2]).threshold_ == pytest.approx(0.1, abs=0.05)


def test_wrong_use_leaves_the_model_as_it_was(model):
    X, y, _ = draw(50)
    before = model.predict_proba(X)
    for call, message in [
        (lambda: model.recalibrate(X, y + 1), "holds 2"),
        (lambda: model.recalibrate(X, 0 * y), "only the class 0"),
        (lambda: model.recalibrate(X[:4], y[:4]), "needs 10 rows"),
        (lambda: model.recalibrate(X[:, :1], y), "expecting 2 features"),
        (lambda: model.predict_set(X, 90), "not a fraction"),
        (lambda: model.predict_set(X, 0.9999), "needs 9,999 held-out rows"),
        (lambda: model.predict_set(X, 0.999, by_class=True), "rows of class 0"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()
    np.testing.assert_array_equal(model.predict_proba(X), before)


@pytest.mark.parametrize("coverage", [0.8, 0.9, 0.95])
def test_sets_follow_the_plain_formula(coverage):
    X, y = blobs(599)
    model = quick(["lda"]).fit(X[:199], y[:199])

    def cut(scores):
        return np.sort(scores)[::-1][math.ceil(round((len(scores) + 1) * coverage, 6)) - 1]

    for recent in (False, True):
        held, labels = model.oof_proba_, y[:199]
        if recent:
            held, labels = model.recalibrate(X[400:], y[400:]).predict_proba(X[400:]), y[400:]
        own, proba, loaded = held[np.arange(199), labels], model.predict_proba(X), reloaded(model)
        np.testing.assert_array_equal(loaded.predict_set(X, coverage), proba >= cut(own))
        cuts = [cut(own[labels == k]) for k in range(3)]
        np.testing.assert_array_equal(loaded.predict_set(X, coverage, True), proba >= cuts)


def test_a_student_covers_each_class_by_its_ensembles_scores(models):
    X, y, _ = draw(6000, seed=1)
    sets = reloaded(models["student"]).predict_set(X, 0.8, by_class=True)
    assert [sets[y == k, k].mean() for k in (0, 1)] == pytest.approx([0.8, 0.8], abs=0.04)


@pytest.mark.slow
def test_sets_of_a_dask_table(models):
    dask = pytest.importorskip("dask.dataframe")
    X, model = draw(40)[0], models["ensemble"]
    array = pytest.importorskip("dask.array").from_array(X, 20)
    for lazy in (array, dask.from_dask_array(array)):
        np.testing.assert_array_equal(model.predict_set(lazy).compute(), model.predict_set(X))


@pytest.mark.filterwarnings("ignore:y has no rows")
def test_a_file_of_the_first_release_gets_sets_by_recalibration():
    model, (X, y) = (
        load(Path(__file__).parents[1] / "after_fit/saving/fixtures/v1-frequency.mc3"),
        table(),
    )
    with pytest.raises(ValueError, match="Refit it, or recalibrate"):
        model.predict_set(X)
    sets = reloaded(model.recalibrate(X, y)).predict_set(X)
    assert sets[np.arange(90), np.searchsorted(model.classes_, y)].mean() >= 0.9
