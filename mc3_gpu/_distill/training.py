"""Trains one network on probabilities, on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mc3_gpu._learners.models import softmax
from mc3_gpu._learners.native.network import Network, ramps
from mc3_gpu._learners.native.trainer import Trainer

UNITS_PER_CLASS, UNITS = 12, (64, 256)
BATCH_ROWS = 256
PASSES = 25
RATE = 0.008
DECAY = 0.02
WARM_UP = 0.02


def imitation(
    X: np.ndarray, n_numeric: int, proba: np.ndarray, seed: int, advance: Callable[[float], Any]
) -> Network:
    """`X` is of unit scale, with `n_numeric` numbers first. `advance` takes the parts done."""

    def loss(logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (softmax(logits, axis=1).mT - proba[rows]) / np.float32(rows.size)

    # The ensemble's answers hold no noise, so the ramps can be finer than a learner's.
    fine = ramps(X[:, :n_numeric], most=16, total=384, least_width=0.1, overlap=1)
    hidden = [int(np.clip(UNITS_PER_CLASS * proba.shape[1], *UNITS))] * 2
    rng = np.random.default_rng(seed)
    trainer = Trainer(X, fine, hidden, loss, np.log(proba.mean(axis=0) + 1e-6)[None], [rng])
    trainer.passes(
        PASSES, BATCH_ROWS, rng, rate=RATE, warm_up=WARM_UP, decay=DECAY, advance=advance
    )
    return trainer.networks(trainer.averaged())[0]
