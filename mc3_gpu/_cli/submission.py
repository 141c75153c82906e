"""The layout of a file of predictions: the default one, or that of a sample submission."""

from __future__ import annotations

import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._cli.files import Hints, open_table
from mc3_gpu._cli.files.columns import as_strings
from mc3_gpu._cli.names import find_name, format_names, match_name
from mc3_gpu._cli.output import format_exactly
from mc3_gpu._tables.spelling import category_key, parse_numbers

SEPARATORS = (", ", "; ", " ", ",", ";", "|")
CELLS_EXAMINED = 100


@dataclass
class Submission:
    """Says where each column in the output's `header` comes from.

    `copied` maps a column to its source in the data, `from_sample` to the sample submission's
    values, and `probabilities` to a class index. Any other column holds the predicted label, or the
    `n_ranked` likeliest labels joined by `separator`. Without `labels`, it holds a number.
    """

    labels: list[str]
    header: list[str]
    copied: dict[str, str] = field(default_factory=dict)
    from_sample: dict[str, np.ndarray] = field(default_factory=dict)
    probabilities: dict[str, int] = field(default_factory=dict)
    sample_rows: int | None = None
    n_ranked: int = 0
    separator: str = " "

    @property
    def needs_probabilities(self) -> bool:
        return bool(self.probabilities or self.n_ranked)

    def format_rows(self, chunk: pd.DataFrame, start: int, predictions: np.ndarray) -> pd.DataFrame:
        """Return the output rows for `chunk`, whose first row is row `start` of the data.

        `predictions` are probabilities (n, classes) if those are needed, and else class indices or
        predicted numbers.
        """
        columns = {name: chunk[source].to_numpy() for name, source in self.copied.items()}
        columns |= {name: predictions[:, k] for name, k in self.probabilities.items()}
        for name, values in self.from_sample.items():
            columns[name] = values[start : start + len(chunk)]
            if len(columns[name]) < len(chunk):
                self.check_length(start + len(chunk))
        labels = np.array(self.labels, dtype=object)
        predicted: Any = None
        if not self.labels:
            predicted = format_exactly(predictions)
        elif not self.needs_probabilities:
            predicted = labels[predictions]
        elif self.n_ranked:
            best = np.argsort(-predictions, axis=1, kind="stable")[:, : self.n_ranked]
            predicted = [self.separator.join(row) for row in labels[best]]
        return pd.DataFrame({name: columns.get(name, predicted) for name in self.header})

    def check_length(self, n_rows: int) -> None:
        """Warn if the sample does not have `n_rows` rows, or raise if its ids are being copied."""
        if self.sample_rows in (None, n_rows):
            return
        message = f"The sample submission has {self.sample_rows:,} rows, and the data does not."
        if self.from_sample:
            raise ValueError(
                f"{message} Add the column {format_names(list(self.from_sample))} to the data."
            )
        warnings.warn(f"{message} Check that it is the right file.", stacklevel=2)


def default_submission(
    labels: list[str], positive: int, target: str, copied: dict[str, str], proba: bool
) -> Submission:
    """Lay out the `copied` columns, then the label or, with `proba`, the probabilities."""
    if not proba:
        return Submission(labels, [*copied, target], copied)
    if len(labels) == 2:
        return Submission(labels, [*copied, target], copied, probabilities={target: positive})
    prefix = f"{target}_" if copied.keys() & labels else ""
    classes = {prefix + label: k for k, label in enumerate(labels)}
    return Submission(labels, [*copied, *classes], copied, probabilities=classes)


def submission_like(
    path: Path, labels: list[str], positive: int, target: str, data_names: list[str], proba: bool
) -> Submission:
    """Infer the layout from the sample submission at `path` and the data's column names.

    Raises ValueError if the sample's columns fit neither the data nor the predictions.
    """
    file = open_table(path, Hints([target, *data_names], decimal="."))
    sample = pd.DataFrame({name: as_strings(column) for name, column in file.read().items()})
    header = [name for name in sample if not name.startswith("Unnamed: ")]
    result = Submission(labels, header, sample_rows=len(sample))
    result.probabilities = _find_class_columns(header, labels) if labels else {}
    answer = None if result.probabilities else match_name(target, header) or header[-1]
    if header == [answer] and not match_name(target, header) and match_name(header[0], data_names):
        raise ValueError(
            f"{path} has only the column {answer!r}, which the data has too, and none for the "
            f"answers. Add a column named {target!r}."
        )
    for name in header:
        if name == answer or name in result.probabilities:
            continue
        if name == header[0] and match_name(name, data_names) is None and sample[name].is_unique:
            result.from_sample[name] = sample[
                name
            ].to_numpy()  # row numbers that only the sample has
        elif match_name(name, data_names) is None:
            classes = f"one of a full set of columns for the classes {format_names(labels)}"
            raise ValueError(
                f"The column {name!r} of {path} is neither in the data nor "
                f"{classes if labels else 'the target'}. Check that the sample is right."
            )
        else:
            result.copied[name] = find_name(name, data_names, "The data")
    if answer is None or not labels:
        return result
    if not proba and (ranking := _find_ranking(sample[answer], labels)):
        result.n_ranked, result.separator = ranking
    elif proba or _holds_probabilities(sample[answer], labels):
        if len(labels) > 2:
            raise ValueError(
                f"{path} has one column for the answer, which cannot hold the probabilities of "
                f"{len(labels)} classes. Leave out --like or --proba."
            )
        result.probabilities[answer] = positive
    return result


def _find_class_columns(header: list[str], labels: list[str]) -> dict[str, int]:
    """Map columns such as "B" or "Status_B" to class indices; {} unless every class has one."""
    first = labels[0].casefold()
    prefixes = [name[: -len(first)] for name in header if name.casefold().endswith(first)]
    for prefix in prefixes:
        columns = {match_name(prefix + label, header): k for k, label in enumerate(labels)}
        if None not in columns and len(columns) == len(labels):
            return {str(name): k for name, k in columns.items()}
    return {}


def _find_ranking(column: pd.Series, labels: list[str]) -> tuple[int, str] | None:
    """Return how many classes the sample's cells list, and what joins them, if that is several."""
    known = {label.casefold() for label in labels}
    cells = [c for c in column.unique()[:CELLS_EXAMINED] if c.casefold() not in known]
    if len(labels) < 3 or not cells:
        return None
    # A label may hold the separator itself, so the longest labels are tried first.
    names = "|".join(map(re.escape, sorted(known, key=len, reverse=True)))
    for separator in SEPARATORS:
        joint = re.escape(separator)
        item = re.compile(rf"(?:({names})|.+?)(?:{joint}|$)")
        found = [item.findall(cell.casefold()) for cell in cells]
        if any(any(items) for items in found) and (count := max(map(len, found))) > 1:
            return count, separator
    return None


def _holds_probabilities(column: pd.Series, labels: list[str]) -> bool:
    """Return whether the sample's `column` holds a fraction that is not one of `labels`."""
    texts = {category_key(text) for text in column.unique()} - set(map(category_key, labels))
    values = parse_numbers(text.replace(",", ".") for text in texts)
    return bool(((values > 0) & (values < 1)).any())
