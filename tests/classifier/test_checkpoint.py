"""A killed fit resumes from its finished candidates."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from mc3_gpu import MC3RClassifier
from tests.helpers import QUICK, Faulty, Spy, blobs


class Killer(Spy):
    """Kills its own process at level 2, if the environment asks for that."""

    def fit(self, X, y, sample_weight=None):
        if X.shape[1] > 8 and os.environ.get("KILL_AT_LEVEL_2"):
            os.kill(os.getpid(), signal.SIGKILL)
        return super().fit(X, y, sample_weight)


def fitted(folder):
    learners = ["knn", "mlp", "boosting", ("own", Killer())]
    return MC3RClassifier(learners, cv=3, tol=0, checkpoint=folder, random_state=0).fit(*blobs(200))


def test_resumes_after_sigkill(tmp_path):
    code = f"from tests.classifier.test_checkpoint import fitted; fitted({str(tmp_path)!r})"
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
    next((tmp_path / "new" / "folder").glob("pass-0-level-1-knn-*.pkl")).unlink()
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
