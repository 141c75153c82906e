"""Fitting, prediction and saving, which MC3-R and MC3-S share."""

from __future__ import annotations

import math
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Self

import joblib
import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.metrics import accuracy_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mc3_gpu import _store
from mc3_gpu._cascade.checkpoint import Checkpoint
from mc3_gpu._cascade.judge import Goal
from mc3_gpu._cascade.loop import Loop
from mc3_gpu._cascade.metrics import Scorer
from mc3_gpu._cascade.model import Cascade, Key, doubt, table_features
from mc3_gpu._cascade.progress import Progress
from mc3_gpu._cascade.result import Report
from mc3_gpu._cascade.threads import Runner, ThreadRunner, limited, thread_budget
from mc3_gpu._cascade.training import train
from mc3_gpu._classifier import footprint, lazy, options, rows, saved
from mc3_gpu._device import (
    Array,
    namespace,
    resolve_device,
    row_chunks,
    to_device,
    to_host,
    with_smaller_chunks,
)
from mc3_gpu._learners.base import Job
from mc3_gpu._learners.clock import Clock
from mc3_gpu._plain import moved
from mc3_gpu._tables import TableEncoder, as_table, decode_labels, encode_labels, on_device
from mc3_gpu._tables.scaling import Scaler
from mc3_gpu._version import __version__

# These change how a fit runs but not what it finds, so a checkpoint ignores them.
RUN_TIME_PARAMETERS = ("n_jobs", "client", "verbose", "time_limit", "checkpoint")


