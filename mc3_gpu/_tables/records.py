"""Parses cells that are dicts, or the JSON or Python text of dicts, into a table of their keys."""

from __future__ import annotations

import ast
import json
from collections import Counter
from typing import Any

import pandas as pd

from mc3_gpu._device import to_host
from mc3_gpu._tables.cells import NumberCells, read_cells
from mc3_gpu._tables.inputs import Table
from mc3_gpu._tables.words import sort_by_count

MAX_KEYS = 255


def format_field_name(column: str, key: str) -> str:
    """Return the name of one key of a column of dicts, such as `address['city']`."""
    return f"{column}[{key[:40]!r}]"


def parse_records(table: Table, position: int) -> list[dict[str, Any]]:
    """Return each row's dict, with nested keys joined by dots. Any other cell gives {}."""
    if isinstance(table, pd.DataFrame):
        values = table.iloc[:, position].tolist()
    else:
        cells = read_cells(table, position)
        cells = cells.as_texts() if isinstance(cells, NumberCells) else cells
        values = cells.values[to_host(cells.codes)].tolist()
    return [_flatten(parse_record(value)) for value in values]


def parse_record(cell: Any) -> dict[Any, Any]:
    """Return the dict that `cell` is or spells, or else {}."""
    if isinstance(cell, str) and (text := cell.strip()).startswith("{"):
        try:
            try:
                cell = json.loads(text)
            except ValueError:
                cell = ast.literal_eval(_Literals().visit(ast.parse(text, mode="eval")))
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return {}
    return cell if isinstance(cell, dict) else {}


def find_keys(records: list[dict[str, Any]]) -> list[str]:
    """Return the commonest keys, in sorted order. A key of a single row is left out."""
    counts = Counter(key for record in records for key in record)
    return sorted(sort_by_count({key: n for key, n in counts.items() if n > 1})[:MAX_KEYS])


def tabulate_records(records: list[dict[str, Any]], keys: list[str]) -> pd.DataFrame:
    """Return a frame of objects with a row for each of `records` and a column for each key."""
    columns = {
        key: pd.Series([record.get(key) for record in records], dtype=object) for key in keys
    }
    return pd.DataFrame(columns)


def _flatten(record: dict[Any, Any]) -> dict[str, Any]:
    """Flatten nested dicts into one, joining their keys with dots."""
    flat, pending = {}, [("", record)]
    while pending:
        prefix, inner = pending.pop()
        for key, value in inner.items():
            if isinstance(value, dict):
                pending.append((f"{prefix}{key}.", value))
            else:
                flat[f"{prefix}{key}"] = value
    return flat


class _Literals(ast.NodeTransformer):
    """Rewrites what Python prints for values that have no literal: `nan` and `np.int64(3)`."""

    def visit_Name(self, node: ast.Name) -> ast.AST:
        """Replace `nan` and `NaT` with None."""
        return ast.Constant(None) if node.id in ("nan", "NaT") else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        """Replace a call of one argument, such as `np.float64(1)`, with that argument."""
        return self.visit(node.args[0]) if len(node.args) == 1 else node

    def visit_Attribute(self, node: ast.Attribute) -> ast.AST:
        """Replace `np.True_` and `np.False_` with Python's booleans."""
        return ast.Constant(node.attr == "True_") if node.attr in ("True_", "False_") else node
