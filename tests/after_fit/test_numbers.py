"""Everything after the fit of a regressor: leakage, inspection, report, distillation and plots."""

import re
import warnings
from itertools import permutations, product

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.inspection import permutation_importance

from mc3_gpu import DistilledRegressor, plot
from tests.helpers import quick_regressor as quick
from tests.helpers import reloaded

MAE, RMSLE = "neg_mean_absolute_error", "neg_root_mean_squared_log_error"
RMSE = "neg_root_mean_squared_error"


def houses(n=400, seed=0):
    """A table whose price is the sum of an effect of `area`, one of `town`, and noise."""
    rng = np.random.default_rng(seed)
    X = pd.DataFrame({"area": rng.uniform(40, 200, n), "town": rng.choice(["Ash", "Elm"], n)})
    X["noise"] = np.where(rng.random(n) < 0.1, np.nan, rng.normal(size=n))
    price = 2000 * X["area"] + 90_000 * (X["town"] == "Elm") + rng.gamma(4, 10_000, n)
    return X, price.to_numpy(copy=True)


@pytest.fixture(scope="module")
def reg():
    return reloaded(quick(["linear", "boosting"]).fit(*houses()))


@pytest.mark.parametrize(
    ("leak", "how"),
    [
        (lambda y: np.log(y + 1), "its value alone tells the target"),
        (lambda y: np.random.default_rng(0).permutation(99)[(y // 8000).astype(int)], "the target"),
        (lambda y: np.where(y > 0, np.arange(len(y)) / 7, np.nan), "where the target is not 0"),
    ],
)
def test_a_column_that_gives_the_number_away_is_named(leak, how):
    X, y = houses()
    y = y * (np.arange(400) % 3 > 0)
    with pytest.warns(UserWarning, match=f"^Column 'tax' gives the label away: [^.]*{how}. Drop"):
        quick().fit(X.assign(tax=leak(y)), y)


def test_a_strong_column_and_sorted_rows_are_no_leak():
    X, y = houses()
    order = np.argsort(y := y - 90_000 * (X["town"] == "Elm").to_numpy())
    with warnings.catch_warnings(action="error"):
        quick().fit(X.iloc[order], y[order])


def test_importances_are_in_the_users_unit_and_take_the_training_table(reg):
    X, y = houses(seed=1)
    expected = permutation_importance(reg, X, y, scoring=RMSE, random_state=0).importances_mean
    for rows in ((X, y), houses()):
        found = reg.importances(*rows, max_rows=300)
        assert found["column"].tolist() == ["area", "town", "noise"]
        assert found["importance"].tolist() == pytest.approx(expected, rel=0.15, abs=1000)
    assert reg.drift(X.assign(area=X["area"] * 10))["finding"].iloc[0]


def test_training_rows_are_refused_as_test_rows(reg, tmp_path):
    pytest.importorskip("jinja2")
    X, y = houses()
    for method in (reg.importances, lambda *rows: reg.report(tmp_path / "report.html", *rows)):
        with pytest.raises(ValueError, match="the model's training rows"):
            method(X[:200], y[:200])


@pytest.mark.parametrize(
    ("scale", "shift", "scoring"), [(1e9, 0, RMSE), (1e-9, 1e3, MAE), (1, 0, RMSLE)]
)
def test_explanations_are_exact_shapley_values_in_any_unit(scale, shift, scoring):
    pytest.importorskip("shap")
    (X, y), new = houses(), houses(3, 1)[0]
    model, background = quick(scoring=scoring).fit(X, y * scale + shift), X[:60]

    def worth(row, known):
        return model.predict(background.assign(**new.iloc[row][list(known)])).mean()

    exact = np.zeros((3, 3))
    with warnings.catch_warnings(action="ignore"):  # of constant columns
        for row, (j, name) in product(range(3), enumerate(X)):
            for order in permutations(X):
                before = order[: order.index(name)]
                exact[row, j] += (worth(row, [*before, name]) - worth(row, before)) / 6
    found = model.explain(new, background=background)
    assert found.values == pytest.approx(exact, abs=0.03 * scale * y.std())
    for each in (found, model.explain(new), model.explain(new, background=X[:4])):
        total = each.base_values + each.values.sum(axis=1)
        assert total - shift == pytest.approx(model.predict(new) - shift, rel=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("scoring", [RMSE, RMSLE, "neg_mean_poisson_deviance"])
def test_the_reports_figures_are_scikit_learns_and_show_no_row(scoring, tmp_path):
    numbers_in_row = pytest.importorskip("tests.after_fit.report.test_page").numbers_in_row
    (X, y), (new, new_y), path = houses(), houses(seed=1), tmp_path / "report.html"
    new_y[7] = 1_234_500
    new.loc[7, "town"] = "Oak"
    model = reloaded(quick(scoring=scoring).fit(X, y), keep_rows=True)  # for out-of-fold scores
    model.report(path, new, new_y, segments="town")
    page = re.sub(r"(?<=\d),(?=\d)", "", path.read_text("utf-8"))
    predicted, (low, high) = model.predict(new), model.predict_interval(new).T
    expected = {"MAE": metrics.mean_absolute_error, "R²": metrics.r2_score}
    expected |= {"RMSE": metrics.root_mean_squared_error}
    expected |= {"RMSLE": metrics.root_mean_squared_log_error} if scoring == RMSLE else {}
    for name, metric in expected.items():
        tested, least, most, out_of_fold = numbers_in_row(page, name)[:4]
        assert tested == pytest.approx(metric(new_y, predicted), 0.005) and least < tested < most
        assert out_of_fold == pytest.approx(metric(y, model.oof_prediction_), 0.005)
    covered = np.mean((low <= new_y) & (new_y <= high))
    assert numbers_in_row(page, "90%")[0] == pytest.approx(covered, abs=6e-4)
    elm = new["town"] == "Elm"
    found = numbers_in_row(page, "Elm")[:3]
    assert found == pytest.approx([elm.sum(), new_y[elm].mean(), predicted[elm].mean()], 1e-3)
    assert "1234500" not in page and re.search(r"<th>7</th>\s*<td[^>]*>too low by about", page)
    model.report(path, new, new_y, show_rows=True)
    assert "1,234,500" in path.read_text("utf-8")


@pytest.mark.parametrize(("scoring", "signs"), [(RMSE, {"area": 1, "noise": -1}), (RMSLE, None)])
def test_a_distilled_regressor_and_its_graph(scoring, signs, tmp_path):
    (X, y), new = houses(), houses(seed=1)[0]
    y = np.maximum(y - 300_000, 0) * 1e4 if signs else y
    model = quick(["boosting"], scoring=scoring, monotonic_cst=signs).fit(X, y)
    small = reloaded(model.distill(X, n_rows=3000))
    assert type(small) is DistilledRegressor and small.scoring == scoring
    found = small.predict(new)
    assert metrics.r2_score(model.predict(new), found) > 0.98 and found.min() >= 0
    distance = abs(small.predict(X) - model.predict(X)).mean()
    assert small.report_.loc["student", "distance"] == pytest.approx(distance)
    for name, sign in (signs or {}).items():
        step = np.random.default_rng(0).exponential(new[name].std() / 10, len(new))
        moved = small.predict(new.assign(**{name: new[name] + step}))
        assert (sign * (moved - found)).min() >= -1e-6 * y.std()

    pytest.importorskip("onnx")
    small.to_onnx(path := tmp_path / "model.onnx")
    session = pytest.importorskip("onnxruntime").InferenceSession(path)
    types = {"area": np.float32, "town": object, "noise": np.float32}
    [result] = session.run(["prediction"], {k: new[[k]].to_numpy(t) for k, t in types.items()})
    assert result.shape == found.shape and result == pytest.approx(found, abs=1e-4 * y.std())


def test_plots(reg):
    pytest.importorskip("shap")
    figure = pytest.importorskip("matplotlib.figure").Figure()
    (X, y), axes, board = houses(50, 1), iter(figure.subplots(5)), reg.leaderboard()[:-1]
    assert plot.levels(reg, ax=next(axes)).lines[0].get_ydata() == pytest.approx(board["r2"].mean())
    last = plot.gains(reg, metric="mae", ax=next(axes)).lines[1].get_xdata()
    assert list(last) == sorted(board["mae"], reverse=True)
    assert 0.3 < plot.agreement(reg, X, ax=next(axes)).images[0].get_array()[0, 1] < 1
    ax = plot.explanation(reg.explain(X[:1], background=X[:8]), ax=next(axes))
    assert ax.get_title().endswith(f"to {reg.predict(X[:1])[0]:,.7g}") and len(ax.patches) == 3
    with pytest.raises(ValueError, match="'r2', 'rmse', 'mae'"):
        plot.levels(reg, metric="auc")
    with pytest.raises(TypeError, match="needs a classifier"):
        plot.calibration(reg, y, X=X)
