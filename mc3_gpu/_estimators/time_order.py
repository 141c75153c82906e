"""Finds the training rows' times: in the column that `time` names, or from forward folds."""

from __future__ import annotations

import datetime
import re
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from mc3_gpu._device import to_host
from mc3_gpu._learners.base import Params
from mc3_gpu._method.crossfit.folds import Splitting
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.cells import NumberCells, read_cells
from mc3_gpu._tables.columns import format_column_name
from mc3_gpu._tables.dates import DAY, Date
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._tables.inputs import Table, column_names
from mc3_gpu._tables.numeric import Number
from mc3_gpu._utils.warn import ignore_warnings

# A date column follows the rows, or runs against them, from this rank correlation.
CLEAR_CORRELATION = 0.8
# pandas reads "3m" as minutes, where a user may mean months.
_MINUTES_OR_MONTHS = re.compile(r"\d\s*[mM]\s*$")


def find_timeline(
    params: Params, table: Table, encoder: TableEncoder, splitting: Splitting
) -> Timeline | None:
    """Return the times of the rows of `table`, or None if the folds have no time order."""
    if params["time"] is not None:
        return read_timeline(table, encoder, params["time"], params["horizon"])
    if isinstance(params["cv"], Integral):
        return None
    return infer_timeline(splitting.folds(params["cv"], seed=0), table, encoder)


def read_timeline(table: Table, encoder: TableEncoder, time: Any, horizon: Any) -> Timeline:
    """Read the column `time` of dates or numbers, and check that `horizon` leaves a fold."""
    names = column_names(table) or []
    if time not in (names or range(table.shape[1])):
        known = "one of its columns" if names else "a position, since X has no column names"
        raise ValueError(f"time={time!r} is not a column of X. Pass {known}.")
    times, is_date = _read_times(table, encoder, names.index(time) if names else int(time))
    if (unparsed := ~np.isfinite(times)).any():
        raise ValueError(
            f"The time {time!r} is missing or unreadable in row {unparsed.argmax() + 1:,} of the "
            "training rows. Give every row a number, or a date such as 2024-12-31."
        )
    if times.min() == times.max():
        raise ValueError(f"All rows have the same time {time!r}. Name a column that orders them.")
    span = _read_horizon(horizon, is_date)
    if times.min() + span > times.max():
        length = f"{np.ptp(times) / DAY:g} days" if is_date else f"{np.ptp(times):g}"
        raise ValueError(
            f"horizon={horizon!r} is longer than the {length} that {time!r} covers, so no fold has "
            "known labels to train on. Add rows of other times, or validate by groups instead."
        )
    return Timeline(times, span, horizon_stated=span > 0)


def infer_timeline(folds: list[Fold], table: Table, encoder: TableEncoder) -> Timeline | None:
    """Find what orders a splitter's folds: the rows' positions, or else a column of dates."""
    names = column_names(table)
    dates = {
        format_column_name(c.position, names[c.position] if names else None): _read_times(
            table, encoder, c.position
        )[0]
        for c in encoder.used
        if isinstance(c.readings[0], Date)
    }
    for order in (np.arange(table.shape[0], dtype=np.float64), *dates.values()):
        distances = [order[fold.test].min() - order[fold.train].max() for fold in folds]
        if distances and np.isfinite(order).all() and min(distances) > 0:
            if len(folds) > 1 and not any(order is times for times in dates.values()):
                _check_row_order(dates)
            return Timeline(order, float(min(distances)))
    return None


def _check_row_order(dates: dict[str, np.ndarray]) -> None:
    """Refuse rows whose dates run backwards, or start again for each customer."""
    problem = None
    for name, times in dates.items():
        times = times[np.isfinite(times)]
        steps, correlation = np.diff(times), stats.spearmanr(np.arange(len(times)), times)[0]
        if correlation > CLEAR_CORRELATION:
            return
        rises, falls = (steps > 0).sum(), (steps < 0).sum()
        if correlation < -CLEAR_CORRELATION:
            problem = f"{name} run backwards"
        elif max(rises, falls) / 2 > min(rises, falls) > 3 * len(np.unique(times)):
            problem = f"{name} start again and again"
    if problem:
        raise ValueError(
            f"The folds in `cv` take the rows to be in time order, but the dates in column "
            f"{problem}. Name the column as `time` instead of passing a splitter, or sort the rows."
        )


def _read_times(table: Table, encoder: TableEncoder, position: int) -> tuple[np.ndarray, bool]:
    """Return a column as float64, NaN where unreadable, and whether it is in seconds."""
    cells = read_cells(table, position)
    if isinstance(cells, NumberCells):
        return to_host(cells.values), cells.kind in ("time", "duration")
    first = next((c.readings[0] for c in encoder.used if c.position == position), None)
    if not isinstance(first, Number | Date):  # such as dates that were declared as categories
        with ignore_warnings():
            as_text = TableEncoder.fit(pd.DataFrame({"time": cells.values}))
        first = next((column.readings[0] for column in as_text.used), None)
    parsers: list[Number | Date]
    parsers = [first] if isinstance(first, Number | Date) else [Number(), Date(0, [])]
    parsed = [(parser.parse(cells.values), parser) for parser in parsers]
    values, parser = min(parsed, key=lambda pair: np.isnan(pair[0]).sum())
    return values[to_host(cells.codes)], isinstance(parser, Date) or parser.duration


def _read_horizon(horizon: Any, is_date: bool) -> float:
    """Return the horizon in the unit of the times, which is seconds for dates.

    Raises ValueError if it is no span of time, or is not in a unit that suits them.
    """
    if isinstance(horizon, str) and re.fullmatch(r"\d+\.?\d*", horizon.strip()):
        horizon = float(horizon)
    if isinstance(horizon, Real) and not isinstance(horizon, np.timedelta64):
        if is_date and horizon:
            raise ValueError(
                f'horizon={horizon:g} has no unit, and the time holds dates. Write "{horizon:g}D" '
                "for days."
            )
        span = float(horizon)
    elif not is_date:
        raise ValueError(
            f"horizon={horizon!r} is not a number, but the time holds numbers. Give it in their "
            "unit, or turn that column into dates."
        )
    else:
        span = _to_seconds(horizon)
    if not span >= 0:
        raise ValueError(
            f'horizon={horizon!r} is not valid. Use a span from 0, such as "90D" or "30min". '
            "Months and years differ in length, so write them in days."
        )
    return span


def _to_seconds(span: str | datetime.timedelta | np.timedelta64) -> float:
    """Convert a time span to seconds, or to NaN if it is unreadable or ambiguous."""
    if isinstance(span, str):
        if _MINUTES_OR_MONTHS.search(span):
            return np.nan
        span = re.sub(r"(?<=[\d ])[dwH]\b", lambda unit: unit[0].swapcase(), span)
    try:
        return pd.Timedelta(span).total_seconds()
    except ValueError:
        return np.nan
