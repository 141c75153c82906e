"""`mc3 drift`: how far a table file has moved from a saved model's training rows."""

from __future__ import annotations

import argparse

from mc3_gpu._cli import findings
from mc3_gpu._cli.serving import Data

DRIFTED = 3
COLUMNS = [
    *("column", "kind", "distance", "gaps", "training_gaps", "unseen", "training_unseen", "finding")
]


def run(args: argparse.Namespace) -> int:
    clf = findings.start(args, COLUMNS)
    table = clf._drift(X for X, _ in Data(clf, args).batches([]))
    findings.deliver(table, args)
    return DRIFTED if args.check and (table["finding"] != "").any() else 0
