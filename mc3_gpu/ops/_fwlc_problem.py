"""FWLC's least-squares problem, and the products with its implicit design matrix A."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels, row_chunks, working_dtype

# Chunks are multiplied in the input's precision and added in float64. The lower bound keeps the
# matrix products efficient, and the upper bound keeps float32 sums accurate.
MIN_CHUNK_ROWS = 256
MAX_CHUNK_ROWS = 16384


@dataclass(frozen=True)
class FwlcProblem:
    """Minimise the sum over s of weight_s |sum_i (v_i . f_s) p_is - onehot(y_s)|^2."""

    proba: Array  # (n, M, l)
    features: Array  # (n, F)
    y: Array  # (n,)
    weight: Array  # (n,)

    @classmethod
    def build(
        cls, proba: Array, features: Array, y: Array, weight: Array | None, true_class_only: bool
    ) -> FwlcProblem:
        """Convert the arguments of `fwlc_solve` to contiguous arrays of one float type."""
        xp = array_namespace(proba)
        dtype = working_dtype(proba, features)
        if true_class_only:
            # The same problem, with the true class as the only class.
            proba, y = proba[xp.arange(len(y)), :, y][:, :, None], xp.zeros_like(y)
        weight = xp.ones(len(y), dtype=dtype) if weight is None else weight
        proba, features, weight = (
            xp.ascontiguousarray(array, dtype=dtype) for array in (proba, features, weight)
        )
        return cls(proba, features, y, weight)

    @property
    def xp(self) -> Any:
        return array_namespace(self.proba)

    @property
    def dtype(self) -> np.dtype:
        return self.proba.dtype

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of the coefficients v: (M learners, F features)."""
        return self.proba.shape[1], self.features.shape[1]

    @property
    def ridge_floor(self) -> float:
        """The least ridge for a Gram matrix scaled to a unit diagonal, whose trace is M F.

        Independent rounding errors of size eps have a spectral norm near 2 eps sqrt(trace).
        """
        return 2 * float(np.finfo(self.dtype).eps) * math.sqrt(math.prod(self.shape))

    def chunks(self, values_per_row: int) -> Iterator[slice]:
        """Yield slices of rows, for work that needs `values_per_row` temporary values per row."""
        row_bytes = values_per_row * self.dtype.itemsize
        at_least = MIN_CHUNK_ROWS if self.xp is np else 1
        for rows in row_chunks(self.xp, len(self.y), row_bytes, at_least):
            for start in range(rows.start, rows.stop, MAX_CHUNK_ROWS):
                yield slice(start, min(start + MAX_CHUNK_ROWS, rows.stop))

    def apply_normal_matrix(self, v: Array, minus_target: bool = False) -> Array:
        """Return A'(A v), or A'(A v - target), in float64 for a stack `v` of shape (R, M, F)."""
        xp = self.xp
        n_stacked, n_learners, n_features = v.shape
        flat = v.reshape(-1, n_features).astype(self.dtype)
        total = xp.zeros(flat.shape)
        n_classes = self.proba.shape[2]
        scratch = 2 * (n_learners + n_classes) + (xp is not np) * n_learners * n_classes
        for rows in self.chunks(n_features + n_stacked * scratch):
            proba, features = self.proba[rows], self.features[rows]
            scores = _matmul_by_row((features @ flat.T).reshape(-1, n_stacked, n_learners), proba)
            if minus_target:
                scores -= self.y[rows, None, None] == xp.arange(n_classes)
            gradient = _matmul_by_row(scores, proba.transpose(0, 2, 1)).reshape(len(features), -1)
            gradient *= self.weight[rows, None]
            total += gradient.T @ features
        return total.reshape(v.shape)

    def compute_right_hand_side(self) -> Array:
        """Return A' target, the right-hand side of the normal equations, as float64 (M, F)."""
        xp = self.xp
        total = xp.zeros(self.shape)
        for rows in self.chunks(sum(self.shape)):
            y = self.y[rows]
            true = self.proba[rows][xp.arange(len(y)), :, y] * self.weight[rows, None]
            total += true.T @ self.features[rows]
        return total

    def gram(self) -> Array:
        """Return A'A as float64 (M F, M F). Block (i, j) is sum_s (p_is . p_js) f_s f_s'."""
        xp = self.xp
        n_learners, n_features = self.shape
        blocks = self._sum_blocks_with_numpy() if xp is np else self._sum_blocks_with_kernel()
        gram = xp.empty((n_learners, n_features, n_learners, n_features))
        start = 0
        for i in range(n_learners):
            strip = blocks[start : start + n_learners - i]
            gram[i, :, i:] = strip.transpose(1, 0, 2)
            gram[i:, :, i] = strip.transpose(0, 2, 1)
            start += len(strip)
        return gram.reshape(n_learners * n_features, -1)

    def _sum_blocks_with_numpy(self) -> np.ndarray:
        """Return the Gram matrix's blocks (P, F, F), for the P pairs of learners i <= j."""
        n_learners, n_features = self.shape
        first, second = np.triu_indices(n_learners)
        blocks = np.zeros((len(first), n_features, n_features))
        for rows in self.chunks(2 * (n_features + n_learners**2)):
            proba, features = self.proba[rows], self.features[rows]
            overlaps = (proba @ proba.transpose(0, 2, 1))[:, first, second].T * self.weight[rows]
            scaled = np.empty_like(features)
            for block, overlap in zip(blocks, overlaps, strict=True):
                if overlap.min() < 0:  # Scores that are not probabilities.
                    block += (features * overlap[:, None]).T @ features
                    continue
                # Overlaps too small to matter would underflow, and subnormals are slow.
                overlap[overlap < 1e-20 * overlap.max()] = 0
                # NumPy multiplies a matrix by its own transpose at half the cost.
                np.multiply(features, np.sqrt(overlap)[:, None], out=scaled)
                block += scaled.T @ scaled
        return blocks

    def _sum_blocks_with_kernel(self) -> Array:
        """Return the Gram matrix's blocks (P, F, F) on the GPU, by one product for each chunk."""
        xp = self.xp
        n_learners, n_features = self.shape
        n_pairs = n_learners * (n_learners + 1) // 2
        total = xp.zeros((n_pairs * n_features, n_features))
        for rows in self.chunks(n_pairs * n_features):
            features = self.features[rows]
            total += _expand_features(self.proba[rows], features, self.weight[rows]).T @ features
        return total.reshape(n_pairs, n_features, n_features)


