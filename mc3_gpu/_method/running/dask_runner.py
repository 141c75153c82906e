"""Runs a level's tasks on a Dask cluster."""

from __future__ import annotations

import time
import uuid
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
from distributed import WorkerPlugin, as_completed, get_worker

from mc3_gpu._device import cupy_overrides, namespace, retry_with_smaller_chunks
from mc3_gpu._learners.budget import Budget
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.tasks import Outcome, Task, run_task
from mc3_gpu._method.running.threads import (
    Finished,
    ThreadRunner,
    allot_time,
    limit_threads,
    order_tasks,
)
from mc3_gpu._tables.features.training_set import Fold
from mc3_gpu._tables.features.view import Cache
from mc3_gpu._utils.serializable import move_arrays


class _Broadcast(WorkerPlugin):
    """Data that every worker holds.

    The scheduler sends a plugin to each worker once, and again to any that joins or restarts.
    Scattered data would be lost with its worker, and its spare copies dropped between levels.
    """

    def __init__(self, content: Any, device: str) -> None:
        self.content, self.device = content, device

    def setup(self, worker: Any) -> None:
        """Move the content to this worker's device and start a new cache. Dask calls this."""
        self.content, self.cache = move_arrays(self.content, namespace(self.device)), Cache()


@dataclass
class _OnHost:
    """Wraps a value whose arrays a worker must not move to its GPU."""

    stays_on_host = True

    value: Any


@dataclass
class _Level:
    """What changes from one batch of tasks to the next. A worker builds `inputs` from it once."""

    meta: Any
    initial_scores: Any
    nested: Any
    details: _OnHost
    inputs: Inputs | None = field(default=None, init=False)


class DaskRunner:
    """A `Runner` on a Dask cluster. As a context manager, it clears the workers at the end."""

    def __init__(self, client: Any, device: str, threads: int = 1) -> None:
        self.client, self.device, self.threads = client, device, threads
        self._table: str | None = None
        self._folds: list[Fold] = []

    def __enter__(self) -> DaskRunner:
        return self

    def __exit__(self, *_: object) -> None:
        if self._table is not None:
            self.client.unregister_worker_plugin(self._table)

    def run(self, inputs: Inputs, tasks: list[Task], budget: Budget, finished: Finished) -> None:
        """Send the level's data to the workers, run `tasks`, and call `finished` for each."""
        data, features = inputs.data, inputs.data.features
        if self._table is None:
            self._folds = inputs.folds
            bare = replace(data, features=None)  # type: ignore[arg-type]
            table = replace(features, meta=None, initial_scores=None).to_host()
            self._table = self._broadcast("table", (table, _OnHost((bare, inputs.folds))))
        details = {
            "folds": None if inputs.folds is self._folds else inputs.folds,
            "level": features.level,
            "meta_names": features.typed.meta_names if features.typed else (),
            "seed": data.seed,
            "rest": (inputs.objective, inputs.tuning_folds),
        }
        changes = _Level(features.meta, features.initial_scores, inputs.nested, _OnHost(details))
        level, tasks = (
            self._broadcast("level", move_arrays(changes, np)),
            order_tasks(tasks, budget),
        )
        workers = max(1, sum(self.client.nthreads().values()))
        # A GPU cluster has one thread for each GPU, which a learner on the host would block.
        keeps_host_work = self.device == "cuda" and self.threads >= workers
        local = [task for task in tasks if keeps_host_work and task.candidate.learner.on_host]
        tasks = [task for task in tasks if task not in local]
        fractions = allot_time(tasks, workers)
        futures = {}
        try:
            for rank, (task, fraction) in enumerate(zip(tasks, fractions, strict=True)):
                key = f"{task.candidate.name}-{uuid.uuid4().hex}"
                arguments = (self._table, level, _Arguments(task, budget.deadline, fraction))
                futures[self.client.submit(_run_on_worker, *arguments, key=key, priority=-rank)] = (
                    task
                )
            ThreadRunner(self.threads).run(inputs, local, budget, finished)
            for future in as_completed(futures, loop=self.client.loop):
                if (outcome := future.result()) is not None:
                    finished(futures[future], move_arrays(outcome, data.xp))
        finally:
            self.client.cancel(list(futures))
            self.client.unregister_worker_plugin(level)

    def _broadcast(self, kind: str, content: Any) -> str:
        """Send `content` to every worker, and return the name under which they hold it."""
        name = f"mc3-{kind}-{uuid.uuid4().hex}"
        self.client.register_plugin(_Broadcast(content, self.device), name=name)
        return name


class _Arguments:
    """A task's arguments, in an object that Dask does not search for futures."""

    def __init__(self, task: Task, deadline: float, fraction: float) -> None:
        self.task, self.deadline, self.fraction = task, deadline, fraction


def _run_on_worker(table_name: str, level_name: str, arguments: _Arguments) -> Outcome | None:
    """Run a task on the broadcast table and level, and return its outcome on the host."""
    level = _get_broadcast(level_name).content
    if level.inputs is None:
        table = _get_broadcast(table_name)
        features, rest = table.content
        (data, folds), details = rest.value, level.details.value
        features = features.at_level(
            data.target, level.meta, level.initial_scores, details["level"], details["meta_names"]
        )
        data = replace(data, features=features, seed=details["seed"])
        objective, tuning_folds = details["rest"]
        level.inputs = Inputs(
            data, details["folds"] or folds, objective, tuning_folds, level.nested, table.cache
        )
    budget = Budget(arguments.deadline).with_soft_deadline(arguments.fraction)
    with cupy_overrides, limit_threads(1):
        return move_arrays(
            retry_with_smaller_chunks(partial(run_task, level.inputs, arguments.task, budget)), np
        )


def _get_broadcast(name: str) -> _Broadcast:
    """Return this worker's broadcast. A worker that has just joined may have to wait for it."""
    plugins: dict[str, Any] = get_worker().plugins
    for _ in range(100):
        if name in plugins:
            break
        time.sleep(0.1)
    return plugins[name]
