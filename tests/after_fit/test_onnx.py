"""A distilled model's graph, run by ONNX Runtime."""

import unicodedata

import numpy as np
import pandas as pd
import pytest

from mc3_gpu._tables import TableEncoder
from tests.after_fit.saving.make_fixture import rich_table
from tests.estimators.test_monotone import SIGNS, loans, worst_turn
from tests.helpers import base_table, customers, quick, reloaded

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
        elif cells.dtypes.iloc[0].kind == "M":
            times = pd.to_datetime(frame[given.name], utc=True)
            feed[given.name] = (
                (times - pd.Timestamp(0, tz="UTC")).dt.total_seconds().to_frame().values
            )
        else:
            feed[given.name] = cells.to_numpy("f4" if given.type == "tensor(float)" else "f8")
    labels, proba = session.run(["label", "probabilities"], feed)
    np.testing.assert_allclose(proba, small.predict_proba(X), atol=1e-4)
    assert labels.tolist() == small.predict(X).tolist()
    return session


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_missing_values_unseen_categories_other_spellings_and_the_decision_rule(tmp_path):
    def table(seed):
        X, y = customers(400, seed)
        size = pd.Categorical.from_codes(X["tenure"] % 3, ["s", "m", "l"], ordered=True)
        area = np.where(X["tenure"] > 30, "10 m\u00b2 flat ", "hall")
        floor = pd.Categorical(X["tenure"] % 4)
        return X.assign(size=size, area=area, floor=floor), y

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
def test_formulas_encodings_and_scores_of_high_cardinality_columns(tmp_path):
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
    view = small._state.student.view
    assert view.words and view.derived.formulas and view.reader.named
    assert {len(encoding.columns) for encoding in view.derived.encodings} >= {1, 2}
    new = X[:600].astype({"shop": object, "item": object})
    new.loc[::7, "shop"], new.loc[1::7, "shop"], new.loc[::5, "item"] = None, "a new one", None
    new.loc[::11, ["assets", "level"]], new.loc[1::11, ["debts", "level"]] = 0.0, np.nan
    new.loc[2::7, "shop"], new.loc[3::7, "shop"] = "s4711", " s12\t"
    assert_same(small, new, tmp_path / "model.onnx")


def distill_on(X, learner="logistic"):
    """Return a student of labels that depend on every feature of `X`."""
    raw = np.nan_to_num(TableEncoder.fit(X).transform(X))
    score = (raw - raw.mean(axis=0)) @ (1 / (raw.std(axis=0) + 1e-9))
    return quick([learner], max_levels=1).fit(X, score > np.median(score)).distill(X, n_rows=600)


def respell(names):
    changes = [str, str.upper, str.lower, str.swapcase, lambda name: name.replace(" ", " \u00a0")]
    changes += [lambda name: unicodedata.normalize("NFD", name), lambda name: "0" + name]
    forms = ["{}", " {}\r\n", "{}.", "{}.0", "{}0", "+{}", "{} 00:00:00", "x{}", "{}-7"]
    texts = [form.format(change(name)) for name in names for change in changes for form in forms]
    return [*texts, "", "  ", " N/A ", "na", "nan"]


NAMES = [
    "New York",
    "McAllen",
    "Köln",
    "Straße 5",
    "a",
    "A",
    "Inc.",
    "a|b (c)",
    "東京",
    "7",
    "-2.5",
]
CATEGORIES = {
    "names": NAMES,
    "yes and no": ["1", "0", "maybe"],
    "true and false": ["True", "false", "maybe"],
    "literals": pd.Categorical(["3.1", "3.10", "038", "38", "NA", None]),
    "ordered": pd.Categorical(NAMES, NAMES, ordered=True),
    "many": [a + b for a in ("Al", "Bo", "Cy", "Di", "Ed") for b in "abcdefgh"] + ["Ala"] * 3,
    "runs": [f"{'AbÖ'[k % 3]}{k * 37}{'xy'[k % 2]}" for k in range(50)],
    "fields": [f"{['A1', 'B', 'c2c'][k % 3]}/{k * 13}/{'PS'[k % 2]}" for k in range(50)],
}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", CATEGORIES)
def test_any_spelling_is_read_as_the_model_reads_it(kind, tmp_path, monkeypatch):
    monkeypatch.setattr("mc3_gpu._after_fit.onnx.patterns.MAX_CHARACTERS", 200)
    names = pd.Series(CATEGORIES[kind])
    X = pd.concat([names] * (1 + 200 // len(names)), ignore_index=True).to_frame("name")
    new = respell(names.dropna().astype(str)[:12])
    # The rows of training keep the table from looking recoded.
    table = pd.DataFrame(
        {"name": [*new, *X["name"].sample(2 * len(new), replace=True, random_state=0)]}
    )
    assert_same(distill_on(X), table, tmp_path / "model.onnx")


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_dates_and_large_numbers_are_float64(zone, tmp_path):
    rng = np.random.default_rng(0)
    times = pd.Timestamp("1890-01-01") + pd.to_timedelta(
        rng.integers(220 * 365 * 24, size=900), "h"
    )
    times = times.append(pd.to_datetime(["2000-02-29", "1900-03-01", "2100-02-28", None]))
    X = pd.DataFrame({"when": times.tz_localize("UTC").tz_convert(zone)})
    X["seconds"], X["huge"] = 1.7e9 + rng.normal(size=904), 1e200 * rng.normal(size=904)
    session = assert_same(distill_on(X), X, tmp_path / "model.onnx")
    with pytest.raises(Exception, match="when must be seconds since 1970"):
        session.run(None, dict.fromkeys(X, np.array([[1.7e12]])))


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_monotonic_constraints_hold_in_the_student_and_its_graph(tmp_path):
    (X, y), (new, new_y) = loans(), loans(seed=1)
    clf = quick(["boosting"], monotonic_cst=SIGNS).fit(X, y)
    small = clf.distill(X, n_rows=2000)
    assert np.abs(small.predict_proba(new) - clf.predict_proba(new)).mean() < 0.04
    for model in (
        small,
        reloaded(reloaded(small).recalibrate(new, np.where(new["kind"] == "car", "late", new_y))),
    ):
        assert max(worst_turn(model, new, column) for column in SIGNS) < 1e-6
        assert_same(model, new, tmp_path / "model.onnx")


def test_a_graph_does_not_replace_a_saved_model(tmp_path):
    small = distill_on(pd.DataFrame({"x": np.arange(40.0)}))
    small.save(path := tmp_path / "model")
    with pytest.raises(FileExistsError, match="saved model"):
        small.to_onnx(path)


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
        (pd.DataFrame({"x": [f"{k} {'kg'[k % 2 :]}" for k in range(120)]}), r"'x' \(code\)"),
        (pd.DataFrame({"label": np.arange(120) % 7 / 2}), "'label' cannot name an input"),
    ],
    ids=["text", "units", "clash"],
)
def test_a_column_that_a_graph_cannot_take_is_named(X, message, tmp_path):
    small = quick(["lda"]).fit(X, np.arange(120) % 2).distill(X, n_rows=100)
    with pytest.raises(ValueError, match=message):
        small.to_onnx(tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
