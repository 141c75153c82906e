"""Opens a saved model, and streams or samples a table file in the form that the model expects."""

from __future__ import annotations

import argparse
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from mc3_gpu import load
from mc3_gpu._cli.arguments import DECIMAL_MARKS
from mc3_gpu._cli.files import Hints, open_table
from mc3_gpu._cli.files.columns import (
    Columns,
    as_frame,
    as_strings,
    convert_decimal_commas,
    try_cast_to_float,
)
from mc3_gpu._cli.files.table import Row
from mc3_gpu._cli.names import find_name, format_names
from mc3_gpu._cli.target import find_missing_labels, report_unlabelled
from mc3_gpu._cli.task import parse_target_numbers, report_missing_numbers
from mc3_gpu._estimators.base import TableModel
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.dates import DAY_MONTH_DATE, Date, count_day_first_votes
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.spelling import as_text, category_key
from mc3_gpu._tables.words import Category

LIST_KINDS = ("tags", "list", "vector")

ROWS_OF_EACH_CLASS = 10
RAW_SUFFIX = " (as written)"

LabelledRows = tuple[pd.DataFrame, np.ndarray]


def open_model(args: argparse.Namespace, any_kind: bool = False) -> Any:
    """Load `args.model`. Unless `any_kind`, it must be an ensemble or a distilled model.

    Raises ValueError for another kind, or for pickled parts without `--trust`.
    """
    try:
        clf = load(args.model, device=args.device, trusted=args.trust)
    except ValueError as error:
        raise ValueError(str(error).replace("load it with trusted=True", "add --trust")) from error
    if not (any_kind or isinstance(clf, TableModel)):
        raise ValueError(
            f"{args.model} holds a {type(clf).__name__}, which only Python and mc3 predict can "
            "use. Open it with mc3_gpu.load."
        )
    if args.n_jobs is not None and hasattr(clf, "n_jobs"):
        clf.n_jobs = args.n_jobs
    if hasattr(clf, "leaderboard"):
        clf.verbose = "auto"  # whatever the program that fitted it had chosen
    return clf


