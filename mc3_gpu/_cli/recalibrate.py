"""`mc3 recalibrate`: fits a saved model's probabilities to recent labelled rows."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from mc3_gpu._cli.importances import AS_WRITTEN, labelled
from mc3_gpu._cli.overwriting import check_output, is_model
from mc3_gpu._cli.reading import weights_from
from mc3_gpu._cli.sampling import sample
from mc3_gpu._cli.serving import Data, open_model
from mc3_gpu._cli.signals import cleaning_up
from mc3_gpu._target.metrics import EvaluationSet, log_loss

# Far more than a few numbers and a quantile need.
SAMPLE_ROWS = 200_000


def run(args: argparse.Namespace) -> int:
    clf = open_model(args)
    is_earlier = is_model(clf._variant, clf._notes.get("target"))
    check_output(args.out, [args.model, args.data], args.force, is_earlier)
    _apply_options(clf, args)
    if not (args.target or clf._notes.get("target")):
        raise ValueError("The model was saved from Python. Name the true classes with --target.")
    data, weights = Data(clf, args), None
    copied = [data.source(args.weight)] if args.weight else []
    X, classes = sample(labelled(data, copied), SAMPLE_ROWS)
    for name in copied:
        texts = X.pop(name + AS_WRITTEN).rename(name).set_axis(X.index - 1)
        weights = weights_from(texts, data.file.decimal)
    truth = EvaluationSet(classes, weights, np)
    before = log_loss(clf.predict_proba(X), truth)
    after = log_loss(clf.recalibrate(X, clf.classes_[classes], weights).predict_proba(X), truth)
    with cleaning_up():
        clf.save(args.out, keep_rows=args.keep_rows)
    print(f"Log loss on these {len(X):,} rows: {before:.4f} before, {after:.4f} after.")
    print(f"Saved the model to {args.out}.")
    return 0


def _apply_options(clf: Any, args: argparse.Namespace) -> None:
    if args.threshold is not None:
        clf.threshold_ = args.threshold
    if args.scoring:
        clf.scoring = args.scoring
    if clf._rule is not None and clf._rule.cut is None and not clf._has_scorer():
        raise ValueError(
            "The model's decision rule serves a scorer that could not be saved. Name another with "
            "--scoring, or set the threshold with --threshold."
        )
