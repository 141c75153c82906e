"""The interface between the MC3 method and the kind of value that it predicts.

`y` (n,) is what the learners learn. A *prediction* (n, n_outputs) is a model's estimate of it, such
as class probabilities. *Raw scores* have the same shape, on the scale where models add up, such as
logits. `w` (n,) holds the row weights. Arrays may be on a GPU unless they are typed `np.ndarray`.
"""

from __future__ import annotations

from abc import ABC, ABCMeta, abstractmethod
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar, Protocol

import numpy as np

from mc3_gpu._device import Array
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.warn import warn_user

# A member with a smaller fraction of a blend's weight is not worth running.
MIN_BLEND_WEIGHT = 0.03
MIN_CALIBRATION_ROWS, MAX_CALIBRATION_CELLS = 2_000, 2_000_000
MAX_ENCODING_TARGETS = 4


@dataclass(eq=False)
class ScoreBlend(metaclass=ABCMeta):  # ABC as a base would keep released pickles from opening
    """A fitted weighted sum of score arrays (n, n_outputs), plus a bias for each output."""

    weights: list[float]
    bias: Array

    def raw_scores(self, scores: list[Array]) -> Array:
        """Return the weighted sum of `scores` plus the bias."""
        return sum(w * part for w, part in zip(self.weights, scores, strict=True)) + self.bias

    @abstractmethod
    def predict(self, scores: list[Array]) -> Array:
        """Return `raw_scores(scores)` as a prediction."""

    @abstractmethod
    def predict_mixture(self, predictions: list[Array], weights: list[float]) -> Array:
        """Average `predictions` by `weights`, and calibrate as `Target.fit_final_map` fitted."""


