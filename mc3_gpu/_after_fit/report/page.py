"""Assembly of the report from its template, and the writing of the file."""

from __future__ import annotations

import datetime
import math
import os
import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit import drawing
from mc3_gpu._after_fit.leaderboard import get_scoring_name
from mc3_gpu._after_fit.report import evaluation, tables
from mc3_gpu._after_fit.report.scores import ScoredRows
from mc3_gpu._after_fit.saving.archive import check_not_model
from mc3_gpu._after_fit.short_names import shorten, shorten_all
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.validation import as_table_in_memory
from mc3_gpu._target import Classes, Numbers, Target
from mc3_gpu._utils.atomic import atomic_write, check_writable
from mc3_gpu._version import __version__

try:
    import jinja2

    from mc3_gpu._after_fit.report import charts, class_charts, number_charts
except ImportError as error:
    raise ImportError(
        'report needs Jinja and matplotlib: pip install "mc3-gpu[report]".'
    ) from error

RESULT_CHARTS: dict[type[Target], Any] = {
    Classes: class_charts.render_class_charts,
    Numbers: number_charts.render_number_charts,
}
# Matplotlib's style belongs to the process, so threads take turns to write their reports.
_ONE_AT_A_TIME = threading.Lock()


@dataclass
class NewRows:
    """The rows given to a report. `names` identify them, and `shown` allows showing their cells."""

    table: Table | None = None
    y: Any = None
    segments: dict[Any, pd.Series] = field(default_factory=dict)
    names: Any = None
    shown: bool = False


def report(
    model: Any, path: str | os.PathLike[str], X: Any, y: Any, names: Any, show_rows: bool
) -> None:
    """Check the arguments of the estimator's `report` method, and write the report to `path`."""
    names = () if names is None else names
    if X is None and y is not None:
        raise ValueError("y was given without X. Pass the test rows too, or neither.")
    if y is None and (isinstance(names, str | int) or len(names)):
        raise ValueError("segments divide the test rows. Pass labelled rows as X and y.")
    check_not_model(path)
    table = None if X is None else as_table_in_memory(X)
    index = table.index if show_rows and isinstance(table, pd.DataFrame) else None
    columns = {} if y is None else tables.select_segment_columns(table, names)
    write_report(model, path, NewRows(table, y, columns, index, show_rows))


def write_report(model: Any, path: str | os.PathLike[str], new: NewRows) -> None:
    """Render the page for a fitted `model` and any `new` rows, and write it atomically."""
    check_writable(Path(path))
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _format_number, "percent": _format_percent}
    environment.filters |= {"amount": _format_amount, "probability": _format_probability}
    environment.filters |= {"short": shorten, "short_all": shorten_all, "grouped": "{:,}".format}
    with _ONE_AT_A_TIME:
        content = _collect_content(model, new)
    page = environment.get_template(content["rows"].template).render(content)
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))


def _collect_content(model: Any, new: NewRows) -> dict[str, Any]:
    """Return all of the template's variables. Those set here suit every kind of target.

    Raises ValueError if there are no labelled rows to score.
    """
    table, trained, tested = new.table, evaluation.collect_out_of_fold_rows(model), None
    if table is not None and new.y is not None:
        names = np.arange(table.shape[0]) if new.names is None else new.names
        tested = evaluation.collect_test_rows(model, table, new.y, names)
    if (rows := tested or trained) is None:
        other = ", or refit it and save it with keep_rows=True (--rows)"
        raise ValueError(
            "This model holds no labels of training rows to be scored on. Pass labelled test rows"
            f"{other if hasattr(model, 'leaderboard') else ''}."
        )
    baseline = rows.make_baseline(model, trained)
    segments = {name: tables.split_into_segments(cells) for name, cells in new.segments.items()}
    results = rows.describe(model, baseline, segments)
    scores = {each.source: _score(model, each) for each in (tested, trained) if each is not None}
    importances = evaluation.compute_importances(model, table, tested)
    show_rows, mistakes = tested is not None and new.shown, results["mistakes"]
    if show_rows and importances is not None and mistakes:
        worst = np.sort([mistake["position"] for mistake in mistakes])
        cells = tables.select_top_cells(
            model._make_row_predictor(), table, worst, importances.table
        )
        for mistake in mistakes:
            mistake["cells"] = cells[np.searchsorted(worst, mistake["position"])]
    drift = None if table is None or model._state.profile is None else model._measure_drift([table])
    return results | {
        "version": __version__,
        "today": datetime.date.today(),
        "model": type(model).__name__,
        "target": model._state.notes.get("target"),
        "warnings": model._state.notes.get("warnings", []),
        "rows": rows,
        "results": RESULT_CHARTS[type(model._state.target)](model, rows),
        "scores": scores,
        "main": scores[rows.source],
        "baseline": _score(model, baseline, intervals=False),
        "weakest": _find_weakest(results["segments"]),
        "weighted": trained is not None and bool((trained.weights != 1).any()),
        "grouped": trained is not None and trained.groups is not None,
        "has_table": table is not None,
        "tested": tested is not None,
        "show_rows": show_rows,
        "by_position": tested is None or np.array_equal(rows.names, np.arange(len(rows))),
        "recalibrated": model._state.recalibration is not None,
        "n_columns": model.n_features_in_,
        "n_used": len(model._state.used_positions),
        "columns": tables.tabulate_columns(model.columns()),
        "fit": _describe_ensemble(model, rows) if hasattr(model, "leaderboard") else None,
        "importances": importances and _describe_importances(importances, rows, bool(tested)),
        "drift": None if drift is None else _describe_drift(drift),
    }


