"""A small network that imitates a model on mixed rows, built so that Shapley values come cheap.

Its logits are each cell's own effect, which the model is asked for, plus what the network learns
of the interactions. Both begin as a sum over the columns, so any mix of two rows is one product.
"""

from __future__ import annotations

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._learners.models import softmax
from mc3_gpu._learners.native.network import forward
from mc3_gpu._learners.native.trainer import Trainer
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu.ops._network import GELU_SLOPE

MAX_COLUMNS = 100
MAX_EFFECTS = 1000
MAX_FEATURES = 1000
# A cell's own effect is its mean effect on this many rows of the background.
REFERENCES = 6
LESSONS_PER_COLUMN, LESSONS = 1200, (3000, 30_000)
HIDDEN = (32, 24)
BATCH_ROWS, PASSES, RATE, WARM_UP, DECAY = 256, 16, 0.02, 0.05, 0.02
FLOOR = 1e-4


def suits(predictor: RowPredictor, n_classes: int) -> bool:
    """Whether the table is narrow enough for a small network to learn in a moment."""
    width = len(predictor.positions)
    small = (
        width * n_classes <= MAX_EFFECTS and 0 < len(predictor.encoder.categories) <= MAX_FEATURES
    )
    return 0 < width <= MAX_COLUMNS and small


@dataclass
class Surrogate:
    """`owners` has the column of each input, and `matrices` are as `forward` takes them."""

    scaler: Scaler
    owners: np.ndarray
    centre: np.ndarray = field(init=False)
    gains: np.ndarray = field(init=False)
    level: np.ndarray = field(init=False)
    matrices: list[np.ndarray] = field(init=False)

    @classmethod
    def fit(cls, predictor: RowPredictor, background: pd.DataFrame) -> Surrogate:
        encoder, (count, width) = predictor.encoder, background.shape
        raw = encoder.impute(encoder.transform(predictor.to_table(background)))
        scaler, everyone = Scaler.fit(raw, encoder.categories), np.arange(count)
        columns = [
            predictor.positions.index(c.position) for c in encoder.used for _ in c.categories
        ]
        read = np.concatenate([scaler.numeric, scaler.gappy, scaler.indicator_columns])
        effects, moving = _effects(predictor, background, everyone, everyone[:REFERENCES])
        owners = np.r_[np.array(columns)[read], np.arange(width).repeat(effects.shape[2])]
        self = cls(scaler, owners)
        inputs = self._inputs(predictor, background, effects)
        self.centre, spread = inputs.mean(axis=0), inputs.std(axis=0)
        self.gains = (moving[owners] & (spread > 0)) / np.maximum(spread, np.float32(0.3))
        inputs = (inputs - self.centre) * self.gains

        rng = np.random.default_rng(0)
        size = int(np.clip(LESSONS_PER_COLUMN * width, *LESSONS))
        first, second = rng.integers(count, size=(2, size, 1))
        sources = np.where(rng.random((size, width)) < rng.random((size, 1)), first, second)
        proba = predictor.predict_mixed(background, sources)
        sums = sum(effects[sources[:, j], j] for j in range(width))
        self.level = (_logits(proba) - sums).mean(axis=0)
        lessons = inputs[sources[:, owners], np.arange(len(owners))]
        self.matrices = _trained(lessons, sums + self.level, proba, rng)
        return self

    def terms(
        self, predictor: RowPredictor, cells: pd.DataFrame, rows: np.ndarray, background: np.ndarray
    ) -> np.ndarray:
        """(rows, columns, units + classes): each cell's part in the first layer and the logits."""
        effects, _ = _effects(predictor, cells, rows, background[:REFERENCES])
        inputs = (self._inputs(predictor, cells.iloc[rows], effects) - self.centre) * self.gains
        weights = self.matrices[0][0, :, :-1].T
        owned = (self.owners == j for j in range(cells.shape[1]))
        units = np.stack([inputs[:, own] @ weights[own] for own in owned], axis=1)
        return np.concatenate([units, effects], axis=2, dtype=np.float32)

    def proba(self, terms: np.ndarray) -> np.ndarray:
        return self._answers(terms.sum(axis=1).T).T

    def shares(self, terms: np.ndarray, others: np.ndarray, turns: np.ndarray) -> np.ndarray:
        """(rows, columns, classes), by a walk from each of `others` along its line of `turns`."""
        (count, width), n_steps = turns.shape, 2 * turns.shape[1]
        steps, turn = np.arange(n_steps)[:, None], turns[:, None]
        known = ((turn < steps) & (steps <= turn + width)).astype(np.float32)
        rest = ((1 - known) @ others).reshape(count * n_steps, -1).T.copy()
        # A column's share is the change when it joins, less that when it leaves.
        signs = np.zeros((count, n_steps, width), np.float32)
        for step, sign in ((1, 1), (0, -1), (width + 1, -1), (width, 1)):
            signs += sign * (steps == (turn + step) % n_steps)
        signs = signs.reshape(-1, width) / np.float32(2 * count)
        known = known.reshape(-1, width).T.copy()
        return np.array([(self._answers(row.T @ known + rest) @ signs).T for row in terms])

    def _answers(self, sums: np.ndarray) -> np.ndarray:
        """(classes, m) probabilities from (units + classes, m) sums of terms."""
        units, layer = HIDDEN[0], np.ones((HIDDEN[0] + 1, sums.shape[1]), np.float32)
        first = sums[:units] + self.matrices[0][0, :, -1:]
        gate = np.tanh(first * np.float32(GELU_SLOPE / 2))
        gate += 1
        first *= 0.5
        np.multiply(first, gate, out=layer[:-1])
        logits = forward(self.matrices[1:], layer[None])[2][0] + sums[units:] + self.level[:, None]
        odds = np.exp(logits - logits.max(axis=0))
        return odds / odds.sum(axis=0)

    def _inputs(
        self, predictor: RowPredictor, cells: pd.DataFrame, effects: np.ndarray
    ) -> np.ndarray:
        raw = predictor.encoder.impute(predictor.encoder.transform(predictor.to_table(cells)))
        return np.hstack([self.scaler.transform(raw), effects.reshape(len(raw), -1)])


