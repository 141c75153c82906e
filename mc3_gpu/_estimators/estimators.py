"""What the two variants of MC3 have in common as public classes."""

from __future__ import annotations

import inspect
import re
from typing import Any

PAPER: dict[str, Any] = {
    "learners": "paper",
    "protocol": "halves",
    "tuning_cv": 3,
    "selection": "greedy",
    "diversity": "entropy",
    "combiner": "vote",
    "scoring": "accuracy",
}


def store_arguments(arguments: dict[str, Any]) -> None:
    estimator = arguments["self"]
    vars(estimator).update({name: value for name, value in arguments.items() if name != "self"})


def share_sections(source: type, target: type) -> None:
    """Show in `help(target)` the parameters of `source` that it has too, and the attributes."""
    if source.__doc__ is None or target.__doc__ is None:  # under python -OO
        return
    text, own = inspect.cleandoc(source.__doc__), inspect.cleandoc(target.__doc__)
    shared = text[text.index("Parameters\n---") : text.index("Examples\n---")]
    for name in inspect.signature(source).parameters.keys() - inspect.signature(target).parameters:
        shared = re.sub(rf"^{name} : .*\n(    .*\n)*", "", shared, flags=re.MULTILINE)
    target.__doc__ = own.replace("Examples\n---", shared + "Examples\n---")
