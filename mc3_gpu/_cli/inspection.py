"""The commands that inspect a saved model: `importances`, `explain`, `drift` and `report`."""

from __future__ import annotations

import argparse
from collections import defaultdict
from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.decisions import decide
from mc3_gpu._after_fit.inspection.background import BACKGROUND_ROWS
from mc3_gpu._cli.names import format_names, match_name
from mc3_gpu._cli.output import write_or_print
from mc3_gpu._cli.overwriting import check_output, is_report, table_matcher
from mc3_gpu._cli.serving import (
    RAW_SUFFIX,
    ModelInput,
    open_model,
    read_labelled_batches,
    require_target_name,
    sample_features,
    sample_rows,
)
from mc3_gpu._cli.signals import unwind_on_termination
from mc3_gpu._utils.warn import warn_user

# `importances` draws five samples of 2,000 rows, so more rows would only take memory.
IMPORTANCE_ROWS = 10_000
IMPORTANCE_BYTES = 16 << 20

MAX_WORDS_SHOWN = 3
EXPLAIN_COLUMNS = [
    *("row", "id", "class", "probability", "prediction", "column", "value", "share", "words")
]

DRIFT_EXIT_STATUS = 3
DRIFT_COLUMNS = [
    *("column", "kind", "distance", "gaps", "training_gaps", "unseen", "training_unseen", "finding")
]

REPORT_ROWS = 100_000
REPORT_BYTES = 256 << 20


def run_importances(args: argparse.Namespace) -> int:
    """Run `mc3 importances`: print permutation importances, or write them to `--out`."""
    clf = _check_output_and_open_model(args, ["column", "importance", "spread"])
    require_target_name(clf, args)
    if not (args.scoring or clf._has_scorer()):
        raise ValueError("The model's own scorer could not be saved. Name one with --scoring.")
    data = ModelInput(clf, args)
    X, y = sample_rows(read_labelled_batches(data), IMPORTANCE_ROWS, IMPORTANCE_BYTES)
    write_or_print(clf.importances(X, data.decode_target(y), scoring=args.scoring), args)
    return 0


def run_explain(args: argparse.Namespace) -> int:
    """Run `mc3 explain`: print each row's most influential columns, or write them to `--out`."""
    clf = _check_output_and_open_model(args, EXPLAIN_COLUMNS)
    data = ModelInput(clf, args)
    if args.label is not None and not data.labels:
        raise ValueError(
            f"{args.model} predicts a number, which has no classes. Leave out --class."
        )
    if args.label is not None and args.label not in data.labels:
        raise ValueError(
            f"--class {args.label!r} is unknown. Use one of {format_names(data.labels)}."
        )
    id_name = data.id and match_name(data.id, data.file.names)
    X, raw = _read_first_rows(data, id_name, args.rows)
    if clf._state.background is None:
        warn_user(
            f"{args.model} holds no training rows, so each row is compared with the file's others."
        )
    background = None if clf._state.background else sample_features(data, BACKGROUND_ROWS)
    shapley = clf.explain(X, background=background)
    if data.labels:
        predicted, values, effects = _select_class(clf, X, shapley, data.labels, args.label)
        strength = values
    else:  # a number is explained by what moves it most, in either direction
        predicted, values = {"prediction": clf.predict(X)}, shapley.values
        strength, effects = abs(values), shapley.words.assign(effect=abs(shapley.words["effect"]))

    positions = np.array(list(data.sources))
    best = np.argsort(-strength[:, positions], axis=1, kind="stable")[:, : args.top]
    rows, best = np.arange(len(X)).repeat(best.shape[1]), best.ravel()
    table = pd.DataFrame(
        {
            "row": rows + 1,
            **{name: column[rows] for name, column in predicted.items()},
            "column": np.array(shapley.feature_names, object)[positions[best]],
            "value": raw[list(data.sources.values())].to_numpy()[rows, best],
            "share": values[rows, positions[best]],
        }
    )
    if any(column.kind == "text" for column in clf._state.encoder.used):
        words, cases = _find_top_words(effects), zip(rows.tolist(), table["column"], strict=True)
        table["words"] = [" ".join(words.get(case, [])) for case in cases]
    if id_name:
        table.insert(1, "id", raw[id_name].to_numpy()[rows])
    write_or_print(table, args)
    return 0