def _score(model: Any, rows: ScoredRows, intervals: bool = True) -> dict[str, Any]:
    """Return the standard scores of `rows` by name, and then the model's own."""
    own = evaluation.compute_own_score(model, rows, intervals)
    return rows.compute_scores(intervals=intervals) | own


def _find_weakest(segments: dict[Any, tables.Records]) -> dict[Any, dict[str, Any]]:
    """Return the weakest segment of each column that has several, the weakest of all first."""
    found = {}
    for name, records in segments.items():
        judged = [record for record in records if not np.isnan(record["weakness"])]
        if len(judged) > 1:
            found[name] = max(judged, key=lambda record: record["weakness"])
    return dict(sorted(found.items(), key=lambda item: -item[1]["weakness"]))


def _describe_ensemble(model: Any, rows: ScoredRows) -> dict[str, Any]:
    """Return the template's variables about the fit: folds, levels, learners and agreement."""
    board, folds = model.leaderboard(), pd.Series(model._state.report.folds.tolist())
    target, outputs = model._state.target, model._state.report.learner_oof
    kept = pd.Series([level for level, _ in outputs]).value_counts().sort_index()
    return {
        "rows": len(folds),
        "folds": folds[folds >= 0].nunique(),
        "scoring": get_scoring_name(model.scoring),
        "combiner": model.combiner_,
        "seconds": board["seconds"].sum(),
        "levels": [
            {
                "number": level,
                "consensus": model.consensus_[level - 1],
                "learners": learners.to_dict("records"),
            }
            for level, learners in board[:-1].groupby("level")
        ],
        "charts": [
            charts.render_agreement(target, outputs, level, n, rows.stratum_name)
            for level, n in kept.items()
            if n > 1
        ],
    }


def _describe_importances(
    found: evaluation.Importances, rows: ScoredRows, labelled: bool
) -> dict[str, Any]:
    """Return the chart and the table of importances, which are in loss if rows were `labelled`."""
    label = f"Rise in {rows.loss_name}" if labelled else f"Change in {rows.output_name}"
    caption, top = "The lines are 95% intervals.", found.table.head(charts.BARS)
    chart = charts.render_bars("Importances", caption, top, drawing.draw_importances, label)
    records = top.assign(column=shorten_all(top["column"], tables.COLUMN_WIDTH)).to_dict("records")
    return vars(found) | {"chart": chart, "label": label, "records": records}


def _describe_drift(table: pd.DataFrame) -> dict[str, Any]:
    """Return the bar chart and the findings of a table from `drift`."""
    caption = "The fraction of rows that would have to move to restore the column as in training."
    moved = table.dropna(subset="distance")
    chart = None
    if len(moved):
        chart = charts.render_bars("Drift", caption, moved, drawing.draw_drift, "Distance")
    found = table[table["finding"] != ""]
    found = found.assign(column=shorten_all(found["column"], tables.COLUMN_WIDTH))
    return {"chart": chart, "findings": found.to_dict("records")}


def _format_number(value: float, digits: int = 3) -> str:
    return "\u2013" if np.isnan(value) else f"{value:z,.{digits if abs(value) < 1000 else 0}f}"


def _format_amount(value: float, unit: float | None = None, digits: int = 3) -> str:
    """Format a number of any size, to the place at which `unit` has `digits` significant digits."""
    if not np.isfinite(value):
        return "\u2013"
    size = abs(value if unit is None or not np.isfinite(unit) else unit) or abs(value) or 1
    places = digits - 1 - math.floor(math.log10(size))
    if size >= 1e12 or (places > 6 and abs(value) < 1):
        return f"{value:.{digits}g}"
    power, suffix = (9, "B") if size >= 1e9 else (6, "M") if size >= 1e6 else (0, "")
    return f"{round(value, places) / 10**power:z,.{max(places + power, 0)}f}{suffix}"


def _format_probability(value: float) -> str:
    """Format a threshold so that one near 0 or 1 keeps three digits of its distance from there."""
    return _format_amount(value, min(value, 1 - value)) if 0 < value < 1 else f"{value:g}"


def _format_percent(value: float) -> str:
    return "\u2013" if np.isnan(value) else f"{value:.1%}"
