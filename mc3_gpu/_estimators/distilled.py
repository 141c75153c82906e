"""The distilled classifier and regressor, and how an ensemble's `distill` trains and checks one."""

from __future__ import annotations

import copy
import io
import math
import os
import time
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, NoReturn, Self, TypeVar

import numpy as np
import pandas as pd
from sklearn.utils import check_random_state, gen_batches
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.decisions import decide
from mc3_gpu._after_fit.decisions.recalibration import Recalibration
from mc3_gpu._after_fit.distill.augmentation import UnseenValues
from mc3_gpu._after_fit.distill.spellings import canonicalize, find_other_spellings
from mc3_gpu._after_fit.distill.training import sample_real_rows, train_student
from mc3_gpu._after_fit.inspection.drift import format_findings
from mc3_gpu._after_fit.saving import archive
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._after_fit.state import DistilledState
from mc3_gpu._device import Array, cupy_overrides, namespace, row_chunks, to_device, to_host
from mc3_gpu._estimators.base import TableModel
from mc3_gpu._estimators.classifier import TableClassifier
from mc3_gpu._estimators.regressor import TableRegressor
from mc3_gpu._method.cascade.model import Cascade
from mc3_gpu._method.presets.monotone import resolve_signs
from mc3_gpu._method.running.threads import one_blas_thread
from mc3_gpu._tables import on_device
from mc3_gpu._tables.inputs import Table, take_rows
from mc3_gpu._utils.atomic import atomic_write
from mc3_gpu._utils.serializable import move_arrays, set_module

COMPARED_ROWS = 2000
TIMED_ROWS = 5
# Values that X lacks are tested in this many rows and columns, unless they were rarer in training
# than this fraction. Agreement on them must reach this fraction of the overall agreement.
TESTED_ROWS, TESTED_COLUMNS = 200, 50
MIN_TESTED_FREQUENCY = 0.01
MIN_RELATIVE_AGREEMENT = 0.8
# Of the ensemble's out-of-fold conformal scores, a student keeps this many for each class.
MAX_CONFORMAL_SCORES = 500


class DistilledModel(TableModel):
    """The network that an ensemble's `distill` returns, whatever it predicts."""

    _state: DistilledState
    _state_class = DistilledState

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

        - `agreement`: the fraction of rows that get the ensemble's class. For a number, it is 1
          minus the loss between the two models, as a fraction of a constant prediction's loss.
        - `distance`: the mean total variation from the ensemble's probabilities, or the mean
          absolute difference from its predictions, in the unit of `y`.
        - `kilobytes`, `rows_per_second`, `one_row_ms`: the file's size, and the speed in a batch
          and for one row, on the machine that distilled it.

        They are measured on rows given to `distill`. Missing values and categories that those lack
        are inserted, as often as training had them.
        """
        return pd.DataFrame.from_dict(self._state.report, orient="index")

    def to_onnx(self, path: str | os.PathLike[str]) -> None:
        """Write the model as an ONNX graph, which needs no Python to run. Needs the extra `onnx`.

        The graph has an input of shape (rows, 1) for each column in use, under the column's name
        (`x0`, `x1`, ... without names). Numbers are float32, or float64 where float32 would lose
        them. Dates are float64 seconds since 1970, and categories are strings. A missing value is
        NaN or "". A classifier's outputs are `label` (rows,), under the decision rule, and
        `probabilities` (rows, classes), in the order of `classes_`. A regressor's is `prediction`
        (rows,), as float64 in the unit of `y`.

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

    def _predict_outputs(self, table: Table, check_input: bool) -> Array:
        """Return the network's probabilities or numbers (n, n_outputs), on the table's device."""
        student, encoder, xp = self._state.student, self._state.encoder, namespace(self.device_)
        raw, reader = encoder.impute(self._encode_table(table, check_input)), student.view.reader
        typed = None if reader is None else reader.make_chunk_reader(table, encoder)
        target = self._state.target
        chunks = row_chunks(xp, len(raw), 16 * student.view.scaler.width, at_least=2048)
        # BLAS takes one thread for one row anyway, and telling it so is a tenth of the work.
        with cupy_overrides, one_blas_thread if len(raw) > 1 else nullcontext():
            parts = [student.predict(raw[rows], typed and typed(rows)) for rows in chunks]
            outputs = target.decode(xp.concatenate([*map(target.to_prediction, parts)]))
        return to_device(outputs, namespace("cuda") if on_device(table) else np)

    def _measure_agreement(self, found: np.ndarray, expected: np.ndarray) -> dict[str, float]:
        """Return the `agreement` and `distance` of `report_`, between two arrays of outputs."""
        raise NotImplementedError

    def _summarize_fit(self) -> tuple[str, list[str], pd.DataFrame]:
        """Return a notebook summary's headline on agreement, no further facts, and `report_`."""
        agreement = self._state.report["student"]["agreement"]
        headline = f"{agreement:.1%} agreement with its ensemble"
        return headline, [], self.report_.reset_index(names="model")

    def _restore(self, saved: DistilledState, device: str) -> Self:
        """Take on a `saved` state, with the network moved to `device`."""
        student = move_arrays(saved.student, namespace(device))
        return self._set_state(replace(saved, params={}, student=student), device)


