"""The learner "embedding" against the real library, with MiniLM from the hub."""

import json
import shutil
import sys
import zipfile
from importlib.util import find_spec

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import MC3RClassifier, MC3Regressor, load
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.pretrained import embedding
from mc3_gpu._learners.pretrained.weights import Weights
from mc3_gpu._tables.features.features import TextColumns
from tests.learners.pretrained.support import FIXTURES, MINI_LM, remarks, write_checkpoint

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not find_spec("sentence_transformers"), reason="needs the extra pretrained"),
]
TUNE = {"embedding": {"model": [MINI_LM]}}
NEW, TRUTH = remarks(slice(8, None))


def model_of(*learners, **params):
    return MC3RClassifier(list(learners), **{"tune": TUNE, "cv": 3, "random_state": 0} | params)


@pytest.fixture
def encoded(monkeypatch):
    """Every text that reaches the encoder."""
    texts, encode = [], embedding._encode

    def noting(encoder, some, device):
        texts.extend(some)
        return encode(encoder, some, device)

    monkeypatch.setattr(embedding, "_encode", noting)
    return texts


@pytest.fixture
def folder(tmp_path):
    """A user's own copy of the encoder."""
    snapshot, copy = Weights.locate("embedding", MINI_LM).path(), tmp_path / "all-MiniLM-L6-v2"
    shutil.copytree(snapshot, copy, ignore=shutil.ignore_patterns("*.safetensors"))
    (copy / "model.safetensors").symlink_to(snapshot / "model.safetensors")
    return copy


def test_the_vectors_are_the_librarys():
    from sentence_transformers import SentenceTransformer

    columns = [["a long way to go", None, "好用"], ["short", "a long way to go", None]]
    weights = Weights.locate("embedding", MINI_LM)
    texts = TextColumns.from_columns([np.array(column, object) for column in columns])
    encoder = SentenceTransformer(str(weights.path()), device="cpu")
    for made, column in zip(
        embedding.embed_texts(texts, weights, np, 1, Budget()), columns, strict=True
    ):
        expected = [encoder.encode(text) if text else np.full(384, np.nan) for text in column]
        np.testing.assert_allclose(made, expected, atol=1e-5)


def test_it_knows_words_that_training_lacks_and_encodes_each_text_once(encoded):
    X, y = remarks()
    tune = {"embedding": TUNE["embedding"] | {"C": [0.1, 1.0]}}
    model = model_of("lda", "sparse", "embedding", tune=tune, tuning_cv=2, n_jobs=2).fit(X, y)
    assert sorted(encoded) == sorted(X["remark"])
    encoded.clear()
    assert model.score(pd.concat([NEW] * 3), np.tile(TRUTH, 3)) > 0.85
    assert sorted(encoded) == sorted(NEW["remark"])
    assert (model.classes_[model.learner_proba(NEW)[1, "sparse"].argmax(1)] == TRUTH).mean() < 0.6


def test_it_can_join_a_fitted_model_and_be_refitted(encoded):
    X, y = remarks()
    model = model_of("lda", tune=False, refit=True).fit(X, y)
    model.set_params(tune=TUNE).extend(["embedding"], X, y)
    assert sorted(encoded) == sorted(X["remark"])
    assert model.score(NEW, TRUTH) > 0.85


def test_missing_texts_single_rows_and_upper_levels():
    X, y = remarks()
    X.loc[::10, "remark"] = None
    model = model_of("lda", "embedding", combiner="vote", max_levels=2).fit(X, y)
    new = NEW.assign(remark=NEW["remark"].mask(NEW.index == 0))
    expected = model.learner_proba(new)[2, "embedding"]
    for row in (0, 1):
        found = model.learner_proba(new[row : row + 1])[2, "embedding"]
        np.testing.assert_allclose(found[0], expected[row], atol=1e-4)


def test_no_better_than_chance_it_encodes_no_new_text(encoded):
    X, y = remarks()
    model = model_of("lda", "embedding").fit(X, np.random.default_rng(0).permutation(y))
    encoded.clear()
    model.predict(NEW)
    assert model.leaderboard().set_index("learner")["role"]["embedding"] == "screened out"
    assert not encoded


