"""The report's tables, as plain values for the template."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.report.scores import Judged
from mc3_gpu._tables.inputs import Table, take_rows

MAX_COLUMNS = 40
MAX_CLASSES = 30
MISTAKES = 10
CELLS_OF_A_MISTAKE = 3
THRESHOLDS = (0.1, 0.3, 0.5, 0.7, 0.9)

Lines = list[dict[str, Any]]


def columns(model: Any) -> dict[str, Any]:
    """Of a wide table, those not read as plain numbers get the lines, and the rest go by kind."""
    table = model.columns()
    plain = (table["kind"] == "number") & (table["detail"] == "")
    shown = table.loc[plain.sort_values(kind="stable").index[:MAX_COLUMNS]].sort_index()
    rest = table.drop(index=shown.index).groupby("kind")["column"]
    return {"lines": shown.to_dict("records"), "rest": {k: names.tolist() for k, names in rest}}


def by_class(rows: Judged, classes: list[str]) -> Lines:
    """Those with the lowest recall first."""
    table, right, lines = rows.confusion(), rows.labels == rows.called, []
    recalls = table.diagonal() / np.maximum(table.sum(axis=1), 1e-300)
    for k in sorted(np.unique(rows.labels).tolist(), key=recalls.__getitem__)[:MAX_CLASSES]:
        wrong = np.where(np.arange(len(table)) == k, 0, table[k])
        line: dict[str, Any] = {"name": classes[k], "rows": int((rows.labels == k).sum())}
        line["recall"] = rows.share(right, rows.labels == k)
        line["precision"] = rows.share(right, rows.called == k)
        lines.append(line | {"taken_for": classes[wrong.argmax()] if wrong.any() else ""})
    return lines


def by_threshold(rows: Judged, in_use: float) -> Lines:
    own, lines = rows.labels == rows.positive, []
    for threshold in sorted({in_use, *(t for t in THRESHOLDS if abs(t - in_use) > 0.005)}):
        flagged = rows.proba[:, rows.positive] > threshold
        flagged = rows.called == rows.positive if threshold == in_use else flagged
        line = {"threshold": threshold, "in_use": threshold == in_use}
        shares = {"precision": rows.share(own, flagged), "recall": rows.share(flagged, own)}
        lines.append({**line, **shares, "flagged": rows.share(flagged).value})
    return lines


def mistakes(
    model: Any, rows: Judged, classes: list[str], table: Table | None, ranked: pd.DataFrame | None
) -> Lines:
    """With the test `table`, each has its cells in the columns that `ranked` puts first."""
    sure = rows.proba[np.arange(len(rows)), rows.called]
    wrong = np.flatnonzero(rows.labels != rows.called)
    worst = wrong[np.argsort(-sure[wrong], kind="stable")[:MISTAKES]]
    cells: list[list[tuple[Any, Any]]] = [[] for _ in worst]
    if table is not None and ranked is not None and len(worst):
        predictor = model._predictor()
        frame = predictor.select(take_rows(table, worst))
        frame = frame.set_axis([predictor.column_names[p] for p in frame], axis=1).astype(object)
        frame = frame[[name for name in ranked["column"] if name in frame][:CELLS_OF_A_MISTAKE]]
        cells = [list(row.items()) for _, row in frame.mask(frame.isna(), "(empty)").iterrows()]
    return [
        {"row": rows.names[i], "true": classes[rows.labels[i]], "called": classes[rows.called[i]]}
        | {"probability": sure[i], "cells": own}
        for i, own in zip(worst, cells, strict=True)
    ]
