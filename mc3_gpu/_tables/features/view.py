"""Views: transformations of a level's features that are applied for one learner only."""

from __future__ import annotations

import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import Fold, TrainingSet

T = TypeVar("T")

TYPED_REPRESENTATIONS = ("sparse", "table", "texts")


class Cache:
    """A thread-safe cache for views. Threads that ask for the same key wait for one computation."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, find: Callable[[], T]) -> T:
        """Return the value cached under `key`, calling `find` to compute it the first time."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._found:
                self._found[key] = find()
            return self._found[key]

    def peek(self, key: Hashable) -> Any:
        """Return the value cached under `key`, or None."""
        return self._found.get(key)


class FittedView(Protocol):
    """A serializable transformer of `Features`, which is saved with its fold's model."""

    def transform(self, features: Features) -> Features:
        """Return the features that this view's learner trains and predicts on."""

    def describe(self, sources: list[str]) -> list[str]:
        """Describe for the leaderboard what the view changes. `sources` names the raw columns."""


@dataclass(frozen=True)
class View:
    """An unfitted view. This base class leaves the features unchanged."""

    reads: str | None = None
    """What `TypedReader` must read for it: "derived", or one of TYPED_REPRESENTATIONS."""
    uses_labels = False

    @property
    def keeps_typed_columns(self) -> bool:
        """Whether the learner itself reads the typed columns, which are slow to split by fold."""
        return self.reads is not None and not self.uses_labels

    def fit(
        self, data: TrainingSet, folds: list[Fold], cache: Cache
    ) -> list[tuple[FittedView, Features]]:
        """Return, for each fold, the view fitted on its training rows and all rows transformed.

        An empty list means that the features are used unchanged.
        """
        return []
