"""Serves a distilled model over HTTP, as an ONNX graph in MLflow's server.

    pip install ".[onnx]" onnxruntime mlflow-skinny fastapi uvicorn
    python examples/serve_onnx.py served
    mlflow models serve -m served --env-manager local --port 5001
    curl localhost:5001/invocations -H "Content-Type: application/json" \\
        -d '{"inputs": {"contract": [["monthly"], [""]], "tenure": [[3], [null]]}}'

The server needs neither mc3_gpu nor scikit-learn.
"""

import sys
import tempfile
from pathlib import Path

import mlflow.onnx
import numpy as np
import onnx
import pandas as pd
from mlflow.models import ModelSignature
from mlflow.types import Schema, TensorSpec

from mc3_gpu import MC3RClassifier


def distilled():
    rng = np.random.default_rng(0)
    contract, tenure = rng.choice(["monthly", "yearly"], 500), rng.integers(1, 60, 500)
    leaves = 2.5 * (contract == "monthly") - tenure / 15 + rng.logistic(size=500) > 0
    X = pd.DataFrame({"contract": contract, "tenure": tenure})
    clf = MC3RClassifier(["logistic", "additive"], max_levels=1, random_state=0)
    return clf.fit(X, np.where(leaves, "left", "kept")).distill(X, n_rows=2000)


def package(small, folder):
    """MLflow shapes a request by the signature, which here is read off the graph."""
    with tempfile.TemporaryDirectory() as scratch:
        small.to_onnx(path := Path(scratch, "model.onnx"))
        model = onnx.load(path)
    types = {
        onnx.TensorProto.STRING: np.dtype(str),
        onnx.TensorProto.FLOAT: np.dtype(np.float32),
        onnx.TensorProto.DOUBLE: np.dtype(np.float64),
    }
    inputs = [
        TensorSpec(types[given.type.tensor_type.elem_type], (-1, 1), given.name)
        for given in model.graph.input
    ]
    mlflow.onnx.save_model(
        model,
        folder,
        signature=ModelSignature(Schema(inputs)),
        pip_requirements=["onnx", "onnxruntime"],
        onnx_execution_providers=["CPUExecutionProvider"],
        save_as_external_data=False,
    )


if __name__ == "__main__":
    package(distilled(), sys.argv[1])
