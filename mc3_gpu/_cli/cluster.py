"""`mc3 cluster`: groups the rows of a table file, and says what sets each group apart."""

from __future__ import annotations

import argparse
import sys

import numpy as np
import pandas as pd

from mc3_gpu._cli import findings
from mc3_gpu._cli.output import write_csv
from mc3_gpu._cli.overwriting import check_output, is_model, is_table_of
from mc3_gpu._cli.reading import Read
from mc3_gpu._cli.signals import cleaning_up
from mc3_gpu._device import to_host
from mc3_gpu.cluster import LocallyWeightedClustering

COLUMNS = ["row", "id", "cluster", "reliability"]
COLUMNS_SHOWN = 3


def run(args: argparse.Namespace) -> int:
    if args.out:
        check_output(args.out, [args.data, args.model], args.force, is_table_of(COLUMNS))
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
    findings.show(described)
    return 0
