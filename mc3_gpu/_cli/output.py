"""Writes CSV files that are complete or absent."""

from __future__ import annotations

import argparse
import csv
import re
import sys
import types
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from mc3_gpu._after_fit.leaderboard import LISTED
from mc3_gpu._cli.signals import cleaning_up
from mc3_gpu._tables.spelling import is_number
from mc3_gpu._utils.atomic import atomic_write

# A sign with no letter or digit after it, such as the class "+", runs nothing.
_FORMULA = re.compile(r"\s*([=\uff1d].|[-+@\uff0d\uff0b\uff20].*\w)", re.DOTALL)

MAX_COLUMNS_SHOWN = 60
MAX_NAME_WIDTH = 60
LEADERBOARD = [
    *("level", "learner", "engine", "device", "weight"),
    *("score", "auc", "log_loss", "accuracy", "seconds", "role"),
]


def write_csv(path: Path, chunks: Iterable[pd.DataFrame], escape: bool = True) -> int:
    """Write `chunks` as one UTF-8 file and return its number of rows.

    With `escape`, text that a spreadsheet would run as a formula gets a leading apostrophe.
    """
    escaped: list[str] = []

    def safe(text: str) -> str:
        if not escape or not _FORMULA.match(text) or is_number(text):
            return text
        escaped[:] = escaped or [text]
        return f"'{text}"

    n_rows = 0
    with cleaning_up(), atomic_write(path) as stream:
        shown = printable if stream.isatty() else str
        # The writer quotes only the line ends that it writes, so it is given both.
        lines = types.SimpleNamespace(
            write=lambda line: stream.write(f"{shown(line[:-2])}\n".encode())
        )
        writer = csv.writer(lines, lineterminator="\r\n")
        for index, chunk in enumerate(chunks):
            if index == 0:
                writer.writerow(map(safe, chunk.columns))
            writer.writerows(zip(*(_cells(chunk[name], safe) for name in chunk), strict=True))
            n_rows += len(chunk)
    if escaped:
        warnings.warn(
            f"Text that a spreadsheet would run as a formula, such as {escaped[0][:40]!r}, was "
            "written with a leading apostrophe. Pass --no-escape to write it unchanged.",
            stacklevel=2,
        )
    return n_rows


def _cells(column: pd.Series, safe: Callable[[str], str]) -> Iterable[str]:
    if column.dtype.kind == "f":
        return ("" if value != value else f"{value:.9g}" for value in column.tolist())
    return map(safe, column.tolist())


def write_or_print(table: pd.DataFrame, args: argparse.Namespace) -> None:
    if args.out:
        n_rows = write_csv(args.out, [_spelled(table, str)], not args.no_escape)
        print(f"Wrote {n_rows:,} rows to {args.out}.", file=sys.stderr)
    else:
        print_table(table)


def print_table(table: pd.DataFrame) -> None:
    shown = _spelled(table, lambda cell: _shortened(str(cell))).rename(columns=printable)
    print(shown.to_string(index=False, float_format="{:.4f}".format, na_rep=""))


def _spelled(table: pd.DataFrame, spell: Callable[[Any], str]) -> pd.DataFrame:
    texts = [name for name in table if table[name].dtype.kind != "f"]
    return table.assign(**{name: table[name].map(spell) for name in texts})


def _shortened(text: str) -> str:
    return printable(text if len(text) <= MAX_NAME_WIDTH else f"{text[: MAX_NAME_WIDTH - 3]}...")


def print_columns(columns: pd.DataFrame) -> None:
    """Of a wide table, the columns that were not read as plain numbers come first."""
    shown = columns
    if len(columns) > MAX_COLUMNS_SHOWN:
        plain = (columns["kind"] == "number") & (columns["detail"] == "")
        shown = columns.loc[plain.sort_values(kind="stable").index[:MAX_COLUMNS_SHOWN]]
    width = min(MAX_NAME_WIDTH, max(len(str(name)) for name in shown["column"]))
    print("\nColumns")
    for name, kind, detail in shown.itertuples(index=False):
        print(printable(f"  {name!s:{width}}  {kind:10}  {detail}").rstrip())
    if len(rest := columns.drop(index=shown.index)):
        kinds = ", ".join(f"{n} {kind}" for kind, n in rest["kind"].value_counts().items())
        print(f"  and {len(rest)} more: {kinds}")


def print_levels(clf: Any) -> None:
    print("\nConsensus by level")
    for level, consensus in enumerate(clf.consensus_, start=1):
        print(f"  {level}  {consensus:.4f}")
    print("\nLeaderboard (out of fold)")
    table = clf.leaderboard()[LEADERBOARD]
    if clf.scoring in LISTED and clf._rule is None:
        table = table.drop(columns="score")
    table = table.rename(columns={"score": clf.scoring if clf.scoring not in table else "score"})
    seconds = {"seconds": "{:.1f}".format}
    print(table.to_string(index=False, float_format="{:.4f}".format, formatters=seconds))


def printable(text: str) -> str:
    """A file's text must not reach the terminal as control codes."""
    return "".join(char if char.isprintable() else " " for char in text)
