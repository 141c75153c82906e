"""Summaries of records."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import pandas as pd
from scipy.stats import binomtest, gmean

from bench.records import unpack_hits


def by_set(frame: pd.DataFrame, score: str, methods: Iterable[str] | None = None) -> pd.DataFrame:
    """A line a set and a column a method: the mean over folds. NaN where it has not run."""
    frame = frame.reindex(columns=["dataset", "method", score])
    table = frame.groupby(["dataset", "method"])[score].mean().unstack()
    return table if methods is None else table.reindex(columns=list(methods))


def geometric_ratio(ours: pd.Series, theirs: pd.Series) -> float:
    """Over the sets that both have."""
    ratios = (ours / theirs).dropna()
    return float(gmean(ratios)) if len(ratios) else np.nan


def composite(auc: pd.DataFrame, f_score: pd.DataFrame) -> pd.DataFrame:
    """Each score over the set's best, summed: 2 for a method that leads in both."""
    return auc.div(auc.max(axis=1), axis=0) + f_score.div(f_score.max(axis=1), axis=0)


def mcnemar(first: np.ndarray, second: np.ndarray) -> tuple[int, int, float]:
    """Rows that only the first gets right, only the second, and the exact two-sided p-value."""
    wins, losses = int((first & ~second).sum()), int((second & ~first).sum())
    return wins, losses, float(binomtest(wins, wins + losses).pvalue) if wins + losses else 1.0


def pooled_hits(frame: pd.DataFrame, dataset: str, method: str) -> np.ndarray:
    """Folds test different rows, so together they are one sample."""
    rows = frame[(frame["dataset"] == dataset) & (frame["method"] == method)]
    return np.concatenate([unpack_hits(text) for text in rows.sort_values("fold")["hits"]])
