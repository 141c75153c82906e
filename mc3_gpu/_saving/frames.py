"""A DataFrame as plain data."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import Any

import pandas as pd

from mc3_gpu._plain import plain

# Arrow's own errors derive from these.
_NO_ARROW_TYPE = (TypeError, ValueError, OverflowError, NotImplementedError)


@plain("frame")
@dataclass
class Frame:
    """A Feather file, with the index. Values that share no Arrow type are kept as text."""

    data: bytes

    @classmethod
    def of(cls, frame: pd.DataFrame) -> Frame:
        import pyarrow as pa
        from pyarrow import feather

        try:
            table = pa.Table.from_pandas(frame)
        except _NO_ARROW_TYPE:
            frame = frame.apply(_storable).set_axis(_storable(frame.index))
            table = pa.Table.from_pandas(frame)
        buffer = io.BytesIO()
        feather.write_feather(table, buffer, compression="uncompressed")
        return cls(buffer.getvalue())

    def rebuilt(self) -> pd.DataFrame:
        return pd.read_feather(io.BytesIO(self.data))


def _storable(values: Any) -> Any:
    import pyarrow as pa

    try:
        pa.array(values, from_pandas=True)
    except _NO_ARROW_TYPE:
        return values.astype(object).map(str, na_action="ignore")
    return values
