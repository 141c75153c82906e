"""`mc3 explain`: for each row of a table file, the columns that speak most for its class."""

from __future__ import annotations

import argparse
from collections import defaultdict
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.decisions import decide
from mc3_gpu._after_fit.inspection.background import BACKGROUND_ROWS
from mc3_gpu._cli import findings
from mc3_gpu._cli.names import listed, match_name
from mc3_gpu._cli.sampling import sample
from mc3_gpu._cli.serving import Data
from mc3_gpu._utils.warn import warn_user

WORDS = 3
COLUMNS = ["row", "id", "class", "probability", "column", "value", "share", "words"]


def run(args: argparse.Namespace) -> int:
    clf = findings.start(args, COLUMNS)
    data = Data(clf, args)
    if args.label is not None and args.label not in data.labels:
        raise ValueError(f"--class {args.label!r} is unknown. Use one of {listed(data.labels)}.")
    id_name = data.id and match_name(data.id, data.file.names)
    X, written = _first_rows(data, id_name, args.rows)
    if clf._background is None:
        warn_user(
            f"{args.model} holds no training rows, so each row is compared with the file's others."
        )
    shares = clf.explain(X, background=None if clf._background else _typical(data))
    proba = shares.base_values + shares.values.sum(axis=1)
    if args.label is None:
        classes = decide(clf.predict_proba(X), clf._rule)
    else:
        classes = np.full(len(X), data.labels.index(args.label))

    positions = np.array(list(data.sources))
    values = shares.values[np.arange(len(X)), :, classes][:, positions]
    best = np.argsort(-values, axis=1, kind="stable")[:, : args.top]
    rows, best = np.arange(len(X)).repeat(best.shape[1]), best.ravel()
    table = pd.DataFrame(
        {
            "row": rows + 1,
            "class": np.array(data.labels, object)[classes[rows]],
            "probability": proba[rows, classes[rows]],
            "column": np.array(shares.feature_names, object)[positions[best]],
            "value": written[list(data.sources.values())].to_numpy()[rows, best],
            "share": values[rows, best],
        }
    )
    if any(column.kind == "text" for column in clf._encoder.used):
        words = _words(shares.words)
        cases = zip(
            rows.tolist(), table["column"], clf.classes_[classes[rows]].tolist(), strict=True
        )
        table["words"] = [" ".join(words.get(case, [])) for case in cases]
    if id_name:
        table.insert(1, "id", written[id_name].to_numpy()[rows])
    findings.deliver(table, args)
    return 0


def _typical(data: Data) -> pd.DataFrame:
    return sample(((X, np.zeros(len(X), int)) for X, _ in data.batches([])), BACKGROUND_ROWS)[0]


def _words(effects: pd.DataFrame) -> dict[tuple[int, str, Any], list[str]]:
    """By row, column and class, the words that speak most for that class."""
    best = effects[effects["effect"] > 0].sort_values("effect", ascending=False, kind="stable")
    found = defaultdict(list)
    for row, column, word, label, _ in best.itertuples(index=False):
        found[row, str(column), label].append(word)
    return {case: words[:WORDS] for case, words in found.items()}


def _first_rows(
    data: Data, id_name: str | None, limit: int | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Their features, and their cells and ids as the file has them."""
    batches, count = [], 0
    for batch in data.batches({*data.sources.values(), *filter(None, [id_name])}):
        batches.append(batch)
        count += len(batch[0])
        if limit is not None and count >= limit:
            break
    X, written = (pd.concat(parts, ignore_index=True) for parts in zip(*batches, strict=True))
    return X[:limit], written[:limit]
