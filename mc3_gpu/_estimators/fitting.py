"""From the arguments of `fit` to a fitted state, with the steps that `extend` shares."""

from __future__ import annotations

import math
import pickle
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import joblib
import numpy as np
from sklearn.utils import check_random_state

from mc3_gpu._after_fit.decisions.intervals import Intervals
from mc3_gpu._after_fit.inspection.profile import Profile, profile_training_rows
from mc3_gpu._after_fit.state import EnsembleState
from mc3_gpu._device import Array, array_namespace, cupy_overrides, namespace, to_device, to_host
from mc3_gpu._estimators.planning import check_memory, make_plan
from mc3_gpu._estimators.precomputed import PrecomputedColumns, check_out_of_fold
from mc3_gpu._estimators.predicting import keep_all_outputs, run_cascade
from mc3_gpu._estimators.time_order import find_timeline
from mc3_gpu._learners.base import Params
from mc3_gpu._learners.budget import Budget, resolve_n_jobs
from mc3_gpu._learners.models import OnView
from mc3_gpu._learners.self_test import require_learners
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.cascade.offsets import find_new_values, fit_offsets
from mc3_gpu._method.cascade.plan import Plan, restrain_if_rows_recur
from mc3_gpu._method.cascade.result import Report
from mc3_gpu._method.cascade.training import train
from mc3_gpu._method.crossfit.folds import Splitting, find_originals
from mc3_gpu._method.presets.monotone import resolve_signs
from mc3_gpu._method.presets.resolving import uses_pretrained
from mc3_gpu._method.running.checkpoint import Checkpoint
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import Runner, ThreadRunner, limit_threads
from mc3_gpu._method.views.allowed_rows import min_rows_per_value, recount_categories
from mc3_gpu._tables import TableEncoder, on_device
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.table import EncodedTable, get_source_names
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._tables.features.training_set import TrainingSet, subsample
from mc3_gpu._tables.features.typed import TypedReader, measure_shape
from mc3_gpu._tables.features.vectors import narrow_to_components
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._tables.validation import (
    check_sample_weight,
    encode_groups,
    normalize_sample_weight,
    to_numpy,
)
from mc3_gpu._target.base import Objective
from mc3_gpu._utils.serializable import move_arrays
from mc3_gpu._utils.warn import warn_user
from mc3_gpu._version import __version__

# A checkpoint ignores these, since they do not change the fitted fold models.
RUN_TIME_PARAMETERS = (
    *("n_jobs", "client", "verbose", "time_limit", "checkpoint"),
    *("refit", "decision"),
)
MAX_OFFSET_ROWS = 20_000


@dataclass
class TrainingRows:
    """The checked arguments of `fit`.

    Rows of weight 0 must not shape the model, so only the last three fields include them.
    """

    table: Table
    classes: np.ndarray
    """Empty for a numeric target."""
    y: np.ndarray
    """Positions in `classes`, or float64 numbers in the user's unit."""
    weights: np.ndarray | None
    """Scaled to mean 1, from a mean of `weight_scale`."""
    weight_scale: float
    groups: np.ndarray | None
    splitting: Splitting
    all_y: np.ndarray
    all_weights: np.ndarray | None
    """In the user's scale."""

    @classmethod
    def select(
        cls, table: Table, classes: np.ndarray, y: np.ndarray, sample_weight: Any, groups: Any
    ) -> TrainingRows:
        """Check the user's weights and groups, and select the rows whose weight is above 0."""
        weights, scale = normalize_sample_weight(sample_weight, len(y))
        all_rows = y, check_sample_weight(sample_weight, len(y))
        codes = encode_groups(groups, len(y))
        if weights is None or weights.all():
            splitting = Splitting(table, y, codes)
            return cls(table, classes, y, weights, scale, codes, splitting, *all_rows)
        used = np.flatnonzero(weights)
        weights, scale = normalize_sample_weight(to_numpy(sample_weight)[used], len(used))
        splitting, table = Splitting(table, y, codes, used), take_rows(table, used)
        codes = None if codes is None else np.unique(codes[used], return_inverse=True)[1]
        return cls(table, classes, y[used], weights, scale, codes, splitting, *all_rows)


