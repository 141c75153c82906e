"""The scale on which each kind of prediction is explained, and the shape of its explanation."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._target import Classes, Numbers, Target

MIN_PROBABILITY = 1e-4
SCALE_ROWS = 256


class ProbabilityOutputs:
    """A classifier's probabilities, whose raw scores are logits.

    `predictor` gives the outputs that Shapley values are computed for, and `names` has one entry
    for each of them.
    """

    def __init__(self, model: Any, predictor: RowPredictor, background: pd.DataFrame) -> None:
        self.predictor, self.names = predictor, model.classes_.tolist()
        self.positive = model.positive_class_

    @staticmethod
    def to_raw_scores(outputs: np.ndarray) -> np.ndarray:
        """Apply the link function to `outputs` (rows, outputs)."""
        logs = np.log(outputs.astype(np.float32) + np.float32(MIN_PROBABILITY))
        return logs - logs.mean(axis=1, keepdims=True)

    @staticmethod
    def to_outputs(raw_scores: np.ndarray) -> np.ndarray:
        """Apply the inverse link function to `raw_scores` (outputs, rows)."""
        odds = np.exp(raw_scores - raw_scores.max(axis=0))
        return odds / odds.sum(axis=0)

    def present(
        self, values: np.ndarray, base: np.ndarray, words: pd.DataFrame
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Return the arguments of the user's `shap.Explanation`, and its further attributes."""
        names = [str(label) for label in self.names]
        arguments = {"values": values, "base_values": base, "output_names": names}
        return arguments, {"words": words, "positive_class": str(self.positive)}


class NumberOutputs:
    """Like `ProbabilityOutputs` for a number, which is standardised over the background rows.

    That keeps the tolerances of the method meaningful in any unit, and the link is the identity.
    """

    def __init__(self, model: Any, predictor: RowPredictor, background: pd.DataFrame) -> None:
        typical = predictor.predict_cells(background[:: -(-len(background) // SCALE_ROWS)])
        self.centre, self.names = typical.mean(), [None]
        self.scale = typical.std() if np.ptp(typical) else 1.0
        self.predictor = replace(
            predictor, predict=lambda table: (predictor.predict(table) - self.centre) / self.scale
        )

    @staticmethod
    def to_raw_scores(outputs: np.ndarray) -> np.ndarray:
        """Return the predictions as float32: the link is the identity."""
        return outputs.astype(np.float32)

    @staticmethod
    def to_outputs(raw_scores: np.ndarray) -> np.ndarray:
        """Return `raw_scores` unchanged: the link is the identity."""
        return raw_scores

    def present(
        self, values: np.ndarray, base: np.ndarray, words: pd.DataFrame
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """Undo the scaling of Shapley values and word effects, and drop their class axis."""
        values, base = values[:, :, 0] * self.scale, base[:, 0] * self.scale + self.centre
        words = words.drop(columns="class").assign(effect=words["effect"] * self.scale)
        return {"values": values, "base_values": base}, {"words": words}


Outputs = ProbabilityOutputs | NumberOutputs
OUTPUT_TYPES: dict[type[Target], Any] = {Classes: ProbabilityOutputs, Numbers: NumberOutputs}
