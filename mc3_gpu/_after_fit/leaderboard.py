"""Scores each learner and the whole ensemble, out of fold and on test rows."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.decisions import DecisionRule, score_with_rule
from mc3_gpu._after_fit.state import EnsembleState
from mc3_gpu._device import Array, to_host
from mc3_gpu._method.cascade.result import Report
from mc3_gpu._target import NumberScorer, Target
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.number_scorer import LEADERBOARD_COLUMNS
from mc3_gpu._target.scorer import Scorer

# For these values of `scoring`, the leaderboard has a column already: its name, and its sign.
SCORE_COLUMNS = {
    "neg_log_loss": ("log_loss", -1),
    "accuracy": ("accuracy", 1),
    "roc_auc": ("auc", 1),
} | {scoring: (column, -1) for scoring, column in LEADERBOARD_COLUMNS.items()}
ENSEMBLE = "ensemble"


def get_scoring_name(scoring: Any) -> str:
    """Return the name of a built-in scorer, or "score" for any other."""
    return scoring if isinstance(scoring, str) and scoring.isidentifier() else "score"


def find_score_column(scoring: Any, target: Target) -> tuple[str, int] | None:
    """Return the leaderboard's column that equals `scoring` up to a sign, and that sign."""
    column = SCORE_COLUMNS.get(scoring) if isinstance(scoring, str) else None
    return column if column and column[0] in target.score_names else None


def select_held_out(
    state: EnsembleState, oof: Array | None = None
) -> tuple[np.ndarray, EvaluationSet]:
    """Return out-of-fold outputs and their targets, for the held-out rows of weight above 0.

    `oof` (rows, outputs) are one learner's, and None takes the whole model's. The results are in
    the user's unit.
    """
    report = state.report
    assert report.labels is not None
    oof = to_host(report.oof if oof is None else oof)
    has_weight = True if report.weights is None else report.weights > 0
    rows = np.flatnonzero(~np.isnan(oof[:, 0]) & has_weight)
    weights = None if report.weights is None else report.weights[rows]
    return state.target.decode(oof[rows]), EvaluationSet(report.labels[rows], weights, np)


def add_scores(
    state: EnsembleState, scorer: Scorer | NumberScorer, rule: DecisionRule | None, reweighted: bool
) -> Report:
    """Return a copy of the report in which each learner has its out-of-fold `score` under `rule`.

    Training scored without a rule, and with class weights if `reweighted`. Where neither makes a
    difference, its scores are reused.
    """
    report, reusable = state.report, rule is None and not reweighted
    column = find_score_column(scorer.scoring, state.target)

    def score_learner(row: dict[str, Any]) -> float:
        if column and reusable:
            return row[column[0]] * column[1]
        if (oof := report.learner_oof.get((row["level"], row["learner"]))) is None:
            return np.nan
        return score_with_rule(rule, scorer, *select_held_out(state, oof))

    rows = [row | {"score": score_learner(row)} for row in report.leaderboard]
    score = report.score if reusable else score_with_rule(rule, scorer, *select_held_out(state))
    if state.target.has_private_labels:
        report = replace(report, metrics=compute_metrics(state.target, *select_held_out(state)))
    return replace(report, leaderboard=rows, score=score)


def compute_metrics(target: Target, outputs: np.ndarray, rows: EvaluationSet) -> dict[str, float]:
    """Return the leaderboard's metrics, for outputs and targets that are in the user's unit."""
    encoded = EvaluationSet(target.encode(rows.labels), rows.weights, np)
    return target.leaderboard_scores(target.encode(outputs), encoded)


def build_leaderboard(state: EnsembleState, device: str) -> pd.DataFrame:
    """Return a row for each learner, and a last one, without weight or time, for the ensemble."""
    report = state.report
    last = {"level": len(report.consensus) + 1, "learner": ENSEMBLE, "role": "result"}
    last |= {"engine": "native", "device": device, "params": {}, "selected": True}
    last |= {"weight": np.nan, "seconds": 0.0, "derived": "", "score": report.score}
    if report.metrics is not None:
        last |= report.metrics
    elif report.labels is not None:
        last |= compute_metrics(state.target, *select_held_out(state))
    return pd.DataFrame([*report.leaderboard, last])


def blank_ensemble_level(board: pd.DataFrame) -> pd.DataFrame:
    """Return the leaderboard for display, where the ensemble must not look like a further level."""
    return board.assign(level=[*board["level"].iloc[:-1], ""])


def score_test_rows(
    state: EnsembleState, outputs: list[Array], test: EvaluationSet, scorer: Scorer | NumberScorer
) -> pd.DataFrame:
    """Return the `test_` columns for the rows of `build_leaderboard`.

    `outputs` are the ensemble's on the test rows, followed by those of each learner that it holds.
    """

    def score(output: Array) -> dict[str, float]:
        output = to_host(output)
        own = {"score": score_with_rule(state.rule, scorer, output, test)}
        return own | compute_metrics(state.target, output, test)

    by_learner = dict(zip(state.cascade.keys, map(score, outputs[1:]), strict=True))
    rows = [by_learner.get((row["level"], row["learner"]), {}) for row in state.report.leaderboard]
    return pd.DataFrame([*rows, score(outputs[0])]).add_prefix("test_")
