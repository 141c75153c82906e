"""The fitted cascade as plain data, and prediction with it."""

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
from mc3_gpu._target import Classes, Target
from mc3_gpu._target.base import reweight
from mc3_gpu._target.logit_blend import LogitBlend, log_proba
from mc3_gpu._utils.serializable import serializable
from mc3_gpu.ops._meta import compute_meta_features

Key: TypeAlias = tuple[int, str]
"""A level, counted from 1, and a learner's name."""


class Combiner(Protocol):
    @property
    def inputs(self) -> list[Key]: ...

    @property
    def parts(self) -> list[float]:
        """Each input's part in the result, for the leaderboard."""

    def predict(self, probas: dict[Key, Array], table: Array) -> Array:
        """(n, l) probabilities, from the learners' and the scaled table."""


def features_above(
    below: Features, names: list[str], probas: list[Array], pool: LogitBlend
) -> Features:
    """The table with the meta-features of the members `names`."""
    meta = compute_meta_features(below.xp.stack(probas, axis=1))
    columns: tuple[str, ...] = ()
    if below.typed is not None and below.typed.frame is not None:
        classes = range(probas[0].shape[1])
        kinds = [*(f"proba_{k}" for k in classes), *(f"confident_{k}" for k in classes), "entropy"]
        columns = tuple(f"mc3_{name}_{kind}" for name in names for kind in kinds)
    return below.at_level(
        Classes(probas[0].shape[1]),
        meta,
        pool.raw_scores([log_proba(p) for p in probas]),
        below.level + 1,
        columns,
    )


@serializable("member")
@dataclass(eq=False)
class Member:
    """One learner at one level: its fold models, averaged."""

    name: str
    models: list[Model]
    calibration: LogitBlend | None
    _mean: Model | None = field(default=None, init=False, repr=False)

    def __reduce__(self) -> tuple[type, tuple[str, list[Model], LogitBlend | None]]:
        return Member, (self.name, self.models, self.calibration)

    def predict(self, features: Features) -> Array:
        if self._mean is None:
            self._mean = average_models(self.models)
        mean = self._mean.predict(features)
        return mean if self.calibration is None else self.calibration.predict([mean])


@serializable("level")
@dataclass(eq=False)
class Level:
    members: list[Member]
    selected: list[str]
    pool: LogitBlend | None
    """Over the selected members' log-probabilities, if there is a level above."""


@serializable("cascade")
@dataclass(eq=False)
class Cascade:
    scaler: Scaler
    categories: tuple[int, ...]
    class_weights: Array | None
    levels: list[Level]
    combiner: Combiner
    reader: TypedReader | None = None
    n_outside: int = 0
    """So many of the encoder's last columns hold probabilities from outside."""
    offsets: Sequence[Offset] = ()
    """Corrections of the combiner's result, for values that were new in the latest rows."""
    target: Target = field(default_factory=lambda: Classes(0))

    @property
    def keys(self) -> list[Key]:
        return [(i, m.name) for i, level in enumerate(self.levels, 1) for m in level.members]

    @property
    def feeding(self) -> list[Key]:
        """The members that feed a level which the combiner draws on, or one below that."""
        depth = max(number for number, _ in self.combiner.inputs)
        return [
            (i, name)
            for i, level in enumerate(self.levels[: depth - 1], 1)
            for name in level.selected
        ]

    @property
    def used(self) -> list[Key]:
        """The members that a prediction needs."""
        needed = {*self.combiner.inputs, *self.feeding}
        return [key for key in self.keys if key in needed]

    def runs_torch(self, keys: list[Key]) -> bool:
        members = ((i, m) for i, level in enumerate(self.levels, 1) for m in level.members)
        return any(runs_torch(m.models[0]) for i, m in members if (i, m.name) in keys)

    def features(self, raw: Array, typed: TypedColumns | None) -> Features:
        width = raw.shape[1] - self.n_outside
        if not self.n_outside:
            return build_features(raw, self.categories, self.scaler, typed)
        own = array_namespace(raw).ascontiguousarray(raw[:, :width])
        features = build_features(own, self.categories, self.scaler, typed)
        features.precomputed = raw[:, width:].copy()
        return features

    def run(
        self, raw: Array, typed: TypedColumns | None, keys: list[Key]
    ) -> tuple[Array, dict[Key, Array]]:
        """The combined probabilities, and those of `keys`, which are `used` or all."""
        return self.predict(self.features(raw, typed), keys)

    def predict(self, features: Features, keys: list[Key]) -> tuple[Array, dict[Key, Array]]:
        """Do the same as `run`, for rows whose features are built already."""
        probas: dict[Key, Array] = {}
        for number, level in enumerate(self.levels[: keys[-1][0]], 1):
            for member in level.members:
                if (number, member.name) in keys:
                    probas[number, member.name] = member.predict(features)
            if level.pool is not None and number < keys[-1][0]:
                selected = [probas[number, name] for name in level.selected]
                _check_finite(
                    dict(zip([(number, name) for name in level.selected], selected, strict=True))
                )
                features = features_above(features, level.selected, selected, level.pool)
        _check_finite(probas)
        probas = {key: reweight(p, self.class_weights) for key, p in probas.items()}
        combined = self.combiner.predict(probas, features.table_scaled)
        for offset in self.offsets:
            combined = offset.apply(combined, features.table_raw)
        return combined, probas


def _check_finite(probas: dict[Key, Array]) -> None:
    xp = array_namespace(next(iter(probas.values())))
    sums = to_host(xp.stack([proba.sum() for proba in probas.values()]))
    for (number, name), total in zip(probas, sums, strict=True):
        if not np.isfinite(total):
            raise LearnerError(
                f"Learner {name!r} at level {number} gave NaN or infinity for these rows. "
                "Refit without it."
            )
