"""Applies the user's `scoring` to predicted numbers that are already computed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import get_scorer, get_scorer_names

from mc3_gpu._device import Array, to_host
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.numbers import Numbers
from mc3_gpu._target.scorer import refuse_bare_metric
from mc3_gpu._utils.warn import warn_user

LEADERBOARD_COLUMNS = {
    "neg_root_mean_squared_error": "rmse",
    "neg_mean_absolute_error": "mae",
    "neg_root_mean_squared_log_error": "rmsle",
}
"""The scorers that are the negative of one of `Numbers.score_names`."""


@dataclass(frozen=True)
class NumberScorer:
    """A `scoring` parameter applied to predicted numbers, in the user's unit. Higher is better."""

    scoring: str | Callable[..., float]
    target: Numbers
    weight_scale: float = 1.0
    """Times this, the weights are the user's own, which a sum of money needs."""

    reads_labels = False
    """No decision rule stands between the prediction and the score."""

    def __call__(self, prediction: Array, evaluation: EvaluationSet) -> float:
        """Score `prediction` (n, 1). It and the labels are as `target.encode` gives them."""
        column = LEADERBOARD_COLUMNS.get(self.scoring) if isinstance(self.scoring, str) else None
        if column in self.target.score_names:
            return -self.target.leaderboard_scores(prediction, evaluation)[column]
        predicted = self.target.decode(to_host(prediction)[:, 0])
        return self.score(
            predicted, self.target.decode_labels(evaluation.labels), evaluation.weights
        )

    def score(self, predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray | None) -> float:
        """Score `predicted` against `actual`, both of shape (n,) and in the user's unit."""
        if weights is None:
            weights = np.ones(len(actual)) if self._errors[False] else None
        else:
            weights = None if self._errors[True] else weights.astype(np.float64) * self.weight_scale
        return self._call_scorer(predicted, actual, weights)

    def check(self, weighted: bool) -> None:
        """Raise now, rather than after a level's work, if the scorer does not suit a number.

        Warns if it cannot take the user's `sample_weight`.
        """
        if callable(self.scoring):
            refuse_bare_metric(self.scoring)
        elif self.scoring not in get_scorer_names():
            raise ValueError(
                f"scoring={self.scoring!r} is unknown. Use a name from "
                "sklearn.metrics.get_scorer_names(), such as 'neg_mean_absolute_error' or 'r2'."
            )
        if all(self._errors.values()):
            raise ValueError(
                f"scoring={self.scoring!r} cannot score a number ({self._errors[False]}). Use a "
                "scorer for regression, such as 'neg_root_mean_squared_error'."
            )
        if weighted and self._errors[True]:
            warn_user(
                f"scoring={self.scoring!r} takes no sample_weight, so it counts all rows alike. "
                "To weigh them, give its function that argument."
            )

    @cached_property
    def _errors(self) -> dict[bool, str]:
        """What the scorer raises, or "", on made-up rows with weights (key True) and without."""
        actual, errors = np.array([0.5, 1.5, 2.5, 4.5]), {True: "", False: ""}
        for weighted in errors:
            try:
                self._call_scorer(actual + 0.25, actual, np.ones(4) if weighted else None)
            except (ValueError, TypeError, AttributeError) as error:
                errors[weighted] = str(error) or type(error).__name__
        return errors

    def _call_scorer(
        self, predicted: np.ndarray, actual: np.ndarray, weights: np.ndarray | None
    ) -> float:
        """Call the user's scikit-learn scorer on predictions that are already made."""
        options = {} if weights is None else {"sample_weight": weights}
        return float(get_scorer(self.scoring)(_StubRegressor(), predicted, actual, **options))


class _StubRegressor(RegressorMixin, BaseEstimator):
    """Lets a scikit-learn scorer judge ready predictions, which it is given as X."""

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return `X`, which already holds the predictions."""
        return X
