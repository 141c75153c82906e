import numpy as np
import pytest
from scipy import stats
from sklearn.preprocessing import StandardScaler

from mc3_gpu._tables.features.scaling import MAX_INDICATORS, Scaler


def scaled(raw, categories):
    raw = np.asarray(raw, np.float32)
    return Scaler.fit(raw, categories).transform(raw)


def test_ordinary_columns_are_standardised():
    raw = np.random.default_rng(0).normal([5, -1e6], [0.01, 1e5], (500, 2))
    np.testing.assert_allclose(scaled(raw, (0, 0)), StandardScaler().fit_transform(raw), atol=0.02)


def test_heavy_tails_are_compressed_in_order():
    raw = np.sort(np.random.default_rng(0).lognormal(0, 1.5, (2000, 1)), axis=0)
    out = scaled(raw, (0,))[:, 0]
    assert stats.kurtosis(raw[:, 0]) > 50
    assert stats.kurtosis(out) < 2.1
    assert (np.diff(out) >= 0).all()


def test_missing_values_get_the_median_and_a_flag_and_categories_get_indicators():
    numbers = scaled([[1], [2], [4], [5], [np.nan]], (0,))[:, 0]
    assert numbers[4] == pytest.approx((numbers[1] + numbers[2]) / 2, abs=1e-6)
    out = scaled([[1, 0], [2, 1], [9, np.nan], [np.nan, 1]], (0, 2))
    assert out[:, 1:].tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0], [1, 0, 1]]


def test_many_categories_do_not_blow_up_the_width():
    assert scaled(np.arange(200)[:, None], (200,)).shape == (200, MAX_INDICATORS)