def _select_class(
    clf: Any, X: pd.DataFrame, shapley: Any, labels: list[str], label: str | None
) -> tuple[dict[str, np.ndarray], np.ndarray, pd.DataFrame]:
    """Narrow an explanation to the class `label`, or else to each row's predicted class.

    Returns the output columns that describe that class, its Shapley values (rows, columns), and its
    word effects.
    """
    if label is None:
        classes = decide(clf.predict_proba(X), clf._state.rule)
    else:
        classes = np.full(len(X), labels.index(label))
    rows, words = np.arange(len(X)), shapley.words
    proba = (shapley.base_values + shapley.values.sum(axis=1))[rows, classes]
    predicted = {"class": np.array(labels, object)[classes], "probability": proba}
    is_own = words["class"].to_numpy() == clf.classes_[classes[words["row"].to_numpy(int)]]
    return predicted, shapley.values[rows, :, classes], words[is_own]


def _find_top_words(effects: pd.DataFrame) -> dict[tuple[int, str], list[str]]:
    """Return the words with the largest positive effects, by (row, column)."""
    best = effects[effects["effect"] > 0].sort_values("effect", ascending=False, kind="stable")
    found = defaultdict(list)
    for row, column, word in best[["row", "column", "word"]].itertuples(index=False):
        found[row, str(column)].append(word)
    return {case: words[:MAX_WORDS_SHOWN] for case, words in found.items()}


def _read_first_rows(
    data: ModelInput, id_name: str | None, limit: int | None
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the features of up to `limit` rows, and their cells and ids as text."""
    batches, count = [], 0
    for batch in data.batches({*data.sources.values(), *filter(None, [id_name])}):
        batches.append(batch)
        count += len(batch[0])
        if limit is not None and count >= limit:
            break
    X, raw = (pd.concat(parts, ignore_index=True) for parts in zip(*batches, strict=True))
    return X[:limit], raw[:limit]


def run_drift(args: argparse.Namespace) -> int:
    """Run `mc3 drift`: print or write each column's drift. With `--check`, a finding fails."""
    clf = _check_output_and_open_model(args, DRIFT_COLUMNS)
    table = clf._measure_drift(X for X, _ in ModelInput(clf, args).batches([]))
    write_or_print(table, args)
    return DRIFT_EXIT_STATUS if args.check and (table["finding"] != "").any() else 0


def run_report(args: argparse.Namespace) -> int:
    """Run `mc3 report`: write the model's HTML report to `--out`, with any test rows."""
    from mc3_gpu._after_fit.report.page import NewRows, write_report  # it needs an extra

    check_output(args.out, [args.model, args.data], args.force, is_report)
    clf = open_model(args)
    if args.data is None and (args.segments or args.target or args.id or args.show_rows):
        raise ValueError(
            "--segments, --target, --id and --show-rows are about test rows. Name their file "
            "after MODEL."
        )
    rows = NewRows(*_read_test_rows(ModelInput(clf, args), clf, args) if args.data else ())
    with unwind_on_termination():
        write_report(clf, args.out, rows)
    print(f"Wrote the report to {args.out}.")
    return 0


def _read_test_rows(data: ModelInput, clf: Any, args: argparse.Namespace) -> tuple[Any, ...]:
    """Sample the fields of `NewRows`: test rows, with any labels, segments and ids.

    Warns if the file has no labels.
    """
    known = clf._state.notes.get("target") and match_name(data.target, data.file.names)
    if not (known or args.target or args.segments):
        warn_user(f"{args.data} gives no test results without labels. Name them with --target.")
        return (sample_features(data, REPORT_ROWS, REPORT_BYTES),)
    require_target_name(clf, args)
    names = list(dict.fromkeys(map(data.source, args.segments)))
    id_name = data.source(args.id) if args.id else data.id and match_name(data.id, data.file.names)
    copied = list(dict.fromkeys([*names, id_name] if id_name else names))
    X, y = sample_rows(read_labelled_batches(data, copied), REPORT_ROWS, REPORT_BYTES)
    raw = {name: X.pop(name + RAW_SUFFIX) for name in copied}
    ids, segments = raw[id_name] if id_name else X.index - 1, {n: raw[n] for n in names}
    return X, data.decode_target(y), segments, ids, args.show_rows


def _check_output_and_open_model(args: argparse.Namespace, columns: Collection[str]) -> Any:
    """Check that a table of these `columns` may be written to `args.out`, then load the model."""
    if args.out:
        check_output(args.out, [args.model, args.data], args.force, table_matcher(columns))
    return open_model(args)
