"""A user's own classifier as a learner."""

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
from mc3_gpu._learners.models import library_output
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import TrainingSet
from mc3_gpu._utils.serializable import serializable

REPRESENTATIONS = {"scaled": "scaled", "codes": "raw", "table": "table"}
"""The views that users can name, and the form of `Features` behind each."""
# How XGBoost, LightGBM and CatBoost are told to stop early.
STOPPING_PARAMETERS = (
    *("early_stopping_rounds", "early_stopping_round", "early_stopping", "n_iter_no_change"),
    *("od_wait", "od_type", "use_best_model"),
)
VALIDATION_SHARE = 0.15
ROUND_PARAMETERS = ("iterations", "num_boost_round", "num_iterations", "num_trees", "n_estimators")


class UserLearner(LibraryLearner):
    engine = "user"
    on_host = True
    cost = 5.0

    def __init__(self, name: str, estimator: Any, view: str = "scaled") -> None:
        if isinstance(estimator, type) or not hasattr(estimator, "fit"):
            raise TypeError(
                f"Learner {name!r} is {estimator!r}. Pass a classifier instance, with `fit`."
            )
        self.returns_scores = not hasattr(estimator, "predict_proba")
        if self.returns_scores and not hasattr(estimator, "decision_function"):
            raise TypeError(
                f"Learner {name!r} has neither predict_proba nor decision_function, and MC3 needs "
                "more than labels. Use a classifier that has one of them."
            )
        self.name, self.estimator, self.representation = name, estimator, REPRESENTATIONS[view]
        last = _last_step(estimator)[1]
        # scikit-learn's setting belongs to a thread, so it is read here and not where tasks run.
        self.routed = _routed_metadata(estimator) if get_config()["enable_metadata_routing"] else ()
        self.takes_weights = "sample_weight" in self.routed or has_fit_parameter(
            last, "sample_weight"
        )
        self.takes_groups = "groups" in self.routed or _asks_for_groups(last)

    def accepts(self, names: Collection[str]) -> bool:
        return set(names) <= set(_params(self.estimator))

    def build(self, params: Params, data: TrainingSet, seed: int, n_rows: int) -> Any:
        try:
            estimator = clone(self.estimator)
        except (TypeError, RuntimeError):  # no get_params, or, as in CatBoost, one that copies
            estimator = copy.deepcopy(self.estimator)
        if params:
            estimator.set_params(**clone(params, safe=False))
        known = _params(estimator)
        for key, value in known.items():
            owner, _, name = key.rpartition("__")
            own_seed = known.get(f"{owner}__random_seed".removeprefix("__"))
            if name == "random_state" and value is None and own_seed is None:
                estimator.set_params(**{key: seed})
            elif name == "allow_writing_files" and value is None:  # folds would share one folder
                estimator.set_params(**{key: False})
        return estimator

    def train(self, estimator: Any, sample: Sample, data: TrainingSet, budget: Budget) -> None:
        for key, value in _params(estimator).items():
            name = key.rpartition("__")[2]
            takes_all = name == "thread_count" and value is None
            if takes_all or (name in ("n_jobs", "thread_count") and value not in (None, 1)):
                estimator.set_params(**{key: budget.threads})
        prefix, last = _last_step(estimator)
        X, y, options = suited(estimator, sample.X), sample.y, {}
        weights = None if sample.weights is None else sample.weights * data.weight_scale
        groups = data.groups[sample.rows] if data.groups is not None and self.takes_groups else None
        routed = bool(self.routed) and not _stops_early(last)
        if _stops_early(last):
            kept, watched = _validation_split(sample, data)
            groups = None if groups is None else groups[kept]
            X, X_watched, y, y_watched = (
                select_rows(X, kept),
                select_rows(X, watched),
                y[kept],
                y[watched],
            )
            weights = None if weights is None else weights[kept]
            while isinstance(estimator, Pipeline):  # which would not transform the watched rows
                if len(estimator) > 1:
                    head = estimator[:-1]
                    with naming_columns(sample.X):
                        X, X_watched = head.fit_transform(X, y), head.transform(X_watched)
                    estimator.steps[:-1] = head.steps
                estimator, prefix = estimator[-1], ""
            options = _watching(last, X_watched, y_watched)
        for name, values in (("sample_weight", weights), ("groups", groups)):
            if values is not None:
                options[name if routed else prefix + name] = values
        with naming_columns(sample.X), config_context(enable_metadata_routing=routed):
            estimator.fit(X, y, **options)

    def output(self, estimator: Any, X: Array) -> Array:
        with naming_columns(X):
            return library_output(estimator, suited(estimator, X), self.returns_scores)

    def export(self, estimator: Any, data: TrainingSet, rows: np.ndarray, y: Array) -> Model:
        return UserEstimator(estimator, self.returns_scores, self.representation, self.name)

    def make_refit_params(
        self, params: Params, models: list[Model], length: float | None, growth: float
    ) -> Params:
        """A booster that stopped early gets its folds' rounds, and then needs no rows to watch."""
        inner = (getattr(model, "model", model) for model in models)
        fitted = [_last_step(m.estimator) for m in inner if isinstance(m, UserEstimator)]
        rounds = [count for _, last in fitted if _stops_early(last) and (count := _rounds(last))]
        if not rounds:
            return params
        prefix, last = fitted[0]
        own = _params(last)
        name = next((name for name in ROUND_PARAMETERS if own.get(name)), "n_estimators")
        fixed: Params = {name: round(float(np.mean(rounds)) * growth / (1 - VALIDATION_SHARE))}
        fixed |= {name: None for name in STOPPING_PARAMETERS if own.get(name)}
        if own.get("callbacks"):
            fixed["callbacks"] = [
                c for c in own["callbacks"] if type(c).__name__ != "EarlyStopping"
            ]
        if hasattr(last, "learning_rate_"):  # CatBoost would choose another for fewer rounds
            fixed["learning_rate"] = float(np.mean([each.learning_rate_ for _, each in fitted]))
        return params | {prefix + name: value for name, value in fixed.items()}


