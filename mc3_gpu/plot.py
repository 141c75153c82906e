"""Plots of a fitted model. Each function draws on `ax`, or on new axes, and returns them.

Needs matplotlib, which is imported on first use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit import drawing
from mc3_gpu._device import to_host
from mc3_gpu._estimators.classifier import TableClassifier
from mc3_gpu._estimators.predicting import keep_all_outputs
from mc3_gpu._tables.validation import as_table_in_memory, find_class_positions, to_numpy

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "agreement",
    "calibration",
    "drift",
    "explanation",
    "gains",
    "importances",
    "levels",
    "thresholds",
]

_METRICS = {"accuracy": "accuracy", "auc": "AUC", "log_loss": "log loss", "r2": "R²"}
_METRICS |= {"rmse": "RMSE", "mae": "MAE", "rmsle": "RMSLE"}
_HIGHER_IS_BETTER = ("accuracy", "auc", "r2")


def levels(clf: Any, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot the consensus by level, with the mean and range of the learners' out-of-fold scores.

    Learners that agree can be wrong together, so read consensus beside the score.

    Parameters
    ----------
    clf : MC3RClassifier, MC3SClassifier or MC3Regressor
        A fitted ensemble.
    metric : str or None, default None
        The score to show: "accuracy", "auc" or "log_loss", or for a regressor "r2", "rmse" or
        "mae", and "rmsle" if it was fitted for that. None is "accuracy" or "r2".
    ax : Axes or None, default None
        Where to draw; None makes a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MC3RClassifier(["lda", "knn"], max_levels=2).fit(X, y)
    >>> plot.levels(clf, metric="auc").get_title()
    'Consensus and out-of-fold AUC'
    """
    scores, metric = _tabulate_scores(clf, metric)
    ax = _get_axes(ax)
    name, depth = _METRICS[metric], scores.index.to_numpy()
    low, high = scores.min(axis=1), scores.max(axis=1)
    band = ax.fill_between(
        depth, low, high, color="C0", alpha=0.15, lw=0, label=f"{name}, worst to best"
    )
    [mean] = ax.plot(depth, scores.mean(axis=1), "o-", color="C0", label=f"mean {name}")
    right = ax.twinx() if metric in ("rmse", "mae") else ax  # those are in the target's unit
    [line] = right.plot(depth, clf.consensus_, "s--", color="C1", label="consensus")
    ax.set(xlabel="Level", xticks=depth, title=f"Consensus and out-of-fold {name}")
    ax.legend(handles=[band, mean, line], frameon=False)
    return ax


def gains(clf: Any, *, metric: str | None = None, ax: Axes | None = None) -> Axes:
    """Plot each learner's out-of-fold score at its first level and its last, the best on top.

    Parameters
    ----------
    clf : MC3RClassifier, MC3SClassifier or MC3Regressor
        A fitted ensemble.
    metric : str or None, default None
        The score to show: "accuracy", "auc" or "log_loss", or for a regressor "r2", "rmse" or
        "mae", and "rmsle" if it was fitted for that. None is "accuracy" or "r2".
    ax : Axes or None, default None
        Where to draw; None makes a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MC3RClassifier(["lda", "knn"], max_levels=2).fit(X, y)
    >>> plot.gains(clf).get_xlabel()
    'Out-of-fold accuracy'
    """
    scores, metric = _tabulate_scores(clf, metric)
    ax = _get_axes(ax)
    last = scores.ffill().iloc[-1].sort_values(ascending=metric in _HIGHER_IS_BETTER)
    first = scores.bfill().iloc[0][last.index]
    rows = np.arange(len(last))
    ax.hlines(rows, first, last, color="0.75", lw=2, zorder=1)
    ax.plot(first, rows, "o", color="C0", markerfacecolor="white", label="first level")
    ax.plot(last, rows, "o", color="C0", label="last level")
    labels = [f"{name} ({gain:+.3f})" for name, gain in (last - first).items()]
    ax.set_yticks(rows, labels, **drawing.VERBATIM)
    ax.set(xlabel=f"Out-of-fold {_METRICS[metric]}", title="Change from first level to last")
    ax.set_ylim(-0.5, len(rows) + 0.5)  # a row of room for the legend
    ax.legend(loc="upper center", ncols=2)
    return ax