class ModelInput:
    """The file `args.data`, matched to the columns that `clf` was trained on.

    `sources` maps each used column's position in training to its name in the file. `labels` spells
    the classes, and is empty for a numeric target.
    """

    def __init__(self, clf: Any, args: argparse.Namespace) -> None:
        self._encoder: TableEncoder = clf._state.encoder
        notes = clf._state.notes  # a model that was saved from Python has none
        self.target: str = vars(args).get("target") or notes.get("target", "prediction")
        self.id: str | None = notes.get("id")
        self._classes: np.ndarray = clf._state.classes
        self.labels: list[str] = notes.get("labels") or list(map(str, self._classes.tolist()))
        features = self._encoder.feature_names_in
        self._non_string_names = self._encoder.other_names or []
        self._training_names = {
            *(features or self._non_string_names),
            *filter(None, [self.id, self.target]),
        }

        chosen = DECIMAL_MARKS.get(args.decimal)
        has_commas = any(number.decimal == "," for number in self._encoder.unitless_parsers)
        trained = notes.get("decimal") or ("," if has_commas else None)
        hints = Hints(
            self._training_names, args.encoding, chosen, args.header_rows, args.footer_rows
        )
        hints.trained_decimal, hints.trained_separator = trained, notes.get("separator")
        used = self._encoder.used
        firsts = (column.readings[0] for column in used)
        hints.categories = {v for r in firsts if isinstance(r, Category) for v in r.values}
        hints.lists = {features[c.position] for c in used if features and c.kind in LIST_KINDS}
        hints.is_data = None if features else self._is_data
        self.file = open_table(args.data, hints)
        mark = self.file.decimal or "."
        if chosen or (self.file.is_text and mark != (notes.get("decimal") or ".")):
            self._encoder.set_decimal_mark(mark)
            notes["decimal"] = mark  # for a model that is made from this one
        self._file_names = set(self.file.names)
        self.sources = self._match_features()
        self._settled_dates: set[int] = set()
        self._by_position = vars(args).get("command") == "predict"

    def source(self, name: str) -> str:
        """Return the file's name for the training column `name`, never another training column."""
        if name in self._file_names:
            return name
        others = [other for other in self.file.names if other not in self._training_names]
        return find_name(name, others, self.file.path)

    def decode_target(self, values: np.ndarray) -> np.ndarray:
        """Convert the class indices or numbers from `read_labelled_batches` to the model's `y`."""
        return self._classes[values] if self.labels else values

    def batches(self, copied: Collection[str]) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """Yield each batch's features, and its columns `copied` as text, exactly as written."""
        encoder = self._encoder
        extra_cells = len(self.labels) + len(encoder.categories) - len(encoder.used)
        for columns in self.file.batches({*self.sources.values(), *copied}, extra_cells):
            X = self._build_features(columns)
            yield X, pd.DataFrame({name: as_strings(columns[name]) for name in copied}, X.index)
        self._check_empty_rows()

    def _check_empty_rows(self) -> None:
        """Refuse an empty row that may be a sample: skipping it would shift later predictions.

        It cannot be one if the file has an id, or any other column besides the features.
        """
        n_ids = sum(column.kind == "identifier" for column in self._encoder.columns)
        only_features = len(self.file.names) <= self._encoder.n_features_in - n_ids
        if self._by_position and self.file.empty_line and only_features and not self.id:
            raise ValueError(
                f"{self.file.path}, line {self.file.empty_line}: the row is empty, and may or may "
                "not need a prediction. Delete it, or write NA in one of its cells."
            )

    def _build_features(self, columns: Columns) -> pd.DataFrame:
        """Return a batch of the file's `columns` as a frame with the names of training."""
        used = {column.position: column for column in self._encoder.used}
        read = {
            str(position): self._convert_column(columns[name], used.get(position))
            for position, name in self.sources.items()
        }
        names = self._encoder.feature_names_in or range(self._encoder.n_features_in)
        return as_frame(read).set_axis([names[position] for position in self.sources], axis=1)

    def _convert_column(self, cells: Any, column: Column | None) -> Any:
        """Convert Arrow `cells` for the fitted `column`: numbers, decimal commas and date order."""
        if column is None:
            return cells
        if isinstance(parser := column.readings[0], Number):
            return try_cast_to_float(cells, parser.decimal)
        if isinstance(parser, Date):
            self._settle_date_order(cells, column.position, parser)
        if self.file.decimal == "," and column.kind not in ("date", *LIST_KINDS):
            return convert_decimal_commas(cells)
        return cells

    def _settle_date_order(self, cells: Any, position: int, date: Date) -> None:
        """Set `date` to day first or month first, from the first batch that proves either."""
        if position in self._settled_dates or not _find_day_month_dates(cells):
            return
        self._settled_dates.add(position)
        name = self.sources[position]
        for batch in self.file.batches([name]):
            texts = _find_day_month_dates(batch[name])
            if leads := {mark: n for mark, n in count_day_first_votes(texts).items() if n}:
                date.parse(texts, repr(name))  # for its warning, if training had another order
                date.day_first, date.marks = sum(leads.values()) > 0, "".join(leads)
                return

    def _match_features(self) -> dict[int, str]:
        """Return the file's name for each column in use, by its position in training."""
        encoder = self._encoder
        if (names := encoder.feature_names_in) is not None:
            sources = {c.position: self.source(names[c.position]) for c in encoder.used}
            return sources or {0: self.file.names[0]}  # any column gives the number of rows
        if self._non_string_names and self._file_names.issuperset(self._non_string_names):
            return dict(enumerate(self._non_string_names))
        features = [name for name in self.file.names if name != self.target]
        if len(features) != encoder.n_features_in:
            raise ValueError(
                f"The model was fitted on {encoder.n_features_in} columns without names, and "
                f"{self.file.path} has {len(features)}. Give the same columns in the same order."
            )
        return dict(enumerate(features))

    def _is_data(self, row: Row) -> bool:
        """Return whether `row` is data rather than a header: a cell is valid for its column."""
        if self._non_string_names and set(row).issuperset(self._non_string_names):
            return False
        if any(row == [str(first + i) for i in range(len(row))] for first in (0, 1)):
            warnings.warn(f"The line {','.join(row[:3])}... is read as the header.", stacklevel=2)
            return False
        for column in self._encoder.used:
            text = as_text(row[column.position]) if column.position < len(row) else None
            parser = column.readings[0]
            if isinstance(parser, Number | Date) and not np.isnan(parser.parse([text])[0]):
                return True
            if isinstance(parser, Category) and category_key(text or "") in parser.values:
                return True
        return False


def _find_day_month_dates(cells: Any) -> list[str]:
    """Return the distinct texts in `cells` with a date that starts with its day or month."""
    if pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
        return []
    texts = cells.cast(pa.large_string())
    return (
        texts.filter(pc.match_substring_regex(texts, DAY_MONTH_DATE.pattern)).unique().to_pylist()
    )


