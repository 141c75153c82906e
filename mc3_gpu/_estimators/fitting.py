"""From the arguments of `fit` to a fitted cascade."""

from __future__ import annotations

import math
import pickle
import time
from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import joblib
import numpy as np
from sklearn.utils import check_random_state

from mc3_gpu._after_fit.inspection.profile import Profile, profile_training_rows
from mc3_gpu._device import (
    Array,
    array_namespace,
    cupy_overrides,
    namespace,
    to_device,
    to_host,
)
from mc3_gpu._estimators import footprint, options, time_order
from mc3_gpu._estimators.precomputed import Outside, refuse_if_in_sample
from mc3_gpu._estimators.predicting import Predictor
from mc3_gpu._estimators.training_rows import TrainingRows
from mc3_gpu._learners.base import Params
from mc3_gpu._learners.budget import Budget, resolve_n_jobs
from mc3_gpu._learners.models import OnView
from mc3_gpu._learners.self_test import require_learners
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.cascade.offsets import find_new_values, fit_offsets
from mc3_gpu._method.cascade.plan import restrain_if_rows_recur
from mc3_gpu._method.cascade.result import Report
from mc3_gpu._method.cascade.training import train
from mc3_gpu._method.crossfit.folds import Splitting, find_originals
from mc3_gpu._method.presets import monotone
from mc3_gpu._method.presets.resolving import uses_pretrained
from mc3_gpu._method.running.checkpoint import Checkpoint
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import Runner, ThreadRunner, limit_threads
from mc3_gpu._method.views.allowed_rows import min_rows_per_value, recount_categories
from mc3_gpu._tables import TableEncoder, on_device
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.table import EncodedTable, get_source_names
from mc3_gpu._tables.features.training_set import TrainingSet, subsample
from mc3_gpu._tables.features.typed import TypedReader, measure_shape
from mc3_gpu._tables.features.vectors import narrow_to_components
from mc3_gpu._tables.inputs import take_rows
from mc3_gpu._tables.validation import compute_class_weights, normalize_sample_weight
from mc3_gpu._target import Classes
from mc3_gpu._target.base import Objective
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.serializable import move_arrays
from mc3_gpu._utils.warn import warn_user
from mc3_gpu._version import __version__

# These change how a fit runs but not what it finds, so a checkpoint ignores them. A refit only
# adds tasks at the end.
RUN_TIME_PARAMETERS = ("n_jobs", "client", "verbose", "time_limit", "checkpoint", "refit")
MAX_OFFSET_ROWS = 20_000


@dataclass
class Fitted:
    classes: np.ndarray
    labels: np.ndarray
    """Positions in `classes`, one for each training row."""
    weights: np.ndarray | None
    """As the user gave them."""
    encoder: TableEncoder
    cascade: Cascade
    report: Report
    device: str
    profile: Profile


def deadline_from(params: Params) -> float:
    return time.time() + (params["time_limit"] or math.inf)


def placement(params: Params, given: TrainingRows) -> dict[str, Any]:
    """What `run_on_device` chooses a device by."""
    wants_gpu = on_device(given.table) or params["engine"] == "cuml" or uses_pretrained(params)
    cells = math.prod(given.table.shape)
    return {"requested": params["device"], "cells": cells, "input_on_device": wants_gpu}


