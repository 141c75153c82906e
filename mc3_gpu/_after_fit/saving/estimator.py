"""The base class of every public estimator, with `save`, `load`, pickling and skops support."""

from __future__ import annotations

import copy
import copyreg
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import pandas as pd
from sklearn.base import BaseEstimator, clone
from sklearn.utils.validation import check_is_fitted

from mc3_gpu._after_fit.saving import archive, parameters
from mc3_gpu._after_fit.saving.frames import SerializedFrame
from mc3_gpu._device import is_device_array, to_host
from mc3_gpu._device.selection import SMALL_TABLE_CELLS
from mc3_gpu._utils.serializable import decode, encode, serializable
from mc3_gpu.ops._fallback import run_on_device

# This key marks the state that was encoded for skops.
ENCODED_KEY = "_flattened"
VARIANTS: dict[str, type[SavableEstimator]] = {}


@serializable("estimator")
@dataclass(eq=False)
class SavedEstimator:
    """An estimator's parameters and fitted attributes, whose names are part of the format."""

    variant: str
    params: dict[str, Any]
    attributes: dict[str, Any]


@serializable("nested_estimator")
@dataclass(eq=False)
class NestedEstimator:
    """One of our estimators inside another, stored without pickle."""

    saved: Any

    def from_serializable(self) -> SavableEstimator:
        """Rebuild the estimator, on the CPU."""
        return _restore_estimator(self.saved, "cpu")


