"""The ensemble margin, and the diversity measure built on it."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._device import Array, array_namespace, namespace, to_device, to_host
from mc3_gpu._tables import on_device
from mc3_gpu.margin._votes import Tally, positions, tally


def ensemble_margin(
    votes: Any,
    y: Any = None,
    *,
    X: Any = None,
    classes: Any = None,
    kind: str = "auto",
    voting: str = "hard",
    device: str = "auto",
) -> Array:
    """How clearly an ensemble decides each row.

    Without `y`: the winning class's share of the vote minus the runner-up's, from 0 to 1.
    With `y`: the label's share minus the best other class's, from -1 to 1.

    Parameters
    ----------
    votes : array, dict or fitted classifier
        (n, classes) vote counts or probabilities; (n, voters) predicted labels;
        (n, voters, classes) probabilities; a dict of (n, classes) probabilities, as
        `learner_proba` returns; or a fitted classifier. MC3 models and scikit-learn's forests,
        bagging and voting ensembles give each member one vote; others give `predict_proba`.
    y : labels of shape (n,), optional
    X : table
        The rows to vote on, if `votes` is a classifier.
    classes : array, optional
        The class of each column. By default: a DataFrame's headers if they cover `y`; else the
        sorted labels in `y` if there is one for each column; else 0, 1, 2, ...
    kind : {"auto", "labels", "scores"}
        What a two-dimensional `votes` holds. "auto" reads text as labels, and as scores both
        fractions and whole numbers whose rows all have one sum. It refuses to guess the rest.
    voting : {"hard", "soft"}
        Whether a member votes for its likeliest class, or with its probabilities.
    device : {"auto", "cpu", "cuda"}

    Returns
    -------
    array of shape (n,), CuPy if the input is
        NaN where nobody voted.
    """
    counted = tally(votes, X, kind, voting, classes, device)
    shares = counted.shares()
    xp = array_namespace(shares)
    codes = None
    if y is not None:
        codes = to_device(_label_columns(y, counted, getattr(votes, "columns", [])), xp)
        shares = xp.concatenate([shares, shares[:, :1] * 0], axis=1)
    given = next(iter(votes.values())) if isinstance(votes, dict) else votes
    home = namespace("cuda" if on_device(given) or on_device(X) else "cpu")
    return to_device(margins(shares, codes), home)


def margin_diversity(
    votes: Any,
    *,
    X: Any = None,
    n_voters: int | None = None,
    kind: str = "auto",
    voting: str = "hard",
    device: str = "auto",
) -> float:
    """An ensemble's diversity: 0 if it is always unanimous, 1 if it never wins by over one vote.

    It is the mean over rows of -ln max(margin, 1/T) / ln T, for T voters and the unsupervised
    margin, so rows with low margins count most. `n_voters` gives T where `votes` holds only
    averaged probabilities. The other parameters are those of `ensemble_margin`.
    """
    counted = tally(votes, X, kind, voting, None, device)
    count = counted.n_voters if n_voters is None else n_voters
    if not isinstance(count, Integral) or count < 2:
        raise ValueError(
            f"Diversity needs at least two voters, but their number is {count}. Pass each "
            "voter's output, or n_voters= with averaged probabilities."
        )
    margin = margins(counted.shares())
    xp = array_namespace(margin)
    margin = margin[~xp.isnan(margin)]
    if len(margin) == 0:
        raise ValueError("No row has any vote. Check votes for NaN and for rows of zeros.")
    return float(xp.log(1 / xp.maximum(margin, 1 / int(count))).mean()) / math.log(count)


def margins(shares: Array, codes: Array | None = None) -> Array:
    """The share of each row's class in `codes`, or of its winner, minus the best other share."""
    xp = array_namespace(shares)
    if shares.shape[1] == 0:
        return xp.full(len(shares), np.nan)
    codes = shares.argmax(axis=1) if codes is None else codes
    own = codes[:, None] == xp.arange(shares.shape[1])
    return xp.where(own, shares, 0).sum(axis=1) - xp.where(own, 0, shares).max(axis=1)


def _label_columns(y: Any, counted: Tally, headers: Any) -> np.ndarray:
    """Each label's column; one past the last for a class that nobody voted for."""
    labels = to_host(y.to_pandas() if hasattr(y, "to_pandas") else y)
    n_rows, n_classes = counted.totals.shape
    if labels.shape != (n_rows,) or pd.isna(labels).any():
        raise ValueError(
            f"y must hold one label for each of the {n_rows} rows, with none missing, "
            f"but it has shape {labels.shape} and {pd.isna(labels).sum()} gaps."
        )
    classes = counted.classes
    if classes is None:
        seen = np.asarray(pd.factorize(labels, sort=True)[1])
        classes = seen if len(seen) == n_classes else np.arange(n_classes)
        if set(seen.tolist()) <= set(headers):
            classes = np.asarray(headers)
    elif counted.open_ended:
        found = pd.Index(classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))
        if (found >= 0).any():
            return np.where(found < 0, n_classes, found)
    return positions(labels, classes, "y")
