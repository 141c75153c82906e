"""What signals do to a command. The library leaves them to the program that uses it."""

from __future__ import annotations

import contextlib
import signal
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator
from typing import Any

_ENDING = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


@contextlib.contextmanager
def cleaning_up() -> Iterator[None]:
    """A signal that ends the process runs no `finally`, and would leave the draft of a file."""
    received = []

    def unwind(number: int, _: object) -> None:
        received.append(number)
        raise SystemExit(128 + number)  # a container's first process outlives the signal

    try:
        with _handled(_ENDING, signal.SIG_DFL, unwind):
            yield
    finally:
        if received:
            signal.raise_signal(received[0])


@contextlib.contextmanager
def ended_by_ctrl_c() -> Iterator[None]:
    """`fit` answers Ctrl-C with the levels that it has. They must not replace a whole model."""
    pressed = []

    def press(*_: object) -> None:
        pressed.append(True)
        warnings.simplefilter("ignore")  # `fit` would say that it keeps them
        raise KeyboardInterrupt

    with _handled([signal.SIGINT], signal.default_int_handler, press):
        yield
    if pressed:
        raise KeyboardInterrupt


@contextlib.contextmanager
def _handled(numbers: Iterable[int], usual: Any, handler: Callable[..., None]) -> Iterator[None]:
    """Only signals that still have their `usual` handler are taken."""
    may_listen = threading.current_thread() is threading.main_thread()
    taken = [number for number in numbers if may_listen and signal.getsignal(number) == usual]
    try:
        for number in taken:
            signal.signal(number, handler)
        yield
    finally:
        for number in taken:
            signal.signal(number, usual)
