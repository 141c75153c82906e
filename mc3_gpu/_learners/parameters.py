"""The built-in learners' default parameters and grids, under scikit-learn's names."""

from __future__ import annotations

from typing import Any

# A fully grown tree's size follows its rows, so a forest's rows are bounded.
MAX_TREE_ROWS = 100_000

DEFAULTS: dict[str, dict[str, Any]] = {
    "logistic": {"C": 1.0},
    "additive": {"C": 0.1},
    "sparse": {"C": 3.0},
    "svm": {"C": 1.0},
    "sgd": {"alpha": 1e-4},
    "knn": {"n_neighbors": 15, "weights": "uniform"},
    "naive_bayes": {"var_smoothing": 1e-9},
    "kde_bayes": {"bandwidth": 1.0},
    "lda": {"shrinkage": 1e-4},
    "tree": {"max_depth": None, "min_samples_leaf": 5},
    "forest": {
        "n_estimators": 32,
        "max_depth": None,
        "max_features": "sqrt",
        "min_samples_leaf": 1,
    },
    "extra_trees": {
        "n_estimators": 32,
        "max_depth": None,
        "max_features": 0.5,
        "min_samples_leaf": 2,
    },
    "boosting": {
        "learning_rate": 0.1,
        "max_iter": 1000,
        "max_leaf_nodes": 31,
        "max_depth": None,
        "min_samples_leaf": 10,
        "l2_regularization": 0.3,
        "max_features": 0.5,
        "subsample": 1.0,
        "reg_alpha": 0.0,
        "extra_trees": False,
        "tol": 1e-3,
    },
    "mlp": {
        "hidden_layer_sizes": (128, 128),
        "alpha": 0.15,
        "learning_rate_init": 6e-3,
        "max_iter": 200,
        "dropout": 0.0,
    },
    "kernel": {"gamma": 1.0, "C": 30.0, "n_components": 400},
}

GRIDS: dict[str, Any] = {
    "logistic": {"C": [0.01, 0.1, 1.0, 10.0]},
    "additive": {"C": [0.02, 0.15, 1.0]},
    "sparse": {"C": [0.5, 3.0]},
    "svm": {"C": [0.001, 0.01, 0.1, 1.0]},
    "sgd": {"alpha": [1e-4, 1e-3, 1e-2]},
    "knn": {"n_neighbors": [5, 15, 30, 60]},
    "naive_bayes": {"var_smoothing": [1e-9, 1e-3, 1e-1]},
    "kde_bayes": {"bandwidth": [0.5, 1.0, 2.0]},
    "lda": {"shrinkage": [1e-4, 1e-2, 0.2]},
    "tree": {"min_samples_leaf": [5, 40]},
    "kernel": {"C": [3.0, 100.0]},
}

# Above level 1 the meta-features carry most of the signal, so small, smooth models do best.
UPPER_GRIDS: dict[str, Any] = {
    "logistic": {"C": [0.02]},
    "additive": {"C": [0.02]},
    "extra_trees": {"n_estimators": [16], "min_samples_leaf": [20], "max_depth": [16]},
    "sparse": {"C": [0.3]},
    "svm": {"C": [0.003]},
    "sgd": {"alpha": [0.01]},
    "lda": {"shrinkage": [0.5]},
    "knn": {"n_neighbors": [60]},
    "tree": {"min_samples_leaf": [20], "max_depth": [12]},
    "forest": {"n_estimators": [16], "min_samples_leaf": [20], "max_depth": [16]},
    "kernel": {"C": [3.0], "gamma": [0.3], "n_components": [128]},
    "mlp": {"hidden_layer_sizes": [(64,)], "learning_rate_init": [1e-3]},
    "boosting": {
        "max_leaf_nodes": [8],
        "max_features": [0.5],
        "min_samples_leaf": [40],
        "learning_rate": [0.05],
        "l2_regularization": [1.0],
    },
}
