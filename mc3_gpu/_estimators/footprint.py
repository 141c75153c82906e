"""A fit's peak memory, estimated before it starts."""

from __future__ import annotations

from numbers import Integral
from typing import Any

import numpy as np

from mc3_gpu._device import free_bytes
from mc3_gpu._method.cascade.plan import Plan
from mc3_gpu._tables.features.features import Shape
from mc3_gpu._tables.features.scaling import MAX_INDICATORS

GIB = 2**30


def estimate_bytes(shape: Shape, categories: tuple[int, ...], plan: Plan) -> int:
    """Scratch space is left out, since chunks shrink to fit what remains."""
    raw, n_classes = shape.n_columns, shape.n_classes
    cut = len(categories) - raw  # the vectors' numbers, less their components
    scaled = sum(min(count, MAX_INDICATORS) or 1 for count in categories)
    scaled += shape.n_vector_values - cut
    first, upper = plan.candidates(1), len(plan.candidates(2))
    per_row = shape.n_vector_values + raw + scaled + 16  # and labels, weights, folds
    # Out-of-fold probabilities of every level, and one more level's worth while it is tuned.
    per_row += (2 * len(first) + (plan.max_levels - 1) * upper) * n_classes
    # One level's own copy of both views with the meta-features, or a fold's with derived columns.
    if plan.max_levels > 1 or "derived" in plan.reads:
        per_row += raw + 2 * scaled
    if plan.max_levels > 1:
        per_row += 4 * upper * (2 * n_classes + 1)
    working = max(
        c.learner.count_working_values(shape, scaled, len(c.grid), _n_folds(plan)) for c in first
    )
    return 4 * (shape.n_rows * per_row + working)


def _n_folds(plan: Plan) -> int:
    """A splitter's number is not known yet."""
    return int(plan.cv) if isinstance(plan.cv, Integral) else 2


def check_fits(shape: Shape, categories: tuple[int, ...], plan: Plan, xp: Any) -> None:
    needed, free = estimate_bytes(shape, categories, plan), free_bytes(xp)
    for candidate in plan.candidates(1) if xp is np else []:
        needed += candidate.learner.estimate_host_bytes(shape, candidate.grid[0], _n_folds(plan))
    if needed > free:
        place, other = ("host", "") if xp is np else ("GPU", ' or device="cpu"')
        raise MemoryError(
            f"This fit needs about {needed / GIB:.3g} GiB of {place} memory, and "
            f"{free / GIB:.3g} GiB is free. Use fewer rows, columns, classes or learners, or "
            f"MC3RClassifier(max_levels=1){other}."
        )
