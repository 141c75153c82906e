"""`mc3 predict`: from a saved model and a table file to a submission, a batch at a time."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import pandas as pd

from mc3_gpu._cli.files.table import MAX_NAMED_LINES
from mc3_gpu._cli.output import check_output, write_csv
from mc3_gpu._cli.serving import Data, open_model
from mc3_gpu._cli.submission import Submission, plain_submission, submission_like


def run(args: argparse.Namespace) -> int:
    check_output(args.out, [args.model, args.data])
    clf = open_model(args)
    data = Data(clf, args)
    labels, target = data.labels, data.target
    if args.like:
        submission = submission_like(args.like, labels, target, data.file.names, args.proba)
    else:
        copied = {data.id: data.source(data.id)} if data.id else {}
        submission = plain_submission(labels, target, copied, args.proba)
    n_rows = write_csv(args.out, _predictions(clf, data, submission), not args.no_escape)
    meaning = ""
    if len(submission.probabilities) == 1:
        meaning = f", each the probability of {labels[1]!r}"
    if data.file.skipped:
        print(f"Skipped {_named(data.file.skipped)} of {args.data}.", file=sys.stderr)
    print(f"Wrote {n_rows:,} predictions to {args.out}{meaning}.", file=sys.stderr)
    return 0


def _named(lines: set[int]) -> str:
    starts, ends = (sorted(n for n in lines if n + step not in lines) for step in (-1, 1))
    runs = [
        f"line {start}" if start == end else f"lines {start} to {end}"
        for start, end in zip(starts, ends, strict=True)
    ]
    return ", ".join(runs) + " and any later ones without data" * (len(lines) >= MAX_NAMED_LINES)


def _predictions(clf: Any, data: Data, submission: Submission) -> Iterator[pd.DataFrame]:
    start = 0
    for X, copied in data.batches(set(submission.copied.values())):
        if submission.probabilities:
            answers = clf.predict_proba(X)
        else:
            answers = pd.Index(clf.classes_).get_indexer(clf.predict(X))
        yield submission.rows(copied, start, answers)
        start += len(X)
    submission.check_length(start)
