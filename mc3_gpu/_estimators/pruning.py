"""Parts of a fitted ensemble: without the rows that it does not need, or with one fold's models."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from mc3_gpu._learners.native.basis_expansion import KernelModel
from mc3_gpu._learners.native.knn import Neighbours
from mc3_gpu._learners.pretrained.in_context import InContext
from mc3_gpu._learners.user import UserEstimator
from mc3_gpu._method.cascade.model import Cascade, Level, Member
from mc3_gpu._method.cascade.result import Report

# Nothing is known of a user's own estimator, so it counts among them.
MODELS_THAT_STORE_ROWS = (Neighbours, KernelModel, InContext, UserEstimator)


def drop_unused_rows(cascade: Cascade, report: Report) -> tuple[Cascade, Report]:
    """Return both without the members that store training rows and have no part in the result.

    A level that such a member feeds is unused too, and goes with it.
    """
    used, levels = set(cascade.used), []
    for number, level in enumerate(cascade.levels, 1):
        members = [
            member
            for member in level.members
            if (number, member.name) in used or not any(map(_stores_rows, member.models))
        ]
        if members:
            levels.append(replace(level, members=members))
        if not members or not {member.name for member in members}.issuperset(level.selected):
            break
    levels[-1] = Level(levels[-1].members, [], None)
    smaller = replace(cascade, levels=levels)
    if smaller.keys == cascade.keys:
        return cascade, report
    kept = {key: oof for key, oof in report.learner_oof.items() if key in smaller.keys}
    return smaller, replace(report, learner_oof=kept)


def _stores_rows(model: Any) -> bool:
    if isinstance(model, MODELS_THAT_STORE_ROWS):
        return True
    return hasattr(model, "model") and _stores_rows(model.model)


def split_by_fold(cascade: Cascade, report: Report) -> list[tuple[Cascade, np.ndarray]]:
    """Return, for each fold, the ensemble of its models alone and the rows that it held out.

    The list is empty after a refit, and where the levels in use have different folds.
    """
    origin, depth = report.origin, cascade.used[-1][0]
    if origin is None or origin.refitted:
        return []
    levels, folds = cascade.levels[:depth], origin.folds(1)
    if any(not np.array_equal(sides, origin.sides[0]) for sides in origin.sides[1:depth]) or any(
        len(member.models) != len(folds) for level in levels for member in level.members
    ):
        return []
    rows = np.arange(len(report.folds))
    rows = rows if report.weights is None else rows[report.weights > 0]

    def of_fold(level: Level, k: int) -> Level:
        members = [Member(m.name, [m.models[k]], m.calibration) for m in level.members]
        return replace(level, members=members)

    return [
        (replace(cascade, levels=[of_fold(level, k) for level in levels]), rows[fold.test])
        for k, fold in enumerate(folds)
    ]
