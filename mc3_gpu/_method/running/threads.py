"""Runs a level's tasks in this process, within one budget of threads."""

from __future__ import annotations

import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from functools import cache, partial

import numpy as np
from threadpoolctl import ThreadpoolController

from mc3_gpu._device import default_stream, make_thread_initializer, retry_with_smaller_chunks
from mc3_gpu._learners.budget import Budget
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.crossfit.tasks import Task, run_task
from mc3_gpu._method.running.schedule import Finished, Queue, starting_order


@cache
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


class ThreadRunner:
    """Host learners run in a pool, while the calling thread drives those on the device."""

    def __init__(self, threads: int) -> None:
        self.threads = threads

    def run(self, inputs: Inputs, tasks: list[Task], budget: Budget, finished: Finished) -> None:
        xp, tasks = inputs.data.xp, starting_order(tasks, budget)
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
            try:
                with limited(inner), default_stream(xp):
                    for task, share in queue:
                        own = replace(share, threads=inner)
                        outcome = retry_with_smaller_chunks(partial(run_task, inputs, task, own))
                        if outcome is not None:
                            finished(task, outcome)
            except BaseException as error:
                errors.append(error)
                budget.cancel()

        for task in in_pool:  # now, so that no two threads build the same large array
            if not inputs.nested:
                getattr(inputs.shared(task.candidate.view).features, task.candidate.learner.form)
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