def agreement(clf: Any, X: Any = None, *, level: int | None = None, ax: Axes | None = None) -> Axes:
    """Plot the fraction of rows on which each pair of learners predicts the same class.

    For a number, they agree on a row if it is in the same decile of their predictions.

    Parameters
    ----------
    clf : MC3RClassifier, MC3SClassifier or MC3Regressor
        A fitted ensemble.
    X : table of shape (rows, columns) or None, default None
        The rows to predict. None is the training rows, out of fold.
    level : int or None, default None
        Whose learners to show. None is the first level.
    ax : Axes or None, default None
        Where to draw; None makes a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MC3RClassifier(["lda", "knn"], max_levels=1).fit(X, y)
    >>> plot.agreement(clf).get_title()
    'Agreement at level 1'
    """
    _check_ensemble(clf)
    outputs = clf._state.report.learner_oof
    if X is not None:
        _, *found = clf._run_cascade(X, keep_all_outputs, all_learners=True)
        outputs = dict(zip(clf._state.cascade.keys, found, strict=True))
    kept = sorted({number for number, _ in outputs})
    level = kept[0] if level is None else level
    if level not in kept:
        raise ValueError(f"The model keeps no learner of level {level}. Use one of {kept}.")
    drawing.draw_agreement(ax := _get_axes(ax), clf._state.target, outputs, level)
    ax.set_title(f"Agreement at level {level}")
    return ax


def calibration(clf: Any, y: Any, *, X: Any = None, bins: int = 10, ax: Axes | None = None) -> Axes:
    """Plot predicted probability against observed frequency. Larger points hold more rows.

    Two classes show the probability of the positive one; more show that of the predicted class.

    Parameters
    ----------
    clf : classifier
        A fitted ensemble or a distilled model.
    y : array of shape (rows,)
        The labels of `X`, or without `X` those of the training rows, in their order.
    X : table of shape (rows, columns) or None, default None
        The rows to predict. None is the training rows, out of fold, which needs an ensemble.
    bins : int, default 10
        The number of bins, of equal width.
    ax : Axes or None, default None
        Where to draw; None makes a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MC3RClassifier(["lda"], max_levels=1).fit(X, y)
    >>> plot.calibration(clf, y).get_title()
    'Calibration, out of fold'
    """
    if bins < 1:
        raise ValueError(f"bins={bins!r} is not valid. Use a whole number from 1.")
    proba, codes = _predict_labelled_rows(clf, X, y)
    positive = clf._find_positive() if isinstance(clf, TableClassifier) else 1
    ax, weights = _get_axes(ax), np.ones(len(codes))
    drawing.draw_calibration(ax, proba, codes, weights, clf.classes_, positive, bins)
    ax.set_title("Calibration" + (", out of fold" if X is None else ""))
    return ax


def thresholds(clf: Any, y: Any, *, X: Any = None, ax: Axes | None = None) -> Axes:
    """Plot precision, recall and F1 of the positive class by threshold, and mark the one in use.

    Parameters
    ----------
    clf : classifier
        A fitted ensemble or a distilled model, of two classes.
    y : array of shape (rows,)
        The labels of `X`, or without `X` those of the training rows, in their order.
    X : table of shape (rows, columns) or None, default None
        The rows to predict. None is the training rows, out of fold, which needs an ensemble.
    ax : Axes or None, default None
        Where to draw; None makes a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import make_classification
    >>> from mc3_gpu import MC3RClassifier, plot
    >>> X, y = make_classification(200, random_state=0)
    >>> clf = MC3RClassifier(["lda"], max_levels=1).fit(X, y)
    >>> plot.thresholds(clf, y).get_title()
    'Thresholds, out of fold'
    """
    proba, codes = _predict_labelled_rows(clf, X, y)
    if proba.shape[1] != 2:
        raise ValueError(f"A threshold separates two classes, and the model has {proba.shape[1]}.")
    in_use = clf._get_threshold(clf._state.out_of_fold_rule) if X is None else clf.threshold_
    ax = _get_axes(ax)
    drawing.draw_thresholds(ax, proba, codes, None, clf.classes_, clf._find_positive(), in_use)
    ax.set_title("Thresholds" + (", out of fold" if X is None else ""))
    return ax


def importances(table: pd.DataFrame, *, top: int = 15, ax: Axes | None = None) -> Axes:
    """Plot the most important columns, with their spread.

    Parameters
    ----------
    table : DataFrame
        The result of `clf.importances`.
    top : int, default 15
        The most columns to show.
    ax : Axes or None, default None
        Where to draw; None makes a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MC3RClassifier(["lda"], max_levels=1).fit(X, y)
    >>> len(plot.importances(clf.importances(X, y), top=3).patches)
    3
    """
    drawing.draw_importances(ax := _get_axes(ax), table.head(top))
    ax.set(xlabel="Drop in score when the column is shuffled", title="Importances")
    return ax


