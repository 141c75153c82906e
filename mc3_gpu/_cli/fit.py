"""`mc3 fit`, which trains on a table file, and `mc3 demo`, which needs no file or network."""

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

from mc3_gpu import MC3RClassifier, MC3Regressor
from mc3_gpu._after_fit.decisions import decide
from mc3_gpu._cli.output import format_exactly, print_columns, print_levels, write_csv
from mc3_gpu._cli.overwriting import check_output, model_matcher, oof_matcher
from mc3_gpu._cli.reading import (
    TrainingData,
    encode_groups,
    forward_folds,
    groups_from_ids,
    parse_weights,
    predefined_folds,
)
from mc3_gpu._cli.signals import propagate_ctrl_c, unwind_on_termination
from mc3_gpu._cli.target import find_labelled_rows, read_labels
from mc3_gpu._cli.task import parse_target_numbers, report_missing_numbers
from mc3_gpu._method.presets.presets import ARGUMENTS

ROLES = ("target", "id", "groups", "weight", "time", "folds")
PARAMETERS = ("scoring", "decision", "cv", "n_jobs", "time_limit")
CONNECT_SECONDS = 10

DEMO_TRAINING_ROWS = 500  # few, so that a laptop answers soon


def run_fit(args: argparse.Namespace) -> int:
    """Run `mc3 fit`: train on a table file, save the model and any `--oof` file, and summarize."""
    check_output(args.model, [args.train], args.force, model_matcher("ensemble", args.target))
    if args.oof:
        check_output(args.oof, [args.train, args.model], args.force, oof_matcher(args.target))
    _check_fold_options(args)
    data = TrainingData.load(args.train, args, ROLES)
    file, roles, raw, clf = data.file, data.roles, data.raw, _build_estimator(args, data)
    order, y, spellings = _read_target(data)
    n_folds = clf.cv
    groups = _find_groups(data, order)
    if "time" in roles and roles["time"] in data.X:
        clf.set_params(time=roles["time"], horizon=args.horizon or 0)
    elif "time" in roles:  # the time is no feature: it is dropped, or is also the id
        times, horizon = raw[roles["time"]].iloc[order], args.horizon or "0"
        by_time, clf.cv = forward_folds(times, file.decimal, horizon, n_folds, groups)
        order, y, groups = order[by_time], y[by_time], None if groups is None else groups[by_time]
    elif "folds" in roles:
        clf.cv = predefined_folds(raw[roles["folds"]].iloc[order], file.decimal)
    keeps_all_rows = np.array_equal(order, np.arange(len(raw)))
    X, rows = (data.X, raw) if keeps_all_rows else (data.X.iloc[order], raw.iloc[order])
    data.X = X
    weights = parse_weights(rows[roles["weight"]], file.decimal) if "weight" in roles else None

    kind = f"{len(spellings)} classes" if spellings else "a numeric target"
    print(f"Read {len(X):,} rows, {X.shape[1]} features and {kind}.", flush=True)
    if groups is not None and "groups" not in roles:
        print(f"The ids in {roles['id']!r} recur, so each one's rows stay in one fold, as a group.")
    with _connect_to_dask(args.scheduler) as client, propagate_ctrl_c():
        clf.set_params(client=client).fit(X, y, sample_weight=weights, groups=groups)
    clf.set_params(client=None, verbose="auto")

    if "time" in roles and clf.time is None:
        clf.cv = TimeSeriesSplit(n_folds)  # fixed row positions would suit no other table
    labels = [spellings[label] for label in clf._state.classes.tolist()]
    data.store_file_settings(clf, roles["target"], labels)
    with unwind_on_termination():
        clf.save(args.model, keep_rows=args.keep_rows)
    if args.oof:
        write_csv(args.oof, [_build_oof_table(clf, raw, order)], not args.no_escape)

    print_columns(clf.columns())
    print_levels(clf)
    _print_scores(clf, np.asarray(y), weights)
    print(f"Saved the model to {args.model}.")
    return 0


def _check_fold_options(args: argparse.Namespace) -> None:
    """Raise ValueError if `--time`, `--folds`, `--cv` and `--horizon` are invalid or conflict."""
    for one, other in (("time", "folds"), ("folds", "cv")):
        if vars(args)[one] is not None and vars(args)[other] is not None:
            raise ValueError(f"--{one} and --{other} both decide the folds. Leave one out.")
    if args.horizon is not None and args.time is None:
        raise ValueError("--horizon counts from each row's time. Name that column with --time.")
    if args.cv is not None and args.cv < 2:
        raise ValueError(f"--cv {args.cv} is too few folds. Use 2 or more.")


