"""Wide tables: each fold selects columns for the trees, the networks and a narrow linear model."""

import numpy as np
import pandas as pd
from sklearn.feature_selection import f_classif, f_regression
from sklearn.metrics import r2_score, roc_auc_score

from mc3_gpu import MC3RClassifier, MC3Regressor
from mc3_gpu._device import to_device, to_host
from mc3_gpu._method.views.selection import rank_columns
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Classes, Numbers
from tests.helpers import reloaded

ONE_LEVEL = {"max_levels": 1, "n_jobs": 1, "random_state": 0}


def ranked(X, y, target, train, weights=None, xp=np):
    X = to_device(X.astype(np.float32), xp)
    data = TrainingSet(Features(X, X, (0,) * X.shape[1]), y, target, weights)
    return to_host(rank_columns(data, X, Fold(0, train, train[:1]))).tolist()


def test_columns_rank_as_by_scikit_learns_f_test_on_the_training_rows():
    rng, train = np.random.default_rng(0), np.arange(50)
    X, y = rng.normal(size=(80, 40)) * rng.uniform(0.5, 2, 40) + 1, rng.normal(size=80)
    labels, target = (y > 0).astype(np.int32), Numbers.fit(y, None, "neg_mean_squared_error")
    by_class, by_number = f_classif(X[:50], labels[:50])[0], f_regression(X[:50], y[:50])[0]
    assert ranked(X, labels, Classes(2), train)[:20] == np.argsort(-by_class)[:20].tolist()
    assert ranked(X, target.encode(y), target, train)[:20] == np.argsort(-by_number)[:20].tolist()


def test_a_weight_counts_as_copies_of_its_row():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 30)), rng.integers(2, size=60, dtype=np.int32)
    counts, rows = rng.integers(1, 5, 60), np.arange(60)
    weighted = ranked(X, y, Classes(2), rows, counts.astype(np.float32))
    assert weighted[:15] == ranked(X, y, Classes(2), rows.repeat(counts))[:15]


def test_a_rare_class_gets_its_column_and_an_absent_class_gets_none():
    rng, y = np.random.default_rng(0), np.repeat([0, 1, 2], [48, 48, 4]).astype(np.int32)
    X = rng.normal(size=(100, 50))
    X[:, 10:30] += 3 * (y == 0)[:, None]
    X[:, 40] += 4 * (y == 2)
    X[:, 0] = 1.7
    order = ranked(X, y, Classes(4), np.arange(100))
    assert 40 in order[:3] and order[-1] == 0


def test_the_gpu_selects_the_same_columns(cupy):
    rng = np.random.default_rng(0)
    X, y, rows = rng.normal(size=(60, 30)), rng.integers(3, size=60, dtype=np.int32), np.arange(45)
    assert ranked(X, y, Classes(3), rows, xp=cupy)[:10] == ranked(X, y, Classes(3), rows)[:10]


def test_a_few_columns_among_many_are_found_and_saved():
    X = np.random.default_rng(0).normal(size=(580, 600))
    y = X[:, 7] - X[:, 300] > 0
    model = MC3RClassifier(**ONE_LEVEL).fit(X[:80], y[:80])
    proba = model.predict_proba(X[80:])
    assert roc_auc_score(y[80:], proba[:, 1]) > 0.9
    assert roc_auc_score(y[80:], model.learner_proba(X[80:])[1, "logistic"][:, 1]) < 0.75
    np.testing.assert_allclose(reloaded(model).predict_proba(X[80:]), proba, atol=1e-5)


def test_the_selection_does_not_flatter_the_out_of_fold_score():
    """Selecting on all rows would give the narrow model an AUC of about 0.95 here."""
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(100, 2000)), np.arange(100) % 2
    board = MC3RClassifier(**ONE_LEVEL).fit(X, y).leaderboard()
    assert "narrow_logistic" in set(board["learner"]) and board["auc"].max() < 0.68


def test_an_encoded_category_competes_with_the_columns_of_a_wide_table():
    rng = np.random.default_rng(0)
    X, shop = pd.DataFrame(rng.normal(size=(500, 320))).add_prefix("x"), rng.integers(45, size=500)
    X = X.assign(shop=[f"shop {k}" for k in shop])
    y = rng.normal(size=45)[shop]
    model = MC3Regressor.preset("fast", **ONE_LEVEL).fit(X[:300], y[:300])
    boosting = model.leaderboard().set_index("learner").loc["boosting"]
    assert "shop" in boosting["derived"] and boosting["rmse"] < 0.7 * y.std()
    assert r2_score(y[300:], reloaded(model).predict(X[300:])) > 0.5
