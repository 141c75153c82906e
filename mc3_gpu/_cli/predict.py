"""`mc3 predict`: from a saved model and a table file to a submission, a chunk at a time."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import pandas as pd

from mc3_gpu import load
from mc3_gpu._cli.arguments import DECIMAL_MARKS
from mc3_gpu._cli.submission import Submission, plain_submission, submission_like
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.files import TableFile, open_table
from mc3_gpu._tables.names import find_name
from mc3_gpu._tables.output import check_writable, write_csv


def run(args: argparse.Namespace) -> int:
    check_writable(args.out, [args.model, args.data])
    clf = load(args.model, device=args.device)
    # A model that was saved from Python has no notes.
    target, id_name = clf._notes.get("target", "prediction"), clf._notes.get("id")
    labels = clf._notes.get("labels") or [str(value) for value in clf.classes_.tolist()]
    known = [*(clf._encoder.feature_names_in or []), *filter(None, [id_name, target])]
    file = open_table(args.data, known, args.encoding, DECIMAL_MARKS.get(args.decimal))
    if args.like:
        submission = submission_like(args.like, labels, target, file.names, args.proba)
    else:
        copied = {id_name: _source(id_name, file, known)} if id_name else {}
        submission = plain_submission(labels, target, copied, args.proba)
    sources = _feature_sources(clf._encoder, file, known)
    n_rows = write_csv(args.out, _predictions(clf, file, sources, submission), not args.no_escape)
    meaning = ""
    if len(submission.probabilities) == 1:
        meaning = f", each the probability of {labels[1]!r}"
    print(f"Wrote {n_rows:,} predictions to {args.out}{meaning}.", file=sys.stderr)
    return 0


def _source(name: str, file: TableFile, known: list[str]) -> str:
    """The file's name for a column of training. Another column of training is never taken."""
    if name in file.names:
        return name
    return find_name(name, [other for other in file.names if other not in known], file.path)


def _feature_sources(encoder: TableEncoder, file: TableFile, known: list[str]) -> dict[int, str]:
    """The file's name for each column in use, by its position in training."""
    if (names := encoder.feature_names_in) is not None:
        return {c.position: _source(names[c.position], file, known) for c in encoder.used}
    if len(file.names) != encoder.n_features_in:
        raise ValueError(
            f"The model was fitted on {encoder.n_features_in} columns without names, and "
            f"{file.path} has {len(file.names)}. Give the same columns in the same order."
        )
    return dict(enumerate(file.names))


def _predictions(
    clf: Any, file: TableFile, sources: dict[int, str], submission: Submission
) -> Iterator[pd.DataFrame]:
    encoder: TableEncoder = clf._encoder
    names = encoder.feature_names_in or range(encoder.n_features_in)
    # What was text in training stays text, even in a chunk where all of it looks like numbers.
    text = {sources[c.position] for c in encoder.used if c.kind not in ("number", "boolean")}
    start = 0
    for chunk in file.chunks(verbatim=set(submission.copied.values()), text=text):
        X = pd.DataFrame({names[position]: chunk[name] for position, name in sources.items()})
        proba = clf.predict_proba(X if sources else chunk)
        yield submission.rows(chunk, start, proba)
        start += len(chunk)
    submission.check_length(start)
