"""The user's own metric, out of fold and on test rows, under the decision rule."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._after_fit.decisions import DecisionRule, choose_rule, score_with_rule
from mc3_gpu._device import Array, to_host
from mc3_gpu._method.cascade.model import Key
from mc3_gpu._method.cascade.result import Report
from mc3_gpu._target.metrics import EvaluationSet, leaderboard_scores
from mc3_gpu._target.scorer import Scorer

# Scorers that the leaderboard has a column for already, and its sign.
LISTED = {"neg_log_loss": ("log_loss", -1), "accuracy": ("accuracy", 1), "roc_auc": ("auc", 1)}


ENSEMBLE = "ensemble"


def get_scoring_name(scoring: Any) -> str:
    return scoring if isinstance(scoring, str) and scoring.isidentifier() else "score"


def lines(report: Report, device: str) -> list[dict[str, Any]]:
    """The learners' lines, and a last one for the whole model, which adds no weight or time."""
    whole = {"level": len(report.consensus) + 1, "learner": ENSEMBLE, "role": "result"}
    whole |= {"engine": "native", "device": device, "params": {}, "selected": True}
    whole |= {"weight": 0.0, "seconds": 0.0, "derived": "", "score": report.score}
    if report.labels is not None:
        whole |= leaderboard_scores(*held_out(report))
    return [*report.leaderboard, whole]


def held_out(report: Report) -> tuple[np.ndarray, EvaluationSet]:
    """The whole model's out-of-fold probabilities, for the rows that have them and that count."""
    return _held_out(report.oof, report)


def decided(
    report: Report, scorer: Scorer, params: dict[str, Any], decision: str
) -> tuple[DecisionRule | None, Report]:
    """The rule for `predict`, and the report with a `score` for each learner."""
    rule = choose_rule(decision, scorer, lambda: _held_out(report.oof, report))
    listed = LISTED.get(scorer.scoring) if isinstance(scorer.scoring, str) else None

    def score(line: dict[str, Any]) -> float:
        if listed and rule is None and params["class_weight"] is None:
            return line[listed[0]] * listed[1]
        oof = report.learner_oof.get((line["level"], line["learner"]))
        return np.nan if oof is None else score_with_rule(rule, scorer, *_held_out(oof, report))

    report = replace(report, leaderboard=[ln | {"score": score(ln)} for ln in report.leaderboard])
    if rule is not None or params["class_weight"] is not None:
        report.score = score_with_rule(rule, scorer, *_held_out(report.oof, report))
    return rule, report


def tested(
    board: list[dict[str, Any]],
    combined: Array,
    probas: dict[Key, Array],
    truth: EvaluationSet,
    scorer: Scorer,
    rule: DecisionRule | None,
) -> pd.DataFrame:
    """What `lines` gave, with test scores."""

    def scores(proba: Array | None) -> dict[str, float]:
        if proba is None:  # screened out
            return {}
        proba = to_host(proba)
        found = {"score": score_with_rule(rule, scorer, proba, truth)} | leaderboard_scores(
            proba, truth
        )
        return {f"test_{name}": value for name, value in found.items()}

    own = [ln | scores(probas.get((ln["level"], ln["learner"]))) for ln in board[:-1]]
    return pd.DataFrame([*own, board[-1] | scores(combined)])


def _held_out(oof: Array, report: Report) -> tuple[np.ndarray, EvaluationSet]:
    assert report.labels is not None
    oof = to_host(oof)
    counting = True if report.weights is None else report.weights > 0
    rows = np.flatnonzero(~np.isnan(oof[:, 0]) & counting)
    weights = None if report.weights is None else report.weights[rows]
    return oof[rows], EvaluationSet(report.labels[rows], weights, np)
