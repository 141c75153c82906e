"""Softmax. CuPy's own reductions would give a whole block of threads to each short row."""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels, working_dtype

# This floor keeps denormal numbers, which are slow on a CPU, out of later products.
MIN_LOGIT = -40.0
CLASSES_PER_LANE = 4


def softmax(logits: Array, axis: int = -1) -> Array:
    """Return the softmax of `logits` along `axis`, as a new array on the same device."""
    xp = array_namespace(logits)
    if xp is np:
        out = np.exp(np.maximum(logits - logits.max(axis=axis, keepdims=True), MIN_LOGIT))
        out /= out.sum(axis=axis, keepdims=True)
        return out
    rows = xp.ascontiguousarray(logits.swapaxes(axis, -1), working_dtype(logits))
    out, n_classes = xp.empty_like(rows), rows.shape[-1]
    n_rows = rows.size // n_classes
    lanes = min(32, 1 << ((n_classes - 1) // CLASSES_PER_LANE).bit_length())
    kernels.launch(
        "softmax",
        kernels.typed_name("softmax", out.dtype),
        kernels.blocks_for(n_rows * lanes),
        rows,
        out,
        np.int64(n_rows),
        np.int32(n_classes),
        np.int32(lanes),
        out.dtype.type(MIN_LOGIT),
    )
    return out.swapaxes(axis, -1)
