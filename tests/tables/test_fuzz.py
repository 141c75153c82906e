"""The parsers of cells, on text that is nearly right."""

import numpy as np
import pandas as pd
import pytest

from mc3_gpu._tables import TableEncoder
from tests.tables.kinds import every_kind

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")

PIECES = [
    *"0129.,-+:/ eE%$([{}])'\"|;#_TZ\0\n\u2212\u0663\u00b2\u0301\u5e74\U0001f600\ud800",
    *("", "99", "0000", "9" * 400, "e999", "inf", "nan", "None", "days", "pm", "Feb", "np.f("),
]


def mangled(text, rng):
    for _ in range(rng.integers(1, 4)):
        at = rng.integers(len(text) + 1)
        text = text[:at] + PIECES[rng.integers(len(PIECES))] + text[at + rng.integers(3) :]
    return text


def check(encoder, table):
    result = encoder.transform(table)
    assert result.shape == (len(table), len(encoder.categories)) and not np.isinf(result).any()
    for values, codes in zip(result.T, encoder.categories, strict=True):
        assert codes == 0 or set(values[~np.isnan(values)]) <= set(range(codes))


def fuzz(column, rng):
    """The number of attempts that gave features. The others must name the column."""
    clean, passed = TableEncoder.fit(column.to_frame()), 0
    texts = column.dropna().map(str).tolist()
    for fraction in (0.02, 0.3, 1):
        cells = [mangled(text, rng) if rng.random() < fraction else text for text in texts]
        table = pd.DataFrame({column.name: cells}, dtype=object)
        attempts = [(None, table), *((clean, table[k : k + 10]) for k in range(0, 40, 10))]
        for encoder, rows in attempts:
            try:
                check(encoder or TableEncoder.fit(rows), rows)
                passed += 1
            except ValueError as error:
                assert str(error).startswith(f"Column {column.name!r}"), rows
    return passed


@pytest.mark.parametrize("name", every_kind(np.random.default_rng(0), 10).columns)
def test_mangled_cells_give_features_or_an_error_that_names_the_column(name):
    rng = np.random.default_rng(0)
    assert fuzz(every_kind(rng, 120)[name], rng) >= 5