@dataclass(frozen=True)
class FitRequest:
    """What one call of `fit` or `extend` asks for, whichever device then does the work."""

    params: Params
    rows: TrainingRows
    objective: Objective
    notes: dict[str, Any]
    deadline: float
    with_intervals: bool
    """Whether the model is to give prediction intervals."""

    @property
    def device_hints(self) -> dict[str, Any]:
        """The keyword arguments from which `run_on_device` chooses a device."""
        params, table = self.params, self.rows.table
        wants_gpu = on_device(table) or params["engine"] == "cuml" or uses_pretrained(params)
        cells = math.prod(table.shape)
        return {"requested": params["device"], "cells": cells, "input_on_device": wants_gpu}


def compute_deadline(params: Params) -> float:
    """Return the `time.time()` at which `time_limit` runs out, or infinity."""
    return time.time() + (params["time_limit"] or math.inf)


class FitSteps:
    """The steps that `fit` and `extend` share, in their order, for one attempt on one device."""

    def __init__(
        self,
        request: FitRequest,
        device: str,
        encoder: TableEncoder,
        precomputed: PrecomputedColumns,
    ) -> None:
        self.request, self.device, self.precomputed = request, device, precomputed
        self.encoder, self.params = encoder, request.params | {"learners": precomputed.learners}
        n_outputs = request.objective.target.n_outputs
        signs = resolve_signs(self.params, encoder, n_outputs)
        self.shape = measure_shape(encoder, len(request.rows.y), request.objective.target, signs)

    @cached_property
    def full_encoder(self) -> TableEncoder:
        """The encoder with the `FromColumns` columns appended. Ask once `encoder` is complete."""
        return self.precomputed.add_to_encoder(self.encoder)

    def make_plan(self, seed: int, **changed_params: Any) -> Plan:
        """Resolve the parameters into the learners and folds of each level."""
        params = self.params | changed_params
        return make_plan(params, self.request.objective, self.device, self.shape, seed)

    @contextmanager
    def open_fitter(self, plan: Plan) -> Iterator[CrossFitter]:
        """Check that `plan` can run here, and yield a fitter that uses threads or Dask workers."""
        check_memory(self.shape, self.encoder.categories, plan, namespace(self.device))
        require_learners((candidate.learner for candidate in plan.candidates(1)), self.device)
        budget = Budget(self.request.deadline)  # an attempt that fails cancels only its own
        checkpoint, progress = (
            Checkpoint(self.params["checkpoint"]),
            Progress(self.params["verbose"]),
        )
        with cupy_overrides, limit_threads(1), _make_runner(self.params, self.device) as runner:
            yield CrossFitter(runner, budget, checkpoint, progress)

    def make_profile(self, encoded: Array) -> Profile:
        """Return the training columns' histograms for `drift`, and warn of target leakage.

        `encoded` (rows, features) is the training table as `full_encoder` transforms it.
        """
        rows, target = self.request.rows, self.request.objective.target
        return profile_training_rows(
            self.full_encoder, rows.table, encoded, rows.y, target, rows.classes, rows.groups
        )

    def make_training_set(self, features: Features, timeline: Timeline | None) -> TrainingSet:
        """Join the features to the rows' targets, weights, groups and times."""
        rows, target = self.request.rows, self.request.objective.target
        y = target.encode(rows.y)
        data = TrainingSet(
            features, y, target, rows.weights, rows.weight_scale, rows.groups, timeline=timeline
        )
        self.precomputed.check_class_order(data)
        return data

    def add_offsets(self, cascade: Cascade, report: Report, data: TrainingSet) -> None:
        """Correct a model that was refitted in time order for values that no fold could learn.

        Those values first appear after the last fold's training rows. Each gets an offset.
        """
        origin, encoder, signs = report.origin, self.encoder, self.shape.monotonic_cst
        if origin is None or not origin.refitted or data.timeline is None:
            return
        times = data.timeline.times
        is_late = times > max(times[fold.train].max() for fold in origin.folds(1))
        early, late = (
            subsample(np.flatnonzero(side), data.strata, MAX_OFFSET_ROWS, data.seed)
            for side in (~is_late, is_late)
        )
        if not len(late):
            return
        # A date's parts would carry one period's noise into another, and a constraint must hold.
        from_date = [column.kind == "date" for column in encoder.columns for _ in column.categories]
        is_date = narrow_to_components(encoder, from_date)
        eligible = {
            column: n_codes
            for column, n_codes in enumerate(data.features.table_categories)
            if not is_date[column] and not (signs and signs[column])
        }
        before, raw = (to_host(data.features.table_raw[data.to_device(r)]) for r in (early, late))
        if values := find_new_values(before, raw, eligible):
            proba, _ = cascade.predict(data.features.take(data.to_device(late)), cascade.used)
            weights = self.request.objective.weights(data.host_y, data.weights)
            weights = np.ones(len(late)) if weights is None else weights[late]
            y = data.host_y[late]
            cascade.offsets = fit_offsets(data.target, values, raw, proba, y, weights)

    def fit_intervals(
        self, cascade: Cascade, report: Report, data: TrainingSet
    ) -> Intervals | None:
        """Fit prediction intervals to the out-of-fold residuals, if the model is to have them."""
        if not self.request.with_intervals:
            return None
        assert report.origin is not None  # `extend` knows its seeds, and so draws the same folds
        return Intervals.fit(cascade, report, replace(data, seed=report.origin.seeds[0]))

    def build_state(
        self,
        cascade: Cascade,
        report: Report,
        data: TrainingSet,
        reader: TypedReader,
        profile: Profile,
        intervals: Intervals | None,
    ) -> EnsembleState:
        """Check and complete the results of training, and return them as the model's state."""
        request, rows = self.request, self.request.rows
        cascade.reader, cascade.n_outside = reader, len(self.precomputed.positions)
        check_out_of_fold(self.precomputed.unverified_names, report, data, request.objective)
        _list_derived_columns(report, cascade, get_source_names(self.encoder, reader.named))
        state = EnsembleState(
            classes=rows.classes,
            encoder=self.full_encoder,
            notes=request.notes,
            profile=profile,
            cascade=cascade,
            report=report,
            intervals=intervals,
        )
        if rows.splitting.used is not None:
            report = self._insert_zero_weight_rows(state, rows.splitting.used)
        if self.device == "cpu" or not on_device(rows.table):
            report = move_arrays(report, np)
        report.labels, report.weights = rows.all_y, rows.all_weights
        return replace(state, report=report)

    def _insert_zero_weight_rows(self, state: EnsembleState, used: np.ndarray) -> Report:
        """Extend the report from the rows in `used` to all rows.

        No model saw the rows of weight 0, so their predictions serve as out-of-fold values.
        """
        rows, report = self.request.rows, state.report
        unused = np.setdiff1d(np.arange(len(rows.all_y)), used)
        table, order = take_rows(rows.splitting.table, unused), np.argsort(np.r_[used, unused])
        raw, n_jobs = state.encoder.transform(table, namespace(self.device)), self.params["n_jobs"]
        outputs = run_cascade(state, table, raw, keep_all_outputs, True, n_jobs)
        combined, *by_learner = (state.target.encode(to_host(each)) for each in outputs)

        def interleave(of_used: Array, of_unused: Array) -> Array:
            xp = array_namespace(of_used)
            return xp.concatenate([of_used, to_device(of_unused, xp)])[to_device(order, xp)]

        pairs = zip(report.learner_oof.items(), by_learner, strict=True)
        left_out = report.unrepresentative
        return replace(
            report,
            unrepresentative=None if left_out is None else used[to_host(left_out)],
            folds=interleave(report.folds, np.full(len(unused), -1, np.int32)),
            oof=interleave(report.oof, combined),
            learner_oof={key: interleave(oof, outputs) for (key, oof), outputs in pairs},
        )


