"""Ratios to the anchor, and Elo among the published methods."""

from __future__ import annotations

import numpy as np
import pandas as pd
from scipy.stats import gmean

ANCHOR = "AutoGluon 1.4 (best, 4h)"
BASELINE, BASELINE_ELO = "RF (default)", 1000


def elo(errors: pd.DataFrame) -> pd.Series:
    """Bradley-Terry ratings from a table of sets by methods. A tie is half a win.

    Each method also draws one game with an average opponent, so that no rating is infinite.
    """
    values = errors.to_numpy(float)[:, :, None]
    others = values.transpose(0, 2, 1)
    wins = ((values < others) + 0.5 * (values == others)).sum(axis=0)
    np.fill_diagonal(wins, 0)
    games, won, strength = wins + wins.T, wins.sum(axis=1) + 0.5, np.ones(len(wins))
    for _ in range(500):
        strength = won / ((games / np.add.outer(strength, strength)).sum(1) + 1 / (strength + 1))
        strength /= gmean(strength)
    ratings = pd.Series(400 * np.log10(strength), errors.columns)
    return ratings - ratings[BASELINE] + BASELINE_ELO


def standing(errors: pd.Series, published: pd.DataFrame) -> dict[str, float]:
    """Of a method with these errors by set, when it alone joins the `published` errors."""
    errors = errors.dropna()
    field = published.loc[errors.index]
    ratios = errors / field[ANCHOR]
    ratings = elo(field if errors.name in field else field.join(errors))
    return {
        "sets": len(errors),
        "ratio": gmean(ratios),
        "median": ratios.median(),
        "worst": ratios.max(),
        "Elo": ratings[errors.name],
        "Elo - anchor's": ratings[errors.name] - ratings[ANCHOR],
        "rank": ratings.rank(ascending=False)[errors.name],
    }
