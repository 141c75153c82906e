"""Adapts a user's own estimator to `Learner`, and explains the errors that it raises."""

from __future__ import annotations

import copy
import inspect
import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn import config_context, get_config
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRouter, get_routing_for_object
from sklearn.utils.validation import has_fit_parameter

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.adapter import LibraryLearner, Sample, select_rows
from mc3_gpu._learners.base import LearnerError, Model, Params
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.models import predict_with_estimator
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import TrainingSet
from mc3_gpu._target import Numbers, Target
from mc3_gpu._utils.serializable import serializable

REPRESENTATIONS = {"scaled": "scaled", "codes": "raw", "table": "table"}
"""The representation of `Features` behind each view that a user can name."""
# The parameters that turn on early stopping in XGBoost, LightGBM and CatBoost.
STOPPING_PARAMETERS = (
    *("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change"),
    *("od_wait", "od_type", "use_best_model"),
)
VALIDATION_FRACTION = 0.15
ROUND_PARAMETERS = ("iterations", "num_boost_round", "num_iterations", "num_trees", "n_estimators")


class UserLearner(LibraryLearner):
    """A learner that fits clones of the user's `estimator` on the input that `view` names.

    A regressor learns the target in the user's unit, which its own parameters and loss may assume.
    Under log error, it learns log(1 + target).
    """

    engine = "user"
    on_host = True
    cost = 5.0

    def __init__(
        self, name: str, estimator: Any, view: str = "scaled", target: Target | None = None
    ) -> None:
        self.regression = isinstance(target, Numbers)
        kind = "regressor" if self.regression else "classifier"
        if isinstance(estimator, type) or not hasattr(estimator, "fit"):
            raise TypeError(
                f"Learner {name!r} is {estimator!r}. Pass a {kind} instance, with `fit`."
            )
        if self.regression and (_is_classifier(estimator) or not hasattr(estimator, "predict")):
            raise TypeError(
                f"Learner {name!r} is not a regressor, and the target is a number. Pass one, whose "
                "`predict` returns numbers."
            )
        self.returns_scores = not (self.regression or hasattr(estimator, "predict_proba"))
        if self.returns_scores and not hasattr(estimator, "decision_function"):
            raise TypeError(
                f"Learner {name!r} has neither predict_proba nor decision_function, and MC3 needs "
                "more than labels. Use a classifier that has one of them."
            )
        self.name, self.estimator, self.representation = name, estimator, REPRESENTATIONS[view]
        last = _get_last_step(estimator)[1]
        # scikit-learn's setting belongs to a thread, so it is read here and not where tasks run.
        is_routing = get_config()["enable_metadata_routing"]
        self.routed = _get_routed_metadata(estimator) if is_routing else ()
        has_weights = has_fit_parameter(last, "sample_weight")
        self.takes_weights = "sample_weight" in self.routed or has_weights
        self.takes_groups = "groups" in self.routed or _asks_for_groups(last)

    def accepts(self, names: Collection[str]) -> bool:
        """Return whether all `names` are parameters of the user's estimator."""
        return set(names) <= set(_get_all_params(self.estimator))

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        """Clone the estimator, set `params`, and seed every `random_state` that is unset."""
        try:
            estimator = clone(self.estimator)
        except (TypeError, RuntimeError):  # no get_params, or, as in CatBoost, one that copies
            estimator = copy.deepcopy(self.estimator)
        if params:
            estimator.set_params(**clone(params, safe=False))
        known = _get_all_params(estimator)
        for key, value in known.items():
            owner, _, name = key.rpartition("__")
            own_seed = known.get(f"{owner}__random_seed".removeprefix("__"))
            if name == "random_state" and value is None and own_seed is None:
                estimator.set_params(**{key: seed})
            elif name == "allow_writing_files" and value is None:  # folds would share one folder
                estimator.set_params(**{key: False})
        return estimator

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        """Fit within the thread budget, with weights, groups and an evaluation set as needed."""
        for key, value in _get_all_params(estimator).items():
            name = key.rpartition("__")[2]
            takes_all = name == "thread_count" and value is None
            if takes_all or (name in ("n_jobs", "thread_count") and value not in (None, 1)):
                estimator.set_params(**{key: budget.threads})
        prefix, last = _get_last_step(estimator)
        X, y, options = _adapt_for_catboost(estimator, sample.X), sample.y, {}
        if (scaling := _get_scaling(data.target)) is not None:
            y = scaling.decode_labels(y)
        weights = None if sample.weights is None else sample.weights * data.weight_scale
        groups = data.groups[sample.rows] if data.groups is not None and self.takes_groups else None
        routed = bool(self.routed) and not _stops_early(last)
        if _stops_early(last):
            kept, validation = _split_for_validation(sample, data)
            groups = None if groups is None else groups[kept]
            X_val, y_val = select_rows(X, validation), y[validation]
            X, y = select_rows(X, kept), y[kept]
            weights = None if weights is None else weights[kept]
            while isinstance(estimator, Pipeline):  # it would not transform the evaluation set
                if len(estimator) > 1:
                    head = estimator[:-1]
                    with _explain_errors(sample.X):
                        X, X_val = head.fit_transform(X, y), head.transform(X_val)
                    estimator.steps[:-1] = head.steps
                estimator, prefix = estimator[-1], ""
            options = _make_eval_set_arguments(last, X_val, y_val)
        for name, values in (("sample_weight", weights), ("groups", groups)):
            if values is not None:
                options[name if routed else prefix + name] = values
        with _explain_errors(sample.X), config_context(enable_metadata_routing=routed):
            estimator.fit(X, y, **options)

    def compute_output(self, estimator: Any, X: Array, data: TrainingSet) -> Array:
        """Predict `X`. An error names the columns that the estimator seems to reject."""
        with _explain_errors(X):
            return _predict(estimator, X, self.returns_scores, _get_scaling(data.target))

    def make_model(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        """Wrap the fitted estimator as it is, so that saving the model will pickle it."""
        scaling = _get_scaling(data.target)
        return UserEstimator(
            estimator, self.returns_scores, self.representation, self.name, scaling
        )

    def make_refit_params(
        self, params: Params, models: list[Model], length: float | None, growth: float
    ) -> Params:
        """Replace a booster's early stopping with its folds' mean number of rounds, scaled up."""
        inner = (getattr(model, "model", model) for model in models)
        fitted = [_get_last_step(m.estimator) for m in inner if isinstance(m, UserEstimator)]
        rounds = [n for _, last in fitted if _stops_early(last) and (n := _get_best_rounds(last))]
        if not rounds:
            return params
        prefix, last = fitted[0]
        own = _get_all_params(last)
        name = next((name for name in ROUND_PARAMETERS if own.get(name)), "n_estimators")
        fixed: Params = {name: round(float(np.mean(rounds)) * growth / (1 - VALIDATION_FRACTION))}
        fixed |= {name: None for name in STOPPING_PARAMETERS if own.get(name)}
        if callbacks := own.get("callbacks"):
            fixed["callbacks"] = [c for c in callbacks if type(c).__name__ != "EarlyStopping"]
        if hasattr(last, "learning_rate_"):  # CatBoost would choose another for fewer rounds
            fixed["learning_rate"] = float(np.mean([each.learning_rate_ for _, each in fitted]))
        return params | {prefix + name: value for name, value in fixed.items()}


def _is_classifier(estimator: Any) -> bool:
    """Return whether it predicts classes. Unlike scikit-learn's test, this takes any object."""
    return any(hasattr(estimator, name) for name in ("predict_proba", "decision_function"))


def _get_scaling(target: Target) -> Numbers | None:
    """Return the linear map between `y` and what a user's regressor learns; None for classes."""
    return Numbers("squared", target.centre, target.scale) if isinstance(target, Numbers) else None


def _predict(estimator: Any, X: Any, raw_scores: bool, scaling: Numbers | None) -> np.ndarray:
    """Return a classifier's output, or a regressor's (n_rows, 1) standardised by `scaling`."""
    X = _adapt_for_catboost(estimator, X)
    if scaling is None:
        return predict_with_estimator(estimator, X, raw_scores)
    return scaling.encode(np.reshape(estimator.predict(X), (len(X), 1)))


def _get_best_rounds(booster: Any) -> int | None:
    """Return a booster's best number of rounds. XGBoost and CatBoost give a zero-based index."""
    best = getattr(booster, "best_iteration_", getattr(booster, "best_iteration", None))
    return best if best is None or hasattr(booster, "booster_") else best + 1


def _get_all_params(estimator: Any) -> Params:
    """Return `get_params()`, adding as None the unset parameters that CatBoost omits."""
    if not hasattr(estimator, "get_params"):
        return {}
    found = estimator.get_params()
    for prefix, part in [("", estimator), *((f"{key}__", value) for key, value in found.items())]:
        if type(part).__module__.startswith("catboost"):
            names = inspect.signature(type(part)).parameters
            found = {prefix + name: None for name in names} | found
    return found


def _get_last_step(estimator: Any) -> tuple[str, Any]:
    """Return the parameter prefix and the final estimator of any nested pipelines."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def _stops_early(estimator: Any) -> bool:
    """Return whether the estimator is set to stop early and takes an `eval_set`."""
    params = _get_all_params(estimator)
    callbacks = [type(callback).__name__ for callback in params.get("callbacks") or ()]
    asked = any(params.get(name) for name in STOPPING_PARAMETERS) or "EarlyStopping" in callbacks
    return asked and has_fit_parameter(estimator, "eval_set")


def _get_routed_metadata(estimator: Any) -> Collection[str]:
    """List which of weights and groups a meta-estimator, such as a pipeline, routes in `fit`."""
    try:
        routing = get_routing_for_object(estimator)
    except NotImplementedError:  # as in AdaBoost, which takes its weights directly
        return ()
    is_router = isinstance(routing, MetadataRouter)
    return routing.consumes("fit", ["sample_weight", "groups"]) if is_router else ()


def _asks_for_groups(estimator: Any) -> bool:
    """Tell whether `fit` names `groups`, or passes them on to a splitter that needs them."""
    splitter = get_routing_for_object(getattr(estimator, "cv", None))
    return has_fit_parameter(estimator, "groups") or bool(splitter.consumes("split", ["groups"]))


def _split_for_validation(sample: Sample, data: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
    """Split the sample's indices into training rows and validation rows for early stopping.

    Validation takes the latest rows, or random whole groups. Every class keeps a training row.
    """
    n = len(sample.rows)
    units = np.arange(n) if data.groups is None else data.groups[sample.rows]
    names, units = np.unique(units, return_inverse=True)
    held = data.rng(n).permutation(len(names))[units] < max(1, VALIDATION_FRACTION * len(names))
    kept = ~held
    if data.timeline is not None:
        count, groups = round(1 / VALIDATION_FRACTION) - 1, None if data.groups is None else units
        if splits := data.timeline.take(sample.rows).forward_splits(count, groups, data.seed):
            kept, held = (np.isin(np.arange(n), side) for side in splits[-1])
    strata = data.strata[sample.rows] if data.target.needs_every_stratum else np.zeros(n, int)
    lost = np.bincount(strata[kept], minlength=strata.max() + 1) == 0
    kept |= np.isin(units, units[lost[strata]])
    validation = held & ~kept
    return np.flatnonzero(kept), np.flatnonzero(validation if validation.any() else kept)


def _make_eval_set_arguments(estimator: Any, X: Any, y: np.ndarray) -> Params:
    """Return the `fit` arguments that pass `X` and `y` as the estimator's evaluation set."""
    if has_fit_parameter(estimator, "eval_X"):  # LightGBM's newer spelling
        return {"eval_X": X, "eval_y": y}
    quiet = {"verbose": False} if has_fit_parameter(estimator, "verbose") else {}
    return {"eval_set": [(X, y)], **quiet}


MAX_LISTED_COLUMNS = 5
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_MENTIONS_MISSING = re.compile(r"(?i)\b(nan|nat|na|none|nonetype|null|missing)\b")
_MENTIONS_TYPES = re.compile(r"(?i)dtype|float|numeric")


def _adapt_for_catboost(estimator: Any, X: Any) -> Any:
    """For CatBoost, convert categorical and text columns with floats or NaN to strings."""
    if not (isinstance(X, pd.DataFrame) and type(estimator).__module__.startswith("catboost")):
        return X
    params, filled = estimator.get_params(), {}
    for kind in ("cat_features", "text_features"):
        for column in () if params.get(kind) is None else params[kind]:
            name = column if isinstance(column, str) else X.columns[column]
            if name in X and (X[name].dtype.kind == "f" or X[name].isna().any()):
                filled[name] = X[name].astype(object).map(_format_category)
    return X.assign(**filled) if filled else X


@contextmanager
def _explain_errors(X: Any) -> Iterator[None]:
    """Re-raise a library's error with the names of the columns of `X` that seem to cause it."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if hint := _guess_rejected_columns(X, str(error)):
            raise ValueError(f"{hint}. It raised {type(error).__name__}: {error}") from error
        raise


class PredictionError(LearnerError, ValueError):
    """A user's estimator failed to predict. Like most such errors, it is a ValueError."""


@contextmanager
def _explain_prediction_errors(name: str, X: Any) -> Iterator[None]:
    """Re-raise an error as a `PredictionError` that names the learner and the likely columns."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        hint = _guess_rejected_columns(X, str(error))
        raise PredictionError(
            f"Learner {name!r} failed on these rows{': ' * bool(hint)}{hint}. Correct them, or "
            f"refit it so that it takes them. It raised {type(error).__name__}: {error}"
        ) from error


def _format_category(cell: Any) -> str:
    """Format a cell as a CatBoost category: 7.0, which a NaN in the column causes, becomes "7"."""
    if pd.isna(cell):
        return "nan"
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _guess_rejected_columns(X: Any, message: str) -> str:
    """Guess from a library's error `message` which columns of `X` it rejects; "" if unclear."""
    if not isinstance(X, pd.DataFrame):
        nan = isinstance(X, np.ndarray) and _MENTIONS_MISSING.search(message) and np.isnan(X).any()
        return 'the view "codes" has NaN for missing values, which "scaled" fills' if nan else ""
    quoted = {one or other for one, other in _QUOTED.findall(message)}
    non_numeric = [name for name in X if X[name].dtype.kind not in "biuf"]
    holding = [name for name in non_numeric if X[name].dropna().astype(str).isin(quoted).any()]
    with_missing = X.columns[X.isna().any()].tolist() if _MENTIONS_MISSING.search(message) else []
    for names, trouble in (
        (holding, "a value in"),
        (with_missing, "the missing values in"),
        ([name for name in X if name in quoted], "the values of"),
        (non_numeric if _MENTIONS_TYPES.search(message) else [], "the type of"),
    ):
        if names:
            listed = " or ".join(map(repr, names[:MAX_LISTED_COLUMNS]))
            listed += " or others" * (len(names) > MAX_LISTED_COLUMNS)
            return f"it seems not to take {trouble} column {listed}"
    return ""


@serializable("user_estimator")
@dataclass(eq=False)
class UserEstimator:
    """A user's own fitted estimator: the only part of a model file that needs pickle.

    `view` names its representation of `Features`, and `margins` says to use `decision_function`.
    A regressor has a `scaling`, which standardises its predictions.
    """

    stays_on_host = True

    estimator: Any
    margins: bool
    view: str = "scaled"
    name: str = ""
    scaling: Numbers | None = None

    def predict(self, features: Features) -> Array:
        """Return the estimator's output (n_rows, n_outputs), or raise `PredictionError`."""
        X = features.get_on_host(self.view)
        with _explain_prediction_errors(self.name or type(self.estimator).__name__, X):
            output = _predict(self.estimator, X, self.margins, self.scaling)
        return to_device(output, features.xp)
