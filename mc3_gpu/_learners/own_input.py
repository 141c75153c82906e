"""What a user's own classifier is handed, and which columns are to blame if it refuses them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._learners.base import LearnerError

MAX_NAMED = 5
_QUOTED = re.compile(r"""'([^']*)'|"([^"]*)\"""")
_OF_GAPS = re.compile(r"(?i)\b(nan|nat|na|none|nonetype|null|missing)\b")
_OF_TYPES = re.compile(r"(?i)dtype|float|numeric")


def suited(estimator: Any, X: Any) -> Any:
    """`X`, with a word in each gap of the columns that CatBoost takes as categories or text."""
    if not (isinstance(X, pd.DataFrame) and type(estimator).__module__.startswith("catboost")):
        return X
    params, filled = estimator.get_params(), {}
    for kind in ("cat_features", "text_features"):
        for column in () if params.get(kind) is None else params[kind]:
            name = column if isinstance(column, str) else X.columns[column]
            if name in X and (X[name].dtype.kind == "f" or X[name].isna().any()):
                filled[name] = X[name].astype(object).map(_word)
    return X.assign(**filled) if filled else X


@contextmanager
def naming_columns(X: Any) -> Iterator[None]:
    """Adds to a library's error the columns of `X` that it seems to be about."""
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        if hint := _hint(X, str(error)):
            raise ValueError(f"{hint}. It raised {type(error).__name__}: {error}") from error
        raise


class PredictionError(LearnerError, ValueError):
    """Also a ValueError, which is what most classifiers raise for rows that they refuse."""


@contextmanager
def predicting(name: str, X: Any) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except Exception as error:
        hint = _hint(X, str(error))
        raise PredictionError(
            f"Learner {name!r} failed on these rows{': ' * bool(hint)}{hint}. Correct them, or "
            f"refit it so that it takes them. It raised {type(error).__name__}: {error}"
        ) from error


def _word(cell: Any) -> str:
    """A gap turns whole numbers into floats, and CatBoost knows 7 as "7"."""
    if pd.isna(cell):
        return "nan"
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _hint(X: Any, message: str) -> str:
    if not isinstance(X, pd.DataFrame):
        nan = isinstance(X, np.ndarray) and _OF_GAPS.search(message) and np.isnan(X).any()
        return 'the view "codes" has NaN for gaps, which "scaled" fills' if nan else ""
    quoted = {one or other for one, other in _QUOTED.findall(message)}
    words = [name for name in X if X[name].dtype.kind not in "biuf"]
    holding = [name for name in words if X[name].dropna().astype(str).isin(quoted).any()]
    gappy = X.columns[X.isna().any()].tolist() if _OF_GAPS.search(message) else []
    for names, trouble in (
        (holding, "a value in"),
        (gappy, "the gaps in"),
        ([name for name in X if name in quoted], "the values of"),
        (words if _OF_TYPES.search(message) else [], "the type of"),
    ):
        if names:
            told = " or ".join(map(repr, names[:MAX_NAMED])) + " or others" * (
                len(names) > MAX_NAMED
            )
            return f"it seems not to take {trouble} column {told}"
    return ""
