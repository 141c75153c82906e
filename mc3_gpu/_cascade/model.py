"""The fitted cascade as plain data, and prediction with it."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Protocol, TypeAlias

import numpy as np

from mc3_gpu._crossfit.calibration import Pool
from mc3_gpu._device import Array, array_namespace
from mc3_gpu._learners.base import LearnerError, Model
from mc3_gpu._learners.features import PROBABILITY_FLOOR, Features
from mc3_gpu._plain import plain
from mc3_gpu._views.scaling import Scaler
from mc3_gpu.ops._meta import compute_meta_features

Key: TypeAlias = tuple[int, str]
"""A level, counted from 1, and a learner's name."""


class Combiner(Protocol):
    @property
    def inputs(self) -> list[Key]: ...

    @property
    def shares(self) -> list[float]:
        """Each input's part in the result, for the leaderboard."""

    def predict(self, probas: dict[Key, Array], table: Array) -> Array:
        """(n, l) probabilities, from the learners' and the scaled table."""


def reweighted(proba: Array, class_weights: Array | None) -> Array:
    """Probabilities as they would be if each class were `class_weights` times as common."""
    if class_weights is None:
        return proba
    out = proba * class_weights + 1e-30 * class_weights
    return out / out.sum(axis=1, keepdims=True)


def log_proba(proba: Array) -> Array:
    return array_namespace(proba).log(proba + PROBABILITY_FLOOR)


def features_above(below: Features, probas: list[Array], pool: Pool) -> Features:
    meta = compute_meta_features(below.xp.stack(probas, axis=1))
    return replace(
        below, meta=meta, start=pool.logits([log_proba(p) for p in probas]), level=below.level + 1
    )


@plain("member")
@dataclass(eq=False)
class Member:
    """One learner at one level: its fold models, averaged."""

    name: str
    models: list[Model]
    calibration: Pool | None

    def predict(self, features: Features) -> Array:
        mean = sum(model.predict(features) for model in self.models) / len(self.models)
        return mean if self.calibration is None else self.calibration.proba([mean])


@plain("level")
@dataclass(eq=False)
class Level:
    members: list[Member]
    selected: list[str]
    pool: Pool | None
    """Over the selected members' log-probabilities, if there is a level above."""


@plain("cascade")
@dataclass(eq=False)
class Cascade:
    scaler: Scaler
    categories: tuple[int, ...]
    class_weights: Array | None
    levels: list[Level]
    combiner: Combiner

    @property
    def keys(self) -> list[Key]:
        return [(i, m.name) for i, level in enumerate(self.levels, 1) for m in level.members]

    def run(self, raw: Array) -> tuple[Array, dict[Key, Array]]:
        """The combined probabilities, and each member's."""
        features = table_features(raw, self.categories, self.scaler)
        xp = features.xp
        probas: dict[Key, Array] = {}
        for number, level in enumerate(self.levels, 1):
            for member in level.members:
                proba = probas[number, member.name] = member.predict(features)
                if not bool(xp.isfinite(proba).all()):
                    raise LearnerError(
                        f"Learner {member.name!r} at level {number} gave NaN or infinity for "
                        "these rows. Refit without it."
                    )
            if level.pool is not None:
                selected = [probas[number, name] for name in level.selected]
                features = features_above(features, selected, level.pool)
        probas = {key: reweighted(p, self.class_weights) for key, p in probas.items()}
        return self.combiner.predict(probas, features.table_scaled), probas


def table_features(raw: Array, categories: tuple[int, ...], scaler: Scaler) -> Features:
    return Features(raw, scaler.transform(raw), categories)


def pruned(levels: list[Level], used: list[Key]) -> list[Level]:
    """Only the members in `used`, and those that feed them."""
    depth = max(number for number, _ in used)
    kept = []
    for number, level in enumerate(levels[:depth], 1):
        feeding = level.selected if number < depth else []
        members = [m for m in level.members if m.name in feeding or (number, m.name) in used]
        kept.append(Level(members, feeding, level.pool if feeding else None))
    return kept


def doubt(probas: list[Array]) -> Array:
    """The chance that two learners, picked at random, differ when each draws a class."""
    mean: Array = sum(probas) / len(probas)
    return array_namespace(mean).maximum(1 - (mean * mean).sum(axis=1), np.float32(0))
