"""A progress bar for each level, in terminals and notebooks."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

QUIET_SECONDS = 0.5


class Progress:
    def __init__(self, verbose: int) -> None:
        terminal = getattr(sys.stderr, "isatty", bool)()
        self.shown = bool(verbose) and (terminal or "ipykernel" in sys.modules)

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[[float], Any]]:
        """Gives a function that moves the bar on by a part of 1."""
        if not self.shown:
            yield lambda _: None
            return
        from tqdm import tqdm

        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}"
        with tqdm(desc=title, total=1, bar_format=layout, delay=QUIET_SECONDS) as bar:
            yield lambda part: bar.update(min(part, 1 - bar.n))
