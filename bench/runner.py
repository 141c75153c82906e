"""Run a benchmark suite. `python -m bench SUITE --help` describes one.

To add a suite, write a module in bench/suites with a docstring and a function `run`, or a tuple
`PARTS` of several functions. A function's parameters become its options, with their annotated types
and defaults. It may return a DataFrame, which is printed, or an exit status.
"""

import argparse
import ast
import importlib
import inspect
import json
import os
import shutil
import subprocess
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import pandas as pd

from bench import OUT, ROOT, UsageError
from bench.datasets import DATA_VARIABLE

HELP = {
    "sets": "tables, each a file or a name in the data folder",
    "rows": "training rows, at most",
    "params": "the estimator's arguments, as JSON",
    "out": "the folder for reports and pictures",
    "results": "the folder of records; give other data a folder of its own",
    "redo": "measure again what the records already hold",
    "no_fit": "only report what the records hold",
}


def main(argv: Sequence[str] | None = None) -> int:
    common = argparse.ArgumentParser("python -m bench", add_help=False, allow_abbrev=False)
    common.add_argument("--data", help=f"the data folder (${DATA_VARIABLE}, or else bench/data)")
    common.add_argument("--package", help="measure the mc3_gpu of this git revision or folder")
    shared, rest = common.parse_known_args(argv)
    try:
        if shared.data:
            os.environ[DATA_VARIABLE] = shared.data  # which child processes inherit
        if shared.package:
            sys.path.insert(0, str(find_package(shared.package)))
        options = vars(build_parser(common, rest[0] if rest else "").parse_args(rest))
        function = options.pop("function")
        del options["data"], options["package"]
        with warnings.catch_warnings(action="ignore"):
            result = function(**options)
    except UsageError as error:
        common.error(str(error))
    if isinstance(result, pd.DataFrame):
        print(result.to_string(float_format="%.4g", na_rep="-"))
        return 0
    return result or 0


def find_package(name: str) -> Path:
    """Return a folder that holds mc3_gpu: `name` itself, or that git revision unpacked."""
    if Path(name, "mc3_gpu").is_dir():
        return Path(name).resolve()
    command = ["git", "rev-parse", "--quiet", "--verify", f"{name}^{{commit}}"]
    commit = subprocess.run(command, cwd=ROOT, capture_output=True, text=True).stdout.strip()
    if not commit:
        raise UsageError(f"{name} is neither a git revision nor a folder that holds mc3_gpu")
    folder = OUT / "packages" / commit
    folder.mkdir(parents=True, exist_ok=True)
    command = ["git", "archive", "-o", folder / "source.zip", commit, "mc3_gpu", "kernels"]
    subprocess.run(command, cwd=ROOT, check=True)
    shutil.unpack_archive(folder / "source.zip", folder)
    return folder


def list_suites() -> dict[str, str]:
    """Return each suite's name and docstring, without importing it."""
    folder = ROOT / "bench" / "suites"
    files = {path.stem: path for path in folder.glob("[!_]*.py")}
    files |= {path.parent.name: path for path in folder.glob("*/__init__.py")}
    return {
        name.replace("_", "-"): ast.get_docstring(ast.parse(path.read_text("utf-8")))
        for name, path in sorted(files.items())
    }


def build_parser(common: argparse.ArgumentParser, chosen: str) -> argparse.ArgumentParser:
    """Build the command line. Only the `chosen` suite is imported: others need other libraries."""
    style = {"parents": [common], "formatter_class": argparse.RawDescriptionHelpFormatter}

    def add_command(commands: Any, name: str, doc: str) -> argparse.ArgumentParser:
        summary = doc.partition("\n")[0].replace("%", "%%")
        return commands.add_parser(name, help=summary, description=doc, **style)

    parser = argparse.ArgumentParser(common.prog, description=__doc__, **style)
    suites = parser.add_subparsers(metavar="SUITE", required=True)
    for name, doc in list_suites().items():
        command = add_command(suites, name, doc)
        if name != chosen:
            continue
        module = importlib.import_module(f"bench.suites.{name.replace('-', '_')}")
        if hasattr(module, "PARTS"):
            parts = command.add_subparsers(metavar="PART", required=True)
            for part in module.PARTS:
                add_options(add_command(parts, part.__name__, inspect.getdoc(part)), part)
        else:
            add_options(command, module.run)
    return parser


def add_options(parser: argparse.ArgumentParser, function: Callable[..., Any]) -> None:
    """Add an option for each parameter of `function`, or an argument where it has no default."""
    parser.set_defaults(function=function)
    for name, parameter in inspect.signature(function, eval_str=True).parameters.items():
        kind, spec = parameter.annotation, {"help": HELP.get(name, "")}
        if get_origin(kind) is Sequence:
            [kind], spec["nargs"] = get_args(kind), "+"
        if kind is bool:
            spec["action"] = "store_true"
        elif get_origin(kind) is Literal:
            spec["choices"] = get_args(kind)
        else:
            spec["type"] = json.loads if get_origin(kind) is Mapping else kind
        if parameter.default is parameter.empty:
            parser.add_argument(name, **spec)
        else:
            spec["help"] += " (default: %(default)s)" if parameter.default else ""
            parser.add_argument(f"--{name.replace('_', '-')}", default=parameter.default, **spec)
