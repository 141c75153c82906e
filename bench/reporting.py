"""Markdown tables for the reports."""

from typing import Any

import pandas as pd


def markdown_table(frame: pd.DataFrame, floats: str = ".3f", missing: str = "-") -> str:
    """Format the columns of `frame`, without its index. `floats` is a format specification."""

    def cell(value: Any) -> str:
        if pd.isna(value):
            return missing
        if isinstance(value, float):
            return format(value, floats)
        return f"{value:,}" if isinstance(value, int) else str(value)

    rows = [list(map(str, frame.columns)), ["---"] * frame.shape[1]]
    rows += [list(map(cell, row)) for row in frame.itertuples(index=False)]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
