"""`mc3 importances`: what a saved model's score on labelled rows owes to each column."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from mc3_gpu._cli import findings
from mc3_gpu._cli.names import listed
from mc3_gpu._cli.serving import Data
from mc3_gpu._cli.target import report_unlabelled
from mc3_gpu._tables.spelling import GAPS, category_key

# `importances` draws five samples of 2,000 rows, so more would only be held.
SAMPLE_ROWS = 10_000
SAMPLE_BYTES = 16 << 20
ROWS_OF_EACH_CLASS = 10

Labelled = tuple[pd.DataFrame, np.ndarray]


def run(args: argparse.Namespace) -> int:
    clf = findings.start(args)
    if not (args.target or clf._notes.get("target")):
        raise ValueError("The model was saved from Python. Name the true classes with --target.")
    X, classes = _sample(_labelled(Data(clf, args)))
    findings.deliver(clf.importances(X, clf.classes_[classes], scoring=args.scoring), args)
    return 0


def _labelled(data: Data) -> Iterator[Labelled]:
    """In batches, the rows that have a label, and its position among the classes."""
    target, counts = data.source(data.target), Counter[str]()
    codes = {category_key(text): k for k, text in enumerate(data.labels)}
    codes |= {text: k for k, text in enumerate(data.labels)}
    for X, given in data.batches([target]):
        counts.update(given[target].value_counts(sort=False).to_dict())
        known = ~given[target].isin(GAPS).to_numpy()
        places, texts = pd.factorize(given[target][known])
        found = [codes.get(text, codes.get(category_key(text), -1)) for text in texts]
        if -1 in found:
            raise ValueError(
                f"{data.file.path} has the label {texts[found.index(-1)][:40]!r}, and the model "
                f"knows only {listed(data.labels)}. Remove those rows."
            )
        if found:
            yield X[known], np.array(found)[places]
    report_unlabelled(counts, target)


def _sample(batches: Iterable[Labelled]) -> Labelled:
    """All rows of a small file. Of a large one, those that drew the lowest random numbers."""
    rng = np.random.default_rng(0)
    X, classes, draws = pd.DataFrame(), np.zeros(0, int), np.zeros(0)
    n_bytes = n_rows = 0
    for more, labels in batches:
        n_bytes, n_rows = n_bytes + more.memory_usage(deep=True).sum(), n_rows + len(more)
        X = pd.concat([X, more], ignore_index=True) if len(X) else more
        classes, draws = np.append(classes, labels), np.append(draws, rng.random(len(more)))
        if len(X) > (size := max(SAMPLE_ROWS, SAMPLE_BYTES * n_rows // n_bytes)):
            kept = draws < np.partition(draws, size)[size]
            kept |= pd.Series(draws).groupby(classes).rank().to_numpy() <= ROWS_OF_EACH_CLASS
            X, classes, draws = X[kept], classes[kept], draws[kept]
    return X, classes
