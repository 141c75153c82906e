"""The ensemble margin and the diversity measure built on it, from votes in any form."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from sklearn.ensemble import (
    BaggingClassifier,
    ExtraTreesClassifier,
    RandomForestClassifier,
    VotingClassifier,
)
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted, validate_data

from mc3_gpu._device import (
    Array,
    array_namespace,
    bin_sums,
    namespace,
    resolve_device,
    to_device,
    to_host,
)
from mc3_gpu._tables import on_device
from mc3_gpu._tables.validation import to_numpy

KINDS = ("auto", "labels", "scores")
VOTINGS = ("hard", "soft")
ENSEMBLES = (RandomForestClassifier, ExtraTreesClassifier, BaggingClassifier, VotingClassifier)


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
    """Compute the ensemble margin, which says how clearly the vote on each row is decided.

    Without `y`: the winning class's fraction of the votes minus the runner-up's, from 0 to 1.
    With `y`: the label's fraction minus the best other class's, from -1 to 1.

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
    counts = count_votes(votes, X, kind, voting, classes, device)
    fractions = counts.fractions()
    xp = array_namespace(fractions)
    codes = None
    if y is not None:
        codes = to_device(_find_label_columns(y, counts, getattr(votes, "columns", [])), xp)
        fractions = xp.concatenate([fractions, fractions[:, :1] * 0], axis=1)
    given = next(iter(votes.values())) if isinstance(votes, dict) else votes
    input_xp = namespace("cuda" if on_device(given) or on_device(X) else "cpu")
    return to_device(compute_margins(fractions, codes), input_xp)


def margin_diversity(
    votes: Any,
    *,
    X: Any = None,
    n_voters: int | None = None,
    kind: str = "auto",
    voting: str = "hard",
    device: str = "auto",
) -> float:
    """Compute an ensemble's diversity: 0 if always unanimous, 1 if never decided by over a vote.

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
    counts = count_votes(votes, X, kind, voting, None, device)
    count = counts.n_voters if n_voters is None else n_voters
    if not isinstance(count, Integral) or count < 2:
        raise ValueError(
            f"Diversity needs at least two voters, but their number is {count}. Pass each "
            "voter's output, or n_voters= with averaged probabilities."
        )
    margin = compute_margins(counts.fractions())
    xp = array_namespace(margin)
    margin = margin[~xp.isnan(margin)]
    if len(margin) == 0:
        raise ValueError("No row has any vote. Check votes for NaN and for rows of zeros.")
    return float(xp.log(1 / xp.maximum(margin, 1 / int(count))).mean()) / math.log(count)


def compute_margins(fractions: Array, codes: Array | None = None) -> Array:
    """Return the vote fraction of each row's class in `codes` (or winner) minus the best other."""
    xp = array_namespace(fractions)
    if fractions.shape[1] == 0:
        return xp.full(len(fractions), np.nan)
    codes = fractions.argmax(axis=1) if codes is None else codes
    own = codes[:, None] == xp.arange(fractions.shape[1])
    return xp.where(own, fractions, 0).sum(axis=1) - xp.where(own, 0, fractions).max(axis=1)


def _find_label_columns(y: Any, counts: VoteCounts, headers: Any) -> np.ndarray:
    """Return the vote column of each label in `y`; one past the last if nobody voted for it.

    Raises ValueError unless `y` has a label for every row.
    """
    labels = to_numpy(y)
    n_rows, n_classes = counts.totals.shape
    if labels.shape != (n_rows,) or pd.isna(labels).any():
        raise ValueError(
            f"y must hold one label for each of the {n_rows} rows, with none missing, "
            f"but it has shape {labels.shape} and {pd.isna(labels).sum()} missing values."
        )
    classes = counts.classes
    if classes is None:
        seen = np.asarray(pd.factorize(labels, sort=True)[1])
        classes = seen if len(seen) == n_classes else np.arange(n_classes)
        if set(seen.tolist()) <= set(headers):
            classes = np.asarray(headers)
    elif counts.open_ended:
        found = pd.Index(classes, dtype=object).get_indexer(pd.Index(labels, dtype=object))
        if (found >= 0).any():
            return np.where(found < 0, n_classes, found)
    return _find_positions(labels, classes, "y")


