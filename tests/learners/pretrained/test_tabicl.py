"""The learner "tabicl" against the real library, with a tiny checkpoint."""

import pickle
import shutil
import zipfile
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from mc3_gpu import MC3RClassifier, load
from mc3_gpu._cli import doctor
from mc3_gpu._estimators import planning
from mc3_gpu._learners.pretrained import base, in_context
from mc3_gpu._learners.pretrained.weights import SOURCES
from tests.helpers import blobs
from tests.learners.pretrained.support import write_checkpoint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("tabicl"), reason="needs the extra pretrained"),
]
CV = StratifiedKFold(2)


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    monkeypatch.delenv("MC3_WEIGHTS", raising=False)
    return write_checkpoint(tmp_path / "tiny.ckpt")


@pytest.fixture
def offline(tmp_path, monkeypatch):
    """No hub, and nothing in its cache."""
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))


def model_on(checkpoint, learners=("tabicl",), own=None, **params):
    tune = {"tabicl": {"model": [checkpoint], "n_estimators": [2]} | (own or {})}
    return MC3RClassifier(list(learners), tune=tune, **{"cv": CV, "random_state": 0} | params)


def library(checkpoint):
    from tabicl import TabICLClassifier

    return TabICLClassifier(2, model_path=checkpoint, allow_auto_download=False, device="cpu")


def mixed(n_classes, n=144):
    """The colours' alphabetical order is that of their counts, so both sides number them alike."""
    rng, y = np.random.default_rng(0), np.arange(n) % n_classes
    colour = rng.choice(["amber", "blue", "cyan", None], n, p=[0.5, 0.3, 0.1, 0.1])
    size = np.where(rng.random(n) < 0.1, np.nan, y + rng.integers(40, size=n) / 8)
    return pd.DataFrame({"size": size, "colour": colour, "age": rng.integers(90, size=n)}), y


@pytest.mark.parametrize("n_classes", [2, 12])
def test_it_gives_the_librarys_own_values_also_from_a_file(checkpoint, n_classes, tmp_path):
    X, y = mixed(n_classes)
    model = model_on(checkpoint).fit(X, y)
    expected = cross_val_predict(library(checkpoint), X, y, cv=CV, method="predict_proba")
    assert expected.std(axis=0).min() > 1e-4  # so that a row's place matters
    np.testing.assert_allclose(model.oof_learner_proba_[1, "tabicl"], expected, atol=1e-6)
    new = X[:9].assign(colour=["cyan", None, "never seen"] * 3)
    folds = [library(checkpoint).fit(X.iloc[rows], y[rows]) for rows, _ in CV.split(X, y)]
    expected = np.mean([fold.predict_proba(new) for fold in folds], axis=0)
    model.save(tmp_path / "model.mc3")
    for copy in (model, load(tmp_path / "model.mc3"), pickle.loads(pickle.dumps(model))):
        np.testing.assert_allclose(copy.learner_proba(new)[1, "tabicl"], expected, atol=1e-6)
    np.testing.assert_allclose(model.learner_proba(new[1:2])[1, "tabicl"], expected[1:2], atol=1e-6)


def test_refitted_it_is_the_library_on_all_rows(checkpoint):
    X, y = mixed(3)
    found = model_on(checkpoint, refit=True).fit(X, y).learner_proba(X[:9])[1, "tabicl"]
    np.testing.assert_allclose(found, library(checkpoint).fit(X, y).predict_proba(X[:9]), atol=1e-6)


def test_a_class_that_a_fold_lacks_gets_no_probability(checkpoint):
    X, y = blobs(60)
    y[y == 0], y[0] = 2, 0
    with pytest.warns(UserWarning):
        proba = model_on(checkpoint).fit(X, y).oof_learner_proba_[1, "tabicl"]
    assert proba[0, 0] == 0 < proba[0, 1:].min()


def test_a_file_holds_no_weights_and_refuses_others(checkpoint, tmp_path, monkeypatch):
    X, y = blobs(60)
    model, path = model_on(checkpoint).fit(X, y), tmp_path / "model.mc3"
    model.save(path)
    expected = model.predict_proba(X)
    with zipfile.ZipFile(path) as archive:
        assert sum(entry.file_size for entry in archive.infolist()) < checkpoint.stat().st_size
    (tmp_path / "moved").mkdir()
    shutil.move(checkpoint, tmp_path / "moved")
    with pytest.raises(OSError, match=r"cannot find.*Put the file 'tiny.ckpt'"):
        load(path).predict(X)
    write_checkpoint(checkpoint, seed=1)
    for copy in (model, load(path)):
        with pytest.raises(OSError, match="fitted with other weights"):
            copy.predict(X)
    monkeypatch.setenv("MC3_WEIGHTS", str(tmp_path / "moved"))
    np.testing.assert_allclose(load(path).predict_proba(X), expected, atol=1e-6)