class SavableEstimator(BaseEstimator):
    """An estimator that `save`, pickle and skops store without its training rows."""

    _variant: ClassVar[str]
    """The class's name in model files."""
    _private_state: ClassVar[tuple[str, ...]] = ()
    """The private attributes that `save` keeps, beside those that end in an underscore."""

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
        model = self if keep_rows else self._drop_training_rows()
        archive.write(path, model._make_scorer_serializable()._to_saved())

    def _drop_training_rows(self) -> Self:
        """Return a shallow copy without the training data that prediction does not need."""
        model = self._map_nested(lambda nested: nested._drop_training_rows())
        if hasattr(self, "n_features_in_"):  # a learner may have been passed in already fitted
            given = {k: v for k, v in vars(self).items() if k in parameters.LEARNER_PARAMETERS}
            model.__dict__.update(clone(given, safe=False))
        return model

    def _make_scorer_serializable(self) -> Self:
        """Return a shallow copy whose scorer is serializable, if it has such an equivalent."""
        return self._map_nested(lambda nested: nested._make_scorer_serializable())

    def _map_nested(self, change: Callable[[SavableEstimator], SavableEstimator]) -> Self:
        """Return a shallow copy in which `change` is applied to each estimator attribute."""
        result = copy.copy(self)
        nested = {k: v for k, v in vars(self).items() if isinstance(v, SavableEstimator)}
        result.__dict__.update({name: change(value) for name, value in nested.items()})
        return result

    def _to_serializable(self) -> Any:
        """Return the form in which this estimator is saved inside another, as its learner."""
        return (
            _nest(self._drop_training_rows()._make_scorer_serializable())
            if _is_ours(self)
            else self
        )

    def _to_saved(self) -> Any:
        """Return the parameters and fitted state as one serializable object."""
        params = parameters.serialize(self.get_params(deep=False))
        kept = {k: v for k, v in vars(self).items() if k[-1] == "_" or k in self._private_state}
        attributes = {name: _serialize_attribute(value) for name, value in kept.items()}
        return SavedEstimator(self._variant, params, attributes)

    def _restore(self, saved: Any, device: str) -> Self:
        """Take the fitted state from what `_to_saved` returned, to predict on `device`."""
        for name, value in saved.attributes.items():
            if isinstance(value, SavableEstimator) and device != "cpu":
                value = _restore_estimator(value._to_saved(), device)
            setattr(self, name, value.rebuild() if isinstance(value, SerializedFrame) else value)
        if "device_" in saved.attributes:
            self.device_ = device
        return self

    def _get_pickle_state(self) -> dict[str, Any]:
        """Return the attributes that pickles, deep copies and skops files hold."""
        return dict(super().__getstate__())

    def __copy__(self) -> Self:
        """Return a shallow copy, which keeps the training rows that a pickle drops."""
        result = type(self).__new__(type(self))
        result.__dict__.update(vars(self))
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        result = memo[id(self)] = type(self).__new__(type(self))
        result.__setstate__(copy.deepcopy(self._get_pickle_state(), memo))
        return result

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Pickle without encoding, which keeps each library's own, faster trees."""
        if type(self).__getstate__ is not SavableEstimator.__getstate__:
            return super().__reduce_ex__(protocol)
        return copyreg.__newobj__, (type(self),), self._drop_training_rows()._get_pickle_state()  # type: ignore[attr-defined]

    def __getstate__(self) -> dict[str, Any]:
        """Return the state for skops, and so MLflow, encoded so that it names no private class."""
        model = self._drop_training_rows()._make_scorer_serializable()
        state = model._get_pickle_state() | parameters.serialize(model.get_params(deep=False))
        if "device_" in state:
            state["device_"] = "cpu"
        return {name: encode(value, _encode_for_skops) for name, value in state.items()} | {
            ENCODED_KEY: True
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        if ENCODED_KEY in state:
            values = {
                name: decode(value, lambda _, data: SerializedFrame(data).rebuild())
                for name, value in state.items()
                if name != ENCODED_KEY
            }
            state = parameters.deserialize(values)
        # A pickle in an earlier release's file lacks the parameters that were added since.
        declared = inspect.signature(type(self)).parameters.values()
        defaults = {p.name: p.default for p in declared if p.default is not p.empty}
        super().__setstate__(defaults | state)


def _encode_for_skops(value: Any) -> Any:
    """Encode a DataFrame or GPU array. A user's objects stay visible for skops to audit."""
    if isinstance(value, pd.DataFrame):
        return {"frame": SerializedFrame.from_pandas(value).data}
    return to_host(value) if is_device_array(value) else value


def _is_ours(value: Any) -> bool:
    """Return whether `value` is of one of our public classes. A user's subclass needs pickle."""
    return type(value) in VARIANTS.values()


def _nest(estimator: SavableEstimator) -> NestedEstimator:
    """Convert a fitted or unfitted estimator to the form that it has inside another's file."""
    fitted = hasattr(estimator, "n_features_in_")
    return NestedEstimator(
        estimator._to_saved() if fitted else SavableEstimator._to_saved(estimator)
    )


def _serialize_attribute(value: Any) -> Any:
    """Convert a fitted attribute that is a DataFrame or one of our estimators; keep any other."""
    if isinstance(value, pd.DataFrame):
        return SerializedFrame.from_pandas(value)
    return _nest(value) if _is_ours(value) else value


def _restore_estimator(saved: Any, device: str) -> Any:
    """Rebuild the estimator whose `_to_saved` returned `saved`, to predict on `device`."""
    estimator = VARIANTS[saved.variant](**parameters.deserialize(saved.params), device=device)
    unfitted = isinstance(saved, SavedEstimator) and not saved.attributes
    return estimator if unfitted else estimator._restore(saved, device)


def load(path: archive.File, device: str = "cpu", trusted: bool = False) -> Any:
    """Open a model that `save` wrote, in this release or an earlier one.

    Parameters
    ----------
    path : path or binary file object
        The model's file.
    device : "cpu", "cuda" or "auto", default "cpu"
        Where the model is to predict, wherever it was trained.
    trusted : bool, default False
        Built-in learners are plain data, so loading them runs no code. A learner of your own is a
        pickle, which can run any code, and opens only with True.

    Returns
    -------
    estimator
        Of the class that was saved. To tell a type checker which, annotate the variable.

    Raises
    ------
    ValueError
        If the file is damaged, foreign or from a newer release, or needs `trusted`.

    Examples
    --------
    >>> import io
    >>> from sklearn.datasets import load_iris
    >>> from mc3_gpu import MC3RClassifier, load
    >>> X, y = load_iris(return_X_y=True)
    >>> MC3RClassifier(["lda"], max_levels=1).fit(X, y).save(file := io.BytesIO())
    >>> clf: MC3RClassifier = load(io.BytesIO(file.getvalue()))
    >>> clf.predict(X[::50]).tolist()
    [0, 1, 2]
    """
    read = functools.cache(lambda: archive.read(path, trusted))  # a stream can be read only once
    model = run_on_device(
        lambda place: _restore_estimator(read(), place), device, cells=SMALL_TABLE_CELLS
    )
    return model.set_params(device=device)