def fit_on(
    params: Params, given: TrainingRows, sample_weight: Any, deadline: float, device: str
) -> Fitted:
    budget = Budget(deadline)  # an attempt that fails cancels its own
    table, n_classes, objective = given.table, len(given.classes), _objective(params, given)
    xp = namespace(device)

    outside = Outside.of(params["learners"], table, given.classes)
    asked, params = params, params | {"learners": outside.learners}
    encoder = outside.hidden_from(TableEncoder.fit(table))
    timeline = time_order.find_timeline(params, table, encoder, given.splitting)
    encoder = recount_categories(encoder, table, given.groups, timeline)
    signs = monotone.resolve_signs(params, encoder, n_classes)
    shape = measure_shape(encoder, table.shape[0], n_classes, signs)
    seed = int(check_random_state(params["random_state"]).randint(2**31 - 1))
    plan = options.plan_from(params, objective, device, shape, seed)
    footprint.check_fits(shape, encoder.categories, plan, xp)
    require_learners((c.learner for c in plan.candidates(1)), device)
    with cupy_overrides, limit_threads(1), runner_for(params, device) as runner:
        encoded = EncodedTable.fit(table, xp, encoder, components=True)
        whole, values = outside.joined_to(encoder), outside.values(encoder, table, xp)
        raw = encoded.raw if values is None else xp.concatenate([encoded.raw, values], axis=1)
        profile = profile_training_rows(
            whole, table, raw, given.labels, given.classes, groups=given.groups
        )
        reader, typed = TypedReader.fit(table, encoder, plan.reads, min_rows_per_value(timeline))
        outside.hide_in_frame(reader, typed, encoder)
        features = replace(encoded.features, typed=typed, precomputed=values)
        data = TrainingSet(
            features,
            objective.target.encode(given.labels),
            objective.target,
            given.weights,
            given.weight_scale,
            given.groups,
        )
        data.timeline = timeline
        outside.check_class_order(data)
        checkpoint = Checkpoint(params["checkpoint"])
        if checkpoint.folder is not None:
            seed = checkpoint.claim(_fingerprint(asked, data, given), seed)
            plan = options.plan_from(params, objective, device, shape, seed)
        data.seed, splitting = seed, replace(given.splitting, timeline=timeline)
        plan = restrain_if_rows_recur(plan, data, params["tune"])
        if params["time"] is None:  # rows of one time stay together anyway
            splitting = _keeping_copies_together(splitting, data)
        fitter = CrossFitter(runner, budget, checkpoint, Progress(params["verbose"]))
        cascade, report = train(data, encoded.scaler, plan, splitting, fitter)
        add_offsets(cascade, report, data, objective, encoder, shape)
    cascade.reader, cascade.n_outside = reader, len(outside.positions)
    refuse_if_in_sample(outside.names, report, data, objective)
    note_derived(report, cascade, get_source_names(encoder, reader.named))
    if splitting.used is not None:
        predictor = Predictor(whole, cascade, n_classes, device, params["n_jobs"])
        report = with_weightless_rows(report, predictor, splitting)
    if not on_device(table) or xp is np:
        report = move_arrays(report, np)
    weights, scale = normalize_sample_weight(sample_weight, len(splitting.labels))
    weights = None if weights is None else weights.astype(np.float64) * scale
    report.labels, report.weights = splitting.labels, weights
    return Fitted(given.classes, splitting.labels, weights, whole, cascade, report, device, profile)


def _objective(params: Params, given: TrainingRows) -> Objective:
    classes, weights = given.classes, given.weights
    class_weights = compute_class_weights(params["class_weight"], classes, given.labels, weights)
    counts = np.bincount(given.labels, minlength=len(classes))
    scorer = Scorer(params["scoring"], classes, counts, given.weight_scale)
    scorer.check(weighted=weights is not None)
    return Objective(Classes(len(classes)), scorer, class_weights)


def _keeping_copies_together(splitting: Splitting, data: TrainingSet) -> Splitting:
    """Also makes each row with its copies one of `data`'s groups, for the learners' own splits."""
    typed = data.features.typed
    if data.groups is not None or typed is None:
        return splitting
    data.groups = find_originals(data.features.table_raw, data.strata, typed.category_codes)
    if data.groups is None:
        return splitting
    copies = int((data.groups != np.arange(data.n_rows)).sum())
    warn_user(
        f"{copies:,} rows look like copies of others, as after oversampling, so each stays in one "
        "fold with its original. `class_weight` does the same job without copies."
    )
    if data.timeline is not None:
        data.timeline = data.timeline.take(data.groups)
    return replace(splitting, originals=data.groups, timeline=data.timeline)


