"""Trains one network on probabilities, on the host."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from mc3_gpu._after_fit.distill.monotone import MonotoneRamps, add_ramps
from mc3_gpu._learners.models import softmax
from mc3_gpu._learners.native.network import Network, ramps
from mc3_gpu._learners.native.trainer import Loss, Trainer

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

    biases = np.log(proba.mean(axis=0) + 1e-6)
    return _train(X, n_numeric, loss, proba.shape[1], biases, seed, advance)


def imitate_monotone(
    X: np.ndarray,
    n_numeric: int,
    proba: np.ndarray,
    seed: int,
    advance: Callable[[float], Any],
    monotone: MonotoneRamps,
) -> Network:
    """Train a network whose outputs `add_ramps` turns into the logits of `proba` (rows, 2)."""
    free = X.copy()
    free[:, monotone.columns] = 0

    def loss(outputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
        outputs, values = outputs[0].T, monotone.transform(X[rows[0]])
        errors = (softmax(add_ramps(outputs, values)) - proba[rows[0]]) / np.float32(rows.size)
        of_heights = errors[:, 1:] * values
        # A height below zero counts as zero. It may still rise, or it would be lost for good.
        of_heights *= (outputs[:, 2:] > 0) | (of_heights < 0)
        return np.hstack([errors, of_heights])[None]

    biases = np.r_[np.log(proba.mean(axis=0) + 1e-6), np.zeros(len(monotone.knots))]
    network = _train(free, n_numeric, loss, 2, biases, seed, advance)
    # The first layer takes the columns, and then each of its own ramps over the numeric ones.
    sources = np.r_[np.arange(X.shape[1]), np.tile(np.arange(n_numeric), len(network.knots))]
    network.weights[0][np.isin(sources, monotone.columns)] = 0
    return network


def _train(
    X: np.ndarray,
    n_numeric: int,
    loss: Loss,
    n_classes: int,
    biases: np.ndarray,
    seed: int,
    advance: Callable[[float], Any],
) -> Network:
    # The ensemble's answers hold no noise, so the ramps can be finer than a learner's.
    fine = ramps(X[:, :n_numeric], most=16, total=384, least_width=0.1, overlap=1)
    hidden = [int(np.clip(UNITS_PER_CLASS * n_classes, *UNITS))] * 2
    rng = np.random.default_rng(seed)
    trainer = Trainer(X, fine, hidden, loss, biases[None], [rng])
    trainer.passes(
        PASSES, BATCH_ROWS, rng, rate=RATE, warm_up=WARM_UP, decay=DECAY, advance=advance
    )
    return trainer.networks(trainer.averaged())[0]
