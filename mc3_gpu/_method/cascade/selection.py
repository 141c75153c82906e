"""Which learners pass their meta-features on."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from mc3_gpu._device import Array, array_namespace
from mc3_gpu._method.crossfit.blending import LEAST_SHARE
from mc3_gpu._target.metrics import EvaluationSet
from mc3_gpu.ops._contingency import mean_over_pairs

# With fewer voices than this, the table outweighs the meta-features and consensus falls.
ALWAYS_USEFUL = 3

Diversity = Callable[[list[int]], float]


def nmi_diversity(nmi: np.ndarray) -> Diversity:
    return lambda subset: 1 - mean_over_pairs(nmi[np.ix_(subset, subset)])


def entropy_diversity(labels: Array, truth: EvaluationSet) -> Diversity:
    xp = array_namespace(labels)
    right = xp.ascontiguousarray((labels == truth.y[:, None]).T).astype(np.int16)

    def diversity(subset: list[int]) -> float:
        m = len(subset)
        count = sum(right[i] for i in subset)
        return truth.mean(xp.minimum(count, m - count)) / (m - math.ceil(m / 2))

    return diversity


def greedy(quality: list[float], diversity: Diversity, alpha: float) -> list[int]:
    """From the best learner on, add whichever most raises the paper's objective J."""

    def objective(subset: list[int]) -> float:
        return alpha * float(np.mean([quality[i] for i in subset])) + (1 - alpha) * diversity(
            subset
        )

    chosen = [int(np.argmax(quality))]
    value = alpha * quality[chosen[0]]
    while len(chosen) < len(quality):
        options = {i: objective([*chosen, i]) for i in range(len(quality)) if i not in chosen}
        best = max(options, key=options.__getitem__)
        if options[best] <= value:
            break
        chosen.append(best)
        value = options[best]
    return sorted(chosen)


def useful(pool_weights: list[float], losses: list[float]) -> list[int]:
    """The best few learners, and any other with a noticeable share of the pool."""
    least, best = (
        LEAST_SHARE * sum(pool_weights),
        np.argsort(losses, kind="stable")[:ALWAYS_USEFUL],
    )
    return [i for i, weight in enumerate(pool_weights) if weight > least or i in best]
