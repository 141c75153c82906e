"""What breaks for users of other stacking libraries."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import SGDClassifier
from sklearn.metrics import log_loss
from sklearn.model_selection import GroupKFold, KFold, RepeatedStratifiedKFold, TimeSeriesSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer
from sklearn.svm import LinearSVC

from mc3_gpu import MC3RClassifier, MC3SClassifier
from mc3_gpu._learners.catalogue import BUILT_IN
from tests.helpers import QUICK, Faulty, Spy, base_table, blobs, spied

TUNED_SPY = {"learners": [("spy", Spy())], "tune": {"spy": {"C": [0.1, 1]}}, "tuning_cv": 2}


def is_distribution(proba):
    return (proba >= 0).all() and np.allclose(proba.sum(axis=1), 1, atol=1e-5)


@pytest.mark.parametrize("engine", ["native", "sklearn"])
def test_a_class_missing_from_a_fold(engine):
    X, y = base_table()
    y[y == 1] = 0
    y[0] = 1
    model = MC3SClassifier(list(BUILT_IN), engine=engine, combiner="vote", tune=False, cv=3)
    model.set_params(random_state=0)  # on 60 rows, some folds leave a learner without any signal
    with pytest.warns(UserWarning, match="no training rows of class 1") as caught:
        model.fit(X, y)
    assert (
        sum(issubclass(w.category, UserWarning) and "class" in str(w.message) for w in caught) == 1
    )
    for proba in [model.predict_proba(X), *model.learner_proba(X).values()]:
        assert is_distribution(proba)
        assert proba[y == 2, 2].mean() > proba[y == 0, 2].mean()


@pytest.mark.parametrize(
    "params", [{"cv": GroupKFold(3)}, {"cv": 3}, {"protocol": "halves"}, {"cv": 20}]
)
def test_no_group_crosses_any_split(params):
    groups = np.arange(60) // 6
    for call in spied(MC3SClassifier(**TUNED_SPY, **params), *base_table(), groups=groups):
        assert not set(groups[call["train"]]) & set(groups[call["test"]])


@pytest.mark.filterwarnings("ignore:The groups parameter is ignored")
def test_a_splitter_that_ignores_groups_is_refused():
    with pytest.raises(ValueError, match="group on both sides"):
        MC3SClassifier(QUICK, cv=KFold(3)).fit(*base_table(), groups=np.arange(60) % 7)


@pytest.mark.parametrize("combiner", ["weighted", "fwlc"])
def test_time_order(combiner):
    model = MC3RClassifier(**TUNED_SPY, cv=TimeSeriesSplit(3), tol=0, combiner=combiner)
    calls = spied(model, *base_table())
    refits = [call for call in calls if call["train"].max() == 59]
    assert len(refits[0]["train"]) == 60
    folds = calls[: -len(refits)]  # the refits come last, and give no out-of-fold values
    assert all(call["train"].max() < call["test"].min() for call in folds)
    assert min(call["train"].min() for call in calls if call["width"] > 5) == 15
    assert np.isnan(model.oof_proba_[:15]).all()
    assert is_distribution(model.oof_proba_[15:])
    assert model.folds_.tolist() == np.repeat([-1, 0, 1, 2], 15).tolist()


def test_repeats_are_averaged():
    X, y = base_table()
    splits = list(RepeatedStratifiedKFold(n_splits=3, n_repeats=2, random_state=0).split(X, y))
    both, first, second = (
        MC3RClassifier(["lda"], tune=False, max_levels=1, cv=cv)
        .fit(X, y)
        .oof_learner_proba_[1, "lda"]
        for cv in (splits, splits[:3], splits[3:])
    )
    np.testing.assert_allclose(both, (first + second) / 2, atol=1e-5)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("engine", ["native", "sklearn"])
@pytest.mark.parametrize("n", [3, 6])
def test_tiny_data(engine, n):
    X, y = base_table(n)
    for model in (MC3SClassifier(list(BUILT_IN), tune=False), MC3SClassifier.from_paper()):
        assert is_distribution(model.set_params(engine=engine).fit(X, y).predict_proba(X))


def test_constant_columns_give_the_prior():
    y = np.repeat([0, 1, 2], [30, 20, 10])
    proba = MC3RClassifier().fit(np.ones((60, 4)), y).predict_proba(np.zeros((2, 4)))
    np.testing.assert_allclose(proba, [[1 / 2, 1 / 3, 1 / 6]] * 2, atol=1e-4)


def test_weights_reach_every_fit_and_score():
    X, y = base_table()
    weights = 1.0 + y
    learners = [
        ("pipe", make_pipeline(FunctionTransformer(), Spy())),
        ("near", KNeighborsClassifier()),
    ]
    model = MC3SClassifier(learners)
    calls = spied(model, X, y, sample_weight=weights)
    for call in calls:
        np.testing.assert_allclose(call["weights"], weights[call["train"]], rtol=1e-6)
    expected = -log_loss(y, model.oof_proba_, sample_weight=weights)
    assert model.oof_score_ == pytest.approx(expected, abs=1e-5)


@pytest.mark.parametrize("name", BUILT_IN)
def test_every_learner_follows_the_weights(name):
    X, y = base_table(300)
    weights = np.where(y == 1, 8.0, 1.0)
    # A leaf of one row has nothing to weigh.
    tune = name == "forest" and {name: {"min_samples_leaf": [5]}}
    model = MC3RClassifier([name], tune=tune, max_levels=1, cv=2, random_state=0)
    plain = model.fit(X, y).oof_learner_proba_[1, name][:, 1].mean()
    assert model.fit(X, y, weights).oof_learner_proba_[1, name][:, 1].mean() > plain


@pytest.mark.parametrize(
    "names", [["b", "a", "c"], [100, 101, 102], [-3, 0, 4], [True, False, True]]
)
def test_labels_come_back_as_given(names):
    X, y = base_table()
    X[:, 0] += 20 * (y == 1) - 20 * (y == 2) * (names[0] != names[2])
    labels = np.array(names)[y]
    predicted = MC3SClassifier(QUICK).fit(X, labels).predict(X)
    assert predicted.dtype == labels.dtype
    assert np.array_equal(predicted, labels)


def test_a_messy_frame_needs_no_preparation():
    X, y = base_table(120)
    frame = pd.DataFrame(X, columns=list("abcd"), index=np.arange(120)[::-1])
    frame.loc[frame.index[::7], "b"] = np.nan
    frame["b"] *= 1e6
    frame["text"] = np.array(["u", "v", "w"])[y]
    frame["id"] = [f"row{i}" for i in range(120)]
    model = MC3RClassifier(cv=3, random_state=0).fit(frame, pd.Series(y, frame.index))
    assert model.score(frame, y) == 1
    assert np.array_equal(model.predict_proba(frame.iloc[:, ::-1]), model.predict_proba(frame))
    assert is_distribution(model.predict_proba(frame.assign(text="unseen", a=1e30)))
    assert model.columns()["column"].tolist() == list(frame)
    with pytest.raises(ValueError, match="text"):
        model.predict(frame.drop(columns="text"))


def test_sparse_input():
    X, y = base_table()
    model = MC3SClassifier(QUICK, random_state=0)
    dense = model.fit(X, y).predict_proba(X)
    wide = sparse.hstack([sparse.csr_matrix(X), sparse.csr_matrix((60, 1_000_000))]).tocsr()
    np.testing.assert_allclose(model.fit(wide, y).predict_proba(wide), dense, atol=1e-5)


@pytest.mark.parametrize("learner", [LinearSVC(), SGDClassifier(alpha=0.1)])
def test_scores_are_calibrated(learner):
    X, y = blobs(1500, 2)
    model = MC3RClassifier([("own", learner)], max_levels=1, random_state=0).fit(X[:700], y[:700])
    reference = MC3RClassifier(["logistic"], max_levels=1, random_state=0).fit(X[:700], y[:700])
    loss = log_loss(y[700:], model.learner_proba(X[700:])[1, "own"])
    assert loss < 1.05 * log_loss(y[700:], reference.predict_proba(X[700:]))


@pytest.mark.parametrize("n_jobs", [1, 2])
@pytest.mark.parametrize("fault", [ZeroDivisionError, "nan"])
def test_a_failing_learner_is_named(fault, n_jobs):
    model = MC3SClassifier(["lda", ("bad", Faulty(fault, beyond=4))], n_jobs=n_jobs)
    with pytest.raises(RuntimeError, match=r"'bad' failed at level 2, fold \d"):
        model.fit(*base_table())


def test_the_seed_alone_decides_the_result():
    X, y = blobs(300)
    learners = ["mlp", "boosting", "sgd", "kernel", ("own", RandomForestClassifier(5, n_jobs=-1))]
    cv = KFold(3, shuffle=True)
    one, two, other = (
        MC3SClassifier(learners, cv=cv, tune=False, n_jobs=n_jobs, random_state=seed).fit(X, y)
        for n_jobs, seed in ((1, 0), (2, 0), (2, 1))
    )
    assert np.array_equal(one.predict_proba(X), two.predict_proba(X))
    assert not np.array_equal(one.folds_, other.folds_)
    assert cv.random_state is None


class Ticking(Faulty):
    """Each fit takes 0.2 s of a clock that nothing else moves."""

    now = 0.0

    def fit(self, X, y):
        Ticking.now += 0.2
        return super().fit(X, y)


@pytest.mark.parametrize(
    ("limit", "learners", "kept"),
    [(1.5, ["lda"], ["lda", "slow"]), (0.5, ["lda"], ["lda"])],
)
def test_a_time_limit_keeps_what_has_finished(limit, learners, kept, monkeypatch):
    monkeypatch.setattr(Ticking, "now", 0.0)
    monkeypatch.setattr("time.time", lambda: Ticking.now)
    X, y = base_table()
    model = MC3RClassifier([("slow", Ticking()), *learners], time_limit=limit, n_jobs=1)
    with pytest.warns(UserWarning, match="time limit was reached"):
        model.fit(X, y)
    assert Ticking.now <= limit + 0.2
    assert sorted(set(model.leaderboard()["learner"][:-1])) == kept
    assert is_distribution(model.predict_proba(X))


@pytest.mark.parametrize("n_jobs", [1, 2])
def test_an_interrupt_keeps_the_finished_levels(n_jobs):
    X, y = base_table()
    model = MC3RClassifier(
        ["lda", ("own", Faulty(KeyboardInterrupt, 4))], n_jobs=n_jobs, random_state=0
    )
    with pytest.warns(UserWarning, match="interrupted, so the model ends with level 1"):
        model.fit(X, y)
    whole = MC3RClassifier(["lda", ("own", Faulty())], max_levels=1, random_state=0).fit(X, y)
    assert np.array_equal(model.predict_proba(X), whole.predict_proba(X))
    with pytest.raises(KeyboardInterrupt):
        MC3RClassifier([("own", Faulty(KeyboardInterrupt))], n_jobs=n_jobs).fit(X, y)
