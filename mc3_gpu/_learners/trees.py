"""Fitted trees: the library's own predictor while in memory, and portable data when saved."""

from __future__ import annotations

import importlib.util
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.features import Features
from mc3_gpu._learners.models import both_classes
from mc3_gpu._learners.tree_arrays import TreeArrays
from mc3_gpu._plain import plain


@plain("trees")
@dataclass(eq=False)
class TreeliteTrees:
    """Serialised Treelite trees over the view `view` of the features. They predict on the host."""

    stays_on_host = True

    trees: bytes
    view: str
    margins: bool
    _model: Any = field(default=None, init=False, repr=False)

    def predict(self, features: Features) -> Array:
        import treelite

        if self._model is None:
            self._model = treelite.Model.deserialize_bytes(self.trees)
        X = np.ascontiguousarray(getattr(features.on_host, self.view), self._model.input_type)
        output = treelite.gtil.predict(self._model, X, pred_margin=self.margins, nthread=1)
        output = output.reshape(len(X), -1).astype(np.float32)
        if self.margins:
            output = both_classes(output)
        elif output.shape[1] == 1:
            output = np.hstack([1 - output, output])
        return to_device(output, features.xp)

    def __reduce__(self) -> tuple[type, tuple[bytes, str, bool]]:
        return TreeliteTrees, (self.trees, self.view, self.margins)


class LiveTrees(ABC):
    """Trees still held by the library that grew them."""

    def __init__(self, fitted: Any, view: str, margins: bool) -> None:
        self.fitted = fitted
        self.view = view
        self.margins = margins

    @abstractmethod
    def predict(self, features: Features) -> Array: ...

    @abstractmethod
    def as_treelite(self) -> Any: ...

    def as_arrays(self) -> TreeArrays:
        raise ModuleNotFoundError("Saving these trees needs Treelite. Run `pip install treelite`.")

    def to_plain(self) -> TreeliteTrees | TreeArrays:
        """Treelite predicts faster than arrays do, but a machine with CuPy alone lacks it."""
        if importlib.util.find_spec("treelite") is None:
            return self.as_arrays()
        return TreeliteTrees(bytes(self.as_treelite().serialize_bytes()), self.view, self.margins)
