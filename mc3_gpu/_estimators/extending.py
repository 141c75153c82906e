"""From the arguments of `extend` and a fitted state to a state with more learners."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from mc3_gpu._after_fit.state import EnsembleState
from mc3_gpu._device import namespace
from mc3_gpu._estimators.fitting import FitRequest, FitSteps, TrainingRows
from mc3_gpu._estimators.planning import check_params
from mc3_gpu._estimators.precomputed import (
    PrecomputedColumns,
    get_precomputed_positions,
    list_precomputed_columns,
)
from mc3_gpu._estimators.time_order import infer_timeline, read_timeline
from mc3_gpu._learners.base import Params
from mc3_gpu._method.cascade.extending import extend
from mc3_gpu._method.cascade.plan import Plan, restrain_if_rows_recur
from mc3_gpu._method.cascade.result import Fingerprint
from mc3_gpu._method.presets.resolving import list_learner_names
from mc3_gpu._method.views.allowed_rows import min_rows_per_value
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import TypedColumns
from mc3_gpu._tables.features.table import get_source_names
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._tables.inputs import Table, column_names
from mc3_gpu._tables.validation import check_sample_weight
from mc3_gpu._utils.serializable import move_arrays

SAME_TABLE = "extend needs the rows of fit, in the same order. For other rows, call fit."


def recover_training_rows(
    state: EnsembleState,
    learners: Any,
    table: Table,
    y: Any,
    sample_weight: Any,
    encode_target: Callable[[Any, int], np.ndarray],
) -> TrainingRows:
    """Check that `table`, `y` and `sample_weight` are those of `fit`, and restore its groups."""
    report = state.report
    if report.origin is None:
        raise ValueError("This model was saved without the folds that extend needs. Refit it.")
    table = _select_columns(table, state.encoder, list_precomputed_columns(learners))
    if table.shape[0] != (n_rows := len(report.folds)):
        raise ValueError(f"X has {table.shape[0]:,} rows, and fit had {n_rows:,}. {SAME_TABLE}")
    if not report.has_labels(labels := encode_target(y, n_rows)):
        row = (
            "" if report.labels is None else f", first in row {(labels != report.labels).argmax()}"
        )
        raise ValueError(f"y differs from that of fit{row}. {SAME_TABLE}")
    if (weights := check_sample_weight(sample_weight, n_rows)) is not None:
        expected = 1 if report.weights is None else report.weights
        if not np.allclose(weights, expected, rtol=1e-5, atol=0):
            raise ValueError("sample_weight differs from that of fit. Leave it out, or call fit.")
    rows = TrainingRows.select(table, state.classes, labels, report.weights, None)
    all_groups = groups = report.origin.groups
    if groups is not None and (used := rows.splitting.used) is not None:
        all_groups = np.zeros(n_rows, groups.dtype)
        all_groups[used] = groups
    splitting = replace(rows.splitting, groups=all_groups)
    return replace(rows, groups=groups, splitting=splitting, all_weights=report.weights)


def extend_ensemble(
    state: EnsembleState, request: FitRequest, device: str
) -> tuple[EnsembleState, str]:
    """Train new learners on the folds of `state`; return the combined state and `device`.

    Raises ValueError if the table differs from that of `fit`.
    """
    params, table, xp = request.params, request.rows.table, namespace(device)
    origin, profile, known = (
        state.report.origin,
        state.profile,
        get_precomputed_positions(state.encoder),
    )
    assert origin is not None and profile is not None
    precomputed = PrecomputedColumns.find(
        params["learners"], table, state.classes, state.target, known
    )
    encoder = _copy_feature_encoder(state.encoder, table, len(known))
    if both := {column.position for column in encoder.used} & set(precomputed.positions):
        raise ValueError(
            f"Column {[*(column_names(table) or range(table.shape[1]))][min(both)]!r} was a "
            "feature in fit. Add a copy of it for FromColumns, or call fit with the longer list."
        )
    cascade = replace(move_arrays(state.cascade, xp), n_outside=len(precomputed.positions))
    request = replace(request, params=params | {"checkpoint": None})
    steps = FitSteps(request, device, encoder, precomputed)
    plan = _plan_new_learners(steps, origin, {member.name for member in cascade.levels[0].members})
    with steps.open_fitter(plan) as fitter:
        raw = steps.full_encoder.transform(table, xp)
        features = cascade.features(raw, None)
        if len(changed := origin.find_changed_columns(features.table_raw)):
            name = get_source_names(encoder, [])[changed[0]]
            raise ValueError(f"Column {name!r} of X differs from that of fit. {SAME_TABLE}")
        timeline = _recover_timeline(origin, params, table, encoder)
        reader, typed = _read_typed_columns(state, steps, plan, min_rows_per_value(timeline))
        data = steps.make_training_set(replace(features, typed=typed), timeline)
        plan = restrain_if_rows_recur(plan, data, params["tune"])
        splitting = replace(request.rows.splitting, timeline=timeline)
        cascade, report = extend(cascade, state.report, data, plan, splitting, fitter)
        steps.add_offsets(cascade, report, data)
        intervals = steps.fit_intervals(cascade, report, data)
        if precomputed.positions != known:
            profile = steps.make_profile(raw)
    return steps.build_state(cascade, report, data, reader, profile, intervals), device


def join_learner_lists(learners: Any, more: Any) -> list[Any]:
    """Return the new `learners` parameter after `extend`: the old entries, then `more`.

    Each argument is a preset's or learner's name, or a list of names and (name, estimator) pairs. A
    name in `more` that `learners` has already is left out.
    """
    first, second = ([part] if isinstance(part, str) else list(part) for part in (learners, more))
    return first + [item for item in second if not (isinstance(item, str) and item in first)]


def _select_columns(table: Table, encoder: TableEncoder, new_columns: list[Any]) -> Table:
    """Return the columns of `fit` in their order, then the `new_columns` of `FromColumns`.

    Raises ValueError if `table` lacks a column of `fit`, or has others that cannot be told apart.
    """
    trained, names = encoder.feature_names_in, column_names(table)
    if trained is None:
        width = encoder.n_features_in
        extra = {c % table.shape[1] for c in new_columns if isinstance(c, int)} - set(range(width))
        if names or table.shape[1] != width + len(extra):
            raise ValueError(
                f"fit had {width} columns without names, and X has {table.shape[1]}"
                f"{' with names' if names else ''}. Pass those, followed by any for FromColumns."
            )
        return table
    if missing := [name for name in trained if name not in (names or [])]:
        raise ValueError(f"X lacks the columns {missing[:10]}. Pass the table of fit.")
    assert names is not None
    if any(isinstance(column, int) for column in new_columns):
        raise ValueError("The table has names, so give FromColumns names rather than positions.")
    return table[list(dict.fromkeys([*trained, *(name for name in new_columns if name in names)]))]


def _copy_feature_encoder(encoder: TableEncoder, table: Table, n_precomputed: int) -> TableEncoder:
    """Copy `encoder` without its `FromColumns` columns, for a table that may have more of them."""
    columns = [copy.deepcopy(column) for column in encoder.columns if column.kind != "probability"]
    width = len(encoder.categories) - n_precomputed
    usual = None if encoder.usual is None else encoder.usual[:width]
    other_names = encoder.other_names if table.shape[1] == encoder.n_features_in else None
    return TableEncoder(table.shape[1], column_names(table), columns, usual, other_names)


def _plan_new_learners(steps: FitSteps, origin: Fingerprint, fitted_names: set[str]) -> Plan:
    """Plan the learners that are not fitted yet. A preset brings only its missing members.

    Raises ValueError if a name is taken, or if no learner is new.
    """
    all_names, explicit_names = list_learner_names(steps.params["learners"], steps.shape)
    if twice := [name for name in explicit_names if name in fitted_names]:
        raise ValueError(
            f"The model has {twice} already. Give each another name, as in ('mine', 'boosting')."
        )
    tune = steps.params["tune"]
    tune = {k: v for k, v in tune.items() if k in all_names} if isinstance(tune, Mapping) else tune
    changes = {"tune": tune, "cv": max(2, len(origin.numbers[0]))}
    check_params(steps.params | changes)
    plan = steps.make_plan(origin.seeds[0], **changes)
    new = [[c for c in level if c.name not in fitted_names] for level in plan.by_level]
    if not new[0]:
        raise ValueError("The model has all these learners already. Name others.")
    return replace(plan, by_level=new)


def _recover_timeline(
    origin: Fingerprint, params: Params, table: Table, encoder: TableEncoder
) -> Timeline | None:
    """Return the rows' times as `fit` found them, or None if its folds had no time order."""
    if not origin.ordered:
        return None
    if params["time"] is None:
        return infer_timeline(origin.folds(1), table, encoder)
    return read_timeline(table, encoder, params["time"], params["horizon"])


def _read_typed_columns(
    state: EnsembleState, steps: FitSteps, plan: Plan, min_rows: int
) -> tuple[TypedReader, TypedColumns | None]:
    """Read the table's categories and text with the model's reader, or a new one if needed."""
    reader, origin, table = state.cascade.reader, state.report.origin, steps.request.rows.table
    assert reader is not None and origin is not None
    # A reader blanks out the categories that only one row had, and training needs their codes.
    has_blanks = any("" in names for names in reader.names)
    if plan.reads <= set(origin.reads) and not has_blanks and min_rows == 1:
        return reader, reader.make_chunk_reader(table, steps.encoder)(slice(None))
    reader, typed = TypedReader.fit(table, steps.encoder, {*origin.reads, *plan.reads}, min_rows)
    steps.precomputed.remove_from_frame(reader, typed, steps.encoder)
    return reader, typed
