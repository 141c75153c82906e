"""The limits on a fit: threads, deadlines and early stopping."""

from __future__ import annotations

import math
import os
import time
from dataclasses import dataclass, field, replace

from joblib import cpu_count

MIN_GAIN = 1e-3
# Two rises in a row also occur by chance, in a network that goes on to learn much.
RISES, MIN_RISE = 3, 0.01


class OutOfTime(Exception):
    """Raised between fits, to abandon a task."""


@dataclass
class _Flag:
    raised: bool = False


@dataclass(frozen=True)
class Budget:
    """The threads and time that a task may use.

    At `deadline` the task is abandoned; at `soft_deadline` an iterative learner returns what it
    has. Both are seconds since the epoch, so that they mean the same on a Dask worker.
    """

    deadline: float = math.inf
    soft_deadline: float = math.inf
    threads: int = 1
    _cancelled: _Flag = field(default_factory=_Flag)

    def cancel(self) -> None:
        """Make this budget, and all budgets derived from it, expire now."""
        self._cancelled.raised = True

    @property
    def expired(self) -> bool:
        """Whether the deadline has passed or the budget was cancelled."""
        return self._cancelled.raised or time.time() >= self.deadline

    @property
    def past_soft_deadline(self) -> bool:
        """Whether an iterative learner should stop and return what it has."""
        return self.expired or time.time() >= self.soft_deadline

    @property
    def seconds_left(self) -> float:
        """The seconds until `deadline`: infinite without one, and negative after it."""
        return self.deadline - time.time()

    def check(self) -> None:
        """Raise `OutOfTime` if the deadline has passed or the budget was cancelled."""
        if self.expired:
            raise OutOfTime

    def with_soft_deadline(self, fraction: float) -> Budget:
        """Return a copy whose soft deadline comes after `fraction` of the remaining time."""
        now = time.time()
        end = min(self.deadline, self.soft_deadline)
        return replace(self, soft_deadline=now + (end - now) * min(1.0, fraction))


def resolve_n_jobs(n_jobs: int | None) -> int:
    """Convert scikit-learn's `n_jobs` to a thread count, within OMP_NUM_THREADS if negative."""
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    # An outer joblib or Dask pool limits each of its processes through this variable.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(cpu_count(), int(limit)) if limit.isdigit() and int(limit) else cpu_count()
    return max(1, cores + 1 + n_jobs)


class EarlyStopping:
    """Stops when the loss has not fallen by the fraction `min_gain` for `patience` checks.

    The patience grows to a fifth of all checks so far.
    """

    def __init__(self, patience: int = 4, min_gain: float = MIN_GAIN) -> None:
        self._patience, self._min_gain = patience, min_gain
        self.checks = self._last_gain = 0
        self.best = self._last_gain_loss = math.inf

    def record(self, loss: float) -> bool:
        """Record the held-out loss of a check, and return whether it is the best so far."""
        self.checks += 1
        if loss < self._last_gain_loss * (1 - self._min_gain) - 1e-5:
            self._last_gain, self._last_gain_loss = self.checks, loss
        improved = loss < self.best or self.checks == 1
        self.best = min(self.best, loss)
        return improved

    @property
    def checks_left(self) -> int:
        """The number of checks until it stops, unless the loss improves."""
        return self._last_gain + max(self._patience, self.checks // 5) - self.checks

    @property
    def done(self) -> bool:
        """Whether training should stop now."""
        return self.checks_left <= 0


class OverfitStopping(EarlyStopping):
    """Also stops once the loss has risen `RISES` times in a row, and is clearly above its best.

    So a long patience serves a plateau, and is not spent on a model that has begun to overfit.
    A long run has many chances to rise by accident, so there the rises must fill a third of it.
    """

    def __init__(self, patience: int, min_gain: float = MIN_GAIN) -> None:
        super().__init__(patience, min_gain)
        self._rises, self._latest = 0, math.inf

    def record(self, loss: float) -> bool:
        """Record the held-out loss of a check, and return whether it is the best so far."""
        self._rises, self._latest = (self._rises + 1 if loss > self._latest else 0), loss
        return super().record(loss)

    @property
    def done(self) -> bool:
        """Whether training should stop now."""
        keeps_rising = self._rises >= max(RISES, self.checks // 3)
        return super().done or (keeps_rising and self._latest > self.best * (1 + MIN_RISE))


class FixedLength(EarlyStopping):
    """A stopping rule that runs a fixed number of checks, and treats the last as the best."""

    def __init__(self, checks: float) -> None:
        self.checks, self._last = 0, max(1, round(checks))

    def record(self, loss: float) -> bool:
        """Count a check, and return True whatever the loss."""
        self.checks += 1
        return True

    @property
    def checks_left(self) -> int:
        """The number of checks that remain of the fixed length."""
        return self._last - self.checks
