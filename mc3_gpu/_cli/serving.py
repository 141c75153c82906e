"""Opens a saved model, and reads a file as that model expects it."""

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
from mc3_gpu._cli.files.columns import Columns, as_frame, as_numbers, verbatim, with_points
from mc3_gpu._cli.files.table import Row
from mc3_gpu._cli.names import find_name, listed
from mc3_gpu._cli.target import find_missing_labels, report_unlabelled
from mc3_gpu._estimators.table_classifier import TableClassifier
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.dates import EITHER_ORDER, Date, day_first_leads
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.spelling import as_text, category_key
from mc3_gpu._tables.words import Category

LISTS = ("tags", "list", "vector")

ROWS_OF_EACH_CLASS = 10
AS_WRITTEN = " (as written)"

Labelled = tuple[pd.DataFrame, np.ndarray]


def open_model(args: argparse.Namespace, any_kind: bool = False) -> Any:
    try:
        clf = load(args.model, device=args.device, trusted=args.trust)
    except ValueError as error:
        raise ValueError(str(error).replace("load it with trusted=True", "add --trust")) from error
    if not (any_kind or isinstance(clf, TableClassifier)):
        raise ValueError(
            f"{args.model} holds a {type(clf).__name__}, which only Python and mc3 predict can "
            "use. Open it with mc3_gpu.load."
        )
    if args.n_jobs is not None and hasattr(clf, "n_jobs"):
        clf.n_jobs = args.n_jobs
    return clf


class Data:
    """The file `args.data`, matched to the columns that `clf` was trained on."""

    def __init__(self, clf: Any, args: argparse.Namespace) -> None:
        self._encoder: TableEncoder = clf._encoder
        notes = clf._notes  # a model that was saved from Python has none
        self.target: str = vars(args).get("target") or notes.get("target", "prediction")
        self.id: str | None = notes.get("id")
        self.labels: list[str] = notes.get("labels") or list(map(str, clf.classes_.tolist()))
        features = self._encoder.feature_names_in
        self._numbered = self._encoder.other_names or []
        self._known = {*(features or self._numbered), *filter(None, [self.id, self.target])}

        chosen = DECIMAL_MARKS.get(args.decimal)
        has_commas = any(number.decimal == "," for number in self._encoder.unitless_parsers)
        trained = notes.get("decimal") or ("," if has_commas else None)
        hints = Hints(self._known, args.encoding, chosen, args.header_rows, args.footer_rows)
        hints.trained_decimal, hints.trained_separator = trained, notes.get("separator")
        used = self._encoder.used
        firsts = (column.readings[0] for column in used)
        hints.categories = {v for r in firsts if isinstance(r, Category) for v in r.values}
        hints.lists = {features[c.position] for c in used if features and c.kind in LISTS}
        hints.is_data = None if features else self._is_data
        self.file = open_table(args.data, hints)
        mark = self.file.decimal or "."
        if chosen or (self.file.is_text and mark != (notes.get("decimal") or ".")):
            self._encoder.set_decimal_mark(mark)
            notes["decimal"] = mark  # for a model that is made from this one
        self._present = set(self.file.names)
        self.sources = self._feature_sources()
        self._ordered: set[int] = set()
        self._by_position = vars(args).get("command") == "predict"

    def source(self, name: str) -> str:
        """The file's name for a column of training. Another column of training is never taken."""
        if name in self._present:
            return name
        others = [other for other in self.file.names if other not in self._known]
        return find_name(name, others, self.file.path)

    def batches(self, copied: Collection[str]) -> Iterator[tuple[pd.DataFrame, pd.DataFrame]]:
        """For each batch of rows: its features, and the columns `copied` as they are written."""
        encoder = self._encoder
        more_cells = len(self.labels) + len(encoder.categories) - len(encoder.used)
        for columns in self.file.batches({*self.sources.values(), *copied}, more_cells):
            X = self._features(columns)
            yield X, pd.DataFrame({name: verbatim(columns[name]) for name in copied}, X.index)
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

    def _features(self, columns: Columns) -> pd.DataFrame:
        used = {column.position: column for column in self._encoder.used}
        read = {
            str(position): self._as_planned(columns[name], used.get(position))
            for position, name in self.sources.items()
        }
        names = self._encoder.feature_names_in or range(self._encoder.n_features_in)
        return as_frame(read).set_axis([names[position] for position in self.sources], axis=1)

    def _as_planned(self, cells: Any, column: Column | None) -> Any:
        if column is None:
            return cells
        if isinstance(reading := column.readings[0], Number):
            return as_numbers(cells, reading.decimal)
        if isinstance(reading, Date):
            self._order_dates(cells, column.position, reading)
        if self.file.decimal == "," and column.kind not in ("date", *LISTS):
            return with_points(cells)
        return cells

    def _order_dates(self, cells: Any, position: int, date: Date) -> None:
        """Any batch may prove the order of day and month, and that holds for all of them."""
        if position in self._ordered or not _in_either_order(cells):
            return
        self._ordered.add(position)
        name = self.sources[position]
        for batch in self.file.batches([name]):
            texts = _in_either_order(batch[name])
            if leads := {mark: n for mark, n in day_first_leads(texts).items() if n}:
                date.parse(texts, repr(name))  # for its warning, if training had another order
                date.day_first, date.marks = sum(leads.values()) > 0, "".join(leads)
                return

    def _feature_sources(self) -> dict[int, str]:
        """The file's name for each column in use, by its position in training."""
        encoder = self._encoder
        if (names := encoder.feature_names_in) is not None:
            sources = {c.position: self.source(names[c.position]) for c in encoder.used}
            return sources or {0: self.file.names[0]}  # any column gives the number of rows
        if self._numbered and self._present.issuperset(self._numbered):
            return dict(enumerate(self._numbered))
        features = [name for name in self.file.names if name != self.target]
        if len(features) != encoder.n_features_in:
            raise ValueError(
                f"The model was fitted on {encoder.n_features_in} columns without names, and "
                f"{self.file.path} has {len(features)}. Give the same columns in the same order."
            )
        return dict(enumerate(features))

    def _is_data(self, row: Row) -> bool:
        """Whether `row` holds a value that the model knows for its column."""
        if self._numbered and set(row).issuperset(self._numbered):
            return False
        if any(row == [str(first + i) for i in range(len(row))] for first in (0, 1)):
            warnings.warn(f"The line {','.join(row[:3])}... is read as the header.", stacklevel=2)
            return False
        for column in self._encoder.used:
            text = as_text(row[column.position]) if column.position < len(row) else None
            reading = column.readings[0]
            if isinstance(reading, Number | Date) and not np.isnan(reading.parse([text])[0]):
                return True
            if isinstance(reading, Category) and category_key(text or "") in reading.values:
                return True
        return False