class BaseMC3(ClassifierMixin, BaseEstimator):
    _variant: ClassVar[str]
    n_jobs: int | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit on a table of n rows as it is: text, gaps and any scale are fine.

        `y`, `sample_weight` and `groups` have one value a row. No group is split across folds.
        """
        params = self.get_params(deep=False)
        options.check(params)
        clock = Clock(time.time() + (params["time_limit"] or math.inf))
        if lazy.is_lazy(X):
            raise TypeError("fit needs the table in memory. Call .compute() on X and y first.")
        table = as_table(X)
        n_rows = table.shape[0]
        classes, labels = encode_labels(y, n_rows)
        weights, weight_scale = rows.sample_weights(sample_weight, n_rows)
        groups = rows.group_codes(groups, n_rows)
        class_weights = rows.class_weights(params["class_weight"], classes, labels, weights)
        goal = Goal(Scorer(params["scoring"], classes), class_weights)
        goal.scorer.check(weighted=weights is not None or class_weights is not None)
        seed = int(check_random_state(params["random_state"]).randint(2**31 - 1))
        cells = n_rows * table.shape[1]
        wants_gpu = on_device(table) or params["engine"] == "cuml"
        device = resolve_device(params["device"], cells=cells, input_on_device=wants_gpu)
        xp = namespace(device)
        settings = options.settings_from(params, goal, device, n_rows)
        encoder = TableEncoder.fit(table)
        footprint.check_fits(n_rows, encoder.categories, len(classes), settings, xp)

        raw = encoder.transform(table, xp)
        checkpoint = Checkpoint(params["checkpoint"])
        if checkpoint.folder is not None:
            data = (
                to_host(raw),
                encoder.categories,
                classes,
                labels,
                weights,
                weight_scale,
                groups,
            )
            seed = checkpoint.claim(_fingerprint(params | {"cv": settings.cv}, data), seed)
        with limited(1), self._runner(params["client"], device) as runner:
            scaler = Scaler.fit(raw, encoder.categories)
            features = with_smaller_chunks(lambda: table_features(raw, encoder.categories, scaler))
            job = Job(features, labels, len(classes), weights, weight_scale, groups)
            job = replace(job, seed=seed, clock=clock)
            loop = Loop(job, settings, runner, checkpoint, Progress(params["verbose"]))
            cascade, report = train(loop, scaler)
        if not on_device(table) or xp is np:
            report = moved(report, np)
        return self._adopt(classes, encoder, cascade, report, device, notes={})

    def predict(self, X: Any) -> Any:
        """The most probable class of each row, as the labels were given to `fit`."""
        check_is_fitted(self)
        if lazy.is_lazy(X):
            return lazy.map_lazily(self, "predict", X)
        return decode_labels(self.classes_, self.predict_proba(X).argmax(axis=1))

    def predict_proba(self, X: Any) -> Any:
        """(n, l) probabilities, in the order of `classes_`."""
        check_is_fitted(self)
        if lazy.is_lazy(X):
            return lazy.map_lazily(self, "predict_proba", X)
        return self._run(X, lambda combined, _: [combined])[0]

    def learner_proba(self, X: Any) -> dict[Key, Array]:
        """Each kept learner's (n, l) probabilities, by (level, name)."""
        parts = self._run(X, lambda _, probas: list(probas.values()))
        return dict(zip(self._cascade.keys, parts, strict=True))

    def disagreement(self, X: Any) -> Array:
        """A doubt score for each row, from 0 (all learners are sure of one class) to below 1.

        It is the chance that two kept learners, picked at random, name different classes when
        each draws one from its probabilities.
        """
        return self._run(X, lambda _, probas: [doubt(list(probas.values()))])[0]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Accuracy."""
        predicted = to_host(self.predict(X))
        weights, _ = rows.sample_weights(sample_weight, len(predicted))
        return float(accuracy_score(rows.on_host(y), predicted, sample_weight=weights))

    def leaderboard(self) -> pd.DataFrame:
        """A row for each level and learner, with its out-of-fold scores."""
        check_is_fitted(self)
        return pd.DataFrame(self._report.leaderboard)

    def columns(self) -> pd.DataFrame:
        """How each column of the training table was read."""
        check_is_fitted(self)
        return self._encoder.describe()

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the fitted model to one file, which `mc3_gpu.load` opens on any machine."""
        check_is_fitted(self)
        report = replace(self._report, leaderboard=saved.as_data(self._report.leaderboard))
        params = saved.pack(self.get_params(deep=False))
        state = (self.classes_, self._encoder, self._cascade, report, self._notes)
        _store.write(path, saved.Saved(self._variant, params, *state))

    def _adopt(
        self,
        classes: np.ndarray,
        encoder: TableEncoder,
        cascade: Cascade,
        report: Report,
        device: str,
        notes: dict[str, Any],
    ) -> Self:
        self._encoder, self._cascade, self._report, self._notes = encoder, cascade, report, notes
        self.classes_, self.device_ = classes, device
        self.n_features_in_ = encoder.n_features_in
        if encoder.feature_names_in is not None:
            self.feature_names_in_ = np.array(encoder.feature_names_in, object)
        elif hasattr(self, "feature_names_in_"):
            del self.feature_names_in_
        self.n_levels_, self.consensus_ = len(report.consensus), np.array(report.consensus)
        self.combiner_, self.oof_score_, self.folds_ = report.combiner, report.score, report.folds
        self.oof_proba_, self.oof_learner_proba_ = report.oof, report.learner_oof
        return self

    def _runner(self, client: Any, device: str) -> AbstractContextManager[Runner]:
        if client is None:
            return nullcontext(ThreadRunner(thread_budget(self.n_jobs)))
        from mc3_gpu._cascade.dask_runner import DaskRunner

        return DaskRunner(client, device)

    def _run(self, X: Any, keep: Callable[[Array, dict[Key, Array]], list[Array]]) -> list[Array]:
        """Run the cascade in chunks of rows, and join what `keep` takes from each."""
        check_is_fitted(self)
        table, xp = as_table(X), namespace(self.device_)
        raw = self._encoder.transform(table, xp, type(self).__name__)
        row_bytes = 16 * self._cascade.scaler.width + 64 * len(self._cascade.keys) * len(
            self.classes_
        )

        def run(part: slice) -> list[Array]:
            with limited(1):
                return keep(*self._cascade.run(raw[part]))

        def run_all() -> list[list[Array]]:
            parts = list(row_chunks(xp, len(raw), row_bytes, at_least=2048))
            threads = min(len(parts), thread_budget(self.n_jobs)) if xp is np else 1
            if threads == 1:
                return [run(part) for part in parts]
            with ThreadPoolExecutor(threads) as pool:
                return list(pool.map(run, parts))

        out = namespace("cuda") if on_device(table) else np
        chunks = with_smaller_chunks(run_all)
        return [to_device(xp.concatenate(pieces), out) for pieces in zip(*chunks, strict=True)]

    def __getstate__(self) -> dict[str, Any]:
        state = dict(super().__getstate__())
        state["client"] = None  # a connection cannot be pickled
        return state

    def __sklearn_clone__(self) -> Self:
        params = self.get_params(deep=False)
        client = params.pop("client")  # shared, since a connection cannot be copied
        twin = type(self)(**clone(params, safe=False), client=client)
        if hasattr(self, "_metadata_request"):
            twin._metadata_request = clone(self._metadata_request, safe=False)
        return twin

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_cascade")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.sparse = inputs.string = inputs.categorical = True
        return tags


def _fingerprint(params: dict[str, Any], data: tuple[Any, ...]) -> dict[str, str]:
    relevant = {name: value for name, value in params.items() if name not in RUN_TIME_PARAMETERS}
    if not isinstance(relevant["random_state"], int):
        relevant["random_state"] = None  # a generator moves on; the checkpoint has the seed
    return {"data": joblib.hash(data), "parameters": joblib.hash(relevant), "version": __version__}
