"""Prints what a fit found."""

from __future__ import annotations

from typing import Any

import pandas as pd

from mc3_gpu._after_fit.leaderboard import LISTED

MAX_COLUMNS_SHOWN = 60
MAX_NAME_WIDTH = 60
LEADERBOARD = [
    *("level", "learner", "engine", "device", "weight"),
    *("score", "auc", "log_loss", "accuracy", "seconds", "role"),
]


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
