"""Finds wrong labels by their out-of-fold margin."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state

from mc3_gpu._device import Array, namespace, row_chunks, to_device, to_host
from mc3_gpu._learners.base import Learner, Params
from mc3_gpu._learners.catalogue import resolve_learner
from mc3_gpu._learners.self_test import require_learners
from mc3_gpu._learners.user import UserLearner
from mc3_gpu._method.crossfit.folds import Splitting
from mc3_gpu._method.views.derived import DerivedView
from mc3_gpu._tables import as_table, encode_labels
from mc3_gpu._tables.features.table import EncodedTable
from mc3_gpu._tables.features.training_set import Fold, TrainingSet, subsample
from mc3_gpu._tables.features.typed import TypedReader, has_tokens
from mc3_gpu._tables.features.view import Cache
from mc3_gpu._tables.labels import check_order
from mc3_gpu._tables.validation import check_count
from mc3_gpu._target import Classes
from mc3_gpu.margin._measures import margins
from mc3_gpu.margin._noise import NoiseModel
from mc3_gpu.margin._rows import check_informative, fit_folds, placed_for

# Each setting is a voter. Large leaves and neighbourhoods smooth noise; small ones keep detail.
VOTERS: dict[str, list[Params]] = {
    "forest": [{"min_samples_leaf": 1}, {"min_samples_leaf": 5}],
    "knn": [{"n_neighbors": 5}, {"n_neighbors": 20}],
    "logistic": [{}],
    "sparse": [{"C": 0.5}, {"C": 3.0}],
}
# Added to probabilities before taking logarithms, so that no voter has a veto.
SMOOTHING = 0.05
# The noise model has few parameters, and is fitted on at most this many votes.
NOISE_MODEL_CELLS = 5_000_000


def find_mislabeled(
    X: Any,
    y: Any,
    *,
    voters: Any = None,
    cv: int = 5,
    device: str = "auto",
    n_jobs: int | None = None,
    random_state: Any = None,
) -> pd.DataFrame:
    """The rows whose label is more likely wrong than right, most suspect first.

    Every row is voted on by models that never saw it. The amount of noise is estimated from the
    rows on which they are surest, so it need not be known. Where even those are often wrong, as
    with credit default, many correct rows are flagged.

    Parameters
    ----------
    X : table of shape (rows, columns)
        Any table that `MC3RClassifier` takes, with text and gaps.
    y : array of shape (rows,)
        The labels to check.
    voters : list or None, default None
        Built-in learners' names and scikit-learn-style classifiers. None is
        `["forest", "knn", "logistic"]`, and "sparse" too for text or many categories.
        "logistic" also gets the ratios and encodings that the classifiers derive.
    cv : int, default 5
        The number of folds.
    device : "auto", "cpu" or "cuda", default "auto"
        Where the work is done, as in `MC3RClassifier`.
    n_jobs : int or None, default None
        Threads for the voters that run on the CPU; None is one, and -1 is all cores.
    random_state : int, RandomState or None, default None
        Seeds the folds and the voters.

    Returns
    -------
    DataFrame
        `row` (the position in `X`), `label`, `suggested` (the vote's winner) and `margin` (the
        label's share of the pooled vote minus that of all other classes, from -1 up to 0). If `X`
        or `y` has an index, these rows keep theirs. Where that may repeat, remove them by `row`.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu.margin import find_mislabeled
    >>> X, y = load_iris(return_X_y=True)
    >>> y[7] = 2
    >>> found = find_mislabeled(X, y, voters=["knn", "lda"], random_state=0)
    >>> found[["row", "label", "suggested"]].head(1).to_numpy().tolist()
    [[7, 2, 0]]
    """
    table = as_table(X)
    classes, codes = encode_labels(y, table.shape[0])
    check_order(X, y=y)
    ranked = rank_outvoted(
        table, codes, voters, cv, device, n_jobs, check_random_state(random_state)
    )
    return with_labels(ranked[ranked["flagged"]], classes, codes, row_index(X, y))


def row_index(X: Any, y: Any) -> pd.Index | None:
    """The user's own names for the rows, if they came as a pandas or cuDF object."""
    for values in (X, y):
        if hasattr(values, "iloc"):
            return values.index.to_pandas() if hasattr(values.index, "to_pandas") else values.index
    return None


def with_labels(
    ranked: pd.DataFrame, classes: np.ndarray, codes: np.ndarray, index: pd.Index | None
) -> pd.DataFrame:
    rows = ranked["row"].to_numpy()
    return pd.DataFrame(
        {
            "row": rows,
            "label": classes[codes[rows]],
            "suggested": classes[ranked["winner"].to_numpy()],
            "margin": ranked["margin"].to_numpy(),
        },
        None if index is None else index[rows],
    )


def rank_outvoted(
    table: Any,
    codes: np.ndarray,
    voters: Any,
    cv: int,
    device: str,
    n_jobs: int | None,
    rng: np.random.RandomState,
) -> pd.DataFrame:
    """The rows whose label loses the vote, by rising margin: row, winner, margin, flagged."""
    check_count("cv", cv, 2)
    seed = rng.randint(2**31 - 1)
    return placed_for(table, device, partial(_rank_on, table, codes, voters, cv, n_jobs, seed))


def _rank_on(
    table: Any, codes: np.ndarray, voters: Any, cv: int, n_jobs: int | None, seed: int, device: str
) -> pd.DataFrame:
    xp, n_classes = namespace(device), int(codes.max()) + 1
    encoded = EncodedTable.fit(table, xp, components=True)
    check_informative(encoded.encoder.categories)
    panel = _resolve_voters(voters, device, has_tokens(encoded.encoder))
    require_learners((learner for learner, _ in panel), device)
    forms = {"derived" if _derives(learner) else learner.representation for learner, _ in panel}
    features = replace(encoded.features, typed=TypedReader.fit(table, encoded.encoder, forms)[1])
    data = TrainingSet(features, codes, Classes(n_classes), seed=seed)
    logits = _out_of_fold_logits(data, panel, Splitting(table, codes).folds(cv, seed), n_jobs)

    cells = logits.shape[1] * logits.shape[2]
    sample = subsample(np.arange(len(codes)), codes, NOISE_MODEL_CELLS // cells, seed)
    model = NoiseModel.fit(to_host(logits[to_device(sample, xp)]), codes[sample])
    parts = []
    for rows in row_chunks(xp, len(codes), 16 * cells):
        proba, wrong = model.judge(logits[rows], data.y[rows])
        # Against all other classes together: a label is no likelier for having two rivals.
        margin = 2 * proba[xp.arange(len(proba)), data.y[rows]] - 1
        lost = margins(proba, data.y[rows]) < 0
        parts.append([to_host(a) for a in (proba.argmax(axis=1), lost, margin, wrong)])
    winner, lost, margin, wrong = map(np.concatenate, zip(*parts, strict=True))

    # If the voters recognise no row of a class, they know too little about it to doubt any.
    recognised = np.bincount(codes[winner == codes], minlength=n_classes) > 0
    order = np.flatnonzero(lost & recognised[codes])
    order = order[np.argsort(margin[order], kind="stable")]
    return pd.DataFrame(
        {
            "row": order,
            "winner": winner[order],
            "margin": margin[order],
            "flagged": wrong[order] > 0.5,
        }
    )


def _derives(learner: Learner) -> bool:
    return learner.name == "logistic" and not isinstance(learner, UserLearner)


def _batches(
    learner: Learner, data: TrainingSet, folds: list[Fold]
) -> Iterator[tuple[TrainingSet, list[Fold]]]:
    """The folds that are fitted together, with the rows as they see them."""
    shared = []
    for fold in folds:
        if _derives(learner) and (fitted := DerivedView().fit(data, [fold], Cache())):
            yield data.with_features(fitted[0][1]), [fold]
        else:
            shared.append(fold)
    if shared:
        yield from ((data, batch) for batch in learner.group_folds(data, shared))


def _resolve_voters(voters: Any, device: str, tokens: bool) -> list[tuple[Learner, list[Params]]]:
    if voters is None:
        voters = [name for name in VOTERS if tokens or name != "sparse"]
    if not isinstance(voters, list | tuple) or not voters:
        raise ValueError(
            f"voters={voters!r} is not a list of voters. Pass names and classifiers, as in "
            '["knn", ExtraTreesClassifier()].'
        )
    return [
        (resolve_learner(voter, "auto", device), VOTERS.get(voter, [{}]))
        if isinstance(voter, str)
        else (
            UserLearner(*voter if isinstance(voter, tuple) else (type(voter).__name__, voter)),
            [{}],
        )
        for voter in voters
    ]


def _out_of_fold_logits(
    data: TrainingSet,
    panel: list[tuple[Learner, list[Params]]],
    folds: list[Fold],
    n_jobs: int | None,
) -> Array:
    """(n, classes, voters), centred over the classes."""
    xp, n_voters = data.xp, sum(len(grid) for _, grid in panel)
    logits = xp.empty((n_voters, data.n_rows, data.n_classes), np.float32)
    first = 0
    for learner, grid in panel:
        for seen, batch in _batches(learner, data, folds):
            for voter, fits in enumerate(
                fit_folds(learner, seen, batch, grid, "voters", n_jobs), first
            ):
                for fold, fit in zip(batch, fits, strict=True):
                    scores = (
                        fit.held_out if learner.returns_scores else xp.log(fit.held_out + SMOOTHING)
                    )
                    if not bool(xp.isfinite(scores).all()):
                        raise ValueError(
                            f"Voter {learner.name!r} gave NaN or infinity. Leave it out of voters."
                        )
                    logits[voter][data.to_device(fold.test)] = scores - scores.mean(
                        axis=1, keepdims=True
                    )
        first += len(grid)
    return logits.transpose(1, 2, 0)
