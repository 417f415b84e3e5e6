"""Scoring with file input and table output, and its agreement with JSON rows."""

import csv
import io
import json
from datetime import date, timedelta

import polars as pl
import pytest
from pytest import approx

from tests.server import assert_error_response
from tests.tables import FIT_OPTIONS, serialize_parquet, serialize_workbook

CSV_HEADERS = {"accept": "text/csv"}
PARQUET_HEADERS = {"accept": "application/vnd.apache.parquet"}


@pytest.fixture(scope="module")
def model_id(server):
    levels = ["a", "total", "007", "20"]
    rows = "".join(f"{levels[index % 4]},{index},2024-01-{10 + index},{index % 3 % 2}\n" for index in range(12))
    return server.train("kind,x,day,y\n" + rows, missing_values="-999,1900-01-01", **FIT_OPTIONS)["id"]


def predict_csv(server, model_id, table):
    response = server.post("/predict", table, CSV_HEADERS, model=model_id)
    assert response.status_code == 200, response.text
    return list(csv.DictReader(io.StringIO(response.text)))


def predict_parquet(server, model_id, table):
    response = server.post("/predict", table, PARQUET_HEADERS, model=model_id)
    assert response.status_code == 200, response.text
    return pl.read_parquet(response.content)


def make_multi_batch_csv(repeated_cell, last_cell):
    """Return 2,001 rows of x, padded so that the last row is not in the first batch."""
    padding = "p" * 9000
    return "x;pad\n" + f"{repeated_cell};{padding}\n" * 2000 + f"{last_cell};p\n"


@pytest.mark.parametrize(
    ("column_name", "cells"),
    [
        ("x", [1, 2.5, "3", " 4 ", True, None, "", "NA", "1e2", "$5", -999, "-999.0", "-$999"]),
        ("kind", ["a", " A ", 20, 20.0, "20", 7, "007", "new", None, "", "NA", -999]),
        ("day", ["2024-01-15", "15 Jan 2024", "15/01/2024", "2024-01-15T06:00Z", "1900-01-01", "?", None]),
    ],
)
def test_json_rows_match_csv_and_jsonl_input(server, model_id, column_name, cells):
    rows = [{"kind": "a", "x": 1, "day": "2024-01-12"} | {column_name: cell} for cell in cells]
    csv_buffer = io.StringIO()
    writer = csv.DictWriter(csv_buffer, rows[0])
    writer.writeheader()
    writer.writerows(rows)
    json_lines = "\n".join(map(json.dumps, rows))

    expected = [server.predict(model_id, [row])[0] for row in rows]
    for table in (rows, csv_buffer.getvalue(), json_lines):
        predictions = server.predict(model_id, table)
        assert [row["probability"] for row in predictions] == approx([row["probability"] for row in expected])
        assert [row["imputed"] for row in predictions] == [row["imputed"] for row in expected]


@pytest.mark.parametrize(
    ("table", "expected_row_count"),
    [
        pytest.param("kind,x\n", 0, id="header only"),
        pytest.param([], 0, id="no rows"),
        pytest.param([{}, {}], 2, id="no fields"),
        pytest.param("kind,x\na,1\na,2\ntotal,9\n", 3, id="total as a level"),
        pytest.param(serialize_workbook([["a", 1, None, 0]]), 1, id="one row in a sheet"),
    ],
)
def test_output_has_one_row_per_input_row(server, model_id, table, expected_row_count):
    assert len(server.predict(model_id, table)) == expected_row_count
    assert len(predict_csv(server, model_id, table)) == expected_row_count
    assert len(predict_parquet(server, model_id, table)) == expected_row_count


def test_predict_rejects_empty_array_row(server, model_id):
    error = assert_error_response(server.post("/predict", [[]], model=model_id))
    assert error.startswith("wrong_width")


def test_csv_output_escapes_formulas_but_not_numbers(server, model_id):
    notes = ["=1+1", "@a", "-2+3", "+cmd", "-5", "-$1,200.50", "plain"]
    rows = predict_csv(server, model_id, pl.DataFrame({"x": 1, "=note": notes, "label": "input", "kind": "a"}))
    assert [row["'=note"] for row in rows] == ["'=1+1", "'@a", "'-2+3", "'+cmd", "-5", "-$1,200.50", "plain"]
    expected_header = ["x", "'=note", "label", "kind", "predicted_label", "probability_0", "probability_1", "imputed"]
    assert list(rows[0])[:8] == expected_header


@pytest.mark.parametrize("line_ending", ["\n", "\r"])
def test_parquet_output_infers_lossless_types_for_csv_input(server, model_id, line_ending):
    table = line_ending.join(["x,code,fraction,overflow,kind", "1,007,,1e999,a", ",12,0.5,1,a", ""])
    output = predict_parquet(server, model_id, table)
    assert output[:, :4].rows() == [(1, "007", None, "1e999"), (None, "12", 0.5, "1")]


def test_output_preserves_columns_with_special_names_and_types(server, model_id):
    table = pl.DataFrame(
        {
            "x": [1],
            "^a.b$": ["=1"],
            "*": [{"on": date(2024, 1, 2)}],
            "=d": [timedelta(1)],
            "'=d": [b"b"],
            "int128_list": pl.Series([[2**100]], dtype=pl.List(pl.Int128)),
            "kind": ["a"],
        }
    )
    assert predict_parquet(server, model_id, serialize_parquet(table)).row(0)[:7] == table.row(0)
    (csv_row,) = predict_csv(server, model_id, serialize_parquet(table))
    assert list(csv_row.values())[:6] == ["1", "'=1", '{"on":"2024-01-02"}', "1 day, 0:00:00", "b", f"[{2**100}]"]
    assert predict_parquet(server, model_id, [{"x": 1, "tags": ["a"]}])["tags"][0] == '["a"]'


@pytest.mark.parametrize(("last_cell", "expected_value"), [("1,5", 1.234), ("1.5", 1234)])
def test_last_batch_resolves_decimal_separator(server, model_id, last_cell, expected_value):
    probabilities = server.predict_probabilities(model_id, make_multi_batch_csv("1,234", last_cell))
    (expected,) = server.predict_probabilities(model_id, [{"x": expected_value}])
    assert len(probabilities) == 2001
    assert probabilities[0] == approx(expected)


@pytest.mark.parametrize(
    ("repeated_cell", "last_cell", "expected_text"), [("1", "invalid", "row 2001"), ("1,234", "2", "decimal=")]
)
def test_error_in_any_batch_rejects_whole_file(server, model_id, repeated_cell, last_cell, expected_text):
    table = make_multi_batch_csv(repeated_cell, last_cell)
    assert expected_text in assert_error_response(server.post("/predict", table, CSV_HEADERS, model=model_id))
