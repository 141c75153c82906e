"""The declared order of ordinal labels, which `classes_` does not follow: it is sorted."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class OrderedScoring:
    """A `scoring` parameter, with the rank of each of `classes_` in their declared order."""

    scoring: Any
    ranks: list[int]


def declared_ranks(y: Any, classes: np.ndarray) -> list[int] | None:
    """Return each class's rank if `y` is an ordered categorical whose order is not the sorted one.

    Two classes have a positive class instead of an order.
    """
    y = y.to_pandas() if hasattr(y, "to_pandas") else y
    dtype = y.dtypes.iloc[0] if isinstance(y, pd.DataFrame) else getattr(y, "dtype", None)
    if len(classes) < 3 or not (isinstance(dtype, pd.CategoricalDtype) and dtype.ordered):
        return None
    ranks = dtype.categories.get_indexer(classes).argsort().argsort().tolist()
    return None if ranks == sorted(ranks) else ranks
