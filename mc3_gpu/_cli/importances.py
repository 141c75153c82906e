"""`mc3 importances`: what a saved model's score on labelled rows owes to each column."""

from __future__ import annotations

import argparse

from mc3_gpu._cli import findings
from mc3_gpu._cli.serving import read_for


def run(args: argparse.Namespace) -> int:
    clf = findings.start(args)
    if not (args.target or clf._notes.get("target")):
        raise ValueError("The model was saved from Python. Name the true classes with --target.")
    X, y = read_for(clf, args, labelled=True)
    findings.deliver(clf.importances(X, y, scoring=args.scoring), args)
    return 0
