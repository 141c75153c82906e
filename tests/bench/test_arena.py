"""The arena's ratings, and the whole command on small files."""

import json

import numpy as np
import pandas as pd
import pytest

from bench.arena import ratings, report
from bench.arena.__main__ import main
from tests.helpers import blobs


def test_three_wins_in_four_are_191_points():
    errors = pd.DataFrame({ratings.BASELINE: 1.0, "other": [0.5, 0.5, 0.5, 2.0] * 200})
    elo = ratings.elo(errors)
    assert elo[ratings.BASELINE] == 1000
    assert elo["other"] == pytest.approx(1000 + 400 * np.log10(3), abs=1)


@pytest.mark.slow
def test_a_run_is_recorded_cached_and_blended_again(tmp_path, capsys):
    folder = tmp_path / "sets"
    folder.mkdir()
    for name, n_classes in (("two", 2), ("three", 3)):
        X, y = blobs(300, n_classes)
        frame = pd.DataFrame(X).rename(columns=str).assign(target=y, is_test=np.arange(300) >= 200)
        frame.to_parquet(folder / f"{name}.parquet")
    lines = [(d, m, 0.5, 9.0) for d in ("two", "three") for m in report.NAMED]
    published = pd.DataFrame(lines, columns=["dataset", "method", "metric_error", "time_train_s"])
    published.to_csv(folder / "published.csv")
    params = {"learners": ["logistic", "knn"], "max_levels": 1}
    common = [str(folder), "--results", str(tmp_path), "--out", str(tmp_path / "out")]
    main([*common, "--params", json.dumps(params)])
    records = pd.read_json(tmp_path / "sets.jsonl", lines=True).set_index("dataset")
    assert f"{records['error']['two'] / 0.5:.4g}" in capsys.readouterr().out
    assert (tmp_path / "out" / "error-against-time.png").exists()

    main([*common, "--no-fit", "--portfolio", "logistic", "knn"])
    again = capsys.readouterr().out
    assert all(f"{error:.3g}"[:-1] in again for error in records["error"])
