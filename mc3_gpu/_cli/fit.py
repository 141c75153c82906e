"""`mc3 fit`: from a table file to a saved model."""

from __future__ import annotations

import argparse
import contextlib
import re
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu import MC3RClassifier
from mc3_gpu._cli.arguments import DECIMAL_MARKS
from mc3_gpu._cli.files import Hints, TableFile, open_table
from mc3_gpu._cli.files.columns import as_frame, for_training, verbatim
from mc3_gpu._cli.names import find_name, find_names
from mc3_gpu._cli.output import check_output, write_csv
from mc3_gpu._cli.printing import print_columns, print_levels
from mc3_gpu._cli.signals import cleaning_up, ended_by_ctrl_c
from mc3_gpu._cli.target import labelled_rows, read_labels
from mc3_gpu._decisions import decide
from mc3_gpu._presets.presets import ARGUMENTS
from mc3_gpu._tables.dates import SERIAL_OF_1970, SERIALS
from mc3_gpu._tables.spelling import GAPS, as_text, parse_numbers
from mc3_gpu._warn import warn_user

ROLES = ("target", "id", "groups", "weight")
PARAMETERS = ("scoring", "decision", "cv", "n_jobs", "time_limit")
CONNECT_SECONDS = 10

_DATE_NAME = re.compile(r"(?<![A-Za-z])(?i:date)|Date")


def run(args: argparse.Namespace) -> int:
    check_output(args.model, [args.train])
    if args.oof:
        check_output(args.oof, [args.train, args.model])
    asked = {role: name for role in ROLES if (name := vars(args)[role]) is not None}
    decimal = DECIMAL_MARKS.get(args.decimal)
    hints = Hints(asked.values(), args.encoding, decimal, args.header_rows, args.footer_rows)
    file = open_table(args.train, hints)
    roles = {role: find_name(name, file.names, args.train) for role, name in asked.items()}
    X, given = _read(file, roles, args)
    labelled = labelled_rows(given[roles["target"]])
    X, rows = (X, given) if labelled.all() else (X[labelled], given[labelled])
    y, spelled = read_labels(rows[roles["target"]])
    groups = _group_codes(rows[roles["groups"]]) if "groups" in roles else None
    weights = _weights(rows[roles["weight"]], file.decimal) if "weight" in roles else None

    clf = _classifier(args)
    print(f"Read {len(X):,} rows, {X.shape[1]} features and {len(spelled)} classes.", flush=True)
    with _connect(args.scheduler) as client, ended_by_ctrl_c():
        clf.set_params(client=client).fit(X, y, sample_weight=weights, groups=groups)
    clf.set_params(client=None, verbose=0)

    labels = [spelled[value] for value in clf.classes_.tolist()]
    clf._notes.update(target=roles["target"], id=roles.get("id"), labels=labels)
    if file.decimal:
        clf._notes.update(decimal=file.decimal, separator=file.separator)
    if file.decimal == ",":
        clf._encoder.expect_decimal(",")
    with cleaning_up():
        clf.save(args.model, keep_rows=not args.no_rows)
    if args.oof:
        write_csv(args.oof, [_out_of_fold(clf, given, labelled)], not args.no_escape)

    print_columns(clf.columns())
    print_levels(clf)
    _print_scores(clf, y, weights)
    print(f"Saved the model to {args.model}.")
    return 0


def _classifier(args: argparse.Namespace) -> Any:
    options = {name: vars(args)[name] for name in PARAMETERS}
    if learners := [name.strip() for names in args.learners for name in names.split(",")]:
        options["learners"] = learners
    options = {name: value for name, value in options.items() if value is not None}
    options |= {"device": args.device, "random_state": args.seed, "verbose": 1}
    return MC3RClassifier(**ARGUMENTS[args.preset] | options)


def _read(
    file: TableFile, roles: dict[str, str], args: argparse.Namespace
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The features, and the columns that have `roles`, as they are written."""
    dropped = find_names(args.drop, file.names, file.path)
    categorical = find_names(args.categorical, file.names, file.path)
    if [*roles.values(), *dropped].count(roles["target"]) > 1:
        raise ValueError(
            f"The target {roles['target']!r} cannot also be --id, --groups, --weight or --drop."
        )
    columns = file.read()
    given = pd.DataFrame({name: verbatim(columns[name]) for name in roles.values()})
    for name in [*given, *dropped]:
        columns.pop(name, None)
    if not columns:
        raise ValueError(f"{file.path} has no feature columns. Check its separator and header.")
    if file.is_text:
        for name, column in columns.items():
            columns[name] = for_training(column, file.decimal, name in categorical)
    X = as_frame(columns)
    for name in categorical.intersection(columns):
        X[name] = X[name].astype("category")
    for name in filter(_DATE_NAME.search, X.select_dtypes("number")):
        if SERIALS.stop > X[name].max() > X[name].min() > SERIAL_OF_1970:
            warn_user(
                f"Column {name!r} is read as numbers. If they are a spreadsheet's count of days, "
                "format them as dates, so that the month and the weekday can be used."
            )
    return X, given


def _weights(texts: pd.Series, decimal: str | None) -> np.ndarray:
    weights = parse_numbers(map(as_text, texts), decimal or ".")
    if (bad := ~(np.isfinite(weights) & (weights >= 0))).any():
        raise ValueError(
            f"The weight {texts.name!r} is {texts[bad].iloc[0][:40]!r} in row "
            f"{texts.index[bad][0] + 1}. Give every row a number from 0."
        )
    return weights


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
    """A row for each row of the file: its id and label, each class's probability, and its fold."""
    target, id_name, labels = (clf._notes[key] for key in ("target", "id", "labels"))
    proba = np.full((len(frame), len(labels)), np.nan)
    proba[labelled] = clf.oof_proba_
    given = frame[[id_name, target] if id_name else [target]]
    folds = np.full(len(frame), np.nan)
    folds[labelled] = np.where(clf.folds_ < 0, np.nan, clf.folds_)
    table = given.join(pd.DataFrame(proba, columns=[f"{target}_{label}" for label in labels]))
    return table.assign(**{"mc3_fold" if "fold" in table else "fold": folds})


def _print_scores(clf: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
    held_out = ~np.isnan(clf.oof_proba_[:, 0])
    right = clf.classes_[decide(clf.oof_proba_[held_out], clf._rule)] == y[held_out]
    accuracy = np.average(right, weights=None if weights is None else weights[held_out])
    scores = {clf.scoring: clf.oof_score_, "accuracy": accuracy}
    print("\nOut-of-fold " + ", ".join(f"{name} {score:.4f}" for name, score in scores.items()))
    if clf.decision == "scoring" and clf.threshold_ is not None:
        print(
            f"{clf._notes['labels'][1]!r} is predicted above a probability of {clf.threshold_:.4f}."
        )
