"""Fitted trees: the library's own predictor while in memory, and portable data when saved."""

from __future__ import annotations

import importlib.util
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mc3_gpu._data.features import Features
from mc3_gpu._device import Array, to_device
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
    _count: int = field(default=1, init=False, repr=False)
    """How many models' outputs the trees add up to."""

    def model(self) -> Any:
        import treelite

        if self._model is None:
            self._model = treelite.Model.deserialize_bytes(self.trees)
        return self._model

    def predict(self, features: Features) -> Array:
        import treelite

        model = self.model()
        X = np.ascontiguousarray(getattr(features.on_host, self.view), model.input_type)
        output = treelite.gtil.predict(model, X, pred_margin=self.margins, nthread=1)
        output /= self._count
        output = output.reshape(len(X), -1).astype(np.float32)
        if self.margins:
            output = both_classes(output)
        elif output.shape[1] == 1:
            output = np.hstack([1 - output, output])
        return to_device(output, features.xp)

    def __reduce__(self) -> tuple[type, tuple[bytes, str, bool]]:
        return TreeliteTrees, (self.trees, self.view, self.margins)


def joined(models: list[TreeliteTrees]) -> TreeliteTrees | None:
    """Boosted models as one that predicts their mean. None if they are more than sums of trees."""
    import treelite

    parts = [model.model() for model in models]
    headers = [part.get_header_accessor() for part in parts]
    fields = ("base_scores", "average_tree_output")
    if not models[0].margins or any(h.get_field(name).any() for h in headers for name in fields):
        return None
    whole = TreeliteTrees(b"", models[0].view, margins=True)
    whole._model, whole._count = treelite.Model.concatenate(parts), len(parts)
    return whole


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
