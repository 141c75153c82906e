"""The result of a fit: the model, its out-of-fold report, and a fingerprint of its data."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from mc3_gpu._device import Array, array_namespace, retry_with_smaller_chunks, row_chunks, to_host
from mc3_gpu._method.cascade.combiners import fit_combiner
from mc3_gpu._method.cascade.fitted_level import FittedLevel
from mc3_gpu._method.cascade.model import Cascade, Key
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.folds import assign_fold_numbers
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.training_set import TEST, TRAIN, Fold
from mc3_gpu._utils.serializable import serializable

# Another device or library may round an encoded value differently, by far less than this.
CHECKSUM_TOLERANCE = 1e-5
CHECKSUM_OF_MISSING = -0.739


@serializable("origin")
@dataclass(eq=False)
class Fingerprint:
    """The table, folds and seeds of a fit, so that further learners can be fitted alike.

    It covers only the rows of positive weight.
    """

    sketch: np.ndarray
    """The encoded table's `compute_checksums`."""
    numbers: list[list[int]]
    """Each level's fold numbers."""
    sides: list[np.ndarray]
    """For each level, packed bits (folds, 2, rows) that mark the training and held-out rows."""
    seeds: list[int]
    groups: np.ndarray | None
    ordered: bool
    """Whether the folds were in time order."""
    reads: list[str]
    """The `Plan.reads` that the cascade's reader was fitted for."""
    refitted: bool

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def from_levels(cls, levels: list[FittedLevel], plan: Plan, refitted: bool) -> Fingerprint:
        """Record a fit's column checksums, folds and seeds, so that `extend` can repeat them."""
        data, every = levels[0].inputs.data, [level.inputs for level in levels]

        def pack_sides(fold: Fold) -> list[np.ndarray]:
            return [np.packbits(fold.sides(data.n_rows) & bit) for bit in (TRAIN, TEST)]

        return cls(
            compute_checksums(data.features.table_raw),
            [[fold.number for fold in inputs.folds] for inputs in every],
            [np.array([pack_sides(fold) for fold in inputs.folds]) for inputs in every],
            [inputs.data.seed for inputs in every],
            data.groups,
            data.timeline is not None,
            sorted(plan.reads),
            refitted,
        )

    def folds(self, level: int) -> list[Fold]:
        """Unpack the folds of a level, counted from 1."""
        return [
            Fold(number, *(np.flatnonzero(np.unpackbits(bits)).astype(np.int32) for bits in sides))
            for number, sides in zip(self.numbers[level - 1], self.sides[level - 1], strict=True)
        ]

    def find_changed_columns(self, encoded: Array) -> np.ndarray:
        """Return the columns in which the `encoded` table differs from that of the fit."""
        sums, norms = self.sketch
        return np.flatnonzero(
            abs(compute_checksums(encoded)[0] - sums) > CHECKSUM_TOLERANCE * norms
        )


def compute_checksums(encoded: Array) -> np.ndarray:
    """Return each column's sum and norm under pseudo-random row weights, shape (2, columns).

    Unlike a hash, these tolerate rounding and show which column has changed.
    """
    xp = array_namespace(encoded)
    sums, fill = xp.zeros((2, encoded.shape[1]), np.float64), np.float32(CHECKSUM_OF_MISSING)
    for rows in row_chunks(xp, len(encoded), 32 * max(1, encoded.shape[1])):
        position = xp.arange(rows.start, rows.stop) % 1_000_003 + 1
        weights = position * position * 40_503 % 1_000_003 / 1_000_003 - 0.5
        values = xp.where(xp.isnan(encoded[rows]), fill, encoded[rows]).astype(np.float64)
        sums[0] += weights @ values
        sums[1] += (weights * weights) @ (values * values)
    total, squares = to_host(sums)
    return np.stack([total, np.sqrt(squares)])


