"""Pictures of a fitted classifier. Each function draws on `ax`, or on new axes, and returns them.

Needs matplotlib, which is imported on first use.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._device import to_host

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["agreement", "calibration", "gains", "levels"]

_METRICS = {"accuracy": "accuracy", "auc": "AUC", "log_loss": "log loss"}
_MAX_ANNOTATED_LEARNERS = 12


def levels(clf: Any, *, metric: str = "accuracy", ax: Axes | None = None) -> Axes:
    """The learners' consensus and their out-of-fold `metric` at each level.

    `metric` is "accuracy", "auc" or "log_loss".
    """
    scores = _scores(clf, metric)
    ax = _axes(ax)
    name, depth = _METRICS[metric], scores.index.to_numpy()
    low, high = scores.min(axis=1), scores.max(axis=1)
    ax.fill_between(depth, low, high, color="C0", alpha=0.15, lw=0, label=f"{name}, worst to best")
    ax.plot(depth, scores.mean(axis=1), "o-", color="C0", label=f"mean {name}")
    ax.plot(depth, clf.consensus_, "s--", color="C1", label="consensus")
    ax.set(xlabel="Level", xticks=depth, title=f"Consensus and out-of-fold {name}")
    ax.legend(frameon=False)
    return ax


def gains(clf: Any, *, metric: str = "accuracy", ax: Axes | None = None) -> Axes:
    """Each learner's out-of-fold `metric` at its first level and at its last.

    `metric` is "accuracy", "auc" or "log_loss".
    """
    scores = _scores(clf, metric)
    ax = _axes(ax)
    last = scores.ffill().iloc[-1].sort_values(ascending=metric != "log_loss")
    first = scores.bfill().iloc[0][last.index]
    rows = np.arange(len(last))
    ax.hlines(rows, first, last, color="0.75", lw=2, zorder=1)
    ax.plot(first, rows, "o", color="C0", markerfacecolor="white", label="first level")
    ax.plot(last, rows, "o", color="C0", label="last level")
    ax.set_yticks(rows, [f"{name} ({gain:+.3f})" for name, gain in (last - first).items()])
    ax.set(xlabel=f"Out-of-fold {_METRICS[metric]}", title="Change from first level to last")
    ax.set_ylim(-0.5, len(rows) + 0.5)  # a row of room for the legend
    ax.legend(loc="upper center", ncols=2)
    return ax


def agreement(clf: Any, X: Any = None, *, level: int | None = None, ax: Axes | None = None) -> Axes:
    """The share of rows on which each pair of learners predicts the same class.

    It shows the learners that the model keeps at `level`, by default the first. The rows are
    those of `X`, or else the training rows, out of fold.
    """
    check_is_fitted(clf)
    probas = clf.oof_learner_proba_ if X is None else clf.learner_proba(X)
    kept = sorted({number for number, _ in probas})
    level = kept[0] if level is None else level
    if level not in kept:
        raise ValueError(f"The model keeps no learner of level {level}. Use one of {kept}.")
    names = [name for number, name in probas if number == level]
    stacked = np.stack([to_host(probas[level, name]) for name in names])
    votes = stacked.argmax(axis=2)[:, ~np.isnan(stacked[:, :, 0]).any(axis=0)]
    shares = np.array([(votes == row).mean(axis=1) for row in votes])

    ax = _axes(ax)
    floor = min(shares.min(), 0.99)
    image = ax.imshow(shares, cmap="Blues", vmin=floor, vmax=1)
    if len(names) > _MAX_ANNOTATED_LEARNERS:
        ax.figure.colorbar(image, ax=ax)
    else:
        for (row, column), share in np.ndenumerate(shares):
            colour = "white" if share > floor + 0.6 * (1 - floor) else "black"
            ax.text(column, row, f"{share:.2f}", ha="center", va="center", color=colour, size=8)
    ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    ax.set_yticks(range(len(names)), names)
    ax.set_title(f"Agreement at level {level}")
    return ax


def calibration(clf: Any, y: Any, *, X: Any = None, bins: int = 10, ax: Axes | None = None) -> Axes:
    """Predicted probability against observed frequency, in `bins` ranges of equal width.

    `y` holds the labels of `X`, or without `X` those of the training rows, which are then judged
    out of fold. Two classes show the probability of the second; more show that of the predicted.
    A point's area grows with its number of rows.
    """
    check_is_fitted(clf)
    if bins < 1:
        raise ValueError(f"bins={bins!r} is not valid. Use a whole number from 1.")
    proba = to_host(clf.oof_proba_ if X is None else clf.predict_proba(X))
    codes = _codes(y, clf.classes_, len(proba))
    held_out = ~np.isnan(proba[:, 0])
    proba, codes = proba[held_out], codes[held_out]
    if proba.shape[1] == 2:
        predicted, hits, subject = proba[:, 1], codes == 1, f"class {clf.classes_[1]}"
    else:
        predicted, hits = proba.max(axis=1), proba.argmax(axis=1) == codes
        subject = "the predicted class"
    ranges = np.searchsorted(np.arange(1, bins) / bins, predicted)
    groups = pd.DataFrame({"predicted": predicted, "observed": hits}).groupby(ranges)
    points, rows = groups.mean(), groups.size()

    ax = _axes(ax)
    ax.plot([0, 1], [0, 1], ":", color="0.5", label="perfect calibration")
    ax.plot(points["predicted"], points["observed"], color="C0", label="this model")
    ax.scatter(points["predicted"], points["observed"], 10 + 200 * rows / rows.max(), color="C0")
    ax.set(xlabel=f"Probability of {subject}", ylabel="Observed frequency")
    ax.set_title("Calibration" + (", out of fold" if X is None else ""))
    ax.legend(frameon=False)
    return ax


def _codes(y: Any, classes: np.ndarray, n_rows: int) -> np.ndarray:
    labels = to_host(y.to_pandas() if hasattr(y, "to_pandas") else y)
    if labels.shape != (n_rows,):
        raise ValueError(
            f"y has shape {labels.shape}, but there are {n_rows} rows. Pass the training labels, "
            "or new labels together with X."
        )
    codes = pd.Index(classes).get_indexer(labels)
    if (codes < 0).any():
        stranger = labels[codes < 0].tolist()[0]
        raise ValueError(f"y holds {stranger!r}, which is not in classes_. Leave those rows out.")
    return codes


def _scores(clf: Any, metric: str) -> pd.DataFrame:
    """A row for each level and a column for each learner."""
    if metric not in _METRICS:
        raise ValueError(f"metric={metric!r} is unknown. Use one of {tuple(_METRICS)}.")
    return clf.leaderboard().pivot(index="level", columns="learner", values=metric)


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    try:
        from matplotlib import pyplot
    except ImportError as error:
        raise ImportError("mc3_gpu.plot needs matplotlib: pip install matplotlib.") from error
    return pyplot.subplots(layout="constrained")[1]
