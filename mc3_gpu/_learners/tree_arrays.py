"""Fitted trees as plain arrays, for a machine without Treelite."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy.special import logit

from mc3_gpu._data.features import Features
from mc3_gpu._device import Array, row_chunks, to_device
from mc3_gpu._learners.models import both_classes
from mc3_gpu._plain import plain

LEAF = -1
CODES = 1 << 32


@plain("tree_arrays")
@dataclass(eq=False)
class TreeArrays:
    """All trees' nodes, each after its parent, over the view `view`. They predict on the host.

    A row takes a node's second child if its value exceeds the threshold. Where that is NaN, it does
    so if node * CODES + its category is in `categories`. A leaf's column is LEAF, and its first
    child is its line of `values`. Each tree adds to all of `base`, or to its next entry in turn.
    """

    stays_on_host = True

    roots: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    gap_takes_second: np.ndarray
    categories: np.ndarray
    values: np.ndarray
    base: np.ndarray
    view: str
    margins: bool

    def __post_init__(self) -> None:
        inner = np.flatnonzero(self.columns != LEAF)
        if (self.children[inner] <= inner[:, None]).any():
            raise ValueError("a tree leads back to one of its own nodes")

    def predict(self, features: Features) -> Array:
        X = getattr(features.on_host, self.view)
        out = np.empty((len(X), len(self.base)), np.float32)
        for rows in row_chunks(np, len(X), len(self.roots) * (48 + 4 * self.values.shape[1])):
            part = X[rows]
            values = self.values[self.children[self._leaves(part), 0]]
            out[rows] = self.base + values.reshape(len(part), -1, len(self.base)).sum(axis=1)
        return to_device(both_classes(out) if self.margins else out, features.xp)

    def _leaves(self, X: np.ndarray) -> np.ndarray:
        """The leaf of every row in every tree, flat."""
        reached = np.tile(self.roots, len(X))
        moving = np.arange(len(reached))
        while len(moving := moving[self.columns[reached[moving]] != LEAF]):
            nodes = reached[moving]
            x, thresholds = (
                X[moving // len(self.roots), self.columns[nodes]],
                self.thresholds[nodes],
            )
            second, gaps = x > thresholds, np.isnan(x)
            if len(self.categories):
                named = np.isnan(thresholds) & ~gaps
                keys = nodes[named] * CODES + x[named].astype(np.int64)
                second[named] = np.isin(keys, self.categories, kind="sort")
            second[gaps] = self.gap_takes_second[nodes[gaps]]
            reached[moving] = self.children[nodes, second.view(np.int8)]
        return reached


@dataclass
class _Tree:
    """One tree, with a value for every node. `sets` are the categories for the second child."""

    columns: np.ndarray
    thresholds: np.ndarray
    children: np.ndarray
    gap_takes_second: np.ndarray
    values: np.ndarray
    sets: dict[int, Any] = field(default_factory=dict)


def _joined(trees: list[_Tree], base: Any, view: str, margins: bool) -> TreeArrays:
    sizes = [len(tree.columns) for tree in trees]
    roots = np.cumsum([0, *sizes[:-1]])
    columns, thresholds, children, gaps = (
        np.concatenate([getattr(tree, name) for tree in trees]).astype(dtype)
        for name, dtype in (
            ("columns", np.int32),
            ("thresholds", np.float64),
            ("children", np.int32),
            ("gap_takes_second", bool),
        )
    )
    children += np.repeat(roots, sizes)[:, None]
    leaves = columns == LEAF
    children[leaves, 0] = np.arange(leaves.sum())
    values = np.concatenate([tree.values[tree.columns == LEAF] for tree in trees], dtype=np.float32)
    keys = [
        (root + node) * CODES + int(code)
        for root, tree in zip(roots, trees, strict=True)
        for node, codes in tree.sets.items()
        for code in codes
    ]
    categories = np.array(keys, np.int64)
    thresholds[categories // CODES] = np.nan
    nodes = roots, columns, thresholds, children, gaps, categories
    return TreeArrays(*nodes, values.reshape(len(values), -1), np.ravel(base), view, margins)


def from_scikit_learn(estimator: Any, view: str) -> TreeArrays:
    """A forest, or histogram boosting without categorical columns."""
    if hasattr(estimator, "estimators_"):
        trees = [
            _Tree(
                np.where(tree.children_left < 0, LEAF, tree.feature),
                tree.threshold,
                np.column_stack([tree.children_left, tree.children_right]),
                tree.missing_go_to_left == 0,
                tree.value[:, 0] / len(estimator.estimators_),
            )
            for tree in (member.tree_ for member in estimator.estimators_)
        ]
        return _joined(trees, np.zeros(estimator.n_classes_), view, margins=False)
    trees = [
        _Tree(
            np.where(nodes["is_leaf"], LEAF, nodes["feature_idx"]),
            nodes["num_threshold"],
            np.column_stack([nodes["left"], nodes["right"]]),
            nodes["missing_go_to_left"] == 0,
            nodes["value"],
        )
        for nodes in (tree.nodes for line in estimator._predictors for tree in line)
    ]
    return _joined(trees, estimator._baseline_prediction, view, margins=True)


def from_xgboost(booster: Any, view: str) -> TreeArrays:
    learner = json.loads(booster.save_raw("json"))["learner"]
    trees = []
    for tree in learner["gradient_booster"]["model"]["trees"]:
        children = np.column_stack([tree["left_children"], tree["right_children"]])
        numbers = np.array(tree["split_conditions"], np.float32)  # a leaf's is its value
        sets = np.split(tree["categories"], tree["categories_segments"][1:])
        trees.append(
            _Tree(
                np.where(children[:, 0] < 0, LEAF, tree["split_indices"]),
                np.nextafter(numbers, np.float32("-inf")),  # XGBoost sends an equal value right
                children,
                np.equal(tree["default_left"], 0),
                numbers,
                dict(zip(tree["categories_nodes"], sets, strict=False)),
            )
        )
    options = learner["learner_model_param"]
    start, n_classes = json.loads(options["base_score"]), int(options["num_class"])
    base = np.zeros(n_classes) + start if n_classes else logit(start)
    return _joined(trees, base, view, margins=True)


def from_lightgbm(booster: Any, view: str) -> TreeArrays:
    model = booster.dump_model()
    trees = [_lightgbm_tree(tree["tree_structure"]) for tree in model["tree_info"]]
    return _joined(trees, np.zeros(model["num_tree_per_iteration"]), view, margins=True)


def _lightgbm_tree(root: dict[str, Any]) -> _Tree:
    nodes, lines, sets = [root], [], {}
    for position, node in enumerate(nodes):  # which grows as it is read
        if "leaf_value" in node:
            lines.append((LEAF, 0.0, (0, 0), False, node["leaf_value"]))
            continue
        threshold, children = node["threshold"], (len(nodes), len(nodes) + 1)
        nodes += [node["left_child"], node["right_child"]]
        if node["decision_type"] == "==":  # its categories go left, and a gap goes right
            sets[position] = str(threshold).split("||")
            lines.append((node["split_feature"], 0.0, children[::-1], False, 0.0))
        else:  # where training saw no gap, one counts as zero
            gap = threshold < 0 if node["missing_type"] == "None" else not node["default_left"]
            lines.append((node["split_feature"], threshold, children, gap, 0.0))
    columns, thresholds, pairs, gaps, values = map(np.array, zip(*lines, strict=True))
    return _Tree(columns, thresholds, pairs, gaps, values, sets)
