"""`MC3Regressor`: recursive MC3 for a numeric target."""

from __future__ import annotations

from dataclasses import replace
from typing import Any, ClassVar, Self, cast, overload

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.leaderboard import add_scores
from mc3_gpu._after_fit.state import EnsembleState
from mc3_gpu._device import Array, namespace, to_device
from mc3_gpu._estimators.distilled import DistilledRegressor, distill_ensemble
from mc3_gpu._estimators.ensemble import BaseMC3
from mc3_gpu._estimators.fitting import TrainingRows
from mc3_gpu._estimators.predicting import DaskCollection, map_chunks, predict_lazily
from mc3_gpu._estimators.regressor import TableRegressor
from mc3_gpu._tables import as_table, on_device
from mc3_gpu._tables.features.features import TypedColumns
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.labels import read_numbers
from mc3_gpu._tables.validation import is_lazy
from mc3_gpu._target import Numbers, NumberScorer
from mc3_gpu._target.base import Objective
from mc3_gpu._utils.serializable import set_module


@set_module("mc3_gpu")
class MC3Regressor(BaseMC3[DistilledRegressor], TableRegressor):
    """An ensemble for a numeric target, whose learners retrain on each other's predictions.

    Every learner is cross-fitted on the table. A further level also sees the out-of-fold
    predictions of the one below, and levels are added while they help and the learners' consensus
    still moves. The result is a weighted average of the learners. Text, categories, dates and
    missing values need no preparation, and the target needs no scaling or logarithm.

    Parameters
    ----------
    learners : str or list, default "default"
        The members of a preset ("fast", "default", "best"), chosen and sized to suit the table. Or
        a list of up to 64 entries, each one of:

        - such a name;
        - a built-in learner: "linear", "additive", "sparse", "knn", "kernel", "mlp", "tree",
          "forest", "extra_trees" or "boosting";
        - `(name, built-in learner)`, to have one again under another name;
        - `(name, regressor)` or `(name, regressor, view)`, for your own. It gets `y` in your unit.
          The view is "scaled" (the default: standardised, one-hot and imputed), "codes" (raw
          numbers and category codes, with NaN if missing) or "table" (a pandas frame with your
          names and dtypes);
        - `(name, FromColumns(...))`, for predictions that were made elsewhere.

        An entry with the name of a preset's member takes its place.
    tune : bool or dict, default True
        True searches the built-in grids, and False none. `{learner: {parameter: values}}` tunes
        only the learners that it names. A SciPy distribution for the values draws ten points.
    cv : int, splitter or list of (train, test), default 5
        The folds of every level; a number means folds that are stratified by quantiles of `y`. With
        `TimeSeriesSplit`, learners and combiner train on earlier rows only.
    time : str, int or None, default None
        The name of a column of dates or numbers, or its position if `X` has no names. Each fold
        then trains on earlier times only, and the model is refitted on all rows. Rows may come in
        any order, and `cv` must be a number. With `groups`, held-out rows are also of new groups.
    horizon : str, Timedelta or float, default 0
        How long after its `time` a row's target becomes known: such as "90D", or a number for a
        numeric column. Folds and encodings use only the values that were known at the time.
    scoring : str or scorer, default "neg_root_mean_squared_error"
        A scikit-learn scorer or its name. "neg_mean_absolute_error" also makes the learners
        minimise the absolute error, and "neg_root_mean_squared_log_error" or
        "neg_mean_squared_log_error" the squared error of `log1p(y)`. Under any other they minimise
        the squared error, and the scorer picks grid points.
    tol : float, default 0.02
        No level is added once consensus changes by less than this, or a level does not help. With
        0 the fit runs to `max_levels`.
    max_levels : int, default 3
        The most levels. With 1 the learners are only combined, and not stacked.
    refit : bool or "auto", default "auto"
        With False, new rows go through each learner's fold models, averaged. With True, each
        learner in use is fitted once more on all rows, and that model alone predicts. "auto"
        refits where no fold trains on some rows, as in time order. Out-of-fold values stay.
    device : "auto", "cpu" or "cuda", default "auto"
        "auto" takes a working GPU unless the table is small, and falls back to the CPU if that
        fails. "cuda" raises an error instead.
    engine : "auto", "cuml", "native" or "sklearn", default "auto"
        Whose version of the built-in learners to prefer. A learner or a tuned parameter that it
        lacks goes to the next engine that has it.
    monotonic_cst : dict or None, default None
        `{column: 1 or -1}`: the prediction never falls, or never rises, as a numeric column
        rises. The model is then one level of tree learners; naming another is an error.
    time_limit : float or None, default None
        Seconds after which no learner starts; those running and the combiner still finish. The
        model keeps what is done, with a warning, and so depends on the machine's speed. If no
        learner finishes, `fit` raises `TimeoutError`.
    n_jobs : int or None, default -1
        Threads for fitting and predicting, your own learners included; -1 is all cores, and None
        is one. Results do not depend on it, PyTorch's rounding aside.
    client : dask.distributed.Client or None, default None
        Fits the learners on that cluster's workers.
    checkpoint : path or None, default None
        A folder for finished learners, from which a killed fit resumes.
    random_state : int, RandomState or None, default None
        Seeds the folds, and every learner or splitter that has no seed of its own.
    verbose : "auto", 0 or 1, default "auto"
        "auto" shows a bar in a terminal or notebook once a fit, or other long work, has run for
        three seconds. 0 is silent. 1 also names each learner and the best score so far, in plain
        lines on standard error when that is piped. Messages go to the logger `mc3_gpu`.

    Attributes
    ----------
    oof_prediction_ : array of shape (rows,)
        Out-of-fold predictions of the training rows, in the unit of `y`, with the combiner
        cross-fitted too. NaN where a row was never held out.
    oof_score_ : float
        Their `scoring`; higher is better.
    folds_ : array of shape (rows,)
        The first fold that held out each row, or -1.
    n_levels_ : int
        The number of levels that were fitted, whether they helped or not.
    consensus_ : array of shape (n_levels_,)
        Each level's consensus, from 0 to 1: the mean normalised mutual information of two
        learners' binned predictions.
    combiner_ : str
        The combiner in use.
    device_ : str
        Where the model predicts: "cpu" or "cuda".
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names; absent unless all are text.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from mc3_gpu import MC3Regressor
    >>> X, y = load_diabetes(return_X_y=True, as_frame=True)
    >>> reg = MC3Regressor.preset("fast", random_state=0).fit(X[::2], y[::2])
    >>> reg.score(X[1::2], y[1::2]) > 0.3
    True
    >>> reg.oof_prediction_.shape
    (221,)
    """

    oof_prediction_: NDArray[np.float64]

    _variant = "MC3 regressor"
    _has_intervals = True
    _presets = ("fast", "default", "best")
    _fixed_params: ClassVar[dict[str, Any]] = {
        "tuning_cv": None,
        "n_iter": 1,
        "protocol": "crossfit",
        "selection": "useful",
        "diversity": "nmi",
        "alpha": 0.5,
        "combiner": "weighted",
    }

    def __init__(
        self,
        learners: Any = "default",
        *,
        tune: Any = True,
        cv: Any = 5,
        time: str | int | None = None,
        horizon: Any = 0,
        scoring: Any = "neg_root_mean_squared_error",
        tol: float = 0.02,
        max_levels: int = 3,
        refit: bool | str = "auto",
        device: str = "auto",
        engine: str = "auto",
        monotonic_cst: Any = None,
        time_limit: float | None = None,
        n_jobs: int | None = -1,
        client: Any = None,
        checkpoint: Any = None,
        random_state: Any = None,
        verbose: int | str = "auto",
    ) -> None:
        self.learners = learners
        self.tune = tune
        self.cv = cv
        self.time = time
        self.horizon = horizon
        self.scoring = scoring
        self.tol = tol
        self.max_levels = max_levels
        self.refit = refit
        self.device = device
        self.engine = engine
        self.monotonic_cst = monotonic_cst
        self.time_limit = time_limit
        self.n_jobs = n_jobs
        self.client = client
        self.checkpoint = checkpoint
        self.random_state = random_state
        self.verbose = verbose

    @overload
    def predict_interval(self, X: DaskCollection, coverage: float = 0.9) -> Any: ...
    @overload
    def predict_interval(self, X: object, coverage: float = 0.9) -> NDArray[np.float64]: ...
    def predict_interval(self, X: Any, coverage: float = 0.9) -> Any:
        """For each row, a lower and an upper bound: a conformal prediction interval.

        It rests on the out-of-fold residuals. It holds the prediction, follows the skew of the
        target, and is wider where errors tend to be large or the learners disagree.

        Parameters
        ----------
        X : table of shape (rows, columns)
            As for `predict`.
        coverage : float, default 0.9
            About this fraction of the intervals hold the true value, if rows are like those of
            training.

        Returns
        -------
        array of shape (rows, 2)
            The bounds, in the unit of `y`.

        Examples
        --------
        >>> from sklearn.datasets import load_diabetes
        >>> from mc3_gpu import MC3Regressor
        >>> X, y = load_diabetes(return_X_y=True)
        >>> reg = MC3Regressor(["linear"], max_levels=1, random_state=0).fit(X[::2], y[::2])
        >>> lower, upper = reg.predict_interval(X[1::2], coverage=0.8).T
        >>> bool(0.7 < ((lower <= y[1::2]) & (y[1::2] <= upper)).mean() < 0.9)
        True
        """
        check_is_fitted(self)
        if is_lazy(X):
            empty, columns = np.empty((0, 2)), ["lower", "upper"]
            return predict_lazily(self, "predict_interval", X, empty, columns, coverage=coverage)
        table = as_table(X)
        state, raw = self._state, self._encode_table(table, check_input=True)

        def predict(rows: Array, typed: TypedColumns | None) -> list[Array]:
            assert state.intervals is not None
            return [state.intervals.predict(state.cascade, rows, typed, coverage)]

        [bounds] = map_chunks(state, table, raw, predict, state.cascade.used, self.n_jobs)
        return to_device(bounds, namespace("cuda") if on_device(table) else np)

    def _read_target(
        self, y: Any, n_rows: int, notes: dict[str, Any]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return an empty array of classes, and `y` as validated float64 numbers."""
        return np.empty(0), read_numbers(y, n_rows)

    def _make_objective(
        self, rows: TrainingRows, notes: dict[str, Any], previous: EnsembleState | None = None
    ) -> Objective:
        """Return the target's scaling and checked scorer. Raise if `previous` had another loss."""
        target = Numbers.fit(rows.all_y, rows.all_weights, self.scoring)
        if previous is not None and target.loss != cast(Numbers, previous.target).loss:
            raise ValueError(
                f"scoring={self.scoring!r} needs another loss than the fitted learners have. Set "
                "it back to extend this model, or call fit."
            )
        target = target if previous is None else cast(Numbers, previous.target)
        scorer = NumberScorer(self.scoring, target, rows.weight_scale)
        scorer.check(weighted=rows.weights is not None)
        return Objective(target, scorer)

    def _complete_state(
        self, state: EnsembleState, previous: EnsembleState | None
    ) -> EnsembleState:
        """Return `state` with the user's `scoring` added to its report."""
        report = add_scores(state, self._make_scorer(self.scoring), None, reweighted=False)
        return replace(state, report=report)

    def _distill(self, table: Table, n_rows: int | None, random_state: Any) -> DistilledRegressor:
        """Train a `DistilledRegressor` on this model's predictions for rows like `table`."""
        small = DistilledRegressor(scoring=self.scoring, random_state=random_state)
        return distill_ensemble(self, small, table, n_rows)

    def _set_state(self, state: EnsembleState, device: str) -> Self:
        """Store the fitted `state`, and set `oof_prediction_` from it."""
        self.oof_prediction_ = state.target.decode(state.report.oof)[:, 0]
        return super()._set_state(state, device)
