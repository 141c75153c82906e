"""`mc3 mislabeled` and `mc3 cluster`, which explore a table file without a saved model."""

from __future__ import annotations

import argparse
import sys

import numpy as np
import pandas as pd

from mc3_gpu._cli.output import print_table, write_csv, write_or_print
from mc3_gpu._cli.overwriting import check_output, model_matcher, table_matcher
from mc3_gpu._cli.reading import TrainingData
from mc3_gpu._cli.signals import unwind_on_termination
from mc3_gpu._cli.target import find_labelled_rows, read_labels
from mc3_gpu._device import to_host
from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import find_mislabeled

MISLABELED_COLUMNS = ["row", "id", "label", "suggested", "margin"]

CLUSTER_COLUMNS = ["row", "id", "cluster", "reliability"]
COLUMNS_SHOWN = 3


def run_mislabeled(args: argparse.Namespace) -> int:
    """Run `mc3 mislabeled`: print the rows with suspect labels, or write them to `--out`."""
    if args.out:
        check_output(args.out, [args.data], args.force, table_matcher(MISLABELED_COLUMNS))
    data = TrainingData.load(args.data, args, ("target", "id"))
    texts = data.raw[data.roles["target"]]
    if data.task == "regression":
        raise ValueError(
            f"mc3 mislabeled checks classes, and {texts.name!r} holds numbers. To find odd ones, "
            "compare them with the predictions from mc3 fit --oof. If they are classes, add "
            "--task classification."
        )
    labelled = find_labelled_rows(texts)
    y, spellings = read_labels(texts[labelled])
    options = {"cv": args.cv, "device": args.device, "n_jobs": args.n_jobs or -1}
    found = find_mislabeled(data.X[labelled], y, **options, random_state=args.seed)
    rows = found.index.to_numpy()
    table = data.identify_rows(rows) | {
        "label": texts.to_numpy()[rows],
        "suggested": [spellings[value] for value in found["suggested"].tolist()],
        "margin": found["margin"].to_numpy(),
    }
    print(f"{len(found):,} of {len(y):,} labels look wrong.", file=sys.stderr)
    if len(found) or args.out:
        write_or_print(pd.DataFrame(table), args)
    return 0


def run_cluster(args: argparse.Namespace) -> int:
    """Run `mc3 cluster`: cluster a table file's rows, and print what sets each cluster apart.

    Writes each row's cluster to `--out` and the model to `--model`, if they are given. Returns the
    exit status.
    """
    if args.out:
        check_output(args.out, [args.data, args.model], args.force, table_matcher(CLUSTER_COLUMNS))
    if args.model:
        check_output(args.model, [args.data], args.force, model_matcher("clustering", "cluster"))
    data = TrainingData.load(args.data, args, ("id",))
    if len(data.X) < args.clusters:
        raise ValueError(f"{args.data} has only {len(data.X)} rows. Ask for fewer --clusters.")
    options = {"method": args.method, "device": args.device, "random_state": args.seed}
    model = LocallyWeightedClustering(args.clusters, **options).fit(data.X)
    described = model.describe(data.X).groupby("cluster").head(COLUMNS_SHOWN)
    if args.model:
        model._notes = {}
        data.store_file_settings(model, "cluster", [str(k) for k in range(args.clusters)])
        with unwind_on_termination():
            model.save(args.model)
        print(f"Saved the model to {args.model}.", file=sys.stderr)
    if args.out:
        table = pd.DataFrame(data.identify_rows(np.arange(len(data.X)))).astype(str)
        table["cluster"] = to_host(model.labels_).astype(str)
        table["reliability"] = to_host(model.reliability_)
        n_rows = write_csv(args.out, [table], not args.no_escape)
        print(f"Wrote {n_rows:,} rows to {args.out}.", file=sys.stderr)
    print_table(described)
    return 0
