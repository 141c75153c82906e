"""Table files as people save them."""

import bz2
import gzip
import io
import lzma
import re
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from mc3_gpu._cli.files import delimited, layout, open_table, parquet, sources
from mc3_gpu._cli.files.columns import as_frame, for_training
from mc3_gpu._cli.files.layout import Hints
from mc3_gpu._cli.output import write_csv

HEADER = "id,city,price,count,label\n"
ROWS = '007,"Köln, DE",1234.5,3,a\n008,Oslo,,4,b\n009,Oslo,-0.25,5,a\n'
CLEAN = HEADER + ROWS
EXPECTED = {
    "id": ["007", "008", "009"],
    "city": ["Köln, DE", "Oslo", "Oslo"],
    "price": [1234.5, None, -0.25],
    "count": [3, 4, 5],
    "label": ["a", "b", "a"],
}
EUROPEAN = "id;city;price;count;label\n007;Köln, DE;1.234,5;3;a\n008;Oslo;;4;b\n009;Oslo;-0,25;5;a"


def zipped(**members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return buffer.getvalue()


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        file = open_table(path, Hints(["label"], **options))
        columns = file.read()
        for name in columns.keys() - {"id", "label"} if file.separator else ():
            columns[name] = for_training(columns[name], file.decimal, False)
        frame = as_frame(columns)
        return frame.astype(object).where(frame.notna(), None).to_dict("list")

    return read


SAME = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16, big end first": f"\ufeff{CLEAN}".encode("utf-16-be"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "blank lines": "\n" + CLEAN.replace("\n", "\n  \n\n"),
    "spaces": CLEAN.replace(",", " , ").replace('Köln ,  DE" ', 'Köln, DE"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "joined": CLEAN.replace("009", HEADER + "009"),
    "NA": CLEAN.replace(",,", ",NA,"),
    "question mark": CLEAN.replace(",,", ",?,"),
    "tabs": CLEAN.replace(",", "\t").replace("\t DE", ", DE"),
    "decimal comma": EUROPEAN,
    "gzip": gzip.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "xz": lzma.compress(CLEAN.encode()),
    "zstd": pa.compress(CLEAN.encode(), "zstd", asbytes=True),
    "zip": zipped(train=CLEAN),
    "parquet": pd.DataFrame(EXPECTED, index=[5, 1, 2]).to_parquet(),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("form", SAME)
def test_other_forms_give_the_clean_result(read, form):
    assert read(SAME[form]) == EXPECTED


@pytest.mark.parametrize(
    ("content", "warning"),
    [
        (CLEAN.encode("cp1252"), "Windows-1252"),
        ("label\n\n" + CLEAN, "header is on line 3"),
        ("Sales,,,,\nExported,today,,,\n" + CLEAN, "header is on line 3"),
        ("a,a,b,b,c\n" + CLEAN, "header is on line 2"),
        ("sep=;\n" + EUROPEAN, "header is on line 2"),
        (HEADER + ",,EUR,pieces,\n" + ROWS, "first row"),
        (CLEAN + "Total,,1234.25,12,\n", "totals"),
        (CLEAN + ",,,,\n", "only separators"),
    ],
)
def test_what_is_skipped_or_guessed_is_reported(read, content, warning):
    with pytest.warns(UserWarning, match=warning):
        assert read(content) == EXPECTED


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        (HEADER, "no rows"),
        (CLEAN + "010,Oslo,3", "line 5: the row has 3 fields"),
        (CLEAN.replace("008,Oslo", "008,Oslo,NO"), "line 3: the row has 6 fields"),
        (CLEAN.replace("4,b", '4,"b'), "line 3: a quote is never closed"),
        (CLEAN.replace("Oslo,,", '"Oslo,,').replace("Oslo,-", '"Big" town,-'), "line 3: a quote"),
        ('{"x": 1, "label": "a"}\n' * 3, "is JSON"),
        ("x," * 100_000 + "label\n", "100,001 columns"),
        (CLEAN.replace("count", "price"), "several columns named 'price'"),
        ("x;label\n1,234;a\n2,500;b\n", "1,234.*--decimal"),
        (SAME["gzip"][:-12], "cut short"),
        (SAME["zstd"][:-12], "cut short"),
        (SAME["bzip2"][:20] + bytes(99), "damaged"),
        (SAME["parquet"][:-12], "cut short"),
        (zipped(train=CLEAN, test=CLEAN), "2 files"),
        (zipped(**{"[Content_Types].xml": ""}), "Excel"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_doubtful_files_are_refused(read, content, message):
    with pytest.raises(ValueError, match=message):
        read(content)


def test_options_settle_what_is_ambiguous(read):
    assert read("x;label\n1.234;a\n", decimal=",")["x"] == [1234]
    assert read("x;label\n1.234;a\n", decimal=".")["x"] == [1.234]
    assert read("x,label\n1,да\n".encode("cp1251"), encoding="cp1251")["label"] == ["да"]


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_wrong_byte_order_is_named(read, encoding):
    assert read(CLEAN.encode(encoding), encoding=encoding) == EXPECTED
    with pytest.raises(ValueError, match=r"not text in utf-16.*--encoding"):
        read(CLEAN.encode(encoding)[1:-1], encoding=encoding)


@pytest.mark.parametrize("cell", ["x" * 2000, '"' + "x\n" * 1000])
def test_a_row_over_the_limit_is_named(read, monkeypatch, cell):
    monkeypatch.setattr(sources, "MAX_ROW_LENGTH", 1000)
    monkeypatch.setattr(delimited, "MAX_ROW_LENGTH", 1000)
    with pytest.raises(ValueError, match="line 3: the row is over the limit"):
        read(CLEAN.replace("008,Oslo", f"008,{cell}"))


@pytest.mark.parametrize("form", ["gzip", "parquet"])
def test_a_table_that_memory_cannot_hold_is_refused(read, monkeypatch, form):
    monkeypatch.setattr("mc3_gpu._cli.files.columns.free_bytes", lambda xp: 100)
    with pytest.raises(MemoryError, match="sample of its rows"):
        read(SAME[form])


def test_batches_of_long_texts_are_short(tmp_path, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_BYTES", 5000)
    (tmp_path / "table").write_text("x,unused\n" + f"1,{'a' * 999}\n" * 20)
    assert [len(batch["x"]) for batch in open_table(tmp_path / "table", Hints()).batches("x")] == [
        5
    ] * 4


def test_parquet_batches_count_a_repeated_text_each_time(tmp_path, monkeypatch, read):
    monkeypatch.setattr(parquet, "BATCH_BYTES", 5500)
    sizes = pd.Categorical(["S", "L"] * 50, ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"x": "a" * 999, "size": sizes})
    frame.to_parquet(tmp_path / "table")
    file = open_table(tmp_path / "table", Hints())
    assert {len(batch["x"]) for batch in file.batches(["x"])} == {5}
    assert as_frame(file.read())["size"].equals(frame["size"])


@pytest.mark.parametrize(("line", "content"), [(1, f"x,y,{CLEAN}"), (5, f"{CLEAN},,,,,,1")])
def test_too_many_columns_are_refused(read, monkeypatch, line, content):
    monkeypatch.setattr(layout, "MAX_COLUMNS", 6)
    with pytest.raises(ValueError, match=f"Line {line} of .* 7 columns, and the limit is 6"):
        read(content)


def test_quotes_that_may_have_swallowed_rows_are_reported(read):
    with pytest.warns(UserWarning, match="lines 2 to 4"):
        read('text,label\n"so good,a\nplain,b\n12 inch",a\nlast,b\n')


def test_a_first_row_with_words_for_gaps_is_data(read):
    with pytest.warns(UserWarning, match="read as data"):
        assert read(f"{HEADER}B6,Oslo,unknown,unknown,a\n{ROWS}")["id"][0] == "B6"


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_give_a_table_or_a_clear_error(read):
    rng = np.random.default_rng(0)
    pieces = [*(bytes([code]) for code in b'",;\t|\r\n\0 .1\xff\xc3'), b"Total", b"label", b""]
    forms = [form if isinstance(form, bytes) else form.encode() for form in SAME.values()]
    outcomes = set()
    for _ in range(400):
        content = bytearray(forms[rng.integers(len(forms))])
        for at in rng.integers(len(content), size=rng.integers(1, 6)):
            content[at : at + rng.choice([0, 1, 9])] = pieces[rng.integers(len(pieces))]
        try:
            outcomes.add(len(set(map(len, read(bytes(content)).values()))))
        except ValueError as error:
            assert re.match(r"\S*/table\b|In column", str(error)), content
            outcomes.add("refused")
    assert outcomes == {1, "refused"}


def test_a_category_called_total_is_data(read):
    assert read("x,label\n1,part\n2,total\n")["label"] == ["part", "total"]


def test_text_in_a_late_chunk_keeps_the_whole_column_as_written(read, monkeypatch):
    monkeypatch.setattr(delimited, "BATCH_CELLS", 4)
    assert read("x,label\n01,a\n1.10,b\n2,a\nB7,b\n")["x"] == ["01", "1.10", "2", "B7"]


def test_only_formulas_are_escaped(tmp_path):
    safe = ["-1", "+1.5", "-", "007", "<=50K", 'a,"b"\nc', "a\r=1"]
    formulas = ["=1+1", "@SUM(A1)", "-2+3", "+cmd"]
    chunks = [pd.DataFrame({"x": safe, "p": np.nan}), pd.DataFrame({"x": formulas, "p": 0.5})]
    with pytest.warns(UserWarning, match="--no-escape"):
        assert write_csv(tmp_path / "out", chunks) == 11
    assert pd.read_csv(tmp_path / "out")["x"].tolist() == safe + [f"'{text}" for text in formulas]
    write_csv(tmp_path / "out", chunks, escape=False)
    assert pd.read_csv(tmp_path / "out")["x"].tolist() == safe + formulas


def test_a_failed_write_leaves_the_old_file(tmp_path):
    def chunks():
        yield pd.DataFrame({"x": ["new"]})
        raise ValueError("midway")

    (tmp_path / "out").write_text("old")
    with pytest.raises(ValueError, match="midway"):
        write_csv(tmp_path / "out", chunks())
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]
