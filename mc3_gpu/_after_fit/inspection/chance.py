"""Whether a difference between new rows and training rows is large, and more than chance."""

from __future__ import annotations

import math
from typing import TypeAlias

import numpy as np
from scipy import special

Amount: TypeAlias = np.ndarray | float

# A move is large if it takes this share of the rows.
LARGE = 0.25
CHANCE = 1e-7
# A bound on the chance that any of a table's histograms seems to have moved.
FALSE_ALARMS = 0.01
# A move among some of a column's rows counts only if it takes this share of all.
LEAST_SHARE = 0.01


def risen(
    count: Amount, total: Amount, usual: Amount, usual_total: Amount, by: float
) -> np.ndarray:
    """Whether `count` of `total` is `by` more than the share `usual` of `usual_total` rows.

    A share that has no room for such a rise need only go most of the way to 1.
    """
    count, total = np.asarray(count, np.int64), np.asarray(total, np.int64)
    large = (count > 0) & (count >= (usual + by * np.minimum(1, 2 * (1 - usual))) * total)
    if not large.any():
        return large
    # Pooling allows for the chance in training's own share.
    pooled = np.minimum((count + usual * usual_total) / np.maximum(total + usual_total, 1), 1)
    now = special.bdtrc(count - 1, total, pooled)
    then = special.bdtr(np.round(usual * usual_total), np.round(usual_total).astype(int), pooled)
    return large & (now * then < CHANCE)


def distance(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    """The total variation between histograms, which lie along the last axis."""
    return np.abs(_shares(new) - _shares(old)).sum(axis=-1) / 2


def moved(new: np.ndarray, old: np.ndarray, n_tests: int) -> np.ndarray:
    """For each pair of histograms (lines, bins), whose last bin is of gaps.

    Gaps, or one dominant value, would hide a move of the others, so those are compared alone too.
    """
    filled = np.arange(old.shape[1]) < old.shape[1] - 1
    minor = filled & (old <= old[:, :-1].sum(axis=1, keepdims=True) / 2)
    found = np.zeros(len(old), bool)
    for bins in (True, filled, minor):
        now, then = new * bins, old * bins
        size, noise = distance(now, then), _noise(now, then)
        pooled = _shares(now + then)
        expected = np.sqrt(pooled * (1 - pooled) / (2 * math.pi)).sum(axis=1) * noise
        clear = size - expected >= np.maximum(_margin(n_tests) * noise, LARGE / 2)
        found |= clear & (size >= LARGE) & (size * now.sum(1) >= LEAST_SHARE * new.sum(1))
    return found


def moved_down(new: np.ndarray, old: np.ndarray, n_tests: int) -> np.ndarray:
    """The same for a move towards the first bins, among rows that are filled and in range."""
    now, then = new[:, :-2], old[:, :-2]
    size = (_shares(now) - _shares(then)).cumsum(axis=1).max(axis=1, initial=0)
    return size >= np.maximum(_margin(n_tests) * _noise(now, then), LARGE)


def _shares(counts: np.ndarray) -> np.ndarray:
    return counts / np.maximum(counts.sum(axis=-1, keepdims=True), 1e-9)


def _noise(new: np.ndarray, old: np.ndarray) -> np.ndarray:
    return np.sqrt(1 / np.maximum(new.sum(axis=1), 1e-9) + 1 / np.maximum(old.sum(axis=1), 1e-9))


def _margin(n_tests: int) -> float:
    """In units of the noise, by McDiarmid's inequality. Each line is tested three times."""
    return math.sqrt(math.log(3 * max(1, n_tests) / FALSE_ALARMS) / 2)
