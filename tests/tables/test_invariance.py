"""For every kind of column, a row's prediction is the same however the row arrives."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mc3_gpu._cli import main
from tests.helpers import quick, reloaded
from tests.tables.kinds import every_kind

# A warning would mean that something was left unread.
pytestmark = pytest.mark.filterwarnings("error::UserWarning")


class Case:
    def __init__(self, seed):
        self.rng = np.random.default_rng(seed)
        X, self.new = every_kind(self.rng, 300), every_kind(self.rng, 40)
        self.clf = quick(["logistic", "sparse"], combiner="vote")
        self.clf.fit(X, X["number"].fillna(1000) + self.rng.normal(0, 500, len(X)) > 1000)
        self.features = self.clf._state.encoder.transform(self.new)
        self.proba = self.clf.predict_proba(self.new)

    def check(self, table, rows=slice(None)):
        encoder = self.clf._state.encoder
        names = np.array([self.new.columns[c.position] for c in encoder.used for _ in c.categories])
        same = np.isclose(encoder.transform(table), self.features[rows], atol=1e-6, equal_nan=True)
        assert not set(names[~same.all(axis=0)])
        assert_allclose(self.clf.predict_proba(table), self.proba[rows], atol=1e-5)


@pytest.fixture(scope="module", params=range(3))
def case(request):
    return Case(request.param)


def test_each_column_is_read_as_its_kind(case):
    kinds = case.clf.columns().set_index("column")["kind"].to_dict()
    assert kinds == {name: name.split(",")[0] for name in case.new}
    assert np.ptp(case.proba[:, 0]) > 0.1


def test_alone(case):
    for row in case.rng.choice(len(case.new), 12, replace=False):
        case.check(case.new.iloc[[row]], [row])
        case.check([case.new.iloc[row].to_dict()], [row])


def test_in_any_batch_and_order_of_columns(case):
    for size in (2, 3, 9, 100):
        rows = case.rng.integers(len(case.new), size=size)
        case.check(case.new.iloc[rows, case.rng.permutation(case.new.shape[1])], rows)
    case.check(case.new.astype(object))


def test_after_saving_the_model(case):
    assert_allclose(reloaded(case.clf).predict_proba(case.new), case.proba, atol=1e-7)


def test_after_csv(case):
    """pandas guesses types anew for each file, and would itself turn "3.10" into 3.1."""
    kept = dict.fromkeys(["category, versions", "number, thousands points"], str)
    for rows in (np.arange(len(case.new)), *case.rng.integers(len(case.new), size=(4, 1))):
        text = case.new.iloc[rows].to_csv(index=False)
        for dtype in (kept, str):
            case.check(pd.read_csv(io.StringIO(text), dtype=dtype), rows)


def as_parquet(table):
    """Parquet has no categories of intervals."""
    bins = table["category, bins"].cat.rename_categories(str)
    return table.assign(**{"category, bins": bins}).to_parquet()


def test_after_parquet(case):
    case.check(pd.read_parquet(io.BytesIO(as_parquet(case.new))))


@pytest.mark.parametrize("form", ["csv", "parquet"])
def test_through_the_command_line(case, form, tmp_path, capsys):
    model, data, out = (tmp_path / name for name in ("model", "data", "out"))
    case.clf.save(model)
    for rows in (np.arange(len(case.new)), *case.rng.integers(len(case.new), size=(2, 1))):
        table = case.new.iloc[rows]
        data.write_bytes(table.to_csv().encode() if form == "csv" else as_parquet(table))
        assert main(["predict", str(model), str(data), "--proba", "--out", str(out)]) == 0
        assert "warning" not in capsys.readouterr().err
        assert_allclose(pd.read_csv(out)["prediction"], case.proba[rows, 1], atol=1e-5)
