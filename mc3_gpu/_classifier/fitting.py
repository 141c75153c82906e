"""From the arguments of `fit` to a fitted cascade."""

from __future__ import annotations

import math
import time
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from typing import Any

import joblib
import numpy as np
from sklearn.utils import check_random_state

from mc3_gpu._cascade.judge import Goal
from mc3_gpu._cascade.loop import Loop
from mc3_gpu._cascade.model import Cascade, table_features
from mc3_gpu._cascade.result import Report
from mc3_gpu._cascade.training import train
from mc3_gpu._classifier import footprint, lazy, options, rows
from mc3_gpu._crossfit.metrics import Scorer
from mc3_gpu._device import (
    namespace,
    resolve_device,
    to_host,
    with_smaller_chunks,
)
from mc3_gpu._learners.base import TrainingSet
from mc3_gpu._learners.budget import Budget
from mc3_gpu._plain import moved
from mc3_gpu._running.checkpoint import Checkpoint
from mc3_gpu._running.progress import Progress
from mc3_gpu._running.threads import Runner, ThreadRunner, limited, thread_budget
from mc3_gpu._tables import TableEncoder, as_table, encode_labels, on_device
from mc3_gpu._version import __version__
from mc3_gpu._views.scaling import Scaler

# These change how a fit runs but not what it finds, so a checkpoint ignores them.
RUN_TIME_PARAMETERS = ("n_jobs", "client", "verbose", "time_limit", "checkpoint")


@dataclass
class Fitted:
    classes: np.ndarray
    labels: np.ndarray
    """Positions in `classes`, one for each training row."""
    weights: np.ndarray | None
    encoder: TableEncoder
    cascade: Cascade
    report: Report
    device: str


def fit(params: dict[str, Any], X: Any, y: Any, sample_weight: Any, groups: Any) -> Fitted:
    options.check(params)
    clock = Budget(time.time() + (params["time_limit"] or math.inf))
    if lazy.is_lazy(X):
        raise TypeError("fit needs the table in memory. Call .compute() on X and y first.")
    table = as_table(X)
    n_rows = table.shape[0]
    classes, labels = encode_labels(y, n_rows)
    weights, weight_scale = rows.sample_weights(sample_weight, n_rows)
    groups = rows.group_codes(groups, n_rows)
    class_weights = rows.class_weights(params["class_weight"], classes, labels, weights)
    goal = Goal(Scorer(params["scoring"], classes), class_weights)
    goal.scorer.check(weighted=weights is not None or class_weights is not None)
    seed = int(check_random_state(params["random_state"]).randint(2**31 - 1))
    cells = n_rows * table.shape[1]
    wants_gpu = on_device(table) or params["engine"] == "cuml"
    device = resolve_device(params["device"], cells=cells, input_on_device=wants_gpu)
    xp = namespace(device)
    settings = options.settings_from(params, goal, device, n_rows)
    encoder = TableEncoder.fit(table)
    footprint.check_fits(n_rows, encoder.categories, len(classes), settings, xp)

    raw = encoder.transform(table, xp)
    checkpoint = Checkpoint(params["checkpoint"])
    if checkpoint.folder is not None:
        data = (
            to_host(raw),
            encoder.categories,
            classes,
            labels,
            weights,
            weight_scale,
            groups,
        )
        seed = checkpoint.claim(_fingerprint(params | {"cv": settings.cv}, data), seed)
    with limited(1), _runner(params, device) as runner:
        scaler = Scaler.fit(raw, encoder.categories)
        features = with_smaller_chunks(lambda: table_features(raw, encoder.categories, scaler))
        job = TrainingSet(features, labels, len(classes), weights, weight_scale, groups)
        job = replace(job, seed=seed)
        loop = Loop(job, settings, runner, checkpoint, Progress(params["verbose"]), clock)
        cascade, report = train(loop, scaler)
    if not on_device(table) or xp is np:
        report = moved(report, np)
    return Fitted(classes, labels, weights, encoder, cascade, report, device)


def _runner(params: dict[str, Any], device: str) -> AbstractContextManager[Runner]:
    if params["client"] is None:
        return nullcontext(ThreadRunner(thread_budget(params["n_jobs"])))
    from mc3_gpu._running.dask_runner import DaskRunner

    return DaskRunner(params["client"], device)


def _fingerprint(params: dict[str, Any], data: tuple[Any, ...]) -> dict[str, str]:
    relevant = {name: value for name, value in params.items() if name not in RUN_TIME_PARAMETERS}
    if not isinstance(relevant["random_state"], int):
        relevant["random_state"] = None  # a generator moves on; the checkpoint has the seed
    return {"data": joblib.hash(data), "parameters": joblib.hash(relevant), "version": __version__}
