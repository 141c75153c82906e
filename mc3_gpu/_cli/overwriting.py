"""Decides whether a command may replace a file: never an input, and freely its own output."""

from __future__ import annotations

import csv
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from mc3_gpu._after_fit.saving.archive import peek
from mc3_gpu._cli.names import folded
from mc3_gpu._tables.spelling import is_number, parse_number
from mc3_gpu._utils.atomic import check_writable, is_stream

HEAD_BYTES = 100_000
KINDS = {"MC3-R": "ensemble", "MC3-S": "ensemble"}

IsEarlier = Callable[[Path], bool]
"""Whether an existing file is an earlier output of the same kind."""


def check_output(
    path: Path, others: Iterable[Path | None], force: bool, is_earlier: IsEarlier
) -> None:
    """Refuse, before any long work, a path that cannot be written or whose file would be lost.

    `others` are the command's inputs and further outputs.
    """
    if any(other is not None and _is_same(path, other) for other in others):
        raise ValueError(f"{path} is named twice, and would be overwritten. Name another file.")
    check_writable(path)
    if force or is_stream(path) or not path.exists() or not path.stat().st_size:
        return
    if not is_earlier(path):
        raise ValueError(
            f"{path} exists, and is no earlier output of the same kind. Name another file, or add "
            "--force to replace it."
        )


def is_model(kind: str, target: str | None) -> IsEarlier:
    """Match a saved model of this `kind` or variant that predicts `target`."""

    def matches(path: Path) -> bool:
        if (fields := peek(path)) is None:
            return False
        notes = fields.get("notes") or dict(fields["attributes"]["dict"]).get("_notes", {})
        own = dict(notes.get("dict", [])).get("target")
        same_kind = KINDS.get(fields["variant"], fields["variant"]) == KINDS.get(kind, kind)
        return same_kind and folded(own or "") == folded(target or "")

    return matches


def is_table_of(columns: Collection[str | None]) -> IsEarlier:
    """Match a CSV file that has no other columns than these."""
    return lambda path: bool(header := _read_rows(path)[0]) and set(header) <= set(columns)


def is_predictions(
    columns: Collection[str | None], labels: list[str], features: Collection[str]
) -> IsEarlier:
    """Match a CSV file of these `columns`, or of an id and answers under a sample's names."""

    def is_answer(cell: str) -> bool:
        return cell in labels or ("." in cell and is_number(cell) and 0 <= parse_number(cell) <= 1)

    def matches(path: Path) -> bool:
        header, *rows = _read_rows(path)
        others = [k for k, name in enumerate(header) if name not in columns]
        if not header or any(header[k] in features for k in others):
            return False
        answers = [row[k] for row in rows[:-1] for k in range(1, len(row))]
        return not others or (bool(answers) and all(map(is_answer, answers)))

    return matches


def is_oof_table(target: str) -> IsEarlier:
    """Match what `--oof` writes: an id, the target, each class's probability and the fold."""

    def matches(path: Path) -> bool:
        header = [folded(name) for name in _read_rows(path)[0]]
        if folded(target) not in header[:2] or header[-1] not in ("fold", "mc3fold"):
            return False
        between = header[header.index(folded(target)) + 1 : -1]
        return bool(between) and all(name.startswith(folded(target)) for name in between)

    return matches


def is_report(path: Path) -> bool:
    head = _read_head(path)
    return b"<title>Model report" in head and b"mc3_gpu" in head


def is_onnx(path: Path) -> bool:
    """A graph names its producer in its second field."""
    return _read_head(path)[2:].startswith(b"\x12\x07mc3_gpu")


def _is_same(one: Path, other: Path) -> bool:
    both_exist = one.exists() and other.exists()
    return one.samefile(other) if both_exist else one.resolve() == other.resolve()


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _read_rows(path: Path) -> list[list[str]]:
    """Return the first rows of a CSV file, without escapes. The last may be cut short."""
    lines = _read_head(path).decode("utf-8-sig", "replace").splitlines()
    return [[cell.removeprefix("'") for cell in row] for row in csv.reader(lines)] or [[]]
