"""From finished levels to a fitted model and its report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._cascade.combining import Combining
from mc3_gpu._cascade.level import FittedLevel
from mc3_gpu._cascade.model import Cascade, Key
from mc3_gpu._crossfit.folds import fold_numbers
from mc3_gpu._crossfit.held_out import HeldOut
from mc3_gpu._device import Array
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
    levels: list[FittedLevel], held: HeldOut, combiner_name: str, scaler: Scaler
) -> tuple[Cascade, Report]:
    """`held` has the rows that the combiner is fitted and scored on."""
    data, xp = held.data, held.data.xp
    reported: dict[Key, Array] = {}
    inputs: dict[Key, Array] = {}
    for number, level in enumerate(levels, 1):
        for member in level.members:
            key = (number, member.name)
            proba = reported[key] = level.held.spread_out(held.reweighted(member.oof), np.nan)
            if len(held.rows) < len(data.labels):
                proba = proba[data.to_device(held.rows)]
            if len(level.held.rows) < len(held.rows):
                # In time order, each level holds out fewer rows. The rest keep the value below.
                proba = xp.where(xp.isnan(proba), inputs[number - 1, member.name], proba)
            inputs[key] = proba
    counting = [key for key in inputs if levels[key[0] - 1].helps]
    combined = Combining(held, inputs, counting).fit(combiner_name)
    class_weights = held.objective.class_weights
    cascade = Cascade(
        scaler,
        data.features.table_categories,
        None if class_weights is None else data.to_device(class_weights),
        [level.as_model(top=level is levels[-1]) for level in levels],
        combined.combiner,
    )
    report = Report(
        leaderboard=_leaderboard(levels, cascade),
        consensus=[level.consensus for level in levels],
        combiner=combined.name,
        score=combined.score,
        folds=fold_numbers(held.folds, len(data.labels)),
        oof=held.spread_out(combined.oof, np.nan),
        learner_oof=reported,
    )
    return cascade, report


def _leaderboard(levels: list[FittedLevel], cascade: Cascade) -> list[dict[str, Any]]:
    shares = dict(zip(cascade.combiner.inputs, cascade.combiner.parts, strict=True))
    feeding, lines = cascade.feeding, []
    for number, level in enumerate(levels, 1):
        for standing in level.standings:
            key = (number, standing["learner"])
            roles = ["combined"] * (key in shares)
            if key[1] in cascade.levels[number - 1].selected:
                roles.append(f"feeds level {number + 1}" + " (unused)" * (key not in feeding))
            idle = "screened out" if standing["screened_out"] else "unused"
            lines.append(
                {
                    "level": number,
                    **{name: standing[name] for name in ("learner", "engine", "device", "params")},
                    "selected": bool(roles),
                    "weight": shares.get(key, 0.0),
                    **{name: standing[name] for name in ("auc", "log_loss", "accuracy", "seconds")},
                    "role": ", ".join(roles) or idle,
                }
            )
    return lines
