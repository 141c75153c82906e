"""A killed fit resumes from its finished candidates."""

import json
import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from mc3_gpu import MC3RClassifier
from mc3_gpu._method.running.checkpoint import Checkpoint
from tests.helpers import QUICK, ByColumn, Faulty, Spy, blobs, quick


class Killer(Spy):
    """Kills its own process at level 2, if the environment asks for that."""

    def fit(self, X, y, sample_weight=None):
        if X.shape[1] > 8 and os.environ.get("KILL_AT_LEVEL_2"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(X, y, sample_weight)


def fitted(folder):
    learners = ["knn", "mlp", "boosting", ("own", Killer())]
    return MC3RClassifier(learners, cv=3, tol=0, checkpoint=folder, random_state=0).fit(*blobs(200))


@pytest.mark.slow
def test_resumes_after_sigkill(tmp_path):
    code = f"from tests.method.test_checkpoint import fitted; fitted({str(tmp_path)!r})"
    environment = os.environ | {"KILL_AT_LEVEL_2": "1"}
    root = Path(__file__).parents[2]
    killed = subprocess.run([sys.executable, "-c", code], env=environment, cwd=root)
    assert killed.returncode == -signal.SIGKILL
    Spy.calls.clear()
    resumed = fitted(tmp_path)
    assert min(call["width"] for call in Spy.calls) > 8  # level 1 was not fitted again
    X, _ = blobs(200, seed=1)
    assert np.array_equal(resumed.predict_proba(X), fitted(None).predict_proba(X))


def test_an_unseeded_fit_resumes_on_the_same_folds(tmp_path):
    model = MC3RClassifier(QUICK, checkpoint=tmp_path / "new" / "folder")
    first = model.fit(*blobs(200)).oof_proba_
    next((tmp_path / "new" / "folder").glob("*knn*")).unlink()
    assert np.array_equal(model.set_params(n_jobs=1).fit(*blobs(200)).oof_proba_, first)


def test_refuses_other_data_or_parameters(tmp_path):
    X, y = blobs(200)
    model = MC3RClassifier([("own", Faulty())], checkpoint=tmp_path, random_state=0).fit(X, y)
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=r"other data.*empty folder"):
        model.fit(X, y[::-1])
    with pytest.raises(ValueError, match="other parameters"):
        model.set_params(learners=[("own", Faulty(beyond=1))]).fit(X, y)
    assert files == {path: path.read_bytes() for path in tmp_path.iterdir()}


def test_refuses_other_folds_from_a_column_that_no_learner_reads(tmp_path):
    X, y = blobs(90)
    frame = pd.DataFrame(X).add_prefix("x").assign(id=np.arange(90))
    model = quick(cv=ByColumn("id"), checkpoint=tmp_path).fit(frame, y)
    with pytest.raises(ValueError, match=r"\(other folds\)"):
        model.fit(frame.assign(id=np.arange(90)[::-1]), y)


def test_of_fits_that_start_together_one_gets_the_folder(tmp_path):
    start = threading.Barrier(8)

    def claims(number, folder):
        start.wait()
        try:
            return Checkpoint(folder).claim({"data": str(number)}, number) == number
        except ValueError:
            return False

    with ThreadPoolExecutor(8) as pool:
        for folder in (tmp_path / str(trial) for trial in range(20)):
            won = list(pool.map(claims, range(8), [folder] * 8))
            assert sum(won) == 1
            assert Checkpoint(folder).claim({"data": str(won.index(True))}, 99) == won.index(True)


@pytest.mark.parametrize("damage", ["zeroed", "cut", "empty", "foreign"])
def test_a_damaged_or_foreign_learner_is_fitted_again(tmp_path, caplog, damage):
    X, y = blobs(200)
    model = quick(["knn"], checkpoint=tmp_path / "own")
    expected = model.fit(X, y).predict_proba(X)
    (path,) = (tmp_path / "own").glob("*.pkl")
    whole, middle = path.read_bytes(), path.stat().st_size // 2
    if damage == "foreign":
        quick(["knn"], checkpoint=tmp_path / "other").fit(X, y[::-1])
        path.write_bytes((tmp_path / "other" / path.name).read_bytes())
    else:
        zeroed = whole[:middle] + bytes(512) + whole[middle + 512 :]
        path.write_bytes({"zeroed": zeroed, "cut": whole[:middle], "empty": b""}[damage])
    assert np.array_equal(model.fit(X, y).predict_proba(X), expected)
    assert "'knn' is fitted again" in caplog.text


def test_a_damaged_or_lost_index_is_refused(tmp_path):
    model = quick(checkpoint=tmp_path).fit(*blobs(90))
    index = tmp_path / "checkpoint.json"
    for text in (json.dumps(json.loads(index.read_text()) | {"seed": 7}), "", "[]"):
        index.write_text(text)
        with pytest.raises(ValueError, match="is damaged"):
            model.fit(*blobs(90))
    index.unlink()
    with pytest.raises(ValueError, match="another fit"):
        model.fit(*blobs(90))


@pytest.mark.filterwarnings("ignore:The time limit")
@pytest.mark.parametrize("learner", ["logistic", "mlp", "boosting"])
@pytest.mark.slow
def test_a_fit_past_its_soft_deadline_leaves_nothing_that_changes_a_later_one(
    tmp_path, monkeypatch, learner
):
    """The clock counts how often it is read, so the limit falls at each stage in turn."""
    X, y = blobs(150)
    model = quick([learner, "lda"], max_levels=2, tol=0, cv=2)
    ticks = iter(range(10**9))
    monkeypatch.setattr("time.time", lambda: float(next(ticks)))
    expected = model.set_params(time_limit=10**9).fit(X, y).oof_proba_
    for limit in np.linspace(0, next(ticks), 6)[1:-1]:
        model.set_params(time_limit=limit, checkpoint=tmp_path / str(limit)).fit(X, y)
        assert np.array_equal(model.set_params(time_limit=None).fit(X, y).oof_proba_, expected)


def test_a_parameter_that_cannot_be_pickled_is_named(tmp_path):
    with pytest.raises(TypeError, match="cannot record `scoring`"):
        quick(checkpoint=tmp_path, scoring=lambda model, X, y: 1.0).fit(*blobs(90))
    assert not list(tmp_path.iterdir())
