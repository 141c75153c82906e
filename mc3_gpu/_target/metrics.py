"""Scores of probabilities, computed where the probabilities are."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, get_scorer_names

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._target.label_order import OrderedScoring
from mc3_gpu._target.positive import named_positive, positive_class
from mc3_gpu._utils.warn import warn_user

FLOOR = float(np.finfo(np.float32).eps)
OF_PROBABILITIES = ("neg_log_loss", "roc_auc", "roc_auc_ovr")


class Truth:
    """Labels and weights of some rows, on the host and in the namespace `xp`."""

    def __init__(self, labels: np.ndarray, weights: np.ndarray | None, xp: Any) -> None:
        self.labels, self.weights = labels, weights
        self.y = to_device(labels, xp)
        self.w = xp.ones(len(labels), np.float32) if weights is None else to_device(weights, xp)

    @cached_property
    def by_class(self) -> dict[int, Array]:
        """The rows of each class that has any weight."""
        xp, present = array_namespace(self.y), np.bincount(self.labels, self.weights) > 0
        classes = np.flatnonzero(present).tolist()
        return {k: to_device(np.flatnonzero(self.labels == k), xp) for k in classes}

    def mean(self, values: Array) -> float:
        return self.means(values[None])[0]

    def means(self, values: Array) -> list[float]:
        """One for each line of `values`."""
        total = len(self.labels) if self.weights is None else self.weights.sum(dtype=np.float64)
        sums = to_host((values * self.w).sum(axis=-1, dtype=np.float64))
        return (sums / max(float(total), 1e-30)).tolist()

    def own_class(self, proba: Array) -> Array:
        return proba[array_namespace(proba).arange(len(proba)), self.y]


def listed_scores(proba: Array, truth: Truth) -> dict[str, float]:
    """The leaderboard's."""
    rows = [_row_losses(proba, truth), (proba.argmax(axis=1) == truth.y).astype(proba.dtype)]
    loss, right = truth.means(array_namespace(proba).stack(rows))
    return {"auc": auc(proba, truth), "log_loss": loss, "accuracy": right}


def _row_losses(proba: Array, truth: Truth) -> Array:
    xp = array_namespace(proba)
    return -xp.log(xp.maximum(truth.own_class(proba), FLOOR))


def log_loss(proba: Array, truth: Truth) -> float:
    return truth.mean(_row_losses(proba, truth))


def accuracy(proba: Array, truth: Truth) -> float:
    return truth.mean(proba.argmax(axis=1) == truth.y)


def auc(proba: Array, truth: Truth) -> float:
    """The mean over classes of the area under the ROC curve, each against the rest."""
    xp = array_namespace(proba)
    present = list(truth.by_class)
    if len(present) < 2:
        return 0.5
    areas = []
    for k in present[-1:] if proba.shape[1] == 2 else present:
        score, positives = xp.ascontiguousarray(proba[:, k]), truth.by_class[k]
        order = xp.argsort(score)
        below = xp.zeros(len(score) + 1, np.float64)
        below[1:] = xp.cumsum((truth.w * (truth.y != k))[order], dtype=np.float64)
        ranked, own, weights = score[order], score[positives], truth.w[positives]
        wins = below[xp.searchsorted(ranked, own)] + below[xp.searchsorted(ranked, own, "right")]
        areas.append((wins * weights).sum() / (2 * below[-1] * weights.sum(dtype=np.float64)))
    return float(xp.stack(areas).mean())


