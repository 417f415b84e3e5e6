"""Every file format gives the same model, and an invalid file gives an error that names the cause."""

import gzip
import io
import json
from datetime import date

import polars as pl
import pytest
import xlsxwriter

from tests.binary_files import serialize_statistical_file, serialize_xls, serialize_zip
from tests.server import assert_error_response, assert_json_response
from tests.tables import FIT_OPTIONS, get_coefficients, serialize_parquet, serialize_workbook

COLUMN_NAMES = ["size", "day", "city", "y"]
CITIES = ["Zürich", "São Paulo", "Köln"]
ROWS = [
    [None if index == 4 else index * 1.25, date(2024, 1 + index % 3, 13 + index), CITIES[index % 3], index**2 % 5 % 2]
    for index in range(12)
]
FRAME = pl.DataFrame(ROWS, schema=COLUMN_NAMES, orient="row")
PLAIN_CSV = FRAME.write_csv()
JSON_LINES = FRAME.write_ndjson()
FILES_BY_FORMAT = {
    "european csv": FRAME.write_csv(separator=";", decimal_comma=True, date_format="%d.%m.%Y").encode("cp1252"),
    "american csv": FRAME.write_csv(date_format="%m/%d/%Y", quote_style="always", null_value="N/A").encode("utf-8-sig"),
    "utf-16 tsv": FRAME.write_csv(separator="\t", line_terminator="\r\n").encode("utf-16"),
    "csv with title and total": f"Report,,,\n\n{PLAIN_CSV},,,\nTotal,,,{FRAME['y'].sum()}\n",
    "concatenated csv": FRAME[:5].write_csv() + FRAME[5:].write_csv(),
    "gzipped csv": gzip.compress(PLAIN_CSV.encode()),
    "json lines": JSON_LINES,
    "json lines with carriage returns": JSON_LINES.replace("\n", "\r"),
    "gzipped json lines": gzip.compress(JSON_LINES.encode()),
    "json rows": json.loads(FRAME.write_json()),
    "parquet": serialize_parquet(FRAME),
    "xls": serialize_xls([COLUMN_NAMES, *ROWS]),
    "zipped csv": serialize_zip({"t/t.csv": PLAIN_CSV, "__MACOSX/t/._t.csv": "\0", "README.txt": "a", "a.pdf": "b"}),
    "zipped csv without a suffix": serialize_zip({"t/": "", "t/table": PLAIN_CSV, "t/.DS_Store": "\0"}),
    "zipped gzipped csv": serialize_zip({"t.csv.gz": gzip.compress(PLAIN_CSV.encode())}),
    "zipped parquet": serialize_zip({"t.parquet": serialize_parquet(FRAME)}),
    "zipped xlsx": serialize_zip({"t.xlsx": serialize_workbook([COLUMN_NAMES, *ROWS]), "~$t.xlsx": "lock"}),
    "zipped stata": serialize_zip({"t.dta": serialize_statistical_file("dta", FRAME)}),
    **{suffix: serialize_statistical_file(suffix, FRAME) for suffix in ("dta", "sav", "sas7bdat", "xport")},
    "xlsx": serialize_workbook([["Notes"], ["none"]], [["Report"], [], COLUMN_NAMES, *ROWS]),
}
INVALID_FILE_CASES = {
    "empty body": (b"", "no_table", ""),
    "blank lines": (b"\n\n", "empty_table", "no rows"),
    "csv with only a header": (b"x,y\n", "empty_table", ""),
    "xlsx with only a header": (serialize_workbook([["x", "y"]]), "empty_table", ""),
    "stripped newlines": (b"x,y1,02,1", "no_line_ends", "--data-binary"),
    "html": (b"<!DOCTYPE html>\n<p>", "not_a_table", "web page"),
    "truncated gzip": (FILES_BY_FORMAT["gzipped csv"][:-20], "not_a_table", "gzip file is damaged"),
    "truncated parquet": (FILES_BY_FORMAT["parquet"][:-20], "not_a_table", "Parquet file is damaged"),
    "truncated xlsx": (FILES_BY_FORMAT["xlsx"][:-200], "not_a_table", "not a readable workbook"),
    "truncated stata": (FILES_BY_FORMAT["dta"][:-300], "not_a_table", "Stata file cannot be read"),
    "word document": (serialize_zip({"[Content_Types].xml": "<Types/>"}), "not_a_table", "not a readable workbook"),
    "zip of two tables": (serialize_zip({"a.csv": "x", "b.xlsx": "x"}), "not_a_table", "tables: 'a.csv', 'b.xlsx'"),
    "zip of documents": (serialize_zip({"a.pdf": "x", "b.png": "x"}), "not_a_table", "no table, only 'a.pdf'"),
    "zip of a zip": (serialize_zip({"a.zip": FILES_BY_FORMAT["zipped csv"]}), "not_a_table", "another archive"),
    "truncated json line": (b'{"x": 1, "y": 0}\n{"x": 2,\n', "bad_json_line", "line 2"),
    "comment before json lines": (f"// exported\n{JSON_LINES}", "bad_json_line", "line 1"),
    "duplicate column name": (b"x,X ,y\n1,2,0\n", "repeated_column", "'X'"),
}


