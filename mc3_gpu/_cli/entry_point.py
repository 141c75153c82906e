"""The entry point of `mc3`: dispatches to a command, and reports its errors and warnings."""

from __future__ import annotations

import functools
import gc
import importlib
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

from mc3_gpu._cli.arguments import build_parser
from mc3_gpu._cli.output import strip_control_characters

# The module that holds each command's `run_<command>`. Only the one in use is imported.
COMMAND_MODULES = {
    **dict.fromkeys(["fit", "demo"], "fit"),
    "predict": "predict",
    **dict.fromkeys(["importances", "explain", "drift", "report"], "inspection"),
    **dict.fromkeys(["recalibrate", "distill"], "derived_models"),
    **dict.fromkeys(["mislabeled", "cluster"], "exploration"),
    "doctor": "doctor",
}
# The errors that bad input raises. Any other is printed with the name of its type.
USER_ERRORS = (ValueError, RuntimeError, MemoryError, ImportError, OSError)


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command in `argv`, by default the process's arguments; return the exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = build_parser().parse_args(argv)
    with warnings.catch_warnings():
        warnings.showwarning = functools.partial(_warn_once, set())
        warnings.simplefilter("default", UserWarning)
        warnings.filterwarnings("ignore", module="openpyxl")  # of styles that it cannot keep
        try:
            module = importlib.import_module(f"mc3_gpu._cli.{COMMAND_MODULES[args.command]}")
            if argv is None:  # the process is ours, and what it has imported stays to its end
                gc.freeze()
            is_doctor = args.command == "doctor"
            status = module.run() if is_doctor else getattr(module, f"run_{args.command}")(args)
            sys.stdout.flush()
            return status
        except KeyboardInterrupt:
            _print_message("error", "Interrupted.")
            return 130
        except BrokenPipeError:
            # The reader has left, as `head` does. Keep Python from complaining at exit.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 141
        except Exception as error:
            if args.traceback:
                raise
            _print_message("error", _format_error(error))
            return 1


def _warn_once(seen: set[str], message: object, *_: object, **__: object) -> None:
    """Print a warning unless `seen` has it: each batch would repeat it with another example."""
    if (key := re.sub(r"such as .*|\d+%", "", str(message))) not in seen:
        seen.add(key)
        _print_message("warning", message)


def _format_error(error: Exception) -> str:
    """Return the message for `error`, which names its type only if it was not expected."""
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError) and "free" not in str(error):  # a library's, not ours
        return "The memory ran out. Use fewer rows or columns, or a larger machine."
    if isinstance(error, USER_ERRORS) and str(error):
        return str(error)
    return f"{type(error).__name__}: {error}. Add --traceback for the details."


def _print_message(level: str, message: object) -> None:
    """Print a warning or an error to standard error, without control characters."""
    print(f"mc3: {level}: {strip_control_characters(str(message))}", file=sys.stderr)
