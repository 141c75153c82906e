"""Opens a model file of any estimator."""

from __future__ import annotations

import functools
from typing import Any

# Importing an estimator registers it, and the tags of its state.
from mc3_gpu import cluster, margin  # noqa: F401
from mc3_gpu._after_fit.saving import archive
from mc3_gpu._after_fit.saving.estimator import restored
from mc3_gpu._device.selection import SMALL_TABLE_CELLS
from mc3_gpu.ops._fallback import run_on_device


def load(path: archive.File, device: str = "cpu", trusted: bool = False) -> Any:
    """Open a model that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : path or binary file object
        The model's file.
    device : "cpu", "cuda" or "auto", default "cpu"
        Where the model is to predict, wherever it was trained.
    trusted : bool, default False
        Built-in learners are plain data, so loading them runs no code. A learner of your own is a
        pickle, which can run any code, and opens only with True.

    Returns
    -------
    estimator
        Of the class that was saved. To tell a type checker which, annotate the variable.

    Raises
    ------
    ValueError
        If the file is damaged, foreign or from a newer release, or needs `trusted`.

    Examples
    --------
    >>> import io
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier, load
    >>> X, y = load_iris(return_X_y=True)
    >>> MC3RClassifier(["lda"], max_levels=1).fit(X, y).save(file := io.BytesIO())
    >>> clf: MC3RClassifier = load(io.BytesIO(file.getvalue()))
    >>> clf.predict(X[::50]).tolist()
    [0, 1, 2]
    """
    read = functools.cache(lambda: archive.read(path, trusted))  # a stream can be read only once
    model = run_on_device(lambda place: restored(read(), place), device, cells=SMALL_TABLE_CELLS)
    return model.set_params(device=device)
