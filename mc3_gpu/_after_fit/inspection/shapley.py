"""Shapley values of the user's columns.

A surrogate gives them over the whole background. The model's own walks then correct them, as a
control variate, and are only as many as the surrogate's errors call for.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.inspection.background import BACKGROUND_ROWS, CANDIDATES, FEW_ROWS, typical
from mc3_gpu._after_fit.inspection.predictor import RowPredictor, stacked
from mc3_gpu._after_fit.inspection.surrogate import Surrogate, suits
from mc3_gpu._after_fit.inspection.walks import orders, walked
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import one_blas_thread

CHUNK_ROWS = 1000
# A surrogate whose errors have less than this share of the shares' power needs no correction...
NEGLIGIBLE = 0.03
# ...except in the rows whose probabilities it misses by more than this.
FAR_OFF = 0.1
LEAST_WALKS = 8
# The corrected shares are about as steady as those from this many walks through the model.
AS_STEADY_AS = 128

_explainers: WeakKeyDictionary[Any, Explainer] = WeakKeyDictionary()
"""Each model's last one. It is kept here, so that no copy or file of the model holds it."""


def shapley_values(
    model: Any,
    predictor: RowPredictor,
    cells: pd.DataFrame,
    background: pd.DataFrame,
    n_classes: int,
) -> tuple[np.ndarray, np.ndarray]:
    """The shares (rows, columns in use, classes) and the base values (rows, classes).

    A column that is left out takes its value from a row of the background.
    """
    with Progress(1).bar("Explaining") as advance, one_blas_thread:

        def done(count: float) -> None:
            advance(count / len(cells))

        if len(background) <= FEW_ROWS or not suits(predictor, n_classes):
            rows, others = np.split(np.arange(len(cells) + len(background)), [len(cells)])
            return walked(predictor, stacked(cells, background), rows, others, n_classes, done)
        explainer = Explainer.of(model, predictor, background)
        chunks = (cells[at : at + CHUNK_ROWS] for at in range(0, len(cells), CHUNK_ROWS))
        values = np.concatenate([explainer.shares(predictor, chunk, done) for chunk in chunks])
    return values, np.tile(explainer.base, (len(cells), 1))


@dataclass
class Explainer:
    """`given` is the whole background, with its `proba`, and `background` stands for it."""

    given: pd.DataFrame
    proba: np.ndarray
    background: pd.DataFrame
    surrogate: Surrogate
    terms: np.ndarray
    error: float = 0.0
    """The squared errors of the surrogate's shares along some walks, over the squared shares."""

    @classmethod
    def of(cls, model: Any, predictor: RowPredictor, given: pd.DataFrame) -> Explainer:
        proba, known = _whole(predictor, given), _explainers.get(model)
        if known and np.array_equal(known.proba, proba) and known.given.equals(given):
            return known
        chosen = np.random.default_rng(0).permutation(len(given))[:CANDIDATES]
        chosen = chosen[typical(predictor, given.iloc[chosen], proba[chosen])]
        background, rows = given.iloc[chosen].reset_index(drop=True), np.arange(len(chosen))
        surrogate = Surrogate.fit(predictor, background)
        terms = surrogate.terms(predictor, background, rows, rows)
        self = cls(given.copy(), proba, background, surrogate, terms)
        tried = rows[-FEW_ROWS:]
        own, imitated = self._both(predictor, background, tried, terms[tried], rows[:2])
        self.error = float(np.square(own - imitated).sum() / max(np.square(own).sum(), 1e-12))
        _explainers[model] = self
        return self

    @property
    def base(self) -> np.ndarray:
        return self.proba.mean(axis=0, dtype=np.float64)

    def shares(
        self, predictor: RowPredictor, new: pd.DataFrame, done: Callable[[float], Any]
    ) -> np.ndarray:
        cells, proba = stacked(new, self.background), _whole(predictor, new)
        rows, others = np.split(np.arange(len(cells)), [len(new)])
        terms = self.surrogate.terms(predictor, cells, rows, others)
        turns = orders(len(others), cells.shape[1], kinds=BACKGROUND_ROWS)
        values = self.surrogate.shares(terms, self.terms, turns).astype(np.float64)
        doubtful = rows
        if self.error < NEGLIGIBLE:
            doubtful = rows[np.abs(self.surrogate.proba(terms) - proba).max(axis=1) > FAR_OFF]
        done(len(rows) - len(doubtful))
        if len(doubtful):
            count = min(max(math.ceil(AS_STEADY_AS * self.error), LEAST_WALKS), FEW_ROWS)
            walks = others[:count]
            own, imitated = self._both(predictor, cells, doubtful, terms[doubtful], walks, done)
            # A surrogate that errs by more than the shares themselves only adds noise.
            values[doubtful] = own + (values[doubtful] - imitated) * (self.error < 1)
        # What little is left over goes to the columns by their sizes, so that the shares add up.
        sizes = np.abs(values).sum(axis=2, keepdims=True) + 1e-30
        left = proba - self.base - values.sum(axis=1)
        return values + left[:, None] * sizes / sizes.sum(axis=1, keepdims=True)

    def _both(
        self,
        predictor: RowPredictor,
        cells: pd.DataFrame,
        rows: np.ndarray,
        terms: np.ndarray,
        first: np.ndarray,
        done: Callable[[float], Any] = float,
    ) -> tuple[np.ndarray, np.ndarray]:
        """The model's shares and the surrogate's, by the same walks from the `first` rows of the
        background."""
        own, _ = walked(predictor, cells, rows, first, self.proba.shape[1], done)
        turns = orders(len(first), cells.shape[1])
        return own, self.surrogate.shares(terms, self.terms[: len(first)], turns)


def _whole(predictor: RowPredictor, cells: pd.DataFrame) -> np.ndarray:
    return predictor.predict_mixed(
        cells, np.broadcast_to(np.arange(len(cells))[:, None], cells.shape)
    )
