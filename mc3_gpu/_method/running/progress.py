"""Progress: a bar in terminals and notebooks, and plain lines where the output is piped."""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

# With verbose="auto", work that ends within this time shows nothing.
QUIET_SECONDS = 3.0
REDRAW_SECONDS = 0.5
LAYOUT = "{desc} {percentage:3.0f}%|{bar}| {unit}, {elapsed} so far, {remaining} left{postfix}"


class Progress:
    """Reports to standard error how far a computation has come.

    `verbose` is the estimators' parameter: "auto" for a bar, 1 for scores too, and 0 for silence.
    """

    def __init__(self, verbose: int | str) -> None:
        is_watched = getattr(sys.stderr, "isatty", bool)() or "ipykernel" in sys.modules
        self.shows_bar = bool(verbose) and is_watched
        self.shows_scores = bool(verbose) and verbose != "auto"
        self.stage = ""
        """What a level's learners are being fitted for, if not for the level itself."""
        self._quiet_until = time.monotonic() + (0 if self.shows_scores else QUIET_SECONDS)
        self._bar: Any = None
        self._best: tuple[float, str] | None = None

    @contextmanager
    def bar(self, title: str, total: int, unit: str) -> Iterator[Callable[..., Any]]:
        """Show a bar that counts `total` of `unit`, and yield a function that advances it.

        The function takes the fraction of the work just done and, if the units differ in cost,
        how many of them that was. Any thread may call it.
        """
        if not self.shows_bar or not total:
            yield lambda fraction, count=None: None
            return
        from tqdm import tqdm

        bar = tqdm(
            desc=", ".join(filter(None, [title, self.stage])),
            total=1,
            unit=f"0/{total:,} {unit}",
            bar_format=LAYOUT,
            delay=max(0, self._quiet_until - time.monotonic()),
            leave=self.shows_scores,
            miniters=0,
            smoothing=0,  # tasks end in bursts, so only the average speed tells the time left
        )
        done, lock, ended = 0.0, threading.Lock(), threading.Event()

        def advance(fraction: float, count: float | None = None) -> None:
            nonlocal done
            with lock:
                done += fraction * total if count is None else count
                bar.unit = f"{round(done):,}/{total:,} {unit}"
                bar.update(min(fraction, 1 - bar.n))

        def redraw() -> None:
            # tqdm draws only when it is updated, and the first task alone may take minutes.
            while not ended.wait(REDRAW_SECONDS):
                advance(0)

        self._bar, clock = bar, threading.Thread(target=redraw, daemon=True)
        with bar:
            clock.start()
            try:
                yield advance
            finally:
                self._bar = None
                ended.set()
                clock.join()

    def show_learner(self, learner: str) -> None:
        """Name, beside the bar, the learner that has just finished a task."""
        if self._bar is not None:
            self._bar.set_postfix_str(", ".join(filter(None, [learner, self._best_so_far])), False)

    def show_score(self, level: int, learner: str, scoring: str, score: float) -> None:
        """Report the score of a learner that has finished all its folds."""
        if self._best is None or not score <= self._best[0]:
            self._best = score, learner
        if self.shows_bar:
            self.show_learner(learner)
        elif sys.stderr is not None:
            line = f"Level {level}, {learner}: {scoring} {score:.4f}, {self._best_so_far}"
            print(line, file=sys.stderr, flush=True)

    @property
    def _best_so_far(self) -> str:
        return "" if self._best is None else "best so far {:.4f} ({})".format(*self._best)
