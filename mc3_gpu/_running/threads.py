"""Runs a level's tasks in this process, within one budget of threads."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, Protocol

import numpy as np
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from mc3_gpu._crossfit.tasks import Outcome, Stage, Task, run_task
from mc3_gpu._learners.base import Learner


class Runner(Protocol):
    def run(
        self, stage: Stage, tasks: list[Task], advance: Callable[[float], Any]
    ) -> list[Outcome | None]:
        """The tasks' outcomes, in order. `advance` is told each finished task's cost."""


def thread_budget(n_jobs: int | None) -> int:
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    # An outer joblib or Dask pool gives each of its processes a share through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(cpu_count(), int(share)) if share.isdigit() and int(share) else cpu_count()
    return max(1, cores + 1 + n_jobs)


@functools.cache
def _pools() -> ThreadpoolController:
    return ThreadpoolController()


class _OneBlasThread:
    """Holds BLAS to one thread while any fit runs in this process.

    Parallel work comes from the tasks. Threaded BLAS would oversubscribe the cores, and its
    rounding would make results depend on `n_jobs`.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0

    def __enter__(self) -> None:
        with self._lock:
            if self._users == 0:
                self._limit = _pools().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


@contextmanager
def limited(threads: int) -> Iterator[None]:
    """Limits for the calling thread, which is how OpenMP keeps them."""
    with one_blas_thread, _pools().select(user_api="openmp").limit(limits=threads):
        yield


def time_shares(tasks: list[Task], workers: int) -> list[float]:
    """For tasks that start in this order, each one's part of the time left when it starts."""
    remaining = np.cumsum([task.cost for task in reversed(tasks)])[::-1]
    return [0.8 * min(1, workers * t.cost / left) for t, left in zip(tasks, remaining, strict=True)]


def starting_order(stage: Stage, tasks: list[Task]) -> list[int]:
    """Slow learners first, to keep the workers busy; under a time limit, quick ones first."""
    sign = 1 if np.isfinite(stage.budget.deadline) else -1
    return sorted(range(len(tasks)), key=lambda i: sign * tasks[i].learner.cost)


class _Queue:
    """Hands out tasks in order, but first those of a learner that no other thread is running.

    A learner that makes many small NumPy calls would queue for the GIL behind its own twin, and
    runs freely beside one that stays in compiled code.
    """

    def __init__(self, tasks: list[Task], positions: list[int], workers: int) -> None:
        shares = time_shares([tasks[i] for i in positions], workers)
        self._waiting = [(tasks[i].learner, i, s) for i, s in zip(positions, shares, strict=True)]
        self._running: list[Learner] = []
        self._lock = threading.Lock()

    def drain(self, work: Callable[[int, float], None]) -> None:
        """Call `work` with a task's position and its share of the time, until none is left."""
        while True:
            with self._lock:
                if not self._waiting:
                    return
                busy = [learner in self._running for learner, _, _ in self._waiting]
                learner, position, share = self._waiting.pop(int(np.argmin(busy)))
                self._running.append(learner)
            work(position, share)
            with self._lock:
                self._running.remove(learner)


class ThreadRunner:
    """Host learners run in a pool, while the calling thread drives those on the device."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def run(
        self, stage: Stage, tasks: list[Task], advance: Callable[[float], Any]
    ) -> list[Outcome | None]:
        order = starting_order(stage, tasks)
        on_gpu = stage.job.xp is not np
        pooled = [i for i in order if tasks[i].learner.on_host or not on_gpu]
        if self.threads == 1 and not on_gpu:
            pooled = []
        direct = [i for i in order if i not in pooled]
        workers = max(1, min(self.threads, len(pooled)))
        # Threads that the pool cannot fill go to the learners that can use them.
        threaded = sum(tasks[i].learner.on_host for i in pooled)
        inner = 1 + (self.threads - workers) // max(1, threaded)
        outcomes: list[Outcome | None] = [None] * len(tasks)
        errors: list[BaseException] = []

        def work(position: int, share: float) -> None:
            try:
                with limited(inner):
                    outcomes[position] = run_task(stage, tasks[position], share, inner)
            except BaseException as error:
                errors.append(error)
                stage.budget.cancel()
            advance(tasks[position].cost)

        for i in pooled:  # now, so that no two threads build the same large array
            getattr(stage.job.features.on_host, tasks[i].learner.view)
        with ThreadPoolExecutor(workers, thread_name_prefix="mc3") as pool:
            try:
                queue = _Queue(tasks, pooled, workers)
                futures = [pool.submit(queue.drain, work) for _ in pooled[:workers]]
                _Queue(tasks, direct, 1).drain(work)
                for future in futures:
                    future.result()
            except KeyboardInterrupt:
                stage.budget.cancel()
                raise
        if errors:
            raise errors[0]
        return outcomes