def _effects(
    predictor: RowPredictor, cells: pd.DataFrame, rows: np.ndarray, references: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(rows, columns, classes) mean changes in the references' logits from each cell of `rows`,
    and whether each column changes any."""
    width = cells.shape[1]
    blocks, places = [np.tile(references[:, None], width)], []
    for j, position in enumerate(predictor.positions):
        try:
            codes = pd.factorize(cells[position].iloc[rows], use_na_sentinel=False)[0]
        except (TypeError, NotImplementedError):  # lists cannot be hashed
            codes = np.arange(len(rows))
        distinct = rows[np.unique(codes, return_index=True)[1]]
        blocks.append(np.tile(blocks[0], (len(distinct), 1)))
        blocks[-1][:, j] = distinct.repeat(len(references))
        places.append(codes)
    logits = _logits(predictor.predict_mixed(cells, np.concatenate(blocks)))
    before, *parts = np.split(logits, np.cumsum([len(block) for block in blocks[:-1]]))
    changes = [part.reshape(-1, *before.shape) - before for part in parts]
    effects = [change.mean(axis=1)[codes] for change, codes in zip(changes, places, strict=True)]
    return np.stack(effects, axis=1), np.array([np.abs(c).max() > 1e-5 for c in changes])


def _logits(proba: np.ndarray) -> np.ndarray:
    logs = np.log(proba.astype(np.float32) + np.float32(FLOOR))
    return logs - logs.mean(axis=1, keepdims=True)


def _trained(
    X: np.ndarray, start: np.ndarray, proba: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """The network that best takes the logits `start` on to `proba`."""

    def loss(logits: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return (softmax(logits + start[rows].mT, axis=1).mT - proba[rows]) / np.float32(rows.size)

    no_ramps = np.zeros((0, 0), np.float32)
    X = np.ascontiguousarray(X, np.float32)
    trainer = Trainer(X, (no_ramps, no_ramps), HIDDEN, loss, np.zeros((1, proba.shape[1])), [rng])
    trainer.train_epochs(PASSES, BATCH_ROWS, rng, rate=RATE, warm_up=WARM_UP, decay=DECAY)
    return trainer.get_averaged_matrices()
