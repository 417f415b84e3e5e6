"""Reading delimited text returns the cells that were written, in any dialect."""

import csv
import gzip
import io
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from threading import Event
from unittest.mock import patch

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from logitd import limits
from logitd.errors import InvalidInputError
from logitd.options import ReadOptions
from logitd.tables import delimited
from logitd.tables.csv_rows import override_field_size_limit
from logitd.tables.header import HeaderHints
from logitd.tables.read import read_batches

DEFAULT_HINTS = HeaderHints(column_names=frozenset({"a", "b"}))
TEXT_CELLS = st.text(st.sampled_from("xyzé東,;|\t \"'\n07."), max_size=6).map(str.strip)
CELLS = st.one_of(TEXT_CELLS, st.integers(-999, 9999).map(str), st.floats(-1e6, 1e6).map(repr))


@st.composite
def generate_rows(draw):
    column_count = draw(st.integers(2, 4))
    nonblank_rows = st.lists(CELLS, min_size=column_count, max_size=column_count).filter(any)
    rows = draw(st.lists(nonblank_rows, min_size=1, max_size=8))
    # Without a number, the first row could be one of units or questions, which is skipped.
    rows[0][draw(st.integers(0, column_count - 1))] = "1"
    return rows


def read_rows(content, hints=DEFAULT_HINTS):
    content = content.encode() if isinstance(content, str) else content
    batches = read_batches(io.BytesIO(content), ReadOptions(), hints, verbatim=True)
    return [[cell or "" for cell in row] for batch in batches for row in batch.frame.rows()]


