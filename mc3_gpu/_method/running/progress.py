"""Progress: a bar in terminals and notebooks, and plain lines where the output is piped."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

QUIET_SECONDS = 0.5


class Progress:
    """Reports to standard error how far a computation has come, if `verbose`."""

    def __init__(self, verbose: int) -> None:
        terminal = getattr(sys.stderr, "isatty", bool)()
        self.verbose = bool(verbose)
        self.shown = self.verbose and (terminal or "ipykernel" in sys.modules)
        self._bar: Any = None
        self._best: tuple[float, str] | None = None

    @contextmanager
    def bar(self, title: str) -> Iterator[Callable[[float], Any]]:
        """Show a progress bar, and yield a function that advances it by a fraction of the whole."""
        if not self.shown:
            yield lambda _: None
            return
        from tqdm import tqdm

        layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}{postfix}"
        with tqdm(desc=title, total=1, bar_format=layout, delay=QUIET_SECONDS) as bar:
            self._bar = bar
            try:
                yield lambda part: bar.update(min(part, 1 - bar.n))
            finally:
                self._bar = None

    def show_learner(self, learner: str) -> None:
        """Name, beside the bar, the learner that has just finished a task."""
        if self._bar is not None:
            self._bar.set_postfix_str(", ".join(filter(None, [learner, self._best_so_far])), False)

    def show_score(self, level: int, learner: str, scoring: str, score: float) -> None:
        """Report the score of a learner that has finished all its folds."""
        if self._best is None or not score <= self._best[0]:
            self._best = score, learner
        if self.shown:
            self.show_learner(learner)
        elif sys.stderr is not None:
            line = f"Level {level}, {learner}: {scoring} {score:.4f}, {self._best_so_far}"
            print(line, file=sys.stderr, flush=True)

    @property
    def _best_so_far(self) -> str:
        return "" if self._best is None else "best so far {:.4f} ({})".format(*self._best)
