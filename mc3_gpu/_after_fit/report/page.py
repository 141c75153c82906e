"""Puts the report together, and writes it."""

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

from mc3_gpu import plot
from mc3_gpu._after_fit.leaderboard import get_scoring_name
from mc3_gpu._after_fit.report import evidence, segments, tables
from mc3_gpu._after_fit.report.scores import Judged, scores
from mc3_gpu._after_fit.saving.archive import check_not_model
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.validation import as_table_in_memory
from mc3_gpu._utils.atomic import atomic_write, check_writable
from mc3_gpu._utils.warn import ignore_warnings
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
    """The rows given to a report. `names` identify them, and `shown` allows their cells too."""

    table: Table | None = None
    y: Any = None
    segments: dict[Any, pd.Series] = field(default_factory=dict)
    names: Any = None
    shown: bool = False


def report(
    model: Any, path: str | os.PathLike[str], X: Any, y: Any, names: Any, show_rows: bool
) -> None:
    """The arguments are those of the estimator's `report`."""
    if X is None and y is not None:
        raise ValueError("y was given without X. Pass the test rows too, or neither.")
    if y is None and (isinstance(names, str | int) or len(names)):
        raise ValueError("segments divide the test rows. Pass labelled rows as X and y.")
    check_not_model(path)
    table = None if X is None else as_table_in_memory(X)
    index = table.index if show_rows and isinstance(table, pd.DataFrame) else None
    columns = {} if y is None else segments.columns_of(table, names)
    write_report(model, path, NewRows(table, y, columns, index, show_rows))


def write_report(model: Any, path: str | os.PathLike[str], new: NewRows) -> None:
    check_writable(Path(path))
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters |= {"number": _number, "percent": _percent, "short": charts.short}
    environment.filters["grouped"] = "{:,}".format
    template = resources.files(__package__).joinpath("page.html").read_text("utf-8")
    with _ONE_AT_A_TIME:
        page = environment.from_string(template).render(_content(model, new))
    with atomic_write(path) as stream:
        stream.write(page.encode(errors="replace"))


def _content(model: Any, new: NewRows) -> dict[str, Any]:
    table, trained, tested = new.table, evidence.out_of_fold(model), None
    if table is not None and new.y is not None:
        names = np.arange(table.shape[0]) if new.names is None else new.names
        tested = evidence.tested(model, table, new.y, names)
    if (rows := tested or trained) is None:
        remedy = "Refit it, or pass" if hasattr(model, "leaderboard") else "Pass"
        raise ValueError(
            f"This model holds no labels of training rows to be scored on. {remedy} labelled "
            "test rows."
        )
    classes = model._notes.get("labels") or [str(label) for label in model.classes_.tolist()]
    two, threshold = rows.n_classes == 2, model._threshold_under(rows.rule)
    ranked = evidence.importances(model, table, tested)
    drift = None if table is None or model._profile is None else model._drift([table])
    return {
        "version": __version__,
        "today": datetime.date.today(),
        "model": type(model).__name__,
        "target": model._notes.get("target"),
        "warnings": model._notes.get("warnings", []),
        "classes": classes,
        "two": two,
        "positive": classes[rows.positive],
        "rows": rows,
        "weighted": trained is not None and bool((trained.weights != 1).any()),
        "grouped": trained is not None and trained.groups is not None,
        "has_table": table is not None,
        "tested": tested is not None,
        "show_rows": (show_rows := tested is not None and new.shown),
        "by_position": tested is None or np.array_equal(rows.names, np.arange(len(rows))),
        "recalibrated": model._recalibration is not None,
        **_headline(model, trained, tested, classes),
        "segments": {name: segments.by_value(cells, rows) for name, cells in new.segments.items()},
        "n_columns": model.n_features_in_,
        "n_used": len(model._positions_read()),
        "columns": tables.columns(model),
        "fit": _fit(model) if hasattr(model, "leaderboard") else None,
        "results": charts.of_results(rows, classes, threshold, model._notes.get("ranks")),
        "thresholds": two and tables.by_threshold(rows, threshold),
        "by_class": [] if two else tables.by_class(rows, classes),
        "importances": None if ranked is None else _importances(ranked, tested is not None),
        "mistakes": tables.mistakes(model, rows, classes, table if show_rows else None, ranked),
        "drift": None if drift is None else _drift(drift),
    }


def _headline(
    model: Any, trained: Judged | None, tested: Judged | None, classes: list[str]
) -> dict[str, Any]:
    sources = [rows for rows in (tested, trained) if rows is not None]
    trivial = evidence.baseline(model, trained, sources[0])
    with ignore_warnings():  # of scores that a resample does not define
        found = {rows.source: scores(rows) | evidence.own_score(model, rows) for rows in sources}
        base = scores(trivial, intervals=False) | evidence.own_score(model, trivial, trivial=True)
    main = found[sources[0].source]
    return {
        "scores": found,
        "main": main,
        "baseline": base,
        "commonest": classes[trivial.called[0]],
        "beats_baseline": main["Log loss"].high < base["Log loss"].value or main["AUC"].low > 0.5,
    }


def _fit(model: Any) -> dict[str, Any]:
    board, folds = model.leaderboard(), pd.Series(model._report.folds.tolist())
    kept = pd.Series([level for level, _ in model.oof_learner_proba_]).value_counts().sort_index()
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
                "lines": lines.to_dict("records"),
            }
            for level, lines in board[:-1].groupby("level")
        ],
        "charts": [charts.agreement(model, level, n) for level, n in kept.items() if n > 1],
    }


def _importances(ranked: pd.DataFrame, labelled: bool) -> charts.Chart:
    if labelled:
        label, what = "Rise in log loss", "How much worse the test rows score"
    else:
        label, what = "Change in probability", "How far the probabilities of some rows move"
    caption = f"{what} when one column is shuffled. The lines show the spread over repeats."
    return charts.bars("Importances", caption, ranked, plot.importances, label)


def _drift(table: pd.DataFrame) -> dict[str, Any]:
    caption = "The share of rows that would have to move to restore the column as in training."
    moved = table.dropna(subset="distance")
    chart = charts.bars("Drift", caption, moved, plot.drift, "Distance") if len(moved) else None
    return {"chart": chart, "findings": table[table["finding"] != ""].to_dict("records")}


def _number(value: float, digits: int = 3) -> str:
    return "\u2013" if np.isnan(value) else f"{value:,.{digits if abs(value) < 1000 else 0}f}"


def _percent(value: float) -> str:
    return "\u2013" if np.isnan(value) else f"{value:.1%}"
