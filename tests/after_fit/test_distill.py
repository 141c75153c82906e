"""A distilled model against the ensemble that it imitates."""

import pickle
import unicodedata
import warnings

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from mc3_gpu import DistilledClassifier, load, plot
from tests.after_fit.saving.make_fixture import table
from tests.after_fit.saving.test_store import FIXTURES
from tests.helpers import base_table, customers, quick, reloaded


@pytest.fixture(scope="module")
def clf():
    params = {"scoring": "recall_macro", "decision": "scoring"}
    return quick(["logistic", "boosting"], **params).fit(*customers())


@pytest.fixture(scope="module")
def small(clf):
    return clf.distill(customers()[0], n_rows=4000)


def distance(one, other, X):
    return np.abs(one.predict_proba(X) - other.predict_proba(X)).sum(axis=1).mean() / 2


def test_the_student_predicts_new_rows_as_the_ensemble_does(clf, small):
    X, y = customers(1000, seed=1)
    assert distance(clf, small, X) < 0.02
    assert log_loss(y, small.predict_proba(X)) < 1.03 * log_loss(y, clf.predict_proba(X))
    assert small.threshold_ == clf.threshold_ != 0.5
    predicted = np.where(small.predict_proba(X)[:, 1] > clf.threshold_, "left", "kept")
    np.testing.assert_array_equal(small.predict(X), predicted)
    one = small.predict_proba(X.iloc[7].to_dict())
    np.testing.assert_allclose(one[0], small.predict_proba(X)[7], atol=1e-5)


def test_the_report_holds_what_a_user_would_measure(clf, small, tmp_path):
    X, _ = customers()
    ensemble, student = (small.report_.loc[name] for name in ("ensemble", "student"))
    assert student["agreement"] == np.mean(small.predict(X) == clf.predict(X))
    assert student["distance"] == pytest.approx(distance(clf, small, X), rel=1e-3)
    for model, line in ((clf, ensemble), (small, student)):
        model.save(tmp_path / "model.mc3")
        assert line["kilobytes"] == pytest.approx(
            (tmp_path / "model.mc3").stat().st_size / 1e3, 0.02
        )


def test_a_saved_student_is_whole_and_needs_no_trust(clf, small):
    X, y = customers(200, seed=1)
    for restored in (reloaded(small), pickle.loads(pickle.dumps(small))):
        assert type(restored) is DistilledClassifier and restored.report_.equals(small.report_)
        np.testing.assert_array_equal(restored.predict_proba(X), small.predict_proba(X))
        np.testing.assert_array_equal(restored.predict(X), small.predict(X))
        assert restored.drift(X).equals(clf.drift(X))
        assert set(restored.importances(X, y)["column"][:2]) == {"contract", "tenure"}
    with pytest.warns(UserWarning, match="'contract' has unseen categories"):
        small.predict(X.assign(contract="weekly"))


@pytest.mark.slow
def test_skops_has_one_name_to_trust(small):
    skops, (X, _) = pytest.importorskip("skops.io"), customers(20, seed=1)
    restored = skops.loads(skops.dumps(small), trusted=["mc3_gpu.DistilledClassifier"])
    np.testing.assert_array_equal(restored.predict_proba(X), small.predict_proba(X))


def test_a_student_does_not_inherit_its_teachers_overfitting():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(2400, 6)), rng.integers(2, size=2400)
    X[:, 0] += y
    clf = quick(["forest"], tune={"forest": {"min_samples_leaf": [1], "n_estimators": [20]}})
    small = clf.fit(X[:400], y[:400]).distill(X[:400], n_rows=4000)
    assert clf.score(X[:400], y[:400]) > clf.score(X[400:], y[400:]) + 0.15
    losses = [log_loss(y[400:], model.predict_proba(X[400:])) for model in (small, clf)]
    assert losses[0] < 1.02 * losses[1]


