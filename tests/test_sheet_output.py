"""xlsx output of /predict, read back with calamine."""

import io
import zipfile
from datetime import UTC, date, datetime, time
from decimal import Decimal

import polars as pl
import pytest
from python_calamine import CalamineWorkbook

from logitd.options import PREDICTION_MEDIA_TYPES

XLSX_HEADERS = {"accept": PREDICTION_MEDIA_TYPES["xlsx"]}


@pytest.fixture(scope="module")
def model_id(server):
    lines = [f"{index % 9}.5,2024-01-{index % 28 + 1:02},{index % 2}" for index in range(100)]
    return server.train("\n".join(["x,day,y", *lines]), target="y")["id"]


def read_columns(response):
    assert response.status_code == 200, response.text
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(response.content))
    header, *rows = workbook.get_sheet_by_index(0, load_merged_cells=False).to_python()
    return dict(zip(header, map(list, zip(*rows, strict=True)), strict=True))


def test_text_file_gets_numbers_and_dates_but_codes_stay_text(server, model_id):
    table = (
        "x;day;code;card;count;seen;invalid;=name\n"
        "1,5;25/01/2024;007;1234567890123456;3;2024-02-03 04:05:06;2024-02-31;=1+1\n"
        "NA;03/01/2024;12;1;-4;2024-02-04;2024-02-01;http://localhost/é\n"
        "2;;13;2;;;;{=A1}\n"
    )
    response = server.post("/predict", table, XLSX_HEADERS, model=model_id)
    expected = {
        "x": [1.5, "", 2],
        "day": [date(2024, 1, 25), date(2024, 1, 3), ""],
        "code": ["007", "12", "13"],
        "card": ["1234567890123456", "1", "2"],
        "count": [3, -4, ""],
        "seen": [datetime(2024, 2, 3, 4, 5, 6), date(2024, 2, 4), ""],
        "invalid": ["2024-02-31", "2024-02-01", ""],
        "=name": ["=1+1", "http://localhost/é", "{=A1}"],
    }
    columns = read_columns(response)
    assert {name: columns[name] for name in expected} == expected
    sheet_xml = zipfile.ZipFile(io.BytesIO(response.content)).read("xl/worksheets/sheet1.xml")
    assert b'state="frozen"' in sheet_xml and b"<f" not in sheet_xml and b"<hyperlink" not in sheet_xml


def test_code_that_resembles_an_exponent_stays_text(server, model_id):
    table = "x,part,size\n1,12E3,1.2E4\n2,1234,1E+03\n3,7E10,1e-7\n4,55,2.5\n"
    columns = read_columns(server.post("/predict", table, XLSX_HEADERS, model=model_id))
    assert columns["part"] == ["12E3", "1234", "7E10", "55"]
    assert columns["size"] == [12_000, 1000, 1e-7, 2.5]
    assert server.predict(model_id, table, keep="part")[0]["part"] == "12E3"


def test_typed_values_that_excel_cannot_store_become_text(server, model_id):
    columns = {
        "x": pl.Series([0.1, 2], dtype=pl.Float32),
        "day": [date(2024, 1, 2), date(1850, 1, 2)],
        "^id$": [2**60, 123456789012],
        "ratio": [float("inf"), float("nan")],
        "amount": [Decimal("1.50"), Decimal("12345678901234567.25")],
        "flag": [True, None],
        "at": [datetime(2024, 1, 2, 3, tzinfo=UTC), None],
        "clock": [time(6, 30), None],
        "tags": [["a"], []],
        "digits": ["12", "13"],
    }
    parquet_file = io.BytesIO()
    pl.DataFrame(columns).write_parquet(parquet_file)
    expected = {
        "x": [0.1, 2],
        "day": [date(2024, 1, 2), "1850-01-02"],
        "^id$": [str(2**60), 123456789012],
        "ratio": ["inf", ""],
        "amount": [1.5, "12345678901234567.25"],
        "flag": [True, ""],
        "at": [datetime(2024, 1, 2, 3), ""],
        "clock": [time(6, 30), ""],
        "tags": ['["a"]', "[]"],
        "digits": ["12", "13"],
    }
    columns = read_columns(server.post("/predict", parquet_file.getvalue(), XLSX_HEADERS, model=model_id))
    assert {name: columns[name] for name in expected} == expected
    prediction, _ = server.predict(model_id, parquet_file.getvalue(), keep=",".join(expected))
    assert prediction.items() >= {"x": 0.1, "day": "2024-01-02", "^id$": 2**60, "flag": True}.items()


def test_json_lines_whose_batches_differ_in_types_and_keys(server, model_id):
    padding = "a" * 20_000
    table = f'{{"x": "1", "padding": "{padding}"}}\n' * 500 + f'{{"X": 2.5, "padding": "{padding}"}}\n' * 500
    table += '{"x": 3.5, "late": "007"}\n'
    for options in ({}, {"top": 2000}):
        columns = read_columns(server.post("/predict", table, XLSX_HEADERS, model=model_id, keep="x,late", **options))
        assert (set(columns["x"]), set(columns["late"])) == ({1, 2.5, 3.5}, {"", "007"})


@pytest.mark.parametrize(
    ("table", "expected_detail", "remedy"),
    [
        ("x\n" + "1\n" * 1_048_576, "1,048,575 rows", {"top": 2}),
        ([{"x": 1} | {f"c{index}": 1 for index in range(16_384)}], "16,384", {"keep": "x"}),
        ([{"x": 1, "note": "a" * 32_767}, {"x": 1, "note": "😀" * 16_384}], "row 2", {"keep": "x"}),
    ],
    ids=["rows", "columns", "cell"],
)
def test_excel_limits_are_refused_with_a_remedy(server, model_id, table, expected_detail, remedy):
    response = server.post("/predict", table, XLSX_HEADERS, model=model_id)
    assert (response.status_code, response.json()["code"]) == (413, "sheet_too_large")
    assert expected_detail in response.json()["detail"]
    assert "label" in read_columns(server.post("/predict", table, XLSX_HEADERS, model=model_id, **remedy))
