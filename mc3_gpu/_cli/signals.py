"""Signal handling for the commands. The library itself installs no handlers."""

from __future__ import annotations

import contextlib
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_TERMINATION_SIGNALS = [
    getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)
]


@contextlib.contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Let SIGTERM and SIGHUP run `finally` blocks first, so that no partial file is left."""
    received = []

    def raise_exit(number: int, _: object) -> None:
        received.append(number)
        raise SystemExit(128 + number)  # as a container's first process, we would survive it

    try:
        with _install_handler(_TERMINATION_SIGNALS, signal.SIG_DFL, raise_exit):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextlib.contextmanager
def propagate_ctrl_c() -> Iterator[None]:
    """Raise KeyboardInterrupt after the block if Ctrl-C was pressed, even if it was caught.

    `fit` catches it and keeps its finished levels, which must not replace a complete saved model.
    """
    pressed = []

    def on_ctrl_c(*_: object) -> None:
        pressed.append(True)
        warnings.simplefilter("ignore")  # `fit` would say that it keeps them
        raise KeyboardInterrupt

    with _install_handler([signal.SIGINT], signal.default_int_handler, on_ctrl_c):
        yield
    if pressed:
        raise KeyboardInterrupt


@contextlib.contextmanager
def _install_handler(
    numbers: Iterable[int], default: Any, handler: Callable[..., None]
) -> Iterator[None]:
    """Within the block, set `handler` for those signals that still have their `default` one."""
    may_listen = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if may_listen and signal.getsignal(number) == default]
    try:
        for number in taken:
            signal.signal(number, handler)
        yield
    finally:
        for number in taken:
            signal.signal(number, default)
