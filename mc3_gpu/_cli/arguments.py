"""The argument parser: every command of `mc3` and its options."""

from __future__ import annotations

import argparse
import codecs
import functools
from pathlib import Path
from typing import Any, NoReturn

from mc3_gpu._after_fit.decisions import DECISIONS
from mc3_gpu._device.selection import DEVICES
from mc3_gpu._version import __version__

DECIMAL_MARKS = {"point": ".", "comma": ","}
PRESETS = ("fast", "default", "best", "extreme", "rapids")
TASKS = ("classification", "regression")
TABLE_HELP = "CSV, TSV or JSON Lines (also compressed), Excel, Parquet or Feather"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """Print `message` on one line, without the usage, and exit with status 2."""
        self.exit(2, f"mc3: error: {message}. See {self.prog} --help.\n")


class _RowsAction(argparse.Action):
    """Parses `mc3 distill --rows`: with a count it sets `rows`, and alone `keep_rows`."""

    def __call__(self, parser: Any, namespace: Any, values: Any, option_string: Any = None) -> None:
        vars(namespace).update({"keep_rows": True} if values is None else {"rows": values})


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of `mc3`, with a subcommand for each command."""
    parser = _Parser(prog="mc3", description="Classification and regression for tables.")
    parser.add_argument("--version", action="version", version=f"mc3 {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def add_command(name: str, summary: str) -> argparse.ArgumentParser:
        # Abbreviations would stop working whenever an option is added.
        return commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)

    def add_model_command(name: str, summary: str, data: Any = None) -> argparse.ArgumentParser:
        """Add a command that takes a saved model and a table. `data` is the table's `nargs`."""
        each = add_command(name, summary)
        add = each.add_argument
        add("model", type=Path, metavar="MODEL", help="a file from mc3 fit")
        add("data", type=Path, nargs=data, metavar="DATA", help=TABLE_HELP)
        add("--trust", action="store_true", help="open a model with pickled parts, which run code")
        _add_table_options(each)
        return each

    fit = add_command("fit", "Train on a table file and save the model.")
    add = fit.add_argument
    add_list = functools.partial(add, nargs="+", action="extend", default=[])
    add("train", type=Path, metavar="TRAIN", help=TABLE_HELP)
    add("--target", required=True, metavar="COL", help="the column to predict")
    add("--task", choices=TASKS, help="default: classes for text, and regression for fractions")
    copied = "a column to copy to the predictions, not a feature; ids that recur are groups"
    add("--id", metavar="COL", help=copied)
    add("--model", type=Path, default=Path("model.mc3"), metavar="OUT", help="default: %(default)s")
    add("--groups", metavar="COL", help="rows with one value here stay in one fold")
    add("--weight", metavar="COL", help="each row's weight, not a feature")
    add("--time", metavar="COL", help="dates or numbers: each fold learns from earlier times only")
    add("--horizon", metavar="SPAN", help="how long after --time a label is known, such as 90D")
    add("--folds", metavar="COL", help="each row's fold, not a feature")
    _add_column_options(fit)
    add("--preset", choices=PRESETS, default="default", help="default: %(default)s")
    add_list("--learners", metavar="NAME", help="built-in learners, such as boosting,mlp")
    add("--cv", type=int, metavar="K", help="the number of folds; default: the preset's")
    scoring = "a scikit-learn scorer name; default: neg_log_loss or neg_root_mean_squared_error"
    add("--scoring", metavar="NAME", help=scoring)
    add("--decision", choices=DECISIONS, help="how classes are chosen; default: auto")
    add("--oof", type=Path, metavar="FILE", help="write the out-of-fold predictions here")
    add("--seed", type=int, default=0, metavar="N", help="default: %(default)s")
    add("--time-limit", type=float, metavar="S", help="seconds; keeps the best finished model")
    add("--scheduler", metavar="ADDRESS", help="train on this Dask cluster")
    _add_table_options(fit)

    predict = add_model_command("predict", "Write a saved model's predictions as a CSV file.")
    add = predict.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="the CSV file to write")
    add("--proba", action="store_true", help="write probabilities, not classes")
    add("--like", type=Path, metavar="SAMPLE", help="follow this sample submission's columns")
    add("--threshold", type=float, metavar="P", help="predict the positive class above P")
    coverage = "add sets of classes, or intervals, that cover this fraction of rows"
    add("--coverage", type=float, metavar="P", help=coverage)
    add("--by-class", action="store_true", help="the coverage holds for each class's rows")

    recalibrate = add_model_command(
        "recalibrate", "Fit a saved model's probabilities to recent rows."
    )
    add = recalibrate.add_argument
    add("--out", type=Path, required=True, metavar="FILE", help="the model file to write")
    add("--target", metavar="COL", help="the true values; default: the target of training")
    add("--weight", metavar="COL", help="each row's weight")
    add("--scoring", metavar="NAME", help="a scikit-learn scorer name; default: the model's")
    add("--threshold", type=float, metavar="P", help="save this threshold, and fit none")

    mislabeled = add_command("mislabeled", "List the rows whose label is probably wrong.")
    add = mislabeled.add_argument
    add("--target", required=True, metavar="COL", help="the labels to check")
    add("--task", choices=TASKS, help="classification says that many numbers are classes")
    add("--cv", type=int, default=5, metavar="K", help="the number of folds; default: %(default)s")

    cluster = add_command("cluster", "Group the rows, and say what sets each group apart.")
    add = cluster.add_argument
    add("--clusters", type=_parse_count, default=8, metavar="K", help="default: %(default)s")
    add("--method", choices=("lwgp", "lwea", "eac"), default="lwgp", help="default: %(default)s")
    add("--out", type=Path, metavar="FILE", help="write each row's cluster to this CSV file")
    add("--model", type=Path, metavar="OUT", help="save the model, for mc3 predict")

    for each in (mislabeled, cluster):
        add = each.add_argument
        add("data", type=Path, metavar="DATA", help=TABLE_HELP)
        add("--id", metavar="COL", help="a column to copy to the output, not a feature")
        add("--seed", type=int, default=0, metavar="N", help="default: %(default)s")
        _add_column_options(each)
        _add_table_options(each)

    importances = add_model_command("importances", "Rank the columns by permutation importance.")
    add = importances.add_argument
    add("--target", metavar="COL", help="the true values; default: the target of training")
    add("--scoring", metavar="NAME", help="a scikit-learn scorer name; default: the model's")

    explain = add_model_command("explain", "List the columns that add most to each prediction.")
    add = explain.add_argument
    add("--class", dest="label", metavar="LABEL", help="explain this class, not the predicted one")
    add(
        "--top",
        type=_parse_count,
        default=3,
        metavar="N",
        help="reasons a row; default: %(default)s",
    )
    add("--rows", type=_parse_count, metavar="N", help="explain only the first N rows")

    drift = add_model_command("drift", "Show how far each column has moved from training.")
    drift.add_argument("--check", action="store_true", help="exit with 3 if a change is gross")

    distill = add_model_command(
        "distill", "Train one small, fast model to imitate a saved ensemble."
    )
    add = distill.add_argument
    add("--out", type=Path, metavar="FILE", help="the model file to write")
    add("--onnx", type=Path, metavar="FILE", help="the ONNX file to write")
    rows = "with N, the number of synthetic rows; alone, save the training rows that explain uses"
    add("--rows", type=_parse_count, nargs="?", action=_RowsAction, metavar="N", help=rows)
    add("--seed", type=int, default=0, metavar="N", help="default: %(default)s")

    report = add_model_command("report", "Write a saved model's report as one HTML file.", "?")
    add = report.add_argument
    add("--out", type=Path, default="report.html", metavar="FILE", help="default: %(default)s")
    add("--target", metavar="COL", help="the true values; default: the target of training")
    each_value = "also give the results for each value of these columns"
    add("--segments", nargs="+", action="extend", default=[], metavar="COL", help=each_value)
    add("--id", metavar="COL", help="names the mistakes; default: the id of training, or positions")
    add("--show-rows", action="store_true", help="show some cells of each mistake")

    for each in (fit, recalibrate):
        rows = "also save the training rows that explain uses, and unused learners that hold rows"
        each.add_argument("--rows", dest="keep_rows", action="store_true", help=rows)
    for each in (fit, recalibrate, distill):
        rows = "save only the rows that prediction needs, which is the default"
        each.add_argument("--no-rows", dest="keep_rows", action="store_false", help=rows)
        each.set_defaults(keep_rows=False)

    for each in (mislabeled, importances, explain, drift):
        each.add_argument("--out", type=Path, metavar="FILE", help="write this CSV file instead")

    for each in commands.choices.values():
        force = "replace a file even if it is no earlier output of the same kind"
        each.add_argument("--force", action="store_true", help=force)

    demo = add_command("demo", "Train and test on handwritten digits that ship with scikit-learn.")
    _add_device(demo)
    add_command("doctor", "Show the device, the libraries and where each learner would run.")

    for each in commands.choices.values():
        each.add_argument("--traceback", action="store_true", help="show where an error arose")
    return parser


