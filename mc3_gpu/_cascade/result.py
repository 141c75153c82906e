"""From finished levels to a fitted model and its report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._cascade.combining import Combining
from mc3_gpu._cascade.judge import Judge, held_out_rows, spread_out
from mc3_gpu._cascade.loop import Run
from mc3_gpu._cascade.model import Cascade, Key, pruned
from mc3_gpu._cascade.settings import Settings
from mc3_gpu._crossfit.folds import fold_numbers
from mc3_gpu._device import Array
from mc3_gpu._learners.base import TrainingSet
from mc3_gpu._plain import plain
from mc3_gpu._views.scaling import Scaler


@plain("report")
@dataclass(eq=False)
class Report:
    """What a fit measured. Out-of-fold arrays are NaN where a row was never held out."""

    leaderboard: list[dict[str, Any]]
    consensus: list[float]
    combiner: str
    score: float
    folds: Array
    oof: Array
    learner_oof: dict[Key, Array]


def conclude(
    run: Run, job: TrainingSet, settings: Settings, scaler: Scaler
) -> tuple[Cascade, Report]:
    n, depth = len(job.labels), len(run.levels)
    folds = run.folds[0 if settings.protocol == "crossfit" else depth - 1]
    judge = Judge(job, folds, settings.goal)
    reported: dict[Key, Array] = {}
    inputs: dict[Key, Array] = {}
    for number, result in enumerate(run.levels, 1):
        rows = held_out_rows(run.folds[number - 1])
        for name, proba in result.oof.items():
            key = (number, name)
            inputs[key] = reported[key] = spread_out(judge.reweighted(proba), rows, n, np.nan)
            if len(rows) < n:
                # In time order, each level holds out fewer rows. The rest keep the value below.
                below = inputs.get((number - 1, name), np.float32(1 / job.n_classes))
                inputs[key] = job.xp.where(job.xp.isnan(reported[key]), below, reported[key])
    combined = Combining(judge, folds, inputs).fit(settings.combiner)
    combiner = combined.combiner
    class_weights = settings.goal.class_weights
    cascade = Cascade(
        scaler,
        job.features.table_categories,
        None if class_weights is None else job.index(class_weights),
        pruned([result.level for result in run.levels], combiner.inputs),
        combiner,
    )
    report = Report(
        leaderboard=_leaderboard(run, dict(zip(combiner.inputs, combiner.shares, strict=True))),
        consensus=[result.consensus for result in run.levels],
        combiner=combined.name,
        score=combined.score,
        folds=fold_numbers(folds, n),
        oof=spread_out(combined.oof, judge.rows, n, np.nan),
        learner_oof={key: reported[key] for key in cascade.keys},
    )
    return cascade, report


def _leaderboard(run: Run, shares: dict[Key, float]) -> list[dict[str, Any]]:
    return [
        {
            "level": number,
            "learner": standing.learner,
            "engine": standing.engine,
            "device": standing.device,
            "params": standing.params,
            "selected": standing.learner in result.level.selected,
            "weight": shares.get((number, standing.learner), 0.0),
            "auc": standing.auc,
            "log_loss": standing.log_loss,
            "accuracy": standing.accuracy,
            "seconds": standing.seconds,
        }
        for number, result in enumerate(run.levels, 1)
        for standing in result.standings
    ]
