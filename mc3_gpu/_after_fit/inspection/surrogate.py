"""A small network that imitates a model on mixed rows, built so that Shapley values are cheap.

Its raw scores are each cell's main effect, measured on the model, plus interactions that it learns.
Both start as a sum of one term per column, so any mix of two rows is one matrix product.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.outputs import Outputs
from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._learners.native.network import forward
from mc3_gpu._learners.native.trainer import Trainer
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu.ops._network import GELU_SLOPE

MAX_COLUMNS = 100
MAX_EFFECTS = 1000
MAX_FEATURES = 1000
# A cell's main effect is its mean effect on this many background rows.
REFERENCE_ROWS = 6
TRAINING_ROWS_PER_COLUMN, TRAINING_ROWS = 1200, (3000, 30_000)
HIDDEN = (32, 24)
BATCH_ROWS, EPOCHS, RATE, WARM_UP, DECAY = 256, 16, 0.02, 0.05, 0.02

Link = Callable[[np.ndarray], np.ndarray]


def can_fit_surrogate(predictor: RowPredictor, n_outputs: int) -> bool:
    """Return whether the table is narrow enough for a small network to learn in seconds."""
    width, n_features = len(predictor.positions), len(predictor.encoder.categories)
    is_small = width * n_outputs <= MAX_EFFECTS and 0 < n_features <= MAX_FEATURES
    return 0 < width <= MAX_COLUMNS and is_small


@dataclass
class Surrogate:
    """The network, whose inputs are the scaled features and the main effects.

    Input i belongs to column `input_columns[i]`. `matrices` are the layers as `forward` takes them.
    """

    scaler: Scaler
    input_columns: np.ndarray
    to_raw_scores: Link
    to_outputs: Link
    mean: np.ndarray = field(init=False)
    scale: np.ndarray = field(init=False)
    intercept: np.ndarray = field(init=False)
    matrices: list[np.ndarray] = field(init=False)

    @classmethod
    def fit(cls, outputs: Outputs, background: pd.DataFrame) -> Surrogate:
        """Train on the model's predictions for random mixes of two background rows."""
        predictor, link = outputs.predictor, outputs.to_raw_scores
        encoder, (count, width) = predictor.encoder, background.shape
        raw = encoder.impute(encoder.transform(predictor.to_table(background)))
        scaler, rows = Scaler.fit(raw, encoder.categories), np.arange(count)
        owners = [predictor.positions.index(c.position) for c in encoder.used for _ in c.categories]
        features = np.concatenate([scaler.numeric, scaler.gappy, scaler.indicator_columns])
        effects, matters = _measure_main_effects(predictor, link, background, rows, rows)
        columns = np.r_[np.array(owners)[features], np.arange(width).repeat(effects.shape[2])]
        self = cls(scaler, columns, link, outputs.to_outputs)
        inputs = self._build_inputs(predictor, background, effects)
        self.mean, spread = inputs.mean(axis=0), inputs.std(axis=0)
        self.scale = (matters[columns] & (spread > 0)) / np.maximum(spread, np.float32(0.3))
        inputs = (inputs - self.mean) * self.scale

        rng = np.random.default_rng(0)
        size = int(np.clip(TRAINING_ROWS_PER_COLUMN * width, *TRAINING_ROWS))
        first, second = rng.integers(count, size=(2, size, 1))
        sources = np.where(rng.random((size, width)) < rng.random((size, 1)), first, second)
        wanted = predictor.predict_mixed(background, sources).astype(np.float32)
        additive = sum(effects[sources[:, j], j] for j in range(width))
        self.intercept = (link(wanted) - additive).mean(axis=0)
        mixed = inputs[sources[:, columns], np.arange(len(columns))]
        self.matrices = _train_interactions(
            mixed, additive + self.intercept, wanted, self.to_outputs, rng
        )
        return self

    def compute_terms(
        self, predictor: RowPredictor, cells: pd.DataFrame, rows: np.ndarray, background: np.ndarray
    ) -> np.ndarray:
        """Return each cell's terms (rows, columns, units + outputs) in first layer and raw scores.

        `rows` and `background` are positions in `cells`.
        """
        effects, _ = _measure_main_effects(predictor, self.to_raw_scores, cells, rows, background)
        inputs = (self._build_inputs(predictor, cells.iloc[rows], effects) - self.mean) * self.scale
        weights = self.matrices[0][0, :, :-1].T
        masks = (self.input_columns == j for j in range(cells.shape[1]))
        units = np.stack([inputs[:, mask] @ weights[mask] for mask in masks], axis=1)
        return np.concatenate([units, effects], axis=2, dtype=np.float32)

    def predict(self, terms: np.ndarray) -> np.ndarray:
        """Return the outputs (rows, outputs) from the result of `compute_terms`."""
        return self._predict_from_sums(terms.sum(axis=1).T).T

    def shapley_values(
        self, terms: np.ndarray, starts: np.ndarray, ranks: np.ndarray
    ) -> np.ndarray:
        """Return the Shapley values (rows, columns, outputs) of the rows with these `terms`.

        Path i leaves the background row with the terms `starts[i]`, in column order `ranks[i]`.
        """
        (n_paths, width), n_steps = ranks.shape, 2 * ranks.shape[1]
        steps, rank = np.arange(n_steps)[:, None], ranks[:, None]
        present = ((rank < steps) & (steps <= rank + width)).astype(np.float32)
        rest = ((1 - present) @ starts).reshape(n_paths * n_steps, -1).T.copy()
        # A column's value is the change when it joins, less the change when it leaves.
        signs = np.zeros((n_paths, n_steps, width), np.float32)
        for step, sign in ((1, 1), (0, -1), (width + 1, -1), (width, 1)):
            signs += sign * (steps == (rank + step) % n_steps)
        signs = signs.reshape(-1, width) / np.float32(2 * n_paths)
        present = present.reshape(-1, width).T.copy()
        return np.array([(self._predict_from_sums(t.T @ present + rest) @ signs).T for t in terms])

    def _predict_from_sums(self, sums: np.ndarray) -> np.ndarray:
        """Return the outputs (outputs, rows) from summed terms (units + outputs, rows)."""
        units, layer = HIDDEN[0], np.ones((HIDDEN[0] + 1, sums.shape[1]), np.float32)
        first = sums[:units] + self.matrices[0][0, :, -1:]
        gate = np.tanh(first * np.float32(GELU_SLOPE / 2))
        gate += 1
        first *= 0.5
        np.multiply(first, gate, out=layer[:-1])
        interactions = forward(self.matrices[1:], layer[None])[2][0]
        return self.to_outputs(interactions + sums[units:] + self.intercept[:, None])

    def _build_inputs(
        self, predictor: RowPredictor, cells: pd.DataFrame, effects: np.ndarray
    ) -> np.ndarray:
        """Return the scaled features of `cells`, followed by their flattened main `effects`."""
        raw = predictor.encoder.impute(predictor.encoder.transform(predictor.to_table(cells)))
        return np.hstack([self.scaler.transform(raw), effects.reshape(len(raw), -1)])


