"""Applies the user's `scoring` to class probabilities that are already computed."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer, get_scorer_names

from mc3_gpu._device import Array, to_host
from mc3_gpu._target.metrics import (
    EvaluationSet,
    accuracy,
    auc,
    log_loss,
)
from mc3_gpu._utils.warn import warn_user

OF_PROBABILITIES = ("neg_log_loss", "roc_auc", "roc_auc_ovr")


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

    def __call__(self, proba: Array, evaluation: EvaluationSet) -> float:
        if self.scoring == "neg_log_loss":
            return -log_loss(proba, evaluation)
        if self.scoring == "accuracy":
            return accuracy(proba, evaluation)
        if self.scoring in ("roc_auc", "roc_auc_ovr"):
            return auc(proba, evaluation)
        return self._score_on_host(
            self._make_stub(), proba, evaluation.labels, self._get_weights(evaluation)
        )

    def score_decisions(self, predicted: np.ndarray, evaluation: EvaluationSet) -> float:
        """Score the `predicted` class positions (n,), for a scorer that `reads_labels`."""
        return self(np.eye(len(self.classes), dtype=np.float32)[predicted], evaluation)

    @cached_property
    def reads_labels(self) -> bool:
        """Whether the score is one of `predict`, as F1 is, rather than of `predict_proba`."""
        if self.scoring in OF_PROBABILITIES:
            return False
        self._score_example(stub := self._make_stub())
        return stub.calls == {"predict"}

    @cached_property
    def positive(self) -> int:
        """The position, among two classes, of the one that a metric such as F1 is about."""
        if self.own_positive is not None and self.own_positive in self.classes.tolist():
            return self.classes.tolist().index(self.own_positive)
        return choose_positive_class(self.classes, self.counts)

    @cached_property
    def _recodes(self) -> bool:
        """Whether the scorer gets class positions, or 0 and 1, in place of the user's labels.

        It gets the labels where it can take them, so that scores are scikit-learn's.
        """
        if isinstance(self.scoring, str):
            return self.classes.dtype.kind not in "iuf" or self._fails(_StubEstimator(self.classes))
        if len(self.classes) > 2 or self.own_positive is not None:
            return False
        return self._fails(_StubEstimator(self.classes)) and not self._fails(
            _StubEstimator(np.arange(2))
        )

    @cached_property
    def _takes_ranks(self) -> bool:
        """Whether the scorer gets the ranks of ordinal labels: unless it knows them by name."""
        positions = _StubEstimator(np.arange(len(self.classes)))
        if self.ranks is None or self._fails(positions):
            return False
        if self._fails(labels := _StubEstimator(self.classes)):
            return True
        size, rng = len(self.classes), np.random.default_rng(0)
        true = np.r_[np.arange(size), rng.integers(size, size=1000)]
        proba = rng.dirichlet(np.ones(size), len(true))
        weights = np.ones(len(true)) if self._fails(labels, weighted=False) else None
        one, other = (
            self._score_on_host(stub, proba, true, weights) for stub in (labels, positions)
        )
        return bool(np.isclose(one, other))

    @cached_property
    def needs_positive(self) -> bool:
        """Whether the score depends on which of two classes is given to the scorer as 1."""
        if len(self.classes) > 2 or not self._recodes:
            return False
        one, other = (
            self._score_example(_StubEstimator(np.arange(2), ranks)) for ranks in ([0, 1], [1, 0])
        )
        return not np.isclose(one, other, equal_nan=True)

    def check(self, weighted: bool) -> None:
        """Raise now, rather than after a level's work, if the scorer does not suit the target.

        Also says what had to be assumed. `weighted` is whether the user gave `sample_weight`.
        """
        if callable(self.scoring):
            refuse_bare_metric(self.scoring)
        elif self.scoring not in get_scorer_names():
            raise ValueError(
                f"scoring={self.scoring!r} is unknown. Use a name from "
                "sklearn.metrics.get_scorer_names(), such as 'neg_log_loss' or 'roc_auc'."
            )
        elif self.scoring in (*OF_PROBABILITIES, "accuracy"):
            return
        try:
            self._score_example(self._make_stub())
        except (ValueError, TypeError) as error:
            raise ValueError(
                f"scoring={self.scoring!r} cannot score this target of {len(self.classes)} classes "
                f"({error}). Use a scorer that can, such as 'f1_macro'."
            ) from error
        if weighted and not self._accepts_weights[True]:
            warn_user(
                f"scoring={self.scoring!r} takes no sample_weight, so it counts all rows alike. "
                "To weigh them, give its function that argument."
            )
        if self.needs_positive and find_named_positive(self.classes) is None:
            taken, other = (self.classes.tolist()[k] for k in (self.positive, 1 - self.positive))
            warn_user(
                f"scoring={self.scoring!r} needs a positive class, and takes {taken!r}. For "
                f"{other!r}, pass a scorer such as make_scorer(f1_score, pos_label={other!r})."
            )

    @property
    def own_positive(self) -> Any:
        """The scorer's own `pos_label`, or None."""
        return getattr(self.scoring, "_kwargs", {}).get("pos_label")  # there is no public way

    def _make_stub(self) -> _StubEstimator:
        """Return a stub estimator that shows the classes in the form that the scorer needs."""
        positions = np.arange(len(self.classes))
        if self._takes_ranks:
            return _StubEstimator(positions, self.ranks)
        if not self._recodes:
            return _StubEstimator(self.classes)
        return _StubEstimator(
            positions, [1, 0] if len(positions) == 2 and self.positive == 0 else None
        )

    @cached_property
    def _accepts_weights(self) -> dict[bool, bool]:
        """Whether the scorer can be called with weights (key True), and without (key False)."""
        return {
            weighted: not self._fails(self._make_stub(), weighted) for weighted in (True, False)
        }

    def _get_weights(self, evaluation: EvaluationSet) -> np.ndarray | None:
        """Return the `sample_weight` for the scorer, in the user's unit, or None to pass none."""
        if evaluation.weights is None:
            return None if self._accepts_weights[False] else np.ones(len(evaluation.labels))
        return (
            evaluation.weights.astype(np.float64) * self.weight_scale
            if self._accepts_weights[True]
            else None
        )

    def _fails(self, stub: _StubEstimator, weighted: bool | None = None) -> bool:
        """Return whether the scorer raises on a few made-up rows with the classes of `stub`."""
        try:
            self._score_example(stub, weighted)
        except (ValueError, TypeError, LookupError):
            return True
        return False

    def _score_example(self, stub: _StubEstimator, weighted: bool | None = None) -> float:
        """Score a few made-up rows: by default without weights, unless the scorer needs them."""
        if weighted is None:
            weighted = self._fails(stub, False) and not self._fails(stub, True)
        n = len(self.classes)
        labels = np.r_[np.arange(n), 0, 0, 0, 0, 1]
        proba = np.eye(n)[np.r_[np.arange(n), 0, 0, 1, 1, 0]] + 1
        return self._score_on_host(stub, proba, labels, np.ones(len(labels)) if weighted else None)

    def _score_on_host(
        self, stub: _StubEstimator, proba: Array, labels: np.ndarray, weights: np.ndarray | None
    ) -> float:
        """Call the scikit-learn scorer on `proba` (n, classes) and the true class positions."""
        values = to_host(proba).astype(np.float64)
        values /= values.sum(axis=1, keepdims=True)
        options = {} if weights is None else {"sample_weight": weights}
        return float(get_scorer(self.scoring)(stub, values, stub.to_labels(labels), **options))


