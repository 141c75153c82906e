"""The base of every public estimator: `save`, and its state for pickle and for skops.

Pickles and skops name a class by the module that defines it, and users give that name to skops.
So each public class stands in its public module, with its docstring and constructor, and inherits
its work from a private base.
"""

from __future__ import annotations

import copy
import copyreg
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.saving import archive, parameters
from mc3_gpu._after_fit.saving.encoding import decoded, encoded
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._device import is_device_array, to_host
from mc3_gpu._utils.serializable import serializable

FLAT = "_flattened"
VARIANTS: dict[str, type[SavableEstimator]] = {}


@serializable("estimator")
@dataclass(eq=False)
class SavedEstimator:
    """The names in `attributes` are part of the file format."""

    variant: str
    params: dict[str, Any]
    attributes: dict[str, Any]


class SavableEstimator(BaseEstimator):
    _variant: ClassVar[str]
    """The class's name in model files."""
    _private_state: ClassVar[tuple[str, ...]] = ()
    """What `save` keeps beside the public fitted attributes."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "_variant" in vars(cls):
            VARIANTS[cls._variant] = cls

    def save(self, path: archive.File, keep_rows: bool = False) -> None:
        """Write the fitted model to one file, which `mc3_gpu.load` opens in every later release.

        The file needs no GPU. `client` and `checkpoint` are not kept. A splitter or scorer of your
        own is kept as text only, unless the scorer is a sum or mean of fixed costs.

        Parameters
        ----------
        path : path or binary file object
            An existing file is replaced only once the new one is complete.
        keep_rows : bool, default False
            By default the file holds no training row that prediction does not need: `explain`
            compares with synthetic rows, and unused learners that store rows are left out. True
            keeps the real rows and those learners. Predictions are the same.

        Examples
        --------
        >>> import io
        >>> from sklearn.datasets import load_iris
        >>> from mc3_gpu import MC3RClassifier
        >>> X, y = load_iris(return_X_y=True)
        >>> clf = MC3RClassifier(["lda"], max_levels=1, random_state=0).fit(X, y)
        >>> clf.save(io.BytesIO())
        """
        check_is_fitted(self)
        model = self if keep_rows else self._without_rows()
        archive.write(path, model._with_plain_scorer()._as_saved())

    def _without_rows(self) -> Self:
        """Return a shallow copy without the training data that prediction does not need."""
        model = self._map_nested(lambda nested: nested._without_rows())
        if hasattr(self, "n_features_in_"):  # a learner may have been passed in already fitted
            given = {k: v for k, v in vars(self).items() if k in parameters.HOLD_LEARNERS}
            model.__dict__.update(clone(given, safe=False))
        return model

    def _with_plain_scorer(self) -> Self:
        """Return a shallow copy in which a user's scorer is plain data, where it can be."""
        return self._map_nested(lambda nested: nested._with_plain_scorer())

    def _map_nested(self, change: Callable[[SavableEstimator], SavableEstimator]) -> Self:
        result = copy.copy(self)
        nested = {k: v for k, v in vars(self).items() if isinstance(v, SavableEstimator)}
        result.__dict__.update({name: change(value) for name, value in nested.items()})
        return result

    def _as_saved(self) -> Any:
        params = parameters.pack(self.get_params(deep=False))
        kept = {k: v for k, v in vars(self).items() if k[-1] == "_" or k in self._private_state}
        return SavedEstimator(self._variant, _stored(params), _stored(kept))

    def _restore(self, saved: Any, device: str) -> Self:
        """Take the fitted state from what `_as_saved` gave, to predict on `device`."""
        self.__dict__.update(_restored(saved.attributes, device))
        if "device_" in saved.attributes:
            self.device_ = device
        return self

    def _pickled_state(self) -> dict[str, Any]:
        return dict(super().__getstate__())

    def __copy__(self) -> Self:
        """Unlike a pickle, a copy keeps everything."""
        result = type(self).__new__(type(self))
        result.__dict__.update(vars(self))
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        result = memo[id(self)] = type(self).__new__(type(self))
        result.__setstate__(copy.deepcopy(self._pickled_state(), memo))
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickles keep the libraries' own trees, which predict faster."""
        if type(self).__getstate__ is not SavableEstimator.__getstate__:
            return super().__reduce_ex__(protocol)
        return copyreg.__newobj__, (type(self),), self._without_rows()._pickled_state()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        """What skops, and so MLflow, stores. The only classes of ours in it are estimators."""
        model = self._without_rows()._with_plain_scorer()
        state = model._pickled_state() | parameters.pack(model.get_params(deep=False))
        if "device_" in state:
            state["device_"] = "cpu"
        return {name: encoded(value, _for_skops) for name, value in state.items()} | {FLAT: True}

    def __setstate__(self, state: dict[str, Any]) -> None:
        if FLAT in state:
            values = {
                name: decoded(value, lambda _, data: SerializedFrame(data).rebuild())
                for name, value in state.items()
                if name != FLAT
            }
            state = parameters.unpack(values)
        super().__setstate__(state)


def _for_skops(value: Any) -> Any:
    """A user's own objects stay as they are, for skops to judge: no pickle is hidden from it."""
    if isinstance(value, pd.DataFrame):
        return {"frame": SerializedFrame.from_pandas(value).data}
    return to_host(value) if is_device_array(value) else value


def restored(saved: Any, device: str) -> Any:
    """The estimator whose `_as_saved` gave `saved`."""
    params = parameters.unpack(_restored(saved.params, device))
    estimator = VARIANTS[saved.variant](**params, device=device)
    unfitted = isinstance(saved, SavedEstimator) and not saved.attributes
    return estimator if unfitted else estimator._restore(saved, device)


def _stored(values: dict[str, Any]) -> dict[str, Any]:
    def store(value: Any) -> Any:
        if isinstance(value, SavableEstimator):
            fitted = hasattr(value, "classes_")
            return Nested(value._as_saved() if fitted else SavableEstimator._as_saved(value))
        return SerializedFrame.from_pandas(value) if isinstance(value, pd.DataFrame) else value

    return {name: store(value) for name, value in values.items()}


def _restored(values: dict[str, Any], device: str) -> dict[str, Any]:
    def restore(value: Any) -> Any:
        if isinstance(value, Nested):
            return restored(value.saved, device)
        return value.rebuild() if isinstance(value, SerializedFrame) else value

    return {name: restore(value) for name, value in values.items()}


@serializable("nested_estimator")
@dataclass(eq=False)
class Nested:
    """One of our estimators inside another, which needs no pickle."""

    saved: Any