def _in_either_order(cells: Any) -> list[str]:
    """The distinct texts among `cells` with a date that starts with its day or its month."""
    if pa.types.is_temporal(cells.type) or pa.types.is_nested(cells.type):
        return []
    texts = cells.cast(pa.large_string())
    return texts.filter(pc.match_substring_regex(texts, EITHER_ORDER.pattern)).unique().to_pylist()


def sample(
    batches: Iterable[Labelled], least_rows: int, most_bytes: int = 0, seed: int = 0
) -> Labelled:
    """All rows of a small file. Of a large one, those that drew the lowest random numbers: as many
    as fit into `most_bytes`, at least `least_rows`, and a few of each class."""
    rng = np.random.default_rng(seed)
    X, classes, draws = pd.DataFrame(), np.zeros(0, int), np.zeros(0)
    n_bytes = n_rows = 0
    for more, labels in batches:
        n_bytes, n_rows = n_bytes + more.memory_usage(deep=True).sum(), n_rows + len(more)
        X = pd.concat([X, more]) if len(X) else more
        classes, draws = np.append(classes, labels), np.append(draws, rng.random(len(more)))
        if len(X) > (size := max(least_rows, most_bytes * n_rows // n_bytes)):
            kept = draws < np.partition(draws, size)[size]
            kept |= pd.Series(draws).groupby(classes).rank().to_numpy() <= ROWS_OF_EACH_CLASS
            X, classes, draws = X[kept], classes[kept], draws[kept]
    return X, classes


def labelled(data: Data, copied: Collection[str] = ()) -> Iterator[Labelled]:
    """In batches, the rows that have a label, and its position among the classes.

    The index counts the file's rows from 1. The columns `copied` join the features, as they are
    written, with `AS_WRITTEN` after their names.
    """
    target, counts = data.source(data.target), Counter[str]()
    codes = {category_key(text): k for k, text in enumerate(data.labels)}
    codes |= {text: k for k, text in enumerate(data.labels)}
    for X, given in data.batches({target, *copied}):
        X = X.join(given[list(copied)].add_suffix(AS_WRITTEN)) if copied else X
        X = X.set_axis(np.arange(len(X)) + counts.total() + 1)
        counts.update(given[target].value_counts(sort=False).to_dict())
        known = ~given[target].isin(find_missing_labels(set(given[target]), data.labels)).to_numpy()
        places, texts = pd.factorize(given[target][known])
        found = [codes.get(text, codes.get(category_key(text), -1)) for text in texts]
        if -1 in found:
            raise ValueError(
                f"{data.file.path} has the label {texts[found.index(-1)][:40]!r}, and the model "
                f"knows only {listed(data.labels)}. Remove those rows."
            )
        if found:
            yield X[known], np.array(found)[places]
    report_unlabelled(counts, target, data.labels)