@serializable("report")
@dataclass(eq=False)
class Report:
    """What a fit measured.

    Out-of-fold predictions are not decoded, and are NaN for a row that was never held out.
    """

    leaderboard: list[dict[str, Any]]
    consensus: list[float]
    combiner: str
    score: float
    folds: Array
    oof: Array
    learner_oof: dict[Key, Array]
    labels: np.ndarray | None = None
    """Each training row's label, as `Target.encode` takes it. Files before version 3 lack it."""
    weights: np.ndarray | None = None
    """The user's `sample_weight`, on the host."""
    origin: Fingerprint | None = None
    unrepresentative: np.ndarray | None = None
    """The positions of any rows that `find_unrepresentative_rows` marked."""
    labels_hash: str | None = None
    metrics: dict[str, float] | None = None
    """These two stand in for private labels: their hash, and the ensemble's leaderboard metrics."""

    def drop_labels(self) -> Report:
        """Return a copy that can still recognise its labels, but does not hold them."""
        if self.labels is None:
            return self
        return replace(self, labels=None, labels_hash=_hash_labels(self.labels))

    def has_labels(self, labels: np.ndarray) -> bool:
        """Return whether these are the labels of the training rows, in the same order."""
        if self.labels is None:
            return _hash_labels(labels) == self.labels_hash
        return np.array_equal(labels, self.labels)

    def calibration_weights(self) -> np.ndarray:
        """Return each row's weight in calibrating prediction sets: 0 if it is unrepresentative."""
        weights = np.ones(len(self.folds)) if self.weights is None else self.weights.copy()
        if self.unrepresentative is not None:
            weights[to_host(self.unrepresentative)] = 0
        return weights


def _hash_labels(labels: np.ndarray) -> str:
    return hashlib.sha256((labels + 0.0).astype("<f8").tobytes()).hexdigest()  # -0.0 becomes 0.0


def build_result(levels: list[FittedLevel], plan: Plan, scaler: Scaler) -> tuple[Cascade, Report]:
    """Fit the combiner over `levels`, and return the model and its report, without `origin`."""
    return retry_with_smaller_chunks(lambda: _build_result(levels, plan, scaler))


def _build_result(levels: list[FittedLevel], plan: Plan, scaler: Scaler) -> tuple[Cascade, Report]:
    """Make one attempt at `build_result`, which may run out of memory."""
    held = levels[0 if plan.splits == "same folds" else -1].held  # the combiner's rows
    data, xp = levels[0].inputs.data, held.xp
    index = None if len(held.rows) == data.n_rows else data.to_device(held.rows)
    reported: dict[Key, Array] = {}
    inputs: dict[Key, Array] = {}
    for number, level in enumerate(levels, 1):
        for member in level.members:
            key = (number, member.name)
            oof = reported[key] = level.held.expand(held.reweight(member.oof), np.nan)
            oof = oof if index is None else oof[index]
            if len(level.held.rows) < len(held.rows):
                # In time order, each level holds out fewer rows. The rest keep the value below.
                oof = xp.where(xp.isnan(oof), inputs[number - 1, member.name], oof)
            inputs[key] = oof
    table = data.features.table_scaled
    fitted = fit_combiner(plan.combiner, inputs, held, table if index is None else table[index])
    cascade = Cascade(
        scaler,
        data.features.table_categories,
        held.class_weights,
        [level.to_model(is_top=level is levels[-1]) for level in levels],
        fitted.combiner,
        target=data.target,
    )
    report = Report(
        leaderboard=_build_leaderboard(levels, cascade),
        consensus=[level.consensus for level in levels],
        combiner=fitted.name,
        score=fitted.score,
        folds=assign_fold_numbers(held.folds, data.n_rows),
        oof=held.expand(fitted.oof, np.nan),
        learner_oof=reported,
        unrepresentative=None if held.representative.all() else held.rows[~held.representative],
    )
    return cascade, report


def _build_leaderboard(levels: list[FittedLevel], cascade: Cascade) -> list[dict[str, Any]]:
    """Join the levels' leaderboard rows, adding each member's weight and role in `cascade`."""
    weights = dict(zip(cascade.combiner.inputs, cascade.combiner.contributions, strict=True))
    feeding, fitted, rows = cascade.feeding, cascade.keys, []
    for number, level in enumerate(levels, 1):
        for row in level.leaderboard:
            key = (number, row["learner"])
            roles = ["combined"] * (key in weights)
            if key[1] in cascade.levels[number - 1].selected:
                roles.append(f"feeds level {number + 1}" + " (unused)" * (key not in feeding))
            rows.append(
                {
                    "level": number,
                    **{name: row[name] for name in ("learner", "engine", "device", "params")},
                    "selected": bool(roles),
                    "weight": weights.get(key, 0.0),
                    **{name: row[name] for name in (*cascade.target.score_names, "seconds")},
                    "role": ", ".join(roles) or ("unused" if key in fitted else "screened out"),
                }
            )
    return rows
