"""The rows that a report scores a model on, and the predictions that it needs for them."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.decisions import DecisionRule, decide, score_with_rule
from mc3_gpu._after_fit.inspection.importances import permutation_importances
from mc3_gpu._after_fit.report.scores import ClassifiedRows, Estimate
from mc3_gpu._device import to_host
from mc3_gpu._tables.inputs import Table
from mc3_gpu._target.metrics import EvaluationSet, log_loss

# The scorers that the page shows anyway.
STANDARD_SCORES = ("neg_log_loss", "accuracy", "roc_auc", "roc_auc_ovr", "balanced_accuracy", "f1")
OWN_RESAMPLES = 50
# Shuffling columns predicts this many rows for each training row, so it costs less than the fit.
PREDICTED_PER_TRAINING_ROW, PREDICTED_ROWS = 4, (4000, 60_000)
MIN_SHUFFLED_ROWS = 60


def collect_out_of_fold_rows(model: Any) -> ClassifiedRows | None:
    """Return the training rows with their out-of-fold predictions.

    The result is None for a distilled model, and for one saved without its training labels.
    """
    report = model._state.report
    if report is None or getattr(report, "labels", None) is None:
        return None
    proba = to_host(report.oof)
    weights = np.ones(len(proba)) if report.weights is None else report.weights
    rows = np.flatnonzero(~np.isnan(proba[:, 0]) & (weights > 0))
    known = (proba[rows], report.labels[rows], weights[rows], rows)
    found = _classify(model, "out of fold", model._state.out_of_fold_rule, *known)
    if report.origin is not None and report.origin.groups is not None:
        groups = report.origin.groups[np.searchsorted(np.flatnonzero(weights), rows)]
        found.groups = np.unique(groups, return_inverse=True)[1]
    return found


def collect_test_rows(model: Any, table: Table, y: Any, names: Any) -> ClassifiedRows:
    """Predict the labelled test rows, which `names` identify on the page. Refuse training rows."""
    labels = model._make_evaluation_set(table, y, None).labels
    proba = to_host(model._predict_outputs(table, check_input=False))
    model._check_unseen(table, labels, "Pass new rows, or none for a report on out-of-fold values.")
    weights = np.ones(len(labels))
    return _classify(
        model, "test rows", model._state.rule, proba, labels, weights, np.asarray(names)
    )


def _classify(
    model: Any,
    source: str,
    rule: DecisionRule | None,
    proba: Any,
    labels: Any,
    weights: Any,
    names: Any,
) -> ClassifiedRows:
    """Apply the decision `rule` to `proba`, and bundle the result with the rows' other arrays."""
    predicted, positive = decide(proba, rule), model._find_positive() if proba.shape[1] == 2 else 0
    rows = {"source": source, "weights": weights, "names": names, "labels": labels.astype(np.int64)}
    return ClassifiedRows(**rows, proba=proba, predicted=predicted, positive=positive, rule=rule)


def make_baseline(
    model: Any, training: ClassifiedRows | None, rows: ClassifiedRows
) -> ClassifiedRows:
    """Return `rows` as predicted by a dummy classifier, from the class frequencies of training."""
    counts = (
        model._state.class_counts if training is None else training.confusion_matrix().sum(axis=1)
    )
    counts = rows.confusion_matrix().sum(axis=1) if counts is None else counts
    proba = np.broadcast_to(counts / counts.sum(), rows.proba.shape)
    return replace(rows, proba=proba, predicted=np.full(len(rows), counts.argmax()))


def compute_own_score(
    model: Any, rows: ClassifiedRows, is_baseline: bool = False
) -> dict[str, Estimate]:
    """Return the model's `scoring` by name, unless the page has it or it was saved as text."""
    scoring = model.scoring
    if isinstance(scoring, str) and (scoring in STANDARD_SCORES or not scoring.isidentifier()):
        return {}
    scorer = model._make_scorer(scoring)

    def score(weights: np.ndarray) -> float:
        drawn = np.arange(len(rows)).repeat(np.rint(weights / rows.weights).astype(np.int64))
        drawn_weights = rows.weights[drawn] if weighted else None
        evaluation = EvaluationSet(rows.labels[drawn], drawn_weights, np)
        try:
            return score_with_rule(rule, scorer, rows.proba[drawn], evaluation)
        except ValueError:  # these rows lack a class that the scorer needs
            return np.nan

    rule = None if is_baseline else rows.rule
    weighted, count = bool((rows.weights != 1).any()), 0 if is_baseline else OWN_RESAMPLES
    name = "Own scorer" if callable(scoring) else scoring
    return {name: rows.bootstrap(score, count, (-np.inf, np.inf))}


def compute_importances(
    model: Any, table: Table | None, rows: ClassifiedRows | None
) -> pd.DataFrame | None:
    """Return permutation importances at a bounded cost, or None if there is nothing to shuffle.

    With the labelled `rows` of `table`, they are the rise in log loss. Without, they are the change
    in the probabilities: on `table`, or else on the model's background rows.
    """
    predictor = model._make_row_predictor()
    if not predictor.positions or (table is None and model._state.background is None):
        return None
    if table is None:
        table = predictor.to_table(model._state.background.rebuild()[predictor.positions])
    n_trained = len(getattr(model, "folds_", ())) or PREDICTED_ROWS[1]
    budget = int(np.clip(PREDICTED_PER_TRAINING_ROW * n_trained, *PREDICTED_ROWS))
    per_column = budget // (len(predictor.positions) + 1)
    n_rows = min(table.shape[0], max(per_column // 3, MIN_SHUFFLED_ROWS))
    if rows is None:
        intact = to_host(predictor.predict(table))

    def score(proba: np.ndarray, among: np.ndarray) -> float:
        if rows is None:
            return -float(np.abs(proba - intact[among]).sum(axis=1).mean()) / 2
        return -log_loss(proba, EvaluationSet(rows.labels[among], None, np))

    labels = np.zeros(table.shape[0], np.int64) if rows is None else rows.labels
    n_repeats, rng = int(np.clip(per_column // n_rows, 2, 5)), np.random.RandomState(0)
    folds = np.zeros(len(labels), np.int64)
    return permutation_importances([predictor], folds, table, labels, score, n_repeats, n_rows, rng)
