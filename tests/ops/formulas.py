"""Direct float64 formulas to test against, and inputs for them."""

import numpy as np
import scipy.special
import scipy.stats

from mc3_gpu._device import to_host


def on_host(result, xp):
    """Check that `result` is an array of `xp`, and return it as a NumPy array."""
    assert isinstance(result, xp.ndarray)
    return to_host(result)


def learner_outputs(n_rows, n_learners, n_classes, dtype=np.float64, seed=0):
    """Probabilities of learners that are correlated and often right, and the true classes."""
    rng = np.random.default_rng(seed)
    y = rng.integers(n_classes, size=n_rows)
    common = rng.normal(size=(n_rows, 1, n_classes)) + 1.5 * np.eye(n_classes)[y][:, None]
    logits = common + rng.normal(size=(n_rows, n_learners, n_classes))
    return scipy.special.softmax(2 * logits, axis=2).astype(dtype), y


def meta_features(proba):
    proba = proba.astype(np.float64)
    columns = []
    for p in proba.transpose(1, 0, 2):
        entropy = scipy.stats.entropy(p, base=2, axis=1)
        columns += [p, p * p.max(axis=1, keepdims=True), entropy[:, None]]
    return np.hstack(columns)


def design_matrix(proba, features):
    """(n, l, M F): what multiplies each entry of v in each score."""
    design = np.einsum("sik,sa->skia", proba.astype(np.float64), features.astype(np.float64))
    return design.reshape(*design.shape[:2], -1)


def ridge_regression(design, target, ridge):
    """By SVD of the augmented system, so that it shares nothing with the normal equations."""
    size = design.shape[-1]
    matrix = np.vstack([design.reshape(-1, size), np.sqrt(ridge) * np.eye(size)])
    return np.linalg.lstsq(matrix, np.append(target, np.zeros(size)), rcond=None)[0]
