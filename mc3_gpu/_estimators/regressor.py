"""The methods that only a regressor has: predicted numbers and R²."""

from __future__ import annotations

from typing import Any, overload

import numpy as np
from numpy.typing import NDArray
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._device import to_host
from mc3_gpu._estimators.base import TableModel
from mc3_gpu._estimators.predicting import DaskCollection, predict_lazily
from mc3_gpu._tables import as_table
from mc3_gpu._tables.labels import check_order, read_numbers
from mc3_gpu._tables.validation import check_sample_weight, is_lazy
from mc3_gpu._target import Numbers, NumberScorer


class TableRegressor(RegressorMixin, TableModel):
    """A model of a table whose one output is a number, in the unit of the training target."""

    @overload
    def predict(self, X: DaskCollection) -> Any: ...
    @overload
    def predict(self, X: object) -> NDArray[np.float64]: ...
    def predict(self, X: Any) -> Any:
        """The predicted number for each row, in the unit of `y`.

        It estimates the mean of the target, or its median if `scoring` is the absolute error.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Of any type that `fit` takes, or a Dask collection; one row may be a dict. Columns go
            by name if both tables have names, and otherwise by position.

        Returns
        -------
        array of shape (rows,)
            In float64. Input on a GPU gets CuPy output, and a Dask collection gets a lazy one.

        Examples
        --------
        >>> import pandas as pd
        >>> from mc3_gpu import MC3Regressor
        >>> X = pd.DataFrame({"rooms": [1, 2, 3, 4] * 50, "floor": [0, 1, 2, 3, 4] * 40})
        >>> rent = 300 * X["rooms"] + 100 * X["floor"]
        >>> reg = MC3Regressor(["linear"], max_levels=1, random_state=0).fit(X, rent)
        >>> reg.predict({"rooms": 3, "floor": 2}).round(-1).tolist()
        [1100.0]
        """
        check_is_fitted(self)
        if is_lazy(X):
            return predict_lazily(self, "predict", X, np.empty(0))
        return self._predict_outputs(as_table(X), check_input=True)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The coefficient of determination (R²) of `predict`, whatever `scoring` is.

        Parameters
        ----------
        X : table of shape (rows, columns)
            Any rows. As in scikit-learn, training rows are scored too, and flatter the model.
        y : array of shape (rows,)
            Their true values.
        sample_weight : array of shape (rows,) or None, default None
            Their weights.

        Returns
        -------
        float
            1 for perfect predictions, and 0 for ones that are no better than the mean of `y`.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from mc3_gpu import MC3Regressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> reg = MC3Regressor(["linear"], max_levels=1, random_state=0).fit(X[::2], y[::2])
        >>> reg.score(X[1::2], y[1::2]) > 0.3
        True
        """
        check_order(X, y=y, sample_weight=sample_weight)
        predicted = to_host(self.predict(X))
        weights = check_sample_weight(sample_weight, len(predicted))
        return float(r2_score(read_numbers(y, len(predicted)), predicted, sample_weight=weights))

    def _encode_target(self, y: Any, n_rows: int) -> np.ndarray:
        """Return `y` as float64 in the user's unit, or raise if the model's loss cannot take it."""
        values, target = read_numbers(y, n_rows), self._state.target
        assert isinstance(target, Numbers)
        target.check(values)
        return values

    def _describe_target(self) -> str:
        return "a numeric target"

    def _make_scorer(self, scoring: Any) -> NumberScorer:
        """Return the scorer that applies `scoring` to predictions in the user's unit."""
        return NumberScorer(scoring, Numbers())  # the outputs are in the user's unit already
