"""Runs a step in a process of its own: a fault on a card spoils every later call in its process."""

from __future__ import annotations

import multiprocessing
import time
import traceback
from collections.abc import Callable
from typing import Any, TypeAlias

Outcome: TypeAlias = dict[str, Any]
"""`status` is "ok", "failed", "skipped" or "unfinished". All but the first have a `reason`."""


def attempt(step: Callable[[], Outcome], seconds: float) -> Outcome:
    if seconds <= 0:
        return {"status": "skipped", "reason": "no time was left; raise --minutes"}
    started = time.monotonic()
    return in_own_process(step, seconds) | {"seconds": round(time.monotonic() - started, 1)}


def caught(step: Callable[[], Outcome]) -> Outcome:
    try:
        return {"status": "ok"} | step()
    except Exception as error:
        reason = f"{type(error).__name__}: {error}"
        return {"status": "failed", "reason": reason, "traceback": traceback.format_exc()}


def in_own_process(step: Callable[[], Outcome], seconds: float) -> Outcome:
    context = multiprocessing.get_context("spawn")
    receiver, sender = context.Pipe(duplex=False)
    process = context.Process(target=_answer, args=(step, sender))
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


def _answer(step: Callable[[], Outcome], sender: Any) -> None:
    sender.send(caught(step))