class Target(ABC):
    """Everything in a fit that depends on the kind of value predicted. It is saved with a model."""

    n_outputs: int
    stays_on_host: ClassVar[bool] = True
    has_private_labels: ClassVar[bool] = False
    """Whether a label may be one row's alone, so that labels are saved only with the rows."""
    blend_type: ClassVar[type[ScoreBlend]]
    needs_every_stratum: ClassVar[bool]
    """Whether a model cannot predict a stratum that its training rows lack."""

    @property
    @abstractmethod
    def score_names(self) -> tuple[str, ...]:
        """The keys of `leaderboard_scores`, in the order of the leaderboard's columns."""

    @property
    @abstractmethod
    def loss_name(self) -> str:
        """The one of `score_names` that rises with the mean loss."""

    @abstractmethod
    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Convert validated labels (class positions, or numbers in the user's unit) to `y`."""

    @abstractmethod
    def decode(self, prediction: Array) -> Array:
        """Convert a prediction of `y` to the user's unit."""

    @property
    @abstractmethod
    def n_strata(self) -> int:
        """The number of strata, such as classes or quantile bins."""

    @abstractmethod
    def stratify(self, y: np.ndarray) -> np.ndarray:
        """Return each row's stratum: an integer below `n_strata` that folds and samples balance."""

    @abstractmethod
    def predict_strata(self, prediction: Array) -> Array:
        """Return each row's predicted stratum, as int32. Consensus is measured on these."""

    @abstractmethod
    def to_raw_scores(self, prediction: Array, /) -> Array:
        """Convert a prediction (n, n_outputs) to raw scores, such as logits: the link function."""

    @abstractmethod
    def to_prediction(self, raw_scores: Array) -> Array:
        """Convert raw scores (n, n_outputs) to a prediction: the inverse link function."""

    @abstractmethod
    def fit_prior(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the raw scores (n_outputs,) of the best constant model, in float32."""

    @property
    @abstractmethod
    def placeholder(self) -> float:
        """A valid value for every output of a row that has no prediction."""

    @abstractmethod
    def row_losses(self, prediction: Array, /, y: Array, w: Array) -> Array:
        """Return each row's loss times its weight, as float64 of shape (n,)."""

    @abstractmethod
    def leaderboard_scores(self, prediction: Array, rows: EvaluationSet, /) -> dict[str, float]:
        """Compute the metrics in `score_names`."""

    @abstractmethod
    def disagreement(self, predictions: list[Array]) -> Array:
        """Return how uncertain the members are together about each row, shape (n,)."""

    @abstractmethod
    def fit_calibration(
        self, scores: list[Array], y: Array, w: Array, base: Array, *, fit_bias: bool
    ) -> ScoreBlend:
        """Fit the weighted sum of raw `scores` with the least loss and a bias at or near `base`."""

    @abstractmethod
    def mixture_terms(self, predictions: list[Array], rows: Array, y: Array) -> Array:
        """Reduce each member's prediction for `rows`, whose targets are `y`, to one number a row.

        The result (members, rows) is linear in the predictions, so the loss of their weighted
        average is `mixture_losses(weights @ terms)`.
        """

    @abstractmethod
    def mixture_losses(self, terms: np.ndarray) -> np.ndarray:
        """Return each row's loss from one model's `mixture_terms`, shape (rows,)."""

    @abstractmethod
    def fit_mixture(self, terms: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Return the members' convex weights with the least loss. `w` has mean 1."""

    @abstractmethod
    def fit_final_map(
        self,
        predictions: list[Array],
        weights: list[float],
        eligible: np.ndarray,
        rows: np.ndarray,
        evaluation: EvaluationSet,
        prior: Array,
    ) -> ScoreBlend:
        """Calibrate the average of `predictions` by `weights`, on `rows` of `evaluation`.

        The result's first weight is the average's. One more may follow for each member, and is 0
        outside the mask `eligible`.
        """

    @abstractmethod
    def meta_features(self, predictions: list[Array]) -> Array:
        """Return the columns that the members' predictions add to the next level's table."""

    @property
    @abstractmethod
    def meta_feature_names(self) -> list[str]:
        """The names of one member's meta-features."""

    @abstractmethod
    def scale_meta_features(self, meta: Array) -> None:
        """Bring `meta_features` to about unit scale, in place. Saved models depend on this."""

    @abstractmethod
    def coarsen(self, y: np.ndarray, rows: np.ndarray) -> tuple[Target, np.ndarray]:
        """Return a target with at most `MAX_ENCODING_TARGETS` outputs, and `y` under it.

        Only `rows` decide what is merged.
        """

    @abstractmethod
    def restrict(self, y: np.ndarray) -> tuple[Target, np.ndarray]:
        """Return a target without the outputs that the sample `y` lacks, and `y` under it."""

    @abstractmethod
    def encoding_targets(self, y: np.ndarray) -> np.ndarray:
        """Return the float32 values (t, n) whose means a target encoding holds."""

    @abstractmethod
    def encoding_residuals(self, y: np.ndarray, raw_scores: np.ndarray) -> np.ndarray:
        """Return `encoding_targets(y)` minus a model's estimates of them, shape (t, n)."""

    @abstractmethod
    def encoding_variance(self, values: Array, w: Array, mean: Array) -> Array:
        """Return the weighted variance of one of the `encoding_targets`, given its mean."""

    @abstractmethod
    def bias_z_score(self, prediction: np.ndarray, y: np.ndarray, w: np.ndarray) -> float:
        """Return the largest bias among the outputs for these rows, in standard errors."""

    @abstractmethod
    def fit_offset(self, prediction: np.ndarray, y: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Return the correction (n_outputs,) with which `apply_offset` removes these rows' bias."""

    @abstractmethod
    def apply_offset(self, prediction: Array, offset: Array) -> Array:
        """Correct every row of `prediction` by a result of `fit_offset`."""


class PredictionScorer(Protocol):
    """Applies the user's `scoring` to predictions of `y`. Higher is better."""

    @property
    def scoring(self) -> Any: ...

    def __call__(self, prediction: Array, evaluation: EvaluationSet, /) -> float: ...


@dataclass(frozen=True)
class Objective:
    """What the user wants of the predictions: their kind, their metric and any class weights."""

    target: Target
    scorer: PredictionScorer
    class_weights: np.ndarray | None = None

    def weights(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray | None:
        """Return each row's sample weight times its class weight, or None without either."""
        if self.class_weights is None:
            return weights
        return self.class_weights[y] * (1 if weights is None else weights)

    def undo_reweighting(self, prediction: np.ndarray) -> np.ndarray:
        """Invert `reweight` for this objective's class weights."""
        if self.class_weights is None:
            return prediction
        proba = prediction / np.maximum(self.class_weights, np.float32(1e-30)) + np.float32(1e-30)
        return proba / proba.sum(axis=1, keepdims=True)

    def warn_of_unseen(self, unseen: np.ndarray) -> None:
        """Warn of the classes, given as a mask, that some folds have no training rows of."""
        assert isinstance(self.scorer, Scorer)
        if missing := self.scorer.classes[unseen].tolist():
            names = ", ".join(map(repr, missing[:10])) + (", ..." if len(missing) > 10 else "")
            warn_user(
                f"Some folds have no training rows of class {names}, so its probabilities will be "
                "poor. Add rows of it, or merge it with another class."
            )


def reweight(prediction: Array, class_weights: Array | None) -> Array:
    """Return the probabilities as if each class were `class_weights` times as common, if given."""
    if class_weights is None:
        return prediction
    out = prediction * class_weights + 1e-30 * class_weights
    return out / out.sum(axis=1, keepdims=True)


def subsample_for_calibration(rows: np.ndarray, cells_per_row: int) -> np.ndarray:
    """Return an evenly spread sample of `rows` that is large enough to fit a few parameters."""
    limit = max(MIN_CALIBRATION_ROWS, MAX_CALIBRATION_CELLS // cells_per_row)
    return rows if len(rows) <= limit else rows[_draw_spread_positions(len(rows), limit)]


@lru_cache(maxsize=4)
def _draw_spread_positions(n: int, count: int) -> np.ndarray:
    """Draw one position at random from each of `count` equal parts of `range(n)`."""
    edges = np.arange(count + 1) * n // count
    return edges[:-1] + (np.random.default_rng(0).random(count) * np.diff(edges)).astype(np.int64)
