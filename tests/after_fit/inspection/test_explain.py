"""Permutation importances and Shapley values, against scikit-learn and Shapley's formula."""

import itertools
import math
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.inspection import permutation_importance

from mc3_gpu import load
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from tests.after_fit.saving.make_fixture import table
from tests.helpers import base_table, customers, quick, reloaded

CAUSES = {"contract", "tenure"}


@pytest.fixture(scope="module")
def clf():
    return reloaded(quick(["logistic", "boosting"]).fit(*customers()))


@pytest.fixture
def shap():
    return pytest.importorskip("shap")


def test_importances_rank_the_causes_first_and_agree_with_scikit_learn(clf):
    X, y = customers(seed=1)
    found = clf.importances(X[X.columns[::-1]], y, n_repeats=8).set_index("column")
    assert set(found.index[:2]) == CAUSES and set(found.index) == set(X)
    assert found.loc[["id", "country"]].eq(0).all(axis=None)
    theirs = permutation_importance(clf, X, y, scoring="neg_log_loss", n_repeats=4, random_state=0)
    np.testing.assert_allclose(found["importance"][X.columns], theirs.importances_mean, atol=0.03)
    assert 0 < found["spread"].iloc[0] < 0.05


def test_shapley_values_rank_the_causes_first_and_add_up(clf, shap):
    X, _ = customers(20, seed=1)
    X.loc[3, ["contract", "tenure"]] = ["weekly", np.nan]
    found = clf.explain(X)
    assert isinstance(found, shap.Explanation) and found.values.shape == (20, 8, 2)
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, clf.predict_proba(X), atol=1e-5)
    assert set(X.columns[np.argsort(-np.abs(found.values).sum(axis=(0, 2)))[:2]]) == CAUSES
    np.testing.assert_allclose(found.base_values[0], clf.oof_proba_.mean(axis=0), atol=0.03)
    one = clf.explain(X.iloc[0].to_dict())
    np.testing.assert_allclose(one.values[0], found.values[0], atol=1e-5)


def test_shapley_values_are_close_to_the_exact_formula(shap):
    X, y = base_table(120)
    X[:, 1] += y == 1
    clf, row, others = quick().fit(X, y), X[:1], X[1:33]
    orders = list(itertools.permutations(range(4)))
    exact = np.zeros((4, 3))
    for order in orders:
        mixed = others.copy()
        for column in order:
            exact[column] -= clf.predict_proba(mixed).mean(axis=0) / len(orders)
            mixed[:, column] = row[0, column]
            exact[column] += clf.predict_proba(mixed).mean(axis=0) / len(orders)
    np.testing.assert_allclose(clf.explain(row, background=others).values[0], exact, atol=0.01)


@pytest.mark.parametrize("form", [sparse.csr_array, pd.DataFrame, np.ndarray.tolist])
def test_tables_without_names(shap, form):
    X, y = base_table(120)
    X[:, 2] = 0
    clf = quick().fit(form(X), y)
    assert clf.importances(form(X), y)["column"][0] == 0
    found = clf.explain(form(X[:3]))
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, clf.predict_proba(X[:3]), atol=1e-5)


def test_free_text_is_one_column(shap):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=300)
    filler = [" ".join(rng.choice(list("abcdefghij"), 6)) for _ in y]
    words = np.array(["lovely", "rotten"])[y ^ (rng.random(300) < 0.1)]
    notes = [f"the {word} thing {rest}" for word, rest in zip(words, filler, strict=True)]
    X = pd.DataFrame({"x": rng.normal(size=300), "note": notes})
    clf = quick(["sparse"]).fit(X, y)
    assert clf.importances(X, y)["column"][0] == "note"
    explanation = np.abs(clf.explain(X[:5]).values).sum(axis=(0, 2))
    assert explanation[1] > 5 * explanation[0]


def test_a_model_of_the_first_release_needs_a_background(shap):
    clf, (X, _) = (
        load(Path(__file__).parents[1] / "saving/fixtures/v1-weighted.mc3"),
        table(),
    )
    with pytest.raises(ValueError, match="background"):
        clf.explain(X[:2])
    with pytest.raises(ValueError, match="Refit"):
        clf.drift(X)
    found = clf.explain(X[:2], background=X[:8])
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, clf.predict_proba(X[:2]), atol=1e-5)


def test_a_scorer_that_was_saved_as_text_is_asked_for():
    X, y = base_table()
    clf = reloaded(quick(scoring=lambda model, X, y: 0.0).fit(X, y))
    with pytest.raises(ValueError, match="saved as text"):
        clf.importances(X, y)
    assert clf.importances(X, y, scoring="accuracy")["column"][0] == 0


def test_shapley_values_do_not_depend_on_the_size_of_a_batch(shap, monkeypatch):
    X, y = base_table()
    clf, sizes = quick().fit(X, y), []
    whole, proba = clf.explain(X[:2], background=X[:32]), RowPredictor.predict_mixed
    monkeypatch.setattr("mc3_gpu._after_fit.inspection.predictor.BATCH_CELLS", 40)
    monkeypatch.setattr(
        RowPredictor, "predict_mixed", lambda *a: sizes.append(a[2].size) or proba(*a)
    )
    np.testing.assert_allclose(
        clf.explain(X[:2], background=X[:32]).values, whole.values, atol=1e-6
    )
    assert max(sizes) <= 40


