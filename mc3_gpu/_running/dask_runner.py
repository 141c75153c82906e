"""Runs a level's tasks on a Dask cluster."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from distributed import WorkerPlugin, as_completed, get_worker

from mc3_gpu._crossfit.tasks import Outcome, Stage, Task, run_task
from mc3_gpu._device import namespace
from mc3_gpu._learners.base import Fold, TrainingSet
from mc3_gpu._learners.budget import Budget
from mc3_gpu._plain import moved
from mc3_gpu._running.threads import limited, starting_order, time_shares


class _Parcel(WorkerPlugin):
    """Data that every worker holds.

    The scheduler sends a plugin to each worker once, and again to any that joins or restarts.
    Scattered data would be lost with its worker, and its spare copies dropped between levels.
    """

    def __init__(self, content: Any, device: str) -> None:
        self.content, self.device = content, device

    def setup(self, worker: Any) -> None:
        self.content = moved(self.content, namespace(self.device))


@dataclass
class _Table:
    """What every level shares: the job at level 1."""

    stays_on_host = True

    job: TrainingSet
    folds: list[Fold]


@dataclass
class _Level:
    """What changes with the level. `stage` is put together on the worker, once."""

    meta: Any
    start: Any
    number: int
    details: _Details
    stage: Stage | None = field(default=None, init=False)


@dataclass
class _Details:
    stays_on_host = True

    job: dict[str, Any]
    folds: list[Fold] | None
    goal: Any
    tuning_cv: Any


class DaskRunner:
    """Use it as a context manager, which takes its data off the workers at the end."""

    def __init__(self, client: Any, device: str) -> None:
        self.client, self.device = client, device
        self._table: str | None = None
        self._folds: list[Fold] = []

    def __enter__(self) -> DaskRunner:
        return self

    def __exit__(self, *_: object) -> None:
        if self._table is not None:
            self.client.unregister_worker_plugin(self._table)

    def run(
        self, stage: Stage, tasks: list[Task], advance: Callable[[float], Any]
    ) -> list[Outcome | None]:
        job = stage.job
        if self._table is None:
            table = replace(job.features, meta=None, start=None).on_host
            self._folds = stage.folds
            bare = _Table(replace(job, features=None), stage.folds)  # type: ignore[arg-type]
            self._table = self._send("table", (table, bare))
        details = _Details(
            {"seed": job.seed, "ordered": job.ordered},
            None if stage.folds is self._folds else stage.folds,
            stage.goal,
            stage.tuning_cv,
        )
        level = self._send(
            "level",
            moved(_Level(job.features.meta, job.features.start, job.features.level, details), np),
        )
        order = starting_order(stage, tasks)
        workers = max(1, sum(self.client.nthreads().values()))
        shares = time_shares([tasks[i] for i in order], workers)
        futures = {}
        outcomes: list[Outcome | None] = [None] * len(tasks)
        try:
            for rank, (i, share) in enumerate(zip(order, shares, strict=True)):
                key = f"{tasks[i].learner.name}-{uuid.uuid4().hex}"
                arguments = (self._table, level, _Sealed(tasks[i], stage.budget.deadline, share))
                futures[self.client.submit(_work, *arguments, key=key, priority=-rank)] = i
            for future in as_completed(futures, loop=self.client.loop):
                outcomes[futures[future]] = moved(future.result(), job.xp)
                advance(tasks[futures[future]].cost)
        finally:
            self.client.cancel(list(futures))
            self.client.unregister_worker_plugin(level)
        return outcomes

    def _send(self, kind: str, content: Any) -> str:
        name = f"mc3-{kind}-{uuid.uuid4().hex}"
        self.client.register_plugin(_Parcel(content, self.device), name=name)
        return name


class _Sealed:
    """A task's arguments, in an object that Dask does not search for futures."""

    def __init__(self, task: Task, deadline: float, share: float) -> None:
        self.task, self.deadline, self.share = task, deadline, share


def _work(table_name: str, level_name: str, sealed: _Sealed) -> Outcome | None:
    features, table = _parcel(table_name)
    level = _parcel(level_name)
    if level.stage is None:
        details = level.details
        features = replace(features, meta=level.meta, start=level.start, level=level.number)
        job = replace(table.job, features=features, **details.job)
        level.stage = Stage(
            job,
            details.folds or table.folds,
            details.goal,
            details.tuning_cv,
            Budget(sealed.deadline),
        )
    with limited(1):
        return moved(run_task(level.stage, sealed.task, sealed.share, 1), np)


def _parcel(name: str) -> Any:
    """A worker that joins while a parcel is being sent may get a task just before it."""
    plugins: dict[str, Any] = get_worker().plugins
    for _ in range(100):
        if name in plugins:
            break
        time.sleep(0.1)
    return plugins[name].content