@dataclass
class VoteCounts:
    """An ensemble's votes for each row and class, with the classes and voters where known."""

    totals: Array
    """(n, l) votes or summed probabilities."""
    classes: np.ndarray | None = None
    n_voters: int | None = None
    open_ended: bool = False
    """Whether `classes` lists only those that someone voted for."""

    def fractions(self) -> Array:
        """Return `totals` normalised so that rows sum to 1, with NaN where nobody voted."""
        xp = array_namespace(self.totals)
        total = self.totals.sum(axis=1, keepdims=True)
        return self.totals / xp.where(total > 0, total, np.nan)


def count_votes(
    votes: Any, X: Any, kind: str, voting: str, classes: Any, device: str
) -> VoteCounts:
    """Validate `votes`, in any form that `ensemble_margin` takes, and count them on `device`."""
    for name, value, known in (("kind", kind, KINDS), ("voting", voting, VOTINGS)):
        if value not in known:
            raise ValueError(f"{name}={value!r} is unknown. Use one of {known}.")
    if hasattr(votes, "fit") != (X is not None):
        raise ValueError("Pass either a fitted ensemble together with X=, or its votes without X.")
    if X is not None:
        return _collect_votes(votes, X, voting, device)
    classes = None if classes is None else to_host(classes)
    if isinstance(votes, Mapping):
        result = _sum_voters(votes.values(), voting, device)
    else:
        array = _move_to_device(votes, device)
        if array.ndim not in (2, 3) or 0 in array.shape:
            raise ValueError(
                f"votes has shape {array.shape}. Pass (rows, classes) counts or probabilities, "
                "(rows, voters) labels, or (rows, voters, classes) probabilities."
            )
        if array.ndim == 3:
            result = _sum_voters((array[:, t] for t in range(array.shape[1])), voting, device)
        elif kind == "labels" or array.dtype.kind not in "biuf":
            if kind == "scores":
                raise ValueError('kind="scores" needs numbers. For labels pass kind="labels".')
            return _count_labels(array, classes)
        else:
            result = _count_scores(array, kind)
    if classes is not None and classes.shape != result.totals.shape[1:]:
        raise ValueError(
            f"classes has {classes.size} entries, but the votes have {result.totals.shape[1]} "
            "classes. Name each column once, in order."
        )
    return VoteCounts(result.totals, classes, result.n_voters)


def _move_to_device(values: Any, device: str) -> Array:
    """Return `values` as an array, on `device` if it is numeric and otherwise on the host."""
    resident = on_device(values)
    array = namespace("cuda").asarray(values) if resident else np.asarray(values)
    resolved = resolve_device(device, cells=math.prod(array.shape), input_on_device=resident)
    return to_device(array, namespace(resolved)) if array.dtype.kind in "biuf" else array


def _check_nonnegative(array: Array) -> Array:
    """Return `array` as float64. Raise ValueError unless it holds numbers >= 0 or NaN."""
    xp = array_namespace(array)
    if array.dtype.kind not in "biuf" or bool(((array < 0) | xp.isinf(array)).any()):
        raise ValueError(
            "Vote counts and probabilities must be finite numbers of at least 0. Pass "
            'predict_proba rather than decision_function, or kind="labels" for predicted labels.'
        )
    return array.astype(np.float64)


def _count_scores(array: Array, kind: str) -> VoteCounts:
    """Read `array` (rows, classes) as probabilities or counts; refuse it if it could be labels."""
    xp = array_namespace(array)
    scores = _check_nonnegative(array)
    if not bool((scores == xp.floor(scores)).all()):
        return VoteCounts(scores)
    total = scores.sum(axis=1)
    most = int(total.max())
    # One vote a row is a unanimous probability if given as floats, but may be 0/1 labels if not.
    evenly_counted = int(total.min()) == most and (most > 1 or array.dtype.kind == "f")
    if kind == "auto" and not (evenly_counted and most > 0):
        raise ValueError(
            "votes holds whole numbers that could be labels or counts. Pass "
            'kind="labels" if each column is a voter, or kind="scores" if each is a class.'
        )
    return VoteCounts(scores, n_voters=most if most > 1 else None)