@pytest.mark.slow
def test_shaps_own_plots_take_strings_and_missing_values(clf, shap):
    pytest.importorskip("matplotlib").use("Agg")
    from matplotlib import pyplot

    X, _ = customers(12, seed=1)
    X.loc[[0, 5], ["contract", "region", "joined"]] = np.nan
    explanation = clf.explain(X)[:, :, 1]
    for column in ("charge", "region", "contract"):
        pyplot.close("all")
        shap.plots.scatter(explanation[:, column], show=False)
    ticks = {label.get_text() for label in pyplot.gcf().axes[0].get_xticklabels()}
    assert ticks == {"(empty)", *X["contract"].dropna()}
    for draw in (shap.plots.beeswarm, shap.plots.heatmap, shap.plots.bar):
        pyplot.close("all")
        draw(explanation, show=False)
    pyplot.close("all")
    shap.plots.waterfall(explanation[1], show=False)
    labels = [label.get_text() for label in pyplot.gcf().axes[0].get_yticklabels()]
    assert f"{X['contract'][1]} = contract" in labels
    pyplot.close("all")


def test_data_holds_the_cells(clf, shap):
    X, _ = customers(6, seed=1)
    X.loc[2, "contract"] = None
    found = pd.DataFrame(clf.explain(X).data, columns=X.columns)
    assert found["contract"].isna().tolist() == X["contract"].isna().tolist()
    assert found.drop(index=2).to_numpy().tolist()[0] == X.to_numpy().tolist()[0]
    assert type(found["contract"][0]) is str


@pytest.mark.parametrize("missing", [None, pd.NA, np.nan], ids=repr)
def test_missing_strings_are_nan_in_data_which_pickles_without_this_package(clf, shap, missing):
    X, _ = customers(3, seed=1)
    X["contract"] = pd.Series([X["contract"][0], missing, X["contract"][2]], dtype=object)
    data = clf.explain(X, background=X).data
    cell = data[1, X.columns.get_loc("contract")]
    assert isinstance(cell, float) and np.isnan(cell)
    assert b"mc3_gpu" not in pickle.dumps(data)


def exact_shapley_values(clf, row, others):
    """Shapley's formula, over every set of columns."""
    width = len(row)
    sets = np.array(list(itertools.product([False, True], repeat=width)))
    mixed = np.where(sets[:, None], row, others).reshape(-1, width)
    worth = clf.predict_proba(mixed).reshape(len(sets), len(others), -1).mean(axis=1)
    parts = np.array([1 / (width * math.comb(width - 1, k)) for k in range(width)] + [0])
    sizes = sets.sum(axis=1)[:, None]
    return np.where(sets, parts[sizes - 1], -parts[sizes]).T @ worth


@pytest.mark.parametrize("surrogate", ["trained", "poor"])
def test_shapley_values_are_close_to_the_formula_over_all_training_rows(
    shap, surrogate, monkeypatch
):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(505, 4))
    y = 2 * X[:, 0] * X[:, 1] + X[:, 2] + rng.normal(size=505) / 2 > 0
    if surrogate == "poor":
        monkeypatch.setattr("mc3_gpu._after_fit.inspection.surrogate.RATE", 1e-4)
    clf = quick(["boosting"], cv=2, tune={"boosting": {"max_iter": [40]}}).fit(X[5:], y[5:])
    exact = np.array([exact_shapley_values(clf, row, X[5:]) for row in X[:5]])
    error = np.sqrt(np.mean((clf.explain(X[:5]).values - exact) ** 2))
    assert error < (0.024 if surrogate == "trained" else 0.03) < exact.std() / 3


def test_a_large_background_counts_whole(clf, shap):
    X, _ = customers(400, seed=2)
    others = X[X["contract"] != "monthly"]
    usual, found = clf.explain(X[:3]), clf.explain(X[:3], background=others)
    np.testing.assert_allclose(found.base_values[0], clf.predict_proba(others).mean(0), atol=1e-5)
    total = found.values.sum(axis=1) + found.base_values
    np.testing.assert_allclose(total, clf.predict_proba(X[:3]), atol=1e-5)
    assert (found.values[:, 2, 1] > usual.values[:, 2, 1]).all()


def test_word_effects_are_the_drop_without_each_word(shap):
    rng = np.random.default_rng(0)
    y = rng.integers(2, size=200)
    filler = ["".join(letters) for letters in rng.choice(list("abcdefghij"), (90, 4))]
    notes = [f"the {['lovely', 'rotten'][k]} {' '.join(rng.choice(filler, 4))}" for k in y]
    clf = quick(["sparse"], cv=2).fit(pd.DataFrame({"note": notes}), y)
    long = " ".join([*filler[:70], "lovely", *filler[70:]])
    new = pd.DataFrame({"note": [f"the Rotten, {filler[0]}", None, long]})
    words = clf.explain(new, background=pd.DataFrame({"note": notes[:4]})).words
    first = words[words["class"] == 1].groupby("row").first()
    assert first["word"].to_dict() == {0: "rotten", 2: "lovely"}
    whole, struck = clf.predict_proba(pd.DataFrame({"note": [new["note"][0], f"the {filler[0]}"]}))
    assert first["effect"][0] == pytest.approx(whole[1] - struck[1], abs=0.02)


def test_missing_integers_are_nan_for_shap():
    pytest.importorskip("shap")
    X, y = customers(100)
    X["tenure"] = X["tenure"].astype("Int64").mask(X.index % 3 == 0, pd.NA)
    data = quick().fit(X, y).explain(X[:6], background=X[:8])[:, "tenure", 1].data
    np.testing.assert_array_equal(data.astype(float), X["tenure"][:6].astype(float))
