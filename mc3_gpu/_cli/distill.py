"""`mc3 distill`: from a saved ensemble and a table file to one small model."""

from __future__ import annotations

import argparse

import numpy as np

from mc3_gpu._after_fit.distill.training import max_real_rows
from mc3_gpu._cli.overwriting import check_output, is_model, is_onnx
from mc3_gpu._cli.sampling import sample
from mc3_gpu._cli.serving import Data, open_model
from mc3_gpu._cli.signals import cleaning_up
from mc3_gpu._utils.atomic import atomic_write

WHOLE = ("kilobytes", "rows_per_second")


def run(args: argparse.Namespace) -> int:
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
    print(shown.to_string(formatters=dict.fromkeys(WHOLE, "{:,.0f}".format)))
    print(f"Saved the student to {' and '.join(str(p) for p in (args.out, args.onnx) if p)}.")
    return 0
