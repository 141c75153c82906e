"""Grows regression trees on binned rows from integer gradients: one for each fold and output.

On CuPy arrays, the kernels of `trees.cu` grow all the trees together, level by level. On NumPy
arrays, a plain best-first search grows the same trees one by one, as the kernels' reference.
"""

from __future__ import annotations

import heapq
from dataclasses import dataclass
from typing import Any

import numpy as np

from mc3_gpu._device import Array, array_namespace, kernels, row_chunks, to_device, to_host

MAX_LEAVES, MAX_BINS, MAX_COLUMNS, MAX_DEPTH = 255, 256, 1 << 15, 30
"""The kernels keep a node's slot and a row's bin in one byte each."""
FINISHED = 255
"""The slot of a row that takes no part in a tree, or no further part."""
SPLIT = np.dtype(
    [
        *(("column", "i4"), ("low", "i2"), ("high", "i2"), ("gain", "f4"), ("lighter", "i4")),
        *(("child", "i4", 2), ("value", "f4", 2)),
    ]
)
"""A row goes to child 0 if its bin lies from `low` to `high`. A child of 0 is a leaf, with its
`value`. A tree lists its splits in the order of growth, and is filled up with zeros."""
SPLIT_WORDS = SPLIT.itemsize // 4

# These follow trees.cu.
MAX_SLOTS, COLUMN_GROUP, WARP = 254, 4, 32
LEVEL_WORDS = 2 + 3 * MAX_SLOTS
TILE_ROWS = (2048, 65_536)
HISTOGRAM_CELLS = 4096  # 32 KiB, so that a multiprocessor of a T4 holds two blocks
HISTOGRAM_BLOCKS = 4  # for each multiprocessor: two whole waves on a T4, and one on an H100


@dataclass(frozen=True)
class TreeSettings:
    """What limits a tree. Penalties and bounds are in the units of the integer gradients."""

    max_leaves: int
    max_depth: int
    tree_columns: int
    split_columns: int
    random_thresholds: bool
    l1: float
    l2: float
    min_hessian: float
    min_rows: float
    max_value: float
    rate: float
    """A leaf's value is minus this, times its gradient over its hessian."""


