"""Table files as people save them."""

import bz2
import datetime
import gzip
import io
import json
import lzma
import re
import sys
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyarrow import feather

from mc3_gpu._cli.files import Hints, delimited, open_table, sources, table
from mc3_gpu._cli.files.columns import as_frame, parse_text_column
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


def workbook(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def arrow_file(table, write=feather.write_feather, **options):
    write(table, buffer := io.BytesIO(), **options)
    return buffer.getvalue()


CELLS = [list(EXPECTED), *zip(*EXPECTED.values(), strict=True)]
JSON_LINES = "".join(json.dumps(dict(zip(EXPECTED, row, strict=True))) + "\n" for row in CELLS[1:])
DUPLICATED = pa.table([*EXPECTED.values(), EXPECTED["price"]], [*EXPECTED, "price"])


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "table"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        file = open_table(path, Hints(["label"], **options))
        columns = file.read()
        for name in columns.keys() - {"id", "label"} if file.is_text else ():
            columns[name] = parse_text_column(columns[name], file.decimal, False)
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
    "empty rows": CLEAN.replace("008", ",,,,\n008") + ",,,,\n",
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
    "parquet with an index": pd.DataFrame(EXPECTED).set_index("id").to_parquet(),
    "parquet with an index that counts": pd.DataFrame(EXPECTED, pd.RangeIndex(3, 6, name="count"))
    .drop(columns="count")
    .to_parquet(),
    "feather": arrow_file(pd.DataFrame(EXPECTED), chunksize=2),
    "feather with an index that counts": arrow_file(
        pd.DataFrame(EXPECTED, pd.RangeIndex(3, 6, name="count")).drop(columns="count"), chunksize=2
    ),
    "json lines": JSON_LINES,
    "json lines without nulls": JSON_LINES.replace('"price": null, ', "").replace("\n", "\r\n\n"),
    "json lines, packed": gzip.compress(JSON_LINES.encode("utf-16")),
    "excel": workbook(Data=CELLS),
    "excel with notes": workbook(Notes=[["Read me"]], Data=[[], *CELLS[:2], [], *CELLS[2:]]),
    "duplicate columns": DUPLICATED.to_pandas().to_csv(index=False),
    "duplicate columns in parquet": arrow_file(DUPLICATED, pq.write_table),
    "duplicate columns in feather": arrow_file(DUPLICATED),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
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
        (HEADER + ",,EUR,pieces,\n" + ROWS, "line 2, ',,EUR,pieces,', is skipped as units"),
        (CLEAN + "Total,,1234.25,12,\n", "totals"),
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
        ('[{"x": 1, "label": "a"}]', "line 1: .* not a whole JSON object"),
        ('{\n "x": [1]\n}', "line 1: .* one a line"),
        ("// today\n" + JSON_LINES, "line 1: '// today' is not a whole JSON object"),
        (JSON_LINES[:-9], "line 3: .* not a whole JSON object"),
        ('{"x": ' + "[" * 100_000, "line 1: a value is nested too deeply"),
        (CLEAN + "Source: the till\n", "line 5: .*'Source: the till'.*--footer-rows"),
        (SAME["feather"][:-12], "cut short"),
        (gzip.compress(SAME["parquet"]), "Unpack it"),
        (b"\xd0\xcf\x11\xe0" + bytes(99), "Save it as .xlsx"),
        (zipped(mimetype="", **{"content.xml": ""}), "another format than .xlsx"),
        ("x," * 100_000 + "label\n", "100,001 columns"),
        (CLEAN.replace("count", "price"), "several columns named 'price'"),
        ("x;label\n1,234;a\n2,500;b\n", "1,234.*--decimal"),
        (SAME["gzip"][:-12], "cut short"),
        (SAME["zstd"][:-12], "cut short"),
        (SAME["bzip2"][:20] + bytes(99), "damaged"),
        (SAME["parquet"][:-12], "cut short"),
        (zipped(train=CLEAN, test=CLEAN), "2 files"),
        (SAME["excel"][:-12], "cut short"),
        (workbook(Empty=[]), "is empty"),
        (bytes(range(256)), "not text"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 30 else "",
)
def test_ambiguous_files_are_refused(read, content, message):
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


@pytest.mark.parametrize("form", ["gzip", "parquet", "feather", "json lines", "excel"])
def test_a_table_that_memory_cannot_hold_is_refused(read, monkeypatch, form):
    monkeypatch.setattr("mc3_gpu._cli.files.table.free_bytes", lambda xp: 100)
    with pytest.raises(MemoryError, match="sample of its rows"):
        read(SAME[form])


def test_batches_of_long_texts_are_short(tmp_path, monkeypatch):
    monkeypatch.setattr(table, "BATCH_BYTES", 5000)
    (tmp_path / "table").write_text("x,unused\n" + f"1,{'a' * 999}\n" * 20)
    assert [len(batch["x"]) for batch in open_table(tmp_path / "table", Hints()).batches("x")] == [
        5
    ] * 4


def test_parquet_batches_count_a_repeated_text_each_time(tmp_path, monkeypatch, read):
    monkeypatch.setattr(table, "BATCH_BYTES", 5500)
    sizes = pd.Categorical(["S", "L"] * 50, ["S", "M", "L"], ordered=True)
    frame = pd.DataFrame({"x": "a" * 999, "size": sizes})
    frame.to_parquet(tmp_path / "table")
    file = open_table(tmp_path / "table", Hints())
    assert {len(batch["x"]) for batch in file.batches(["x"])} == {5}
    assert as_frame(file.read())["size"].equals(frame["size"])


@pytest.mark.parametrize(("line", "content"), [(1, f"x,y,{CLEAN}"), (5, f"{CLEAN},,,,,,1")])
def test_too_many_columns_are_refused(read, monkeypatch, line, content):
    monkeypatch.setattr(table, "MAX_COLUMNS", 6)
    monkeypatch.setattr(delimited, "MAX_COLUMNS", 6)
    with pytest.raises(ValueError, match=f"Line {line} of .* 7 columns, and the limit is 6"):
        read(content)


@pytest.mark.parametrize("separator", [",", ", ", "\t"])
def test_quotes_that_swallow_rows_are_refused(read, separator):
    with pytest.raises(ValueError, match="line 2: a quote"):
        read('text,label\n"so good,a\nplain,b\n12 inch",a\nlast,b\n'.replace(",", separator))


@pytest.mark.parametrize("text", ["Well, no.\nNever", "Dear Sir,\n\nthanks, truly\nBo", "a\nb"])
def test_prose_may_span_lines(read, text):
    assert read(f'text,label\n"{text}",a\nlast,b\n')["text"] == [text, "last"]


@pytest.mark.parametrize("orient", ["columns", "index", "split", "table"])
def test_a_table_in_one_json_object_is_not_one_row(read, orient):
    with pytest.raises(ValueError, match="orient='records', lines=True"):
        read(pd.DataFrame(EXPECTED).to_json(orient=orient))
    assert read('{"tags": [1], "label": "a"}') == {"tags": ["[1]"], "label": ["a"]}


def test_a_first_row_with_words_for_missing_values_is_data(read):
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
    monkeypatch.setattr(table, "BATCH_CELLS", 4)
    assert read("x,label\n01,a\n1.10,b\n2,a\nB7,b\n")["x"] == ["01", "1.10", "2", "B7"]


@pytest.mark.parametrize("filler", range(3))
def test_utf_8_is_known_by_a_late_letter_that_two_blocks_share(read, filler):
    text = "x" * (2**16 - 9 + filler) + "東京"
    assert read(f"label\n{text}\n")["label"] == [text]


def test_json_keeps_long_integers_late_keys_and_values_of_any_type(read, monkeypatch):
    monkeypatch.setattr("mc3_gpu._cli.files.json_lines.SAMPLED_CHARACTERS", 0)
    rows = [{"id": 2**62 + 1, "x": 1, "label": "a"}, {"id": None, "x": "many", "tags": ["é", "b"]}]
    found = read("\n".join(map(json.dumps, rows)))
    assert found.pop("label") == ["a", ""]
    assert found == {"id": [str(2**62 + 1), ""], "x": ["1", "many"], "tags": ["", '["é", "b"]']}


def test_a_workbooks_numbers_and_dates_do_not_depend_on_the_decimal_mark(read):
    day = datetime.datetime(2024, 2, 1)
    rows = [["x", "day"], [1.234, day], ["2,5", day + datetime.timedelta(hours=8)]]
    expected = {"x": [1.234, 2.5], "day": ["2024-02-01", "2024-02-01 08:00:00"]}
    assert read(workbook(Data=rows)) == expected
    assert read(workbook(Data=rows[:2]), trained_decimal=",")["x"] == [1.234]
    assert read(workbook(Data=[["x"], ["1.234,5"], ["2.500"]]))["x"] == [1234.5, 2500]


@pytest.mark.parametrize("other", [CELLS[:2], [row[:4] for row in CELLS], [[*CELLS[0], "note"]]])
def test_a_second_sheet_of_rows_is_refused_unless_hidden(read, other):
    content = workbook(Jan=CELLS, Feb=other)
    with pytest.raises(ValueError, match="sheets 'Jan' and 'Feb'"):
        read(content)
    book = openpyxl.load_workbook(io.BytesIO(content))
    book["Feb"].sheet_state = "hidden"
    book.save(buffer := io.BytesIO())
    assert read(buffer.getvalue()) == EXPECTED


def test_a_choice_among_different_sheets_is_reported(read):
    with pytest.warns(UserWarning, match="only the sheet 'Train' is read"):
        assert read(workbook(Train=CELLS, Summary=[["label", "rows"], ["a", 2]])) == EXPECTED


def rewritten(content, *replacements):
    with zipfile.ZipFile(io.BytesIO(content)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    for old, new in replacements:
        assert any(re.search(old, text) for text in members.values())
        members = {name: re.sub(old, new, text) for name, text in members.items()}
    return zipped(**members)


def test_formulas_need_their_saved_values(read):
    content = workbook(Data=[["x", "label"], [1, "a"], ["=A2*2", "b"]])
    value, as_excel_saves = rb"<v ?/>|<v></v>", (rb'fullCalcOnLoad="1"', b"")
    for each in ([], [as_excel_saves], [(value, b"<v>0</v>")]):
        with pytest.raises(ValueError, match="column 'x' has formulas whose values were never"):
            read(rewritten(content, *each))
    assert read(rewritten(content, as_excel_saves, (value, b"<v>2</v>")))["x"] == [1, 2]


def test_a_dropped_column_may_hold_anything(tmp_path):
    (tmp_path / "table").write_bytes(workbook(Data=[["x", "x", "f", "y"], [1, 2, "=A2", 3]]))
    columns = open_table(tmp_path / "table", Hints()).read(dropped=["x", "f"])
    assert as_frame(columns).to_dict("list") == {"y": ["3"]}


def test_a_workbook_names_its_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(ImportError, match=r"mc3-gpu\[excel\]"):
        read(SAME["excel"])


@pytest.mark.parametrize("form", ["json lines", "feather", "excel"])
def test_every_format_has_the_limit_on_columns(read, monkeypatch, form):
    monkeypatch.setattr(table, "MAX_COLUMNS", 4)
    with pytest.raises(ValueError, match="5 columns, and the limit is 4"):
        read(SAME[form])


@pytest.mark.parametrize("form", ["json lines", "parquet"])
def test_formats_without_header_rows_refuse_the_options(read, form):
    with pytest.raises(ValueError, match="Leave out --header-rows and --footer-rows"):
        read(SAME[form], footer_rows=1)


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
