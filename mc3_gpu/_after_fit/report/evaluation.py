"""The rows that a report scores a model on, and the predictions that it needs for them."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.decisions import score_with_rule
from mc3_gpu._after_fit.inspection.importances import measure_rise_in_loss
from mc3_gpu._after_fit.report.classes import ClassifiedRows
from mc3_gpu._after_fit.report.numbers import PredictedRows
from mc3_gpu._after_fit.report.scores import Estimate, ScoredRows, Z
from mc3_gpu._device import to_host
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._target import Classes, Numbers, Target
from mc3_gpu._target.metrics import EvaluationSet

ROW_TYPES: dict[type[Target], type[ScoredRows]] = {Classes: ClassifiedRows, Numbers: PredictedRows}
# The scorers that the page shows anyway.
STANDARD_SCORES = (
    *("neg_log_loss", "accuracy", "roc_auc", "roc_auc_ovr", "balanced_accuracy", "f1", "r2"),
    *("neg_root_mean_squared_error", "neg_mean_absolute_error", "neg_root_mean_squared_log_error"),
)
OWN_RESAMPLES = 50
# Shuffling columns predicts this many rows for each training row, so it costs about a fit.
PREDICTED_PER_TRAINING_ROW, PREDICTED_ROWS = 15, (10_000, 200_000)
MIN_SHUFFLED_ROWS, MAX_REPEATS = 100, 5


def collect_out_of_fold_rows(model: Any) -> ScoredRows | None:
    """Return the training rows with their out-of-fold predictions.

    The result is None for a distilled model, and for one saved without its training labels.
    """
    state, report = model._state, model._state.report
    if report is None or getattr(report, "labels", None) is None:
        return None
    outputs = state.target.decode(to_host(report.oof))
    weights = np.ones(len(outputs)) if report.weights is None else report.weights
    rows = np.flatnonzero(~np.isnan(outputs[:, 0]) & (weights > 0))
    fields = {"outputs": outputs[rows], "labels": report.labels[rows], "weights": weights[rows]}
    fields |= {"source": "out of fold", "names": rows, "rule": state.out_of_fold_rule}
    if report.origin is not None and report.origin.groups is not None:
        groups = report.origin.groups[np.searchsorted(np.flatnonzero(weights), rows)]
        fields["groups"] = np.unique(groups, return_inverse=True)[1]
    return ROW_TYPES[type(state.target)].from_model(model, None, **fields)


def collect_test_rows(model: Any, table: Table, y: Any, names: Any) -> ScoredRows:
    """Predict the labelled test rows, which `names` identify on the page. Refuse training rows."""
    labels = model._make_evaluation_set(table, y, None).labels
    model._check_unseen(table, labels, "Pass new rows, or none for a report on out-of-fold values.")
    outputs = to_host(model._predict_outputs(table, check_input=False))
    fields = {"outputs": outputs, "labels": labels, "weights": np.ones(len(labels))}
    fields |= {"source": "test rows", "names": np.asarray(names), "rule": model._state.rule}
    return ROW_TYPES[type(model._state.target)].from_model(model, table, **fields)


def compute_own_score(model: Any, rows: ScoredRows, intervals: bool = True) -> dict[str, Estimate]:
    """Return the model's `scoring` by name, unless the page has it or it was saved as text."""
    scoring = model.scoring
    if isinstance(scoring, str) and (scoring in STANDARD_SCORES or not scoring.isidentifier()):
        return {}
    scorer, weighted = model._make_scorer(scoring), bool((rows.weights != 1).any())

    def score(weights: np.ndarray) -> float:
        drawn = np.arange(len(rows)).repeat(np.rint(weights / rows.weights).astype(np.int64))
        known = EvaluationSet(rows.labels[drawn], rows.weights[drawn] if weighted else None, np)
        try:
            return score_with_rule(rows.rule, scorer, rows.outputs[drawn], known)
        except ValueError:  # these rows lack a class that the scorer needs
            return np.nan

    name = "Own scorer" if callable(scoring) else scoring
    return {name: rows.bootstrap(score, OWN_RESAMPLES * intervals, (-np.inf, np.inf))}


@dataclass
class Importances:
    """A table like that of `importances`, whose `spread` is half of a 95% interval.

    Each column was shuffled `n_repeats` times among `n_rows` of the `n_available` rows.
    """

    table: pd.DataFrame
    n_rows: int
    n_available: int
    n_repeats: int


def compute_importances(
    model: Any, table: Table | None, rows: ScoredRows | None
) -> Importances | None:
    """Return permutation importances at a bounded cost, or None if there is nothing to shuffle.

    With the labelled `rows` of `table`, they are the rise in loss. Without, they are the change in
    the outputs: on `table`, or else on the model's background rows.
    """
    predictor = model._make_row_predictor()
    if not predictor.positions or (table is None and model._state.background is None):
        return None
    if table is None:
        table = predictor.to_table(model._state.background.rebuild()[predictor.positions])
    n_trained, n_available = len(getattr(model, "folds_", ())) or np.inf, table.shape[0]
    budget = int(np.clip(PREDICTED_PER_TRAINING_ROW * n_trained, *PREDICTED_ROWS))
    per_column = max(budget // (len(predictor.positions) + 1), MIN_SHUFFLED_ROWS)
    # A further row tells more than a further shuffle of the same rows.
    chosen = np.sort(np.random.default_rng(0).permutation(n_available)[:per_column])
    n_repeats = min(round(per_column / len(chosen)), MAX_REPEATS)
    intact = to_host(predictor.predict(take_rows(table, chosen)))
    if rows is None:
        change = partial(ROW_TYPES[type(model._state.target)].measure_change, intact)
        found = measure_rise_in_loss(predictor, table, chosen, change, n_repeats)
    else:
        rows = rows.take(chosen)
        found = measure_rise_in_loss(predictor, table, chosen, rows.row_losses, n_repeats)
        before = rows.row_losses(intact).mean()
        after = before + found["importance"]
        low, high = (rows.scale_loss(after + z * found["spread"]) for z in (-1, 1))
        found["importance"] = rows.scale_loss(after) - rows.scale_loss(before)
        found["spread"] = (high - low) / 2
    found["spread"] *= Z
    return Importances(found, len(chosen), n_available, n_repeats)
