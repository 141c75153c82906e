"""Model files."""

import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import f1_score, make_scorer
from sklearn.model_selection import GroupKFold, RepeatedStratifiedKFold, TimeSeriesSplit
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from mc3_gpu import MC3RClassifier, MC3SClassifier, load
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._after_fit.saving.released_pickles import TAG_OF_CLASS
from mc3_gpu._learners.catalogue import BUILT_IN
from mc3_gpu._utils.serializable import CLASSES
from tests.after_fit.saving.make_fixture import answers, rich_table, table, vector_table
from tests.helpers import QUICK, base_table, blobs, customers

# CI adds a folder of models that other versions of scikit-learn and NumPy have just written.
FOLDERS = [Path(__file__).parent / "fixtures", *filter(None, [os.environ.get("MC3_MORE_MODELS")])]
FIXTURES = [path for folder in FOLDERS for path in sorted(Path(folder).glob("*.mc3"))]
RICH = [path for path in FIXTURES if "-rich-" in path.name]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.mc3"


def test_there_are_fixtures_in_every_folder():
    assert {path.parent for path in FIXTURES} == set(map(Path, FOLDERS))


def test_every_saved_class_has_a_fixture():
    kept = [*FOLDERS[0].glob("*.mc3"), *FOLDERS[0].glob("pretrained/*.mc3")]
    text = "".join(zipfile.Path(path, "manifest.json").read_text("utf-8") for path in kept)
    ours = {tag for tag, cls in CLASSES.items() if cls.__module__.startswith("mc3_gpu")}
    assert {tag for tag in ours if f'["{tag}", ' not in text} == {"user_estimator"}  # a pickle


@pytest.mark.parametrize("fixture", RICH, ids=lambda path: path.stem)
def test_released_views_students_and_other_estimators_answer_as_they_did(fixture):
    X, _ = vector_table() if "vectors" in fixture.name else rich_table()
    found = answers(load(fixture), X)
    np.testing.assert_allclose(found, np.load(fixture.with_suffix(".npy")), atol=1e-4)


@pytest.mark.parametrize("fixture", [f for f in FIXTURES if f not in RICH], ids=lambda f: f.stem)
def test_released_files_open_whole(fixture):
    model = load(fixture)
    X, _ = table()
    np.testing.assert_allclose(
        model.predict_proba(X), np.load(fixture.with_suffix(".npy")), atol=1e-5
    )
    assert model.leaderboard()["level"][:-1].max() == model.n_levels_
    assert model.oof_proba_.shape == (len(X), 4)


@pytest.mark.parametrize(
    ("engine", "n_classes"), [("native", 2), ("native", 3), ("sklearn", 2), ("sklearn", 3)]
)
def test_built_in_learners_round_trip_without_pickle(engine, n_classes, path):
    X, y = table(150)
    y = np.where(y == "c", "abc"[n_classes - 1], y)
    tune = {name: {"n_estimators": [8]} for name in ("forest", "extra_trees")}
    tune |= {"boosting": {"max_iter": [15]}, "mlp": {"max_iter": [5]}}
    model = MC3SClassifier(list(BUILT_IN), tune=tune, cv=2, engine=engine, combiner="vote")
    model.fit(X, y).save(path, keep_rows=True)
    copy = load(path)
    new = table(200)[0].assign(colour=["red", None, "pink", "blue"] * 50)
    for key, proba in model.learner_proba(new).items():
        np.testing.assert_allclose(copy.learner_proba(new)[key], proba, atol=1e-5, err_msg=str(key))
    assert type(copy) is MC3SClassifier
    assert copy.get_params() == model.get_params() | {"device": "cpu"}
    assert np.array_equal(copy.oof_proba_, model.oof_proba_)
    pd.testing.assert_frame_equal(copy.leaderboard(), model.leaderboard())
    pd.testing.assert_frame_equal(copy.columns(), model.columns())
    copy.save(path)
    assert np.array_equal(load(path).predict(new), model.predict(new))


@pytest.mark.parametrize(
    "cv", [GroupKFold(3), TimeSeriesSplit(2, gap=1), RepeatedStratifiedKFold(n_repeats=2)]
)
def test_splitters_and_scorers_need_no_trust(cv, path):
    groups = np.arange(60) // 6 if isinstance(cv, GroupKFold) else None
    model = MC3RClassifier(["lda"], cv=cv, scoring=make_scorer(f1_score, average="macro"))
    model.set_params(random_state=np.random.RandomState(0)).fit(*base_table(), groups=groups).save(
        path
    )
    assert repr(load(path).cv) == repr(cv)


def test_a_users_learner_loads_only_when_trusted(path):
    X, y = base_table()
    model = MC3SClassifier(["lda", ("own", GaussianNB())]).fit(X, y)
    model.save(path)
    with pytest.raises(ValueError, match=r"GaussianNB.*trusted=True"):
        load(path)
    assert np.array_equal(load(path, trusted=True).predict_proba(X), model.predict_proba(X))
    rewrite(path, pickled=[])
    with pytest.raises(ValueError, match="damaged"):
        load(path)


