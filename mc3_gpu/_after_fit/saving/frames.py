"""Serializes DataFrames, and class labels that JSON has no type for, as Feather bytes."""

from __future__ import annotations

import datetime
import decimal
import io
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._utils.serializable import serializable

# Arrow's own errors derive from these.
_NO_ARROW_TYPE = (TypeError, ValueError, OverflowError, NotImplementedError)
LABEL_TYPES = (
    *(pd.Interval, pd.Period, pd.Timestamp, pd.Timedelta),
    *(datetime.date, datetime.datetime, datetime.time, datetime.timedelta, decimal.Decimal),
)
"""Types of class labels that JSON lacks and Arrow has."""


@serializable("frame")
@dataclass
class SerializedFrame:
    """A Feather file, with the index. Values that share no Arrow type are kept as text.

    `blocks` are further columns, by their labels, each set as one array. `synthetic` marks
    generated rows, which may be shared.
    """

    data: bytes
    blocks: list[tuple[np.ndarray, np.ndarray]] = field(default_factory=list)
    synthetic: bool = False
    synthetic_copy: SerializedFrame | None = field(
        default=None, init=False, repr=False, compare=False
    )
    """A cache of the synthetic rows that were made from these."""

    @classmethod
    def from_cells(cls, cells: pd.DataFrame) -> SerializedFrame:
        """Serialize a frame whose column labels are ascending positions.

        Numeric columns are stored as one array for each dtype, since Arrow is slow over many.
        """
        dtypes = cells.dtypes.tolist()
        numeric = [t for t in dict.fromkeys(dtypes) if isinstance(t, np.dtype) and t.kind in "biuf"]
        parts = [
            cells.loc[:, [isinstance(t, np.dtype) and t == one for t in dtypes]] for one in numeric
        ]
        blocks = [(part.columns.to_numpy(), part.to_numpy()) for part in parts]
        rest = cells.drop(columns=[label for labels, _ in blocks for label in labels])
        new_dtypes = {
            p: new for p, dtype in rest.dtypes.items() if (new := _find_readable_dtype(dtype))
        }
        rest = rest.astype(new_dtypes) if new_dtypes else rest
        return cls(cls.from_pandas(rest).data, blocks)

    @classmethod
    def from_pandas(cls, frame: pd.DataFrame) -> SerializedFrame:
        """Serialize `frame` as Feather bytes. Columns of mixed types become text."""
        import pyarrow as pa
        from pyarrow import feather

        try:
            table = pa.Table.from_pandas(frame)
        except _NO_ARROW_TYPE:
            frame = frame.apply(_stringify_if_mixed).set_axis(_stringify_if_mixed(frame.index))
            table = pa.Table.from_pandas(frame)
        buffer = io.BytesIO()
        feather.write_feather(table, buffer, compression="uncompressed")
        return cls(buffer.getvalue())

    def rebuild(self) -> pd.DataFrame:
        frame = pd.read_feather(io.BytesIO(self.data))
        parts = [pd.DataFrame(values, columns=labels) for labels, values in self.blocks]
        return pd.concat([frame, *parts], axis=1).sort_index(axis=1) if parts else frame


def encode_label(label: Any) -> bytes | None:
    """Serialize a label such as a date or an interval; None if it would not come back equal."""
    if type(label) not in LABEL_TYPES:
        return None
    data = SerializedFrame.from_pandas(pd.DataFrame({type(label).__name__: [label]})).data
    return data if decode_label(data) == label else None


def decode_label(data: bytes) -> Any:
    """Invert `encode_label`."""
    frame = SerializedFrame(data).rebuild()
    label, kind = frame.iat[0, 0], frame.columns[0]
    return getattr(label, f"to_py{kind}")() if kind in ("datetime", "timedelta") else label


def _find_readable_dtype(dtype: Any) -> str | None:
    """Return a substitute for a dtype that pandas writes to Feather but cannot read back."""
    if isinstance(dtype, pd.CategoricalDtype):
        return "string" if dtype.categories.dtype.name.startswith(("interval", "period")) else None
    return "object" if isinstance(dtype, pd.ArrowDtype) and dtype.kind == "O" else None


def _stringify_if_mixed(values: Any) -> Any:
    """Return a Series or Index as it is, or as text if its values share no Arrow type."""
    import pyarrow as pa

    try:
        pa.array(values, from_pandas=True)
    except _NO_ARROW_TYPE:
        return values.astype(object).map(str, na_action="ignore")
    return values
