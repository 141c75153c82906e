"""`mc3 mislabeled`: the rows of a table file whose label is more likely wrong than right."""

from __future__ import annotations

import argparse
import sys

import numpy as np
import pandas as pd

from mc3_gpu._cli.output import print_table, write_csv, write_or_print
from mc3_gpu._cli.overwriting import check_output, is_model, is_table_of
from mc3_gpu._cli.reading import Read
from mc3_gpu._cli.signals import cleaning_up
from mc3_gpu._cli.target import labelled_rows, read_labels
from mc3_gpu._device import to_host
from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import find_mislabeled

MISLABELED_COLUMNS = ["row", "id", "label", "suggested", "margin"]

CLUSTER_COLUMNS = ["row", "id", "cluster", "reliability"]
COLUMNS_SHOWN = 3


def run_mislabeled(args: argparse.Namespace) -> int:
    if args.out:
        check_output(args.out, [args.data], args.force, is_table_of(MISLABELED_COLUMNS))
    read = Read.of(args.data, args, ("target", "id"))
    texts = read.given[read.roles["target"]]
    labelled = labelled_rows(texts)
    y, spelled = read_labels(texts[labelled])
    options = {"cv": args.cv, "device": args.device, "n_jobs": args.n_jobs or -1}
    found = find_mislabeled(read.X[labelled], y, **options, random_state=args.seed)
    rows = found.index.to_numpy()
    table = read.naming(rows) | {
        "label": texts.to_numpy()[rows],
        "suggested": [spelled[value] for value in found["suggested"].tolist()],
        "margin": found["margin"].to_numpy(),
    }
    print(f"{len(found):,} of {len(y):,} labels look wrong.", file=sys.stderr)
    if len(found) or args.out:
        write_or_print(pd.DataFrame(table), args)
    return 0


def run_cluster(args: argparse.Namespace) -> int:
    if args.out:
        check_output(args.out, [args.data, args.model], args.force, is_table_of(CLUSTER_COLUMNS))
    if args.model:
        check_output(args.model, [args.data], args.force, is_model("clustering", "cluster"))
    read = Read.of(args.data, args, ("id",))
    if len(read.X) < args.clusters:
        raise ValueError(f"{args.data} has only {len(read.X)} rows. Ask for fewer --clusters.")
    options = {"method": args.method, "device": args.device, "random_state": args.seed}
    model = LocallyWeightedClustering(args.clusters, **options).fit(read.X)
    described = model.describe(read.X).groupby("cluster").head(COLUMNS_SHOWN)
    if args.model:
        model._notes = {}
        read.note_in(model, "cluster", [str(k) for k in range(args.clusters)])
        with cleaning_up():
            model.save(args.model)
        print(f"Saved the model to {args.model}.", file=sys.stderr)
    if args.out:
        table = pd.DataFrame(read.naming(np.arange(len(read.X)))).astype(str)
        table["cluster"] = to_host(model.labels_).astype(str)
        table["reliability"] = to_host(model.reliability_)
        n_rows = write_csv(args.out, [table], not args.no_escape)
        print(f"Wrote {n_rows:,} rows to {args.out}.", file=sys.stderr)
    print_table(described)
    return 0