def test_a_model_from_the_hub_finds_its_weights_in_a_folder(folder, tmp_path, monkeypatch):
    model, path = model_of("embedding").fit(*remarks()), tmp_path / "model.mc3"
    model.save(path)
    expected, revision = model.predict_proba(NEW), Weights.locate("embedding", MINI_LM).revision
    assert len(revision) == 40 and revision in zipfile.Path(path, "manifest.json").read_text()
    assert path.stat().st_size < 100_000
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path / "cache"))
    with pytest.raises(OSError, match="Put the folder 'all-MiniLM-L6-v2'"):
        load(path).predict(NEW)
    monkeypatch.setenv("MC3_WEIGHTS", str(tmp_path))
    np.testing.assert_allclose(load(path).predict_proba(NEW), expected, atol=1e-5)
    (folder / "sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    with pytest.raises(OSError, match=f"other weights.*revision {revision}"):
        load(path).predict(NEW)


def test_code_that_comes_with_an_encoder_is_not_run(folder, monkeypatch):
    (folder / "own_pooling.py").write_text("class Pooling: pass")
    modules = json.loads((folder / "modules.json").read_text())
    modules[1]["type"] = "own_pooling.Pooling"
    (folder / "modules.json").write_text(json.dumps(modules))
    monkeypatch.syspath_prepend(folder)
    with pytest.raises(OSError, match="without code of its own"):
        model_of("embedding", tune={"embedding": {"model": [folder]}}).fit(*remarks())
    assert not [name for name in sys.modules if "own_pooling" in name]


def test_a_distilled_model_needs_no_encoder(encoded):
    X, y = remarks()
    model = model_of("sparse", "embedding", max_levels=1, combiner="vote").fit(X, y)
    student = model.distill(X, n_rows=3000)
    encoded.clear()
    assert student.score(X, y) > 0.8 and not encoded


def test_beside_cupy_a_cpu_build_of_pytorch_encodes_on_the_host(standin):
    on_gpu, on_cpu = (model_of("embedding", device=d).fit(*remarks()) for d in ("cuda", "cpu"))
    np.testing.assert_allclose(on_gpu.predict_proba(NEW), on_cpu.predict_proba(NEW), atol=5e-3)


def test_the_extreme_preset_tries_both(tmp_path):
    tabicl = {"model": [write_checkpoint(tmp_path / "tiny.ckpt")], "n_estimators": [1]}
    model = MC3RClassifier.preset("extreme", tune=TUNE | {"tabicl": tabicl}, cv=2, max_levels=1)
    board = model.fit(*remarks()).leaderboard().set_index("learner")
    assert board["weight"]["embedding"] > 0.3 and board["role"]["tabicl"] == "screened out"


@pytest.mark.parametrize("fixture", sorted(FIXTURES.glob("*.mc3")), ids=lambda path: path.stem)
def test_released_files_predict_as_they_did(fixture, monkeypatch):
    monkeypatch.setenv("MC3_WEIGHTS", str(FIXTURES))
    found = np.stack(list(load(fixture).learner_proba(NEW).values()))
    np.testing.assert_allclose(found, np.load(fixture.with_suffix(".npy")), atol=1e-4)


def test_a_number_is_learnt_from_the_meaning_and_saved(tmp_path):
    prices = {"animal": 100.0, "food": 10.0, "vehicle": 200.0}
    X, kinds = remarks()
    model = MC3Regressor(["embedding"], tune=TUNE, cv=3, random_state=0)
    predicted = model.fit(X, [prices[kind] for kind in kinds]).predict(NEW)
    truth = np.array([prices[kind] for kind in TRUTH])
    assert np.sqrt(np.mean((predicted - truth) ** 2)) < 0.6 * truth.std()
    model.save(tmp_path / "model.mc3")
    np.testing.assert_allclose(load(tmp_path / "model.mc3").predict(NEW), predicted, atol=0.01)
