"""The estimator that `distill` returns, and how it is made."""

from __future__ import annotations

import copy
import io
import os
import time
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NoReturn, Self

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.decisions import DecisionRule, decide
from mc3_gpu._after_fit.decisions.recalibration import Recalibration
from mc3_gpu._after_fit.decisions.sets import ConformalScores
from mc3_gpu._after_fit.distill.augmentation import UnseenValues
from mc3_gpu._after_fit.distill.spellings import canonicalize, find_other_spellings
from mc3_gpu._after_fit.distill.student import Student
from mc3_gpu._after_fit.distill.training import sample_real_rows, train_student
from mc3_gpu._after_fit.inspection.drift import format_findings
from mc3_gpu._after_fit.inspection.profile import Profile
from mc3_gpu._after_fit.saving import archive, parameters
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._device import Array, cupy_overrides, namespace, row_chunks, to_device, to_host
from mc3_gpu._estimators.adjustable import AdjustableClassifier
from mc3_gpu._estimators.table_classifier import TableClassifier
from mc3_gpu._learners.base import Params
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.presets.monotone import resolve_signs
from mc3_gpu._method.running.threads import one_blas_thread
from mc3_gpu._tables import TableEncoder, on_device
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._utils.atomic import atomic_write
from mc3_gpu._utils.serializable import move_arrays, serializable

if TYPE_CHECKING:
    from mc3_gpu import DistilledClassifier

COMPARED_ROWS = 2000
TIMED_ROWS = 5
PROBED_ROWS, PROBED_COLUMNS = 200, 50
# Agreement on some kind of row is weak below this share of that on all.
WEAK = 0.8
# Kinds of row that were rarer than this in training count only towards the overall agreement.
MIN_LACKING_SHARE = 0.01
# Of the ensemble's out-of-fold scores, a student keeps this many for each class.
SET_SCORES = 500


@serializable("distilled_classifier")
@dataclass(eq=False)
class SavedStudent:
    variant: str
    params: Params
    classes: np.ndarray
    encoder: TableEncoder
    student: Student
    notes: dict[str, Any]
    rule: DecisionRule | None
    profile: Profile | None
    background: SerializedFrame | None
    report: dict[str, dict[str, float]]
    recalibration: Recalibration | None = None
    """It is part of the network already."""
    set_scores: ConformalScores | None = None


