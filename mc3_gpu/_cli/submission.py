"""The columns of a file of predictions."""

from __future__ import annotations

import warnings
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from mc3_gpu._cli.files import Hints, open_table
from mc3_gpu._cli.files.columns import verbatim
from mc3_gpu._cli.names import find_name, listed, match_name
from mc3_gpu._tables.spelling import category_key, parse_numbers


@dataclass
class Submission:
    """Each name in `header` is copied from the data, given by the sample, the probability of a
    class, or else the predicted label."""

    labels: list[str]
    header: list[str]
    copied: dict[str, str] = field(default_factory=dict)
    given: dict[str, np.ndarray] = field(default_factory=dict)
    probabilities: dict[str, int] = field(default_factory=dict)
    sample_rows: int | None = None

    def rows(self, chunk: pd.DataFrame, start: int, answers: np.ndarray) -> pd.DataFrame:
        """The output for `chunk`, whose first row is row `start` of the data.

        `answers` are probabilities if any are wanted, and else positions in `labels`.
        """
        columns = {name: chunk[source].to_numpy() for name, source in self.copied.items()}
        columns |= {name: answers[:, k] for name, k in self.probabilities.items()}
        for name, values in self.given.items():
            columns[name] = values[start : start + len(chunk)]
            if len(columns[name]) < len(chunk):
                self.check_length(start + len(chunk))
        predicted = None if self.probabilities else np.array(self.labels, dtype=object)[answers]
        return pd.DataFrame({name: columns.get(name, predicted) for name in self.header})

    def check_length(self, n_rows: int) -> None:
        if self.sample_rows in (None, n_rows):
            return
        message = f"The sample submission has {self.sample_rows:,} rows, and the data does not."
        if self.given:
            raise ValueError(f"{message} Add the column {listed(list(self.given))} to the data.")
        warnings.warn(f"{message} Check that it is the right file.", stacklevel=2)


def plain_submission(
    labels: list[str], target: str, copied: dict[str, str], proba: bool
) -> Submission:
    if not proba:
        return Submission(labels, [*copied, target], copied)
    if len(labels) == 2:
        return Submission(labels, [*copied, target], copied, probabilities={target: 1})
    prefix = f"{target}_" if copied.keys() & labels else ""
    classes = {prefix + label: k for k, label in enumerate(labels)}
    return Submission(labels, [*copied, *classes], copied, probabilities=classes)


def submission_like(
    path: Path, labels: list[str], target: str, data_names: list[str], proba: bool
) -> Submission:
    """The columns of the sample submission at `path`."""
    file = open_table(path, Hints([target, *data_names], decimal="."))
    sample = pd.DataFrame({name: verbatim(column) for name, column in file.read().items()})
    header = [name for name in sample if not name.startswith("Unnamed: ")]
    result = Submission(labels, header, sample_rows=len(sample))
    result.probabilities = _class_columns(header, labels)
    answer = None if result.probabilities else match_name(target, header) or header[-1]
    if header == [answer] and not match_name(target, header) and match_name(header[0], data_names):
        warnings.warn(
            f"{path} has only the column {answer!r}, so that gets the answers. To copy it from "
            f"the data, add a column named {target!r}.",
            stacklevel=2,
        )
    for name in header:
        if name == answer or name in result.probabilities:
            continue
        if name == header[0] and match_name(name, data_names) is None and sample[name].is_unique:
            result.given[name] = sample[name].to_numpy()  # row numbers that only the sample has
        elif match_name(name, data_names) is None:
            raise ValueError(
                f"The column {name!r} of {path} is neither in the data nor one of a full set of "
                f"columns for the classes {listed(labels)}. Check that it is the right sample."
            )
        else:
            result.copied[name] = find_name(name, data_names, "The data")
    if answer is not None and (proba or _holds_probabilities(sample[answer], labels)):
        if len(labels) > 2:
            raise ValueError(
                f"{path} has one column for the answer, which cannot hold the probabilities of "
                f"{len(labels)} classes. Leave out --like or --proba."
            )
        result.probabilities[answer] = 1
    return result


def _class_columns(header: list[str], labels: list[str]) -> dict[str, int]:
    """A column for every class, named "B" or with one prefix as in "Status_B"; else nothing."""
    first = labels[0].casefold()
    prefixes = [name[: -len(first)] for name in header if name.casefold().endswith(first)]
    for prefix in prefixes:
        columns = {match_name(prefix + label, header): k for k, label in enumerate(labels)}
        if None not in columns and len(columns) == len(labels):
            return {str(name): k for name, k in columns.items()}
    return {}


def _holds_probabilities(column: pd.Series, labels: list[str]) -> bool:
    texts = {category_key(text) for text in column.unique()} - set(map(category_key, labels))
    values = parse_numbers(text.replace(",", ".") for text in texts)
    return bool(((values > 0) & (values < 1)).any())
