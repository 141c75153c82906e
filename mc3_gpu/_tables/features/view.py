"""A view: what one candidate sees of a level's features."""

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
    """What views have found out. Candidates that start together wait for one search."""

    def __init__(self) -> None:
        self._found: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def get(self, key: Hashable, find: Callable[[], T]) -> T:
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._found:
                self._found[key] = find()
            return self._found[key]

    def peek(self, key: Hashable) -> Any:
        """Return what has been found under `key`, or None."""
        return self._found.get(key)


class FittedView(Protocol):
    """Plain data, which is saved with its fold's model."""

    def transform(self, features: Features) -> Features: ...

    def describe(self, sources: list[str]) -> list[str]: ...


@dataclass(frozen=True)
class View:
    """The features as they are, the same in every fold."""

    reads: str | None = None
    """What `TypedReader` must read for it beside the matrices: "derived" or a typed form."""
    uses_labels = False

    @property
    def keeps_typed_columns(self) -> bool:
        """Whether the learner itself reads them. They are slow to cut into folds."""
        return self.reads is not None and not self.uses_labels

    def fit(
        self, data: TrainingSet, folds: list[Fold], cache: Cache
    ) -> list[tuple[FittedView, Features]]:
        """For each fold or for none: what is fitted on its training rows, and all rows under it."""
        return []
