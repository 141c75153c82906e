"""The bins and the fitted model of the native boosted trees."""

from __future__ import annotations

from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device, to_host
from mc3_gpu._learners.models import expand_binary_scores
from mc3_gpu._learners.trees import predict_lightgbm_scores
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.training_set import TrainingSet
from mc3_gpu._utils.serializable import get_fields, serializable
from mc3_gpu.ops._boosting import EQUALS, MISSING_GOES_FIRST, predict_trees
from mc3_gpu.ops._selfcheck import require_kernels
from mc3_gpu.ops._trees import MAX_BINS

SAMPLE_CELLS, MIN_SAMPLE_ROWS = 2_000_000, 10_000


@dataclass(frozen=True)
class Binning:
    """Bin 0 holds missing values, and bin b the values above edge b - 2, up to edge b - 1.

    `edges` is float32 of shape (columns, bins - 2), filled up with infinity. `kinds` is int32 of
    shape (columns, 2): how many bins a split may use, and whether they are categories. Categories
    that outnumber the bins share one further bin, which is never split off by itself.
    """

    edges: np.ndarray
    kinds: np.ndarray

    @classmethod
    def fit(cls, data: TrainingSet, n_bins: int) -> Binning:
        """Place at most `n_bins` bins in each column, at the quantiles of a sample of the rows."""
        raw = data.features.raw
        n_sample = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // max(1, raw.shape[1]))
        if len(raw) > n_sample:
            raw = raw[data.to_device(data.rng().integers(len(raw), size=n_sample))]
        categories = dict(enumerate(data.features.table_categories))
        edges = np.full((raw.shape[1], n_bins - 2), np.inf, np.float32)
        kinds = np.zeros((raw.shape[1], 2), np.int32)
        for column, values in enumerate(to_host(raw).T):
            if (count := categories.get(column, 0)) > 2:
                own = np.arange(min(count - 1, n_bins - 2)) + 0.5
                kinds[column] = len(own) + 1 + (count < n_bins), 1
            else:
                own = quantile_edges(values, n_bins - 1)
                kinds[column] = len(own) + 2, 0
            edges[column, : len(own)] = own
        return cls(edges, kinds)


