"""`mc3 mislabeled`: the rows of a table file whose label is more likely wrong than right."""

from __future__ import annotations

import argparse
import sys

import pandas as pd

from mc3_gpu._cli import findings
from mc3_gpu._cli.overwriting import check_output, is_table_of
from mc3_gpu._cli.reading import Read
from mc3_gpu._cli.target import labelled_rows, read_labels
from mc3_gpu.margin import find_mislabeled

COLUMNS = ["row", "id", "label", "suggested", "margin"]


def run(args: argparse.Namespace) -> int:
    if args.out:
        check_output(args.out, [args.data], args.force, is_table_of(COLUMNS))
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
        findings.deliver(pd.DataFrame(table), args)
    return 0
