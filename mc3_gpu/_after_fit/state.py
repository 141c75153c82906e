"""The fitted state of an ensemble or a distilled model, as one object.

An estimator holds it as `_state`, and a model file holds the same object. So the field names are
part of the file format, and a field that an earlier release lacks has a default.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from mc3_gpu._after_fit.decisions import DecisionRule
from mc3_gpu._after_fit.decisions.intervals import Intervals
from mc3_gpu._after_fit.decisions.recalibration import Recalibration
from mc3_gpu._after_fit.decisions.sets import ConformalScores
from mc3_gpu._after_fit.distill.student import Student
from mc3_gpu._after_fit.inspection.profile import Profile
from mc3_gpu._after_fit.inspection.synthetic import synthesize
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._learners.base import Params
from mc3_gpu._learners.native.basis_expansion import KernelModel
from mc3_gpu._learners.native.knn import Neighbours
from mc3_gpu._learners.pretrained.in_context import InContext
from mc3_gpu._learners.user import UserEstimator
from mc3_gpu._method.cascade.model import Cascade, Level, Member
from mc3_gpu._method.cascade.result import Report
from mc3_gpu._tables import TableEncoder
from mc3_gpu._target import Classes, Target
from mc3_gpu._utils.serializable import serializable

# Nothing is known of what a user's own estimator stores, so it counts among these.
MODELS_THAT_STORE_ROWS = (Neighbours, KernelModel, InContext, UserEstimator)


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedState:
    """What every model of a table holds. Copies of an estimator share it, so it is frozen."""

    variant: str = ""
    params: Params = field(default_factory=dict)
    """These two are the estimator's `_variant` and parameters, which `save` fills in."""
    classes: np.ndarray
    """Empty for a numeric target."""
    encoder: TableEncoder
    notes: dict[str, Any] = field(default_factory=dict)
    """Small facts, such as the fit's "warnings", or the "target" that the command line read."""
    profile: Profile | None = None
    """The distributions of the training columns, for `drift`."""
    background: SerializedFrame | None = None
    """The rows that `explain` compares with."""
    rule: DecisionRule | None = None
    """None predicts the most probable class."""
    recalibration: Recalibration | None = None
    set_scores: ConformalScores | None = None

    @property
    def target(self) -> Target:
        """The kind of value that the model predicts."""
        return Classes(len(self.classes))

    @property
    def class_counts(self) -> np.ndarray | None:
        """The number of training rows in each class, if the model recorded them."""
        return None if self.profile is None else self.profile.class_counts

    @property
    def used_positions(self) -> list[int]:
        """The positions of the table's columns that prediction reads."""
        return [column.position for column in self.encoder.used]

    @property
    def conformal_scores(self) -> ConformalScores | None:
        """The held-out scores that `predict_set` takes its thresholds from."""
        return self.set_scores

    def drop_training_rows(self) -> Self:
        """Return a copy with synthetic background rows, and no value that only one row had."""
        background = self.background and synthesize(self.background, self.encoder)
        profile = self.profile and self.profile.hide_singletons()
        return replace(self, background=background, profile=profile)


@serializable("distilled_classifier")
@dataclass(frozen=True, eq=False, kw_only=True)
class DistilledState(FittedState):
    """The state of a distilled model. Its `recalibration` is already part of the network."""

    student: Student
    report: dict[str, dict[str, float]]
    """The rows of `report_`."""

    @property
    def target(self) -> Target:
        return self.student.target or super().target


@serializable("classifier")
@dataclass(frozen=True, eq=False, kw_only=True)
class EnsembleState(FittedState):
    """The state of an MC3 ensemble: its levels of learners, and their out-of-fold results."""

    cascade: Cascade
    report: Report
    oof_rule: DecisionRule | None = None
    """In a recalibrated model, the decision rule that it had before."""
    intervals: Intervals | None = None
    """What a regressor's `predict_interval` needs."""

    def __post_init__(self) -> None:
        if not self.cascade.target.n_outputs:  # files up to release 0.3.0 hold no target
            self.cascade.target = Classes(len(self.classes))

    @property
    def target(self) -> Target:
        return self.cascade.target

    @property
    def out_of_fold_rule(self) -> DecisionRule | None:
        """The decision rule for the out-of-fold probabilities, which `recalibrate` leaves alone."""
        return self.rule if self.recalibration is None else self.oof_rule

    @property
    def used_positions(self) -> list[int]:
        """The positions of the columns that prediction reads: all, if a learner takes the frame."""
        reader = self.cascade.reader
        if reader is not None and reader.template is not None:  # a learner takes the whole frame
            return list(range(self.encoder.n_features_in))
        return super().used_positions

    @cached_property
    def conformal_scores(self) -> ConformalScores | None:
        """The scores for `predict_set`: stored ones, else from out-of-fold rows, else None."""
        report = self.report
        if self.set_scores is not None or report.labels is None or not len(self.classes):
            return self.set_scores
        weights = report.calibration_weights()
        return ConformalScores.from_proba(to_host(report.oof), report.labels, weights)

    def drop_training_rows(self) -> Self:
        """Also drop private labels, and the unused learners that store training rows.

        A level that such a learner feeds is unused too, and is dropped with it.
        """
        state, used, levels = super().drop_training_rows(), set(self.cascade.used), []
        if self.target.has_private_labels:
            state = replace(state, report=self.report.drop_labels())
        for number, level in enumerate(self.cascade.levels, 1):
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
        cascade = replace(self.cascade, levels=levels)
        if cascade.keys == self.cascade.keys:
            return state
        kept = {key: oof for key, oof in self.report.learner_oof.items() if key in cascade.keys}
        return replace(state, cascade=cascade, report=replace(state.report, learner_oof=kept))

    def is_training_table(self, encoded: Array) -> bool:
        """Return whether the `encoded` rows are those of `fit`, in the same order."""
        report = self.report
        if report.origin is None or len(encoded) != len(report.folds) or not encoded.shape[1]:
            return False
        if report.weights is not None:
            encoded = encoded[to_device(np.flatnonzero(report.weights), array_namespace(encoded))]
        features = self.cascade.features(encoded, None)
        return not len(report.origin.find_changed_columns(features.table_raw))

    def split_by_fold(self) -> Iterator[tuple[Self, np.ndarray]]:
        """Yield, for each fold, a state with that fold's models alone, and its held-out rows.

        Nothing is yielded after a refit, or where the levels in use have different folds.
        """
        origin, weights, depth = self.report.origin, self.report.weights, self.cascade.used[-1][0]
        if origin is None or origin.refitted:
            return
        levels, folds = self.cascade.levels[:depth], origin.folds(1)
        same_folds = all(np.array_equal(sides, origin.sides[0]) for sides in origin.sides[1:depth])
        n_models = {len(member.models) for level in levels for member in level.members}
        if not same_folds or n_models != {len(folds)}:
            return
        rows = np.arange(len(self.report.folds)) if weights is None else np.flatnonzero(weights)
        for k, fold in enumerate(folds):
            cascade = replace(self.cascade, levels=[_select_fold(level, k) for level in levels])
            yield replace(self, cascade=cascade), rows[fold.test]


def _stores_rows(model: Any) -> bool:
    """Return whether a fitted model, or a model that it wraps, keeps training rows."""
    if isinstance(model, MODELS_THAT_STORE_ROWS):
        return True
    return hasattr(model, "model") and _stores_rows(model.model)


def _select_fold(level: Level, k: int) -> Level:
    """Return a copy of `level` in which each learner has only its model of fold `k`."""
    members = [Member(m.name, [m.models[k]], m.calibration) for m in level.members]
    return replace(level, members=members)
