"""Reduces the output of any ensemble to each class's share of the vote."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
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

KINDS = ("auto", "labels", "scores")
VOTINGS = ("hard", "soft")


@dataclass
class Tally:
    totals: Array
    """(n, l) votes or summed probabilities."""
    classes: np.ndarray | None = None
    n_voters: int | None = None
    open_ended: bool = False
    """Whether `classes` lists only those that someone voted for."""

    def shares(self) -> Array:
        """Rows that sum to 1; NaN where nobody voted."""
        xp = array_namespace(self.totals)
        total = self.totals.sum(axis=1, keepdims=True)
        return self.totals / xp.where(total > 0, total, np.nan)


def tally(votes: Any, X: Any, kind: str, voting: str, classes: Any, device: str) -> Tally:
    """Count `votes`, in any form that `ensemble_margin` takes, on `device`."""
    for name, value, known in (("kind", kind, KINDS), ("voting", voting, VOTINGS)):
        if value not in known:
            raise ValueError(f"{name}={value!r} is unknown. Use one of {known}.")
    if hasattr(votes, "fit") != (X is not None):
        raise ValueError("Pass either a fitted ensemble together with X=, or its votes without X.")
    if X is not None:
        return _ask(votes, X, voting, device)
    classes = None if classes is None else to_host(classes)
    if isinstance(votes, Mapping):
        result = _add_voters(votes.values(), voting, device)
    else:
        array = _placed(votes, device)
        if array.ndim not in (2, 3) or 0 in array.shape:
            raise ValueError(
                f"votes has shape {array.shape}. Pass (rows, classes) counts or probabilities, "
                "(rows, voters) labels, or (rows, voters, classes) probabilities."
            )
        if array.ndim == 3:
            result = _add_voters((array[:, t] for t in range(array.shape[1])), voting, device)
        elif kind == "labels" or array.dtype.kind not in "biuf":
            if kind == "scores":
                raise ValueError('kind="scores" needs numbers. For labels pass kind="labels".')
            return _count_labels(array, classes)
        else:
            result = _from_scores(array, kind)
    if classes is not None and classes.shape != result.totals.shape[1:]:
        raise ValueError(
            f"classes has {classes.size} entries, but the votes have {result.totals.shape[1]} "
            "classes. Name each column once, in order."
        )
    return Tally(result.totals, classes, result.n_voters)


def _placed(values: Any, device: str) -> Array:
    """Numbers go to `device`. Text stays on the host."""
    resident = on_device(values)
    array = namespace("cuda").asarray(values) if resident else np.asarray(values)
    resolved = resolve_device(device, cells=math.prod(array.shape), input_on_device=resident)
    return to_device(array, namespace(resolved)) if array.dtype.kind in "biuf" else array


def _checked_scores(array: Array) -> Array:
    xp = array_namespace(array)
    if array.dtype.kind not in "biuf" or bool(((array < 0) | xp.isinf(array)).any()):
        raise ValueError(
            "Vote counts and probabilities must be finite numbers of at least 0. Pass "
            'predict_proba rather than decision_function, or kind="labels" for predicted labels.'
        )
    return array.astype(np.float64)


def _from_scores(array: Array, kind: str) -> Tally:
    xp = array_namespace(array)
    scores = _checked_scores(array)
    if not bool((scores == xp.floor(scores)).all()):
        return Tally(scores)
    total = scores.sum(axis=1)
    most = int(total.max())
    # One vote a row is a unanimous probability if given as floats, but may be 0/1 labels if not.
    evenly_counted = int(total.min()) == most and (most > 1 or array.dtype.kind == "f")
    if kind == "auto" and not (evenly_counted and most > 0):
        raise ValueError(
            "votes holds whole numbers that could be labels or counts. Pass "
            'kind="labels" if each column is a voter, or kind="scores" if each is a class.'
        )
    return Tally(scores, n_voters=most if most > 1 else None)


def _count_labels(labels: Array, classes: np.ndarray | None) -> Tally:
    """A missing label is an abstention."""
    xp = array_namespace(labels)
    if xp is np:
        codes, seen = pd.factorize(labels.ravel())
    else:
        seen, codes = xp.unique(labels.ravel(), return_inverse=True)
        seen = to_host(seen)
    real = np.flatnonzero(~pd.isna(seen))
    open_ended = classes is None
    if classes is None:
        classes = seen[real]
    # The last column collects the abstentions.
    column = np.full(len(seen) + 1, len(classes))
    column[real] = positions(seen[real], classes, "votes")
    n_rows, width = len(labels), len(classes) + 1
    cells = to_device(column, xp)[codes].reshape(labels.shape) + xp.arange(n_rows)[:, None] * width
    counts = bin_sums(cells.ravel(), n_rows * width).reshape(n_rows, width)
    return Tally(counts[:, :-1].astype(np.float64), classes, labels.shape[1], open_ended)


def positions(labels: np.ndarray, classes: np.ndarray, name: str) -> np.ndarray:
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


def _add_voters(voters: Iterable[Any], voting: str, device: str) -> Tally:
    """Sum the voters' (n, l) probabilities. A voter abstains on a row where it has NaN."""
    totals, count = None, 0
    for voter in voters:
        proba = _checked_scores(_placed(voter, device))
        xp = array_namespace(proba)
        if proba.ndim != 2 or (totals is not None and proba.shape != totals.shape):
            raise ValueError(
                f"Voter {count} has shape {proba.shape}. All need the same (rows, classes) shape."
            )
        cast = proba.sum(axis=1, keepdims=True) > 0
        if voting == "hard":
            proba = proba.argmax(axis=1)[:, None] == xp.arange(proba.shape[1])
        vote = xp.where(cast, proba.astype(np.float64), 0.0)
        totals = vote if totals is None else totals + to_device(vote, array_namespace(totals))
        count += 1
    if totals is None:
        raise ValueError("votes is empty. Pass at least one voter.")
    return Tally(totals, n_voters=count)


def _ask(model: Any, X: Any, voting: str, device: str) -> Tally:
    if isinstance(model, Pipeline):
        return _ask(model[-1], model[:-1].transform(X) if len(model) > 1 else X, voting, device)
    if hasattr(model, "learner_proba"):
        result = _add_voters(model.learner_proba(X).values(), voting, device)
    elif isinstance(
        model, RandomForestClassifier | ExtraTreesClassifier | BaggingClassifier | VotingClassifier
    ):
        result = _add_voters(_member_outputs(model, X, voting), voting, device)
    elif hasattr(model, "predict_proba"):
        result = Tally(_checked_scores(_placed(model.predict_proba(X), device)))
        result.n_voters = getattr(model, "_n_voters", None)
    else:
        raise TypeError(
            f"{type(model).__name__} has no predict_proba, and its voters are out of reach. "
            'Collect their predictions as columns, and pass those with kind="labels".'
        )
    return Tally(result.totals, to_host(model.classes_), result.n_voters)


def _member_outputs(model: Any, X: Any, voting: str) -> Iterator[np.ndarray]:
    """These ensembles train their members on class positions, not on the labels."""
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
