"""After a full disk or a learner's error, the message and the files allow another try."""

import errno
import os

import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from tests.helpers import base_table, customers, quick


def failing(code):
    def fail(*_):
        raise OSError(code, os.strerror(code))

    return fail


def test_a_full_disk_leaves_the_checkpoint_folder_usable(tmp_path, monkeypatch):
    X, y = base_table()
    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space"):
        patch.setattr(os, "fsync", failing(errno.ENOSPC))
        quick(checkpoint=tmp_path).fit(X, y)
    assert not list(tmp_path.iterdir())
    monkeypatch.setattr(os, "link", failing(errno.EPERM))  # as on a drive without links
    found = quick(checkpoint=tmp_path).fit(X, y).oof_proba_
    np.testing.assert_array_equal(found, quick().fit(X, y).oof_proba_)


def test_another_programs_file_is_kept(tmp_path):
    (tmp_path / "checkpoint.json").write_text('{"epoch": 3')
    with pytest.raises(ValueError, match="another program"):
        quick(checkpoint=tmp_path).fit(*base_table())
    assert (tmp_path / "checkpoint.json").read_text() == '{"epoch": 3'


@pytest.mark.parametrize(
    ("columns", "blamed"),
    [(["tenure", "contract"], "a value in column 'contract'"), (["tenure", "charge"], "'charge'")],
)
def test_a_refusal_at_fit_names_learner_and_column(columns, blamed):
    X, y = customers(90)
    with pytest.raises(RuntimeError, match=f"Learner 'own' failed.*{blamed}\\. It raised"):
        quick([("own", LogisticRegression(), "table")]).fit(X[columns], y)


@pytest.mark.filterwarnings("ignore:X differs")
@pytest.mark.parametrize(("column", "value"), [("contract", "weekly"), ("tenure", np.nan)])
def test_a_refusal_at_prediction_names_learner_and_column(column, value):
    X, y = customers(90)
    X = X[["contract", "tenure", "region"]]
    own = make_column_transformer((OneHotEncoder(), ["contract"]), ("passthrough", ["tenure"]))
    clf = quick([("own", make_pipeline(own, LogisticRegression()), "table")]).fit(X, y)
    with pytest.raises(ValueError, match=f"Learner 'own' failed[^.]*column '{column}'\\."):
        clf.predict(X.assign(**{column: value}))


@pytest.mark.parametrize("values", [["a", "b", None], [7, 8, np.nan]])
def test_catboost_takes_a_missing_value_for_a_category(values):
    catboost = pytest.importorskip("catboost")
    X, y = pd.DataFrame({"kind": values * 30}), np.arange(90) % 3
    cat = catboost.CatBoostClassifier(iterations=5, verbose=0, cat_features=["kind"])
    with pytest.warns(UserWarning, match="label away"):
        clf = quick([("cat", cat, "table")]).fit(X, y)
    assert clf.predict(pd.DataFrame({"kind": values})).tolist() == [0, 1, 2]
    assert clf.predict(pd.DataFrame({"kind": values[:2]})).tolist() == [0, 1]
