"""`examples/serve_onnx.py`, with MLflow's own server on the loopback address."""

import json
import os
import runpy
import socket
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np
import pandas as pd
import psutil
import pytest


@pytest.mark.slow
def test_mlflow_serves_the_graph(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    for name in ("mlflow", "onnx", "onnxruntime", "fastapi", "uvicorn"):
        pytest.importorskip(name)
    example = runpy.run_path(str(Path(__file__).parents[2] / "examples/serve_onnx.py"))
    example["package"](small := example["distilled"](), "served")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    inputs = {"contract": [["monthly"], [""], ["weekly"]], "tenure": [[3], [None], [50]]}
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations",
        json.dumps({"inputs": inputs}).encode(),
        {"Content-Type": "application/json"},
    )
    command = f"mlflow models serve -m served --env-manager local --host 127.0.0.1 --port {port}"
    with subprocess.Popen(command.split()) as server:
        try:
            wait_for(port, server)
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(request, timeout=60) as response:
                answer = json.load(response)["predictions"]
        finally:
            if server.poll() is None:
                for process in psutil.Process(server.pid).children(recursive=True):
                    process.kill()
                server.kill()
    X = pd.DataFrame({"contract": ["monthly", None, "weekly"], "tenure": [3, np.nan, 50]})
    assert answer["label"] == small.predict(X).tolist()
    np.testing.assert_allclose(answer["probabilities"], small.predict_proba(X), atol=1e-4)


def wait_for(port, server):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    pytest.fail("The server did not start.")
