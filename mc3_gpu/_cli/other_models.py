"""Clusterings and the margin classifiers, in the form in which `mc3 predict` takes a model."""

from __future__ import annotations

import argparse
from collections.abc import Collection, Iterator
from types import SimpleNamespace
from typing import Any

import numpy as np
import pandas as pd

from mc3_gpu._cli.files.columns import for_training
from mc3_gpu._cli.serving import Data
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.columns import Column
from mc3_gpu._tables.numeric import Number
from mc3_gpu._target.scorer import choose_positive_class
from mc3_gpu.cluster import LocallyWeightedClustering
from mc3_gpu.margin import MislabelFilterClassifier


def predictor_in(model: Any) -> Any:
    """A filter only cleans the training rows, and leaves prediction to its estimator."""
    while isinstance(model, MislabelFilterClassifier) and hasattr(model.estimator_, "_encoder"):
        model = model.estimator_
    return model


def find_positive(model: Any, classes: np.ndarray) -> int:
    """Of two `classes`, return the position of the one that a single probability is about."""
    if len(classes) != 2:
        return 1
    if hasattr(model, "_positive"):
        return model._positive()
    return choose_positive_class(classes, getattr(model, "_class_counts", None))


def data_for(model: Any, args: argparse.Namespace) -> tuple[Data, np.ndarray]:
    """The file `args.data` as `model` reads it, and the values that `model` predicts."""
    notes = getattr(model, "_notes", {})
    if isinstance(model, LocallyWeightedClustering):
        classes, notes = np.arange(model.n_clusters), {"target": "cluster"} | notes
    else:
        classes = model.classes_
    if hasattr(model, "_encoder"):
        kind, encoder = Data, model._encoder
    else:
        names = model.feature_names_in_.tolist() if hasattr(model, "feature_names_in_") else None
        columns = [Column(k, "number", [Number()]) for k in range(model.n_features_in_)]
        kind, encoder = _ForAnotherLibrary, TableEncoder(model.n_features_in_, names, columns)
    return kind(SimpleNamespace(_encoder=encoder, _notes=notes, classes_=classes), args), classes


class _ForAnotherLibrary(Data):
    """Nothing is known of the columns' kinds, so what looks like numbers is read as such."""

    def batches(self, copied: Collection[str]) -> Iterator[tuple[Any, pd.DataFrame]]:
        for X, given in super().batches(copied):
            yield X if self._encoder.feature_names_in else X.to_numpy(), given

    def _as_planned(self, cells: Any, column: Column | None) -> Any:
        return for_training(cells, self.file.decimal, False) if self.file.is_text else cells
