"""Executes every code cell of the example notebook on a small competition, with two learners."""

import functools
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import MC3RClassifier, load

NOTEBOOK = Path(__file__).parents[2] / "examples" / "kaggle.ipynb"


def test_the_notebook_writes_a_good_submission(tmp_path, monkeypatch, capsys):
    pyplot = pytest.importorskip("matplotlib.pyplot")
    rng = np.random.default_rng(0)
    answers = np.arange(120) % 2 == 0
    passengers = pd.DataFrame(
        {
            "PassengerId": [f"{i:04d}_01" for i in range(120)],
            "HomePlanet": rng.choice(["Earth", "Mars", None], 120),
            "Spa": rng.normal(size=120) + 4 * answers,
        }
    )
    folder = tmp_path / "input" / "competition"
    folder.mkdir(parents=True)
    passengers.assign(Transported=answers)[:80].to_csv(folder / "train.csv", index=False)
    passengers[80:].to_csv(folder / "test.csv", index=False)
    card = folder.parent / "source" / "bench" / "card"
    card.mkdir(parents=True)
    (card.parent / "__init__.py").touch()
    (card / "__main__.py").write_text("import sys; print('card:', *sys.argv[1:])")
    monkeypatch.chdir(tmp_path)
    quick = functools.partial(MC3RClassifier, learners=["logistic", "lda"], max_levels=2)
    monkeypatch.setattr("mc3_gpu.MC3RClassifier", quick)

    cells = json.loads(NOTEBOOK.read_text(encoding="utf-8"))["cells"]
    settings, *others = ("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    variables = {}
    exec(settings, variables)
    variables["INPUT"] = folder.parent
    for source in others:
        exec(source, variables)
    pyplot.close("all")
    assert f"card: --out {tmp_path}" in capsys.readouterr().out

    submission = pd.read_csv("submission.csv", dtype={"PassengerId": str})
    assert submission["PassengerId"].tolist() == passengers["PassengerId"][80:].tolist()
    assert (submission["Transported"] == answers[80:]).mean() > 0.85
    assert load("model.mc3").predict(passengers[80:]).tolist() == submission["Transported"].tolist()
