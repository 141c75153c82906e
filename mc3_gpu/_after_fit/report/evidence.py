"""The rows that a report judges a model by, and what it asks the model about them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.decisions import DecisionRule, decide, score_with_rule
from mc3_gpu._after_fit.inspection.importances import permutation_importances
from mc3_gpu._after_fit.report.scores import Estimate, Judged, resampled
from mc3_gpu._device import to_host
from mc3_gpu._tables.inputs import Table
from mc3_gpu._target.metrics import EvaluationSet, log_loss

# The scorers that the page has a line for anyway.
LISTED = ("neg_log_loss", "accuracy", "roc_auc", "roc_auc_ovr", "balanced_accuracy", "f1")
OWN_RESAMPLES = 50
# Shuffling columns predicts this many rows for each training row, so it costs less than the fit.
SHUFFLED_PER_ROW, SHUFFLED = 4, (4000, 60_000)
LEAST_SHUFFLED_ROWS = 60


def out_of_fold(model: Any) -> Judged | None:
    """None for a distilled model, and for one from a file without the labels of training."""
    report = getattr(model, "_report", None)
    if report is None or getattr(report, "labels", None) is None:
        return None
    proba = to_host(report.oof)
    weights = np.ones(len(proba)) if report.weights is None else report.weights
    rows = np.flatnonzero(~np.isnan(proba[:, 0]) & (weights > 0))
    known = (proba[rows], report.labels[rows], weights[rows], rows)
    judged = _judged(model, "out of fold", model._out_of_fold_rule(), *known)
    if report.origin is not None and report.origin.groups is not None:
        groups = report.origin.groups[np.searchsorted(np.flatnonzero(weights), rows)]
        judged.groups = np.unique(groups, return_inverse=True)[1]
    return judged


def tested(model: Any, table: Table, y: Any, names: Any) -> Judged:
    """`names` identify the rows on the page."""
    labels, proba = model._truth(table, y, None).labels, to_host(model._proba(table, watch=False))
    model._check_unseen(table, labels, "Pass new rows, or none for a report on out-of-fold values.")
    weights = np.ones(len(labels))
    return _judged(model, "test rows", model._rule, proba, labels, weights, np.asarray(names))


def _judged(
    model: Any,
    source: str,
    rule: DecisionRule | None,
    proba: Any,
    labels: Any,
    weights: Any,
    names: Any,
) -> Judged:
    called, positive = decide(proba, rule), model._positive() if proba.shape[1] == 2 else 0
    return Judged(source, proba, labels.astype(np.int64), called, weights, names, positive, rule)


def baseline(model: Any, trained: Judged | None, rows: Judged) -> Judged:
    """The same rows, answered with the classes' shares in training and the commonest class."""
    counts = model._class_counts() if trained is None else trained.confusion().sum(axis=1)
    counts = rows.confusion().sum(axis=1) if counts is None else counts
    proba = np.broadcast_to(counts / counts.sum(), rows.proba.shape)
    return replace(rows, proba=proba, called=np.full(len(rows), counts.argmax()))


def own_score(model: Any, rows: Judged, trivial: bool = False) -> dict[str, Estimate]:
    """The model's `scoring`, unless the page has it anyway or it was saved as text."""
    scoring = model.scoring
    if isinstance(scoring, str) and (scoring in LISTED or not scoring.isidentifier()):
        return {}
    scorer = model._unchecked_scorer(scoring)

    def score(weights: np.ndarray) -> float:
        drawn = np.arange(len(rows)).repeat(np.rint(weights / rows.weights).astype(np.int64))
        truth = EvaluationSet(rows.labels[drawn], rows.weights[drawn] if weighted else None, np)
        try:
            return score_with_rule(None if trivial else rows.rule, scorer, rows.proba[drawn], truth)
        except ValueError:  # these rows lack a class that the scorer needs
            return np.nan

    weighted, count = bool((rows.weights != 1).any()), 0 if trivial else OWN_RESAMPLES
    name = "Own scorer" if callable(scoring) else scoring
    return {name: resampled(score, rows, count, (-np.inf, np.inf))}


def importances(model: Any, table: Table | None, rows: Judged | None) -> pd.DataFrame | None:
    """With labels, the rise in log loss when a column is shuffled. Without, how far the
    probabilities move: on `table`, or else on the training rows that the model keeps."""
    predictor = model._predictor()
    if not predictor.positions or (table is None and model._background is None):
        return None
    if table is None:
        table = predictor.to_table(model._background.rebuild()[predictor.positions])
    n_trained = len(getattr(model, "folds_", ())) or SHUFFLED[1]
    each = int(np.clip(SHUFFLED_PER_ROW * n_trained, *SHUFFLED)) // (len(predictor.positions) + 1)
    n_rows = min(table.shape[0], max(each // 3, LEAST_SHUFFLED_ROWS))
    if rows is None:
        intact = to_host(predictor.predict(table))

    def score(proba: np.ndarray, among: np.ndarray) -> float:
        if rows is None:
            return -float(np.abs(proba - intact[among]).sum(axis=1).mean()) / 2
        return -log_loss(proba, EvaluationSet(rows.labels[among], None, np))

    labels = np.zeros(table.shape[0], np.int64) if rows is None else rows.labels
    n_repeats, rng = int(np.clip(each // n_rows, 2, 5)), np.random.RandomState(0)
    judges = np.zeros(len(labels), np.int64)
    return permutation_importances(
        [predictor], judges, table, labels, score, n_repeats, n_rows, rng
    )
