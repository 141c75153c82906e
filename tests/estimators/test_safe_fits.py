"""A fit gives the right result or an error: with `FromColumns`, own learners and limits."""

import io
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from mc3_gpu import FromColumns, MC3RClassifier
from tests.helpers import Faulty, Spy, base_table, quick, spied


def with_probabilities(names, labels):
    rng = np.random.default_rng(0)
    proba = rng.dirichlet([0.5] * len(names), 400)
    y = (rng.random((400, 1)) > proba.cumsum(axis=1)).sum(axis=1)
    return pd.DataFrame(proba, columns=names).assign(x=rng.normal(size=400)), np.array(labels)[y]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["p_low", "p_very_low", "p_high"], ["low", "very low", "High"]),
        (["p10", "p2", "p1"], [10, 2, 1]),
        (["P(yes)", "P(no)"], ["yes", "no"]),
        (["p1", "p2", "p3"], [0, 1, 2]),
    ],
)
def test_precomputed_columns_are_matched_to_the_classes_that_they_name(names, labels):
    X, y = with_probabilities(names, labels)
    model = quick([("other", FromColumns(names))]).fit(X, y)
    expected = X[names].to_numpy()[:, np.argsort(labels)]
    assert_allclose(model.learner_proba(X)[1, "other"], expected, atol=1e-5)


def test_precomputed_columns_in_the_wrong_order_are_refused():
    X, y = with_probabilities(["a", "b", "c"], ["low", "mid", "high"])
    with pytest.raises(ValueError, match=r"suggest FromColumns\(\['c', 'a', 'b'\]\)"):
        quick([("other", FromColumns(["a", "b", "c"]))]).fit(X, y)
    X, y = with_probabilities(["a", "b"], ["no", "yes"])
    model = quick(["lda"]).fit(X[["x"]], y)
    with pytest.raises(ValueError, match="pass 1 minus it"):
        model.extend([("other", FromColumns("a"))], X, y)
    model.extend([("noise", FromColumns("a"))], X.assign(a=X["a"].to_numpy()[::-1]), y)


def test_precomputed_values_that_look_in_sample_need_the_users_word():
    X, y = with_probabilities(["a", "b"], [0, 1])
    model, X = quick(["lda"]).fit(X[["x"]], y), X.assign(b=0.02 + 0.96 * y)
    with pytest.raises(ValueError, match="out_of_fold=True"):
        model.extend([("other", FromColumns("b"))], X, y)
    assert model.learners == ["lda"]
    assert model.extend([("other", FromColumns("b", out_of_fold=True))], X, y).oof_score_ > -0.05


def test_the_papers_halves_keep_copies_together():
    rng = np.random.default_rng(0)
    rows = np.r_[np.arange(240), rng.integers(240, 300, 240)]
    X, model = rng.normal(size=(300, 3))[rows], MC3RClassifier.from_paper(max_levels=1)
    with pytest.warns(UserWarning, match="look like copies"):
        model.set_params(learners=["knn"], n_jobs=1, random_state=0).fit(X, rows >= 240)
    assert (pd.Series(model.folds_).groupby(rows).nunique() == 1).all()


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_routed_weights_reach_the_step_that_requests_them(n_jobs):
    X, y = base_table()
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler(with_mean=False, with_std=False).set_fit_request(
            sample_weight=False
        )
        pipeline = make_pipeline(scaler, Spy().set_fit_request(sample_weight=True))
        calls = spied(quick([("mine", pipeline)], n_jobs=n_jobs), X, y, sample_weight=1.0 + y)
    for call in calls:
        assert_allclose(call["weights"], 1 + y[call["train"]], rtol=1e-6)


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("piped", [False, True])
def test_a_search_with_a_group_splitter_gets_the_groups(routing, piped):
    X, y = base_table(120)
    groups = np.arange(120) // 6
    search = GridSearchCV(Spy(), {"C": [1.0]}, cv=GroupKFold(2), scoring="neg_log_loss")
    learner = make_pipeline("passthrough", search) if piped else search
    with config_context(enable_metadata_routing=routing):
        calls = spied(quick([("mine", learner)]), X, y, groups=groups)
    assert len(calls) == 3 * 3
    assert not any(np.isin(groups[call["test"]], groups[call["train"]]).any() for call in calls)


def test_a_learner_without_sample_weight_follows_the_weights():
    X, y = base_table(900)
    weights = np.where(y == 1, 8.0, 1.0)
    model = quick([("mine", Faulty())])
    expected = LogisticRegression().fit(X, y, weights).predict_proba(X)
    assert np.abs(model.fit(X, y, weights).predict_proba(X) - expected).mean() < 0.03
    assert_allclose(model.fit(X, y, np.full(900, 2.0)).oof_proba_, model.fit(X, y).oof_proba_, 1e-4)


class StoppedInRefit(GaussianNB):
    def fit(self, X, y, sample_weight=None):
        if len(X) == 60:
            raise KeyboardInterrupt
        return super().fit(X, y, sample_weight)


def test_ctrl_c_while_extend_refits_leaves_the_model_as_it_was():
    X, y = base_table()
    model = quick(refit=True).fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(KeyboardInterrupt):
        model.extend([("mine", StoppedInRefit())], X, y)
    assert model.learners == ["logistic"]
    assert_array_equal(model.predict_proba(X), before)


def test_a_time_limit_that_no_learner_meets_is_an_error_and_keeps_the_earlier_fit():
    X, y = base_table()
    model = quick().fit(X, y)
    before = model.predict_proba(X)
    with pytest.raises(TimeoutError, match="before any learner finished"):
        model.set_params(time_limit=1e-9).fit(X, y)
    assert_array_equal(model.predict_proba(X), before)


def test_encodings_save_no_name_or_number_that_one_row_alone_had():
    rng = np.random.default_rng(0)
    codes = rng.integers(100, size=(2, 3000))
    y = rng.random(3000) < rng.choice([0.1, 0.9], 100)[codes[0]]
    X = pd.DataFrame({"price": codes[0] * 1.0, "shop": [f"shop{k}" for k in codes[1]]})
    X.loc[7] = 54.321, "shopsecret"
    model = quick(["boosting"]).fit(X, y)
    assert "price" in model.leaderboard()["derived"][0]
    private = model._state.encoder.transform(X)[7, :1].view(np.int32)
    for fold_model in model._state.cascade.levels[0].members[0].models:
        assert not any(np.isin(private, each.keys) for each in fold_model.view.encodings)
    model.save(stream := io.BytesIO())
    archive = zipfile.ZipFile(stream)
    assert not any(b"shopsecret" in archive.read(name) for name in archive.namelist())