def refuse_bare_metric(scoring: Callable[..., float]) -> None:
    """Raise if `scoring` is a metric of (y_true, y_pred), not a scorer of (estimator, X, y)."""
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


class _StubEstimator(ClassifierMixin, BaseEstimator):
    """Lets a scikit-learn scorer judge ready probabilities, which it is given as X.

    With `ranks`, class k is shown to the scorer as `classes[ranks[k]]`.
    """

    def __init__(self, classes: np.ndarray, ranks: list[int] | None = None) -> None:
        self.classes = self.classes_ = classes
        self.ranks = ranks
        self.calls: set[str] = set()

    def to_labels(self, positions: np.ndarray) -> np.ndarray:
        """Convert class positions to the labels that the scorer is shown."""
        return self.classes_[positions if self.ranks is None else np.array(self.ranks)[positions]]

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        """Record the call, and return the probabilities `X`, reordered by any `ranks`."""
        self.calls.add("predict_proba")
        return X if self.ranks is None else X[:, np.argsort(self.ranks)]

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Record the call, and return the most probable labels under the probabilities `X`."""
        self.calls.add("predict")
        return self.to_labels(X.argmax(axis=1))


NO = {"no", "n", "false", "f", "0", "0.0", "-1", "neg", "negative"}
YES = {"yes", "y", "true", "t", "1", "1.0", "pos", "positive"}
_NEGATED = re.compile(r"(?:non|not|no)[\W_]*(.+)")


def find_named_positive(classes: np.ndarray) -> int | None:
    """Return the position of the positive of two classes if the labels name it, or else None.

    Examples are 0/1, no/yes and "not spam"/"spam".
    """
    if classes.dtype.kind in "biuf":
        return classes.tolist().index(1) if 1 in classes else None
    words = [str(label).strip().casefold() for label in classes]
    for k in (1, 0):
        negated = _NEGATED.fullmatch(words[1 - k])
        if (words[k] in YES and words[1 - k] in NO) or (negated and negated[1] == words[k]):
            return k
    return None


def choose_positive_class(classes: np.ndarray, counts: np.ndarray | None) -> int:
    """Return the position of the positive of two classes.

    It is the one that the labels name, or else the higher of two numbers or the rarer of two words.
    A model saved without the `counts` of its classes was fitted to serve the second.
    """
    if (named := find_named_positive(classes)) is not None:
        return named
    return int(counts is None or classes.dtype.kind in "iuf" or counts[1] <= counts[0])


def declared_ranks(y: Any, classes: np.ndarray) -> list[int] | None:
    """Return each class's rank if `y` is an ordered categorical whose order is not the sorted one.

    Two classes have a positive class instead of an order.
    """
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) else getattr(y, "dtype", None)
    if len(classes) < 3 or not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
        return None
    ranks = dtype.categories.get_indexer(classes).argsort().argsort().tolist()
    return None if ranks == sorted(ranks) else ranks
