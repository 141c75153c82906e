"""The commands' output: CSV files, written atomically, and tables on the terminal."""

from __future__ import annotations

import argparse
import csv
import re
import sys
import types
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.leaderboard import blank_ensemble_level, find_score_column
from mc3_gpu._cli.signals import unwind_on_termination
from mc3_gpu._tables.spelling import is_number
from mc3_gpu._utils.atomic import atomic_write
from mc3_gpu._utils.warn import warn_user

# A sign with no letter or digit after it, such as the class "+", runs nothing.
_FORMULA = re.compile(r"\s*([=\uff1d].|[-+@\uff0d\uff0b\uff20].*\w)", re.DOTALL)

MAX_COLUMNS_SHOWN = 60
MAX_NAME_WIDTH = 60
LEADERBOARD = ("level", "learner", "engine", "device", "weight", "score")


def write_csv(path: Path, chunks: Iterable[pd.DataFrame], escape: bool = True) -> int:
    """Write `chunks` as one UTF-8 file and return its number of rows.

    With `escape`, text that a spreadsheet would run as a formula gets a leading apostrophe. That
    gives a warning.
    """
    escaped: list[str] = []

    def escape_formula(text: str) -> str:
        if not escape or not _FORMULA.match(text) or is_number(text):
            return text
        escaped[:] = escaped or [text]
        return f"'{text}"

    n_rows = 0
    with unwind_on_termination(), atomic_write(path) as stream:
        shown = strip_control_characters if stream.isatty() else str
        # The writer quotes only the line ends that it writes, so it is given both.
        lines = types.SimpleNamespace(
            write=lambda line: stream.write(f"{shown(line[:-2])}\n".encode())
        )
        writer = csv.writer(lines, lineterminator="\r\n")
        for index, chunk in enumerate(chunks):
            if index == 0:
                writer.writerow(map(escape_formula, chunk.columns))
            writer.writerows(
                zip(*(_format_cells(chunk[name], escape_formula) for name in chunk), strict=True)
            )
            n_rows += len(chunk)
    if escaped:
        warn_user(
            f"Text that a spreadsheet would run as a formula, such as {escaped[0][:40]!r}, was "
            "written with a leading apostrophe. Pass --no-escape to write it unchanged."
        )
    return n_rows


def _format_cells(column: pd.Series, escape_formula: Callable[[str], str]) -> Iterable[str]:
    """Return a column's CSV cells: floats to nine digits, NaN empty, and text escaped."""
    if column.dtype.kind == "f":
        return ("" if value != value else f"{value:.9g}" for value in column.tolist())
    return map(escape_formula, column.tolist())


def format_exactly(values: np.ndarray) -> list[str]:
    """Return float64 `values` as texts that read back as the same numbers, with "" for NaN."""
    return ["" if value != value else repr(value) for value in values.tolist()]


def write_or_print(table: pd.DataFrame, args: argparse.Namespace) -> None:
    """Write `table` to the CSV file `args.out` if one is named, or else print it."""
    if args.out:
        n_rows = write_csv(args.out, [_format_text_columns(table, str)], not args.no_escape)
        print(f"Wrote {n_rows:,} rows to {args.out}.", file=sys.stderr)
    else:
        print_table(table)


def print_table(table: pd.DataFrame) -> None:
    """Print `table` with long text shortened, floats to four decimals, and no index."""
    shown = _format_text_columns(table, lambda cell: _shorten(str(cell))).rename(
        columns=strip_control_characters
    )
    print(shown.to_string(index=False, float_format="{:.4f}".format, na_rep=""))


def _format_text_columns(table: pd.DataFrame, convert: Callable[[Any], str]) -> pd.DataFrame:
    """Return `table` with `convert` applied to each cell outside its float columns."""
    texts = [name for name in table if table[name].dtype.kind != "f"]
    return table.assign(**{name: table[name].map(convert) for name in texts})


def _shorten(text: str) -> str:
    """Cut `text` to the width of a printed cell, and blank its control characters."""
    return strip_control_characters(
        text if len(text) <= MAX_NAME_WIDTH else f"{text[: MAX_NAME_WIDTH - 3]}..."
    )


def print_columns(columns: pd.DataFrame) -> None:
    """Print each column's kind. If there are too many, plain numbers are left out first."""
    shown = columns
    if len(columns) > MAX_COLUMNS_SHOWN:
        is_plain_number = (columns["kind"] == "number") & (columns["detail"] == "")
        shown = columns.loc[is_plain_number.sort_values(kind="stable").index[:MAX_COLUMNS_SHOWN]]
    width = min(MAX_NAME_WIDTH, max(len(str(name)) for name in shown["column"]))
    print("\nColumns")
    for name, kind, detail in shown.itertuples(index=False):
        print(strip_control_characters(f"  {name!s:{width}}  {kind:10}  {detail}").rstrip())
    if len(rest := columns.drop(index=shown.index)):
        kinds = ", ".join(f"{n} {kind}" for kind, n in rest["kind"].value_counts().items())
        print(f"  and {len(rest)} more: {kinds}")


def print_levels(clf: Any) -> None:
    """Print a fitted ensemble's consensus at each level, and its leaderboard."""
    print("\nConsensus by level")
    for level, consensus in enumerate(clf.consensus_, start=1):
        print(f"  {level}  {consensus:.4f}")
    print("\nLeaderboard (out of fold)")
    table = clf.leaderboard()[[*LEADERBOARD, *clf._state.target.score_names, "seconds", "role"]]
    if find_score_column(clf.scoring, clf._state.target) and clf._state.rule is None:
        table = table.drop(columns="score")
    table = table.rename(columns={"score": clf.scoring if clf.scoring not in table else "score"})
    seconds = {"seconds": "{:.1f}".format}
    formats = {"float_format": "{:.4f}".format, "formatters": seconds, "na_rep": ""}
    print(blank_ensemble_level(table).to_string(index=False, **formats))


def strip_control_characters(text: str) -> str:
    """Replace unprintable characters by spaces, so that a file cannot control the terminal."""
    return "".join(char if char.isprintable() else " " for char in text)
