"""The fitted native boosted trees: plain arrays that predict on a GPU, or through LightGBM."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mc3_gpu._device import Array, to_device
from mc3_gpu._learners.models import both_classes
from mc3_gpu._learners.native.binning import Binning
from mc3_gpu._learners.trees import lightgbm_scores
from mc3_gpu._tables.features.features import Features
from mc3_gpu._utils.serializable import fields_of, plain
from mc3_gpu.ops._boosting import EQUALS, MISSING_GOES_FIRST, predict_trees
from mc3_gpu.ops._selfcheck import require_kernels
from mc3_gpu.ops._trees import MAX_BINS

# The bits of a split's `decision_type` in LightGBM's model format.
CATEGORICAL, DEFAULT_LEFT, NAN_IS_MISSING = 1, 2, 8


@plain("boosted_trees")
@dataclass(eq=False)
class BoostedModel:
    """Boosted trees over `Features.raw`, in the arrays that `predict_trees` describes.

    The splits and the leaves of one tree are neighbours, and a split comes before its children.
    """

    stays_on_host = True

    splits: np.ndarray
    leaves: np.ndarray
    roots: np.ndarray
    intercept: np.ndarray
    n_columns: int
    _predictors: dict[Any, Any] = field(default_factory=dict, init=False, repr=False)
    """LightGBM's form of the trees under None, and a copy of the arrays for each GPU."""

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
        cls, trees: np.ndarray, binning: Binning, intercept: np.ndarray
    ) -> BoostedModel:
        """Pack a `TreeGrower`'s records, of shape (rounds, outputs, splits), and undo the bins."""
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
        )

    def predict(self, features: Features) -> Array:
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
            return both_classes(predict_trees(X, *self._predictors[device]))
        scores = lightgbm_scores(self._predictors[None], X) + self.intercept
        return both_classes(scores.astype(np.float32))

    def __reduce__(self) -> tuple[type, tuple[Any, ...]]:
        return BoostedModel, tuple(fields_of(self).values())

    @property
    def _thresholds(self) -> np.ndarray:
        return self.splits[:, 1].view(np.float32)

    @property
    def _is_category(self) -> np.ndarray:
        return self.splits[:, 0] & EQUALS > 0

    def _to_lightgbm(self) -> Any:
        """Return a LightGBM booster with these trees, less the intercept."""
        import lightgbm

        n_outputs, starts = len(self.intercept), self.roots.ravel().tolist()
        lines = [
            *("tree", "version=v4", f"num_class={n_outputs}", "label_index=0"),
            *(f"num_tree_per_iteration={n_outputs}", f"max_feature_idx={self.n_columns - 1}"),
            "feature_names=" + " ".join(f"x{column}" for column in range(self.n_columns)),
            "feature_infos=" + " ".join(["none"] * self.n_columns),
        ]
        for number, (start, end) in enumerate(zip(starts, [*starts[1:], None], strict=True)):
            fields = self._lightgbm_fields(number, slice(start, end))
            lines += ["", f"Tree={number}"]
            lines += [f"{name}={' '.join(map(str, values))}" for name, values in fields.items()]
        return lightgbm.Booster(model_str="\n".join([*lines, "", "end of trees", ""]))

    def _lightgbm_fields(self, number: int, part: slice) -> dict[str, list[Any]]:
        splits, first_leaf = self.splits[part], part.start + number
        is_category = splits[:, 0] & EQUALS > 0
        thresholds = self._thresholds[part].astype(np.float64).clip(-1e300, 1e300)
        codes = thresholds[is_category].astype(np.int64)
        thresholds[is_category] = np.arange(len(codes))
        ends = (codes // 32 + 1).cumsum()  # each split has a set of bits, with one bit in it
        bits = np.zeros(ends.max(initial=0), np.int64)
        bits[ends - 1] = 1 << codes % 32
        children = splits[:, 2:] + np.where(splits[:, 2:] < 0, first_leaf, -part.start)
        kinds = CATEGORICAL * is_category + DEFAULT_LEFT * (splits[:, 0] & MISSING_GOES_FIRST)
        return {
            "num_leaves": [len(splits) + 1],
            "num_cat": [len(codes)],
            "split_feature": (splits[:, 0] >> 2).tolist(),
            "threshold": thresholds.tolist(),
            "decision_type": (kinds + NAN_IS_MISSING).tolist(),
            "left_child": children[:, 0].tolist(),
            "right_child": children[:, 1].tolist(),
            "leaf_value": self.leaves[first_leaf : first_leaf + len(splits) + 1].tolist(),
            "cat_boundaries": [0, *ends.tolist()],
            "cat_threshold": bits.tolist(),
        }
