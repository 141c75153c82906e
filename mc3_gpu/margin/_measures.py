"""The ensemble margin, and the diversity measure built on it."""

from __future__ import annotations

import math
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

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
) -> NDArray[np.floating[Any]]:
    """How clearly an ensemble decides each row.

    Without `y`: the winning class's share of the vote minus the runner-up's, from 0 to 1.
    With `y`: the label's share minus the best other class's, from -1 to 1.

    Parameters
    ----------
    votes : array, dict or fitted classifier
        Counts or probabilities (rows, classes); predicted labels (rows, voters); probabilities
        (rows, voters, classes); a dict as from `learner_proba`; or a fitted classifier. In MC3
        models each learner of each level has one vote, as has each member of scikit-learn's
        forests, bagging and voting ensembles. Other classifiers give their `predict_proba`.
    y : array of shape (rows,) or None, default None
        The labels, for the supervised margin.
    X : table of shape (rows, columns) or None, default None
        The rows to vote on, if `votes` is a classifier.
    classes : array of shape (classes,) or None, default None
        The class of each column. None is a DataFrame's headers if they cover `y`; else the
        sorted labels in `y` if there is one for each column; else 0, 1, 2, ...
    kind : "auto", "labels" or "scores", default "auto"
        What a two-dimensional `votes` holds. "auto" reads text as labels, and as scores both
        fractions and whole numbers whose rows all have one sum. It refuses to guess the rest.
    voting : "hard" or "soft", default "hard"
        Whether a member votes for its likeliest class, or with its probabilities.
    device : "auto", "cpu" or "cuda", default "auto"
        Where the work is done, as in `MC3RClassifier`.

    Returns
    -------
    array of shape (rows,)
        NaN where nobody voted; CuPy if the input is on a GPU.

    Examples
    --------
    >>> from mc3_gpu.margin import ensemble_margin
    >>> votes = [["cat", "cat", "cat", "cat"], ["cat", "cat", "cat", "dog"]]
    >>> ensemble_margin(votes).tolist()
    [1.0, 0.5]
    >>> ensemble_margin(votes, ["cat", "dog"]).tolist()
    [1.0, -0.5]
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

    It is the mean over rows of `-ln(max(margin, 1 / T)) / ln(T)`, for T voters and the
    unsupervised margin, so rows with low margins count most. The formula is this library's own.

    Parameters
    ----------
    votes : array, dict or fitted classifier
        As in `ensemble_margin`.
    X : table of shape (rows, columns) or None, default None
        As in `ensemble_margin`.
    n_voters : int or None, default None
        T, which is needed where `votes` holds only averaged probabilities.
    kind : "auto", "labels" or "scores", default "auto"
        As in `ensemble_margin`.
    voting : "hard" or "soft", default "hard"
        As in `ensemble_margin`.
    device : "auto", "cpu" or "cuda", default "auto"
        Where the work is done, as in `MC3RClassifier`.

    Returns
    -------
    float

    Examples
    --------
    >>> from mc3_gpu.margin import margin_diversity
    >>> round(margin_diversity([["cat", "cat", "cat"], ["cat", "cat", "dog"]]), 2)
    0.5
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
