"""Opens a model file of any estimator."""

from __future__ import annotations

import functools
from typing import Any

# Importing an estimator registers it, and the tags of its state.
from mc3_gpu import _classifier, cluster, margin  # noqa: F401
from mc3_gpu._device.probe import SMALL_TABLE_CELLS
from mc3_gpu._placement import placed
from mc3_gpu._saving import archive
from mc3_gpu._saving.estimator import restored


def load(path: archive.File, device: str = "cpu", trusted: bool = False) -> Any:
    """Open what `save` wrote, from a path or a binary file object, to predict on `device`.

    `device` is "cpu", "cuda" or "auto". Built-in learners are plain data, so loading them runs no
    code. A model with a user's own learner holds a pickle, and opens only with `trusted=True`.
    """
    read = functools.cache(lambda: archive.read(path, trusted))  # a stream can be read only once
    model = placed(lambda place: restored(read(), place), device, cells=SMALL_TABLE_CELLS)
    return model.set_params(device=device)
