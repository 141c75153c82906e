"""No default artefact holds a value that one training row alone had."""

import base64
import copy
import io
import pickle
import re
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsClassifier

from mc3_gpu import load
from mc3_gpu._after_fit.inspection.category_counts import hash_categories
from mc3_gpu._cli import main
from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import MarginBaggingClassifier, MislabelFilterClassifier
from tests.helpers import base_table, customers, quick, quick_regressor, reloaded

pytestmark = pytest.mark.filterwarnings("ignore")

N_ROWS = 240
# Every planted text holds this, and every planted number is one of these.
MARK = "zqx"
NUMBERS = [7654321.0, -8123457.0, 4155550123.0, 918273.5, 6543219.0]
FIRST_DAY = pd.Timestamp("1987-06-05 04:03:02")
SERVED = ["salary", "rooms", "phone", "age", "plan", "declared", "grade", "referrer", "flag"]


def planted(seed=0):
    """Return a table with every kind of column, each with markers in single rows, and labels."""
    rng, rows = np.random.default_rng(seed), np.arange(N_ROWS)
    names = [f"{MARK}{''.join(rng.choice(list('abcdefgh'), 7))}" for _ in rows]

    def among(usual, odd, every=40):
        return [odd(names[k]) if k % every == 3 else usual[k] for k in rows]

    def choice(values):
        return rng.choice(values, N_ROWS).tolist()

    def with_number(values, number):
        return np.where(rows == 7, number, values)

    words = ["late", "parcel", "broken", "refund", "please", "thanks", "great", "slow"]
    days = pd.Timestamp("2021-01-01") + pd.to_timedelta(rng.integers(900, size=N_ROWS), "D")
    grades = among(choice(["low", "mid", "top"]), str)
    X = pd.DataFrame(
        {
            "salary": with_number(rng.normal(5e4, 1e4, N_ROWS), NUMBERS[0]),
            "rooms": pd.array(with_number(rng.integers(1, 7, N_ROWS), NUMBERS[1]), "Int64"),
            "phone": NUMBERS[2] + 1009.0 * rng.permutation(rows - N_ROWS // 2 + 1),
            "age": among(rng.integers(18, 80, N_ROWS).astype(str), "ask {}".format, 120),
            "price": [f"${x:.1f}" for x in with_number(rng.uniform(5, 90, N_ROWS), NUMBERS[3])],
            "plan": among(choice(["basic", "plus", "gold"]), str),
            "declared": pd.Categorical(among(choice(["north", "south"]), str)),
            "grade": pd.Categorical(grades, list(dict.fromkeys(grades)), ordered=True),
            "referrer": among(choice([f"shop{k}@corp.example" for k in range(40)]), str, 4),
            "flag": rng.random(N_ROWS) < 0.5,
            "email": [f"{name}@mail.example" for name in names],
            "seat": among([f"{'ABC'[k % 3]}/{k % 50}/P" for k in rows], "B/7/{}".format),
            "note": [f"{' '.join(rng.choice(words, 6))} call {name} today" for name in names],
            "tags": among(["|".join(words[k % 5 :][: 1 + k % 3]) for k in rows], "late|{}".format),
            "list": among([words[k % 4 :][: 1 + k % 2] for k in rows], lambda name: [name]),
            "point": [[x, 1.5 * x] for x in with_number(rng.normal(size=N_ROWS), NUMBERS[4])],
            "joined": days.where(rows != 7, FIRST_DAY),
            "paid": among(days.strftime("%Y-%m-%d"), "see {}".format, 120),
            "wait": pd.to_timedelta(rng.integers(10**5, size=N_ROWS), "s"),
            "record": among(
                [{"size": k % 9, "shop": words[k % 3]} for k in rows],
                lambda name: {"size": 2, "shop": name, name: 1},
            ),
            "country": "NL",
        }
    ).set_axis([f"{name}@index.example" for name in names])
    signal = (X["plan"] == "gold") + X["note"].str.contains("broken") + X["flag"] * 2.0
    return X, np.where(signal + rng.logistic(size=N_ROWS) > 2, "left", "kept")


def to_amounts(labels):
    """Return a numeric target that follows the planted table's `labels`."""
    return (labels == "left") * 30 + np.random.default_rng(0).normal(100, 10, len(labels))


def find_markers(data):
    """Return the markers in a file, in any of the forms in which the library writes values."""
    if zipfile.is_zipfile(io.BytesIO(data)):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            data = b"".join(map(archive.read, archive.namelist()))
    data += b"".join(map(base64.b64decode, re.findall(rb"base64,([\w+/=]+)", data)))
    forms = {MARK: [MARK.encode("utf-32-le")]}
    # Three letters occur by chance among binary numbers, so a whole name is looked for.
    found = [MARK] * bool(re.search(MARK.encode() + b"[a-h]{7}", data))
    for number in [*NUMBERS, FIRST_DAY.timestamp(), float(FIRST_DAY.value // 1000)]:
        types = ["<f8", ">f8", "<i8"] + ["<f4"] * (number == float(np.float32(number)))
        forms[number] = [np.array(number).astype(dtype).tobytes() for dtype in types]
        forms[number].append(str(abs(int(number))).encode())
    forms[FIRST_DAY] = [f"{FIRST_DAY:%Y-%m-%d}".encode()]
    return found + [mark for mark, each in forms.items() if any(form in data for form in each)]


def saved(model, **options):
    model.save(stream := io.BytesIO(), **options)
    return stream.getvalue()


@pytest.fixture(scope="module")
def models():
    X, y = planted()
    small = {"boosting": {"max_iter": [10]}}
    ensemble = quick(["logistic", "sparse", "boosting"], cv=2, tune=small).fit(X, y)
    options = {"random_state": 0}
    cleaner = MislabelFilterClassifier(quick(cv=2), cuts=[1], voters=["lda"], cv=2, **options)
    regressor = quick_regressor(["linear", "sparse", "boosting"], cv=2, tune=small)
    return {
        "regressor": regressor.fit(X, to_amounts(y)),
        "distilled regressor": regressor.distill(X, n_rows=200),
        "ensemble": ensemble,
        "distilled": ensemble.distill(X, n_rows=200),
        "filter": cleaner.fit(X, y),
        "bagging": MarginBaggingClassifier(n_estimators=2, max_rounds=0, **options).fit(X, y),
        "clustering": LocallyWeightedClustering(2, n_members=2, **options).fit(X),
    }


@pytest.mark.parametrize(
    "kind",
    [
        "ensemble",
        "distilled",
        "regressor",
        "distilled regressor",
        "filter",
        "bagging",
        "clustering",
    ],
)
def test_files_and_pickles_hold_no_marker_and_predict_alike(models, kind):
    model, (X, _) = models[kind], planted(seed=1)
    file, pickled = saved(model), pickle.dumps(model)
    assert find_markers(file) == find_markers(pickled) == []
    method = "predict_proba" if hasattr(model, "predict_proba") else "predict"
    for restored in (load(io.BytesIO(file)), pickle.loads(pickled)):
        found = getattr(restored, method)(X)
        unit = 20 if "regressor" in kind else 1  # the spread of the amounts
        np.testing.assert_allclose(found, getattr(model, method)(X), atol=1e-5 * unit)


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["ensemble", "regressor"])
def test_skops_holds_no_marker(models, kind):
    assert find_markers(pytest.importorskip("skops.io").dumps(models[kind])) == []


def test_the_search_finds_the_markers_in_rows_that_were_asked_for(models):
    for model in (models["ensemble"], copy.deepcopy(models["ensemble"]), models["regressor"]):
        assert {MARK, *NUMBERS} <= set(find_markers(saved(model, keep_rows=True)))


def test_a_file_cannot_confirm_a_guessed_name(models):
    X, _ = planted()
    guesses = hash_categories(X["referrer"][X["referrer"].str.startswith(MARK)])
    for keep_rows, expected in ((True, len(guesses)), (False, 0)):
        names = reloaded(models["ensemble"], keep_rows)._state.profile.names
        assert np.isin(guesses, np.concatenate([each.hashes for each in names])).sum() == expected


def test_a_regressor_holds_no_target_value_of_a_single_row():
    X, y = base_table()
    y = np.r_[
        NUMBERS[0], NUMBERS[0] + 10 + 1000 * np.random.default_rng(0).exponential(size=59) ** 3
    ]
    model = quick_regressor().fit(X, y)
    assert find_markers(saved(model)) == find_markers(pickle.dumps(model)) == []
    assert NUMBERS[0] in find_markers(saved(model, keep_rows=True))
    copy = pickle.loads(pickle.dumps(model))
    pd.testing.assert_frame_equal(copy.leaderboard(), model.leaderboard())
    with pytest.raises(ValueError, match="y differs"):
        copy.extend(["tree"], X, y[::-1])
    assert "tree" in copy.extend(["tree"], X, y).leaderboard()["learner"].tolist()
    assert find_markers(saved(model.distill(X, n_rows=200))) == []


def test_an_onnx_file_holds_no_marker(tmp_path):
    pytest.importorskip("onnx")
    X, y = planted()
    small = quick(["logistic", "sparse"], cv=2).fit(X[SERVED], y).distill(X[SERVED], n_rows=200)
    small.to_onnx(path := tmp_path / "model.onnx")
    assert find_markers(path.read_bytes()) == []


@pytest.mark.parametrize("kind", ["ensemble", "regressor"])
def test_a_report_holds_no_marker(models, kind, tmp_path):
    pytest.importorskip("jinja2")
    (X, y), path = planted(seed=1), tmp_path / "report.html"
    y = to_amounts(y) if kind == "regressor" else y
    models[kind].report(path, X, y, segments=["plan", "salary", "joined", "email"])
    assert find_markers(path.read_bytes()) == []
    assert "columns that matter most" not in path.read_text("utf-8")


@pytest.mark.slow
def test_commands_write_markers_only_when_asked(tmp_path, monkeypatch):
    pytest.importorskip("jinja2")
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["train.csv", "test.csv"]):
        X, y = planted(seed)
        X.assign(y=y).to_csv(name, index=False)
    for line, path, option in [
        ("fit train.csv --target y --learners logistic --cv 2", "model.mc3", "--rows"),
        ("distill model.mc3 train.csv --rows 200 --out small.mc3", "small.mc3", "--rows"),
        ("recalibrate model.mc3 test.csv --out new.mc3", "new.mc3", "--rows"),
        ("report model.mc3 test.csv", "report.html", "--id email"),
    ]:
        assert main(line.split()) == 0 and find_markers(Path(path).read_bytes()) == []
        assert main(f"{line} {option}".split()) == 0
        assert MARK in find_markers(Path(path).read_bytes())


def test_synthetic_rows_are_not_the_real_ones_even_without_rare_values():
    rng = np.random.default_rng(0)
    X = (
        pd.DataFrame(rng.choice(list("abcd"), (200, 12)))
        .add_prefix("q")
        .assign(same=lambda t: t.q0)
    )
    rows = reloaded(quick().fit(X, rng.integers(2, size=200)))._state.background.rebuild()
    assert not set(map(tuple, rows.to_numpy())) & set(map(tuple, X.to_numpy()))
    assert rows[1].value_counts().to_dict() == X["q1"].value_counts().to_dict()
    assert rows[0].equals(rows[12])


def test_a_loaded_model_explains_as_the_fitted_one_does():
    pytest.importorskip("shap")
    X, y = customers()
    X["band"] = pd.cut(X["charge"], 3)
    model = quick().fit(X, y)
    once = reloaded(model)
    real, synthetic = model.explain(X[:20]), once.explain(X[:20])
    assert (real.values - synthetic.values).std() < 0.15 * real.values.std()
    np.testing.assert_allclose(synthetic.base_values, real.base_values, atol=0.03)
    assert reloaded(once)._state.background.rebuild().equals(once._state.background.rebuild())


def test_a_learner_that_was_passed_in_fitted_is_saved_unfitted():
    X, y = base_table()
    own = KNeighborsClassifier().fit(X, y)
    assert X[5].tobytes() not in pickle.dumps(quick([("own", own)]).fit(X, y))
    assert X[5].tobytes() in pickle.dumps(own)


@pytest.mark.parametrize("learner", ["knn", "kernel", ("own", KNeighborsClassifier())], ids=str)
@pytest.mark.parametrize("max_levels", [1, 2])
def test_an_unused_learner_leaves_its_rows_behind(learner, max_levels):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(300, 30))
    y = X[:, 0] + X[:, 1] + rng.logistic(size=300) / 8 > 0
    tune = {"kernel": {"gamma": [50.0]}} if learner == "kernel" else False
    options = {"max_levels": max_levels, "tol": 0, "selection": "all", "tune": tune}
    model = quick(["logistic", learner], **options).fit(X, y)
    assert model._state.cascade.used == [(1, "logistic")]
    row = model._state.cascade.scaler.transform(X.astype(np.float32))[5].tobytes()
    assert row in pickle.dumps(model._state.cascade) and row not in pickle.dumps(model)
    restored = reloaded(model, trusted=True)
    assert list(restored.learner_proba(X)) == list(restored.oof_learner_proba_) == [(1, "logistic")]
    np.testing.assert_array_equal(restored.predict_proba(X), model.predict_proba(X))
    assert len(restored.leaderboard(X + 1, y)) == len(model.leaderboard())
    assert restored.extend(["lda"], X, y).oof_score_ > model.oof_score_ - 0.01
    assert len(reloaded(model, True, trusted=True).learner_proba(X)) == len(model.learner_proba(X))
