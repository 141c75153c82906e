"""`mc3 distill`: from a saved ensemble and a table file to one small model."""

from __future__ import annotations

import argparse

import pandas as pd

from mc3_gpu._cli import findings
from mc3_gpu._cli.serving import Data
from mc3_gpu._cli.signals import cleaning_up

WHOLE = ("kilobytes", "rows_per_second")


def run(args: argparse.Namespace) -> int:
    clf = findings.start(args)
    if not hasattr(clf, "distill"):
        raise ValueError(f"{args.model} is distilled already. Name the ensemble from mc3 fit.")
    X = pd.concat([X for X, _ in Data(clf, args).batches([])], ignore_index=True)
    small = clf.distill(X, n_rows=args.rows, random_state=args.seed)
    with cleaning_up():
        small.save(args.out)
    shown = small.report_.round({"agreement": 4, "distance": 4, "one_row_ms": 2})
    print(shown.to_string(formatters=dict.fromkeys(WHOLE, "{:,.0f}".format)))
    print(f"Saved the student to {args.out}.")
    return 0
