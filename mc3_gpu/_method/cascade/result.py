"""From finished levels to a fitted model and its report."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mc3_gpu._device import Array, array_namespace, row_chunks, to_host
from mc3_gpu._method.cascade.combiners import combine
from mc3_gpu._method.cascade.fitted_level import FittedLevel
from mc3_gpu._method.cascade.model import Cascade, Key
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.crossfit.folds import fold_numbers
from mc3_gpu._method.crossfit.held_out import HeldOut
from mc3_gpu._tables.features.scaling import Scaler
from mc3_gpu._tables.features.training_set import TEST, TRAIN, Fold
from mc3_gpu._utils.serializable import serializable


@serializable("report")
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
    labels: np.ndarray | None = None
    """Each training row's position in `classes_`, on the host. Files before version 3 lack it."""
    weights: np.ndarray | None = None
    """The user's `sample_weight`, on the host."""
    origin: Fingerprint | None = None
    unrepresentative: np.ndarray | None = None
    """The positions of any rows whose fold predates a class of the final model."""

    def calibration_weights(self) -> np.ndarray:
        """Return each row's weight in calibrating prediction sets: 0 if it is unrepresentative."""
        weights = np.ones(len(self.folds)) if self.weights is None else self.weights.copy()
        if self.unrepresentative is not None:
            weights[to_host(self.unrepresentative)] = 0
        return weights


def conclude(
    levels: list[FittedLevel], held: HeldOut, combiner_name: str, scaler: Scaler
) -> tuple[Cascade, Report]:
    """`held` has the rows that the combiner is fitted and scored on."""
    data, xp = levels[0].inputs.data, held.xp
    reported: dict[Key, Array] = {}
    inputs: dict[Key, Array] = {}
    for number, level in enumerate(levels, 1):
        for member in level.members:
            key = (number, member.name)
            proba = reported[key] = level.held.spread_out(held.reweighted(member.oof), np.nan)
            if len(held.rows) < data.n_rows:
                proba = proba[data.to_device(held.rows)]
            if len(level.held.rows) < len(held.rows):
                # In time order, each level holds out fewer rows. The rest keep the value below.
                proba = xp.where(xp.isnan(proba), inputs[number - 1, member.name], proba)
            inputs[key] = proba
    table = data.features.table_scaled
    table = table if len(held.rows) == len(table) else table[data.to_device(held.rows)]
    combined = combine(combiner_name, inputs, held, table)
    cascade = Cascade(
        scaler,
        data.features.table_categories,
        held.class_weights,
        [level.as_model(top=level is levels[-1]) for level in levels],
        combined.combiner,
        target=data.target,
    )
    report = Report(
        leaderboard=_leaderboard(levels, cascade),
        consensus=[level.consensus for level in levels],
        combiner=combined.name,
        score=combined.score,
        folds=fold_numbers(held.folds, data.n_rows),
        oof=held.spread_out(combined.oof, np.nan),
        learner_oof=reported,
        unrepresentative=None if held.representative.all() else held.rows[~held.representative],
    )
    return cascade, report


def _leaderboard(levels: list[FittedLevel], cascade: Cascade) -> list[dict[str, Any]]:
    shares = dict(zip(cascade.combiner.inputs, cascade.combiner.parts, strict=True))
    feeding, fitted, lines = cascade.feeding, cascade.keys, []
    for number, level in enumerate(levels, 1):
        for line in level.lines:
            key = (number, line["learner"])
            roles = ["combined"] * (key in shares)
            if key[1] in cascade.levels[number - 1].selected:
                roles.append(f"feeds level {number + 1}" + " (unused)" * (key not in feeding))
            idle = "unused" if key in fitted else "screened out"
            lines.append(
                {
                    "level": number,
                    **{name: line[name] for name in ("learner", "engine", "device", "params")},
                    "selected": bool(roles),
                    "weight": shares.get(key, 0.0),
                    **{name: line[name] for name in ("auc", "log_loss", "accuracy", "seconds")},
                    "role": ", ".join(roles) or idle,
                }
            )
    return lines


# Another device or library may round an encoded value otherwise, by far less than this.
TOLERANCE = 1e-5
GAP_VALUE = -0.739


@serializable("origin")
@dataclass(eq=False)
class Fingerprint:
    """Rows are those of positive weight."""

    sketch: np.ndarray
    """Of the encoded table; see `sketch_of`."""
    numbers: list[list[int]]
    sides: list[np.ndarray]
    """For each level, packed bits (folds, 2, rows): who trains, and who is held out."""
    seeds: list[int]
    groups: np.ndarray | None
    ordered: bool
    reads: list[str]
    """What the cascade's reader was fitted to read."""
    refitted: bool

    stays_on_host: ClassVar[bool] = True

    @classmethod
    def of(cls, levels: list[FittedLevel], plan: Plan, refitted: bool) -> Fingerprint:
        data, every = levels[0].inputs.data, [level.inputs for level in levels]
        n_rows = data.n_rows

        def packed(fold: Fold) -> list[np.ndarray]:
            return [np.packbits(fold.sides(n_rows) & bit) for bit in (TRAIN, TEST)]

        return cls(
            sketch_of(data.features.table_raw),
            [[fold.number for fold in inputs.folds] for inputs in every],
            [np.array([packed(fold) for fold in inputs.folds]) for inputs in every],
            [inputs.data.seed for inputs in every],
            data.groups,
            data.timeline is not None,
            sorted(plan.reads),
            refitted,
        )

    def folds(self, level: int) -> list[Fold]:
        return [
            Fold(number, *(np.flatnonzero(np.unpackbits(bits)).astype(np.int32) for bits in sides))
            for number, sides in zip(self.numbers[level - 1], self.sides[level - 1], strict=True)
        ]

    def find_changed_columns(self, raw: Array) -> np.ndarray:
        """The columns in which `raw` is not the encoded table of the fit."""
        return np.flatnonzero(abs(sketch_of(raw)[0] - self.sketch[0]) > TOLERANCE * self.sketch[1])


def sketch_of(raw: Array) -> np.ndarray:
    """(2, d): each column's sum under scattered weights, and its length. A hash would not bear
    rounding, nor tell the column."""
    xp = array_namespace(raw)
    sums = xp.zeros((2, raw.shape[1]), np.float64)
    for rows in row_chunks(xp, len(raw), 32 * max(1, raw.shape[1])):
        position = xp.arange(rows.start, rows.stop) % 1_000_003 + 1
        weights = position * position * 40_503 % 1_000_003 / 1_000_003 - 0.5
        values = xp.where(xp.isnan(raw[rows]), np.float32(GAP_VALUE), raw[rows]).astype(np.float64)
        sums[0] += weights @ values
        sums[1] += (weights * weights) @ (values * values)
    total, squares = to_host(sums)
    return np.stack([total, np.sqrt(squares)])
