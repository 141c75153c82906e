"""`mc3 fit`: from a table file to a saved model."""

from __future__ import annotations

import argparse
import contextlib
import time
from typing import Any

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits
from sklearn.metrics import accuracy_score, log_loss
from sklearn.model_selection import TimeSeriesSplit, train_test_split

from mc3_gpu import MC3RClassifier
from mc3_gpu._after_fit.decisions import decide
from mc3_gpu._cli.output import print_columns, print_levels, write_csv
from mc3_gpu._cli.overwriting import check_output, is_model, is_oof_table
from mc3_gpu._cli.reading import (
    Read,
    forward_folds,
    given_folds,
    group_codes,
    groups_from_ids,
    weights_from,
)
from mc3_gpu._cli.signals import cleaning_up, ended_by_ctrl_c
from mc3_gpu._cli.target import labelled_rows, read_labels
from mc3_gpu._method.presets.presets import ARGUMENTS

ROLES = ("target", "id", "groups", "weight", "time", "folds")
PARAMETERS = ("scoring", "decision", "cv", "n_jobs", "time_limit")
CONNECT_SECONDS = 10

DEMO_TRAINING_ROWS = 500  # few, so that a laptop answers soon


def run_fit(args: argparse.Namespace) -> int:
    check_output(args.model, [args.train], args.force, is_model("ensemble", args.target))
    if args.oof:
        check_output(args.oof, [args.train, args.model], args.force, is_oof_table(args.target))
    _check_folds(args)
    read = Read.of(args.train, args, ROLES)
    file, roles, given, clf = read.file, read.roles, read.given, _classifier(args)
    order, count = np.flatnonzero(labelled_rows(given[roles["target"]])), clf.cv
    groups = _groups(read, order)
    if "time" in roles and roles["time"] in read.X:
        clf.set_params(time=roles["time"], horizon=args.horizon or 0)
    elif "time" in roles:  # such as a time that is dropped, or is also the id
        times, horizon = given[roles["time"]].iloc[order], args.horizon or "0"
        by_time, clf.cv = forward_folds(times, file.decimal, horizon, count, groups)
        order, groups = order[by_time], None if groups is None else groups[by_time]
    elif "folds" in roles:
        clf.cv = given_folds(given[roles["folds"]].iloc[order], file.decimal)
    as_they_are = np.array_equal(order, np.arange(len(given)))
    X, rows = (read.X, given) if as_they_are else (read.X.iloc[order], given.iloc[order])
    read.X = X
    y, spelled = read_labels(rows[roles["target"]])
    weights = weights_from(rows[roles["weight"]], file.decimal) if "weight" in roles else None

    print(f"Read {len(X):,} rows, {X.shape[1]} features and {len(spelled)} classes.", flush=True)
    if groups is not None and "groups" not in roles:
        print(f"The ids in {roles['id']!r} recur, so each one's rows stay in one fold, as a group.")
    with _connect(args.scheduler) as client, ended_by_ctrl_c():
        clf.set_params(client=client).fit(X, y, sample_weight=weights, groups=groups)
    clf.set_params(client=None, verbose=0)

    if "time" in roles and clf.time is None:
        clf.cv = TimeSeriesSplit(count)  # positions would suit no other table
    read.note_in(clf, roles["target"], [spelled[value] for value in clf.classes_.tolist()])
    with cleaning_up():
        clf.save(args.model, keep_rows=args.keep_rows)
    if args.oof:
        write_csv(args.oof, [_out_of_fold(clf, given, order)], not args.no_escape)

    print_columns(clf.columns())
    print_levels(clf)
    _print_scores(clf, y, weights)
    print(f"Saved the model to {args.model}.")
    return 0


def _check_folds(args: argparse.Namespace) -> None:
    for one, other in (("time", "folds"), ("folds", "cv")):
        if vars(args)[one] is not None and vars(args)[other] is not None:
            raise ValueError(f"--{one} and --{other} both decide the folds. Leave one out.")
    if args.horizon is not None and args.time is None:
        raise ValueError("--horizon counts from each row's time. Name that column with --time.")
    if args.cv is not None and args.cv < 2:
        raise ValueError(f"--cv {args.cv} is too few folds. Use 2 or more.")


def _classifier(args: argparse.Namespace) -> Any:
    options = {name: vars(args)[name] for name in PARAMETERS}
    if learners := [name.strip() for names in args.learners for name in names.split(",")]:
        options["learners"] = learners
    options = {name: value for name, value in options.items() if value is not None}
    options |= {"device": args.device, "random_state": args.seed, "verbose": 1}
    return MC3RClassifier(**ARGUMENTS[args.preset] | options)


def _groups(read: Read, rows: np.ndarray) -> np.ndarray | None:
    """Return the groups of `rows`: those of --groups, or else recurring ids."""
    roles, given = read.roles, read.given
    if "groups" in roles:
        return group_codes(given[roles["groups"]].iloc[rows])
    if "id" in roles and not {"time", "folds"} & roles.keys():
        return groups_from_ids(given[roles["id"]].iloc[rows])
    return None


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


def _out_of_fold(clf: Any, frame: pd.DataFrame, order: np.ndarray) -> pd.DataFrame:
    """A row for each row of the file: its id and label, each class's probability, and its fold."""
    target, id_name, labels = (clf._notes[key] for key in ("target", "id", "labels"))
    proba = np.full((len(frame), len(labels)), np.nan)
    proba[order] = clf.oof_proba_
    given = frame[[id_name, target] if id_name else [target]]
    folds = np.full(len(frame), np.nan)
    folds[order] = np.where(clf.folds_ < 0, np.nan, clf.folds_)
    table = given.join(pd.DataFrame(proba, columns=[f"{target}_{label}" for label in labels]))
    return table.assign(**{"mc3_fold" if "fold" in table else "fold": folds})


def _print_scores(clf: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
    held_out = ~np.isnan(clf.oof_proba_[:, 0])
    right = clf.classes_[decide(clf.oof_proba_[held_out], clf._rule)] == y[held_out]
    accuracy = np.average(right, weights=None if weights is None else weights[held_out])
    scores = {clf.scoring: clf.oof_score_, "accuracy": accuracy}
    print("\nOut-of-fold " + ", ".join(f"{name} {score:.4f}" for name, score in scores.items()))
    if clf._rule is not None and clf.threshold_ is not None:
        label = clf._notes["labels"][clf._positive()]
        print(f"{label!r} is predicted above a probability of {clf.threshold_:.4f}.")


def run_demo(args: argparse.Namespace) -> int:
    X, y = load_digits(return_X_y=True)
    split = train_test_split(X, y, train_size=DEMO_TRAINING_ROWS, stratify=y, random_state=0)
    X_train, X_test, y_train, y_test = split
    print(
        f"Training MC3-R on {len(X_train):,} handwritten digits with {X.shape[1]} pixels each.",
        flush=True,
    )
    start = time.perf_counter()
    clf = MC3RClassifier(device=args.device, random_state=0, verbose=1).fit(X_train, y_train)
    print(f"Trained in {time.perf_counter() - start:.1f} s on device {clf.device_}.")
    print_levels(clf)
    accuracy = accuracy_score(y_test, clf.predict(X_test))
    loss = log_loss(y_test, clf.predict_proba(X_test))
    print(f"\nTest accuracy {accuracy:.4f}, log loss {loss:.4f}, on {len(X_test):,} unseen rows.")
    return 0
