"""Keeps the columns of `FromColumns` learners apart from the table, and checks their values.

A model's encoder lists them last, so that reading, `importances` and `drift` include
them. The cascade cuts them off before any other learner sees the rows.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment

from mc3_gpu._device import Array, array_namespace, to_device, to_host
from mc3_gpu._learners.precomputed import FromColumns, Given, PrecomputedLearner
from mc3_gpu._method.cascade.result import Report
from mc3_gpu._method.crossfit.blending import subsample_evenly
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.features.features import TypedColumns
from mc3_gpu._tables.features.training_set import MIN_CLASS_ROWS, TrainingSet
from mc3_gpu._tables.features.typed import TypedReader
from mc3_gpu._tables.inputs import Table, column_names
from mc3_gpu._tables.numeric import Number
from mc3_gpu._target import Objective, Target
from mc3_gpu._target.logit_blend import log_proba
from mc3_gpu._target.metrics import Gain

# Values fitted in sample cut the best other loss by this fraction, and are right more often
# than they claim, so that calibration scales their logits up; or else they leave next to no loss.
SUSPECT_GAIN, SUSPECT_SCALE, NO_LOSS = 0.1, 1.2, 0.1
# Where there is no other learner, honest values can look like that too, though less so.
SUSPECT_SCALE_ALONE = 2.0
# Numbers fitted in sample need little scaling, so this gain over another learner is sign enough.
SUSPECT_GAIN_OF_NUMBERS = 0.25
# Columns are in the wrong order if another fits the labels better by this many standard errors.
WRONG_ORDER_ERRORS = 4.0


@dataclass
class PrecomputedColumns:
    """The columns of a table that hold other models' predictions, for `FromColumns` learners."""

    learners: Any
    """The user's list, with a learner in the place of each `FromColumns`."""
    unverified_names: list[str]
    """The learners whose values the user has not declared to be out of fold."""
    positions: list[int]
    """The table's positions of the columns in `Features.precomputed`."""

    @classmethod
    def find(
        cls, learners: Any, table: Table, classes: np.ndarray, target: Target, known: Any = ()
    ) -> PrecomputedColumns:
        """Find the columns that `learners` name, after the positions `known` from before.

        Raises ValueError if one is absent, or their number does not suit the target.
        """
        if not isinstance(learners, list | tuple):
            return cls(learners, [], list(known))
        found, n_classes = cls([], [], list(known)), len(classes)
        for item in learners:
            if _is_from_columns(item):
                name, columns = item[0], item[1].columns
                if len(columns) != target.n_outputs and (len(columns), n_classes) != (1, 2):
                    wanted = f"{n_classes} classes. Name one for each class, in sorted order"
                    wanted = wanted if n_classes else "numbers. Name one column of predictions"
                    raise ValueError(f"{name!r} names {len(columns)} columns, and y has {wanted}.")
                columns = _sort_by_class(columns, classes) if n_classes else columns
                own = [_find_position(column, table, name) for column in columns]
                found.positions += [p for p in own if p not in found.positions]
                model = Given([found.positions.index(p) for p in own], columns, target)
                found.unverified_names += [] if item[1].out_of_fold else [name]
                item = (name, PrecomputedLearner(name, model), *item[2:])
            found.learners.append(item)
        return found

    def remove_from_encoder(self, encoder: TableEncoder) -> TableEncoder:
        """Return a copy of `encoder` that does not read these columns as features."""
        kept = [column for column in encoder.columns if column.position not in self.positions]
        return replace(encoder, columns=kept)

    def add_to_encoder(self, encoder: TableEncoder) -> TableEncoder:
        """Return `encoder` with these columns appended, as numbers that are never imputed."""
        if not self.positions:
            return encoder
        usual, missing = encoder.usual, np.full(len(self.positions), np.nan, np.float32)
        usual = None if usual is None else np.concatenate([usual, missing])
        return replace(encoder, columns=encoder.columns + self._columns, usual=usual)

    def read_values(self, encoder: TableEncoder, table: Table, xp: Any) -> Array | None:
        """Return these columns as an array (rows, columns) in `xp`, or None if there are none."""
        if not self.positions:
            return None
        return replace(encoder, columns=self._columns, usual=None).transform(table, xp)

    def check_class_order(self, data: TrainingSet) -> None:
        """Refuse columns that fit the labels clearly better in another order."""
        for item in self.learners if self.positions and data.target.n_outputs > 1 else []:
            if isinstance(item, tuple) and isinstance(item[1], PrecomputedLearner):
                _check_class_order(item[0], item[1].model, data)

    def remove_from_frame(
        self, reader: TypedReader, typed: TypedColumns, encoder: TableEncoder
    ) -> None:
        """Remove these columns, in place, from the frame for learners that take the raw table."""
        if self.positions and reader.template is not None:
            kept = [p for p in range(encoder.n_features_in) if p not in self.positions]
            reader.template, typed.frame = reader.template.iloc[:, kept], typed.frame.iloc[:, kept]

    @property
    def _columns(self) -> list[Column]:
        """A `Column` that reads plain numbers, for each of `positions`."""
        return [Column(position, "probability", [Number()]) for position in self.positions]


def get_precomputed_positions(encoder: TableEncoder) -> list[int]:
    """Return the table's positions of the columns that `FromColumns` learners read."""
    return [column.position for column in encoder.columns if column.kind == "probability"]


def list_precomputed_columns(learners: Any) -> list[Any]:
    """Return the names or positions in all `FromColumns` entries of a `learners` parameter."""
    items = learners if isinstance(learners, list | tuple) else []
    return [column for item in items if _is_from_columns(item) for column in item[1].columns]