@pytest.mark.parametrize("text", [True, False])
def test_words_and_high_cardinality_columns_reach_the_student(text):
    rng = np.random.default_rng(0)
    shop, word = rng.integers(80, size=1600), rng.integers(300, size=(1600, 6))
    y = (shop % 2 + (word < 30).any(axis=1)).astype(int)
    remarks = [" ".join(f"w{chr(97 + k % 26)}{chr(97 + k // 26)}" for k in row) for row in word]
    X = pd.DataFrame({"shop": [f"s{k}" for k in shop], "remark": remarks})
    if not text:
        X["remark"] = [f"r{k}" for k in word[:, 0] // 3]
        y = shop % 2 + word[:, 0] // 3 % 2
    clf = quick(["sparse", "logistic"]).fit(X[:1200], y[:1200])
    small = reloaded(clf.distill(X[:1200], n_rows=3000))
    assert small.score(X[1200:], y[1200:]) > max(0.7, clf.score(X[1200:], y[1200:]) - 0.05)


@pytest.mark.slow
def test_a_learner_of_the_users_leaves_no_pickle_behind():
    X, y = customers(300)
    own = make_column_transformer((OneHotEncoder(), ["contract"]), ("passthrough", ["tenure"]))
    clf = quick([("own", make_pipeline(own, LogisticRegression()), "table")]).fit(X, y)
    small = reloaded(clf.distill(X, n_rows=3000))
    assert distance(clf, small, X) < 0.04
    pytest.importorskip("shap")
    explanation = small.explain(X[:2])
    total = explanation.values.sum(axis=1) + explanation.base_values
    np.testing.assert_allclose(total, small.predict_proba(X[:2]), atol=1e-5)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_matrices_and_the_same_seed(form):
    X, y = base_table(90)
    X = form(np.column_stack([X, np.ones(90)]))
    clf = quick().fit(X, y)
    small = clf.distill(X, n_rows=2000)
    assert distance(clf, small, X) < 0.03
    assert distance(small, clf.distill(X, n_rows=2000), X) == 0


@pytest.mark.parametrize("name", ["v1-constant", "v1-frequency"])
def test_a_model_of_the_first_release(name):
    clf, (X, _) = load(next(path for path in FIXTURES if path.stem == name)), table()
    assert distance(clf, clf.distill(X, n_rows=2000), X) < 0.05


@pytest.mark.parametrize("n_rows", [200, 1000])
def test_a_student_learns_from_few_rows(n_rows):
    X = np.random.default_rng(0).normal(size=(300, 3))
    clf = quick().fit(X, X[:, 0] > 0)
    small = clf.distill(X, n_rows=n_rows, random_state=0)
    assert (small.predict(X) == (X[:, 0] > 0)).mean() > 0.9


def test_a_table_without_a_useful_column():
    X, y = np.ones((40, 2)), np.arange(40) % 4 == 0
    clf = quick().fit(X, y)
    np.testing.assert_allclose(clf.distill(X, n_rows=500).predict_proba(X)[:, 1], 0.25, atol=0.02)


@pytest.mark.slow
def test_a_student_predicts_the_same_on_a_gpu(small, cupy):
    X, y = base_table(90)
    rows, _ = customers(30, seed=1)
    on_gpu = reloaded(small, device="cuda")
    np.testing.assert_allclose(on_gpu.predict_proba(rows), small.predict_proba(rows), atol=1e-4)
    clf = quick(device="cuda", engine="native").fit(cupy.asarray(X), y)
    proba = clf.distill(cupy.asarray(X), n_rows=2000).predict_proba(cupy.asarray(X))
    assert np.abs(proba.get() - clf.predict_proba(X)).mean() < 0.02


def test_plots_say_what_a_student_lacks(small):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    X, y = customers(100, seed=1)
    assert plot.thresholds(small, y, X=X, ax=figure.subplots()).lines[-1].get_xdata()[0] < 0.5
    with pytest.raises(ValueError, match="Pass rows as X"):
        plot.calibration(small, y)
    with pytest.raises(TypeError, match="ensemble's learners"):
        plot.levels(small)


def test_bad_arguments_get_clear_errors(clf, small):
    X, y = customers(30)
    with pytest.raises(ValueError, match="at least 20 typical rows, and X has 5"):
        clf.distill(X[:5])
    with pytest.raises(ValueError, match=r"missing columns.*'tenure'"):
        clf.distill(X.drop(columns="tenure"))
    with pytest.raises(ValueError, match="n_rows=0"):
        clf.distill(X, n_rows=0)
    with pytest.raises(TypeError, match="call its distill"):
        small.fit(X, y)


@pytest.fixture(scope="module")
def with_rare_rows():
    """A model, its table, and three kinds of rare row that are always of the second class."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"x": rng.normal(size=1500), "pay": rng.normal(size=1500)})
    X["plan"], X["vip"] = rng.choice(["a", "b", "c"], 1500), False
    kinds = [np.arange(1500) % 25 == k for k in range(3)]
    X.loc[kinds[0], "pay"], X.loc[kinds[1], "plan"], X.loc[kinds[2], "vip"] = np.nan, "z", True
    odd = np.any(kinds, axis=0)
    with warnings.catch_warnings(action="ignore"):
        return quick().fit(X, (X["x"] + rng.normal(size=1500) / 2 > 1) | odd), X[~odd], X, kinds


@pytest.mark.filterwarnings("ignore:X differs")
def test_the_student_learns_values_unseen_in_its_rows(with_rare_rows):
    clf, ordinary, X, kinds = with_rare_rows
    small = clf.distill(ordinary[:300], n_rows=4000)
    for rows in kinds:
        assert np.mean(small.predict(X[rows]) == clf.predict(X[rows])) > 0.9


def test_a_student_that_failed_to_learn_unseen_values_is_refused(with_rare_rows, monkeypatch):
    clf, ordinary, X, _ = with_rare_rows
    monkeypatch.setattr(
        "mc3_gpu._after_fit.distill.augmentation.UnseenValues.insert_for_distillation",
        lambda self, rows, _: rows,
    )
    with pytest.raises(ValueError, match=r"X lacks values.*'pay' to only"):
        clf.distill(ordinary, n_rows=2000)
    monkeypatch.setattr("mc3_gpu._estimators.distilled.MIN_RELATIVE_AGREEMENT", 0)
    small = clf.distill(ordinary, n_rows=2000)
    agreement = np.mean(small.predict(X) == clf.predict(X))
    assert agreement < 0.95
    assert small.report_["agreement"]["student"] == pytest.approx(agreement, abs=0.03)


def test_long_texts_reach_the_model_a_few_at_a_time(monkeypatch):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"t": [" ".join(rng.choice(["to", "be", "or", "not"], 150)) for _ in range(40)]}
    )
    clf, sizes = quick(["sparse"]).fit(X, np.arange(40) % 2), []
    proba = clf._predict_outputs
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.predictor.BATCH_CHARACTERS", 20_000)
    monkeypatch.setattr(
        type(clf),
        "_predict_outputs",
        lambda _, X, check_input: sizes.append(len(X)) or proba(X, check_input),
    )
    clf.distill(X, n_rows=200)
    clf.importances(X, np.arange(40) % 2, n_repeats=1)
    assert 20 < max(sizes) < 45


def test_how_cells_are_written_does_not_change_the_student():
    rng = np.random.default_rng(0)
    weight, price = rng.integers(5, 90, 120), rng.integers(900, 9000, 120)
    words = ["caf\u00e9", "cr\u00e8me", "th\u00e9", "no", "ok"]
    notes = [" ".join(rng.choice(words, 7)) for _ in price]
    X = pd.DataFrame({"weight": weight, "price": price, "note": notes})
    written = pd.DataFrame(
        {
            "weight": [f"{value} kg" for value in weight],
            "price": [f"{value:,}" for value in price],
            "note": [unicodedata.normalize("NFD", note) for note in notes],
        }
    )
    one, other = (
        quick().fit(table, weight > price / 100).distill(table, n_rows=300).predict_proba(table)
        for table in (X, written)
    )
    np.testing.assert_array_equal(one, other)