@dataclass(frozen=True)
class Scorer:
    """A `scoring` parameter applied to probabilities. Higher is better.

    Log loss, accuracy and AUC stay on the device; any other scorer runs on the host.
    """

    scoring: str | Callable[..., float]
    classes: np.ndarray
    counts: np.ndarray | None = None
    """The training rows of each class."""
    weight_scale: float = 1.0
    """Times this, the weights are the user's own, which a sum of money needs."""
    ranks: list[int] | None = None
    """Each class's rank in the declared order of ordinal labels."""

    def __post_init__(self) -> None:
        if isinstance(ordered := self.scoring, OrderedScoring):
            object.__setattr__(self, "scoring", ordered.scoring)
            object.__setattr__(self, "ranks", ordered.ranks)

    def __call__(self, proba: Array, truth: Truth) -> float:
        if self.scoring == "neg_log_loss":
            return -log_loss(proba, truth)
        if self.scoring == "accuracy":
            return accuracy(proba, truth)
        if self.scoring in ("roc_auc", "roc_auc_ovr"):
            return auc(proba, truth)
        return self._on_host(self._echo(), proba, truth.labels, self._weights(truth))

    def of_decisions(self, called: np.ndarray, truth: Truth) -> float:
        """The score of the class positions `called`, for a scorer that `reads_labels`."""
        return self(np.eye(len(self.classes), dtype=np.float32)[called], truth)

    @cached_property
    def reads_labels(self) -> bool:
        """Whether the score is one of `predict`, as F1 is, rather than of `predict_proba`."""
        if self.scoring in OF_PROBABILITIES:
            return False
        self._try(echo := self._echo())
        return echo.asked == {"predict"}

    @cached_property
    def positive(self) -> int:
        """Of two classes, the one that a metric such as F1 is about."""
        if self.own_positive is not None and self.own_positive in self.classes.tolist():
            return self.classes.tolist().index(self.own_positive)
        return positive_class(self.classes, self.counts)

    @cached_property
    def _recodes(self) -> bool:
        """Whether the scorer gets class positions, or 0 and 1, in place of the user's labels.

        It gets the labels where it can take them, so that scores are scikit-learn's.
        """
        if isinstance(self.scoring, str):
            return self.classes.dtype.kind not in "iuf" or self._fails(_Echo(self.classes))
        if len(self.classes) > 2 or self.own_positive is not None:
            return False
        return self._fails(_Echo(self.classes)) and not self._fails(_Echo(np.arange(2)))

    @cached_property
    def _takes_ranks(self) -> bool:
        """Whether the scorer gets the ranks of ordinal labels: unless it knows them by name."""
        positions = _Echo(np.arange(len(self.classes)))
        if self.ranks is None or self._fails(positions):
            return False
        if self._fails(labels := _Echo(self.classes)):
            return True
        size, rng = len(self.classes), np.random.default_rng(0)
        true = np.r_[np.arange(size), rng.integers(size, size=1000)]
        proba = rng.dirichlet(np.ones(size), len(true))
        weights = np.ones(len(true)) if self._fails(labels, weighted=False) else None
        one, other = (self._on_host(echo, proba, true, weights) for echo in (labels, positions))
        return bool(np.isclose(one, other))

    @cached_property
    def needs_positive(self) -> bool:
        """Whether the score depends on which of two classes is given to the scorer as 1."""
        if len(self.classes) > 2 or not self._recodes:
            return False
        one, other = (self._try(_Echo(np.arange(2), ranks)) for ranks in ([0, 1], [1, 0]))
        return not np.isclose(one, other, equal_nan=True)

    def check(self, weighted: bool) -> None:
        """Raise now, rather than after a level's work, if the scorer does not suit the target.

        Also says what had to be assumed. `weighted` is whether the user gave `sample_weight`.
        """
        if callable(self.scoring):
            _refuse_bare_metric(self.scoring)
        elif self.scoring not in get_scorer_names():
            raise ValueError(
                f"scoring={self.scoring!r} is unknown. Use a name from "
                "sklearn.metrics.get_scorer_names(), such as 'neg_log_loss' or 'roc_auc'."
            )
        elif self.scoring in (*OF_PROBABILITIES, "accuracy"):
            return
        try:
            self._try(self._echo())
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"scoring={self.scoring!r} cannot score this target of {len(self.classes)} classes "
                f"({error}). Use a scorer that can, such as 'f1_macro'."
            ) from error
        if weighted and not self._takes[True]:
            warn_user(
                f"scoring={self.scoring!r} takes no sample_weight, so it counts all rows alike. "
                "To weigh them, give its function that argument."
            )
        if self.needs_positive and named_positive(self.classes) is None:
            taken, other = (self.classes.tolist()[k] for k in (self.positive, 1 - self.positive))
            warn_user(
                f"scoring={self.scoring!r} needs a positive class, and takes {taken!r}. For "
                f"{other!r}, pass a scorer such as make_scorer(f1_score, pos_label={other!r})."
            )

    @property
    def own_positive(self) -> Any:
        return getattr(self.scoring, "_kwargs", {}).get("pos_label")  # there is no public way

    def _echo(self) -> _Echo:
        positions = np.arange(len(self.classes))
        if self._takes_ranks:
            return _Echo(positions, self.ranks)
        if not self._recodes:
            return _Echo(self.classes)
        return _Echo(positions, [1, 0] if len(positions) == 2 and self.positive == 0 else None)

    @cached_property
    def _takes(self) -> dict[bool, bool]:
        """Whether it can be called with weights, and without."""
        return {weighted: not self._fails(self._echo(), weighted) for weighted in (True, False)}

    def _weights(self, truth: Truth) -> np.ndarray | None:
        if truth.weights is None:
            return None if self._takes[False] else np.ones(len(truth.labels))
        return truth.weights.astype(np.float64) * self.weight_scale if self._takes[True] else None

    def _fails(self, echo: _Echo, weighted: bool | None = None) -> bool:
        try:
            self._try(echo, weighted)
        except (ValueError, TypeError, LookupError):
            return True
        return False

    def _try(self, echo: _Echo, weighted: bool | None = None) -> float:
        """The score of a few made-up rows: by default without weights, unless it needs them."""
        if weighted is None:
            weighted = self._fails(echo, False) and not self._fails(echo, True)
        n = len(self.classes)
        labels = np.r_[np.arange(n), 0, 0, 0, 0, 1]
        proba = np.eye(n)[np.r_[np.arange(n), 0, 0, 1, 1, 0]] + 1
        return self._on_host(echo, proba, labels, np.ones(len(labels)) if weighted else None)

    def _on_host(
        self, echo: _Echo, proba: Array, labels: np.ndarray, weights: np.ndarray | None
    ) -> float:
        values = to_host(proba).astype(np.float64)
        values /= values.sum(axis=1, keepdims=True)
        options = {} if weights is None else {"sample_weight": weights}
        return float(get_scorer(self.scoring)(echo, values, echo.named(labels), **options))


