"""A distilled model's graph, run by ONNX Runtime."""

import numpy as np
import pandas as pd
import pytest

from tests.helpers import base_table, customers, quick, reloaded
from tests.store.make_fixture import rich_table

pytest.importorskip("onnx")
onnxruntime = pytest.importorskip("onnxruntime")


def assert_same(small, X, path):
    small.to_onnx(path)
    session, feed = onnxruntime.InferenceSession(path), {}
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X).add_prefix("x")
    for given in session.get_inputs():
        cells = frame[[given.name]]
        if given.type == "tensor(string)":
            feed[given.name] = cells.astype(object).fillna("").map(str).to_numpy(object)
        else:
            feed[given.name] = cells.to_numpy(np.float32)
    labels, proba = session.run(["label", "probabilities"], feed)
    np.testing.assert_allclose(proba, small.predict_proba(X), atol=1e-4)
    assert labels.tolist() == small.predict(X).tolist()
    return session


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_gaps_new_names_other_spellings_and_the_decision_rule(tmp_path):
    def table(seed):
        X, y = customers(400, seed)
        size = pd.Categorical.from_codes(X["tenure"] % 3, ["s", "m", "l"], ordered=True)
        area = np.where(X["tenure"] > 30, "10 m\u00b2 flat ", "hall")
        floor = pd.Categorical(X["tenure"] % 4)
        return X.drop(columns="joined").assign(size=size, area=area, floor=floor), y

    (X, y), (new, _) = table(0), table(1)
    clf = quick(scoring="f1", decision="scoring").fit(X, y)
    small = reloaded(clf.distill(X, n_rows=600))
    new = new.astype({"region": object, "size": object, "tenure": float, "contract": object})
    for at, cell in enumerate([None, "never seen", "NA", " yearly", "MONTHLY"]):
        new.loc[at::20, ["contract", "region", "size"]] = cell
    new.loc[5::20, "tenure"], new.loc[6::20, "charge"] = np.nan, -1e30
    session = assert_same(small, new, tmp_path / "model.onnx")
    assert {given.name for given in session.get_inputs()} == set(X) - {"id", "country"}
    assert (small.predict(new) != small.classes_[small.predict_proba(new).argmax(axis=1)]).any()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_formulas_encodings_and_scores_of_many_names(tmp_path):
    rng, n = np.random.default_rng(0), 2400
    shop, item, level = rng.integers(300, size=n), rng.integers(9, size=n), rng.integers(9, size=n)
    assets, ratio = rng.lognormal(0, 2, n), rng.normal(1, 0.03, n)
    X = pd.DataFrame({"assets": assets, "debts": assets * ratio, "level": (level - 4) / 2})
    X = X.assign(
        shop=pd.Categorical([f"s{k}" for k in shop]), item=np.array(list("abcdefghi"))[item]
    )
    odds = (
        60 * (ratio - 1) + 2 * rng.normal(size=300)[shop] + 3 * rng.normal(size=(9, 9))[item, level]
    )
    y = np.digitize(odds, [-1.5, 1.5])
    small = quick(
        ["sparse", "boosting"], cv=2, combiner="vote", tune={"boosting": {"max_iter": [5]}}
    )
    small = small.fit(X, y).distill(X, n_rows=1000)
    view = small._student.view
    assert view.words and view.derived.formulas and view.reader.named
    assert {len(encoding.columns) for encoding in view.derived.encodings} >= {1, 2}
    new = X[:600].astype({"shop": object, "item": object})
    new.loc[::7, "shop"], new.loc[1::7, "shop"], new.loc[::5, "item"] = None, "a new one", None
    new.loc[::11, ["assets", "level"]], new.loc[1::11, ["debts", "level"]] = 0.0, np.nan
    with pytest.warns(UserWarning, match="'shop' holds codes"):
        assert_same(small, new, tmp_path / "model.onnx")


def test_a_recalibration_and_an_assigned_threshold(tmp_path):
    X, y = base_table(200)
    small = quick().fit(X, y > 0).distill(X, n_rows=2000)
    before = small.predict_proba(X)
    small.recalibrate(X + 0.01, y > 1)
    small.threshold_ = 0.2
    assert np.abs(small.predict_proba(X) - before).max() > 0.1
    assert (small.predict(X) != small.predict_proba(X).argmax(axis=1)).any()
    assert_same(small, X, tmp_path / "model.onnx")


@pytest.mark.parametrize("labels", [[False, True, True], [0.0, 1.0, 7.0], [3, 4, 5]], ids=str)
def test_an_array_and_labels_that_are_no_text(labels, tmp_path):
    X, y = base_table()
    X[:, 1] *= 1e15
    small = quick().fit(X, np.array(labels)[y]).distill(X, n_rows=300)
    assert_same(small, X, tmp_path / "model.onnx")


@pytest.mark.parametrize(
    ("X", "message"),
    [
        (rich_table(120)[0], r"cannot read 'tags' \(tags\), .*'remark' \(text\)"),
        (customers(120)[0], r"cannot read 'joined' \(date\)"),
        (pd.DataFrame({"label": np.arange(120) % 7 / 2}), "'label' cannot name an input"),
    ],
    ids=["text", "date", "clash"],
)
def test_a_column_that_a_graph_cannot_take_is_named(X, message, tmp_path):
    small = quick(["lda"]).fit(X, np.arange(120) % 2).distill(X, n_rows=100)
    with pytest.raises(ValueError, match=message):
        small.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
