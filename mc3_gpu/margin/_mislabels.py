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
from mc3_gpu.margin._measures import compute_margins
from mc3_gpu.margin._noise import NoiseModel
from mc3_gpu.margin._rows import check_informative, fit_folds, run_for_table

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
    """Find the rows whose label is more likely wrong than right, most suspect first.

    Every row is voted on by models that never saw it. The amount of noise is estimated from the
    rows on which they are most confident, so it need not be known. Where even those are often
    wrong, as with credit default, many correct rows are flagged.

    Parameters
    ----------
    X : table of shape (rows, columns)
        Any table that `MC3RClassifier` takes, with text and missing values.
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
        label's predicted probability minus that of all other classes, from -1 up to 0). If `X`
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
    rng = check_random_state(random_state)
    ranked = rank_suspects(table, codes, voters, cv, device, n_jobs, rng)
    return make_suspect_table(ranked[ranked["flagged"]], classes, codes, get_row_index(X, y))


def get_row_index(X: Any, y: Any) -> pd.Index | None:
    """Return the index of `X` or else of `y`, if either is a pandas or cuDF object."""
    for values in (X, y):
        if hasattr(values, "iloc"):
            return values.index.to_pandas() if hasattr(values.index, "to_pandas") else values.index
    return None


def make_suspect_table(
    ranked: pd.DataFrame, classes: np.ndarray, codes: np.ndarray, index: pd.Index | None
) -> pd.DataFrame:
    """Convert rows of `rank_suspects` to the DataFrame that `find_mislabeled` returns."""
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


def rank_suspects(
    table: Any,
    codes: np.ndarray,
    voters: Any,
    cv: int,
    device: str,
    n_jobs: int | None,
    rng: np.random.RandomState,
) -> pd.DataFrame:
    """Return the rows whose label loses the out-of-fold vote, lowest margin first.

    The columns are `row`, `winner` (a class position), `margin`, and `flagged`, which is True
    where the label is more likely wrong than right.
    """
    check_count("cv", cv, 2)
    seed = rng.randint(2**31 - 1)
    return run_for_table(table, device, partial(_rank_on, table, codes, voters, cv, n_jobs, seed))


def _rank_on(
    table: Any, codes: np.ndarray, voters: Any, cv: int, n_jobs: int | None, seed: int, device: str
) -> pd.DataFrame:
    """Compute `rank_suspects` on `device`: cross-validate the voters, then fit a noise model."""
    xp, n_classes = namespace(device), int(codes.max()) + 1
    encoded = EncodedTable.fit(table, xp, components=True)
    check_informative(encoded.encoder.categories)
    learners = _resolve_voters(voters, device, has_tokens(encoded.encoder))
    require_learners((learner for learner, _ in learners), device)
    representations = {
        "derived" if _uses_derived_features(learner) else learner.representation
        for learner, _ in learners
    }
    _, typed = TypedReader.fit(table, encoded.encoder, representations)
    features = replace(encoded.features, typed=typed)
    data = TrainingSet(features, codes, Classes(n_classes), seed=seed)
    logits = _predict_out_of_fold(data, learners, Splitting(table, codes).folds(cv, seed), n_jobs)

    cells = logits.shape[1] * logits.shape[2]
    sample = subsample(np.arange(len(codes)), codes, NOISE_MODEL_CELLS // cells, seed)
    model = NoiseModel.fit(to_host(logits[to_device(sample, xp)]), codes[sample])
    parts = []
    for rows in row_chunks(xp, len(codes), 16 * cells):
        proba, error_proba = model.predict(logits[rows], data.y[rows])
        # Against all other classes together: a label is no likelier if their votes are split.
        margin = 2 * proba[xp.arange(len(proba)), data.y[rows]] - 1
        lost = compute_margins(proba, data.y[rows]) < 0
        parts.append([to_host(a) for a in (proba.argmax(axis=1), lost, margin, error_proba)])
    winner, lost, margin, error_proba = map(np.concatenate, zip(*parts, strict=True))

    # If the voters recognise no row of a class, they know too little about it to flag any.
    recognised = np.bincount(codes[winner == codes], minlength=n_classes) > 0
    order = np.flatnonzero(lost & recognised[codes])
    order = order[np.argsort(margin[order], kind="stable")]
    votes = pd.DataFrame({"winner": winner, "margin": margin, "flagged": error_proba > 0.5})
    return votes.iloc[order].reset_index(names="row")


def _uses_derived_features(learner: Learner) -> bool:
    """Return whether this voter gets derived features: only the built-in "logistic" does."""
    return learner.name == "logistic" and not isinstance(learner, UserLearner)


def _group_folds(
    learner: Learner, data: TrainingSet, folds: list[Fold]
) -> Iterator[tuple[TrainingSet, list[Fold]]]:
    """Yield (data, folds) for each call of `learner.fit`; derived features are fitted per fold."""
    shared = []
    for fold in folds:
        if _uses_derived_features(learner) and (fitted := DerivedView().fit(data, [fold], Cache())):
            yield data.with_features(fitted[0][1]), [fold]
        else:
            shared.append(fold)
    if shared:
        yield from ((data, batch) for batch in learner.group_folds(data, shared))


def _resolve_voters(voters: Any, device: str, tokens: bool) -> list[tuple[Learner, list[Params]]]:
    """Validate `voters`, and return a (learner, grid) pair for each.

    If the table has `tokens` of text, "sparse" joins the default voters.
    """
    if voters is None:
        voters = [name for name in VOTERS if tokens or name != "sparse"]
    if not isinstance(voters, list | tuple) or not voters:
        raise ValueError(
            f"voters={voters!r} is not a list of voters. Pass names and classifiers, as in "
            '["knn", ExtraTreesClassifier()].'
        )
    learners: list[tuple[Learner, list[Params]]] = []
    for voter in voters:
        if isinstance(voter, str):
            learners.append((resolve_learner(voter, "auto", device), VOTERS.get(voter, [{}])))
        else:
            arguments = voter if isinstance(voter, tuple) else (type(voter).__name__, voter)
            learners.append((UserLearner(*arguments), [{}]))
    return learners


def _predict_out_of_fold(
    data: TrainingSet,
    learners: list[tuple[Learner, list[Params]]],
    folds: list[Fold],
    n_jobs: int | None,
) -> Array:
    """Return the voters' out-of-fold logits (rows, classes, voters), centred over the classes.

    Fits every voter on every fold, and raises ValueError if one predicts NaN or infinity.
    """
    xp, n_voters = data.xp, sum(len(grid) for _, grid in learners)
    logits = xp.empty((n_voters, data.n_rows, data.n_classes), np.float32)
    first = 0
    for learner, grid in learners:
        for fold_data, batch in _group_folds(learner, data, folds):
            grid_fits = fit_folds(learner, fold_data, batch, grid, "voters", n_jobs)
            for voter, fits in enumerate(grid_fits, first):
                for fold, fit in zip(batch, fits, strict=True):
                    output = fit.held_out
                    scores = output if learner.returns_scores else xp.log(output + SMOOTHING)
                    if not bool(xp.isfinite(scores).all()):
                        raise ValueError(
                            f"Voter {learner.name!r} gave NaN or infinity. Leave it out of voters."
                        )
                    centred = scores - scores.mean(axis=1, keepdims=True)
                    logits[voter][data.to_device(fold.test)] = centred
        first += len(grid)
    return logits.transpose(1, 2, 0)
