"""`mc3 predict`: writes a saved model's predictions for a table file, one batch at a time."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from mc3_gpu._cli.files.columns import parse_text_column
from mc3_gpu._cli.files.table import MAX_RECORDED_LINES
from mc3_gpu._cli.output import format_exactly, write_csv
from mc3_gpu._cli.overwriting import check_output, predictions_matcher
from mc3_gpu._cli.reading import get_encoder_and_notes
from mc3_gpu._cli.serving import ModelInput, open_model
from mc3_gpu._cli.submission import Submission, default_submission, submission_like
from mc3_gpu._estimators.base import TableModel
from mc3_gpu._method.running.progress import QUIET_SECONDS
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.numeric import Number
from mc3_gpu._target.scorer import choose_positive_class
from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import MislabelFilterClassifier


def run_predict(args: argparse.Namespace) -> int:
    """Run `mc3 predict`: predict a table file in batches, and write them to `--out` as CSV."""
    clf = unwrap_filter(open_model(args, any_kind=True))
    data, classes = open_data(clf, args)
    labels, target = data.labels, data.target
    if not labels and (args.proba or args.by_class or args.threshold is not None):
        raise ValueError(
            f"{args.model} predicts a number, and --proba, --threshold and --by-class are about "
            "classes. For intervals around the predictions, use --coverage 0.9."
        )
    positive = find_positive(clf, classes)
    if args.like:
        names = data.file.names
        submission = submission_like(args.like, labels, positive, target, names, args.proba)
    else:
        copied = {data.id: data.source(data.id)} if data.id else {}
        submission = default_submission(labels, positive, target, copied, args.proba)
    prefixes = ("", f"{target}_", "may_be_")
    columns = [*submission.header, target, data.id, *(p + k for p in prefixes for k in labels)]
    columns += [] if labels else _name_bounds(target)
    is_earlier_output = predictions_matcher(columns, labels, set(data.sources.values()))
    check_output(args.out, [args.model, args.data, args.like], args.force, is_earlier_output)
    _apply_options(clf, submission, args)
    batches = _predict_batches(clf, classes, data, submission, args)
    with closing(_count_rows(batches)) as counted:
        n_rows = write_csv(args.out, counted, not args.no_escape)
    meaning = ""
    if len(submission.probabilities) == 1:
        meaning = f", each the probability of {labels[positive]!r}"
    if data.file.skipped:
        print(f"Skipped {_format_line_ranges(data.file.skipped)} of {args.data}.", file=sys.stderr)
    print(f"Wrote {n_rows:,} predictions to {args.out}{meaning}.", file=sys.stderr)
    return 0


def _apply_options(clf: Any, submission: Submission, args: argparse.Namespace) -> None:
    """Check that `clf` and `submission` support the options, and set any --threshold."""
    adjusted = args.threshold is not None or args.coverage is not None
    if args.by_class and args.coverage is None:
        raise ValueError("--by-class is for prediction sets. Add --coverage, such as 0.9.")
    is_conformal = hasattr(clf, "predict_set") or hasattr(clf, "predict_interval")
    if (adjusted and not is_conformal) or (
        submission.needs_probabilities and not hasattr(clf, "predict_proba")
    ):
        raise ValueError(
            f"{args.model} holds a {type(clf).__name__}, which cannot give that. Leave out "
            f"{'--threshold and --coverage' if adjusted else '--proba'}."
        )
    if args.coverage is not None and args.like:
        raise ValueError("A sample submission has no columns for --coverage. Leave out --like.")
    if args.threshold is not None:
        if submission.needs_probabilities:
            raise ValueError("--threshold decides classes, but probabilities are to be written.")
        clf.threshold_ = args.threshold


def _format_line_ranges(lines: set[int]) -> str:
    """Describe line numbers as ranges, such as "line 2, lines 5 to 9"."""
    starts, ends = (sorted(n for n in lines if n + step not in lines) for step in (-1, 1))
    runs = [
        f"line {start}" if start == end else f"lines {start} to {end}"
        for start, end in zip(starts, ends, strict=True)
    ]
    return ", ".join(runs) + " and any later ones without data" * (len(lines) >= MAX_RECORDED_LINES)


def _predict_batches(
    clf: Any,
    classes: np.ndarray,
    data: ModelInput,
    submission: Submission,
    args: argparse.Namespace,
) -> Iterator[pd.DataFrame]:
    """Yield the rows of the output file for each batch of `data`."""
    start = 0
    for X, copied in data.batches(set(submission.copied.values())):
        if submission.needs_probabilities:
            predictions = clf.predict_proba(X)
        elif data.labels:
            predictions = pd.Index(classes).get_indexer(clf.predict(X))
        else:
            predictions = clf.predict(X)
        rows = submission.format_rows(copied, start, predictions)
        if args.coverage is not None and data.labels:
            sets = np.where(clf.predict_set(X, args.coverage, args.by_class), "1", "0")
            rows = rows.join(pd.DataFrame(sets, columns=[f"may_be_{k}" for k in data.labels]))
        elif args.coverage is not None:
            bounds = map(format_exactly, clf.predict_interval(X, args.coverage).T)
            rows = rows.join(
                pd.DataFrame(dict(zip(_name_bounds(data.target), bounds, strict=True)))
            )
        yield rows
        start += len(X)
    submission.check_length(start)


def _count_rows(batches: Iterator[pd.DataFrame]) -> Generator[pd.DataFrame, None, None]:
    """Pass the batches on, and count their rows in a terminal. A stream has no known total."""
    with tqdm(
        desc="Predicting", unit=" rows", delay=QUIET_SECONDS, leave=False, disable=None
    ) as counter:
        for batch in batches:
            yield batch
            counter.update(len(batch))


def _name_bounds(target: str) -> list[str]:
    """Return the names of the two columns that hold the prediction intervals."""
    return [f"{target}_lower", f"{target}_upper"]


def unwrap_filter(model: Any) -> Any:
    """Return the classifier inside a mislabel filter if it encodes tables, or else `model`."""
    while (
        isinstance(model, MislabelFilterClassifier) and get_encoder_and_notes(model.estimator_)[0]
    ):
        model = model.estimator_
    return model


def find_positive(model: Any, classes: np.ndarray) -> int:
    """Return the index of the positive class, which a single probability column refers to."""
    if len(classes) != 2:
        return 1
    if hasattr(model, "_find_positive"):
        return model._find_positive()
    return choose_positive_class(classes, getattr(model, "_class_counts", None))


def open_data(model: Any, args: argparse.Namespace) -> tuple[ModelInput, np.ndarray]:
    """Open `args.data` as `model` expects it; also return the model's classes or clusters."""
    encoder, notes = get_encoder_and_notes(model)
    if isinstance(model, LocallyWeightedClustering):
        classes, notes = np.arange(model.n_clusters), {"target": "cluster"} | notes
    else:
        classes = model._state.classes if isinstance(model, TableModel) else model.classes_
    kind = ModelInput
    if encoder is None:
        names = model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None
        columns = [Column(k, "number", [Number()]) for k in range(model.n_features_in_)]
        kind, encoder = _UntypedInput, TableEncoder(model.n_features_in_, names, columns)
    state = SimpleNamespace(encoder=encoder, notes=notes, classes=classes)
    return kind(SimpleNamespace(_state=state), args), classes


class _UntypedInput(ModelInput):
    """Input for a model without a table encoder: any text that looks numeric becomes numbers."""

    def batches(self, copied: Collection[str]) -> Iterator[tuple[Any, pd.DataFrame]]:
        """Yield (features, copied columns) batches; features as arrays if `fit` had no names."""
        for X, raw in super().batches(copied):
            yield X if self._encoder.feature_names_in else X.to_numpy(), raw

    def _convert_column(self, cells: Any, column: Column | None) -> Any:
        """Parse a column of a text file as training would, and leave a typed one as it is."""
        return parse_text_column(cells, self.file.decimal, False) if self.file.is_text else cells
