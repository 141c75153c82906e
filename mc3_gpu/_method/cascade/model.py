"""The fitted cascade as serializable data, and prediction with it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, TypeAlias

import numpy as np

from mc3_gpu._device import Array, array_namespace, to_host
from mc3_gpu._learners.base import LearnerError, Model
from mc3_gpu._learners.models import average_models
from mc3_gpu._learners.pretrained.base import runs_torch
from mc3_gpu._method.cascade.offsets import Offset
from mc3_gpu._tables.features.features import Features, TypedColumns
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.table import build_features
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._target import Classes, ScoreBlend, Target
from mc3_gpu._target.base import reweight
from mc3_gpu._utils.serializable import serializable

Key: TypeAlias = tuple[int, str]
"""Identifies a member: its level, counted from 1, and its learner's name."""


class Combiner(Protocol):
    """Turns the predictions of the members `inputs` into the model's."""

    @property
    def inputs(self) -> list[Key]: ...

    @property
    def contributions(self) -> list[float]:
        """Each input's weight in the result, for the leaderboard."""

    def predict(self, predictions: dict[Key, Array], table: Array) -> Array:
        """Combine the members' predictions (n, n_outputs), given the rows' scaled `table`."""


def add_meta_features(
    below: Features, target: Target, names: list[str], predictions: list[Array], blend: ScoreBlend
) -> Features:
    """Return the next level's features, from the `predictions` of the members `names`.

    They are the same table, the members' meta-features, and their `blend` as initial scores.
    """
    meta = target.meta_features(predictions)
    columns: tuple[str, ...] = ()
    if below.typed is not None and below.typed.frame is not None:
        kinds = target.meta_feature_names
        columns = tuple(f"mc3_{name}_{kind}" for name in names for kind in kinds)
    initial_scores = blend.raw_scores([target.to_raw_scores(each) for each in predictions])
    return below.at_level(target, meta, initial_scores, below.level + 1, columns)


@serializable("member")
@dataclass(eq=False)
class Member:
    """One learner at one level. It predicts the calibrated mean of its fold models."""

    name: str
    models: list[Model]
    calibration: ScoreBlend | None
    _mean: Model | None = field(default=None, init=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[str, list[Model], ScoreBlend | None]]:
        return Member, (self.name, self.models, self.calibration)

    def predict(self, features: Features) -> Array:
        """Return the mean of the fold models' outputs, calibrated if there is a calibration."""
        if self._mean is None:
            self._mean = average_models(self.models)
        return self._calibrate(self._mean.predict(features))

    def predict_with_one_fold(self, features: Features) -> Array:
        """Return one fold model's prediction, which varies as an out-of-fold prediction does."""
        return self._calibrate(self.models[-1].predict(features))

    def _calibrate(self, output: Array) -> Array:
        return output if self.calibration is None else self.calibration.predict([output])


@serializable("level")
@dataclass(eq=False)
class Level:
    members: list[Member]
    selected: list[str]
    """The names of the members that feed the level above."""
    pool: ScoreBlend | None
    """Blends the selected members' raw scores into the initial scores of the level above."""


@serializable("cascade")
@dataclass(eq=False)
class Cascade:
    """A fitted model, from the encoded table to the combined prediction."""

    scaler: Scaler
    categories: tuple[int, ...]
    class_weights: Array | None
    levels: list[Level]
    combiner: Combiner
    reader: TypedReader | None = None
    n_outside: int = 0
    """How many of the encoded table's last columns hold precomputed predictions."""
    offsets: Sequence[Offset] = ()
    """Corrections of the combiner's result, for values that were new in the latest rows."""
    target: Target = field(default_factory=lambda: Classes(0))
    """Files up to release 0.3.0 lack it. Their number of classes is filled in on opening them."""

    def __post_init__(self) -> None:
        # Meta-features need that number. Of a single level, only the estimator knows it.
        if not self.target.n_outputs and (blend := self.levels[0].pool) is not None:
            self.target = Classes(len(blend.bias))

    @property
    def keys(self) -> list[Key]:
        """All members, level by level."""
        return [(i, m.name) for i, level in enumerate(self.levels, 1) for m in level.members]

    @property
    def feeding(self) -> list[Key]:
        """The members whose meta-features a prediction needs."""
        below = self.levels[: max(number for number, _ in self.combiner.inputs) - 1]
        return [(i, name) for i, level in enumerate(below, 1) for name in level.selected]

    @property
    def used(self) -> list[Key]:
        """The members that a prediction needs."""
        needed = {*self.combiner.inputs, *self.feeding}
        return [key for key in self.keys if key in needed]

    @property
    def first_level_in_use(self) -> list[Member]:
        """The members of level 1 that a prediction needs."""
        used = self.used
        return [member for member in self.levels[0].members if (1, member.name) in used]

    def runs_torch(self, keys: list[Key]) -> bool:
        """Return whether any of these members predicts with PyTorch."""
        members = ((i, m) for i, level in enumerate(self.levels, 1) for m in level.members)
        return any(runs_torch(m.models[0]) for i, m in members if (i, m.name) in keys)

    def features(self, encoded: Array, typed: TypedColumns | None) -> Features:
        """Build level 1's features from rows of the encoded table."""
        if not self.n_outside:
            return build_features(encoded, self.categories, self.scaler, typed)
        width = encoded.shape[1] - self.n_outside
        own = array_namespace(encoded).ascontiguousarray(encoded[:, :width])
        features = build_features(own, self.categories, self.scaler, typed)
        features.precomputed = encoded[:, width:].copy()
        return features

    def run(
        self, encoded: Array, typed: TypedColumns | None, keys: list[Key]
    ) -> tuple[Array, dict[Key, Array]]:
        """Do as `predict` for rows of the encoded table, and decode the results for the user."""
        combined, predictions = self.predict(self.features(encoded, typed), keys)
        decode = self.target.decode
        return decode(combined), {key: decode(each) for key, each in predictions.items()}

    def predict(self, features: Features, keys: list[Key]) -> tuple[Array, dict[Key, Array]]:
        """Return the combined prediction, and those of the members `keys`: `used`, or all."""
        predictions: dict[Key, Array] = {}
        for number, level in enumerate(self.levels[: keys[-1][0]], 1):
            for member in level.members:
                if (number, member.name) in keys:
                    predictions[number, member.name] = member.predict(features)
            if level.pool is not None and number < keys[-1][0]:
                selected = {(number, name): predictions[number, name] for name in level.selected}
                _check_finite(selected)
                features = add_meta_features(
                    features, self.target, level.selected, list(selected.values()), level.pool
                )
        _check_finite(predictions)
        predictions = {key: reweight(p, self.class_weights) for key, p in predictions.items()}
        combined = self.combiner.predict(predictions, features.table_scaled)
        for offset in self.offsets:
            combined = offset.apply(self.target, combined, features.table_raw)
        return combined, predictions


def _check_finite(predictions: dict[Key, Array]) -> None:
    """Raise a `LearnerError` that names the first member to predict NaN or infinity."""
    xp = array_namespace(next(iter(predictions.values())))
    sums = to_host(xp.stack([prediction.sum() for prediction in predictions.values()]))
    for (number, name), total in zip(predictions, sums, strict=True):
        if not np.isfinite(total):
            raise LearnerError(
                f"Learner {name!r} at level {number} gave NaN or infinity for these rows. "
                "Refit without it."
            )