@settings(max_examples=250)
@given(
    rows=generate_rows(),
    delimiter=st.sampled_from(",;\t|"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    line_ending=st.sampled_from(["\n", "\r\n"]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    title=st.sampled_from(["", "Sales report\n\n"]),
    is_gzipped=st.booleans(),
    chunk_bytes=st.sampled_from([16, 1 << 20]),
)
def test_read_round_trips_random_tables_in_random_dialects(
    rows, delimiter, quoting, line_ending, encoding, title, is_gzipped, chunk_bytes
):
    header = list("abcd"[: len(rows[0])])
    output = io.StringIO()
    csv.writer(output, delimiter=delimiter, quoting=quoting, lineterminator=line_ending).writerows([header, *rows])
    content = (title + output.getvalue()).encode(encoding)
    if is_gzipped:
        content = gzip.compress(content)
    with patch.multiple(delimited, MIN_CHUNK_BYTES=chunk_bytes, CHUNK_BYTES_PER_COLUMN=1, BATCH_BYTES_PER_COLUMN=1):
        assert read_rows(content) == rows


LAYOUT_CASES = {
    "aligned with spaces": ("a   b\n 1  x\n22  y \n", [["1", "x"], ["22", "y"]]),
    "sep directive": ("sep=;\na;b\n1,5;x\n", [["1,5", "x"]]),
    "carriage returns": ("a,b\r1,x\r2,\r", [["1", "x"], ["2", ""]]),
    "trailing delimiters and empty rows": ("a,b,\n1,x,\n\n,,\n2,y,\n", [["1", "x"], ["2", "y"]]),
    "quotation marks in unquoted cells": ('a,b\n1,5" pipe\n2,6" pipe\n', [["1", '5" pipe'], ["2", '6" pipe']]),
    "backslash escapes": ('a,b\n1,"say \\"hi\\", twice"\n2,"5\\""\n', [["1", 'say "hi", twice'], ["2", '5"']]),
    "literal backslashes": ('a,b\n"C:\\",1\n"\\""",2\n', [["C:\\", "1"], ['\\"', "2"]]),
    "regex as a column name": ("a,b,^c.d$\nx,,\n,,z\n", [["x", "", ""], ["", "", "z"]]),
    "R row names": ('"a" "b"\n"7" 1 "x y"\n"9" 2 "z"\n', [["7", "1", "x y"], ["9", "2", "z"]]),
    "R row names without quotes": ("a\tb\nFiat\t1\tx\nSaab\t2\ty\n", [["Fiat", "1", "x"], ["Saab", "2", "y"]]),
    "R row numbers with commas": ("a,b\n1,5,x\n2,6,y\n", [["1", "5", "x"], ["2", "6", "y"]]),
    "trailing delimiters below the header": ("a,b\n1,x,\n2,y,\n", [["1", "x"], ["2", "y"]]),
    "single quotes": ("'a','b'\n1,'x, y'\n2,'it''s'\n3,'5\" pipe'\n", [["1", "x, y"], ["2", "it's"], ["3", '5" pipe']]),
    "single-quoted names": ("'a';'b'\n1;O'Neil\n2;y\n3;z\n", [["1", "O'Neil"], ["2", "y"], ["3", "z"]]),
    "single-quoted values": ("a b\n1 'x y'\n2 'it\\'s'\n", [["1", "x y"], ["2", "it's"]]),
    "leading apostrophes": ("a,b\n'007,x\n'008,y\n", [["'007", "x"], ["'008", "y"]]),
    "one quoted word": ("a,b\n1,'x'\n2,y\n3,z\n", [["1", "'x'"], ["2", "y"], ["3", "z"]]),
    "one column with spaces": (
        "a\nnot a word\nis a word\nwas a word\n",
        [["not a word"], ["is a word"], ["was a word"]],
    ),
    "repeated header": ("a,b\n1,x\na,b\n2,y\n", [["1", "x"], ["2", "y"]]),
    "total row": ('a,b\nx,"1,5"\ny,2\nTotal,"3,5"\n', [["x", "1,5"], ["y", "2"]]),
    "total label with another value": ("a,b\nx,1\ny,2\ntotal,7\n", [["x", "1"], ["y", "2"], ["total", "7"]]),
    "total label with text": ("a,b\nx,p\ny,q\nsum,r\n", [["x", "p"], ["y", "q"], ["sum", "r"]]),
}


@pytest.mark.parametrize(("text", "expected_rows"), LAYOUT_CASES.values(), ids=LAYOUT_CASES)
def test_read_handles_irregular_layouts(text, expected_rows):
    assert read_rows(text) == expected_rows


def test_single_quotes_stay_in_the_values_of_a_model_that_has_them(server):
    rows = [{"g": f"'{level}'", "y": y} for level, y in ["a0", "a0", "a1", "b0", "b1", "b1"] * 5]
    model = server.train(rows, target="y")
    assert server.predict(model, "g,z\n'a',1\n'b',2\n") == server.predict(model, [rows[0], rows[-1]])


@pytest.mark.parametrize("row_names", ["13572468", "abcdefgh"])
def test_row_names_are_no_feature(server, row_names):
    lines = [f'"{name}" {index % 5} {index % 2}\n' for index, name in enumerate(row_names)]
    model = server.train('"x" "y"\n' + "".join(lines), target="y")
    assert [feature["name"] for feature in model["features"]] == ["x"]


def test_read_keeps_a_first_row_with_missing_values_in_a_headerless_file():
    hints = HeaderHints(column_counts=frozenset({2}))
    assert read_rows("red,\nblue,2\n", hints) == [["red", ""], ["blue", "2"]]


@pytest.mark.parametrize(
    ("text", "expected_code", "expected_detail"),
    [
        ("a,b,c\n1,x,1\n2,y\n3,z,1\n", "ragged_row", "line 3"),
        ('a,b\n1,"x\ny"\n2,y,0\n', "ragged_row", "line 4"),
        ("a,b\n3,5,x\n7,25,y\n", "ragged_row", "line 2"),
        ("1,0\n2,3,1\n4,5,0\n", "ragged_row", "line 1"),
        ('a,b\n1,x\n2,"y\n3,z\n', "unclosed_quote", "line 3"),
        ('a,b,c\n1,"x,1\n2,y,0\n3,"z,1\n4,w,0\n', "unclosed_quote", "line 2"),
        ("red,cat\nblue,dog\n", "ambiguous_header", "header="),
    ],
)
def test_read_rejects_malformed_text(text, expected_code, expected_detail):
    with pytest.raises(InvalidInputError) as error_info:
        read_rows(text)
    assert error_info.value.code == expected_code
    assert expected_detail in error_info.value.detail


def test_import_does_not_change_the_csv_field_size_limit():
    script = "import csv; csv.field_size_limit(1234); import logitd.tables.read; print(csv.field_size_limit())"
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "1234"


@pytest.mark.parametrize("line_ending", ["\n", "\r"], ids=["polars", "csv module"])
def test_read_accepts_a_cell_above_the_csv_field_size_limit_and_restores_it(line_ending):
    original_limit = csv.field_size_limit()
    long_cell = "x" * limits.MAX_CELL_BYTES
    assert len(long_cell) > original_limit
    assert read_rows(line_ending.join(["a,b", f"1,{long_cell}", "2,y", ""])) == [["1", long_cell], ["2", "y"]]
    assert csv.field_size_limit() == original_limit


def test_field_size_limit_is_restored_only_when_the_last_thread_exits():
    original_limit = csv.field_size_limit()
    second_thread_entered = Event()
    first_thread_exited = Event()

    @override_field_size_limit
    def get_limit_after_first_thread_exits():
        second_thread_entered.set()
        assert first_thread_exited.wait(timeout=60)
        return csv.field_size_limit()

    with ThreadPoolExecutor(1) as executor:
        with override_field_size_limit:
            future = executor.submit(get_limit_after_first_thread_exits)
            assert second_thread_entered.wait(timeout=60)
        first_thread_exited.set()
        assert future.result() == limits.MAX_CELL_BYTES
    assert csv.field_size_limit() == original_limit
