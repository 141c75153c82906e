"""Columns that hold a long list of numbers in each cell."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.preprocessing import StandardScaler

from mc3_gpu import MC3RClassifier, load
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.table import EncodedTable, get_source_names
from mc3_gpu.margin import find_mislabeled

SIZE = 64
ONE_LEVEL = {"cv": 3, "max_levels": 1, "random_state": 0, "n_jobs": 1}
FEW_TREES = {"boosting": {"max_iter": [15]}}


def table(n=300, seed=0):
    """Three factors move the vector, and the label follows the first and the age."""
    rng = np.random.default_rng(seed)
    factors, age = rng.normal(size=(n, 3)), rng.normal(size=n)
    axes = np.random.default_rng(1).normal(size=(3, SIZE)) * [[3], [2], [1]]
    vectors = (factors @ axes + rng.normal(size=(n, SIZE))).astype(np.float32)
    X = pd.DataFrame({"shop": rng.choice(["a", "b"], n), "vector": list(vectors), "age": age})
    return X, (2 * factors[:, 0] + age > 0).astype(int), vectors


def fitted(learners=("logistic", "knn", "boosting"), **params):
    X, y, _ = table()
    options = ONE_LEVEL | {"tune": FEW_TREES, "combiner": "vote"} | params
    return MC3RClassifier(list(learners), **options).fit(X, y)


@pytest.mark.parametrize(
    "form",
    [
        list,
        np.ndarray.tolist,
        lambda rows: [str(row) for row in rows.tolist()],
        lambda rows: pd.array(rows.tolist(), pd.ArrowDtype(pa.list_(pa.float32()))),
    ],
    ids=["arrays", "lists", "text", "arrow"],
)
def test_every_form_is_read_as_the_same_numbers(form):
    vectors = table(40)[2]
    vectors[3, 5], vectors[4, 6] = np.nan, np.inf
    X = pd.DataFrame({"vector": form(vectors)})
    X.loc[7, "vector"] = None
    encoder = TableEncoder.fit(X)
    vectors[4, 6] = vectors[7] = np.nan
    assert encoder.describe()["kind"].tolist() == ["vector"]
    np.testing.assert_array_equal(encoder.transform(X), vectors)
    np.testing.assert_array_equal(encoder.transform(X[2:3]), vectors[2:3])


def test_short_lists_and_constant_ones_are_no_vectors():
    vectors = table(40)[2]
    X = pd.DataFrame({"short": list(vectors[:, 1:]), "same": [vectors[0]] * 40})
    assert TableEncoder.fit(X).describe()["kind"].tolist() == ["list", "constant"]


def test_a_vector_of_another_length_is_missing_with_a_warning():
    X, _, vectors = table(40)
    encoder = TableEncoder.fit(X[["vector"]])
    with pytest.warns(UserWarning, match="length 64.*length 128"):
        read = encoder.transform(pd.DataFrame({"vector": list(np.tile(vectors, 2))}))
    assert np.isnan(read).all()


def test_trees_see_the_principal_components_in_the_columns_place():
    X, _, vectors = table()
    encoded = EncodedTable.fit(X, np, components=True)
    raw = encoded.features.table_raw
    assert get_source_names(encoded.encoder, []) == ["shop", *["vector"] * 16, "age"]
    np.testing.assert_allclose(raw[:, -1], X["age"], rtol=1e-6)
    expected = PCA(3).fit_transform(StandardScaler().fit_transform(vectors))
    assert all(abs(np.corrcoef(raw[:, 1 + k], expected[:, k])[0, 1]) > 0.999 for k in range(3))


def test_a_linear_model_finds_what_lies_in_no_leading_component():
    rng = np.random.default_rng(0)
    vectors = rng.normal(size=(600, 20)) @ rng.normal(size=(20, SIZE))
    vectors[:, 40] = rng.normal(size=600)
    y, cv = vectors[:, 40] > 0, KFold(3)
    model = MC3RClassifier(["logistic"], **ONE_LEVEL | {"cv": cv})
    model.fit(pd.DataFrame({"vector": list(vectors)}), y)
    alone = cross_val_predict(LogisticRegression(), vectors, y, cv=cv, method="decision_function")
    assert roc_auc_score(y, model.oof_proba_[:, 1]) > roc_auc_score(y, alone) - 0.01 > 0.98


def test_a_users_learner_gets_all_numbers_as_scaled_and_the_components_as_codes():
    widths = set()

    class Measuring(ClassifierMixin, BaseEstimator):
        def fit(self, X, y):
            widths.add(X.shape[1])
            self.classes_ = np.unique(y)
            return self

        def predict_proba(self, X):
            return np.full((len(X), 2), 0.5)

    fitted([("a", Measuring(), "codes"), ("b", Measuring(), "scaled")], tune=False)
    assert widths == {1 + 16 + 1, 16 + 1 + 3 + SIZE}


def test_each_learner_predicts_new_rows_alone_in_a_batch_and_from_a_file(tmp_path):
    model, (X, y, _) = fitted(max_levels=2, tol=0), table(100, seed=5)
    X.loc[0, "vector"] = None
    for key, proba in model.learner_proba(X).items():
        assert roc_auc_score(y, proba[:, 1]) > 0.8, key
    model.save(tmp_path / "model.mc3")
    copy, expected = load(tmp_path / "model.mc3"), model.predict_proba(X)
    np.testing.assert_allclose(copy.predict_proba(X), expected, atol=1e-6)
    np.testing.assert_allclose(copy.predict_proba(X[9:10]), expected[9:10], atol=1e-5)


def test_learners_that_join_later_see_the_same():
    X, y, _ = table()
    later = fitted(["logistic"], tune=False, refit=True).extend(["knn"], X, y)
    together, new = fitted(["logistic", "knn"], tune=False, refit=True), table(20, seed=5)[0]
    np.testing.assert_allclose(later.predict_proba(new), together.predict_proba(new), atol=1e-5)


def test_a_constraint_on_a_later_column_holds():
    model = fitted(["boosting"], monotonic_cst={"age": -1})  # against the data
    X = table(30)[0]
    low, high = (model.predict_proba(X.assign(age=age))[:, 1] for age in (-2, 2))
    assert (high <= low).all()


def test_drift_and_importances_name_the_column():
    model, (X, y, vectors) = fitted(), table(200, seed=5)
    assert model.importances(X, y, n_repeats=1)["column"].tolist() == ["vector", "age", "shop"]
    found = model.drift(X.assign(vector=list(vectors + 10))).set_index("column")["finding"]
    assert found["vector"] and not found["age"]


@pytest.mark.slow
def test_explain_distill_and_find_mislabeled_take_vectors():
    pytest.importorskip("shap")
    model, (X, y, _) = fitted(), table()
    reasons = model.explain(X[:5])
    total = reasons.values.sum(axis=1) + reasons.base_values
    np.testing.assert_allclose(total, model.predict_proba(X[:5]), atol=1e-4)
    assert np.abs(reasons.values[..., 1]).mean(axis=0).argmax() == 1
    new = table(200, seed=5)[0]
    assert (model.distill(X, n_rows=2000).predict(new) == model.predict(new)).mean() > 0.9
    sure = np.argsort(model.oof_proba_[:, 1])[[0, 1, -2, -1]]
    y[sure] = 1 - y[sure]
    assert set(find_mislabeled(X, y, random_state=0)["row"][:8]) >= set(sure)


@pytest.mark.slow
def test_the_gpu_gives_what_the_cpu_does(cupy):
    learners, X = ["logistic", "knn"], table(20, seed=5)[0]
    on_gpu, on_cpu = (
        fitted(learners, tune=False, device=device, engine="native") for device in ("cuda", "cpu")
    )
    np.testing.assert_allclose(on_gpu.predict_proba(X), on_cpu.predict_proba(X), atol=5e-3)
