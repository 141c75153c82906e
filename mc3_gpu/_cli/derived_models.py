"""`mc3 recalibrate`: fits a saved model's probabilities to recent labelled rows."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from mc3_gpu._after_fit.distill.training import max_real_rows
from mc3_gpu._cli.overwriting import check_output, is_model, is_onnx
from mc3_gpu._cli.reading import weights_from
from mc3_gpu._cli.serving import AS_WRITTEN, Data, labelled, open_model, sample
from mc3_gpu._cli.signals import cleaning_up
from mc3_gpu._target.metrics import EvaluationSet, log_loss
from mc3_gpu._utils.atomic import atomic_write

# Far more than a few numbers and a quantile need.
RECALIBRATION_ROWS = 200_000

INTEGER_COLUMNS = ("kilobytes", "rows_per_second")


def run_recalibrate(args: argparse.Namespace) -> int:
    clf = open_model(args)
    is_earlier = is_model(clf._variant, clf._notes.get("target"))
    check_output(args.out, [args.model, args.data], args.force, is_earlier)
    _apply_decision_options(clf, args)
    if not (args.target or clf._notes.get("target")):
        raise ValueError("The model was saved from Python. Name the true classes with --target.")
    data, weights = Data(clf, args), None
    copied = [data.source(args.weight)] if args.weight else []
    X, classes = sample(labelled(data, copied), RECALIBRATION_ROWS)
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


def _apply_decision_options(clf: Any, args: argparse.Namespace) -> None:
    if args.threshold is not None:
        clf.threshold_ = args.threshold
    if args.scoring:
        clf.scoring = args.scoring
    if clf._rule is not None and clf._rule.cut is None and not clf._has_scorer():
        raise ValueError(
            "The model's decision rule serves a scorer that could not be saved. Name another with "
            "--scoring, or set the threshold with --threshold."
        )


def run_distill(args: argparse.Namespace) -> int:
    if not (args.out or args.onnx):
        raise ValueError("Name a file to write, with --out or --onnx.")
    if args.onnx:
        check_output(args.onnx, [args.model, args.data, args.out], args.force, is_onnx)
    clf = open_model(args)
    if args.out:
        is_earlier = is_model("distilled", clf._notes.get("target"))
        check_output(args.out, [args.model, args.data], args.force, is_earlier)
    if not hasattr(clf, "distill"):
        raise ValueError(f"{args.model} is distilled already. Name the ensemble from mc3 fit.")
    if args.onnx:
        from mc3_gpu._after_fit.onnx.export import export_onnx
        from mc3_gpu._after_fit.onnx.inputs import input_names

        input_names(clf._encoder)  # for its errors, before the long work
    data = Data(clf, args)
    batches = ((X, np.zeros(len(X), int)) for X, _ in data.batches([]))
    X, _ = sample(batches, max_real_rows(len(data.sources)), seed=args.seed)
    small = clf.distill(X, n_rows=args.rows, random_state=args.seed)
    with cleaning_up():
        if args.out:
            small.save(args.out, keep_rows=args.keep_rows)
        if args.onnx:
            with atomic_write(args.onnx) as stream:
                stream.write(export_onnx(small))
    shown = small.report_.round({"agreement": 4, "distance": 4, "one_row_ms": 2})
    print(shown.to_string(formatters=dict.fromkeys(INTEGER_COLUMNS, "{:,.0f}".format)))
    print(f"Saved the student to {' and '.join(str(p) for p in (args.out, args.onnx) if p)}.")
    return 0