def fit_ensemble(request: FitRequest, device: str) -> tuple[EnsembleState, str]:
    """Encode the table, train the learners and combiner, and return the state and `device`."""
    params, rows, table, xp = request.params, request.rows, request.rows.table, namespace(device)
    target = request.objective.target
    precomputed = PrecomputedColumns.find(params["learners"], table, rows.classes, target)
    encoder = precomputed.remove_from_encoder(TableEncoder.fit(table))
    timeline = find_timeline(params, table, encoder, rows.splitting)
    encoder = recount_categories(encoder, table, rows.groups, timeline)
    steps = FitSteps(request, device, encoder, precomputed)
    seed = int(check_random_state(params["random_state"]).randint(2**31 - 1))
    plan = steps.make_plan(seed)
    with steps.open_fitter(plan) as fitter:
        encoded = EncodedTable.fit(table, xp, encoder, components=True)
        values = precomputed.read_values(encoder, table, xp)
        raw = encoded.raw if values is None else xp.concatenate([encoded.raw, values], axis=1)
        profile = steps.make_profile(raw)
        reader, typed = TypedReader.fit(table, encoder, plan.reads, min_rows_per_value(timeline))
        precomputed.remove_from_frame(reader, typed, encoder)
        features = replace(encoded.features, typed=typed, precomputed=values)
        data = steps.make_training_set(features, timeline)
        if fitter.checkpoint.folder is not None:
            seed = fitter.checkpoint.claim(_hash_request(request, data), seed)
            plan = steps.make_plan(seed)
        data.seed, splitting = seed, replace(rows.splitting, timeline=timeline)
        plan = restrain_if_rows_recur(plan, data, params["tune"])
        if params["time"] is None:  # rows of one time stay together anyway
            splitting = _group_duplicate_rows(splitting, data)
        cascade, report = train(data, encoded.scaler, plan, splitting, fitter)
        steps.add_offsets(cascade, report, data)
        intervals = steps.fit_intervals(cascade, report, data)
    return steps.build_state(cascade, report, data, reader, profile, intervals), device