def _rounds(booster: Any) -> int | None:
    """How many were best. LightGBM counts them, and XGBoost and CatBoost number them from 0."""
    best = getattr(booster, "best_iteration_", getattr(booster, "best_iteration", None))
    return best if best is None or hasattr(booster, "booster_") else best + 1


def _params(estimator: Any) -> Params:
    """Every parameter. CatBoost lists only those that were set, so the rest are looked up."""
    if not hasattr(estimator, "get_params"):
        return {}
    found = estimator.get_params()
    for prefix, part in [("", estimator), *((f"{key}__", value) for key, value in found.items())]:
        if type(part).__module__.startswith("catboost"):
            names = inspect.signature(type(part)).parameters
            found = {prefix + name: None for name in names} | found
    return found


def _last_step(estimator: Any) -> tuple[str, Any]:
    """The classifier at the end of any pipelines, and the prefix of its parameters."""
    prefix = ""
    while isinstance(estimator, Pipeline):
        name, estimator = estimator.steps[-1]
        prefix += f"{name}__"
    return prefix, estimator


def _stops_early(estimator: Any) -> bool:
    params = _params(estimator)
    callbacks = [type(callback).__name__ for callback in params.get("callbacks") or ()]
    asked = any(params.get(name) for name in STOPPING_PARAMETERS) or "EarlyStopping" in callbacks
    return asked and has_fit_parameter(estimator, "eval_set")


def _routed_metadata(estimator: Any) -> Collection[str]:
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


def _validation_split(sample: Sample, data: TrainingSet) -> tuple[np.ndarray, np.ndarray]:
    """Split the sample's positions into rows to train on and rows to stop early by.

    The latter are the latest rows, or random whole groups. Every class keeps a row to train on.
    """
    n = len(sample.rows)
    units = np.arange(n) if data.groups is None else data.groups[sample.rows]
    names, units = np.unique(units, return_inverse=True)
    held = data.rng(n).permutation(len(names))[units] < max(1, VALIDATION_SHARE * len(names))
    kept = ~held
    if data.timeline is not None:
        count, groups = round(1 / VALIDATION_SHARE) - 1, None if data.groups is None else units
        if splits := data.timeline.take(sample.rows).forward_splits(count, groups, data.seed):
            kept, held = (np.isin(np.arange(n), side) for side in splits[-1])
    lost = np.bincount(sample.y[kept], minlength=sample.y.max() + 1) == 0
    kept |= np.isin(units, units[lost[sample.y]])
    watched = held & ~kept
    return np.flatnonzero(kept), np.flatnonzero(watched if watched.any() else kept)


