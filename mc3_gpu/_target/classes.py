"""The target of classification."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._target import logit_blend, metrics
from mc3_gpu._target.base import MAX_ENCODING_TARGETS, Target
from mc3_gpu._target.logit_blend import PROBABILITY_FLOOR, LogitBlend
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._meta import compute_meta_features
from mc3_gpu.ops._softmax import softmax

# An offset is shrunk as if this many more rows had followed the model.
OFFSET_PRIOR_ROWS = 2.0
OFFSET_STEPS, MAX_OFFSET_FACTOR = 50, 1e3


@serializable("classes")
@dataclass(frozen=True)
class Classes(Target):
    """`y` holds class positions, predictions are probabilities, and the loss is the log loss.

    Each class is one output and one stratum. `Target` documents the methods.
    """

    n_outputs: int

    blend_type = LogitBlend
    score_names = ("auc", "log_loss", "accuracy")
    loss_name = "log_loss"
    needs_every_stratum = True

    to_raw_scores = staticmethod(logit_blend.log_proba)
    row_losses = staticmethod(logit_blend.weighted_log_losses)
    leaderboard_scores = staticmethod(metrics.leaderboard_scores)
    fit_calibration = staticmethod(logit_blend.fit_logit_blend)
    fit_mixture = staticmethod(logit_blend.fit_mixture_weights)
    fit_final_map = staticmethod(logit_blend.fit_final_map)

    def encode(self, labels: np.ndarray) -> np.ndarray:
        """Return the class positions `labels` unchanged."""
        return labels

    def decode(self, prediction: Array) -> Array:
        """Return the class probabilities unchanged."""
        return prediction

    @property
    def n_strata(self) -> int:
        return self.n_outputs

    def stratify(self, y: np.ndarray) -> np.ndarray:
        """Return `y` itself: each class is a stratum."""
        return y

    def predict_strata(self, prediction: Array) -> Array:
        """Return each row's most probable class, as int32."""
        return prediction.argmax(axis=1).astype(np.int32)

    def to_prediction(self, raw_scores: Array) -> Array:
        """Convert logits (n, n_classes) to probabilities, by the softmax."""
        return softmax(raw_scores)

    def fit_prior(self, y: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
        """Return the logarithms (n_classes,) of the weighted class frequencies."""
        return logit_blend.log_prior(y, weights, self.n_outputs)

    @property
    def placeholder(self) -> float:
        """The uniform probability, which fills the rows that have no prediction."""
        return 1 / self.n_outputs

    def disagreement(self, predictions: list[Array]) -> Array:
        """Return the chance that two members, picked at random, draw different classes."""
        mean: Array = sum(predictions) / len(predictions)
        return array_namespace(mean).maximum(1 - (mean * mean).sum(axis=1), np.float32(0))

    def mixture_terms(self, predictions: list[Array], rows: Array, y: Array) -> Array:
        """Return each member's probability of each row's true class, shape (members, rows)."""
        own = array_namespace(y).stack([proba[rows, y] for proba in predictions])
        return own + np.float32(metrics.FLOOR)

    def mixture_losses(self, terms: np.ndarray) -> np.ndarray:
        """Return each row's log loss, from the probability `terms` of its true class."""
        return -np.log(terms)

    def meta_features(self, predictions: list[Array]) -> Array:
        """Return the paper's meta-features of each member: p, p * max(p) and the entropy of p."""
        return compute_meta_features(array_namespace(predictions[0]).stack(predictions, axis=1))

    @property
    def meta_feature_names(self) -> list[str]:
        """The names of a member's probabilities, those times their maximum, and its entropy."""
        kinds, classes = ("proba", "confident"), range(self.n_outputs)
        return [*(f"{kind}_{k}" for kind in kinds for k in classes), "entropy"]

    def scale_meta_features(self, meta: Array) -> None:
        """Replace the probabilities among the meta-features by their rescaled logarithms."""
        for first in range(0, meta.shape[1], 2 * self.n_outputs + 1):
            proba = meta[:, first : first + self.n_outputs]
            proba[...] = array_namespace(meta).log(proba + PROBABILITY_FLOOR) / 3 + 1

    def coarsen(self, y: np.ndarray, rows: np.ndarray) -> tuple[Target, np.ndarray]:
        """Merge all but the commonest few classes among `rows` into one."""
        counts = np.bincount(y[rows], minlength=y.max() + 1)
        if len(counts) > MAX_ENCODING_TARGETS:
            ranks = np.argsort(np.argsort(-counts, kind="stable"))
            y = np.minimum(ranks, MAX_ENCODING_TARGETS - 1).astype(np.int32)[y]
        return Classes(int(y.max()) + 1), y

    def restrict(self, y: np.ndarray) -> tuple[Target, np.ndarray]:
        """Return a target of only the classes in `y`, and `y` renumbered to match."""
        present, positions = np.unique(y, return_inverse=True)
        return Classes(len(present)), positions.astype(np.int32)

    def encoding_targets(self, y: np.ndarray) -> np.ndarray:
        """Return an indicator (n,) of each class or, of two classes, of the second alone."""
        classes = np.arange(int(self.n_outputs == 2), self.n_outputs)
        return (y == classes[:, None]).astype(np.float32)

    def encoding_residuals(self, y: np.ndarray, raw_scores: np.ndarray) -> np.ndarray:
        """Return the class indicators of `encoding_targets` less their predicted probabilities."""
        return self.encoding_targets(y) - softmax(raw_scores).T[int(self.n_outputs == 2) :]

    def encoding_variance(self, values: Array, w: Array, mean: Array) -> Array:
        """Return the variance of a class indicator that has this `mean`."""
        return mean * (1 - mean)

    def bias_z_score(self, prediction: np.ndarray, y: np.ndarray, w: np.ndarray) -> float:
        """Return the largest error in a class's expected count, in binomial standard errors."""
        error = np.sqrt(w**2 @ (prediction * (1 - prediction)) + np.mean(w**2) + 1e-30)
        return float(np.max(np.abs(w @ (np.eye(self.n_outputs)[y] - prediction)) / error))

    def fit_offset(self, prediction: np.ndarray, y: np.ndarray, w: np.ndarray) -> np.ndarray:
        """Find class factors under which the expected class counts are the observed ones."""
        w = w / w.mean()
        wanted = w @ (np.eye(self.n_outputs)[y] + prediction * OFFSET_PRIOR_ROWS / len(y))
        wanted *= len(y) / wanted.sum()
        factors = np.ones(self.n_outputs)
        for _ in range(OFFSET_STEPS):
            factors = factors * wanted / (w @ self.apply_offset(prediction, factors) + 1e-30)
            factors = np.clip(factors, 1 / MAX_OFFSET_FACTOR, MAX_OFFSET_FACTOR)
        return factors

    def apply_offset(self, prediction: Array, offset: Array) -> Array:
        """Multiply each class's probability by its `offset`, and renormalize the rows."""
        scaled = prediction * offset
        return scaled / scaled.sum(axis=1, keepdims=True)
