"""What each kernel computes, as one would write it directly in NumPy or CuPy."""

import itertools

from mc3_gpu._device import Array, array_namespace


def meta_features(proba: Array) -> Array:
    xp = array_namespace(proba)
    scaled = proba * proba.max(axis=2, keepdims=True)
    return xp.concatenate([proba, scaled, _entropy_bits(proba)[..., None]], axis=2).reshape(
        len(proba), -1
    )


def contingency(labels: Array, n_classes: int) -> Array:
    xp = array_namespace(labels)
    counts = [
        xp.bincount(first * n_classes + second, minlength=n_classes**2)
        for first, second in itertools.combinations(xp.ascontiguousarray(labels.T), 2)
    ]
    return xp.stack(counts).reshape(-1, n_classes, n_classes)


def nmi(labels: Array, n_classes: int) -> Array:
    xp = array_namespace(labels)
    joint = contingency(labels, n_classes) / len(labels)
    marginals = _entropy_bits(joint.sum(axis=1)) + _entropy_bits(joint.sum(axis=2))
    first, second = xp.triu_indices(labels.shape[1], 1)
    scores = xp.eye(labels.shape[1])
    scores[first, second] = scores[second, first] = (
        2 - 2 * _entropy_bits(joint).sum(axis=1) / marginals
    )
    return scores


def fwlc_scores(proba: Array, features: Array, v: Array) -> Array:
    return ((features @ v.T)[:, :, None] * proba).sum(axis=1)


def fwlc_gram(proba: Array, features: Array, y: Array) -> Array:
    xp = array_namespace(proba)
    n_learners, width = proba.shape[1], features.shape[1]
    gram = xp.empty((n_learners, width, n_learners, width))
    for i, j in itertools.combinations_with_replacement(range(n_learners), 2):
        overlap = (proba[:, i] * proba[:, j]).sum(axis=1, keepdims=True)
        gram[i, :, j] = gram[j, :, i] = (features * overlap).T @ features
    return gram.reshape(n_learners * width, -1)


def _entropy_bits(proba: Array) -> Array:
    xp = array_namespace(proba)
    return -(proba * xp.log2(xp.maximum(proba, 1e-30))).sum(axis=-1)