@pytest.fixture(scope="module")
def reference_model(server):
    return server.train(PLAIN_CSV, **FIT_OPTIONS)


def train_coefficients(server, table):
    return get_coefficients(server.train(table, **FIT_OPTIONS))


def train_feature_maxima(server, table):
    return [feature["high"] for feature in server.train(table, **FIT_OPTIONS)["features"]]


def predict_probabilities(server, model, table):
    return [prediction["probability"] for prediction in server.predict(model, table)]


@pytest.mark.parametrize("table", FILES_BY_FORMAT.values(), ids=FILES_BY_FORMAT)
def test_each_format_trains_and_scores_like_plain_csv(server, reference_model, table):
    assert train_coefficients(server, table) == pytest.approx(get_coefficients(reference_model))
    expected_probabilities = predict_probabilities(server, reference_model, PLAIN_CSV)
    assert predict_probabilities(server, reference_model, table) == pytest.approx(expected_probabilities)


def test_train_reports_the_detected_format(server):
    response = server.http.post("/train", files={"file": FILES_BY_FORMAT["european csv"]}, data=FIT_OPTIONS)
    model = assert_json_response(response, 201)
    assert model["input"].items() >= {"delimiter": ";", "decimal": ",", "day_first": True, "header": True}.items()


@pytest.mark.parametrize(
    ("body", "expected_code", "expected_detail"), INVALID_FILE_CASES.values(), ids=INVALID_FILE_CASES
)
def test_train_rejects_an_invalid_file(server, body, expected_code, expected_detail):
    error = assert_error_response(server.post("/train", body, **FIT_OPTIONS))
    assert error.startswith(f"{expected_code}:")
    assert expected_detail in error


@pytest.mark.parametrize(
    ("last_cell", "expected_maximum"), [("1,234", 99.5), ("1.234", 1234), ("1.234,5", 1234.5), ("N/A", 99.5)]
)
def test_decimal_commas_in_the_first_rows_apply_to_the_last_row(server, last_cell, expected_maximum):
    first_lines = "".join(f"{index},5;{index % 2}\n" for index in range(100))
    assert train_feature_maxima(server, f"x;y\n{first_lines}{last_cell};1\n") == [expected_maximum]


def test_full_width_label_is_merged_with_its_ascii_class(server):
    model = server.train("x,y\n1,no\n2,yes\n3,no\n4,yes\n5,ｙｅｓ\n", **FIT_OPTIONS)
    assert model["classes"] == ["no", "yes"]


def test_xlsx_keeps_the_precision_of_small_numbers_in_a_column_with_text(server):
    workbook = serialize_workbook([["x", "y"], [1.5e-12, 0], ["?", 1], [3e-12, 1], [0, 0]])
    expected_coefficients = train_coefficients(server, "x,y\n1.5e-12,0\n?,1\n3e-12,1\n0,0\n")
    assert train_coefficients(server, workbook) == pytest.approx(expected_coefficients)


def test_xlsx_number_cell_among_decimal_commas_is_not_parsed_as_thousands(server):
    rows = [["x", "y"], *([f"{index},5", index % 2] for index in range(30))]
    with_number_cell = serialize_workbook([*rows, [1.234, 1]])
    with_text_cell = serialize_workbook([*rows, ["1.234", 1]])
    error = assert_error_response(server.post("/train", with_number_cell, **FIT_OPTIONS))
    assert error.startswith("bad_value:")
    assert "row 31" in error
    assert train_feature_maxima(server, with_text_cell) == [1234]


def test_xlsx_decimal_commas_in_one_column_resolve_only_the_text_cells_of_others(server):
    rows = [[f"{index},5", f"3.{700 + index}", 3.701 + index / 1000, index % 2] for index in range(30)]
    rows[0][2] = "N/A"
    workbook = serialize_workbook([["a", "text", "numbers", "y"], *rows])
    assert train_feature_maxima(server, workbook) == [29.5, 3729, pytest.approx(3.73)]


def test_xlsx_merged_cell_applies_to_each_of_its_rows(server):
    file = io.BytesIO()
    with xlsxwriter.Workbook(file) as workbook:
        workbook.add_worksheet("empty")
        sheet = workbook.add_worksheet("R&D")
        sheet.merge_range("C2:D2", "Report")
        sheet.write_row("C3", ["site", "y"])
        sheet.merge_range("C4:C6", "north")
        sheet.merge_range("C8:C9", "south")
        sheet.write_column("D4", [0, 1, 1, 0, 1, 0])
    equivalent_csv = "site,y\nnorth,0\nnorth,1\nnorth,1\n,0\nsouth,1\nsouth,0\n"
    assert train_coefficients(server, file.getvalue()) == train_coefficients(server, equivalent_csv)
