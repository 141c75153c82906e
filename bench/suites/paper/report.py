"""Markdown for the reports."""

from __future__ import annotations

from typing import Any

import pandas as pd


def table(frame: pd.DataFrame, digits: int = 3) -> str:
    """Columns without any value are left out, and other gaps are dashes."""
    frame = frame.dropna(axis=1, how="all").dropna(how="all")
    if frame.empty:
        return "Not run yet."

    def cell(value: Any) -> str:
        if pd.isna(value):
            return "-"
        return f"{value:.{digits}f}" if isinstance(value, float) else str(value)

    lines = [[frame.index.name or "", *frame.columns], ["---"] * (frame.shape[1] + 1)]
    lines += [[cell(value) for value in row] for row in frame.itertuples()]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)


def document(title: str, method: str, sections: dict[str, str]) -> str:
    parts = [f"# {title}", method, *(f"## {name}\n\n{text}" for name, text in sections.items())]
    return "\n\n".join(parts) + "\n"
