"""Meta-features: each learner's p, p * max p and entropy."""

from __future__ import annotations

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels, row_chunks, working_dtype

# Small enough for eight blocks to share a multiprocessor on recent GPUs.
TILE_BYTES = 20 << 10


def compute_meta_features(proba: Array) -> Array:
    """Return p, p * max(p) and entropy for each learner: (n, M, l) becomes (n, M(2l+1))."""
    xp = array_namespace(proba)
    n_rows, n_learners, n_classes = proba.shape
    width = 2 * n_classes + 1
    vectors = xp.ascontiguousarray(proba, dtype=working_dtype(proba)).reshape(-1, n_classes)
    out = xp.empty((len(vectors), width), dtype=vectors.dtype)
    if xp is np or width * out.itemsize > kernels.SHARED_BYTES:
        _fill_with_array_operations(vectors, out)
    else:
        _fill_with_kernel(vectors, out)
    return out.reshape(n_rows, n_learners * width)


def _fill_with_array_operations(vectors: Array, out: Array) -> None:
    """Write the meta-features of probability `vectors` (m, l) to `out` (m, 2l+1)."""
    xp = array_namespace(vectors)
    n_classes = vectors.shape[1]
    tiny = np.finfo(vectors.dtype).tiny
    for rows in row_chunks(xp, len(vectors), 32 * n_classes * out.itemsize):
        # Classes go first, because NumPy is slow to reduce along a short last axis.
        block = xp.empty((out.shape[1], rows.stop - rows.start), dtype=out.dtype)
        p, scratch, entropy = block[:n_classes], block[n_classes:-1], block[-1]
        p[...] = vectors[rows].T
        xp.log2(xp.maximum(p, tiny, out=scratch), out=scratch)
        scratch *= p
        xp.subtract(0, scratch.sum(axis=0), out=entropy)
        xp.multiply(p, p.max(axis=0), out=scratch)
        out[rows] = block.T


def _fill_with_kernel(vectors: Array, out: Array) -> None:
    """Write the meta-features of probability `vectors` (m, l) to `out` (m, 2l+1), on the GPU."""
    n_vectors, n_classes = vectors.shape
    vector_bytes = out.shape[1] * out.itemsize
    tile = max(1, TILE_BYTES // vector_bytes)
    if tile > 32:
        tile -= tile % 32  # Every tile then starts on a cache line.
    # As many lanes work on one vector as it takes to keep the whole block busy.
    lanes = 1
    while lanes < 32 and 2 * lanes * tile <= kernels.THREADS:
        lanes *= 2
    kernels.launch(
        "meta_features",
        kernels.typed_name("meta_features", out.dtype),
        -(-n_vectors // tile),
        vectors,
        out,
        np.int64(n_vectors),
        *map(np.int32, (n_classes, tile, lanes)),
        shared=tile * vector_bytes,
    )
