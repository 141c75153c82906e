"""`mc3 report`: a saved model, and any test rows in a table file, as one HTML file."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from mc3_gpu._cli import findings
from mc3_gpu._cli.importances import AS_WRITTEN, labelled
from mc3_gpu._cli.names import match_name
from mc3_gpu._cli.sampling import sample
from mc3_gpu._cli.serving import Data
from mc3_gpu._cli.signals import cleaning_up
from mc3_gpu._report.page import write
from mc3_gpu._warn import warn_user

SAMPLE_ROWS = 100_000
SAMPLE_BYTES = 256 << 20


def run(args: argparse.Namespace) -> int:
    clf = findings.start(args)
    if args.data is None and (args.segments or args.target):
        raise ValueError(
            "--segments and --target are about test rows. Name their file after MODEL."
        )
    rows = _rows(Data(clf, args), clf, args) if args.data else (None, None, {})
    with cleaning_up():
        write(clf, args.out, *rows)
    print(f"Wrote the report to {args.out}.")
    return 0


def _rows(data: Data, clf: Any, args: argparse.Namespace) -> tuple[Any, Any, dict[str, Any]]:
    """The table, its labels if the file has them, and the segments' cells."""
    known = clf._notes.get("target") and match_name(data.target, data.file.names)
    if not (known or args.target or args.segments):
        warn_user(f"{args.data} gives no test results without labels. Name them with --target.")
        batches = ((X, np.zeros(len(X), int)) for X, _ in data.batches([]))
        return sample(batches, SAMPLE_ROWS, SAMPLE_BYTES)[0], None, {}
    if not (args.target or clf._notes.get("target")):
        raise ValueError("The model was saved from Python. Name the true classes with --target.")
    names = list(dict.fromkeys(map(data.source, args.segments)))
    X, classes = sample(labelled(data, names), SAMPLE_ROWS, SAMPLE_BYTES)
    segments = {name: X.pop(name + AS_WRITTEN) for name in names}
    return X, clf.classes_[classes], segments
