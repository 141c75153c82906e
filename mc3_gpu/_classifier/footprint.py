"""A fit's peak memory, estimated before it starts."""

from __future__ import annotations

from typing import Any

import numpy as np

from mc3_gpu._cascade.settings import Settings
from mc3_gpu._device import free_bytes
from mc3_gpu._views.scaling import MAX_INDICATORS

GIB = 2**30
# Mostly the network's first layer, for each fold, with its gradient and averages.
MODEL_VALUES_PER_COLUMN = 6000


def estimate_bytes(
    n_rows: int, categories: tuple[int, ...], n_classes: int, settings: Settings
) -> int:
    """Scratch space is left out, since chunks shrink to fit what remains."""
    raw = len(categories)
    scaled = sum(min(count, MAX_INDICATORS) or 1 for count in categories)
    learners = len(settings.entries)
    per_row = raw + scaled + 16  # and labels, weights, folds
    # Out-of-fold probabilities of every level, and one more level's worth while it is tuned.
    per_row += (settings.max_levels + 1) * learners * n_classes
    if settings.max_levels > 1:
        # The meta-features, both views that hold them, and one fold's copy.
        per_row += 4 * learners * (2 * n_classes + 1) + raw + 2 * scaled
    return 4 * (n_rows * per_row + scaled * MODEL_VALUES_PER_COLUMN)


def check_fits(
    n_rows: int, categories: tuple[int, ...], n_classes: int, settings: Settings, xp: Any
) -> None:
    needed, free = estimate_bytes(n_rows, categories, n_classes, settings), free_bytes(xp)
    if needed > free:
        place, other = ("host", "") if xp is np else ("GPU", ' or device="cpu"')
        raise MemoryError(
            f"This fit needs about {needed / GIB:.3g} GiB of {place} memory, and "
            f"{free / GIB:.3g} GiB is free. Use fewer rows, columns, classes or learners, or "
            f"MC3RClassifier(max_levels=1){other}."
        )
