"""`mc3 distill`: from a saved ensemble and a table file to one small model."""

from __future__ import annotations

import argparse

from mc3_gpu._cli import findings
from mc3_gpu._cli.serving import read_for

WHOLE = ("kilobytes", "rows_per_second")


def run(args: argparse.Namespace) -> int:
    clf = findings.start(args)
    if not hasattr(clf, "distill"):
        raise ValueError(f"{args.model} is distilled already. Name the ensemble from mc3 fit.")
    small = clf.distill(read_for(clf, args)[0], n_rows=args.rows, random_state=args.seed)
    small.save(args.out)
    shown = small.report_.round({"agreement": 4, "distance": 4, "one_row_ms": 2})
    print(shown.to_string(formatters=dict.fromkeys(WHOLE, "{:,.0f}".format)))
    print(f"Saved the student to {args.out}.")
    return 0