@set_module("mc3_gpu")
class DistilledClassifier(DistilledModel, TableClassifier):
    """One small, fast network that imitates an ensemble. Get one from that ensemble's `distill`.

    It reads the same tables and follows the same decision rule. Its file is plain data, even if
    the ensemble holds a learner of your own. `distill` and `load` set the parameters.

    Parameters
    ----------
    scoring : str or scorer, default "neg_log_loss"
        The ensemble's, which `importances`, `recalibrate` and `report` use.
    device : "cpu", "cuda" or "auto", default "cpu"
        What `load` was given. Load the model again to move it.
    random_state : int, RandomState or None, default None
        What `distill` was given.

    Attributes
    ----------
    report_ : DataFrame
        Agreement, size and speed, beside the ensemble's.
    classes_ : array of shape (classes,)
        The ensemble's labels.
    positive_class_ : label or None
        Of two classes, the one that `threshold_`, F1 and the report are about.
    threshold_ : float or None
        The probability above which `positive_class_` is predicted. It can be assigned.
    device_ : str
        Where the model predicts: "cpu" or "cuda".
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names; absent unless all are text.

    Examples
    --------
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier
    >>> X, y = load_iris(return_X_y=True)
    >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
    >>> small = clf.distill(X, n_rows=3000)
    >>> small.predict(X[::50]).tolist()
    [0, 1, 2]
    """

    _variant = "distilled"

    def __init__(
        self, *, scoring: Any = "neg_log_loss", device: str = "cpu", random_state: Any = None
    ) -> None:
        self.scoring = scoring
        self.device = device
        self.random_state = random_state

    def _replace_recalibration(self, recalibration: Recalibration | None) -> DistilledState:
        """Fold the recalibration into the last layer, where it costs no time and is exported."""
        state, network = self._state, self._state.student.network
        weights, biases = network.weights[-1], network.biases[-1]
        for step in (state.recalibration and state.recalibration.inverse, recalibration):
            if step is not None:
                # Outputs beyond the classes' are heights of monotone segments, which only scale.
                slope, bias = np.float32(step.slope), np.zeros(weights.shape[1], np.float32)
                bias[: len(step.bias)] = step.bias
                weights = slope * weights
                biases = slope * biases + to_device(bias, namespace(self.device_))
        network = replace(
            network, weights=[*network.weights[:-1], weights], biases=[*network.biases[:-1], biases]
        )
        student = replace(state.student, network=network)
        return replace(state, student=student, recalibration=recalibration)

    def _get_class_weight(self) -> Any:
        return self._state.notes.get("class_weight")

    def _measure_agreement(self, found: np.ndarray, expected: np.ndarray) -> dict[str, float]:
        """Return the fraction of equal decisions, and the mean total variation distance."""
        same = decide(found, self._state.rule) == decide(expected, self._state.rule)
        distance = np.abs(found - expected).sum(axis=1).mean() / 2
        return {"agreement": float(same.mean()), "distance": float(distance)}