def _refuse_bare_metric(scoring: Callable[..., float]) -> None:
    """A scorer takes (estimator, X, y); a metric takes the labels and the predictions."""
    try:
        signature = inspect.signature(scoring)
    except ValueError:  # a compiled function
        return
    try:
        first = next(iter(signature.bind_partial(None, None, None).arguments))
        if not first.startswith(("y", "label")):
            return
    except TypeError:
        pass
    name = getattr(scoring, "__name__", "metric")
    raise ValueError(
        f"scoring={name} is a metric function, not a scorer. Pass "
        f"sklearn.metrics.make_scorer({name}), with greater_is_better=False for a loss or a cost "
        'and response_method="predict_proba" if it takes probabilities.'
    )


class _Echo(ClassifierMixin, BaseEstimator):
    """Lets a scikit-learn scorer judge ready probabilities, which it is given as X.

    With `ranks`, class k is shown to the scorer as `classes[ranks[k]]`.
    """

    def __init__(self, classes: np.ndarray, ranks: list[int] | None = None) -> None:
        self.classes = self.classes_ = classes
        self.ranks = ranks
        self.asked: set[str] = set()

    def named(self, positions: np.ndarray) -> np.ndarray:
        return self.classes_[positions if self.ranks is None else np.array(self.ranks)[positions]]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        self.asked.add("predict_proba")
        return X if self.ranks is None else X[:, np.argsort(self.ranks)]

    def predict(self, X: np.ndarray) -> np.ndarray:
        self.asked.add("predict")
        return self.named(X.argmax(axis=1))
