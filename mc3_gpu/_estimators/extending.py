"""From the arguments of `extend` and a fitted state to a longer cascade."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mc3_gpu._after_fit.inspection.profile import Profile, profile_training_rows
from mc3_gpu._device import cupy_overrides, namespace, to_host
from mc3_gpu._estimators import fitting, footprint, options, precomputed, time_order
from mc3_gpu._estimators.predicting import Predictor
from mc3_gpu._estimators.saved import Saved
from mc3_gpu._estimators.training_rows import TrainingRows
from mc3_gpu._learners.base import Params
from mc3_gpu._learners.budget import Budget
from mc3_gpu._learners.self_test import require_learners
from mc3_gpu._method.cascade.extending import extend
from mc3_gpu._method.cascade.plan import Plan, restrain_if_rows_recur
from mc3_gpu._method.cascade.result import Fingerprint
from mc3_gpu._method.presets import monotone
from mc3_gpu._method.presets.resolving import list_learner_names
from mc3_gpu._method.running.fitter import CrossFitter
from mc3_gpu._method.running.progress import Progress
from mc3_gpu._method.running.threads import limit_threads
from mc3_gpu._method.views.allowed_rows import min_rows_per_value
from mc3_gpu._tables import TableEncoder, as_table, on_device
from mc3_gpu._tables.features.features import Shape, TypedColumns
from mc3_gpu._tables.features.table import get_source_names
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._tables.features.training_set import TrainingSet
from mc3_gpu._tables.features.typed import TypedReader, measure_shape
from mc3_gpu._tables.inputs import Table, column_names
from mc3_gpu._tables.validation import find_class_positions, normalize_sample_weight
from mc3_gpu._target.base import Objective
from mc3_gpu._target.scorer import Scorer
from mc3_gpu._utils.serializable import move_arrays

SAME_TABLE = "extend needs the rows of fit, in the same order. For other rows, call fit."


def checked_rows(state: Saved, learners: Any, X: Any, y: Any, sample_weight: Any) -> TrainingRows:
    """The rows of the fit: its columns in its order, and then those that `learners` bring."""
    report = state.report
    if report.origin is None or report.labels is None:
        raise ValueError("This model was saved without the folds that extend needs. Refit it.")
    table = _as_in_training(as_table(X), state.encoder, precomputed.columns_named(learners))
    if table.shape[0] != (n_rows := len(report.labels)):
        raise ValueError(f"X has {table.shape[0]:,} rows, and fit had {n_rows:,}. {SAME_TABLE}")
    if (other := find_class_positions(y, state.classes, n_rows) != report.labels).any():
        raise ValueError(f"y differs from that of fit, first in row {other.argmax()}. {SAME_TABLE}")
    if sample_weight is not None:
        weights, scale = normalize_sample_weight(sample_weight, n_rows)
        assert weights is not None
        then = 1 if report.weights is None else report.weights
        if not np.allclose(weights * scale, then, rtol=1e-5, atol=0):
            raise ValueError("sample_weight differs from that of fit. Leave it out, or call fit.")
    given = TrainingRows.of(table, state.classes[report.labels], report.weights, None)
    groups = report.origin.groups
    if groups is not None and (used := given.splitting.used) is not None:
        groups = np.zeros(n_rows, groups.dtype)
        groups[used] = report.origin.groups
    return replace(given, splitting=replace(given.splitting, groups=groups))


def _as_in_training(table: Table, encoder: TableEncoder, brought: list[Any]) -> Table:
    trained, names = encoder.feature_names_in, column_names(table)
    if trained is None:
        width = encoder.n_features_in
        extra = {c % table.shape[1] for c in brought if isinstance(c, int)} - set(range(width))
        if names or table.shape[1] != width + len(extra):
            raise ValueError(
                f"fit had {width} columns without names, and X has {table.shape[1]}"
                f"{' with names' if names else ''}. Pass those, followed by any for FromColumns."
            )
        return table
    if missing := [name for name in trained if name not in (names or [])]:
        raise ValueError(f"X lacks the columns {missing[:10]}. Pass the table of fit.")
    assert names is not None
    if any(isinstance(column, int) for column in brought):
        raise ValueError("The table has names, so give FromColumns names rather than positions.")
    return table[list(dict.fromkeys([*trained, *(name for name in brought if name in names)]))]


def extend_on(
    state: Saved, params: Params, given: TrainingRows, deadline: float, device: str
) -> fitting.Fitted:
    """`params` have the new learners alone."""
    xp, table, classes, origin = namespace(device), given.table, state.classes, state.report.origin
    assert origin is not None and state.profile is not None
    cascade, known = move_arrays(state.cascade, xp), precomputed.positions_in(state.encoder)
    brought = precomputed.Outside.of(params["learners"], table, classes, known)
    encoder = _own_columns(state.encoder, table, len(state.encoder.categories) - len(known))
    cascade = replace(cascade, n_outside=len(brought.positions))
    whole = brought.joined_to(encoder)
    if seen := {c.position for c in encoder.used} & set(brought.positions):
        raise ValueError(
            f"Column {[*(column_names(table) or range(table.shape[1]))][min(seen)]!r} was a "
            "feature in fit. Add a copy of it for FromColumns, or call fit with the longer list."
        )
    signs = monotone.resolve_signs(params, encoder, len(classes))
    shape = measure_shape(encoder, table.shape[0], len(classes), signs)
    shift = None if cascade.class_weights is None else to_host(cascade.class_weights)
    scorer = Scorer(params["scoring"], classes, state.profile.class_counts, given.weight_scale)
    target = cascade.target
    objective = Objective(target, scorer, shift)
    plan = _plan(state, params | {"learners": brought.learners}, objective, device, shape)
    footprint.check_fits(shape, encoder.categories, plan, xp)
    require_learners((c.learner for c in plan.candidates(1)), device)
    with cupy_overrides, limit_threads(1), fitting.runner_for(params, device) as runner:
        raw = whole.transform(table, xp)
        features = cascade.features(raw, None)
        if len(changed := origin.find_changed_columns(features.table_raw)):
            name = get_source_names(encoder, [])[changed[0]]
            raise ValueError(f"Column {name!r} of X differs from that of fit. {SAME_TABLE}")
        timeline = _timeline(origin, params, table, encoder)
        reader, typed = _read(state, plan, table, encoder, brought, min_rows_per_value(timeline))
        labelled = (
            target.encode(given.labels),
            target,
            given.weights,
            given.weight_scale,
            origin.groups,
        )
        data = TrainingSet(replace(features, typed=typed), *labelled, timeline=timeline)
        brought.check_class_order(data)
        plan = restrain_if_rows_recur(plan, data, params["tune"])
        splitting = replace(given.splitting, timeline=timeline)
        fitter = CrossFitter(runner, Budget(deadline), progress=Progress(params["verbose"]))
        cascade, report = extend(cascade, state.report, data, plan, splitting, fitter)
        fitting.add_offsets(cascade, report, data, objective, encoder, shape)
        profile: Profile = state.profile
        if brought.positions != known:
            profile = profile_training_rows(
                whole, table, raw, given.labels, classes, groups=origin.groups
            )
    cascade.reader, cascade.n_outside = reader, len(brought.positions)
    precomputed.refuse_if_in_sample(brought.names, report, data, objective)
    fitting.note_derived(report, cascade, get_source_names(encoder, reader.named))
    if given.splitting.used is not None:
        predictor = Predictor(whole, cascade, len(classes), device, params["n_jobs"])
        report = fitting.with_weightless_rows(report, predictor, given.splitting)
    if not on_device(table) or xp is np:
        report = move_arrays(report, np)
    labels, weights = report.labels, report.weights = given.splitting.labels, state.report.weights
    return fitting.Fitted(classes, labels, weights, whole, cascade, report, device, profile)


def longer_list(learners: Any, more: Any) -> list[Any]:
    """What the constructor would take for both."""
    first, second = ([part] if isinstance(part, str) else list(part) for part in (learners, more))
    return first + [item for item in second if not (isinstance(item, str) and item in first)]


def _own_columns(encoder: TableEncoder, table: Table, width: int) -> TableEncoder:
    """Without the columns of probabilities, and for a table that may have more of them."""
    own = [copy.deepcopy(column) for column in encoder.columns if column.kind != "probability"]
    usual = None if encoder.usual is None else encoder.usual[:width]
    others = encoder.other_names if table.shape[1] == encoder.n_features_in else None
    return TableEncoder(table.shape[1], column_names(table), own, usual, others)


def _plan(state: Saved, params: Params, objective: Objective, device: str, shape: Shape) -> Plan:
    """A preset brings the members that are not there yet."""
    origin, fitted = state.report.origin, {m.name for m in state.cascade.levels[0].members}
    assert origin is not None
    every, named = list_learner_names(params["learners"], shape)
    if twice := [name for name in named if name in fitted]:
        raise ValueError(
            f"The model has {twice} already. Give each another name, as in ('mine', 'boosting')."
        )
    tune = params["tune"]
    tune = {k: v for k, v in tune.items() if k in every} if isinstance(tune, Mapping) else tune
    params = params | {"tune": tune, "cv": max(2, len(origin.numbers[0]))}
    options.check(params)
    plan = options.plan_from(params, objective, device, shape, origin.seeds[0])
    new = [[c for c in level if c.name not in fitted] for level in plan.by_level]
    if not new[0]:
        raise ValueError("The model has all these learners already. Name others.")
    return replace(plan, by_level=new)


def _timeline(
    origin: Fingerprint, params: Params, table: Table, encoder: TableEncoder
) -> Timeline | None:
    if not origin.ordered:
        return None
    if params["time"] is None:
        return time_order.infer_timeline(origin.folds(1), table, encoder)
    return time_order.read_timeline(table, encoder, params["time"], params["horizon"])


def _read(
    state: Saved,
    plan: Plan,
    table: Table,
    encoder: TableEncoder,
    brought: precomputed.Outside,
    min_rows: int,
) -> tuple[TypedReader, TypedColumns | None]:
    """The model's own reader, unless a new learner needs more of the table than that reads."""
    reader, origin = state.cascade.reader, state.report.origin
    assert reader is not None and origin is not None
    forgot = any("" in names for names in reader.names)  # whose rows need their own codes again
    if plan.reads <= set(origin.reads) and not forgot and min_rows == 1:
        return reader, reader.make_chunk_reader(table, encoder)(slice(None))
    reader, typed = TypedReader.fit(table, encoder, {*origin.reads, *plan.reads}, min_rows)
    brought.hide_in_frame(reader, typed, encoder)
    return reader, typed