@set_module("mc3_gpu")
class DistilledRegressor(DistilledModel, TableRegressor):
    """One small, fast network that imitates an `MC3Regressor`. Get one from its `distill`.

    It reads the same tables and keeps `monotonic_cst`, but gives no prediction intervals. Its file
    is plain data, even if the ensemble holds a learner of your own.

    Parameters
    ----------
    scoring : str or scorer, default "neg_root_mean_squared_error"
        The ensemble's, which `importances` and `report` use.
    device : "cpu", "cuda" or "auto", default "cpu"
        What `load` was given. Load the model again to move it.
    random_state : int, RandomState or None, default None
        What `distill` was given.

    Attributes
    ----------
    report_ : DataFrame
        Agreement, size and speed, beside the ensemble's.
    device_ : str
        Where the model predicts: "cpu" or "cuda".
    n_features_in_ : int
        The number of columns in training.
    feature_names_in_ : array of shape (n_features_in_,)
        Their names; absent unless all are text.

    Examples
    --------
    >>> from sklearn.datasets import load_diabetes
    >>> from mc3_gpu import MC3Regressor
    >>> X, y = load_diabetes(return_X_y=True)
    >>> reg = MC3Regressor(["linear"], max_levels=1, random_state=0).fit(X, y)
    >>> small = reg.distill(X, n_rows=3000)
    >>> bool(small.report_.loc["student", "agreement"] > 0.99)
    True
    """

    _variant = "distilled_regressor"

    def __init__(
        self,
        *,
        scoring: Any = "neg_root_mean_squared_error",
        device: str = "cpu",
        random_state: Any = None,
    ) -> None:
        self.scoring = scoring
        self.device = device
        self.random_state = random_state

    def _measure_agreement(self, found: np.ndarray, expected: np.ndarray) -> dict[str, float]:
        """Return 1 less the relative loss against `expected`, and the mean absolute distance."""
        target = self._state.target  # under which the best constant has a mean loss of 1
        loss = target.row_losses(target.encode(found), target.encode(expected[:, 0]), 1).mean()
        distance = np.abs(found - expected).mean()
        return {"agreement": max(1 - float(loss), 0.0), "distance": float(distance)}


Small = TypeVar("Small", bound=DistilledModel)


def distill_ensemble(
    teacher: Any, small: Small, table: Table, n_rows: int | None, **notes: Any
) -> Small:
    """Train the new model `small` on the host to imitate `teacher`, and measure how well it does.

    It keeps the teacher's notes and the further `notes`, and shares nothing that either can change.
    """
    seed = int(check_random_state(small.get_params()["random_state"]).randint(2**31 - 1))
    state, predictor = teacher._state, teacher._make_row_predictor()
    cascade: Cascade = state.cascade
    cells = as_given = predictor.select(sample_real_rows(table, seed))
    if cascade.reader is None or cascade.reader.template is None:  # else a learner takes raw cells
        cells = canonicalize(as_given, predictor.encoder)
    unseen = UnseenValues.find(predictor, cells, state.profile, cascade.reader)
    params = teacher._fixed_params | teacher.get_params(deep=False)
    signs = resolve_signs(params, predictor.encoder, state.target.n_outputs)
    student = train_student(cascade, predictor, cells, unseen, n_rows, seed, signs)

    encoder, background = copy.deepcopy(state.encoder), state.background
    if background is not None:
        used = background.rebuild()[[column.position for column in encoder.used]]
        background = replace(SerializedFrame.from_pandas(used), synthetic=background.synthetic)
    notes["spellings"] = find_other_spellings(as_given, encoder, student.view.reader)
    scores = state.conformal_scores
    small_state = DistilledState(
        classes=state.classes,
        encoder=encoder,
        notes=state.notes | notes,
        profile=state.profile,
        background=background,
        rule=state.rule,
        set_scores=scores and scores.subsample(MAX_CONFORMAL_SCORES),
        student=student,
        report={},
    )
    small._restore(small_state, "cpu")

    sample = cells[:: math.ceil(len(cells) / COMPARED_ROWS)].reset_index(drop=True)
    rng, batch_size = np.random.default_rng(seed), predictor.batch_rows(cells)
    compared = predictor.to_table(unseen.insert_as_in_training(sample, rng))
    small._state = replace(small._state, report=_compare(teacher, small, compared, batch_size))
    _check_unseen_values(teacher, small, sample[: min(batch_size, TESTED_ROWS)], unseen, rng)
    return small