def test_without_the_hub_the_default_weights_come_from_a_folder(
    checkpoint, offline, monkeypatch, capsys
):
    model, default = MC3RClassifier(["tabicl"], cv=2), SOURCES["tabicl"].checkpoint
    with pytest.raises(OSError, match=f"hub did not give them.*{default}.*MC3_WEIGHTS"):
        model.fit(*blobs(60))
    monkeypatch.setenv("MC3_WEIGHTS", str(checkpoint.parent))
    path = checkpoint.rename(checkpoint.with_name(default))
    assert model.fit(*blobs(60)).oof_learner_proba_.keys() == {(1, "tabicl")}
    monkeypatch.setattr(doctor, "gpu_problem", lambda: "no CUDA device is visible")
    doctor.run()
    report = capsys.readouterr().out
    assert f"jingang/TabICL: at {path}" in report and "MiniLM-L12-v2: not here yet" in report


def test_a_checkpoint_that_holds_code_is_not_run(tmp_path):
    import torch

    class Marking:
        def __reduce__(self):
            return open, (str(tmp_path / "mark"), "w")

    torch.save({"config": Marking()}, tmp_path / "other.ckpt")
    with pytest.raises(OSError, match="no checkpoint of a TabICL classifier"):
        model_on(tmp_path / "other.ckpt").fit(*blobs(60))
    assert not (tmp_path / "mark").exists()


def test_past_its_limits_it_samples_and_says_so(checkpoint):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 12))
    model = model_on(checkpoint, own={"max_rows": [80], "max_columns": [3]}).fit(X, X[:, 7] > 0)
    assert model.leaderboard()["derived"][0] == "a sample of 80 rows, 3 of 12 columns"
    for fold in model._state.cascade.levels[0].members[0].models:
        assert fold.model.rows.shape == (80, 3) and 7 in fold.model.columns


def test_no_better_than_chance_it_gets_no_weight_and_is_never_run(checkpoint):
    X, y = blobs(200)
    model = model_on(checkpoint, ["naive_bayes", "lda", "tabicl"]).fit(X, y)
    row = model.leaderboard().set_index("learner").loc["tabicl"]
    assert (row["weight"], row["role"]) == (0, "screened out")
    checkpoint.unlink()
    assert model.score(X, y) > 0.7 and (1, "tabicl") not in model.learner_proba(X)


def test_its_memory_is_counted(checkpoint, monkeypatch):
    X = np.random.default_rng(0).normal(size=(2000, 50))
    monkeypatch.setattr(planning, "free_bytes", lambda xp: 50 * 2**20)
    MC3RClassifier(["lda"], max_levels=1).fit(X, X[:, 0] > 0)
    with pytest.raises(MemoryError, match="This fit needs"):
        model_on(checkpoint).fit(X, X[:, 0] > 0)


@pytest.mark.parametrize("full", [False, True])
def test_on_a_gpu_each_library_hands_back_its_pool(standin, checkpoint, monkeypatch, full):
    """PyTorch is told that it has a GPU, and then computes on the CPU."""
    import torch

    events, by_library = [], in_context.InContext._run_tabicl

    def on_the_cpu(self, new, path, device):
        events.append(device)
        if full:
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return by_library(self, new, path, "cpu")

    X, y = blobs(60)
    expected = model_on(checkpoint, device="cpu").fit(X, y).oof_proba_
    monkeypatch.setattr(base, "has_cuda", lambda: True)
    monkeypatch.setattr(in_context.InContext, "_run_tabicl", on_the_cpu)
    monkeypatch.setattr(torch.cuda, "empty_cache", lambda: events.append("torch"))
    pool = type(standin.get_default_memory_pool())
    monkeypatch.setattr(pool, "free_all_blocks", lambda self: events.append("cupy"))
    model = model_on(checkpoint, device="auto")  # which would leave so small a table to the CPU
    if full:
        with pytest.raises(MemoryError, match="PyTorch ran out of GPU memory"):
            model.set_params(device="cuda").fit(X, y)
    else:
        np.testing.assert_allclose(model.fit(X, y).oof_proba_, expected, atol=1e-3)
        assert model.leaderboard()["device"][0] == "cuda"
    assert events[:6] == ["cupy", "cuda:0", "torch"] * 2