def _read_target(data: TrainingData) -> tuple[np.ndarray, Any, dict[Any, str]]:
    """Return the positions of the rows that have a target, its values, and any classes' texts."""
    texts = data.raw[data.roles["target"]]
    if data.task == "classification":
        rows = np.flatnonzero(find_labelled_rows(texts))
        return rows, *read_labels(texts.iloc[rows], data.target_order)
    values = parse_target_numbers(texts, data.file)
    rows = np.flatnonzero(~np.isnan(values))
    report_missing_numbers(len(values) - len(rows), len(values), str(texts.name))
    return rows, values[rows], {}


def _build_estimator(args: argparse.Namespace, data: TrainingData) -> Any:
    """Return the unfitted classifier or regressor that the options describe."""
    options = {name: vars(args)[name] for name in PARAMETERS}
    if learners := [name.strip() for names in args.learners for name in names.split(",")]:
        options["learners"] = learners
    options = {name: value for name, value in options.items() if value is not None}
    options |= {"device": args.device, "random_state": args.seed, "verbose": 1}
    if data.task == "classification":
        return MC3RClassifier(**ARGUMENTS[args.preset] | options)
    if args.decision is not None:
        raise ValueError(
            f"--decision chooses among classes, and {data.roles['target']!r} holds numbers. Leave "
            "it out, or add --task classification."
        )
    return MC3Regressor.preset(args.preset, **options)


def _find_groups(data: TrainingData, rows: np.ndarray) -> np.ndarray | None:
    """Return the group code of each of `rows`, from --groups or else from recurring ids."""
    roles, raw = data.roles, data.raw
    if "groups" in roles:
        return encode_groups(raw[roles["groups"]].iloc[rows])
    if "id" in roles and not {"time", "folds"} & roles.keys():
        return groups_from_ids(raw[roles["id"]].iloc[rows])
    return None


def _connect_to_dask(address: str | None) -> contextlib.AbstractContextManager[Any]:
    """Return a Dask client for `address` as a context, or an empty context for None."""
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


def _build_oof_table(clf: Any, frame: pd.DataFrame, order: np.ndarray) -> pd.DataFrame:
    """Return each file row's id, target, out-of-fold probabilities or prediction, and fold.

    `frame` holds the file's id and target columns, and `order` the rows that were trained on.
    """
    target, id_name, labels = (clf._state.notes[key] for key in ("target", "id", "labels"))
    oof = np.full((len(frame), clf._state.target.n_outputs), np.nan)
    oof[order] = clf._state.target.decode(clf._state.report.oof)
    columns: dict[str, Any] = {f"{target}_{label}": oof[:, k] for k, label in enumerate(labels)}
    columns = columns or {f"{target}_predicted": format_exactly(oof[:, 0])}
    raw = frame[[id_name, target] if id_name else [target]]
    folds = np.full(len(frame), np.nan)
    folds[order] = np.where(clf.folds_ < 0, np.nan, clf.folds_)
    table = raw.join(pd.DataFrame(columns))
    return table.assign(**{"mc3_fold" if "fold" in table else "fold": folds})


def _print_scores(clf: Any, y: np.ndarray, weights: np.ndarray | None) -> None:
    """Print the out-of-fold score with the accuracy or R², and any fitted decision threshold."""
    if isinstance(clf, MC3Regressor):
        scores = {clf.scoring: clf.oof_score_, "r2": clf.leaderboard()["r2"].iloc[-1]}
        print("\nOut-of-fold " + ", ".join(f"{name} {score:.6g}" for name, score in scores.items()))
        return
    held_out = ~np.isnan(clf.oof_proba_[:, 0])
    correct = clf.classes_[decide(clf.oof_proba_[held_out], clf._state.rule)] == y[held_out]
    accuracy = np.average(correct, weights=None if weights is None else weights[held_out])
    scores = {clf.scoring: clf.oof_score_, "accuracy": accuracy}
    print("\nOut-of-fold " + ", ".join(f"{name} {score:.4f}" for name, score in scores.items()))
    if clf._state.rule is not None and clf.threshold_ is not None:
        label = clf._state.notes["labels"][clf._find_positive()]
        print(f"{label!r} is predicted above a probability of {clf.threshold_:.4f}.")


def run_demo(args: argparse.Namespace) -> int:
    """Run `mc3 demo`: train on scikit-learn's digits, and print the scores. It writes no file."""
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
