"""The public operations: validation, then the private function that does the work."""

from __future__ import annotations

import math
import numbers
from typing import Any

import numpy as np
from numpy.typing import NDArray

from mc3_gpu._device import Array, is_device_array, to_host
from mc3_gpu.ops import _checks
from mc3_gpu.ops._contingency import mean_over_pairs, pair_scores
from mc3_gpu.ops._fwlc import fwlc_scores, fwlc_solve
from mc3_gpu.ops._meta import compute_meta_features
from mc3_gpu.ops._selfcheck import require_kernels

CONSENSUS_KINDS = ("nmi", "binary")


def meta_features(proba: Array) -> NDArray[np.floating[Any]]:
    """The features that one level of learners hands to the next.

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
    proba = _checks.check_real(proba, "proba", ("rows", "learners", "classes"))
    if proba.size and not bool((proba.min() >= -1e-3) & (proba.max() <= 1 + 1e-3)):
        raise ValueError(
            "proba has values outside [0, 1]. Pass probabilities, such as predict_proba's."
        )
    _require(proba, "meta_features")
    return compute_meta_features(proba)


def pairwise_nmi(labels: Array) -> NDArray[np.floating[Any]]:
    """Normalised mutual information between all pairs of labellings.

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
    _require(labels, "contingency", "pair_scores")
    return pair_scores(*_checks.encode_labels(labels))[0]


def consensus(labels: Array, kind: str = "nmi") -> float:
    """How far M labellings agree, from 0 to 1: a mean over all pairs, and 1 if M is 1.

    Parameters
    ----------
    labels : integer array of shape (n, M)
        One labelling a column, with any integer values.
    kind : "nmi" or "binary", default "nmi"
        A pair's score: its NMI, or the share of rows on which its labels are equal.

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
    _require(labels, "contingency", "pair_scores")
    nmi, agreement = pair_scores(*_checks.encode_labels(labels))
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
    _checks.check_same_device(proba=proba, features=features, y=y)
    proba, features = _checks.check_fwlc_inputs(proba, features)
    y = _checks.check_integer(y, "y", ("rows",))
    _checks.check_row_count(y, "y", proba)
    lowest, highest, n_classes = int(y.min()), int(y.max()), proba.shape[2]
    if lowest < 0 or highest >= n_classes:
        raise ValueError(
            f"y runs from {lowest} to {highest}, but proba has {n_classes} classes. Pass each "
            f"class's position on proba's last axis, 0 to {n_classes - 1}."
        )
    _require(proba, "fwlc")
    return fwlc_solve(proba, features, y.astype(np.int64, copy=False), [float(ridge)])[0]


def fwlc_predict(proba: Array, features: Array, v: Array) -> NDArray[np.floating[Any]]:
    """The raw scores `sum_i (v_i . f_s) p_isk`, which need not be positive or sum to 1.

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
    _checks.check_same_device(proba=proba, features=features, v=v)
    proba, features = _checks.check_fwlc_inputs(proba, features)
    v = _checks.check_real(v, "v", ("learners", "features"))
    expected = (proba.shape[1], features.shape[1])
    if v.shape != expected:
        raise ValueError(
            f"v has the shape {v.shape}, but proba and features call for {expected}. Pass the "
            "learners and features that v was fitted on."
        )
    _require(proba, "fwlc_scores")
    return fwlc_scores(proba, features, v)


def _require(array: Array, *kernels: str) -> None:
    if is_device_array(array):
        require_kernels(kernels)
