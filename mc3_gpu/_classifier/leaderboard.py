"""The user's own metric, out of fold and on test rows, under the decision rule."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._cascade.model import Key
from mc3_gpu._cascade.result import Report
from mc3_gpu._classifier.fitting import Fitted
from mc3_gpu._crossfit.metrics import Scorer, Truth, accuracy, auc, log_loss
from mc3_gpu._decisions import Rule, choose_rule, score_under
from mc3_gpu._device import Array, to_host

# Scorers that the leaderboard has a column for already, and its sign.
LISTED = {"neg_log_loss": ("log_loss", -1), "accuracy": ("accuracy", 1), "roc_auc": ("auc", 1)}


def decided(fitted: Fitted, params: dict[str, Any], decision: str) -> tuple[Rule | None, Report]:
    """The rule for `predict`, and the report with a `score` for each learner."""
    report = fitted.report
    scorer = Scorer(params["scoring"], fitted.classes, fitted.profile.class_counts)
    rule = choose_rule(decision, scorer, lambda: _held_out(report.oof, fitted))
    listed = LISTED.get(scorer.scoring) if isinstance(scorer.scoring, str) else None

    def score(line: dict[str, Any]) -> float:
        if listed and rule is None and params["class_weight"] is None:
            return line[listed[0]] * listed[1]
        oof = report.learner_oof.get((line["level"], line["learner"]))
        return np.nan if oof is None else score_under(rule, scorer, *_held_out(oof, fitted))

    report = replace(report, leaderboard=[ln | {"score": score(ln)} for ln in report.leaderboard])
    if rule is not None or params["class_weight"] is not None:
        report.score = score_under(rule, scorer, *_held_out(report.oof, fitted))
    return rule, report


def tested(
    report: Report,
    combined: Array,
    probas: dict[Key, Array],
    truth: Truth,
    scorer: Scorer,
    rule: Rule | None,
) -> pd.DataFrame:
    """The leaderboard with test scores, and a last line for the whole model."""

    def scores(proba: Array | None) -> dict[str, float]:
        if proba is None:  # screened out
            return {}
        proba = to_host(proba)
        return {
            "test_score": score_under(rule, scorer, proba, truth),
            "test_auc": auc(proba, truth),
            "test_log_loss": log_loss(proba, truth),
            "test_accuracy": accuracy(proba, truth),
        }

    lines = [ln | scores(probas.get((ln["level"], ln["learner"]))) for ln in report.leaderboard]
    whole = {"level": len(report.consensus) + 1, "learner": "ensemble", "role": "result"}
    whole |= {"selected": True, "score": report.score}
    return pd.DataFrame([*lines, whole | scores(combined)])


def _held_out(oof: Array, fitted: Fitted) -> tuple[np.ndarray, Truth]:
    oof = to_host(oof)
    counting = True if fitted.weights is None else fitted.weights > 0
    rows = np.flatnonzero(~np.isnan(oof[:, 0]) & counting)
    weights = None if fitted.weights is None else fitted.weights[rows]
    return oof[rows], Truth(fitted.labels[rows], weights, np)
