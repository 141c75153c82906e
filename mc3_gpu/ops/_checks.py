"""Input validation for the public operations."""

from __future__ import annotations

from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, is_device_array

# Labels that span no more than this are used as they are, unused values included.
DENSE_LABEL_SPAN = 32


def check_same_device(**arrays: Any) -> None:
    on_gpu = [name for name, array in arrays.items() if is_device_array(array)]
    on_host = [name for name in arrays if name not in on_gpu]
    if on_gpu and on_host:
        raise TypeError(
            f"The inputs are on different devices: {', '.join(on_gpu)} on the GPU, "
            f"{', '.join(on_host)} on the host. Move them together with cupy.asarray or .get()."
        )


def check_real(value: Any, name: str, axes: tuple[str, ...]) -> Array:
    """`value` as a finite array with the given axes. Only the rows may be empty."""
    array = _check_shape(value, name, axes)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}. Convert it to float.")
    xp = array_namespace(array)
    if array.size and not bool(xp.isfinite(array.min()) & xp.isfinite(array.max())):
        raise ValueError(f"{name} contains NaN or infinity. Drop or fill those values.")
    return array


def check_integer(value: Any, name: str, axes: tuple[str, ...]) -> Array:
    array = _check_shape(value, name, axes)
    if len(array) == 0:
        raise ValueError(f"{name} has no rows. Pass at least one.")
    if array.dtype.kind not in "biu":
        raise TypeError(
            f"{name} must hold integers, not {array.dtype}. Encode the labels first, for "
            "example with numpy.unique(..., return_inverse=True)."
        )
    return array.astype(np.int32) if array.dtype.kind == "b" else array


def check_fwlc_inputs(proba: Any, features: Any) -> tuple[Array, Array]:
    proba = check_real(proba, "proba", ("rows", "learners", "classes"))
    features = check_real(features, "features", ("rows", "features"))
    check_row_count(features, "features", proba)
    return proba, features


def check_row_count(array: Array, name: str, proba: Array) -> None:
    if len(array) != len(proba):
        raise ValueError(
            f"{name} has {len(array)} rows but proba has {len(proba)}. Pass the same rows in both."
        )


def encode_labels(value: Any) -> tuple[Array, int]:
    """Any integer labels (n, M) as int32 codes that all columns share, and the codes' count."""
    labels = check_integer(value, "labels", ("rows", "learners"))
    xp = array_namespace(labels)
    lowest = labels.min()
    span = int(labels.max()) - int(lowest) + 1
    if span <= DENSE_LABEL_SPAN:
        return (labels - lowest).astype(np.int32, copy=False), span
    if span <= min(labels.size, np.iinfo(labels.dtype).max):
        # A look-up table is several times faster than the sort behind `unique`.
        shifted = labels - lowest
        present = xp.zeros(span, dtype=np.int32)
        present[shifted] = 1
        codes = xp.cumsum(present, dtype=np.int32) - 1
        return codes[shifted], int(codes[-1]) + 1
    values, codes = xp.unique(labels.ravel(), return_inverse=True)
    return codes.reshape(labels.shape).astype(np.int32), len(values)


def _check_shape(value: Any, name: str, axes: tuple[str, ...]) -> Array:
    array = value if is_device_array(value) else np.asarray(value)
    if array.ndim != len(axes):
        raise ValueError(
            f"{name} must have the shape ({', '.join(axes)}), but has {array.shape}. Reshape it."
        )
    for axis, size in zip(axes, array.shape, strict=True):
        if size == 0 and axis != "rows":
            raise ValueError(
                f"{name} has no {axis}: its shape is {array.shape}. Pass at least one."
            )
    return array
