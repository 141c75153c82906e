"""Trains one network on probabilities, on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mc3_gpu._learners.models import softmax
from mc3_gpu._learners.native.network import Network, ramps
from mc3_gpu._learners.native.trainer import STEPS_PER_AVERAGE, Trainer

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
    rng, batches = np.random.default_rng(seed), max(STEPS_PER_AVERAGE, len(X) // BATCH_ROWS)
    trainer = Trainer(X, fine, hidden, loss, np.log(proba.mean(axis=0) + 1e-6)[None], [rng])

    def rate_at(step: int) -> float:
        part = (step + 0.5) / (batches * PASSES)
        return RATE * min(part / WARM_UP, 1 - part)

    for _ in range(PASSES):
        trainer.train(np.array_split(rng.permutation(len(X))[None], batches, 1), rate_at, DECAY)
        advance(1 / PASSES)
    return trainer.networks(trainer.averaged())[0]
