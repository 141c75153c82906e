"""`mc3 recalibrate` and `mc3 distill`, which make a new model from a saved one and a table."""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np

from mc3_gpu._after_fit.distill.training import max_real_rows
from mc3_gpu._cli.overwriting import check_output, is_onnx, model_matcher
from mc3_gpu._cli.reading import parse_weights
from mc3_gpu._cli.serving import (
    RAW_SUFFIX,
    ModelInput,
    open_model,
    read_labelled_batches,
    require_target_name,
    sample_features,
    sample_rows,
)
from mc3_gpu._cli.signals import unwind_on_termination
from mc3_gpu._target.metrics import EvaluationSet, log_loss
from mc3_gpu._utils.atomic import atomic_write

# Far more rows than the calibration's few parameters and a conformal quantile need.
RECALIBRATION_ROWS = 200_000

INTEGER_COLUMNS = ("kilobytes", "rows_per_second")


def run_recalibrate(args: argparse.Namespace) -> int:
    """Run `mc3 recalibrate`: refit a classifier's calibration, and save it to `--out`."""
    clf = open_model(args)
    if not hasattr(clf, "recalibrate"):
        raise ValueError(
            f"{args.model} predicts a number, so it has no probabilities to recalibrate. Run "
            "mc3 fit again, with the recent rows included."
        )
    is_earlier_output = model_matcher(clf._variant, clf._state.notes.get("target"))
    check_output(args.out, [args.model, args.data], args.force, is_earlier_output)
    _apply_decision_options(clf, args)
    require_target_name(clf, args)
    data, weights = ModelInput(clf, args), None
    copied = [data.source(args.weight)] if args.weight else []
    X, classes = sample_rows(read_labelled_batches(data, copied), RECALIBRATION_ROWS)
    for name in copied:
        texts = X.pop(name + RAW_SUFFIX).rename(name).set_axis(X.index - 1)
        weights = parse_weights(texts, data.file.decimal)
    evaluation = EvaluationSet(classes, weights, np)
    before = log_loss(clf.predict_proba(X), evaluation)
    after = log_loss(
        clf.recalibrate(X, clf.classes_[classes], weights).predict_proba(X), evaluation
    )
    with unwind_on_termination():
        clf.save(args.out, keep_rows=args.keep_rows)
    print(f"Log loss on these {len(X):,} rows: {before:.4f} before, {after:.4f} after.")
    print(f"Saved the model to {args.out}.")
    return 0


def _apply_decision_options(clf: Any, args: argparse.Namespace) -> None:
    """Set --threshold and --scoring on `clf`; raise if its decision rule cannot be refitted."""
    if args.threshold is not None:
        clf.threshold_ = args.threshold
    if args.scoring:
        clf.scoring = args.scoring
    if clf._state.rule is not None and clf._state.rule.cut is None and not clf._has_scorer():
        raise ValueError(
            "The model's decision rule serves a scorer that could not be saved. Name another with "
            "--scoring, or set the threshold with --threshold."
        )


def run_distill(args: argparse.Namespace) -> int:
    """Run `mc3 distill`: train a small network, and write it to `--out`, `--onnx` or both."""
    if not (args.out or args.onnx):
        raise ValueError("Name a file to write, with --out or --onnx.")
    if args.onnx:
        check_output(args.onnx, [args.model, args.data, args.out], args.force, is_onnx)
    clf = open_model(args)
    if args.out:
        is_earlier_output = model_matcher("distilled", clf._state.notes.get("target"))
        check_output(args.out, [args.model, args.data], args.force, is_earlier_output)
    if not hasattr(clf, "distill"):
        raise ValueError(f"{args.model} is distilled already. Name the ensemble from mc3 fit.")
    if args.onnx:
        from mc3_gpu._after_fit.onnx.export import OUTPUT_BUILDERS, export_onnx
        from mc3_gpu._after_fit.onnx.inputs import input_names

        outputs, _ = OUTPUT_BUILDERS[type(clf._state.target)]
        input_names(clf._state.encoder, outputs)  # for its errors, before the long work
    data = ModelInput(clf, args)
    X = sample_features(data, max_real_rows(len(data.sources)), seed=args.seed)
    student = clf.distill(X, n_rows=args.rows, random_state=args.seed)
    with unwind_on_termination():
        if args.out:
            student.save(args.out, keep_rows=args.keep_rows)
        if args.onnx:
            with atomic_write(args.onnx) as stream:
                stream.write(export_onnx(student))
    shown = student.report_.round({"agreement": 4, "distance": 4, "one_row_ms": 2})
    print(shown.to_string(formatters=dict.fromkeys(INTEGER_COLUMNS, "{:,.0f}".format)))
    print(f"Saved the student to {' and '.join(str(p) for p in (args.out, args.onnx) if p)}.")
    return 0