def _count_labels(labels: Array, classes: np.ndarray | None) -> VoteCounts:
    """Count the predicted `labels` (rows, voters) by class. A missing label is an abstention."""
    xp = array_namespace(labels)
    if xp is np:
        codes, seen = pd.factorize(labels.ravel())
    else:
        seen, codes = xp.unique(labels.ravel(), return_inverse=True)
        seen = to_host(seen)
    present = np.flatnonzero(~pd.isna(seen))
    open_ended = classes is None
    if classes is None:
        classes = seen[present]
    # The last column collects the abstentions.
    column = np.full(len(seen) + 1, len(classes))
    column[present] = _find_positions(seen[present], classes, "votes")
    n_rows, width = len(labels), len(classes) + 1
    cells = to_device(column, xp)[codes].reshape(labels.shape) + xp.arange(n_rows)[:, None] * width
    counts = bin_sums(cells.ravel(), n_rows * width).reshape(n_rows, width)
    return VoteCounts(counts[:, :-1].astype(np.float64), classes, labels.shape[1], open_ended)


def _find_positions(labels: np.ndarray, classes: np.ndarray, name: str) -> np.ndarray:
    """Return the position of each label in `classes`. Errors call the labels `name`."""
    index = pd.Index(classes, dtype=object)
    if not index.is_unique:
        raise ValueError("classes repeats a label. Name each class once.")
    codes, seen = pd.factorize(labels, use_na_sentinel=False)
    found = index.get_indexer(pd.Index(seen, dtype=object))
    if (found < 0).any():
        raise ValueError(
            f"{name} holds {seen[found < 0].tolist()[0]!r}, which is not among the classes "
            f"{classes[:20].tolist()}. Correct it, or pass classes= with every class in order."
        )
    return found[codes]


def _sum_voters(voters: Iterable[Any], voting: str, device: str) -> VoteCounts:
    """Sum the voters' (n, l) probabilities. A voter abstains on a row where it has NaN.

    Raises ValueError if there is no voter, or if their shapes differ.
    """
    totals, count = None, 0
    for voter in voters:
        proba = _check_nonnegative(_move_to_device(voter, device))
        xp = array_namespace(proba)
        if proba.ndim != 2 or (totals is not None and proba.shape != totals.shape):
            raise ValueError(
                f"Voter {count} has shape {proba.shape}. All need the same (rows, classes) shape."
            )
        has_voted = proba.sum(axis=1, keepdims=True) > 0
        if voting == "hard":
            proba = proba.argmax(axis=1)[:, None] == xp.arange(proba.shape[1])
        vote = xp.where(has_voted, proba.astype(np.float64), 0.0)
        totals = vote if totals is None else totals + to_device(vote, array_namespace(totals))
        count += 1
    if totals is None:
        raise ValueError("votes is empty. Pass at least one voter.")
    return VoteCounts(totals, n_voters=count)


def _collect_votes(model: Any, X: Any, voting: str, device: str) -> VoteCounts:
    """Count the votes of a fitted `model`'s members on `X`, or else use its `predict_proba`.

    Raises TypeError if it offers neither.
    """
    if isinstance(model, Pipeline):
        X = model[:-1].transform(X) if len(model) > 1 else X
        return _collect_votes(model[-1], X, voting, device)
    if hasattr(model, "learner_proba"):
        result = _sum_voters(model.learner_proba(X).values(), voting, device)
    elif isinstance(model, ENSEMBLES):
        result = _sum_voters(_predict_members(model, X, voting), voting, device)
    elif hasattr(model, "predict_proba"):
        result = VoteCounts(_check_nonnegative(_move_to_device(model.predict_proba(X), device)))
        result.n_voters = getattr(model, "_n_voters", None)
    else:
        raise TypeError(
            f"{type(model).__name__} has no predict_proba, and its members cannot be read. "
            'Collect their predictions as columns, and pass those with kind="labels".'
        )
    return VoteCounts(result.totals, to_host(model.classes_), result.n_voters)


def _predict_members(model: Any, X: Any, voting: str) -> Iterator[np.ndarray]:
    """Yield the probabilities or one-hot votes (n, l) of each member of a scikit-learn ensemble.

    These ensembles train their members on class positions, not on the labels.
    """
    check_is_fitted(model)
    if not isinstance(model, VotingClassifier):
        X = validate_data(model, X, reset=False, accept_sparse="csr", ensure_all_finite=False)
    n_rows = X.shape[0] if sparse.issparse(X) else len(X)
    columns = getattr(model, "estimators_features_", None)
    for position, member in enumerate(model.estimators_):
        seen = X if columns is None else X[:, columns[position]]
        proba = np.zeros((n_rows, len(model.classes_)))
        if voting == "soft" and hasattr(member, "predict_proba"):
            proba[:, member.classes_.astype(int)] = member.predict_proba(seen)
        else:
            proba[np.arange(n_rows), member.predict(seen).astype(int)] = 1
        yield proba
