"""`mc3 report`: a saved model, and any test rows in a table file, as one HTML file."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from mc3_gpu._after_fit.report.page import NewRows, write_report
from mc3_gpu._cli.importances import AS_WRITTEN, labelled
from mc3_gpu._cli.names import match_name
from mc3_gpu._cli.overwriting import check_output, is_report
from mc3_gpu._cli.sampling import sample
from mc3_gpu._cli.serving import Data, open_model
from mc3_gpu._cli.signals import cleaning_up
from mc3_gpu._utils.warn import warn_user

SAMPLE_ROWS = 100_000
SAMPLE_BYTES = 256 << 20


def run(args: argparse.Namespace) -> int:
    check_output(args.out, [args.model, args.data], args.force, is_report)
    clf = open_model(args)
    if args.data is None and (args.segments or args.target or args.id or args.show_rows):
        raise ValueError(
            "--segments, --target, --id and --show-rows are about test rows. Name their file "
            "after MODEL."
        )
    rows = _rows(Data(clf, args), clf, args) if args.data else NewRows()
    with cleaning_up():
        write_report(clf, args.out, rows)
    print(f"Wrote the report to {args.out}.")
    return 0


def _rows(data: Data, clf: Any, args: argparse.Namespace) -> NewRows:
    """Read the table, and its labels if the file has them."""
    known = clf._notes.get("target") and match_name(data.target, data.file.names)
    if not (known or args.target or args.segments):
        warn_user(f"{args.data} gives no test results without labels. Name them with --target.")
        batches = ((X, np.zeros(len(X), int)) for X, _ in data.batches([]))
        return NewRows(sample(batches, SAMPLE_ROWS, SAMPLE_BYTES)[0])
    if not (args.target or clf._notes.get("target")):
        raise ValueError("The model was saved from Python. Name the true classes with --target.")
    names = list(dict.fromkeys(map(data.source, args.segments)))
    id_name = data.source(args.id) if args.id else data.id and match_name(data.id, data.file.names)
    copied = list(dict.fromkeys([*names, id_name] if id_name else names))
    X, classes = sample(labelled(data, copied), SAMPLE_ROWS, SAMPLE_BYTES)
    written = {name: X.pop(name + AS_WRITTEN) for name in copied}
    ids, segments = written[id_name] if id_name else X.index - 1, {n: written[n] for n in names}
    return NewRows(X, clf.classes_[classes], segments, ids, args.show_rows)
