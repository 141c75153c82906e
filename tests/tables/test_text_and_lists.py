"""Columns of free text, tags and short lists of numbers."""

import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mc3_gpu._tables.features.text import TfIdf
from tests.tables.fitted_column import NOISE, FittedColumn, nan


def test_free_text_gives_its_length_and_frequent_words():
    texts = [f"Order {i}: {'sadly BROKEN' if i % 3 else 'fine'} on arrival" for i in range(90)]
    column = FittedColumn(texts)
    assert column.kind == "text"
    assert_allclose(np.exp(column.result[:, 0]), list(map(len, texts)), rtol=1e-5)
    assert_array_equal(column(["broken, not fine", "nothing known"])[:, 2:], [[1, 1, 0], [0, 0, 0]])


@pytest.mark.parametrize(
    ("joint", "key", "words"),
    [
        ("", "满意", "商店 包装 价格 颜色 快递 今天"),
        ("", "ดี", "สินค้า ราคา ร้าน ส่ง เร็ว มาก"),
        (" ", "अच्छा", "किताब दुकान सामान कीमत बहुत नहीं"),
    ],
)
def test_text_in_any_script_gives_its_words(joint, key, words):
    rng = np.random.default_rng(0)
    cells = [rng.permutation([key] * (k % 2) + words.split()) for k in range(200)]
    column = FittedColumn(list(map(joint.join, cells)))
    assert column.kind == "text"
    assert (np.arange(200) % 2).tolist() in column.result.T.tolist()


@pytest.mark.parametrize(
    "form", [list, tuple, np.array, json.dumps, *(s.join for s in ("|", ", ", "#"))]
)
def test_tags_give_their_count_and_a_flag_each(form):
    rng, tags = np.random.default_rng(0), ["red", "dark blue", "green", "grey", "pink", "tan"]
    cells = [rng.choice(tags, rng.integers(1, 5), replace=False).tolist() for _ in range(200)]
    column = FittedColumn(list(map(form, cells)))
    found = column.result.T.tolist()
    assert column.kind == "tags" and list(map(len, cells)) in found
    assert all([tag in cell for cell in cells] in found for tag in tags)


@pytest.mark.parametrize(
    "form", [list, tuple, np.array, lambda pair: "POINT ({} {})".format(*pair)]
)
def test_lists_of_one_length_give_their_numbers(form):
    pairs = NOISE.reshape(-1, 2)
    column = FittedColumn(list(map(form, pairs)))
    assert_allclose(column.result, pairs, rtol=1e-6)
    with pytest.warns(UserWarning, match="length 2 in training.*length 3"):
        assert np.isnan(column([[1.5, 2, 3]])).all()


def test_lists_of_varying_length_give_summary_statistics():
    column = FittedColumn([NOISE[k : k + 1 + k % 4].tolist() for k in range(100)])
    assert_array_equal(column([[4, 1, 7, 2], []]), [[4, 3.5, 1, 7, 4, 2], [0] + [nan] * 5])


def test_words_among_lists_of_any_length_are_reported():
    column = FittedColumn([NOISE[k : k + 1 + k % 4].tolist() for k in range(100)])
    with pytest.warns(UserWarning, match="'timed out', which is read as missing"):
        assert np.isnan(column(["timed out"])).all()


@pytest.mark.parametrize(("separator", "n_pairs"), [(",", 150), (", ", 0), (";", 0), ("|", 0)])
def test_a_few_multiselect_answers_show_that_the_numbers_are_tags(separator, n_pairs):
    rng = np.random.default_rng(0)
    sizes = [1] * 300 + [2] * n_pairs + [3] * 4
    cells = [rng.choice(9, size, replace=False) + 1 for size in sizes]
    column = FittedColumn([separator.join(map(str, cell)) for cell in cells])
    assert column.kind == "tags"
    assert all([k in cell for cell in cells] in column.result.T.tolist() for k in range(1, 10))


def test_one_typo_does_not_make_tags_of_decimals():
    column = FittedColumn([f"{k // 10},{k % 10}" for k in range(100)] + ["2,5,9"])
    assert_allclose(column.result[:, 0], [*np.arange(100) / 10, nan], rtol=1e-6)


SIGNED = [
    (":)", ":("),
    (";-)", ":-/"),
    ("HER2+", "HER2-"),
    ("C++", "C#"),
    ("-5", "5"),
    (">9", "<9"),
]


@pytest.mark.parametrize("pair", SIGNED)
def test_texts_keep_their_signs(pair):
    rng, y = np.random.default_rng(0), np.arange(120) % 2
    words = ["the", "well-known", "result", "came", "back", "late", "today,", "sadly"]
    texts = [" ".join(rng.permutation([*rng.choice(words, 6), pair[k]])) for k in y]
    found = FittedColumn(texts).result.T.tolist()
    assert y.tolist() in found or (1 - y).tolist() in found
    model, _ = TfIdf.fit(np.array(texts, object), np.ones(120))
    one, other = (model.transform(np.array([f"it is {end}"], object)) for end in pair)
    assert (one != other).nnz > 0
    earlier = TfIdf(model.hashes, model.idf)
    one, other = (earlier.transform(np.array([f"it is {end}"], object)) for end in pair)
    assert (one != other).nnz == 0


def test_a_cell_that_is_nested_too_deeply_is_refused():
    cell = []
    for _ in range(100_000):
        cell = [cell]
    with pytest.raises(ValueError, match="'x' holds a cell that is nested"):
        FittedColumn(pd.Series([cell, [1]]))


def test_unhashable_cells_are_read_as_text():
    assert_array_equal(
        FittedColumn([[1], [1], [1], {"a": 2}, {"a": 2}]).result[:, 0], [0, 0, 0, 1, 1]
    )
