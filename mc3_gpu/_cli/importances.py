"""`mc3 importances`: what a saved model's score on labelled rows owes to each column."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd

from mc3_gpu._cli import findings
from mc3_gpu._cli.names import listed
from mc3_gpu._cli.sampling import Labelled, sample
from mc3_gpu._cli.serving import Data
from mc3_gpu._cli.target import find_missing_labels, report_unlabelled
from mc3_gpu._tables.spelling import category_key

# `importances` draws five samples of 2,000 rows, so more would only be held.
SAMPLE_ROWS = 10_000
SAMPLE_BYTES = 16 << 20
AS_WRITTEN = " (as written)"


def run(args: argparse.Namespace) -> int:
    clf = findings.start(args, ["column", "importance", "spread"])
    if not (args.target or clf._notes.get("target")):
        raise ValueError("The model was saved from Python. Name the true classes with --target.")
    if not (args.scoring or clf._has_scorer()):
        raise ValueError("The model's own scorer could not be saved. Name one with --scoring.")
    X, classes = sample(labelled(Data(clf, args)), SAMPLE_ROWS, SAMPLE_BYTES)
    findings.deliver(clf.importances(X, clf.classes_[classes], scoring=args.scoring), args)
    return 0


def labelled(data: Data, copied: Collection[str] = ()) -> Iterator[Labelled]:
    """In batches, the rows that have a label, and its position among the classes.

    The index counts the file's rows from 1. The columns `copied` join the features, as they are
    written, with `AS_WRITTEN` after their names.
    """
    target, counts = data.source(data.target), Counter[str]()
    codes = {category_key(text): k for k, text in enumerate(data.labels)}
    codes |= {text: k for k, text in enumerate(data.labels)}
    for X, given in data.batches({target, *copied}):
        X = X.join(given[list(copied)].add_suffix(AS_WRITTEN)) if copied else X
        X = X.set_axis(np.arange(len(X)) + counts.total() + 1)
        counts.update(given[target].value_counts(sort=False).to_dict())
        known = ~given[target].isin(find_missing_labels(set(given[target]), data.labels)).to_numpy()
        places, texts = pd.factorize(given[target][known])
        found = [codes.get(text, codes.get(category_key(text), -1)) for text in texts]
        if -1 in found:
            raise ValueError(
                f"{data.file.path} has the label {texts[found.index(-1)][:40]!r}, and the model "
                f"knows only {listed(data.labels)}. Remove those rows."
            )
        if found:
            yield X[known], np.array(found)[places]
    report_unlabelled(counts, target, data.labels)
