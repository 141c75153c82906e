"""Schedules a level's tasks under a time limit, and runs them on this process's threads."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial
from typing import Protocol, TypeAlias

import numpy as np
from threadpoolctl import ThreadpoolController

from mc3_gpu._device import default_stream, make_thread_initializer, retry_with_smaller_chunks
from mc3_gpu._learners.budget import Budget
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.tasks import Outcome, Task, run_task


@cache
def _get_thread_pools() -> ThreadpoolController:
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
                self._limit = _get_thread_pools().limit(limits=1, user_api="blas")
            self._users += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._users -= 1
            if self._users == 0:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


@contextmanager
def limit_threads(threads: int) -> Iterator[None]:
    """Limit BLAS to one thread, and OpenMP in the calling thread to `threads`."""
    with one_blas_thread, _get_thread_pools().select(user_api="openmp").limit(limits=threads):
        yield


class ThreadRunner:
    """Runs host learners in a thread pool, while the calling thread drives those on the GPU."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def run(self, inputs: Inputs, tasks: list[Task], budget: Budget, finished: Finished) -> None:
        """Run `tasks` in this process's threads, and call `finished` with each outcome."""
        xp, tasks = inputs.data.xp, order_tasks(tasks, budget)
        on_gpu = xp is not np
        in_pool = [task for task in tasks if task.candidate.learner.on_host or not on_gpu]
        if self.threads == 1 and not on_gpu:
            in_pool = []
        direct = [task for task in tasks if task not in in_pool]
        workers = max(1, min(self.threads, len(in_pool)))
        # Threads that the pool cannot fill go to the learners that can use them.
        threaded = sum(task.candidate.learner.on_host for task in in_pool)
        inner = 1 + (self.threads - workers) // max(1, threaded)
        errors: list[BaseException] = []

        def drain(queue: Queue) -> None:
            """Run the queue's tasks until none is left. An error cancels the other threads."""
            try:
                with limit_threads(inner), default_stream(xp):
                    for task, task_budget in queue:
                        own = replace(task_budget, threads=inner)
                        outcome = retry_with_smaller_chunks(partial(run_task, inputs, task, own))
                        if outcome is not None:
                            finished(task, outcome)
            except BaseException as error:
                errors.append(error)
                budget.cancel()

        for task in in_pool:  # now, so that no two threads build the same large array
            if not inputs.nested:
                getattr(
                    inputs.get_shared_data(task.candidate.view).features,
                    task.candidate.learner.representation,
                )
        with (
            default_stream(xp),
            ThreadPoolExecutor(workers, "mc3", make_thread_initializer(xp)) as pool,
        ):
            try:
                queue = Queue(in_pool, workers, budget)
                futures = [pool.submit(drain, queue) for _ in in_pool[:workers]]
                drain(Queue(direct, 1, budget))
                for future in futures:
                    future.result()
            except KeyboardInterrupt:
                budget.cancel()
                raise
        if errors:
            raise errors[0]


Finished: TypeAlias = Callable[[Task, Outcome], None]


class Runner(Protocol):
    def run(self, inputs: Inputs, tasks: list[Task], budget: Budget, finished: Finished) -> None:
        """Run `tasks`, and call `finished`, from any thread, for each that ends in time."""


def order_tasks(tasks: list[Task], budget: Budget) -> list[Task]:
    """Sort tasks into their starting order: slow learners first, to keep the workers busy.

    Under a time limit the quick ones come first, then the user's, whose speed is unknown, and then
    the optional ones in the order given.
    """
    if math.isinf(budget.deadline):
        return sorted(tasks, key=lambda task: -task.candidate.learner.cost)

    def rank(task: Task) -> tuple[int, float]:
        """Return the sort key under a time limit."""
        learner = task.candidate.learner
        return (2, 0) if task.candidate.optional else (learner.engine == "user", learner.cost)

    return sorted(tasks, key=rank)


def allot_time(tasks: list[Task], workers: int) -> list[float]:
    """Return for each task, in starting order, its fraction of the time left when it starts."""
    costs = [0.0 if task.candidate.optional else task.cost for task in tasks]
    remaining = np.cumsum(costs[::-1])[::-1]
    return [
        0.8 * min(1, workers * cost / left) if cost else 1.0
        for cost, left in zip(costs, remaining, strict=True)
    ]


class Queue:
    """Deals out tasks, with their budgets, to any number of threads.

    First come those of a learner that no other thread is running: one that makes many small NumPy
    calls would wait for the GIL behind another of its kind, but runs freely beside one that stays
    in compiled code. A candidate whose folds cannot all finish in time gives way to the others.
    """

    def __init__(self, tasks: list[Task], workers: int, budget: Budget) -> None:
        self._waiting = list(zip(tasks, allot_time(tasks, workers), strict=True))
        self._workers, self._budget = workers, budget
        self._running: list[type] = []
        self._lock = threading.Lock()

    def __iter__(self) -> Iterator[tuple[Task, Budget]]:
        while (taken := self._take()) is not None:
            task, left = taken[0], self._budget.seconds_left
            budget = self._budget.with_soft_deadline(taken[1])
            yield task, budget
            with self._lock:
                self._running.remove(type(task.candidate.learner))
                if math.isfinite(left) and not (
                    task.candidate.learner.stops_early and budget.past_soft_deadline
                ):
                    self._drop_if_late(task, left - self._budget.seconds_left)

    def _take(self) -> tuple[Task, float] | None:
        """Remove the next task from the queue, and return it with its fraction of the time left."""
        with self._lock:
            if not self._waiting:
                return None
            # Under a time limit the order matters more.
            options = self._waiting if math.isinf(self._budget.deadline) else self._waiting[:1]
            busy = [type(task.candidate.learner) in self._running for task, _ in options]
            task, fraction = self._waiting.pop(int(np.argmin(busy)))
            self._running.append(type(task.candidate.learner))
            return task, fraction

    def _drop_if_late(self, task: Task, seconds: float) -> None:
        """Drop the candidate's other tasks if, at `seconds` each, they cannot finish in time."""
        others = [entry for entry in self._waiting if entry[0].candidate is not task.candidate]
        turns = math.ceil((len(self._waiting) - len(others)) / self._workers)
        if turns * seconds > self._budget.seconds_left:
            self._waiting = others
