"""The ratings among TabArena's published results."""

import numpy as np
import pandas as pd
import pytest

from bench.datasets import DATA_VARIABLE
from bench.suites import arena


def test_three_wins_in_four_are_191_points():
    errors = pd.DataFrame({arena.BASELINE: 1.0, "other": [0.5, 0.5, 0.5, 2.0] * 200})
    elo = arena.fit_elo(errors)
    assert elo[arena.BASELINE] == 1000
    assert elo["other"] == pytest.approx(1000 + 400 * np.log10(3), abs=1)


def test_the_kept_records_are_rated_against_the_published_errors(tmp_path, monkeypatch):
    monkeypatch.setenv(DATA_VARIABLE, str(tmp_path))
    ours = pd.read_json(arena.RESULTS / "arena" / "arena.jsonl", lines=True)
    ours = ours[ours["method"] == "default"]
    published = pd.concat(
        ours.assign(method=name, metric_error=2 * ours["error"], time_train_s=9.0)
        for name in arena.NAMED
    )
    (tmp_path / "arena").mkdir()
    columns = ["dataset", "method", "metric_error", "time_train_s"]
    published[columns].to_csv(tmp_path / "arena" / "published.csv")
    found = arena.run(only_aside=True, without=["polish"], out=tmp_path).loc["default"]
    assert list(found[["sets", "ratio", "rank"]]) == pytest.approx([6, 0.5, 1])
    assert (tmp_path / "arena.png").exists()