@pytest.mark.parametrize("fixture", sorted(FOLDERS[0].glob("pickled/*.mc3")), ids=lambda f: f.stem)
def test_a_released_file_whose_own_learner_is_one_of_our_models_opens(fixture, path):
    if fixture.name.startswith("v3") and pd.__version__ < "3":
        pytest.skip("It holds pickles from newer versions of pandas and scikit-learn.")
    model, expected = load(fixture, trusted=True), np.load(fixture.with_suffix(".npy"))
    np.testing.assert_allclose(model.predict_proba(table()[0]), expected, atol=1e-5)
    model.save(path)
    found = load(path, trusted=True).predict_proba(table()[0])
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_every_released_class_name_maps_to_a_tag_that_exists():
    assert set(TAG_OF_CLASS.values()) <= set(CLASSES)


class Reversed(MC3RClassifier):
    def predict_proba(self, X):
        return super().predict_proba(X)[:, ::-1]


@pytest.mark.parametrize("kind", ["direct", "pipeline", "frozen", "subclass"])
def test_our_model_as_a_learner_is_saved_without_naming_a_private_class(kind, path):
    X, y = base_table()
    options = {"cv": 2, "max_levels": 1, "tune": {"boosting": {"max_iter": [3]}}, "n_jobs": 1}
    inner = (Reversed if kind == "subclass" else MC3RClassifier)(["boosting"], **options)
    if kind == "pipeline":
        inner = make_pipeline(FunctionTransformer(), inner)
    if kind == "frozen":
        inner = FrozenEstimator(inner.fit(X, np.unique(y, return_inverse=True)[1]))
    model = MC3RClassifier([("inner", inner, "codes")], cv=2, max_levels=1, combiner="vote")
    model.fit(X, y).save(path)
    with zipfile.ZipFile(path) as archive:
        pickles = [archive.read(name) for name in archive.namelist() if name.endswith(".pkl")]
    assert bool(pickles) == (kind != "direct") and b"mc3_gpu" not in b"".join(pickles)
    loaded = load(path, trusted=kind != "direct")
    assert type(loaded.learners[0][1]) is type(inner)
    expected = model.learner_proba(X)[1, "inner"]
    np.testing.assert_allclose(loaded.learner_proba(X)[1, "inner"], expected, atol=1e-5)


def test_trees_with_a_loop_are_refused():
    nodes, leaf = np.zeros(1, int), np.zeros((1, 2), int)
    with pytest.raises(ValueError, match="leads back"):
        CLASSES["tree_arrays"](nodes, nodes, nodes, leaf, nodes, nodes, leaf, nodes, "raw", True)


def test_a_failed_save_leaves_the_old_file(path):
    MC3SClassifier(QUICK).fit(*base_table()).save(path)
    before = path.read_bytes()
    own = make_pipeline(FunctionTransformer(lambda X: X), GaussianNB())
    with pytest.raises(TypeError, match="cannot be pickled"):
        MC3SClassifier([("own", own)]).fit(*base_table()).save(path)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_bytes() == before


def test_the_rows_kept_for_explain_keep_their_types():
    X = customers(20)[0].assign(long=2**62 + np.arange(20), short=np.float32(0.1))
    for cells in (X, X[["tenure", "charge", "long"]]):
        cells = cells.set_axis(3 * np.arange(cells.shape[1]), axis=1)
        rebuilt = SerializedFrame.from_cells(cells).rebuild()
        pd.testing.assert_frame_equal(rebuilt, cells, check_exact=True)


def test_reference_rows_are_stored_once(path):
    X, y = blobs(500)
    MC3RClassifier(["knn"], tol=0, combiner="vote", protocol="halves").fit(X, y).save(path)
    with zipfile.ZipFile(path) as archive:
        shapes = [np.load(archive.open(n)).shape for n in archive.namelist() if n.endswith(".npy")]
    assert shapes.count((500, 8)) == 1
    assert shapes.count((500, 7)) == 2


def rewrite(path, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members["manifest.json"] = json.dumps(json.loads(members["manifest.json"]) | changes)
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)


def flip_bytes(path):
    data = bytearray(path.read_bytes())
    data[100:400] = bytes(300)
    path.write_bytes(data)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda path: path.write_bytes(path.read_bytes()[:-100]), "cut short"),
        (flip_bytes, "damaged"),
        (lambda path: path.write_bytes(b""), "not an mc3_gpu model"),
        (lambda path: path.write_bytes(pickle.dumps([1])), "not an mc3_gpu model"),
        (lambda path: zipfile.ZipFile(path, "w").close(), "not an mc3_gpu model"),
        (lambda path: rewrite(path, version=99), "version 99.*Upgrade"),
    ],
)
def test_a_bad_file_is_explained(spoil, message, path):
    MC3SClassifier(["lda"]).fit(*base_table()).save(path)
    spoil(path)
    with pytest.raises(ValueError, match=message):
        load(path)
