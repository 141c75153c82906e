"""The comparison of two versions, and the whole command on small files."""

import json

import numpy as np
import pandas as pd
import pytest

from bench.broad import comparison, suites
from bench.broad.__main__ import _level_one, main
from tests.helpers import blobs


def test_ratios_are_of_the_mean_losses_on_shared_splits_with_the_offset():
    lines = [("a", 0, "old", 0.18), ("a", 1, "old", 0.18), ("a", 2, "old", 9.0)]
    lines += [("a", 0, "new", 0.06), ("a", 1, "new", 0.10)]
    lines += [("b", 0, "old", 0.08), ("b", 0, "new", 0.105)]
    records = pd.DataFrame(lines, columns=["dataset", "fold", "method", "log_loss"])
    ratios = comparison.by_set(
        records.assign(error=1.0, cpu_seconds=1.0, predict_seconds=1.0), "new", "old"
    )
    assert ratios["log_loss"].to_dict() == pytest.approx({"a": 0.5, "b": 1.25})
    found = comparison.summary(ratios)
    assert found["log_loss"] == pytest.approx(np.sqrt(0.5 * 1.25))
    assert (found["low"], found["high"]) == pytest.approx((0.5, 1.25))
    assert (found["wins"], found["losses"], found["worst_set"]) == (1, 1, "b")


def test_sets_aside_are_left_alone_and_the_cache_gives_level_one(tmp_path, capsys):
    (tmp_path / "broad").mkdir()
    for name in ("own", "wind"):
        X, y = blobs(300, 3)
        frame = pd.DataFrame(X).rename(columns=str).assign(target=y)
        frame.to_parquet(tmp_path / "broad" / f"{name}.parquet")
    common = ["--splits", "0", "--results", str(tmp_path), "--out", str(tmp_path), "--params"]
    params = {"learners": ["logistic", "knn", "naive_bayes"]}
    main([str(tmp_path), "flat", *common, json.dumps(params | {"max_levels": 1})])
    main([str(tmp_path), "deep", "--against", "flat", "--depth", *common, json.dumps(params)])
    printed = capsys.readouterr().out
    assert "deep over flat" in printed and "deep over level 1 alone" in printed
    records = pd.read_json(tmp_path / "broad.jsonl", lines=True)
    assert set(records["dataset"]) == {"own"}
    flat, deep = (records[records["method"] == label] for label in ("flat", "deep"))
    assert deep["levels_fitted"].item() > 1
    again = _level_one(deep, tmp_path)
    assert again["log_loss"].item() == pytest.approx(flat["log_loss"].item(), abs=1e-4)


def test_shuffled_labels_keep_their_shares_and_lose_their_meaning(tmp_path):
    (tmp_path / "broad").mkdir()
    x = np.arange(3000) % 4
    pd.DataFrame({"x": x, "target": x == 0}).to_parquet(tmp_path / "broad" / "own.parquet")
    split = suites.shuffled(tmp_path)["own"](2)
    assert len(split.X_train) == 400
    for X, y in ((split.X_train, split.y_train), (split.X_test, split.y_test)):
        assert y.mean() == pytest.approx(0.25, abs=0.07)
        assert abs(np.corrcoef(X["x"] == 0, y)[0, 1]) < 0.15
