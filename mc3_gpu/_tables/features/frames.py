"""The table as a pandas frame with the user's own names and dtypes."""

from __future__ import annotations

from typing import Any

import pandas as pd
from scipy import sparse

from mc3_gpu._device import to_host
from mc3_gpu._tables.inputs import column_names, is_frame


def own_frame(table: Any) -> pd.DataFrame:
    """Columns without names of text are called x0, x1 and so on."""
    if is_frame(table):
        frame = table.to_pandas() if hasattr(table, "to_pandas") else table
    else:
        frame = pd.DataFrame(table.toarray() if sparse.issparse(table) else to_host(table))
    if column_names(frame) is None:
        frame = frame.set_axis([f"x{i}" for i in range(frame.shape[1])], axis=1)
    return frame


def like_training(frame: pd.DataFrame, template: pd.DataFrame) -> pd.DataFrame:
    """`frame` with the columns of `template`, and their dtypes wherever that loses nothing."""
    unnamed = [f"x{i}" for i in range(template.shape[1])]
    by_position = unnamed in (list(frame), list(template)) and set(frame) != set(template)
    if by_position and frame.shape[1] == template.shape[1]:
        frame = frame.set_axis(template.columns, axis=1)
    if missing := [name for name in template if name not in frame]:
        raise ValueError(
            f'X lacks the columns {missing[:10]}. A learner with the view "table" gets every '
            "column of the training table, so add them, as NaN if unknown."
        )
    return pd.DataFrame({name: _as(frame[name], dtype) for name, dtype in template.dtypes.items()})


def _as(values: pd.Series, dtype: Any) -> pd.Series:
    if isinstance(dtype, pd.CategoricalDtype):  # known categories keep their codes
        values = _as(values.astype(object), dtype.categories.dtype)
        new = pd.Index(values.dropna().unique()).difference(dtype.categories, sort=False)
        categories = dtype.categories.append(new) if len(new) else dtype.categories
        return values.astype(pd.CategoricalDtype(categories, dtype.ordered))
    if values.dtype == dtype:
        return values
    if dtype.kind == "M":
        return pd.to_datetime(values, errors="coerce")
    if dtype.kind == "b" and values.dtype.kind != "b":
        values = values.replace(
            {t: t.lower() == "true" for t in ("True", "TRUE", "true", "False", "FALSE", "false")}
        )
    if dtype.kind not in "biuf":
        return values.astype(dtype) if dtype.kind == "O" else values
    numbers = pd.to_numeric(values, errors="coerce")
    whole = numbers.notna().all() and (numbers % 1 == 0).all()
    return numbers.astype(dtype) if dtype.kind == "f" or whole else numbers
