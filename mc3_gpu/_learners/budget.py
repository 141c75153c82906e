"""What a fit may spend: threads, and time up to a deadline."""

from __future__ import annotations

import math
import os
import time
from dataclasses import dataclass, field, replace

from joblib import cpu_count


class OutOfTime(Exception):
    """Raised between fits, to abandon a task."""


@dataclass
class _Flag:
    raised: bool = False


@dataclass(frozen=True)
class Budget:
    """Times are seconds since the epoch, so that they mean the same on a Dask worker."""

    deadline: float = math.inf
    soft_deadline: float = math.inf
    threads: int = 1
    _cancelled: _Flag = field(default_factory=_Flag)

    def cancel(self) -> None:
        self._cancelled.raised = True

    @property
    def expired(self) -> bool:
        return self._cancelled.raised or time.time() >= self.deadline

    @property
    def past_soft_deadline(self) -> bool:
        """Whether an iterative learner should stop and return what it has."""
        return self.expired or time.time() >= self.soft_deadline

    @property
    def seconds_left(self) -> float:
        return self.deadline - time.time()

    def check(self) -> None:
        if self.expired:
            raise OutOfTime

    def with_soft_deadline(self, fraction: float) -> Budget:
        """A budget that says to hurry once `fraction` of the remaining time is spent."""
        now = time.time()
        end = min(self.deadline, self.soft_deadline)
        return replace(self, soft_deadline=now + (end - now) * min(1.0, fraction))


def resolve_n_jobs(n_jobs: int | None) -> int:
    if n_jobs is None or n_jobs > 0:
        return n_jobs or 1
    # An outer joblib or Dask pool gives each of its processes a share through this variable.
    share = os.environ.get("OMP_NUM_THREADS", "")
    cores = min(cpu_count(), int(share)) if share.isdigit() and int(share) else cpu_count()
    return max(1, cores + 1 + n_jobs)