def explanation(
    shares: Any, row: int = 0, *, label: Any = None, top: int = 10, ax: Axes | None = None
) -> Axes:
    """Plot the largest Shapley values of one row's probability, or of its predicted number.

    Parameters
    ----------
    shares : shap.Explanation
        The result of `clf.explain`.
    row : int, default 0
        The row's position in `shares`.
    label : class or None, default None
        Whose probability to show. None is the positive of two classes, or else the most probable.
        A regressor's explanation takes none.
    top : int, default 10
        The most columns to show.
    ax : Axes or None, default None
        Where to draw; None makes a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MC3RClassifier(["lda"], max_levels=1).fit(X, y)
    >>> plot.explanation(clf.explain(X[:1], background=X[::15])).get_xlabel()
    'Contribution to the probability of class 0'
    """
    values, base = shares.values[row], shares.base_values[row]
    if values.ndim == 2:
        k, label = _choose_class(shares, base + values.sum(axis=0), label)
        values, base, subject = values[:, k], base[k], f"probability of class {label}"
        ends = [f"{value:.2f}" for value in (base, base + values.sum())]
    elif label is None:
        ends, subject = [f"{value:,.7g}" for value in (base, base + values.sum())], "prediction"
    else:
        raise ValueError(f"label={label!r} was given, but this explanation has no classes.")
    order = np.argsort(-np.abs(values), kind="stable")[:top]
    names = [shares.feature_names[j] for j in order]
    cells = shares.data if shares.display_data is None else shares.display_data
    if cells is not None:
        names = [f"{name} = {cell}" for name, cell in zip(names, cells[row, order], strict=True)]
    ax, colours = _get_axes(ax), np.where(values[order] > 0, "C3", "C0")
    drawing.draw_bars(ax, names, values[order], color=colours)
    ax.set_xlabel(f"Contribution to the {subject}", **drawing.VERBATIM)
    ax.set_title(f"From {ends[0]} on average to {ends[1]}")
    return ax


def drift(table: pd.DataFrame, *, top: int = 15, ax: Axes | None = None) -> Axes:
    """Plot the columns that have drifted most. Those with a finding are red.

    Parameters
    ----------
    table : DataFrame
        The result of `clf.drift`.
    top : int, default 15
        The most columns to show.
    ax : Axes or None, default None
        Where to draw; None makes a new figure.

    Returns
    -------
    Axes

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier, plot
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MC3RClassifier(["lda"], max_levels=1).fit(X, y)
    >>> plot.drift(clf.drift(X + 1)).get_xlabel()
    'Distance from training'
    """
    drawing.draw_drift(ax := _get_axes(ax), table.dropna(subset="distance").head(top))
    ax.set(xlabel="Distance from training", title="Drift")
    return ax


def _choose_class(shares: Any, proba: np.ndarray, label: Any) -> tuple[int, Any]:
    """Return the position and the name of the class that `explanation` shows."""
    classes = list(shares.output_names)
    if label is None:
        positive = getattr(shares, "positive_class", classes[-1])  # a slice has lost it
        label = positive if len(classes) == 2 else classes[proba.argmax()]
    if str(label) not in classes:
        raise ValueError(f"label={label!r} is not one of the classes {classes[:20]}.")
    return classes.index(str(label)), label


def _predict_labelled_rows(clf: Any, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return probabilities and true class indices: of `X`, or else of the out-of-fold rows."""
    check_is_fitted(clf)
    if is_regressor(clf):
        raise TypeError("This plot needs a classifier. A regressor's report shows its residuals.")
    if X is None and not hasattr(clf, "oof_proba_"):
        raise ValueError("This model has no out-of-fold values. Pass rows as X, with their y.")
    proba, labels = to_host(clf.oof_proba_ if X is None else clf.predict_proba(X)), to_numpy(y)
    if labels.shape != (len(proba),):
        raise ValueError(
            f"y has shape {labels.shape}, but there are {len(proba)} rows. Pass the training "
            "labels, or new labels together with X."
        )
    held_out, codes = ~np.isnan(proba[:, 0]), find_class_positions(labels, clf.classes_, len(proba))
    if X is not None and isinstance(clf, TableClassifier):
        remedy = "Pass new rows, or no X for out-of-fold values."
        clf._check_unseen(as_table_in_memory(X), codes, remedy)
    return proba[held_out], codes[held_out]


def _tabulate_scores(clf: Any, metric: str | None) -> tuple[pd.DataFrame, str]:
    """Return the out-of-fold `metric` by level (rows) and learner (columns), and its name."""
    _check_ensemble(clf)
    known = tuple(name for name in _METRICS if name in clf._state.target.score_names)
    if (metric := metric or known[0]) not in known:
        raise ValueError(f"metric={metric!r} is unknown. Use one of {known}.")
    return clf.leaderboard()[:-1].pivot(index="level", columns="learner", values=metric), metric


def _check_ensemble(clf: Any) -> None:
    if not hasattr(clf, "leaderboard"):
        raise TypeError(
            f"This plot shows an ensemble's learners, and a {type(clf).__name__} has none."
        )
    check_is_fitted(clf)


def _get_axes(ax: Axes | None) -> Axes:
    """Return `ax`, or the axes of a new figure if it is None."""
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("mc3_gpu.plot needs matplotlib: pip install matplotlib.") from error
    return pyplot.subplots(layout="constrained")[1]