def quantile_edges(values: np.ndarray, n_bins: int) -> np.ndarray:
    """Return float32 edges that divide `values` into at most `n_bins` bins of similar size.

    An edge lies midway between two neighbouring values. A value that would fill several bins takes
    one, and leaves the others to the remaining values.
    """
    distinct, counts = np.unique(values[~np.isnan(values)], return_counts=True)
    last_in_bin = np.arange(len(distinct) - 1)
    if len(distinct) > n_bins:
        largest = np.sort(counts)[::-1][: n_bins - 1]
        remaining = counts.sum() - np.r_[0, largest.cumsum()]
        size = (remaining / np.arange(n_bins, 0, -1)).min()
        sizes = np.minimum(counts, size)
        middles = ((sizes.cumsum() - sizes / 2) // size).astype(np.int64)
        last_in_bin = np.flatnonzero(np.diff(middles))
    below, above = distinct[last_in_bin], distinct[last_in_bin + 1]
    midway = below / 2 + above / 2
    return np.where((below <= midway) & (midway < above), midway, below)


# The bits of a split's `decision_type` in LightGBM's model format.
CATEGORICAL, DEFAULT_LEFT, NAN_IS_MISSING = 1, 2, 8


@serializable("boosted_trees")
@dataclass(eq=False)
class BoostedModel:
    """Boosted trees on `Features.raw`, which predict on a GPU or, on the host, via LightGBM.

    `predict_trees` describes the arrays. One tree's splits are contiguous, as are its leaves, and a
    split comes before its children.
    """

    stays_on_host = True

    splits: np.ndarray
    leaves: np.ndarray
    roots: np.ndarray
    intercept: np.ndarray
    n_columns: int
    regression: bool = False
    _predictors: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """A cache: the LightGBM booster under None, and a copy of the arrays under each GPU's id."""

    def __post_init__(self) -> None:
        """Refuse a damaged file, since compiled code follows these indices unchecked."""
        starts, count = self.roots.ravel(), len(self.splits)
        sizes = np.diff(starts, append=count)
        intact = starts[0] == 0 and sizes.min() > 0 and len(self.leaves) == count + len(starts)
        if intact and self.roots.shape[1:] == self.intercept.shape:
            tree = np.repeat(np.arange(len(starts)), sizes)[:, None]
            end, children = (starts + sizes)[tree], self.splits[:, 2:]
            is_split = (np.arange(count)[:, None] < children) & (children < end)
            is_leaf = (starts[tree] <= ~children - tree) & (~children - tree <= end)
            columns, codes = self.splits[:, 0] >> 2, self._thresholds[self._is_category]
            known = ((columns >= 0) & (columns < self.n_columns)).all()
            if known and (is_split | is_leaf).all() and ((codes >= 0) & (codes < MAX_BINS)).all():
                return
        raise ValueError("its boosted trees do not fit together")

    @classmethod
    def from_splits(
        cls, trees: np.ndarray, binning: Binning, intercept: np.ndarray, regression: bool = False
    ) -> BoostedModel:
        """Build from `TreeGrower` records (rounds, outputs, splits), turning bins into values."""
        real = trees["gain"] > 0
        real[..., 0] = True  # a tree without a split has two leaves of value 0
        records, sizes = trees[real], real.sum(axis=2).ravel()
        roots = sizes.cumsum() - sizes
        is_leaf = records["child"] == 0
        leaf_numbers = is_leaf.cumsum().reshape(-1, 2) - 1
        children = np.where(is_leaf, ~leaf_numbers, records["child"] + roots.repeat(sizes)[:, None])
        column, high = records["column"], records["high"]
        edges = np.pad(binning.edges, ((0, 0), (1, 1)), constant_values=(-np.inf, np.inf))
        is_category = (binning.kinds[column, 1] > 0) & (high > 0)
        thresholds = np.where(is_category, high - 1, edges[column, high]).astype(np.float32)
        rules = 4 * column + EQUALS * is_category + MISSING_GOES_FIRST * (records["low"] == 0)
        return cls(
            np.column_stack([rules, thresholds.view(np.int32), children]).astype(np.int32),
            records["value"][is_leaf],
            roots.reshape(trees.shape[:2]).astype(np.int32),
            intercept,
            len(edges),
            regression,
        )

    def predict(self, features: Features) -> Array:
        """Return raw scores (n_rows, n_outputs), and cache the predictor for this device.

        Raises ValueError if `features` have another number of columns than in training.
        """
        xp, X = features.xp, features.raw
        if X.shape[1] != self.n_columns:
            raise ValueError(f"The trees take {self.n_columns} columns, not {X.shape[1]}.")
        device = None if xp is np else xp.cuda.runtime.getDevice()
        if device not in self._predictors:
            arrays = self.splits, self.leaves, self.roots, self.intercept
            self._predictors[device] = (
                self._to_lightgbm() if xp is np else [to_device(array, xp) for array in arrays]
            )
        if xp is not np:
            require_kernels(("boosting_predict",))
            return expand_binary_scores(
                predict_trees(X, *self._predictors[device]), self.regression
            )
        scores = predict_lightgbm_scores(self._predictors[None], X) + self.intercept
        return expand_binary_scores(scores.astype(np.float32), self.regression)

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return BoostedModel, tuple(get_fields(self).values())

    @property
    def _thresholds(self) -> np.ndarray:
        """Each split's threshold or category, which `splits` stores as the bits of a float32."""
        return self.splits[:, 1].view(np.float32)

    @property
    def _is_category(self) -> np.ndarray:
        """Whether each split tests for one category, rather than against a threshold."""
        return self.splits[:, 0] & EQUALS > 0

    def _to_lightgbm(self) -> Any:
        """Return a LightGBM booster with these trees, less the intercept."""
        import lightgbm

        n_outputs, starts = len(self.intercept), np.r_[self.roots.ravel(), len(self.splits)]
        tree = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
        rules, children, first = self.splits[:, 0], self.splits[:, 2:], starts[tree]
        # LightGBM stores a categorical split as an index into its tree's bitsets. Ours set one bit.
        is_category = self._is_category
        codes, sets_before = self._thresholds[is_category].astype(np.int64), is_category.cumsum()
        sets_before, word_ends = np.r_[0, sets_before], np.r_[0, (codes // 32 + 1).cumsum()]
        words = np.zeros(word_ends[-1], np.int64)
        words[word_ends[1:] - 1] = 1 << codes % 32
        thresholds = self._thresholds.astype(np.float64).clip(-1e300, 1e300)
        thresholds = np.where(is_category, sets_before[:-1] - sets_before[first], thresholds)
        left, right = children.T + np.where(children.T < 0, first + tree, -first)
        kinds = CATEGORICAL * is_category + DEFAULT_LEFT * (rules & MISSING_GOES_FIRST)
        set_starts = sets_before[starts]
        fields = {
            "split_feature": _join_by_tree(rules >> 2, starts),
            "threshold": _join_by_tree(thresholds, starts),
            "decision_type": _join_by_tree(kinds + NAN_IS_MISSING, starts),
            "left_child": _join_by_tree(left, starts),
            "right_child": _join_by_tree(right, starts),
            "leaf_value": _join_by_tree(self.leaves, starts + np.arange(len(starts))),
            "num_leaves": np.diff(starts) + 1,
            "num_cat": np.diff(set_starts),
            "cat_threshold": _join_by_tree(words, word_ends[set_starts]),
            "cat_boundaries": [
                " ".join(map(str, (word_ends[start : end + 1] - word_ends[start]).tolist()))
                for start, end in pairwise(set_starts)
            ],
        }
        lines = [
            *("tree", "version=v4", f"num_class={n_outputs}", "label_index=0"),
            *(f"num_tree_per_iteration={n_outputs}", f"max_feature_idx={self.n_columns - 1}"),
            "feature_names=" + " ".join(f"x{column}" for column in range(self.n_columns)),
            "feature_infos=" + " ".join(["none"] * self.n_columns),
        ]
        for number, values in enumerate(zip(*fields.values(), strict=True)):
            lines += ["", f"Tree={number}", *map("{}={}".format, fields, values)]
        return lightgbm.Booster(model_str="\n".join([*lines, "", "end of trees", ""]))


def _join_by_tree(values: np.ndarray, starts: np.ndarray) -> list[str]:
    """Write the values from each start to the next as one string, with spaces between them."""
    import pyarrow as pa
    import pyarrow.compute as pc

    texts = pa.LargeListArray.from_arrays(starts, pa.array(values).cast(pa.string()))
    return pc.binary_join(texts, " ").to_pylist()
