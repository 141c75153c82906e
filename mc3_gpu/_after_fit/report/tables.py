"""The report's tables of columns and cells, and its division of the test rows into segments."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from mc3_gpu._after_fit.inspection.predictor import RowPredictor
from mc3_gpu._after_fit.short_names import shorten_all
from mc3_gpu._device import to_host
from mc3_gpu._tables.inputs import Table, is_frame, take_rows
from mc3_gpu._tables.spelling import as_text, parse_numbers

MAX_COLUMNS = 40
MAX_SEGMENTS = 12
N_RANGES = 5
COLUMN_WIDTH, SEGMENT_WIDTH, CELL_NAME_WIDTH = 120, 80, 40
N_MISTAKES = 10
CELLS_PER_MISTAKE = 3
MISSING_LABEL, OTHERS_LABEL = "(empty)", "(all others)"

Records = list[dict[str, Any]]


def tabulate_columns(described: pd.DataFrame) -> dict[str, Any]:
    """Split a model's `columns()` into those shown in full, and the names of the rest by kind.

    In a wide table, the columns that are not plain numbers are shown first.
    """
    is_plain = (described["kind"] == "number") & (described["detail"] == "")
    shown = described.loc[is_plain.sort_values(kind="stable").index[:MAX_COLUMNS]].sort_index()
    shown["column"] = shorten_all(shown["column"], COLUMN_WIDTH)
    rest = described.drop(index=shown.index).groupby("kind")["column"]
    return {"shown": shown.to_dict("records"), "rest": {k: names.tolist() for k, names in rest}}


def select_top_cells(
    predictor: RowPredictor, table: Table, rows: np.ndarray, importances: pd.DataFrame
) -> list[list[tuple[Any, Any]]]:
    """Return, for each of `rows`, the names and cells of the few most important columns."""
    frame = predictor.select(take_rows(table, rows))
    frame = frame.set_axis([*map(predictor.column_names.__getitem__, frame)], axis=1).astype(object)
    frame = frame[[name for name in importances["column"] if name in frame][:CELLS_PER_MISTAKE]]
    names = predictor.column_names
    frame = frame.rename(columns=dict(zip(names, shorten_all(names, CELL_NAME_WIDTH), strict=True)))
    return [list(row.items()) for _, row in frame.mask(frame.isna(), MISSING_LABEL).iterrows()]


def select_segment_columns(table: Table, names: Any) -> dict[Any, pd.Series]:
    """Return the columns `names` of `table`. In a table without names, those are positions.

    Raises ValueError for a name that the table lacks.
    """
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
            cells = cells.toarray() if sparse.issparse(cells) else to_host(cells)
            found[name] = pd.Series(cells.ravel())
    return found


def split_into_segments(cells: pd.Series) -> dict[str, np.ndarray]:
    """Return row positions by segment: the commonest values, or ranges of many numbers or dates.

    For privacy, no segment is named by a value that only one row has.
    """
    cells = cells.reset_index(drop=True)
    texts = cells.astype(object).map(as_text, na_action="ignore").dropna()
    counts, numbers = texts.value_counts(), pd.Series(parse_numbers(texts), texts.index)
    ordered = cells[texts.index] if cells.dtype.kind in "mM" else numbers
    if ordered.isna().any():
        kept = counts.index[:MAX_SEGMENTS] if len(counts) > MAX_SEGMENTS + 1 else counts.index
        kept = kept[counts[kept] > 1]
        if isinstance(cells.dtype, pd.CategoricalDtype) and cells.dtype.ordered:
            kept = [text for text in map(as_text, cells.dtype.categories) if text in kept]
        segments = {text: texts.index[texts == text] for text in kept}
        segments[OTHERS_LABEL] = texts.index[~texts.isin(kept)]
    else:
        few, segments = len(counts) <= MAX_SEGMENTS and (counts > 1).all(), {}
        keys = ordered if few else (ordered.rank() - 1) * N_RANGES // len(ordered)
        for _, part in ordered.groupby(keys):
            first, last = part.idxmin(), part.idxmax()
            ends = [texts[first], texts[last]]
            if cells.dtype.kind == "f":
                ends = [f"{part.min():.7g}", f"{part.max():.7g}"]
            for side, row in enumerate((first, last)):
                if counts[texts[row]] == 1:
                    ends[side] = _format_range_end(part[row], side == 1, part.max() - part.min())
            name = " to ".join(dict.fromkeys(end.removesuffix(" 00:00:00") for end in ends))
            segments[name] = part.index.union(segments.get(name, part.index))
    segments[MISSING_LABEL] = cells.index.difference(texts.index)
    pairs = zip(shorten_all(segments, SEGMENT_WIDTH), segments.values(), strict=True)
    return {name: members.to_numpy() for name, members in pairs if len(members)}


def _format_range_end(value: Any, is_upper: bool, width: Any) -> str:
    """Format the lower or the upper end of a range of that `width`, rounded outwards."""
    if isinstance(value, pd.Timestamp):
        return f"{value:%Y-%m}"
    if isinstance(value, pd.Timedelta):
        return str(value.ceil("h") if is_upper else value.floor("h"))
    step = 10.0 ** (np.floor(np.log10(width or abs(value) or 1)) - 1)
    return f"{(np.ceil if is_upper else np.floor)(value / step) * step:.12g}"
