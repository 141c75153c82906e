"""The test results within each value of a column."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._after_fit.report.scores import Judged, scores
from mc3_gpu._device import to_host
from mc3_gpu._tables.inputs import Table, is_frame
from mc3_gpu._tables.spelling import as_text, parse_numbers

MAX_VALUES = 12
RANGES = 5
EMPTY, OTHERS = "(empty)", "(all others)"


def columns_of(table: Table, names: Any) -> dict[Any, pd.Series]:
    """The cells of the columns `names`, which go by position in a table without names."""
    names = list(names) if isinstance(names, Iterable) and not isinstance(names, str) else [names]
    known = list(table.columns) if is_frame(table) else list(range(table.shape[1]))
    found = {}
    for name in names:
        if name not in known:
            some = ", ".join(map(repr, known[:10])) + ", ..." * (len(known) > 10)
            raise ValueError(f"segments names {name!r}, which X lacks. Its columns are {some}.")
        if is_frame(table):
            cells = table.iloc[:, known.index(name)]
            found[name] = cells.to_pandas() if hasattr(cells, "to_pandas") else cells
        else:
            cells = table[:, [name]]
            found[name] = pd.Series(
                (cells.toarray() if sparse.issparse(cells) else to_host(cells)).ravel()
            )
    return found


def by_value(cells: pd.Series, rows: Judged) -> list[dict[str, Any]]:
    lines = []
    for name, members in _groups(cells.reset_index(drop=True)).items():
        part = rows.take(members)
        line: dict[str, Any] = {"name": name, "rows": len(part)}
        line |= scores(part, only=("AUC", "Accuracy"))
        line["commonest"] = np.bincount(part.labels).max() / len(part)
        line["observed"] = np.mean(part.labels == part.positive)
        line["predicted"] = part.proba[:, part.positive].mean()
        lines.append(line)
    return lines


def _groups(cells: pd.Series) -> dict[str, np.ndarray]:
    """Rows by value. Many numbers or dates go by range, and of many names the commonest count.

    No group is named by a value that only one row has.
    """
    texts = cells.astype(object).map(as_text, na_action="ignore").dropna()
    counts, numbers = texts.value_counts(), pd.Series(parse_numbers(texts), texts.index)
    ordered = cells[texts.index] if cells.dtype.kind in "mM" else numbers
    if ordered.isna().any():
        kept = counts.index[:MAX_VALUES] if len(counts) > MAX_VALUES + 1 else counts.index
        kept = kept[counts[kept] > 1]
        if isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered:
            kept = [text for text in map(as_text, cells.dtype.categories) if text in kept]
        groups = {text: texts.index[texts == text] for text in kept}
        groups[OTHERS] = texts.index[~texts.isin(kept)]
    else:
        few = len(counts) <= MAX_VALUES and (counts > 1).all()
        groups = {}
        for _, part in ordered.groupby(ordered if few else _ranges(ordered)):
            first, last = part.idxmin(), part.idxmax()
            ends = [texts[first], texts[last]]
            if cells.dtype.kind == "f":
                ends = [f"{part.min():.7g}", f"{part.max():.7g}"]
            for side, row in enumerate((first, last)):
                if counts[texts[row]] == 1:
                    ends[side] = _round_end(part[row], side, part.max() - part.min())
            name = " to ".join(dict.fromkeys(end.removesuffix(" 00:00:00") for end in ends))
            groups[name] = part.index.union(groups.get(name, part.index))
    groups[EMPTY] = cells.index.difference(texts.index)
    return {name: members.to_numpy() for name, members in groups.items() if len(members)}


def _round_end(value: Any, upper: int, width: Any) -> str:
    """Spell the lower or the upper end of a range, rounded outwards."""
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m}"
    if isinstance(value, pd.Timedelta):
        return str(value.ceil("h") if upper else value.floor("h"))
    step = 10.0 ** (np.floor(np.log10(width or abs(value) or 1)) - 1)
    return f"{(np.ceil if upper else np.floor)(value / step) * step:.12g}"


def _ranges(values: pd.Series) -> pd.Series:
    return (values.rank() - 1) * RANGES // len(values)
