"""Runs a step in a process of its own: a fault on a GPU spoils every later call in its process."""

import multiprocessing
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeAlias

Outcome: TypeAlias = dict[str, Any]
"""`status` is "ok", "failed", "skipped" or "unfinished". All but the first have a `reason`."""


def run_step(step: Callable[[], Outcome], seconds: float) -> Outcome:
    """Run `step` in its own process for at most `seconds`, and add the time that it took."""
    if seconds <= 0:
        return {"status": "skipped", "reason": "no time was left; raise --minutes"}
    started = time.monotonic()
    return in_own_process(step, seconds) | {"seconds": round(time.monotonic() - started, 1)}


def catch_failure(step: Callable[[], Outcome]) -> Outcome:
    try:
        return {"status": "ok"} | step()
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        return {"status": "failed", "reason": reason, "traceback": traceback.format_exc()}


def in_own_process(step: Callable[[], Outcome], seconds: float) -> Outcome:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_send_outcome, args=(step, sender))
    process.start()
    sender.close()
    try:
        if receiver.poll(seconds):
            return receiver.recv()
        return {"status": "unfinished", "reason": f"stopped after {seconds:.0f} s; raise --minutes"}
    except EOFError:
        process.join(5)
        return {"status": "failed", "reason": f"its process ended with status {process.exitcode}"}
    finally:
        process.kill()
        process.join()
        receiver.close()


def _send_outcome(step: Callable[[], Outcome], sender: Any) -> None:
    sender.send(catch_failure(step))