def _measure_main_effects(
    predictor: RowPredictor,
    link: Link,
    cells: pd.DataFrame,
    rows: np.ndarray,
    background: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Put each cell of `rows` into a few `background` rows; both are row positions in `cells`.

    Return the mean changes in raw scores (rows, columns, outputs), and which columns made any.
    """
    references = background[:REFERENCE_ROWS]
    blocks, all_codes = [np.tile(references[:, None], cells.shape[1])], []
    for j, position in enumerate(predictor.positions):
        try:
            codes = pd.factorize(cells[position].iloc[rows], use_na_sentinel=False)[0]
        except (TypeError, NotImplementedError):  # lists cannot be hashed
            codes = np.arange(len(rows))
        distinct = rows[np.unique(codes, return_index=True)[1]]
        blocks.append(np.tile(blocks[0], (len(distinct), 1)))
        blocks[-1][:, j] = distinct.repeat(len(references))
        all_codes.append(codes)
    scores = link(predictor.predict_mixed(cells, np.concatenate(blocks)))
    before, *parts = np.split(scores, np.cumsum([len(block) for block in blocks[:-1]]))
    changes = [part.reshape(-1, *before.shape) - before for part in parts]
    effects = [change.mean(axis=1)[codes] for change, codes in zip(changes, all_codes, strict=True)]
    return np.stack(effects, axis=1), np.array([np.abs(c).max() > 1e-5 for c in changes])


def _train_interactions(
    X: np.ndarray,
    offset: np.ndarray,
    wanted: np.ndarray,
    to_outputs: Link,
    rng: np.random.Generator,
) -> list[np.ndarray]:
    """Return the layers of a network whose raw scores, added to `offset`, give those `wanted`."""

    def gradient(scores: np.ndarray, rows: np.ndarray) -> np.ndarray:
        found = to_outputs(scores[0] + offset[rows[0]].T).T
        return (found - wanted[rows]) / np.float32(rows.size)

    no_knots, biases = np.zeros((0, 0), np.float32), np.zeros((1, wanted.shape[1]))
    X = np.ascontiguousarray(X, np.float32)
    trainer = Trainer(X, (no_knots, no_knots), HIDDEN, gradient, biases, [rng])
    trainer.train_epochs(EPOCHS, BATCH_ROWS, rng, rate=RATE, warm_up=WARM_UP, decay=DECAY)
    return trainer.get_averaged_matrices()
