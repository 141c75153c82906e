"""What happens without the extra, or without weights. Nothing here needs PyTorch."""

import subprocess
import sys

import pytest

from mc3_gpu import MC3RClassifier, load
from mc3_gpu._cli import doctor
from mc3_gpu._learners.catalogue import PRETRAINED
from mc3_gpu._learners.pretrained import weights
from mc3_gpu._method.presets.presets import PRESETS
from mc3_gpu._tables.features.features import Shape
from tests.helpers import Spy, blobs
from tests.learners.pretrained.support import FIXTURES, remarks


@pytest.fixture
def no_extra(monkeypatch):
    monkeypatch.setattr(weights, "find_spec", lambda name: None)


@pytest.fixture
def extra(monkeypatch):
    monkeypatch.setattr(weights, "find_spec", lambda name: True)
    monkeypatch.delenv("MC3_WEIGHTS", raising=False)


def fit_beside_a_spy(name, **params):
    Spy.calls.clear()
    MC3RClassifier([("spy", Spy()), name], **params).fit(*remarks())


@pytest.mark.parametrize("name", PRETRAINED)
def test_a_missing_extra_is_named_before_anything_is_fitted(no_extra, name):
    with pytest.raises(ImportError, match=rf"'{name}' needs torch.*\.\[pretrained\]"):
        fit_beside_a_spy(name)
    assert not Spy.calls


def test_the_preset_does_not_go_on_without_the_extra(no_extra):
    with pytest.raises(ImportError, match="extra pretrained"):
        MC3RClassifier.preset("extreme").fit(*blobs(60))


@pytest.mark.parametrize("name", PRETRAINED)
def test_missing_weights_are_named_with_where_to_put_them(extra, name, tmp_path):
    with pytest.raises(OSError, match=rf"'{name}' cannot find.*no weights lie.*MC3_WEIGHTS"):
        fit_beside_a_spy(name, tune={name: {"model": [tmp_path]}})
    assert not Spy.calls


@pytest.mark.parametrize("grid", [{"model": [3]}, {"max_rows": [0]}, {"n_estimators": [None]}])
def test_bad_parameters_are_named(extra, grid):
    with pytest.raises(ValueError, match=f"`tune` sets {next(iter(grid))}=.* for 'tabicl'"):
        fit_beside_a_spy("tabicl", tune={"tabicl": grid})


def test_without_text_the_embedding_is_left_out(no_extra):
    with pytest.warns(UserWarning, match="needs a column of free text.*left out"):
        model = MC3RClassifier(["lda", "embedding"], max_levels=1).fit(*blobs(60))
    assert "embedding" not in set(model.leaderboard()["learner"])
    with pytest.raises(ValueError, match="needs a column of free text"):
        MC3RClassifier(["embedding"]).fit(*blobs(60))


@pytest.mark.parametrize(("n_texts", "joining"), [(0, {"tabicl"}), (1, {"tabicl", "embedding"})])
def test_only_the_extreme_preset_has_them(n_texts, joining):
    shape = Shape(1000, 10, 2, n_texts=n_texts)
    wanted = {name: {r.learner for r in PRESETS[name](shape) if r.wanted} for name in PRESETS}
    assert wanted.pop("extreme") == wanted["best"] | joining
    assert not set(PRETRAINED) & set().union(*wanted.values())


def test_a_saved_model_opens_without_the_extra_and_names_it_to_predict(no_extra):
    model = load(FIXTURES / "v3-pretrained.mc3")
    assert set(model.leaderboard()["learner"]) >= set(PRETRAINED)
    with pytest.raises(ImportError, match="extra pretrained"):
        model.predict(remarks()[0])


def test_the_doctor_names_the_extra(no_extra, monkeypatch, capsys):
    monkeypatch.setattr(doctor, "gpu_problem", lambda: "no CUDA device is visible")
    doctor.run()
    assert capsys.readouterr().out.count("needs the extra pretrained") == 2


def test_an_encoders_hash_covers_what_it_computes_with_and_nothing_else(extra, tmp_path):
    (tmp_path / "1_Pooling").mkdir()

    def hash_after(name, text):
        (tmp_path / name).write_text(text)
        return weights.Weights.locate("embedding", str(tmp_path)).sha256

    first = hash_after("model.safetensors", "a")
    assert {hash_after(name, "a") for name in ("README.md", "pytorch_model.bin")} == {first}
    telling = ("model.safetensors", "tokenizer.json", "1_Pooling/config.json")
    assert len({first, *(hash_after(name, "bb") for name in telling)}) == 4


@pytest.mark.slow
def test_the_libraries_are_not_imported_by_the_package_or_another_preset():
    program = """
import sys, mc3_gpu
mc3_gpu.MC3RClassifier.preset("fast").fit([[i] for i in range(30)], [0, 1] * 15).predict([[1]])
print(*{"torch", "tabicl", "sentence_transformers", "huggingface_hub"} & set(sys.modules))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"