def _add_device(command: argparse.ArgumentParser) -> None:
    command.add_argument("--device", choices=DEVICES, default="auto", help="default: %(default)s")


def _add_column_options(command: argparse.ArgumentParser) -> None:
    add = functools.partial(command.add_argument, nargs="+", action="extend", metavar="COL")
    add("--drop", default=[], help="columns to leave out")
    add("--categorical", default=[], help="columns, or the target, to read as categories")


def _add_table_options(command: argparse.ArgumentParser) -> None:
    _add_device(command)
    add = command.add_argument
    add("--n-jobs", type=int, metavar="N", help="threads; default: one for each core")
    add("--encoding", type=_parse_encoding, metavar="NAME", help="of the table; default: detected")
    add("--decimal", choices=DECIMAL_MARKS, help="the table's decimal mark; default: detected")
    add("--header-rows", type=_parse_count, metavar="N", help="the header takes N rows; default: 1")
    from_0 = functools.partial(_parse_count, least=0)
    add("--footer-rows", type=from_0, metavar="N", help="the last N rows are not data")
    add("--no-escape", action="store_true", help="write formula-like text unchanged")


def _parse_count(text: str, least: int = 1) -> int:
    if not text.isdecimal() or int(text) < least:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from {least}")
    return int(text)


def _parse_encoding(name: str) -> str:
    try:
        return codecs.lookup(name).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is unknown; try utf-8 or cp1252") from None
