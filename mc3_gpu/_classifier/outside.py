"""Keeps the columns of `FromColumns` learners apart from the table, and vets their values.

A model's encoder lists them last, so that whatever reads, shuffles or watches columns takes them
along. The cascade cuts them off before any other learner sees the rows.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mc3_gpu._cascade.result import Report
from mc3_gpu._crossfit.blending import Gain, spaced
from mc3_gpu._crossfit.calibration import fit_logit_blend, log_proba
from mc3_gpu._crossfit.held_out import Objective, log_prior
from mc3_gpu._crossfit.metrics import FLOOR
from mc3_gpu._data.features import TypedColumns
from mc3_gpu._data.training_set import TrainingSet
from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._learners.outside import FromColumns, Given, OutsideLearner
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.inputs import Table, column_names
from mc3_gpu._tables.numeric import Number
from mc3_gpu._views.typed import TypedReader
from mc3_gpu._warn import warn_user

# Values fitted in sample beat every other learner by this share of its log loss, and are right more
# often than they claim, so that their logits want stretching; or else they leave next to no loss.
SUSPECT_GAIN, SUSPECT_STRETCH, NO_LOSS = 0.1, 1.2, 0.1
# Where there is no other learner, honest values can look like that too, though less so.
SUSPECT_STRETCH_ALONE = 2.0


@dataclass
class Outside:
    learners: Any
    """The user's list, with a learner in the place of each `FromColumns`."""
    names: list[str]
    positions: list[int]
    """In the table, of the columns in `Features.outside`."""

    @classmethod
    def of(cls, learners: Any, table: Table, n_classes: int, known: Any = ()) -> Outside:
        """`known` are the positions that a fitted model has already."""
        if not isinstance(learners, list | tuple):
            return cls(learners, [], list(known))
        found = cls([], [], list(known))
        for item in learners:
            if _is_outside(item):
                name, columns = item[0], item[1].columns
                if len(columns) != n_classes and (len(columns), n_classes) != (1, 2):
                    raise ValueError(
                        f"{name!r} names {len(columns)} columns, and y has {n_classes} classes. "
                        "Name one for each class, in sorted order."
                    )
                own = [_position(column, table, name) for column in columns]
                found.positions += [p for p in own if p not in found.positions]
                model = Given([found.positions.index(p) for p in own], columns)
                item = (name, OutsideLearner(name, model), *item[2:])
                found.names.append(name)
            found.learners.append(item)
        return found

    def hidden_from(self, encoder: TableEncoder) -> TableEncoder:
        return replace(encoder, columns=[c for c in encoder.columns if c.position not in self._set])

    def joined_to(self, encoder: TableEncoder) -> TableEncoder:
        if not self.positions:
            return encoder
        usual, gaps = encoder.usual, np.full(len(self.positions), np.nan, np.float32)
        usual = None if usual is None else np.concatenate([usual, gaps])
        return replace(encoder, columns=encoder.columns + self._columns, usual=usual)

    def values(self, encoder: TableEncoder, table: Table, xp: Any) -> Array | None:
        if not self.positions:
            return None
        return replace(encoder, columns=self._columns, usual=None).transform(table, xp)

    def hide_in_frame(
        self, reader: TypedReader, typed: TypedColumns, encoder: TableEncoder
    ) -> None:
        """From a learner that takes the table as it is."""
        if self.positions and reader.template is not None:
            kept = [p for p in range(encoder.n_features_in) if p not in self._set]
            reader.template, typed.frame = reader.template.iloc[:, kept], typed.frame.iloc[:, kept]

    @property
    def _set(self) -> set[int]:
        return set(self.positions)

    @property
    def _columns(self) -> list[Column]:
        return [Column(position, "probability", [Number()]) for position in self.positions]


def positions_in(encoder: TableEncoder) -> list[int]:
    return [column.position for column in encoder.columns if column.kind == "probability"]


def columns_named(learners: Any) -> list[Any]:
    items = learners if isinstance(learners, list | tuple) else []
    return [column for item in items if _is_outside(item) for column in item[1].columns]


def _is_outside(item: Any) -> bool:
    return isinstance(item, list | tuple) and len(item) > 1 and isinstance(item[1], FromColumns)


def _position(column: Any, table: Table, learner: str) -> int:
    names = column_names(table) or []
    if column in names:
        return names.index(column)
    if isinstance(column, int) and -table.shape[1] <= column < table.shape[1]:
        return column % table.shape[1]
    raise ValueError(
        f"{learner!r} reads the column {column!r}, which X lacks. Add that model's out-of-fold "
        "probabilities to X, under this name or at this position."
    )


def warn_if_in_sample(
    names: list[str], report: Report, data: TrainingSet, objective: Objective
) -> None:
    """The blend would trust such values blindly. `report` has the rows of `data`."""
    first = {name: oof for (level, name), oof in report.learner_oof.items() if level == 1}
    if not (names := [name for name in names if name in first]):
        return
    rows = spaced(np.flatnonzero(~np.isnan(to_host(first[names[0]][:, 0]))))
    weights = objective.weights(data.labels, data.weights)
    y, w = data.labels[rows], np.ones(len(rows), np.float32) if weights is None else weights[rows]
    prior = log_prior(data.labels, weights, data.n_classes)

    def sample(name: str) -> np.ndarray:
        return to_host(first[name][to_device(rows, array_namespace(first[name]))])

    def losses(proba: np.ndarray) -> np.ndarray:
        return -np.log(proba[np.arange(len(y)), y] + FLOOR) * w

    others = [losses(sample(name)) for name in first if name not in names]
    rival = min([*others, -prior[y] * w], key=np.mean)
    for name in names:
        scores = [log_proba(sample(name))]
        stretched = fit_logit_blend(scores, y, w, np.zeros_like(prior), fit_bias=False)
        best = losses(stretched.proba(scores))
        gain = Gain.between(rival, best)
        timid = stretched.weights[0] > (SUSPECT_STRETCH if others else SUSPECT_STRETCH_ALONE)
        timid = timid and Gain.between(losses(sample(name)), best).is_clear()
        if gain.is_clear(SUSPECT_GAIN) and (timid or gain.share > 1 - NO_LOSS):
            warn_user(
                f"The probabilities of {name!r} look fitted in sample: they cut the log loss of "
                f"the best alternative by {gain.share:.0%}, and the blend trusts them accordingly. "
                "Each row's must come from a model that did not see it, as in cross_val_predict."
            )