def _check_unseen_values(
    teacher: TableModel,
    small: DistilledModel,
    cells: pd.DataFrame,
    unseen: UnseenValues,
    rng: np.random.Generator,
) -> None:
    """Raise ValueError if the models disagree on values that training had and `cells` lack.

    Rare rows hardly move the overall agreement, so such values are inserted column by column.
    """
    predictor, findings = teacher._make_row_predictor(), {}
    required = MIN_RELATIVE_AGREEMENT * small._state.report["student"]["agreement"]
    for column in sorted(unseen.columns, key=lambda c: -c.frequencies.sum())[:TESTED_COLUMNS]:
        if (total := column.frequencies.sum()) >= MIN_TESTED_FREQUENCY:
            changed, position = cells.copy(), column.position
            changed[position] = column.insert(cells[position], column.frequencies / total, rng)
            table = predictor.to_table(changed)
            expected, found = (
                _time_prediction(model, table, len(cells))[0] for model in (teacher, small)
            )
            if (agreement := small._measure_agreement(found, expected)["agreement"]) < required:
                findings[predictor.column_names[position]] = f"to only {agreement:.0%}"
    if findings:
        raise ValueError(
            "X lacks values that training had, or missing values. Given those, the distilled "
            f"model would agree with the ensemble for {format_findings(findings)}. Distill on the "
            "training table, or with a larger n_rows."
        )


def _compare(
    teacher: TableModel, small: DistilledModel, table: Table, batch_size: int
) -> dict[str, dict[str, float]]:
    """Measure both models' agreement, file size and speed on `table`, for `report_`."""
    n_rows = table.shape[0]
    single_rows = [take_rows(table, row) for row in np.arange(n_rows)[:TIMED_ROWS, None]]
    report, found = {}, []
    for name, model in (("ensemble", teacher), ("student", small)):
        one_row = min(_time_prediction(model, row, 1)[1] for row in single_rows)
        outputs, seconds = _time_prediction(model, table, batch_size)
        found.append(outputs)
        report[name] = small._measure_agreement(outputs, found[0]) | {
            "kilobytes": _measure_kilobytes(model),
            "rows_per_second": n_rows / seconds,
            "one_row_ms": 1000 * one_row,
        }
    return report


def _time_prediction(model: TableModel, table: Table, batch_size: int) -> tuple[np.ndarray, float]:
    """Predict `table` in batches, and return its outputs and the seconds that took."""
    rows, start = np.arange(table.shape[0]), time.perf_counter()
    batches = (take_rows(table, rows[part]) for part in gen_batches(len(rows), batch_size))
    parts = [to_host(model._predict_outputs(batch, check_input=False)) for batch in batches]
    return np.concatenate(parts), time.perf_counter() - start


def _measure_kilobytes(model: TableModel) -> float:
    """Return the size of the model's file, or NaN if a user's learner cannot be pickled."""
    try:
        model.save(stream := io.BytesIO())
    except TypeError:
        return np.nan
    return stream.tell() / 1000
