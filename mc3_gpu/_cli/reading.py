"""Reads a table file for training: its features, and its target, id, weight and fold columns."""

from __future__ import annotations

import argparse
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import PredefinedSplit

from mc3_gpu._cli.arguments import DECIMAL_MARKS
from mc3_gpu._cli.files import Hints, TableFile, open_table
from mc3_gpu._cli.files.columns import as_frame, as_strings, parse_text_column
from mc3_gpu._cli.names import find_name, find_names
from mc3_gpu._cli.target import check_labels
from mc3_gpu._cli.task import infer_task
from mc3_gpu._estimators.base import TableModel
from mc3_gpu._estimators.time_order import read_timeline
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.dates import SERIAL_OF_1970, SERIALS
from mc3_gpu._tables.spelling import MISSING_TEXTS, as_text, parse_numbers
from mc3_gpu._utils.warn import warn_user

_DATE_NAME = re.compile(r"(?<![A-Za-z])(?i:date)|Date")


@dataclass
class TrainingData:
    """A table file in memory: the features `X`, and the columns that options have named.

    `roles` maps an option, such as "target", to its column's name in the file. `raw` holds those
    columns as text, exactly as written. Of them, only the time is also in `X`. `target_order` lists
    the labels of an ordered categorical target, and is otherwise empty. `task` is the
    value of --task, given or inferred.
    """

    file: TableFile
    roles: dict[str, str]
    X: pd.DataFrame
    raw: pd.DataFrame
    target_order: Sequence[str]
    task: str

    @classmethod
    def load(cls, path: Path, args: argparse.Namespace, options: Sequence[str]) -> TrainingData:
        """Read `path`. `options` are the attributes of `args` that may name a column.

        Raises ValueError if the target has a second role, or no feature is left. Warns of dates
        stored as numbers.
        """
        asked = {role: name for role in options if (name := vars(args)[role]) is not None}
        decimal = DECIMAL_MARKS.get(args.decimal)
        hints = Hints(asked.values(), args.encoding, decimal, args.header_rows, args.footer_rows)
        file = open_table(path, hints)
        roles = {role: find_name(name, file.names, path) for role, name in asked.items()}
        dropped = find_names(args.drop, file.names, path)
        categorical = find_names(args.categorical, file.names, path)
        if [*roles.values(), *dropped].count(roles.get("target", "")) > 1:
            others = ", ".join(f"--{role}" for role in options if role != "target")
            raise ValueError(f"The target {roles['target']!r} cannot also be {others} or --drop.")
        columns = file.read(dropped.difference(roles.values()))
        raw = pd.DataFrame({name: as_strings(columns[name]) for name in roles.values()})
        order, task = [], ""
        if (target := roles.get("target")) is not None:
            order = _read_category_order(columns[target])
            declared = "classification" if order or target in categorical else None
            task = args.task or declared or infer_task(raw[target], file)
            if task == "classification" and target not in categorical:
                check_labels(raw[target], file.is_text)
        for name in [*(name for role, name in roles.items() if role != "time"), *dropped]:
            columns.pop(name, None)
        if not columns:
            raise ValueError(f"{path} has no feature columns. Check its separator and header.")
        if file.is_text:
            for name, column in columns.items():
                columns[name] = parse_text_column(column, file.decimal, name in categorical)
        X = as_frame(columns)
        for name in categorical.intersection(columns):
            X[name] = X[name].astype("category")
        _warn_of_serial_dates(X)
        return cls(file, roles, X, raw, order, task)

    def store_file_settings(self, model: Any, target: str, labels: list[str]) -> None:
        """Save the target, id, label spellings and number format in a fitted model's notes."""
        encoder, notes = get_encoder_and_notes(model)
        notes.update(target=target, id=self.roles.get("id"), labels=labels)
        if self.file.decimal:
            notes.update(decimal=self.file.decimal, separator=self.file.separator)
        if self.file.decimal == "," and encoder is not None:
            encoder.set_decimal_mark(",")

    def identify_rows(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the output columns that identify `rows`: their number from 1, and any id."""
        ids = {"id": self.raw[self.roles["id"]].to_numpy()[rows]} if "id" in self.roles else {}
        return {"row": rows + 1} | ids


def _read_category_order(column: Any) -> list[str]:
    """Return the categories of an ordered Arrow dictionary column as text, or else []."""
    is_ordered = getattr(column.type, "ordered", False)
    return list(as_strings(column.combine_chunks().dictionary)) if is_ordered else []


def parse_weights(texts: pd.Series, decimal: str | None) -> np.ndarray:
    """Parse a column of sample weights. Raise ValueError unless all are finite and from 0."""
    weights = parse_numbers(map(as_text, texts), decimal or ".")
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ValueError(
            f"The weight {texts.name!r} is {texts[bad].iloc[0][:40]!r} in row "
            f"{texts.index[bad][0] + 1}. Give every row a number from 0."
        )
    return weights


def _warn_of_serial_dates(X: pd.DataFrame) -> None:
    """Warn of numeric columns named like dates that seem to hold a spreadsheet's day counts."""
    for name in filter(_DATE_NAME.search, X.select_dtypes("number")):
        if SERIALS.stop > X[name].max() > X[name].min() > SERIAL_OF_1970:
            warn_user(
                f"Column {name!r} is read as numbers. If they are a spreadsheet's count of days, "
                "format them as dates, so that the month and the weekday can be used."
            )


def encode_groups(texts: pd.Series) -> np.ndarray:
    """Return an integer code for each row's group. Each missing value is a group of its own."""
    codes, distinct = pd.factorize(texts)
    missing = texts.isin(MISSING_TEXTS).to_numpy()
    codes[missing] = len(distinct) + np.arange(missing.sum())
    return codes


def groups_from_ids(texts: pd.Series) -> np.ndarray | None:
    """Return the ids as group codes, or None if they are all distinct or all the same."""
    codes = encode_groups(texts)
    return codes if 1 < len(np.unique(codes)) < len(codes) else None


def forward_folds(
    texts: pd.Series, decimal: str | None, horizon: str, count: int, groups: np.ndarray | None
) -> tuple[np.ndarray, list[tuple[np.ndarray, np.ndarray]]]:
    """Make `count` forward-chaining folds from `texts`, a time column that is not a feature.

    Returns the order that sorts the rows by time, and (train, test) positions in that order.
    """
    numbers = parse_numbers(map(as_text, texts), decimal or ".")
    table = (texts if np.isnan(numbers).any() else pd.Series(numbers, name=texts.name)).to_frame()
    timeline = read_timeline(table, TableEncoder.fit(table), texts.name, horizon)
    order = np.argsort(timeline.times, kind="stable")
    groups = None if groups is None else groups[order]
    return order, timeline.take(order).forward_splits(count, groups, seed=0)


def predefined_folds(texts: pd.Series, decimal: str | None) -> PredefinedSplit:
    """Make one fold of each value in `texts`. A missing value or -1 is never held out.

    Raises ValueError if the values are too few or too many for fold numbers.
    """
    codes, distinct = pd.factorize(texts, sort=True)
    never_held_out = distinct.isin(MISSING_TEXTS)
    numbers = parse_numbers(map(as_text, distinct), decimal or ".")
    if not np.isnan(
        numbers[~never_held_out]
    ).any():  # "1" and "1.0" are one fold, and 10 comes after 9
        never_held_out, distinct = never_held_out | (numbers == -1), numbers
    folds = np.full(len(distinct), -1)
    folds[~never_held_out] = pd.factorize(distinct[~never_held_out], sort=True)[0]
    count = folds.max() + 1
    if count == 0 or count + never_held_out.any() < 2 or count > max(2, len(texts) // 2):
        raise ValueError(
            f"--folds {texts.name!r} has {count:,} different values for {len(texts):,} rows. Name "
            "a column of a few fold numbers; for rows that belong together, use --groups."
        )
    return PredefinedSplit(folds[codes])


def get_encoder_and_notes(model: Any) -> tuple[TableEncoder | None, dict[str, Any]]:
    """Return the table encoder and the notes of any fitted model, which may have neither."""
    if isinstance(model, TableModel):
        return model._state.encoder, model._state.notes
    return getattr(model, "_encoder", None), getattr(model, "_notes", {})
