"""`mc3 predict`: from a saved model and a table file to a submission, a batch at a time."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._cli.files.columns import for_training
from mc3_gpu._cli.files.table import MAX_NAMED_LINES
from mc3_gpu._cli.output import write_csv
from mc3_gpu._cli.overwriting import check_output, is_predictions
from mc3_gpu._cli.serving import Data, open_model
from mc3_gpu._cli.submission import Submission, plain_submission, submission_like
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.numeric import Number
from mc3_gpu._target.scorer import choose_positive_class
from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import MislabelFilterClassifier


def run_predict(args: argparse.Namespace) -> int:
    clf = predictor_in(open_model(args, any_kind=True))
    data, classes = data_for(clf, args)
    labels, target = data.labels, data.target
    positive = find_positive(clf, classes)
    if args.like:
        names = data.file.names
        submission = submission_like(args.like, labels, positive, target, names, args.proba)
    else:
        copied = {data.id: data.source(data.id)} if data.id else {}
        submission = plain_submission(labels, positive, target, copied, args.proba)
    prefixes = ("", f"{target}_", "may_be_")
    columns = [*submission.header, target, data.id, *(p + k for p in prefixes for k in labels)]
    is_earlier = is_predictions(columns, labels, set(data.sources.values()))
    check_output(args.out, [args.model, args.data, args.like], args.force, is_earlier)
    _apply_options(clf, submission, args)
    batches = _predictions(clf, classes, data, submission, args)
    n_rows = write_csv(args.out, batches, not args.no_escape)
    meaning = ""
    if len(submission.probabilities) == 1:
        meaning = f", each the probability of {labels[positive]!r}"
    if data.file.skipped:
        print(f"Skipped {_named(data.file.skipped)} of {args.data}.", file=sys.stderr)
    print(f"Wrote {n_rows:,} predictions to {args.out}{meaning}.", file=sys.stderr)
    return 0


def _apply_options(clf: Any, submission: Submission, args: argparse.Namespace) -> None:
    adjusted = args.threshold is not None or args.coverage is not None
    if args.by_class and args.coverage is None:
        raise ValueError("--by-class is for prediction sets. Add --coverage, such as 0.9.")
    if (adjusted and not hasattr(clf, "predict_set")) or (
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


def _named(lines: set[int]) -> str:
    starts, ends = (sorted(n for n in lines if n + step not in lines) for step in (-1, 1))
    runs = [
        f"line {start}" if start == end else f"lines {start} to {end}"
        for start, end in zip(starts, ends, strict=True)
    ]
    return ", ".join(runs) + " and any later ones without data" * (len(lines) >= MAX_NAMED_LINES)


def _predictions(
    clf: Any, classes: np.ndarray, data: Data, submission: Submission, args: argparse.Namespace
) -> Iterator[pd.DataFrame]:
    start = 0
    for X, copied in data.batches(set(submission.copied.values())):
        if submission.needs_probabilities:
            answers = clf.predict_proba(X)
        else:
            answers = pd.Index(classes).get_indexer(clf.predict(X))
        rows = submission.rows(copied, start, answers)
        if args.coverage is not None:
            sets = np.where(clf.predict_set(X, args.coverage, args.by_class), "1", "0")
            rows = rows.join(pd.DataFrame(sets, columns=[f"may_be_{k}" for k in data.labels]))
        yield rows
        start += len(X)
    submission.check_length(start)


def predictor_in(model: Any) -> Any:
    """A filter only cleans the training rows, and leaves prediction to its estimator."""
    while isinstance(model, MislabelFilterClassifier) and hasattr(model.estimator_, "_encoder"):
        model = model.estimator_
    return model


def find_positive(model: Any, classes: np.ndarray) -> int:
    """Of two `classes`, return the position of the one that a single probability is about."""
    if len(classes) != 2:
        return 1
    if hasattr(model, "_positive"):
        return model._positive()
    return choose_positive_class(classes, getattr(model, "_class_counts", None))


def data_for(model: Any, args: argparse.Namespace) -> tuple[Data, np.ndarray]:
    """The file `args.data` as `model` reads it, and the values that `model` predicts."""
    notes = getattr(model, "_notes", {})
    if isinstance(model, LocallyWeightedClustering):
        classes, notes = np.arange(model.n_clusters), {"target": "cluster"} | notes
    else:
        classes = model.classes_
    if hasattr(model, "_encoder"):
        kind, encoder = Data, model._encoder
    else:
        names = model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None
        columns = [Column(k, "number", [Number()]) for k in range(model.n_features_in_)]
        kind, encoder = _ForAnotherLibrary, TableEncoder(model.n_features_in_, names, columns)
    return kind(SimpleNamespace(_encoder=encoder, _notes=notes, classes_=classes), args), classes


class _ForAnotherLibrary(Data):
    """Nothing is known of the columns' kinds, so what looks like numbers is read as such."""

    def batches(self, copied: Collection[str]) -> Iterator[tuple[Any, pd.DataFrame]]:
        for X, given in super().batches(copied):
            yield X if self._encoder.feature_names_in else X.to_numpy(), given

    def _as_planned(self, cells: Any, column: Column | None) -> Any:
        return for_training(cells, self.file.decimal, False) if self.file.is_text else cells
