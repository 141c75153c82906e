"""Shows a table of findings, or writes it to `--out`."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Collection
from typing import Any

import pandas as pd

from mc3_gpu._cli.output import write_csv
from mc3_gpu._cli.overwriting import check_output, is_table_of
from mc3_gpu._cli.printing import MAX_NAME_WIDTH, printable
from mc3_gpu._cli.serving import open_model


def start(args: argparse.Namespace, columns: Collection[str]) -> Any:
    """Open the model, once it is clear that a table of these `columns` can be written."""
    if args.out:
        check_output(args.out, [args.model, args.data], args.force, is_table_of(columns))
    return open_model(args)


def deliver(table: pd.DataFrame, args: argparse.Namespace) -> None:
    if args.out:
        n_rows = write_csv(args.out, [_spelled(table, str)], not args.no_escape)
        print(f"Wrote {n_rows:,} rows to {args.out}.", file=sys.stderr)
    else:
        show(table)


def show(table: pd.DataFrame) -> None:
    shown = _spelled(table, lambda cell: _shortened(str(cell))).rename(columns=printable)
    print(shown.to_string(index=False, float_format="{:.4f}".format, na_rep=""))


def _spelled(table: pd.DataFrame, spell: Callable[[Any], str]) -> pd.DataFrame:
    texts = [name for name in table if table[name].dtype.kind != "f"]
    return table.assign(**{name: table[name].map(spell) for name in texts})


def _shortened(text: str) -> str:
    return printable(text if len(text) <= MAX_NAME_WIDTH else f"{text[: MAX_NAME_WIDTH - 3]}...")