def sample_rows(
    batches: Iterable[LabelledRows], min_rows: int, max_bytes: int = 0, seed: int = 0
) -> LabelledRows:
    """Draw a uniform sample of (features, class indices or numbers) from `batches`, in one pass.

    It has as many rows as fit into `max_bytes`, at least `min_rows`, and a few of each class.
    """
    rng = np.random.default_rng(seed)
    X, classes, draws = pd.DataFrame(), np.zeros(0, int), np.zeros(0)
    n_bytes = n_rows = 0
    for more, labels in batches:
        n_bytes, n_rows = n_bytes + more.memory_usage(deep=True).sum(), n_rows + len(more)
        X = pd.concat([X, more]) if len(X) else more
        classes, draws = np.append(classes, labels), np.append(draws, rng.random(len(more)))
        if len(X) > (size := max(min_rows, max_bytes * n_rows // n_bytes)):
            kept = draws < np.partition(draws, size)[size]
            if classes.dtype.kind == "i":
                kept |= pd.Series(draws).groupby(classes).rank().to_numpy() <= ROWS_OF_EACH_CLASS
            X, classes, draws = X[kept], classes[kept], draws[kept]
    return X, classes


def sample_features(
    data: ModelInput, min_rows: int, max_bytes: int = 0, seed: int = 0
) -> pd.DataFrame:
    """Sample the features of `data` as `sample_rows` does, without reading any labels."""
    batches = ((X, np.zeros(len(X), int)) for X, _ in data.batches([]))
    return sample_rows(batches, min_rows, max_bytes, seed)[0]


def require_target_name(clf: Any, args: argparse.Namespace) -> None:
    """Raise unless --target or the model's notes name the column of true values."""
    if not (args.target or clf._state.notes.get("target")):
        raise ValueError("The model was saved from Python. Name the true values with --target.")


def read_labelled_batches(data: ModelInput, copied: Collection[str] = ()) -> Iterator[LabelledRows]:
    """Yield the labelled rows of each batch, as (features, class indices or numbers).

    The index counts the file's rows from 1. The columns `copied` are added to the features as text,
    with `RAW_SUFFIX` after their names.
    """
    target = data.source(data.target)

    def read_batches() -> Iterator[tuple[pd.DataFrame, pd.Series]]:
        start = 0
        for X, raw in data.batches({target, *copied}):
            X = X.join(raw[list(copied)].add_suffix(RAW_SUFFIX)) if copied else X
            rows, start = np.arange(start, start + len(X)), start + len(X)
            yield X.set_axis(rows + 1), raw[target].set_axis(rows)

    return (_match_classes if data.labels else _parse_numbers)(read_batches(), data, target)


def _parse_numbers(
    batches: Iterable[tuple[pd.DataFrame, pd.Series]], data: ModelInput, target: str
) -> Iterator[LabelledRows]:
    """Parse the target's texts in each batch as numbers, and drop the rows that have none."""
    n_missing = n_rows = 0
    for X, cells in batches:
        values = parse_target_numbers(cells, data.file)
        known = ~np.isnan(values)
        n_missing, n_rows = n_missing + int((~known).sum()), n_rows + len(X)
        if known.any():
            yield X[known], values[known]
    report_missing_numbers(n_missing, n_rows, target)


def _match_classes(
    batches: Iterable[tuple[pd.DataFrame, pd.Series]], data: ModelInput, target: str
) -> Iterator[LabelledRows]:
    """Convert the target's texts in each batch to class indices, and drop unlabelled rows.

    An unknown label raises ValueError.
    """
    counts = Counter[str]()
    codes = {category_key(text): k for k, text in enumerate(data.labels)}
    codes |= {text: k for k, text in enumerate(data.labels)}
    for X, cells in batches:
        counts.update(cells.value_counts(sort=False).to_dict())
        known = ~cells.isin(find_missing_labels(set(cells), data.labels)).to_numpy()
        positions, texts = pd.factorize(cells[known])
        found = [codes.get(text, codes.get(category_key(text), -1)) for text in texts]
        if -1 in found:
            raise ValueError(
                f"{data.file.path} has the label {texts[found.index(-1)][:40]!r}, and the model "
                f"knows only {format_names(data.labels)}. Remove those rows."
            )
        if found:
            yield X[known], np.array(found)[positions]
    report_unlabelled(counts, target, data.labels)