def make_no_solution_error() -> ValueError:
    """Return the error for normal equations that have no finite solution."""
    return ValueError(
        "FWLC's normal equations have no finite solution. Check the probabilities and features "
        "for NaN, infinities or huge values, and standardise the features."
    )


def _matmul_by_row(first: Array, second: Array) -> Array:
    """Return `first @ second` for stacks of tiny matrices, on which cuBLAS would be slow."""
    if array_namespace(first) is np:
        return first @ second
    return (first[:, :, :, None] * second[:, None]).sum(axis=2)


def _expand_features(proba: Array, features: Array, weight: Array) -> Array:
    """Return weight_s (p_is . p_js) f_s for all P pairs i <= j, as (n, P F), on the GPU."""
    n_rows, n_learners, n_classes = proba.shape
    n_pairs = n_learners * (n_learners + 1) // 2
    out = array_namespace(proba).empty((n_rows, n_pairs * features.shape[1]), dtype=proba.dtype)
    kernels.launch(
        "fwlc_expand",
        kernels.typed_name("fwlc_expand", out.dtype),
        -(-n_rows * n_pairs // kernels.THREADS),
        proba,
        features,
        weight,
        out,
        np.int64(n_rows),
        *map(np.int32, (n_learners, n_classes, features.shape[1])),
    )
    return out
