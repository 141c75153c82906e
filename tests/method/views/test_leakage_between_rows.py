"""A training row's encodings owe nothing to its own group, to later rows or to unknown labels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mc3_gpu._device import to_host
from mc3_gpu._method.views.allowed_rows import AllowedRows, recount_categories
from mc3_gpu._method.views.encodings import Encoding, factorize
from mc3_gpu._tables import TableEncoder
from mc3_gpu._tables.features.features import Features
from mc3_gpu._tables.features.timeline import Timeline
from mc3_gpu._tables.features.training_set import TrainingSet
from mc3_gpu._target import Classes
from tests.helpers import quick

N, HORIZON = 600, 3
ROWS = np.arange(N)


def allowed_rows(groups, timeline):
    empty = np.zeros((N, 0), np.float32)
    data = TrainingSet(
        Features(empty, empty, ()), ROWS % 2, Classes(2), groups=groups, timeline=timeline
    )
    return AllowedRows.among(data, ROWS, seed=0)


def fit_dependent(keys, *rest):
    return Encoding.fit_dependent((0,), factorize([keys])[0], *rest)


def draw(rng, n_values=15):
    labels = rng.integers(3, size=N)
    targets = (labels == np.arange(3)[:, None]).astype(np.float32)
    return rng.integers(n_values, size=N), targets, rng.uniform(0.5, 2, N).astype(np.float32)


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("kind", ["groups", "time", "both"])
def test_changing_forbidden_rows_changes_none_of_a_rows_encodings(kind, seed):
    rng = np.random.default_rng(seed)
    groups, times = rng.integers(60, size=N), rng.integers(20, size=N).astype(float)
    allowed = allowed_rows(
        None if kind == "time" else groups,
        None if kind == "groups" else Timeline(times, HORIZON, horizon_stated=True),
    )
    original = draw(rng)
    before = fit_dependent(*original, allowed)[1]
    for row in rng.choice(np.flatnonzero(times > 12), 4):
        forbidden = (kind != "time") & (groups == groups[row])
        forbidden |= (kind != "groups") & (times + HORIZON > times[row])
        for changed, same in ((forbidden, True), (~forbidden, False)):
            new = [np.where(changed, a, b) for a, b in zip(draw(rng, 25), original, strict=True)]
            new[0][row] = original[0][row]
            after = fit_dependent(*new, allowed)[1]
            assert np.allclose(after[row], before[row], rtol=0, atol=1e-6) == same


def test_sums_are_those_of_the_allowed_rows():
    rng = np.random.default_rng(0)
    groups, times = rng.integers(60, size=N), rng.integers(20, size=N).astype(float)
    allowed = allowed_rows(groups, Timeline(times, HORIZON))
    codes, values, found = rng.integers(7, size=N), rng.normal(size=(1, N)), np.full(N, np.nan)
    for rows, sums in allowed.sums(codes, 7, values):
        found[rows] = sums[0, codes[rows]]
    pairs = allowed.known_from <= allowed.period[:, None]
    pairs &= allowed.block != allowed.block[:, None]
    assert not (pairs & ((groups == groups[:, None]) | (times + HORIZON > times[:, None]))).any()
    assert_allclose(found, (pairs & (codes == codes[:, None])) @ values[0], atol=1e-9)


def test_without_a_horizon_one_customers_history_is_not_encoded():
    _, targets, weights = draw(np.random.default_rng(0))
    for stated in (False, True):
        allowed = allowed_rows(None, Timeline(ROWS // 50.0, 1, horizon_stated=stated))
        encoding, own = fit_dependent(ROWS % 50, targets, weights, allowed)
        assert own.any() == encoding.values.any() == stated


def test_the_gpu_encodes_as_the_cpu_does(cupy):
    allowed = allowed_rows(ROWS % 40, Timeline(ROWS // 200.0))
    arrays = draw(np.random.default_rng(0))
    on_cpu = fit_dependent(*arrays, allowed)
    on_gpu = fit_dependent(*map(cupy.asarray, arrays), allowed)
    assert_allclose(to_host(on_gpu[1]), on_cpu[1], atol=1e-5)
    assert_allclose(to_host(on_gpu[0].values), on_cpu[0].values, atol=1e-5)


def encoded(names, groups=None, timeline=None):
    table = pd.DataFrame({"name": names})
    return recount_categories(TableEncoder.fit(table), table, groups, timeline).transform(table)


@pytest.mark.parametrize("form", ["shop{}", "S-{}-x{}"])
def test_category_codes_do_not_count_later_rows_or_a_rows_own_group(form):
    rng = np.random.default_rng(0)
    names = np.array([form.format(k, k % 7) for k in range(50)])
    one, other = (np.r_[names, names, rng.choice(names, N - 100)] for _ in range(2))
    timeline = Timeline(ROWS.astype(float))
    assert not np.array_equal(encoded(one)[:100], encoded(other)[:100])
    assert_array_equal(encoded(one, None, timeline)[:100], encoded(other, None, timeline)[:100])
    longer, groups = np.r_[one, [one[0]] * 30], np.r_[ROWS // 3, [0] * 30]
    assert_array_equal(encoded(longer, groups)[:N], encoded(one, groups[:N]))


def test_an_id_that_is_the_group_does_not_tell_how_long_a_customer_stays():
    rng = np.random.default_rng(0)
    stays = rng.random(200) < 0.5
    customer = np.arange(200).repeat(np.where(stays, 8, 2))
    names = ["".join(rng.choice(list("abcdefgh"), 8)) for _ in stays]
    X = pd.DataFrame({"who": np.array(names)[customer], "x": rng.normal(size=len(customer))})
    model = quick(["boosting"]).fit(X, stays[customer], groups=customer)
    assert model.leaderboard()["auc"].max() < 0.6


@pytest.mark.parametrize("kind", ["groups", "time"])
def test_honest_encodings_of_a_pair_are_kept(kind):
    rng, n = np.random.default_rng(0), 4000
    a, b = rng.integers(8, size=(2, n))
    y = rng.random(n) < rng.choice([0.1, 0.9], (8, 8))[a, b]
    X = pd.DataFrame({"a": pd.Categorical(a), "b": pd.Categorical(b), "day": np.arange(n) // 40})
    model = quick(["boosting"], **{"time": "day", "horizon": 2} if kind == "time" else {})
    model.fit(X, y, groups=np.arange(n) // 5 if kind == "groups" else None)
    assert {"a & b", "b & a"} & set(model.leaderboard()["derived"][0].split(", "))
