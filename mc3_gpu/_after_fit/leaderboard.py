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
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu._target.scorer import Scorer

# For these values of `scoring`, the leaderboard has a column already: its name, and its sign.
SCORE_COLUMNS = {
    "neg_log_loss": ("log_loss", -1),
    "accuracy": ("accuracy", 1),
    "roc_auc": ("auc", 1),
}
ENSEMBLE = "ensemble"


def get_scoring_name(scoring: Any) -> str:
    """Return the name of a built-in scorer, or "score" for any other."""
    return scoring if isinstance(scoring, str) and scoring.isidentifier() else "score"


def select_held_out(report: Report, oof: Array | None = None) -> tuple[np.ndarray, EvaluationSet]:
    """Return out-of-fold outputs and their targets, for the held-out rows of weight above 0.

    `oof` (rows, outputs) are one learner's, and None takes the whole model's.
    """
    assert report.labels is not None
    oof = to_host(report.oof if oof is None else oof)
    has_weight = True if report.weights is None else report.weights > 0
    rows = np.flatnonzero(~np.isnan(oof[:, 0]) & has_weight)
    weights = None if report.weights is None else report.weights[rows]
    return oof[rows], EvaluationSet(report.labels[rows], weights, np)


def add_scores(
    report: Report, scorer: Scorer, rule: DecisionRule | None, reweighted: bool
) -> Report:
    """Return a copy of `report` in which each learner has its out-of-fold `score` under `rule`.

    Training scored without a rule, and with class weights if `reweighted`. Where neither makes a
    difference, its scores are reused.
    """
    reusable = rule is None and not reweighted
    column = SCORE_COLUMNS.get(scorer.scoring) if isinstance(scorer.scoring, str) else None

    def score_learner(row: dict[str, Any]) -> float:
        if column and reusable:
            return row[column[0]] * column[1]
        if (oof := report.learner_oof.get((row["level"], row["learner"]))) is None:
            return np.nan
        return score_with_rule(rule, scorer, *select_held_out(report, oof))

    rows = [row | {"score": score_learner(row)} for row in report.leaderboard]
    score = report.score if reusable else score_with_rule(rule, scorer, *select_held_out(report))
    return replace(report, leaderboard=rows, score=score)


def build_leaderboard(state: EnsembleState, device: str) -> pd.DataFrame:
    """Return a row for each learner, and a last one, without weight or time, for the ensemble."""
    report = state.report
    last = {"level": len(report.consensus) + 1, "learner": ENSEMBLE, "role": "result"}
    last |= {"engine": "native", "device": device, "params": {}, "selected": True}
    last |= {"weight": 0.0, "seconds": 0.0, "derived": "", "score": report.score}
    if report.labels is not None:
        last |= state.cascade.target.leaderboard_scores(*select_held_out(report))
    return pd.DataFrame([*report.leaderboard, last])


def score_test_rows(
    state: EnsembleState, outputs: list[Array], test: EvaluationSet, scorer: Scorer
) -> pd.DataFrame:
    """Return the `test_` columns for the rows of `build_leaderboard`.

    `outputs` are the ensemble's on the test rows, followed by those of each learner that it holds.
    """

    def score(output: Array) -> dict[str, float]:
        output = to_host(output)
        own = {"score": score_with_rule(state.rule, scorer, output, test)}
        return own | state.cascade.target.leaderboard_scores(output, test)

    by_learner = dict(zip(state.cascade.keys, map(score, outputs[1:]), strict=True))
    rows = [by_learner.get((row["level"], row["learner"]), {}) for row in state.report.leaderboard]
    return pd.DataFrame([*rows, score(outputs[0])]).add_prefix("test_")
