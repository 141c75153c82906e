"""`mc3 fit`: from a table file to a saved model."""

from __future__ import annotations

import argparse
import contextlib
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu import MC3RClassifier
from mc3_gpu._cli.arguments import DECIMAL_MARKS
from mc3_gpu._cli.report import print_columns, print_levels
from mc3_gpu._cli.target import labelled_rows, read_labels
from mc3_gpu._tables.files import open_table
from mc3_gpu._tables.names import find_name
from mc3_gpu._tables.output import check_writable, write_csv
from mc3_gpu._tables.spelling import GAPS

CONNECT_SECONDS = 10


def run(args: argparse.Namespace) -> int:
    check_writable(args.model, [args.train])
    if args.oof:
        check_writable(args.oof, [args.train, args.model])
    frame, roles = _read(args)
    labelled = labelled_rows(frame[roles["target"]])
    rows = frame if labelled.all() else frame[labelled]
    y, spelled = read_labels(rows[roles["target"]])
    X = rows.drop(columns=list(roles.values()))
    if X.shape[1] == 0:
        raise ValueError(f"{args.train} has no feature columns. Check its separator and header.")
    groups = _group_codes(rows[roles["groups"]]) if "groups" in roles else None

    clf = MC3RClassifier(
        time_limit=args.time_limit, device=args.device, random_state=args.seed, verbose=1
    )
    if args.scoring:
        clf.set_params(scoring=args.scoring)
    print(f"Read {len(X):,} rows, {X.shape[1]} features and {len(spelled)} classes.", flush=True)
    with _connect(args.scheduler) as client:
        clf.set_params(client=client).fit(X, y, groups=groups)
    clf.set_params(client=None, verbose=0)

    labels = [spelled[value] for value in clf.classes_.tolist()]
    clf._notes.update(target=roles["target"], id=roles.get("id"), labels=labels)
    clf.save(args.model)
    if args.oof:
        write_csv(args.oof, [_out_of_fold(clf, frame, labelled)], not args.no_escape)

    print_columns(clf.columns())
    print_levels(clf)
    _print_scores(clf, y)
    print(f"Saved the model to {args.model}.")
    return 0


def _read(args: argparse.Namespace) -> tuple[pd.DataFrame, dict[str, str]]:
    """The table, and the names that it has for the target, id and groups columns."""
    asked = {role: vars(args)[role] for role in ("target", "id", "groups")}
    asked = {role: name for role, name in asked.items() if name is not None}
    file = open_table(args.train, asked.values(), args.encoding, DECIMAL_MARKS.get(args.decimal))
    roles = {role: find_name(name, file.names, args.train) for role, name in asked.items()}
    if list(roles.values()).count(roles["target"]) > 1:
        raise ValueError(f"The target {roles['target']!r} cannot also be --id or --groups.")
    return file.read(verbatim=set(roles.values())), roles


def _group_codes(texts: pd.Series) -> np.ndarray:
    """A row without a group is a group of its own."""
    codes, distinct = pd.factorize(texts)
    gaps = texts.isin(GAPS).to_numpy()
    codes[gaps] = len(distinct) + np.arange(gaps.sum())
    return codes


def _connect(address: str | None) -> contextlib.AbstractContextManager[Any]:
    if address is None:
        return contextlib.nullcontext()
    try:
        from dask.distributed import Client
    except ImportError as error:
        raise ImportError('--scheduler needs Dask: pip install "dask[distributed]".') from error
    try:
        return Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {address} ({error}). Start one with `dask scheduler`, "
            "and pass the address that it prints."
        ) from error


def _out_of_fold(clf: Any, frame: pd.DataFrame, labelled: np.ndarray) -> pd.DataFrame:
    """A row for each row of the file: its id, its label and the probability of each class."""
    target, id_name, labels = (clf._notes[key] for key in ("target", "id", "labels"))
    proba = np.full((len(frame), len(labels)), np.nan)
    proba[labelled] = clf.oof_proba_
    given = frame[[id_name, target] if id_name else [target]]
    return given.join(pd.DataFrame(proba, columns=[f"{target}_{label}" for label in labels]))


def _print_scores(clf: Any, y: np.ndarray) -> None:
    held_out = ~np.isnan(clf.oof_proba_[:, 0])
    right = clf.classes_[clf.oof_proba_[held_out].argmax(axis=1)] == y[held_out]
    scores = {clf.scoring: clf.oof_score_, "accuracy": right.mean()}
    print("\nOut-of-fold " + ", ".join(f"{name} {score:.4f}" for name, score in scores.items()))