def add_offsets(
    cascade: Cascade,
    report: Report,
    data: TrainingSet,
    objective: Objective,
    encoder: TableEncoder,
    shape: Shape,
) -> None:
    """Correct a model that was refitted in time order for the values that no fold could learn."""
    origin = report.origin
    if origin is None or not origin.refitted or data.timeline is None:
        return
    times = data.timeline.times
    late = times > max(times[fold.train].max() for fold in origin.folds(1))
    earlier, latest = (
        subsample(np.flatnonzero(side), data.strata, MAX_OFFSET_ROWS, data.seed)
        for side in (~late, late)
    )
    if not len(latest):
        return
    # A date's parts would carry one period's luck into another, and a constraint must hold.
    dated = narrow_to_components(
        encoder, [c.kind == "date" for c in encoder.columns for _ in c.categories]
    )
    free = {
        column: n_codes
        for column, n_codes in enumerate(data.features.table_categories)
        if not dated[column] and not (shape.monotonic_cst and shape.monotonic_cst[column])
    }
    before, raw = (to_host(data.features.table_raw[data.to_device(r)]) for r in (earlier, latest))
    if values := find_new_values(before, raw, free):
        proba, _ = cascade.predict(data.features.take(data.to_device(latest)), cascade.used)
        weights = objective.weights(data.host_y, data.weights)
        weights = np.ones(len(latest)) if weights is None else weights[latest]
        cascade.offsets = fit_offsets(data.target, values, raw, proba, data.host_y[latest], weights)


def note_derived(report: Report, cascade: Cascade, names: list[str]) -> None:
    """Add to the leaderboard what each member's folds derived, the commonest first."""
    members = dict(zip(cascade.keys, (m for lv in cascade.levels for m in lv.members), strict=True))
    for line in report.leaderboard:
        member = members.get((line["level"], line["learner"]))
        views = [m.view for m in member.models if isinstance(m, OnView)] if member else []
        found = Counter(text for view in views for text in view.describe(names))
        line["derived"] = ", ".join(text for text, _ in found.most_common())


def with_weightless_rows(report: Report, predictor: Predictor, splitting: Splitting) -> Report:
    """No model saw the rows of weight 0, so their predictions serve as out-of-fold values."""
    used, n_rows = splitting.used, len(splitting.labels)
    assert used is not None
    rest = np.setdiff1d(np.arange(n_rows), used)
    combined, *members = predictor.run(
        take_rows(splitting.table, rest), lambda p, probas: [p, *probas.values()], every=True
    )
    order = np.argsort(np.r_[used, rest])

    def joined(own: Array, other: Array) -> Array:
        xp = array_namespace(own)
        return xp.concatenate([own, to_device(other, xp)])[to_device(order, xp)]

    pairs = zip(report.learner_oof.items(), members, strict=True)
    left_out = report.unrepresentative
    return replace(
        report,
        unrepresentative=None if left_out is None else used[to_host(left_out)],
        folds=joined(report.folds, np.full(len(rest), -1, np.int32)),
        oof=joined(report.oof, combined),
        learner_oof={key: joined(own, other) for (key, own), other in pairs},
    )


def runner_for(params: Params, device: str) -> AbstractContextManager[Runner]:
    if params["client"] is None:
        return nullcontext(ThreadRunner(resolve_n_jobs(params["n_jobs"])))
    from mc3_gpu._method.running.dask_runner import DaskRunner

    return DaskRunner(params["client"], device, resolve_n_jobs(params["n_jobs"]))


def _fingerprint(params: Params, data: TrainingSet, given: TrainingRows) -> dict[str, str]:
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
    table = (
        to_host(features.table_raw),
        features.table_categories,
        typed.category_codes,
        typed.tokens,
    )
    outside = None if features.precomputed is None else to_host(features.precomputed)
    per_row = (data.host_y, data.weights, data.weight_scale, data.groups, given.splitting.used)
    frame = None if typed.frame is None else typed.frame.to_csv()
    # A splitter may read a column that no learner does.
    folds = [(fold.train, fold.test) for fold in given.splitting.folds(params["cv"], seed=0)]
    content = joblib.hash((table, frame, outside, given.classes, per_row))
    hashed = {"parameters": joblib.hash(hashes), "folds": joblib.hash(folds)}
    return {"data": content, **hashed, "version": __version__}
