"""Fits and predictions on a real two-process Dask cluster, on loopback."""

import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from mc3_gpu import MC3RClassifier, MC3SClassifier
from tests.helpers import Faulty, blobs

distributed = pytest.importorskip("distributed")


@pytest.fixture(scope="module")
def client():
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with (
        distributed.LocalCluster(n_workers=2, processes=True, **options) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


@pytest.mark.slow
def test_both_workers_run_tasks_and_the_result_is_the_local_one(client):
    X, y = blobs(300)
    local = MC3RClassifier(["logistic", "knn", "mlp", "boosting", "forest"], cv=3, random_state=0)
    with distributed.get_task_stream(client) as stream:
        remote = clone(clone(local).set_params(client=client)).fit(X, y)
    assert len({task["worker"] for task in stream.data}) == 2
    assert sum(task["key"].startswith("forest") for task in stream.data) == 3 * remote.n_levels_
    np.testing.assert_allclose(remote.predict_proba(X), local.fit(X, y).predict_proba(X), atol=1e-4)
    plugins = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not any(name.startswith("mc3") for names in plugins.values() for name in names)


def test_the_table_travels_once(client, monkeypatch):
    sent, register = [], client.register_plugin
    monkeypatch.setattr(
        client, "register_plugin", lambda plugin, name: sent.append(name) or register(plugin, name)
    )
    MC3RClassifier(["lda"], tol=0, client=client).fit(*blobs(200))
    assert [name.split("-")[1] for name in sent] == ["table", "level", "level", "level"]


@pytest.mark.slow
def test_a_killed_worker_changes_nothing(client, tmp_path):
    marker = str(tmp_path / "killed")

    class Fatal(Faulty):
        """Ends its own process the first time it is fitted at level 2."""

        def fit(self, X, y):
            if X.shape[1] > 8 and not Path(marker).exists():
                Path(marker).touch()
                os._exit(1)
            return super().fit(X, y)

    X, y = blobs(300)
    remote = MC3SClassifier(["knn", ("own", Fatal())], client=client, random_state=0).fit(X, y)
    local = MC3SClassifier(["knn", ("own", Faulty())], random_state=0).fit(X, y)
    assert Path(marker).exists()
    np.testing.assert_allclose(remote.predict_proba(X), local.predict_proba(X), atol=1e-4)


def test_a_failing_learner_is_named(client):
    with pytest.raises(RuntimeError, match=r"'bad' failed at level 1, fold \d: KeyError"):
        MC3SClassifier([("bad", Faulty(KeyError))], client=client).fit(*blobs(100))


@pytest.mark.slow
def test_prediction_is_lazy(client):
    import dask.array as da
    import dask.dataframe as dd

    X, y = blobs(300)
    labels = np.array(["a", "b", "c"])[y]
    model = MC3SClassifier(["lda", "knn"], client=client).fit(X, labels)
    array = da.from_array(X, chunks=(70, 3))
    proba = model.predict_proba(array)
    assert isinstance(proba, da.Array)
    assert proba.shape == (300, 3)
    np.testing.assert_allclose(proba.compute(), model.predict_proba(X), atol=1e-5)
    assert np.array_equal(model.predict(array).compute(), model.predict(X))

    frame = pd.DataFrame(X, columns=list("abcdefgh")).assign(text=np.where(y, "u", "v"))
    model.fit(frame, labels)
    lazy = dd.from_pandas(frame, npartitions=4)
    lazy = lazy.map_partitions(lambda part: part[part.index >= 100])  # leaves an empty partition
    frame = frame[100:]
    proba = model.predict_proba(lazy).compute()
    assert proba.index.equals(frame.index)
    np.testing.assert_allclose(proba[["a", "b", "c"]], model.predict_proba(frame), atol=1e-5)
    assert model.predict(lazy).compute().tolist() == model.predict(frame).tolist()


@pytest.mark.slow
def test_workers_with_a_gpu(cupy):
    """The workers are threads here, so that they see the stand-in."""
    X, y = blobs(200)
    local = MC3SClassifier(["logistic", "knn"], engine="native", device="cuda", random_state=0)
    options = {"processes": False, "threads_per_worker": 1, "dashboard_address": None}
    with distributed.Client(n_workers=2, host="127.0.0.1", protocol="tcp", **options) as client:
        remote = clone(local).set_params(client=client).fit(cupy.asarray(X), y)
    assert set(remote.leaderboard()["device"][:-1]) == {"cuda"}
    assert isinstance(remote.oof_proba_, cupy.ndarray)
    np.testing.assert_allclose(remote.predict_proba(X), local.fit(X, y).predict_proba(X), atol=1e-4)
