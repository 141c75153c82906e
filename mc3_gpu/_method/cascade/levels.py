"""The loop over levels: the paper's Algorithm 1, and with two levels its Algorithm 2."""

from __future__ import annotations

import logging
from collections.abc import Iterator

from mc3_gpu._method.cascade.fitted_level import FittedLevel, out_of_fold
from mc3_gpu._method.cascade.leakage_check import Guard
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._method.cascade.protocols import SameFolds
from mc3_gpu._method.crossfit.inputs import Inputs
from mc3_gpu._method.running.fitter import CrossFitter

logger = logging.getLogger("mc3_gpu")


def fit_levels(
    inputs: Inputs, plan: Plan, protocol: SameFolds, fitter: CrossFitter
) -> Iterator[FittedLevel]:
    """Yields each level as it is finished, so that an interrupted caller keeps the earlier ones."""
    levels: list[FittedLevel] = []
    guard = Guard(plan, protocol.splitting, fitter)
    for number in range(1, plan.max_levels + 1):
        # Every learner predicts the rows that it did not train on.
        going_on = {m.name for m in levels[-1].members} if levels else None
        candidates = [c for c in plan.candidates(number) if going_on is None or c.name in going_on]
        below = out_of_fold(levels, inputs.held) if plan.checks_leakage else []
        (members, rejected), helps = fitter.fit(candidates, inputs, below), True
        if members and levels and plan.checks_leakage:
            members, helps = guard.check(levels, candidates, members, inputs)
        if not members:
            return

        # Measure how far they agree, and select those whose opinions go on.
        level = FittedLevel.of(members, rejected, inputs, plan, helps)
        levels.append(level)
        logger.info(
            "Level %d: consensus %.4f.", number, level.consensus, extra={"stage": f"level {number}"}
        )
        yield level
        if number == plan.max_levels or _settled(levels, plan.tol):
            return

        # The next level learns from the table and those opinions.
        above = protocol.next_inputs(inputs, level.features_above())
        if above is None:
            return
        inputs = above


def _settled(levels: list[FittedLevel], tol: float) -> bool:
    """Whether consensus has stopped moving, or depth has stopped helping. `tol=0` goes on."""
    if not tol or len(levels) < 2:
        return False
    return abs(levels[-1].consensus - levels[-2].consensus) < tol or not levels[-1].helps
