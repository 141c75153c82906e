"""A learner whose predictions were computed elsewhere, and are passed as columns of `X`."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.base import Grid, GridFits, Learner, predict_held_out
from mc3_gpu._learners.budget import Budget
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet
from mc3_gpu._target import Numbers, Target
from mc3_gpu._utils.serializable import serializable

ROUNDING_TOLERANCE = 1e-4
MIN_PROBABILITY = 1e-7


@serializable("from_columns")
@dataclass
class FromColumns:
    """A learner whose predictions were computed elsewhere, and are in columns of `X`.

    In `fit` and `extend` the columns hold out-of-fold values; in `predict`, that model's values
    for the new rows. No other learner gets them as features.

    Parameters
    ----------
    columns : list of str or int
        Names, or positions in a table without names: one for each class, or one for the second of
        two classes. A single one need not be in a list. Names that end with the classes' labels,
        such as "p_low" and "p_high", may come in any order; others follow the sorted labels.
        For a regressor, one column with predictions in the unit of `y`.
    out_of_fold : bool, default False
        Probabilities that look fitted on the rows' own labels are refused. Pass True if you are
        sure that each row's come from a model that did not see it, to skip that check.

    Examples
    --------
    >>> from sklearn.datasets import load_breast_cancer
    >>> from sklearn.model_selection import cross_val_predict
    >>> from sklearn.naive_bayes import GaussianNB
    >>> from mc3_gpu import FromColumns, MC3RClassifier
    >>> X, y = load_breast_cancer(return_X_y=True, as_frame=True)
    >>> X["nb"] = cross_val_predict(GaussianNB(), X, y, method="predict_proba")[:, 1]
    >>> clf = MC3RClassifier(["lda", ("bayes", FromColumns(["nb"]))], max_levels=1).fit(X, y)
    >>> clf.leaderboard()["learner"].tolist()
    ['lda', 'bayes', 'ensemble']
    """

    columns: Any
    out_of_fold: bool = False

    def __post_init__(self) -> None:
        given = [self.columns] if np.ndim(self.columns) == 0 else list(self.columns)
        if not given or not all(isinstance(column, str | Integral) for column in given):
            raise ValueError(
                f"FromColumns takes the names or positions of columns of X, not {given[:3]!r}. "
                "Put the probabilities into X, and name them here."
            )
        self.columns = [str(c) if isinstance(c, str) else int(c) for c in given]
        if len(set(self.columns)) < len(given):
            raise ValueError(f"FromColumns names a column twice in {given}. Give one for a class.")


@serializable("given_probabilities")
@dataclass(eq=False)
class Given:
    """A model that reads its predictions from columns of `Features.precomputed`.

    `places` holds their indices there, and `columns` the user's names for them. They are
    probabilities, unless `target` is a number.
    """

    places: list[int]
    columns: list[Any]
    target: Target | None = None

    def predict(self, features: Features) -> Array:
        """Return the columns as probabilities (n_rows, n_classes), or as encoded numbers.

        Raises ValueError for a missing or infinite value, or a probability outside 0 to 1.
        """
        xp, precomputed = features.xp, features.precomputed
        assert precomputed is not None
        if isinstance(self.target, Numbers):
            numbers = features.get_on_host("precomputed")[:, self.places]
            if not np.isfinite(numbers).all():
                raise ValueError(
                    f"FromColumns({self.columns}) finds a missing or infinite value. Give each row "
                    "that model's prediction"
                )
            numbers = np.maximum(numbers, 0) if self.target.loss == "log" else numbers
            return to_device(self.target.encode(numbers), xp)
        values = xp.stack([precomputed[:, index] for index in self.places], axis=1)
        if not bool(((values >= -ROUNDING_TOLERANCE) & (values <= 1 + ROUNDING_TOLERANCE)).all()):
            found = "a missing value" if bool(xp.isnan(values).any()) else "a value outside 0 to 1"
            raise ValueError(
                f"FromColumns({self.columns}) finds {found}. Give each row that model's "
                "probabilities, not scores or percentages"
            )
        if len(self.places) == 1:
            values = xp.concatenate([1 - values, values], axis=1)
        values = xp.maximum(values, np.float32(MIN_PROBABILITY))
        return values / values.sum(axis=1, keepdims=True)


class PrecomputedLearner(Learner):
    """The learner behind `FromColumns`. It fits nothing: every fold uses the same model."""

    engine = "outside"
    representation = "table_raw"
    cost = 0.01

    def __init__(self, name: str, model: Given) -> None:
        self.name, self.model = name, model

    def fit(self, data: TrainingSet, folds: list[Fold], grid: Grid, budget: Budget) -> GridFits:
        """Read each fold's held-out predictions from the precomputed columns."""
        return predict_held_out(data, folds, [[self.model] * len(folds)] * len(grid))
