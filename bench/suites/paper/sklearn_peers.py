"""What a careful scikit-learn user would build today, on tables with text and gaps."""

from __future__ import annotations

import numpy as np
from sklearn.compose import ColumnTransformer, make_column_selector, make_column_transformer
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier
from sklearn.impute import SimpleImputer
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder, OrdinalEncoder, StandardScaler

NUMBERS = make_column_selector(dtype_include="number")
TEXT = make_column_selector(dtype_exclude="number")


def scaled() -> Pipeline:
    """Standardised numbers and one-hot text, in float32."""
    numbers = make_pipeline(SimpleImputer(strategy="median", add_indicator=True), StandardScaler())
    text = OneHotEncoder(
        handle_unknown="infrequent_if_exist",
        min_frequency=10,
        max_categories=32,
        sparse_output=False,
    )
    columns = make_column_transformer((numbers, NUMBERS), (text, TEXT))
    return make_pipeline(columns, FunctionTransformer(np.float32))


def coded() -> ColumnTransformer:
    """Raw numbers, gaps and category codes, for trees."""
    codes = OrdinalEncoder(
        handle_unknown="use_encoded_value", unknown_value=np.nan, max_categories=32
    )
    text = make_pipeline(codes, FunctionTransformer(lambda frame: frame.astype("category")))
    columns = make_column_transformer(("passthrough", NUMBERS), (text, TEXT))
    return columns.set_output(transform="pandas")


def boosting() -> Pipeline:
    """Early stopping and a small penalty, without which its probabilities are too sure."""
    model = HistGradientBoostingClassifier(
        max_iter=1000, early_stopping=True, l2_regularization=1.0, random_state=0
    )
    return make_pipeline(coded(), model)


def stacking() -> StackingClassifier:
    """The default learners' twins on 5 folds, under a logistic regression tuned for log loss."""
    kernel = make_pipeline(
        Nystroem(n_components=400, random_state=0), LogisticRegression(C=10, max_iter=200)
    )
    smooth = {
        "logistic": LogisticRegression(max_iter=200),
        "lda": LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.01),
        "knn": KNeighborsClassifier(15, weights="distance", algorithm="brute"),
        "kernel": kernel,
        "mlp": MLPClassifier(
            (128, 128), early_stopping=True, learning_rate_init=3e-3, random_state=0
        ),
    }
    learners = [(name, make_pipeline(scaled(), model)) for name, model in smooth.items()]
    final = GridSearchCV(
        LogisticRegression(max_iter=200), {"C": [0.1, 1, 10]}, scoring="neg_log_loss", cv=3
    )
    return StackingClassifier([*learners, ("boosting", boosting())], final, cv=5)
