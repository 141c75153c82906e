"""The public functions of `mc3_gpu.ops`, and the validation of their input."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mc3_gpu._device import Array, array_namespace, is_device_array, to_host
from mc3_gpu.ops._contingency import mean_over_pairs, pair_scores
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve
from mc3_gpu.ops._meta import compute_meta_features
from mc3_gpu.ops._selfcheck import require_kernels

CONSENSUS_KINDS = ("nmi", "binary")


# Labels that span no more than this are used as they are, unused values included.
DENSE_LABEL_SPAN = 32


def meta_features(proba: Array) -> NDArray[np.floating[Any]]:
    """Compute the meta-features that one level of learners passes to the next.

    Parameters
    ----------
    proba : array of shape (n, M, l)
        The probabilities that M learners give to l classes, for n rows.

    Returns
    -------
    array of shape (n, M * (2 * l + 1))
        For each learner in turn: p, `p * max(p)`, and the entropy of p in bits.

    Examples
    --------
    >>> import numpy as np
    >>> from mc3_gpu import ops
    >>> ops.meta_features(np.array([[[0.5, 0.5]]])).round(2).tolist()
    [[0.5, 0.5, 0.25, 0.25, 1.0]]
    """
    proba = check_real(proba, "proba", ("rows", "learners", "classes"))
    if proba.size and not bool((proba.min() >= -1e-3) & (proba.max() <= 1 + 1e-3)):
        raise ValueError(
            "proba has values outside [0, 1]. Pass probabilities, such as predict_proba's."
        )
    _self_test_if_on_gpu(proba, "meta_features")
    return compute_meta_features(proba)


def pairwise_nmi(labels: Array) -> NDArray[np.floating[Any]]:
    """Compute the normalised mutual information (NMI) between all pairs of labellings.

    Parameters
    ----------
    labels : integer array of shape (n, M)
        One labelling a column, with any integer values.

    Returns
    -------
    float64 array of shape (M, M)
        Mutual information over the mean of the two entropies; 1 for two constant labellings.

    Examples
    --------
    >>> import numpy as np
    >>> from mc3_gpu import ops
    >>> labels = np.array([[0, 7, 0], [0, 7, 1], [1, 3, 0], [1, 3, 1]])
    >>> ops.pairwise_nmi(labels)[0].round(2).tolist()
    [1.0, 1.0, 0.0]
    """
    _self_test_if_on_gpu(labels, "contingency", "pair_scores")
    return pair_scores(*encode_labels(labels))[0]


def consensus(labels: Array, kind: str = "nmi") -> float:
    """Compute the mean pairwise agreement of M labellings, from 0 to 1. It is 1 if M is 1.

    Parameters
    ----------
    labels : integer array of shape (n, M)
        One labelling a column, with any integer values.
    kind : "nmi" or "binary", default "nmi"
        A pair's score: its NMI, or the fraction of rows on which its labels are equal.

    Returns
    -------
    float

    Examples
    --------
    >>> import numpy as np
    >>> from mc3_gpu import ops
    >>> ops.consensus(np.array([[0, 0], [0, 1], [1, 1], [1, 1]]), kind="binary")
    0.75
    """
    if not isinstance(kind, str) or kind not in CONSENSUS_KINDS:
        raise ValueError(f"kind={kind!r} is unknown. Use one of {CONSENSUS_KINDS}.")
    _self_test_if_on_gpu(labels, "contingency", "pair_scores")
    nmi, agreement = pair_scores(*encode_labels(labels))
    return mean_over_pairs(to_host(nmi if kind == "nmi" else agreement))


def fwlc_fit(
    proba: Array, features: Array, y: Array, ridge: float = 1.0
) -> NDArray[np.floating[Any]]:
    """Fit a feature-weighted linear combination of M learners.

    Minimises `sum_s sum_k (sum_i (v_i . f_s) p_isk - [y_s = k])^2 + ridge * |v|^2`, over rows s,
    classes k and learners i.

    Parameters
    ----------
    proba : array of shape (n, M, l)
        The learners' probabilities, ideally out of fold.
    features : array of shape (n, F)
        What a learner's weight may depend on. Include a constant column for a fixed weight.
    y : integer array of shape (n,)
        The true classes, as positions 0..l-1 on the last axis of `proba`.
    ridge : float, default 1.0
        At least 0. A ridge below the rounding error of the input's precision is raised to it.

    Returns
    -------
    array of shape (M, F)
        v, the weight of each feature for each learner.

    Examples
    --------
    >>> import numpy as np
    >>> from mc3_gpu import ops
    >>> proba = np.array([[[1.0, 0.0], [0.5, 0.5]], [[0.0, 1.0], [0.5, 0.5]]])
    >>> v = ops.fwlc_fit(proba, np.ones((2, 1)), np.array([0, 1]), ridge=0.001)
    >>> v.round(1).tolist()  # the first learner is right, and the second knows nothing
    [[1.0], [0.0]]
    """
    if not isinstance(ridge, numbers.Real) or not 0 <= float(ridge) < math.inf:
        raise ValueError(f"ridge={ridge!r} is not allowed. Pass a finite number, at least 0.")
    check_same_device(proba=proba, features=features, y=y)
    proba, features = check_fwlc_inputs(proba, features)
    y = check_integer(y, "y", ("rows",))
    check_row_count(y, "y", proba)
    lowest, highest, n_classes = int(y.min()), int(y.max()), proba.shape[2]
    if lowest < 0 or highest >= n_classes:
        raise ValueError(
            f"y runs from {lowest} to {highest}, but proba has {n_classes} classes. Pass each "
            f"class's position on proba's last axis, 0 to {n_classes - 1}."
        )
    _self_test_if_on_gpu(proba, "fwlc")
    return fwlc_solve(proba, features, y.astype(np.int64, copy=False), [float(ridge)])[0]


def fwlc_predict(proba: Array, features: Array, v: Array) -> NDArray[np.floating[Any]]:
    """Compute the raw scores `sum_i (v_i . f_s) p_isk`, which need not be positive or sum to 1.

    Parameters
    ----------
    proba : array of shape (n, M, l)
        The probabilities of the learners that `v` was fitted on.
    features : array of shape (n, F)
        The same features, for these rows.
    v : array of shape (M, F)
        The result of `fwlc_fit`.

    Returns
    -------
    array of shape (n, l)

    Examples
    --------
    >>> import numpy as np
    >>> from mc3_gpu import ops
    >>> proba = np.array([[[1.0, 0.0], [0.5, 0.5]]])
    >>> ops.fwlc_predict(proba, np.ones((1, 1)), np.array([[0.5], [0.5]])).tolist()
    [[0.75, 0.25]]
    """
    check_same_device(proba=proba, features=features, v=v)
    proba, features = check_fwlc_inputs(proba, features)
    v = check_real(v, "v", ("learners", "features"))
    expected = (proba.shape[1], features.shape[1])
    if v.shape != expected:
        raise ValueError(
            f"v has the shape {v.shape}, but proba and features call for {expected}. Pass the "
            "learners and features that v was fitted on."
        )
    _self_test_if_on_gpu(proba, "fwlc_scores")
    return fwlc_scores(proba, features, v)


def _self_test_if_on_gpu(array: Array, *kernels: str) -> None:
    """If `array` is on a GPU, raise `GpuFault` unless these kernels pass their self-test."""
    if is_device_array(array):
        require_kernels(kernels)


def check_same_device(**arrays: Any) -> None:
    """Raise TypeError if some of the named arrays are on the GPU and others on the host."""
    on_gpu = [name for name, array in arrays.items() if is_device_array(array)]
    on_host = [name for name in arrays if name not in on_gpu]
    if on_gpu and on_host:
        raise TypeError(
            f"The inputs are on different devices: {', '.join(on_gpu)} on the GPU, "
            f"{', '.join(on_host)} on the host. Move them together with cupy.asarray or .get()."
        )


def check_real(value: Any, name: str, axes: tuple[str, ...]) -> Array:
    """Return `value` as a finite real array with the named `axes`, or raise an error on `name`."""
    array = _check_shape(value, name, axes)
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}. Convert it to float.")
    xp = array_namespace(array)
    if array.size and not bool(xp.isfinite(array.min()) & xp.isfinite(array.max())):
        raise ValueError(f"{name} contains NaN or infinity. Drop or fill those values.")
    return array


def check_integer(value: Any, name: str, axes: tuple[str, ...]) -> Array:
    """Return `value` as a non-empty integer array with the named `axes`, or raise."""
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
    """Return finite `proba` (n, M, l) and `features` (n, F) as arrays, or raise."""
    proba = check_real(proba, "proba", ("rows", "learners", "classes"))
    features = check_real(features, "features", ("rows", "features"))
    check_row_count(features, "features", proba)
    return proba, features


def check_row_count(array: Array, name: str, proba: Array) -> None:
    """Raise ValueError unless `array`, which the message calls `name`, has the rows of `proba`."""
    if len(array) != len(proba):
        raise ValueError(
            f"{name} has {len(array)} rows but proba has {len(proba)}. Pass the same rows in both."
        )


def encode_labels(value: Any) -> tuple[Array, int]:
    """Encode integer labels (n, M) as int32 codes common to all columns; also count the codes."""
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
    """Return `value` as an array with the named `axes`, or raise. Only "rows" may be empty."""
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