def mix(x: Any) -> np.ndarray:
    """Hash integers to uint32, exactly as the kernels do."""
    x = np.array(np.asarray(x, np.int64) & 0xFFFFFFFF, np.uint32, ndmin=1)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def count_histogram_bins(kinds: np.ndarray) -> int:
    """Return the length of a histogram. A column may have one bin beyond those that can split."""
    return min(MAX_BINS, -(-int(kinds[:, 0].max() + 1) // WARP) * WARP)


def download_splits(trees: Array) -> np.ndarray:
    """Download int32 trees of shape (..., splits, SPLIT_WORDS) as records of type `SPLIT`."""
    return to_host(trees).view(SPLIT)[..., 0]


class TreeGrower:
    """Grows a tree for each fold and output, round after round, and adds it to the scores.

    `bins` is uint8 of shape (folds, columns, stride), where the stride is a multiple of 4. `kinds`
    is int32 of shape (columns, 2): how many bins can split, and whether they are categories. Only
    the first `n_rows` rows are trained on, and `root_rows` says how many of them for each fold.
    """

    def __init__(
        self,
        bins: Array,
        kinds: np.ndarray,
        n_rows: int,
        root_rows: np.ndarray,
        n_outputs: int,
        settings: TreeSettings,
    ) -> None:
        self.xp = array_namespace(bins)
        self.bins, self.kinds, self.n_rows, self.root_rows = bins, kinds, n_rows, root_rows
        self.n_outputs, self.n_trees, self.settings = n_outputs, len(bins) * n_outputs, settings
        self._launcher = None if self.xp is np else _Launcher(self)

    def allocate(self, n_rounds: int) -> Array:
        """Return zeros to hold the trees of so many rounds."""
        shape = (n_rounds, self.n_trees, self.settings.max_leaves - 1, SPLIT_WORDS)
        return self.xp.zeros(shape, np.int32)

    def grow(self, gradients: Array, slots: Array, columns: Array, seed: int, out: Array) -> None:
        """Write one round's trees to `out`, an entry of `allocate`'s result.

        `gradients` (int32) and `slots` (uint8, 0 or FINISHED) have the shape (trees, stride), and
        `slots` is overwritten. `columns` (trees, tree_columns) lists what each tree may use.
        """
        if self._launcher is not None:
            self._launcher.grow(gradients, slots, columns, seed, out)
            return
        for tree, splits in enumerate(download_splits(out)):
            rows = np.flatnonzero(slots[tree, : self.n_rows] == 0)
            _BestFirst(self, tree, gradients[tree], columns[tree], seed).grow(rows, splits)

    def add(self, trees: Array, scores: Array) -> None:
        """Add one round's trees to the float32 `scores` of shape (trees, stride)."""
        if self._launcher is not None:
            self._launcher.add(trees, scores)
            return
        for tree, splits in enumerate(download_splits(trees)):
            bins, pending = self.bins[tree // self.n_outputs], [(0, np.arange(scores.shape[1]))]
            for at, rows in pending:
                split = splits[at]
                for side, own in enumerate(_partition(bins, rows, split)):
                    if split["child"][side]:
                        pending.append((split["child"][side], own))
                    else:
                        scores[tree, own] += split["value"][side]


class _Launcher:
    """The scratch arrays and launches of a `TreeGrower` on a GPU: three launches for each level."""

    def __init__(self, grower: TreeGrower) -> None:
        xp, s, self.grower = grower.xp, grower.settings, grower
        self.n_bins, self.n_slots = count_histogram_bins(grower.kinds), s.max_leaves // 2 * 2
        shape = (self.n_slots, s.tree_columns, self.n_bins, 2)
        # With many classes or columns, the trees of a round take turns in the histograms' memory.
        self.chunks = list(row_chunks(xp, grower.n_trees, 2 * 8 * int(np.prod(shape))))
        count = self.chunks[0].stop
        self.histograms = [xp.zeros((count, *shape), np.int64) for _ in range(2)]
        self.candidates = xp.zeros((count, self.n_slots, SPLIT_WORDS), np.int32)
        self.counts = xp.zeros((count, MAX_SLOTS), np.int32)
        self.drafts = [xp.zeros((count, s.max_leaves - 1, SPLIT_WORDS), np.int32) for _ in range(2)]
        self.levels = [xp.zeros((count, LEVEL_WORDS), np.int32) for _ in range(2)]
        root = np.zeros((count, LEVEL_WORDS), np.int32)
        root[:, :4] = 1, 0, 1, -1  # one node and no splits; the node's number and parent's rank
        self.root, self.kinds, self.root_rows = (
            to_device(np.ascontiguousarray(array, np.int32), xp)
            for array in (root, grower.kinds, grower.root_rows)
        )
        self.stride, self.width = np.int64(grower.bins.shape[2]), np.int32(grower.bins.shape[1])
        self.limits = (
            *map(np.int32, (s.split_columns, s.random_thresholds)),
            *map(np.float32, (s.l1, s.l2, s.min_hessian, s.min_rows, s.max_value, s.rate)),
        )

    def grow(self, gradients: Array, slots: Array, columns: Array, seed: int, out: Array) -> None:
        """Run `TreeGrower.grow` on the GPU, for as many trees at a time as fit in memory."""
        for chunk in self.chunks:
            arrays = gradients[chunk], slots[chunk], columns[chunk], out[chunk]
            self._grow_chunk(chunk, np.uint32(seed), *arrays)

    def _grow_chunk(
        self, chunk: slice, seed: Any, gradients: Array, slots: Array, columns: Array, out: Array
    ) -> None:
        """Grow the trees of `chunk` level by level: build histograms, find splits, route rows."""
        grower, s, count, i4 = self.grower, self.grower.settings, len(out), np.int32
        n_groups = -(-s.tree_columns // COLUMN_GROUP)
        tile = grower.n_rows * count * n_groups // (HISTOGRAM_BLOCKS * kernels.multiprocessors())
        tile = min(max(-(-tile // 1024) * 1024, TILE_ROWS[0]), TILE_ROWS[1])
        histogram_blocks = count * n_groups * -(-grower.n_rows // tile)
        n_items = max(grower.n_rows // 4, s.tree_columns * self.n_bins)
        n_tiles = _count_tiles("routing", count, n_items)
        table = self.stride, i4(grower.n_rows), self.width
        shape = i4(s.tree_columns), i4(self.n_bins), i4(self.n_slots)
        place = i4(chunk.start), i4(grower.n_outputs)
        for depth in range(s.max_depth):
            own, other, last = depth % 2, 1 - depth % 2, depth == s.max_depth - 1
            level, n_nodes = self.levels[own] if depth else self.root, min(2**depth, self.n_slots)
            cells = min(HISTOGRAM_CELLS, -(-n_nodes // 2) * COLUMN_GROUP * self.n_bins)
            _launch(
                *("histograms", histogram_blocks, grower.bins, gradients, slots, columns),
                *(self.kinds, level, self.histograms[own], *table, *shape, *place),
                *(i4(tile), i4(cells)),
                shared=8 * cells,
            )
            _launch(
                *("splits", count * n_nodes, self.histograms[own], self.histograms[other], columns),
                *(self.kinds, level, self.counts, self.root_rows, self.candidates, *shape),
                *(i4(n_nodes), *place, *self.limits, seed),
            )
            _launch(
                *("routing", count * n_tiles, grower.bins, slots, self.candidates, level),
                *(self.levels[other], self.drafts[own], out if last else self.drafts[other]),
                *(self.counts, self.histograms[0 if last else other], *table, *shape, *place),
                *(i4(s.max_leaves - 1), i4(n_tiles), i4(last)),
            )

    def add(self, trees: Array, scores: Array) -> None:
        """Run `TreeGrower.add` on the GPU, which updates `scores` in place."""
        grower = self.grower
        n_tiles = _count_tiles("add", grower.n_trees, int(self.stride))
        sizes = map(np.int32, (grower.n_outputs, grower.settings.max_leaves - 1, n_tiles))
        arguments = grower.bins, trees, scores, self.stride, self.width, *sizes
        _launch("add", grower.n_trees * n_tiles, *arguments)


def _count_tiles(name: str, n_trees: int, n_items: int) -> int:
    """Return the blocks for each tree, so that all trees together take at most one wave."""
    wave = kernels.resident_blocks("trees", f"trees_{name}")
    return max(1, min(-(-n_items // kernels.THREADS), wave // n_trees))


def _launch(name: str, blocks: int, *arguments: Any, shared: int = 0) -> None:
    kernels.launch("trees", f"trees_{name}", blocks, *arguments, shared=shared)


class _BestFirst:
    """Grows one tree with NumPy, always splitting the leaf that gains most."""

    def __init__(
        self, grower: TreeGrower, tree: int, packed: np.ndarray, columns: np.ndarray, seed: int
    ) -> None:
        fold = tree // grower.n_outputs
        self.settings, self.columns, self.key = grower.settings, columns, int(mix(seed + tree)[0])
        self.bins, self.root_rows = grower.bins[fold], grower.root_rows[fold]
        self.derivatives = packed >> 16, packed & 0xFFFF
        self.kinds, self.n_bins = grower.kinds, count_histogram_bins(grower.kinds)

    def grow(self, rows: np.ndarray, splits: np.ndarray) -> None:
        """Grow a tree on the training `rows`, and write its `SPLIT` records to `splits`."""
        leaves: list[tuple[float, int, int, Any, np.ndarray]] = []

        def offer(number: int, parent: int, rows: np.ndarray) -> None:
            """Queue the best split of node `number`, if its depth allows one."""
            if number < 2**self.settings.max_depth and (split := self._search(number, rows)):
                heapq.heappush(leaves, (-split[3], number, parent, split, rows))

        offer(1, 0, rows)
        for rank in range(len(splits)):
            if not leaves:
                return
            _, number, parent, splits[rank], rows = heapq.heappop(leaves)
            splits["child"][parent, number % 2] = rank
            for side, own in enumerate(_partition(self.bins, rows, splits[rank])):
                offer(2 * number + side, rank, own)

    def _search(self, number: int, rows: np.ndarray) -> tuple[Any, ...] | None:
        """Return the fields of a node's best split, or None if no split gains anything."""
        s, f4, n_bins = self.settings, np.float32, self.n_bins
        key, n_columns = int(mix(self.key + number)[0]), len(self.columns)
        positions = np.flatnonzero((np.arange(n_columns) + key) % n_columns < s.split_columns)
        columns = self.columns[positions]
        used, is_category = self.kinds[columns, :1], self.kinds[columns, 1:] > 0
        cells = self.bins[columns[:, None], rows] + np.arange(len(columns))[:, None] * n_bins
        sums = [
            np.bincount(cells.ravel(), np.tile(values[rows], len(columns)), len(columns) * n_bins)
            for values in self.derivatives
        ]
        histogram = np.array(sums, np.int64).reshape(2, len(columns), n_bins)
        total, missing = histogram[:, 0].sum(axis=1), histogram[:, :, :1]
        below = np.where(is_category, histogram, histogram.cumsum(axis=2))
        # The last axis is `low`: whether the first child has the missing values, or has not.
        first = np.stack([below, below - missing], axis=3)
        second = total[:, None, None, None] - first

        bins = np.arange(n_bins)
        allowed = bins < used
        if s.random_thresholds:
            drawn = mix(key + positions)[:, None] % np.maximum(1, used - 2 + is_category)
            allowed &= (bins == 1 + drawn) | (bins == 0)
        allowed = np.stack([allowed, allowed & ~is_category & (missing[1] > 0)], axis=2)
        n_rows = max(1, self.root_rows if number == 1 else len(rows))
        least = max(f4(s.min_hessian), f4(s.min_rows) * f4(total[1]) / f4(n_rows))
        allowed &= np.minimum(first[1], second[1]).astype(f4) >= least
        if not allowed.any():
            return None
        first, second = first[:, allowed], second[:, allowed]
        gains = self._score(first) + self._score(second) - self._score(total)
        if not gains[best := int(gains.argmax())] > 0:
            return None
        at, high, low = (axis[best] for axis in np.nonzero(allowed))
        children = np.stack([first[:, best], second[:, best]], axis=1)
        if is_category[at, 0]:
            low = high
        elif not missing[1, at, 0] and children[1, 0] < children[1, 1]:
            low = 1  # a missing value in a new row follows the heavier child
        steps = self._shrink(children[0]) / (children[1].astype(f4) + f4(s.l2))
        values = -f4(s.rate) * steps.clip(-f4(s.max_value), f4(s.max_value))
        return columns[at], low, high, gains[best], children[1, 1] < children[1, 0], (0, 0), values

    def _shrink(self, gradient: np.ndarray) -> np.ndarray:
        """Soft-threshold sums of gradients by the L1 penalty."""
        size = np.maximum(np.abs(gradient).astype(np.float32) - np.float32(self.settings.l1), 0)
        return np.where(gradient < 0, -size, size)

    def _score(self, sums: np.ndarray) -> np.ndarray:
        """Return a leaf's term of the split gain, G^2 / (H + l2), from its `sums` (G, H)."""
        shrunk = self._shrink(sums[0])
        return shrunk * shrunk / (sums[1].astype(np.float32) + np.float32(self.settings.l2))


def _partition(bins: np.ndarray, rows: np.ndarray, split: Any) -> tuple[np.ndarray, np.ndarray]:
    """Split `rows` into those of the first and second child of `split`, by their `bins`."""
    values = bins[split["column"], rows]
    first = (values >= split["low"]) & (values <= split["high"])
    return rows[first], rows[~first]
