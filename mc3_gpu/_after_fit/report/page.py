"""Assembly of the report from its template, and the writing of the file."""

from __future__ import annotations

import datetime
import os
import threading
from dataclasses import dataclass, field
from importlib import resources
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit import drawing
from mc3_gpu._after_fit.leaderboard import get_scoring_name
from mc3_gpu._after_fit.report import evaluation, tables
from mc3_gpu._after_fit.report.scores import ClassifiedRows, compute_scores
from mc3_gpu._after_fit.saving.archive import check_not_model
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.validation import as_table_in_memory
from mc3_gpu._utils.atomic import atomic_write, check_writable
from mc3_gpu._version import __version__

try:
    import jinja2

    from mc3_gpu._after_fit.report import charts
except ImportError as error:
    raise ImportError(
        'report needs Jinja and matplotlib: pip install "mc3-gpu[report]".'
    ) from error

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
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": _format_number, "percent": _format_percent}
    environment.filters |= {"short": charts.shorten, "grouped": "{:,}".format}
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    with _ONE_AT_A_TIME:
        page = environment.from_string(template).render(_collect_content(model, new))
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))


def _collect_content(model: Any, new: NewRows) -> dict[str, Any]:
    """Return all of the template's variables. Those set here do not depend on having classes."""
    table, trained, tested = new.table, evaluation.collect_out_of_fold_rows(model), None
    if table is not None and new.y is not None:
        names = np.arange(table.shape[0]) if new.names is None else new.names
        tested = evaluation.collect_test_rows(model, table, new.y, names)
    if (rows := tested or trained) is None:
        remedy = "Refit it, or pass" if hasattr(model, "leaderboard") else "Pass"
        raise ValueError(
            f"This model holds no labels of training rows to be scored on. {remedy} labelled "
            "test rows."
        )
    results = _describe_classification(model, rows, trained, tested, new.segments)
    importances = evaluation.compute_importances(model, table, tested)
    show_rows, mistakes = tested is not None and new.shown, results["mistakes"]
    if show_rows and importances is not None and mistakes:
        worst = np.sort([mistake["position"] for mistake in mistakes])
        cells = tables.select_top_cells(model._make_row_predictor(), table, worst, importances)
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
        "fit": _describe_ensemble(model) if hasattr(model, "leaderboard") else None,
        "importances": None
        if importances is None
        else _render_importances(importances, bool(tested)),
        "drift": None if drift is None else _describe_drift(drift),
    }


def _describe_classification(
    model: Any,
    rows: ClassifiedRows,
    trained: ClassifiedRows | None,
    tested: ClassifiedRows | None,
    segments: dict[Any, pd.Series],
) -> dict[str, Any]:
    """Return the template's variables about classes. `rows` is `tested`, or else `trained`."""
    classes = model._state.notes.get("labels") or [str(label) for label in model.classes_.tolist()]
    binary, threshold = rows.n_classes == 2, model._get_threshold(rows.rule)
    ranks = model._state.notes.get("ranks")
    return _compare_with_baseline(model, trained, tested, classes) | {
        "classes": classes,
        "binary": binary,
        "positive": classes[rows.positive],
        "segments": {
            name: tables.tabulate_segments(cells, rows) for name, cells in segments.items()
        },
        "results": charts.render_classification_charts(rows, classes, threshold, ranks),
        "thresholds": binary and tables.tabulate_thresholds(rows, threshold),
        "by_class": [] if binary else tables.tabulate_classes(rows, classes),
        "mistakes": tables.tabulate_mistakes(rows, classes),
    }


def _compare_with_baseline(
    model: Any, trained: ClassifiedRows | None, tested: ClassifiedRows | None, classes: list[str]
) -> dict[str, Any]:
    """Return the scores on test and out-of-fold rows, beside those of a dummy classifier."""
    sources = [rows for rows in (tested, trained) if rows is not None]
    dummy = evaluation.make_baseline(model, trained, sources[0])
    own_score = evaluation.compute_own_score
    found = {rows.source: compute_scores(rows) | own_score(model, rows) for rows in sources}
    base = compute_scores(dummy, intervals=False) | own_score(model, dummy, is_baseline=True)
    main = found[sources[0].source]
    return {
        "scores": found,
        "main": main,
        "baseline": base,
        "commonest": classes[dummy.predicted[0]],
        "beats_baseline": main["Log loss"].high < base["Log loss"].value or main["AUC"].low > 0.5,
    }


def _describe_ensemble(model: Any) -> dict[str, Any]:
    """Return the template's variables about the fit: folds, levels, learners and agreement."""
    board, folds = model.leaderboard(), pd.Series(model._state.report.folds.tolist())
    probas = model.oof_learner_proba_
    kept = pd.Series([level for level, _ in probas]).value_counts().sort_index()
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
        "charts": [charts.render_agreement(probas, level, n) for level, n in kept.items() if n > 1],
    }


def _render_importances(importances: pd.DataFrame, labelled: bool) -> charts.Chart:
    """Render the bar chart of `importances`, which are in log loss if the rows were `labelled`."""
    if labelled:
        label, what = "Rise in log loss", "How much worse the test rows score"
    else:
        label, what = "Change in probability", "How far the probabilities of some rows move"
    caption = f"{what} when one column is shuffled. The lines show the spread over repeats."
    return charts.render_bars("Importances", caption, importances, drawing.draw_importances, label)


def _describe_drift(table: pd.DataFrame) -> dict[str, Any]:
    """Return the bar chart and the findings of a table from `drift`."""
    caption = "The fraction of rows that would have to move to restore the column as in training."
    moved = table.dropna(subset="distance")
    chart = None
    if len(moved):
        chart = charts.render_bars("Drift", caption, moved, drawing.draw_drift, "Distance")
    return {"chart": chart, "findings": table[table["finding"] != ""].to_dict("records")}


def _format_number(value: float, digits: int = 3) -> str:
    return "\u2013" if np.isnan(value) else f"{value:,.{digits if abs(value) < 1000 else 0}f}"


def _format_percent(value: float) -> str:
    return "\u2013" if np.isnan(value) else f"{value:.1%}"