def _is_from_columns(item: Any) -> bool:
    """Return whether an entry of `learners` is a pair `(name, FromColumns(...))`."""
    return isinstance(item, list | tuple) and len(item) > 1 and isinstance(item[1], FromColumns)


def _sort_by_class(columns: list[Any], classes: np.ndarray) -> list[Any]:
    """Sort the columns by class if each name ends with a different label, as "p_low" does."""

    def to_words(value: Any) -> str:
        value = int(value) if isinstance(value, float) and value.is_integer() else value
        return " " + " ".join(re.findall(r"[^\W\d_]+|-?\d+", str(value).casefold()))

    labels, by_class = [to_words(label) for label in classes.tolist()], {}
    for column in filter(lambda column: isinstance(column, str), columns):
        if matching := [label for label in labels if to_words(column).endswith(label)]:
            by_class[labels.index(max(matching, key=len))] = column  # "very low" before "low"
    return [by_class[k] for k in range(len(labels))] if len(by_class) == len(labels) else columns


def _check_class_order(name: str, model: Given, data: TrainingSet) -> None:
    """Raise ValueError if another order of a learner's columns fits the labels clearly better.

    Each class counts alike, so a model that was trained on other class frequencies passes.
    """
    assert data.features.precomputed is not None
    try:
        scores = to_host(log_proba(model.predict(data.features)))
    except ValueError:  # not probabilities, which the learner itself reports
        return
    members = [np.flatnonzero(data.host_y == k) for k in range(data.n_classes)]
    known = [k for k, rows in enumerate(members) if len(rows) >= MIN_CLASS_ROWS]
    means = np.array([scores[members[k]].mean(axis=0)[known] for k in known])
    if len(known) < 2:
        return
    best = np.array(known)[linear_sum_assignment(means, maximize=True)[1]]
    gains = [
        scores[members[k], j] - scores[members[k], k] for k, j in zip(known, best, strict=True)
    ]
    error = np.sqrt(sum(gain.var(ddof=1) / len(gain) for gain in gains))
    if sum(gain.mean() for gain in gains) > WRONG_ORDER_ERRORS * error + 1e-6:
        if len(model.columns) == 1:
            remedy = "It must hold the probability of the second class, so pass 1 minus it."
        else:
            order = np.arange(data.n_classes)
            order[known] = best
            remedy = f"The labels suggest FromColumns({[model.columns[j] for j in order]})."
        raise ValueError(
            f"The probabilities of {name!r} in {model.columns} do not follow the sorted order of "
            f"the classes. {remedy}"
        )


def _find_position(column: Any, table: Table, learner: str) -> int:
    """Return the position of a column, given by name or position, that `learner` reads.

    Raises ValueError if the table lacks it.
    """
    names = column_names(table) or []
    if column in names:
        return names.index(column)
    if isinstance(column, int) and -table.shape[1] <= column < table.shape[1]:
        return column % table.shape[1]
    raise ValueError(
        f"{learner!r} reads the column {column!r}, which X lacks. Add that model's out-of-fold "
        "predictions to X, under this name or at this position."
    )


def check_out_of_fold(
    names: list[str], report: Report, data: TrainingSet, objective: Objective
) -> None:
    """Raise ValueError if the named learners' predictions look fitted to their rows' targets.

    `report` holds the out-of-fold predictions of the rows in `data`.
    """
    first = {name: oof for (level, name), oof in report.learner_oof.items() if level == 1}
    if not (names := [name for name in names if name in first]):
        return
    rows = subsample_evenly(np.flatnonzero(~np.isnan(to_host(first[names[0]][:, 0]))))
    weights = objective.weights(data.host_y, data.weights)
    y, w = data.host_y[rows], np.ones(len(rows), np.float32) if weights is None else weights[rows]
    target = data.target
    prior = target.fit_prior(data.host_y, weights)

    def get_sample(name: str) -> np.ndarray:
        return to_host(first[name][to_device(rows, array_namespace(first[name]))])

    def compute_losses(prediction: np.ndarray) -> np.ndarray:
        return target.row_losses(prediction, y, w)

    others = [compute_losses(get_sample(name)) for name in first if name not in names]
    constant = compute_losses(target.to_prediction(np.tile(prior, (len(y), 1))))
    baseline = min([*others, constant], key=np.mean)
    least_scale = SUSPECT_SCALE if others else SUSPECT_SCALE_ALONE
    most_gain = SUSPECT_GAIN_OF_NUMBERS if others and target.n_outputs == 1 else 1 - NO_LOSS
    for name in names:
        scores = [target.to_raw_scores(get_sample(name))]
        scaled = target.fit_calibration(scores, y, w, np.zeros_like(prior), fit_bias=False)
        best = compute_losses(scaled.predict(scores))
        gain = Gain.between(baseline, best)
        is_large = scaled.weights[0] > least_scale
        underconfident = (
            is_large and Gain.between(compute_losses(get_sample(name)), best).is_clear()
        )
        if gain.is_clear(SUSPECT_GAIN) and (underconfident or gain.fraction > most_gain):
            raise ValueError(
                f"The predictions of {name!r} look fitted in sample: they cut the loss of "
                f"the best alternative by {gain.fraction:.0%}, and the blend would rely on that. "
                "Each row's must come from a model that did not see it, as in cross_val_predict. "
                "If they do, pass FromColumns(..., out_of_fold=True)."
            )
