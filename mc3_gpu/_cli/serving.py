"""Opens a saved model, and reads a file as that model expects it."""

from __future__ import annotations

import argparse
import warnings
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu import load
from mc3_gpu._classifier.table_classifier import TableClassifier
from mc3_gpu._cli.arguments import DECIMAL_MARKS
from mc3_gpu._cli.files import open_table
from mc3_gpu._cli.files.columns import Columns, as_frame, as_numbers, verbatim, with_points
from mc3_gpu._cli.files.layout import Hints, Row
from mc3_gpu._cli.names import find_name, listed
from mc3_gpu._cli.target import labelled_rows
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.dates import Date
from mc3_gpu._tables.numeric import Number
from mc3_gpu._tables.spelling import as_text, category_key
from mc3_gpu._tables.words import Category


def open_model(args: argparse.Namespace) -> Any:
    try:
        clf = load(args.model, device=args.device, trusted=args.trust)
    except ValueError as error:
        raise ValueError(str(error).replace("load it with trusted=True", "add --trust")) from error
    if not isinstance(clf, TableClassifier):
        raise ValueError(
            f"{args.model} holds a {type(clf).__name__}, which only Python can use. Open it with "
            "mc3_gpu.load."
        )
    if args.n_jobs is not None and hasattr(clf, "n_jobs"):
        clf.n_jobs = args.n_jobs
    return clf


def read_for(
    clf: Any, args: argparse.Namespace, labelled: bool = False
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """The whole of `args.data` as `clf` takes it, indexed by the id column if it has that.

    With `labelled`, also each row's class. Rows without one are left out.
    """
    data = Data(clf, args)
    copied = {"id": data.source(data.id)} if data.id and data.id in data.file.names else {}
    if labelled:
        copied["target"] = data.source(data.target)
    batches = list(data.batches(copied.values()))
    X, given = (pd.concat(parts, ignore_index=True) for parts in zip(*batches, strict=True))
    if "id" in copied:
        X.index = given[copied["id"]]
    if not labelled:
        return X, None
    known = labelled_rows(given[copied["target"]])
    texts = given[copied["target"]][known]
    codes = {category_key(text): k for k, text in enumerate(data.labels)}
    codes |= {text: k for k, text in enumerate(data.labels)}
    found = [codes.get(text, codes.get(category_key(text), -1)) for text in texts]
    if -1 in found:
        raise ValueError(
            f"{args.data} has the label {texts.iloc[found.index(-1)][:40]!r}, and the model knows "
            f"only {listed(data.labels)}. Remove those rows."
        )
    return X[known], clf.classes_[found]


class Data:
    """The file `args.data`, matched to the columns that `clf` was trained on."""

    def __init__(self, clf: Any, args: argparse.Namespace) -> None:
        self._encoder: TableEncoder = clf._encoder
        notes = clf._notes  # a model that was saved from Python has none
        self.target: str = vars(args).get("target") or notes.get("target", "prediction")
        self.id: str | None = notes.get("id")
        self.labels: list[str] = notes.get("labels") or list(map(str, clf.classes_.tolist()))
        features = self._encoder.feature_names_in
        self._known = {*(features or []), *filter(None, [self.id, self.target])}

        chosen = DECIMAL_MARKS.get(args.decimal)
        has_commas = any(number.decimal == "," for number in self._encoder.bare_numbers)
        trained = notes.get("decimal") or ("," if has_commas else None)
        hints = Hints(self._known, args.encoding, chosen, trained, notes.get("separator"))
        hints.is_data = None if features else self._is_data
        self.file = open_table(args.data, hints)
        mark = self.file.decimal or "."
        if chosen or (self.file.separator and mark != (notes.get("decimal") or ".")):
            self._encoder.expect_decimal(mark)
            notes["decimal"] = mark  # for a model that is made from this one
        self._present = set(self.file.names)
        self.sources = self._feature_sources()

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
        if isinstance(number := column.readings[0], Number):
            return as_numbers(cells, number.decimal)
        if self.file.decimal == "," and column.kind not in ("date", "tags", "list"):
            return with_points(cells)
        return cells

    def _feature_sources(self) -> dict[int, str]:
        """The file's name for each column in use, by its position in training."""
        encoder = self._encoder
        if (names := encoder.feature_names_in) is not None:
            sources = {c.position: self.source(names[c.position]) for c in encoder.used}
            return sources or {0: self.file.names[0]}  # any column gives the number of rows
        features = [name for name in self.file.names if name != self.target]
        if len(features) != encoder.n_features_in:
            raise ValueError(
                f"The model was fitted on {encoder.n_features_in} columns without names, and "
                f"{self.file.path} has {len(features)}. Give the same columns in the same order."
            )
        return dict(enumerate(features))

    def _is_data(self, row: Row) -> bool:
        """Whether `row` holds a value that the model knows for its column."""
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
