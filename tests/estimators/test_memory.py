"""Memory grows with the job, and a job that would not fit is refused."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mc3_gpu._tables.features import text
from tests.helpers import quick

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def noise(n_rows, n_columns):
    return np.random.default_rng(0).standard_normal((n_rows, n_columns), np.float32)


def peak_of(work):
    tracemalloc.start()
    try:
        return work(), tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


# Each of these fits was measured to take over 300 MiB.
@pytest.mark.parametrize(
    ("learner", "shape", "n_classes"),
    [
        ("logistic", (500, 2000), 100),
        ("kde_bayes", (500, 1000), 100),
        ("boosting", (500, 5000), 2),
        ("extra_trees", (3000, 10), 500),
    ],
)
def test_the_estimate_knows_about_columns_and_classes(monkeypatch, learner, shape, n_classes):
    monkeypatch.setattr("mc3_gpu._estimators.planning.free_bytes", lambda xp: 130 << 20)
    model = quick([learner], tune=True, cv=2)
    with pytest.raises(MemoryError, match="needs about"):
        model.fit(noise(*shape), np.arange(shape[0]) % n_classes)
    assert model.fit(noise(100, 10), np.arange(100) % 2).n_levels_ == 1


def test_predict_does_not_hold_every_rows_probabilities():
    model = quick(["lda"], cv=2).fit(noise(400, 2), np.arange(400) % 100)
    X = noise(60_000, 2)
    predicted, peak = peak_of(lambda: model.predict(X))
    proba = model.predict_proba(X)
    assert_array_equal(predicted, proba.argmax(axis=1))
    assert peak < proba.nbytes / 2


def test_long_texts_are_cut_into_words_a_few_at_a_time(monkeypatch):
    words = np.random.default_rng(0).choice(["wool", "silk", "linen", "felt"], (60, 300))
    texts, rows = np.array([*map(" ".join, words), None], object), np.ones(61, int)
    model, whole = text.TfIdf.fit(texts, rows)
    at_once = peak_of(lambda: model.transform(texts))[1]
    monkeypatch.setattr(text, "BATCH_CHARACTERS", 5000)
    batched, peak = peak_of(lambda: model.transform(texts))
    assert peak < at_once / 4
    for result in (batched, text.TfIdf.fit(texts, rows)[1]):
        assert_allclose(result.toarray(), whole.toarray(), atol=1e-6)