def _make_runner(params: Params, device: str) -> AbstractContextManager[Runner]:
    """Return what runs the learners' tasks: local threads, or the workers of `client`."""
    if params["client"] is None:
        return nullcontext(ThreadRunner(resolve_n_jobs(params["n_jobs"])))
    from mc3_gpu._method.running.dask_runner import DaskRunner

    return DaskRunner(params["client"], device, resolve_n_jobs(params["n_jobs"]))


def _group_duplicate_rows(splitting: Splitting, data: TrainingSet) -> Splitting:
    """Return a splitting that keeps oversampled rows in one fold with their originals.

    They also become the groups of `data`, so that the learners' own splits do the same. Warns if it
    finds any.
    """
    typed = data.features.typed
    if data.groups is not None or typed is None:
        return splitting
    data.groups = find_originals(data.features.table_raw, data.strata, typed.category_codes)
    if data.groups is None:
        return splitting
    n_copies = int((data.groups != np.arange(data.n_rows)).sum())
    warn_user(
        f"{n_copies:,} rows look like copies of others, as after oversampling, so each stays in "
        "one fold with its original. `class_weight` does the same job without copies."
    )
    if data.timeline is not None:
        data.timeline = data.timeline.take(data.groups)
    return replace(splitting, originals=data.groups, timeline=data.timeline)


def _list_derived_columns(report: Report, cascade: Cascade, names: list[str]) -> None:
    """Fill the leaderboard's `derived` with each learner's derived columns, commonest first."""
    members = dict(zip(cascade.keys, (m for lv in cascade.levels for m in lv.members), strict=True))
    for row in report.leaderboard:
        member = members.get((row["level"], row["learner"]))
        views = [m.view for m in member.models if isinstance(m, OnView)] if member else []
        counts = Counter(text for view in views for text in view.describe(names))
        row["derived"] = ", ".join(text for text, _ in counts.most_common())


def _hash_request(request: FitRequest, data: TrainingSet) -> dict[str, str]:
    """Hash the data, parameters and folds, by which a checkpoint recognises its own fit."""
    params, rows = request.params, request.rows
    relevant = {name: value for name, value in params.items() if name not in RUN_TIME_PARAMETERS}
    if not isinstance(relevant["random_state"], int):
        relevant["random_state"] = None  # a generator moves on; the checkpoint has the seed
    hashes = {}
    for name, value in relevant.items():
        try:
            hashes[name] = joblib.hash(value)
        except (pickle.PicklingError, TypeError, AttributeError) as error:
            raise TypeError(
                f"A checkpoint cannot record `{name}`, since it cannot be pickled. Define lambdas "
                "and local functions at the top of a module, or leave out `checkpoint`."
            ) from error
    features, typed = data.features, data.features.typed
    assert typed is not None
    numbers = (to_host(features.table_raw), features.table_categories)
    texts = (
        typed.category_codes,
        typed.tokens,
        None if typed.frame is None else typed.frame.to_csv(),
    )
    precomputed = None if features.precomputed is None else to_host(features.precomputed)
    target = (rows.classes, request.notes.get("ranks"), data.host_y)
    per_row = (data.weights, data.weight_scale, data.groups, rows.splitting.used)
    # A splitter may read a column that no learner does.
    splitting = replace(rows.splitting, strata=data.strata)
    folds = [(fold.train, fold.test) for fold in splitting.folds(params["cv"], seed=0)]
    return {
        "data": joblib.hash((numbers, texts, precomputed, target, per_row)),
        "parameters": joblib.hash(hashes),
        "folds": joblib.hash(folds),
        "version": __version__,
    }