class BaseDistilled(AdjustableClassifier):
    """The work of `DistilledClassifier`."""

    _student: Student

    def fit(self, X: Any, y: Any = None) -> NoReturn:
        """Refuse: a distilled model comes from an ensemble's `distill`.

        Parameters
        ----------
        X : table
            Not used.
        y : array or None, default None
            Not used.

        Raises
        ------
        TypeError
            Always.
        """
        raise TypeError(
            "A distilled model learns from an ensemble, not from labels. Fit the ensemble, and "
            "call its distill(X)."
        )

    @property
    def report_(self) -> pd.DataFrame:
        """How the network compares, in a row "ensemble" and a row "student".

        - `agreement`: the share of rows that get the ensemble's class.
        - `distance`: the mean total variation from the ensemble's probabilities.
        - `kilobytes`, `rows_per_second`, `one_row_ms`: the file's size, and the speed in a batch
          and for one row, on the machine that distilled it.

        They are measured on rows given to `distill`. Gaps and values that those lack are put in,
        as often as training had them.
        """
        return pd.DataFrame.from_dict(self._report, orient="index")

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the model as an ONNX graph, which needs no Python to run. Needs the extra `onnx`.

        The graph has an input of shape (rows, 1) for each column in use, under the column's name
        (`x0`, `x1`, ... without names). Numbers are float32, or float64 where float32 would lose
        them. Dates are float64 seconds since 1970, and categories are strings. A missing value is
        NaN or "". The outputs are `label` (rows,), under the decision rule, and `probabilities`
        (rows, classes), in the order of `classes_`.

        Parameters
        ----------
        path : path
            The file to write.

        Raises
        ------
        ValueError
            If a column in use holds something else, such as free text or lists.

        Examples
        --------
        >>> import pathlib, tempfile, onnx
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> small = MC3RClassifier(["lda"], max_levels=1).fit(X, y).distill(X, n_rows=3000)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     small.to_onnx(path := pathlib.Path(folder, "model.onnx"))
        ...     [value.name for value in onnx.load(path).graph.input]
        ['x0', 'x1', 'x2', 'x3']
        """
        check_is_fitted(self)
        from mc3_gpu._after_fit.onnx.export import export_onnx

        archive.check_not_model(path)
        graph = export_onnx(self)
        with atomic_write(path) as stream:
            stream.write(graph)

    def _proba(self, table: Table, watch: bool) -> Array:
        student, xp = self._student, namespace(self.device_)
        raw, reader = self._encoder.impute(self._encoded(table, watch)), student.view.reader
        typed = None if reader is None else reader.make_chunk_reader(table, self._encoder)
        chunks = row_chunks(xp, len(raw), 16 * student.view.scaler.width, at_least=2048)
        # BLAS takes one thread for one row anyway, and telling it so is a tenth of the work.
        with cupy_overrides, one_blas_thread if len(raw) > 1 else nullcontext():
            parts = [student.predict(raw[rows], typed and typed(rows)) for rows in chunks]
        return to_device(xp.concatenate(parts), namespace("cuda") if on_device(table) else np)

    def _calibrate(self, recalibration: Recalibration | None) -> None:
        """It goes into the last layer, so it costs no time and is exported with the network."""
        network, xp = self._student.network, namespace(self.device_)
        weights, biases = network.weights[-1], network.biases[-1]
        for step in (self._recalibration and self._recalibration.inverse, recalibration):
            if step is not None:
                # The outputs after the classes' are heights of monotone ramps, which only scale.
                slope, bias = np.float32(step.slope), np.zeros(weights.shape[1], np.float32)
                bias[: len(step.bias)] = step.bias
                weights, biases = slope * weights, slope * biases + to_device(bias, xp)
        network = replace(
            network, weights=[*network.weights[:-1], weights], biases=[*network.biases[:-1], biases]
        )
        self._student, self._recalibration = replace(self._student, network=network), recalibration

    def _class_weight(self) -> Any:
        return self._notes.get("class_weight")

    def _to_saved(self) -> SavedStudent:
        params = parameters.serialize(self.get_params(deep=False))
        state = (self.classes_, self._encoder, self._student, self._notes, self._rule)
        rest = (self._profile, self._background, self._report)
        adjusted = (self._recalibration, self._set_scores)
        return SavedStudent(self._variant, params, *state, *rest, *adjusted)

    def _restore(self, saved: SavedStudent, device: str) -> Self:
        self._set_table(saved.classes, saved.encoder, saved.rule)
        self._student, self.device_ = move_arrays(saved.student, namespace(device)), device
        self._profile, self._background = saved.profile, saved.background
        self._notes, self._report = saved.notes, saved.report
        self._recalibration, self._set_scores = saved.recalibration, saved.set_scores
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_student")


def distilled(
    teacher: AdjustableClassifier,
    cascade: Cascade,
    table: Table,
    n_rows: int | None,
    random_state: Any,
) -> DistilledClassifier:
    """A student on the host, which shares nothing with `teacher` that either can change."""
    from mc3_gpu import DistilledClassifier  # which is built on this module

    seed = int(check_random_state(random_state).randint(2**31 - 1))
    table, predictor = sample_real_rows(table, seed), teacher._predictor()
    cells = given = predictor.select(table)
    if cascade.reader is None or cascade.reader.template is None:  # else a learner takes raw cells
        cells = canonicalize(given, predictor.encoder)
    unseen = UnseenValues.find(predictor, cells, teacher._profile, cascade.reader)
    signs = resolve_signs(teacher.get_params(deep=False), predictor.encoder, len(teacher.classes_))
    student = train_student(cascade, predictor, cells, unseen, n_rows, seed, signs)
    encoder, background = copy.deepcopy(teacher._encoder), teacher._background
    if background is not None:
        used = background.rebuild()[[column.position for column in encoder.used]]
        background = replace(SerializedFrame.from_pandas(used), synthetic=background.synthetic)
    small = DistilledClassifier(scoring=teacher.scoring, random_state=random_state)
    notes = teacher._notes | {
        "spellings": find_other_spellings(given, encoder, student.view.reader)
    }
    state = (teacher.classes_, encoder, student, notes, teacher._rule)
    small._restore(
        SavedStudent(small._variant, {}, *state, teacher._profile, background, {}), "cpu"
    )
    if (class_weight := teacher._class_weight()) is not None:
        small._notes["class_weight"] = parameters.serialize_value(class_weight)
    if (scores := teacher._scores_for_sets()) is not None:
        small._set_scores = scores.thinned(SET_SCORES)
    some = cells[:: -(-len(cells) // COMPARED_ROWS)].reset_index(drop=True)
    rng, step = np.random.default_rng(seed), predictor.batch_rows(cells)
    small._report = _compared(
        teacher, small, predictor.to_table(unseen.insert_as_in_training(some, rng)), step
    )
    _refuse_weak_spots(teacher, small, some[: min(step, PROBED_ROWS)], unseen, rng)
    return small


def _refuse_weak_spots(
    teacher: TableClassifier,
    small: TableClassifier,
    cells: pd.DataFrame,
    unseen: UnseenValues,
    rng: np.random.Generator,
) -> None:
    """Rare rows hardly move the overall agreement, so what X lacks is tried column by column."""
    predictor, found = teacher._predictor(), {}
    for column in sorted(unseen.columns, key=lambda c: -c.frequencies.sum())[:PROBED_COLUMNS]:
        if (share := column.frequencies.sum()) >= MIN_LACKING_SHARE:
            changed = cells.copy()
            changed[column.position] = column.insert(
                cells[column.position], column.frequencies / share, rng
            )
            table = predictor.to_table(changed)
            one, other = (
                decide(_timed(m, table, len(cells))[0], m._rule) for m in (teacher, small)
            )
            if (agreement := np.mean(one == other)) < WEAK * small._report["student"]["agreement"]:
                found[predictor.column_names[column.position]] = f"in only {agreement:.0%} of rows"
    if found:
        raise ValueError(
            "X lacks values that training had, or missing values. Given those, the distilled "
            f"model would agree with the ensemble for {format_findings(found)}. Distill on the "
            "training table, or with a larger n_rows."
        )


def _compared(
    teacher: TableClassifier, small: TableClassifier, table: Table, step: int
) -> dict[str, dict[str, float]]:
    rows = np.arange(table.shape[0])
    singles = [take_rows(table, r) for r in rows[:TIMED_ROWS, None]]
    report, probas = {}, []
    for name, model in (("ensemble", teacher), ("student", small)):
        one_row = min(_timed(model, row, 1)[1] for row in singles)
        proba, seconds = _timed(model, table, step)
        probas.append(proba)
        report[name] = {
            "agreement": float(
                np.mean(decide(proba, model._rule) == decide(probas[0], model._rule))
            ),
            "distance": float(np.abs(proba - probas[0]).sum(axis=1).mean() / 2),
            "kilobytes": _kilobytes(model),
            "rows_per_second": len(rows) / seconds,
            "one_row_ms": 1000 * one_row,
        }
    return report


def _timed(model: TableClassifier, table: Table, step: int) -> tuple[np.ndarray, float]:
    rows, start = np.arange(table.shape[0]), time.perf_counter()
    batches = (take_rows(table, rows[at : at + step]) for at in range(0, len(rows), step))
    proba = np.concatenate([to_host(model._proba(batch, watch=False)) for batch in batches])
    return proba, time.perf_counter() - start


def _kilobytes(model: TableClassifier) -> float:
    try:
        model.save(stream := io.BytesIO())
    except TypeError:  # a learner of the user's own cannot be pickled
        return np.nan
    return stream.tell() / 1000