def _watching(estimator: Any, X: Any, y: np.ndarray) -> Params:
    if has_fit_parameter(estimator, "eval_X"):  # LightGBM's newer spelling
        return {"eval_X": X, "eval_y": y}
    quiet = {"verbose": False} if has_fit_parameter(estimator, "verbose") else {}
    return {"eval_set": [(X, y)], **quiet}


MAX_NAMED = 5
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_OF_GAPS = re.compile(r"(?i)\b(nan|nat|na|none|nonetype|null|missing)\b")
_OF_TYPES = re.compile(r"(?i)dtype|float|numeric")


def suited(estimator: Any, X: Any) -> Any:
    """`X`, with a word in each gap of the columns that CatBoost takes as categories or text."""
    if not (isinstance(X, pd.DataFrame) and type(estimator).__module__.startswith("catboost")):
        return X
    params, filled = estimator.get_params(), {}
    for kind in ("cat_features", "text_features"):
        for column in () if params.get(kind) is None else params[kind]:
            name = column if isinstance(column, str) else X.columns[column]
            if name in X and (X[name].dtype.kind == "f" or X[name].isna().any()):
                filled[name] = X[name].astype(object).map(_word)
    return X.assign(**filled) if filled else X


@contextmanager
def naming_columns(X: Any) -> Iterator[None]:
    """Adds to a library's error the columns of `X` that it seems to be about."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if hint := _hint(X, str(error)):
            raise ValueError(f"{hint}. It raised {type(error).__name__}: {error}") from error
        raise


class PredictionError(LearnerError, ValueError):
    """Also a ValueError, which is what most classifiers raise for rows that they refuse."""


@contextmanager
def predicting(name: str, X: Any) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        hint = _hint(X, str(error))
        raise PredictionError(
            f"Learner {name!r} failed on these rows{': ' * bool(hint)}{hint}. Correct them, or "
            f"refit it so that it takes them. It raised {type(error).__name__}: {error}"
        ) from error


def _word(cell: Any) -> str:
    """A gap turns whole numbers into floats, and CatBoost knows 7 as "7"."""
    if pd.isna(cell):
        return "nan"
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _hint(X: Any, message: str) -> str:
    if not isinstance(X, pd.DataFrame):
        nan = isinstance(X, np.ndarray) and _OF_GAPS.search(message) and np.isnan(X).any()
        return 'the view "codes" has NaN for gaps, which "scaled" fills' if nan else ""
    quoted = {one or other for one, other in _QUOTED.findall(message)}
    words = [name for name in X if X[name].dtype.kind not in "biuf"]
    holding = [name for name in words if X[name].dropna().astype(str).isin(quoted).any()]
    gappy = X.columns[X.isna().any()].tolist() if _OF_GAPS.search(message) else []
    for names, trouble in (
        (holding, "a value in"),
        (gappy, "the gaps in"),
        ([name for name in X if name in quoted], "the values of"),
        (words if _OF_TYPES.search(message) else [], "the type of"),
    ):
        if names:
            told = " or ".join(map(repr, names[:MAX_NAMED])) + " or others" * (
                len(names) > MAX_NAMED
            )
            return f"it seems not to take {trouble} column {told}"
    return ""


@serializable("user_estimator")
@dataclass(eq=False)
class UserEstimator:
    """A user's own fitted classifier: the one thing in a model file that needs pickle."""

    stays_on_host = True

    estimator: Any
    margins: bool
    view: str = "scaled"
    name: str = ""

    def predict(self, features: Features) -> Array:
        X = features.get_on_host(self.view)
        with predicting(self.name or type(self.estimator).__name__, X):
            output = library_output(self.estimator, suited(self.estimator, X), self.margins)
        return to_device(output, features.xp)
