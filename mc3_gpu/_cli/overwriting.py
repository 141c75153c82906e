"""Protects existing files: a command replaces its own earlier output, and never an input."""

from __future__ import annotations

import csv
from collections.abc import Callable, Collection, Iterable
from pathlib import Path

from mc3_gpu._after_fit.saving.archive import peek
from mc3_gpu._cli.names import normalize_name
from mc3_gpu._tables.spelling import is_number, parse_number
from mc3_gpu._utils.atomic import check_writable, is_stream

HEAD_BYTES = 100_000
KINDS = dict.fromkeys(["MC3-R", "MC3-S", "MC3 regressor"], "ensemble")
KINDS["distilled_regressor"] = "distilled"

OutputMatcher = Callable[[Path], bool]
"""Tells whether an existing file is an earlier output of the same kind."""


def check_output(
    path: Path, others: Iterable[Path | None], force: bool, is_earlier_output: OutputMatcher
) -> None:
    """Raise, before any long work, if `path` is unwritable or holds a file that would be lost.

    `others` are the command's inputs and further outputs.
    """
    if any(other is not None and _is_same_file(path, other) for other in others):
        raise ValueError(f"{path} is named twice, and would be overwritten. Name another file.")
    check_writable(path)
    if force or is_stream(path) or not path.exists() or not path.stat().st_size:
        return
    if not is_earlier_output(path):
        raise ValueError(
            f"{path} exists, and is no earlier output of the same kind. Name another file, or add "
            "--force to replace it."
        )


def model_matcher(kind: str, target: str | None) -> OutputMatcher:
    """Return a test for a saved model of this `kind` or variant that predicts `target`."""

    def matches(path: Path) -> bool:
        if (fields := peek(path)) is None:
            return False
        notes = fields.get("notes") or dict(fields["attributes"]["dict"]).get("_notes", {})
        own = dict(notes.get("dict", [])).get("target")
        same_kind = KINDS.get(fields["variant"], fields["variant"]) == KINDS.get(kind, kind)
        return same_kind and normalize_name(own or "") == normalize_name(target or "")

    return matches


def table_matcher(columns: Collection[str | None]) -> OutputMatcher:
    """Return a test for a CSV file whose header has no other names than `columns`."""
    return lambda path: bool(header := _read_rows(path)[0]) and set(header) <= set(columns)


def predictions_matcher(
    columns: Collection[str | None], labels: list[str], features: Collection[str]
) -> OutputMatcher:
    """Return a test for a CSV file of these `columns`, or of an id and predictions.

    The latter covers a sample submission's names. A file with any of `features` never matches.
    """

    def is_prediction(cell: str) -> bool:
        return cell in labels or ("." in cell and is_number(cell) and 0 <= parse_number(cell) <= 1)

    def matches(path: Path) -> bool:
        header, *rows = _read_rows(path)
        others = [k for k, name in enumerate(header) if name not in columns]
        if not header or any(header[k] in features for k in others):
            return False
        cells = [row[k] for row in rows[:-1] for k in range(1, len(row))]
        return not others or (bool(cells) and all(map(is_prediction, cells)))

    return matches


def oof_matcher(target: str) -> OutputMatcher:
    """Return a test for an `--oof` file: an id, the target, its predictions and the fold."""

    def matches(path: Path) -> bool:
        header = [normalize_name(name) for name in _read_rows(path)[0]]
        if normalize_name(target) not in header[:2] or header[-1] not in ("fold", "mc3fold"):
            return False
        between = header[header.index(normalize_name(target)) + 1 : -1]
        return bool(between) and all(name.startswith(normalize_name(target)) for name in between)

    return matches


def is_report(path: Path) -> bool:
    """Return whether the file begins like an HTML report that mc3_gpu wrote."""
    head = _read_head(path)
    return b"<title>Model report" in head and b"mc3_gpu" in head


def is_onnx(path: Path) -> bool:
    """Return whether this package wrote the ONNX file, whose second field names its producer."""
    return _read_head(path)[2:].startswith(b"\x12\x07mc3_gpu")


def _is_same_file(one: Path, other: Path) -> bool:
    both_exist = one.exists() and other.exists()
    return one.samefile(other) if both_exist else one.resolve() == other.resolve()


def _read_head(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(HEAD_BYTES)


def _read_rows(path: Path) -> list[list[str]]:
    """Return the first rows of a CSV file, without escapes. The last may be cut short."""
    lines = _read_head(path).decode("utf-8-sig", "replace").splitlines()
    return [[cell.removeprefix("'") for cell in row] for row in csv.reader(lines)] or [[]]
