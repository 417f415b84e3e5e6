"""Each export, run by somebody else's engine, scores as the service does."""

import subprocess
import unicodedata
from datetime import datetime

import numpy as np
import onnxruntime
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx

from tests.databases import open_database
from tests.server import LOGITD_EXECUTABLE, Server, assert_error_response, assert_json_response, build_environment
from tests.tables import PENGUINS_PATH, get_coefficients, make_table

NUMERIC_NAME = 'size "in" `m\\\'; --'
CATEGORICAL_NAME = "<b>城市</b>"
LEVELS = {
    "level0": "o'clock",
    "level1": '"; DROP TABLE input; --',
    "level2": "20",
    "level3": None,
    "level4": "1.50",
    "level5": "Yes",
}
CELLS = [*LEVELS.values(), "never seen", "O'CLOCK", "20.0", "true", "", "NA"]
TEXT_LEVELS = [
    *("red", "New York", "Inc.", "US", "us", "École", "Straße", "Москва", "İzmir", "ΟΔΟΣ", "m²", "城市"),
    *("50%", "a_b", "a|b", "C:\\new\\", "\\' OR 1=1 -- ", "[a-z]+", "20", "1.5", "007", "2024-01-05"),
]
TEXT_CELLS = [
    *TEXT_LEVELS,
    *(f"\t {level}\u00a0\r\n" for level in TEXT_LEVELS),
    *(change_case(level) for level in TEXT_LEVELS for change_case in (str.lower, str.upper, str.swapcase)),
    *("Us", "Red.", "inc", "m2", unicodedata.normalize("NFD", "École"), "Ecole", "Zürich", "Омск", "東京"),
    *("20.000", "20,0", "2.0e+01", "1.500", "7", "7.0", "020", "+20", "2e1", "2024-01-05 00:00:00"),
    *("%", "___", "500", "axb", "b", "New  York", "", " ", "NA", ".", "Unknown", "unknown", "-9.0"),
]


@pytest.fixture(scope="module", params=["sqlite", "duckdb", "postgresql", "mysql"])
def database(request):
    with open_database(request.param) as opened_database:
        yield opened_database


@pytest.fixture(scope="module", params=[(2, {"positive": 0, "l2": 0}), (2, {}), (4, {"missing": "mean"})], ids=str)
def model(server, request):
    class_count, options = request.param
    table = make_table(400, 1, class_count, level_counts=[6]).select(
        pl.col("n0").alias(NUMERIC_NAME), pl.col("c0").replace_strict(LEVELS).alias(CATEGORICAL_NAME), "y"
    )
    return server.train(table, target="y", missing_values="-999", **options)


def request_export(server, model, export_format, dialect=None):
    options = {"format": export_format} | ({"dialect": dialect} if dialect else {})
    return server.http.get(f"/models/{model['id']}/export", params=options)


def score_in_sql(server, model, database, column_types, rows, dialect=None):
    """Return the probabilities of `rows`, with NaN for NULL."""
    database.create_input(column_types, rows)
    query = request_export(server, model, "sql", dialect=dialect or database.dialect).text
    return np.array([row[-len(model["classes"]) :] for row in database.execute(query).fetchall()], float)


def score_in_onnx(server, model, columns):
    session = onnxruntime.InferenceSession(request_export(server, model, "onnx").content)
    return session.run(["probabilities"], {name: values[:, None] for name, values in columns.items()})[0]


def predict_cells(server, model, cells):
    """Return the service's probabilities for each value of the feature `x`."""
    return np.array(server.predict_probabilities(model, [{"x": cell} for cell in cells]))


def assert_sql_matches_service(server, model, database, column_type, cells, service_cells=None):
    actual = score_in_sql(server, model, database, {"x": column_type}, [[cell] for cell in cells])
    expected = predict_cells(server, model, service_cells or cells)
    assert [cell for cell, *pair in zip(cells, actual, expected, strict=True) if pair[0] != approx(pair[1])] == []
    assert actual == approx(expected, abs=1e-9)


def train_on_values(server, values, **options):
    """Train on a feature `x` in which each of `values` has another rate of the positive class."""
    row_count = len(values) + 8
    rows = [(value, int(row <= index)) for index, value in enumerate(values) for row in range(row_count)]
    table = pl.DataFrame(rows, ["x", "y"], orient="row")
    return server.train(table, target="y", l2=0.1, validation="none", **options)


@pytest.fixture(scope="module")
def text_model(server):
    return train_on_values(server, TEXT_LEVELS, categorical="x", missing_values="Unknown,-9")


@pytest.fixture(scope="module")
def number_model(server):
    return train_on_values(server, [-2.5, 0.5, 1.0, 3.0], missing="mean", missing_values="-999,9,n_a,50%,Unknown")


@pytest.fixture(scope="module")
def date_model(server):
    dates = ["1890-05-01", "1999-12-31", "2024-02-29", "2024-06-01"]
    return train_on_values(server, dates, missing_values="1900-01-01")


@settings(max_examples=3)
@given(st.lists(st.sampled_from([None, -999.0, 1e6]) | st.floats(-5, 5), min_size=len(CELLS), max_size=len(CELLS)))
def test_sql_and_onnx_score_as_the_service_does(server, model, database, numbers):
    numbers = [number and round(number, 20) for number in numbers]  # PostgreSQL rejects a product that underflows
    rows = list(zip(numbers, CELLS, strict=True))
    expected = approx(np.array(server.predict_probabilities(model, rows)), abs=1e-9)
    column_types = {NUMERIC_NAME: "DOUBLE PRECISION", CATEGORICAL_NAME: "TEXT"}
    assert score_in_sql(server, model, database, column_types, rows) == expected
    strings = np.array([cell or "" for cell in CELLS], object)
    assert score_in_onnx(server, model, {NUMERIC_NAME: np.array(numbers, float), CATEGORICAL_NAME: strings}) == expected


def test_sql_matches_text_variants_of_levels(server, text_model, database):
    assert_sql_matches_service(server, text_model, database, "TEXT", [*TEXT_CELLS, None])


def test_onnx_matches_text_variants_of_levels(server, text_model):
    actual = score_in_onnx(server, text_model, {"x": np.array(TEXT_CELLS, object)})
    expected = predict_cells(server, text_model, TEXT_CELLS)
    assert dict(zip(TEXT_CELLS, actual[:, 1], strict=True)) == approx(
        dict(zip(TEXT_CELLS, expected[:, 1], strict=True))
    )


def test_level_that_needs_unicode_normalization_gives_no_probability(server, text_model, database):
    cells = ["ｒｅｄ", "New\u00a0York", "２０"]
    assert np.isnan(score_in_sql(server, text_model, database, {"x": "TEXT"}, [[cell] for cell in cells])).all()
    assert np.isnan(score_in_onnx(server, text_model, {"x": np.array(cells, object)})).all()


def test_onnx_matches_padded_levels_of_a_feature_with_many_levels(server):
    levels = [f" Level {index}\t" for index in range(700)] + ["long " * 5000]
    table = pl.DataFrame({"x": levels * 5, "y": np.random.default_rng(0).integers(2, size=5 * len(levels))})
    model = server.train(table, target="y", categorical="x", l2=1, validation="none")
    cells = [*levels[:-1], levels[-1].strip()]
    assert score_in_onnx(server, model, {"x": np.array(cells, object)}) == approx(predict_cells(server, model, cells))


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ([False, True], {}),
        ([False, True], {"categorical": "x"}),
        ([0, 1], {"categorical": "x"}),
        (["no", "yes"], {}),
        (["f", "t"], {}),
    ],
    ids=str,
)
def test_sql_reads_booleans(server, database, values, options):
    model = train_on_values(server, values, **options)
    booleans = [True, False, None]
    cells_by_type = {"BOOLEAN": booleans, "INTEGER": [1, 0, None], "TEXT": ["True", "\tFALSE ", ""]}
    if database.name == "mysql":
        cells_by_type["BIT(1)"] = booleans
    for column_type, cells in cells_by_type.items():
        assert_sql_matches_service(server, model, database, column_type, cells, booleans)


@pytest.mark.parametrize("column_type", ["DECIMAL(20, 8)", "DOUBLE PRECISION", "FLOAT(24)"])
def test_sql_matches_levels_in_numeric_columns(server, database, column_type):
    levels = ["0", "0.1", "-1.5", "20", "200", "0.00001", "3000000", "007"]
    model = train_on_values(server, levels, categorical="x")
    assert_sql_matches_service(server, model, database, column_type, [*map(float, levels), 2.0, None])


def test_exports_distinguish_levels_of_equal_value_only_in_text(server, database):
    levels = ["3.1", "3.10", "7", "007", "0.1", "2.50"]
    model = train_on_values(server, levels, categorical="x")
    cells = [*levels, " 3.10\t", "7.0", "2.5", "2.500"]
    assert_sql_matches_service(server, model, database, "TEXT", cells)
    assert score_in_onnx(server, model, {"x": np.array(cells, object)}) == approx(predict_cells(server, model, cells))
    assert_sql_matches_service(server, model, database, "DOUBLE PRECISION", [float(np.float32(0.1)), 2.5])
    assert np.isnan(score_in_sql(server, model, database, {"x": "DECIMAL(4, 2)"}, [[3.1], [7]])).all()


@pytest.mark.parametrize(
    ("values", "cells", "invalid_cells"),
    [
        (["1 mW", "2 mW", "4 mW"], ["3 mW", "2.5mW ", "3", "NA"], ["3 MW", "mW", "3 mW2", "NA mW"]),
        (["1%", "2%", "4%"], ["3%", "2.5 %", "3", ""], ["%", "3%%"]),
        (["08:30", "12:00", "17:45"], ["9:05", "13:30:15.5", "100:00", "9.5", ""], ["1:30 PM", "9:60", ":30", "9:5"]),
    ],
    ids=["word", "percent", "time"],
)
def test_sql_parses_units_and_times(server, database, values, cells, invalid_cells):
    model = train_on_values(server, values)
    assert_sql_matches_service(server, model, database, "TEXT", cells)
    assert np.isnan(score_in_sql(server, model, database, {"x": "TEXT"}, [[cell] for cell in invalid_cells])).all()


def test_sql_reads_a_time_column(server, database):
    model = train_on_values(server, ["08:30", "12:00", "17:45"])
    assert_sql_matches_service(server, model, database, "TIME", ["00:00:00", "09:05:30", None])


def test_sql_matches_levels_in_date_and_timestamp_columns(server, database):
    timestamps = ["2024-01-05 00:00:00", "2024-01-05 12:30:00", "2024-02-01 08:00:00.25"]
    iso_levels = ["2024-01-05", "2024-01-05T12:30", "2024-02-01T08:00:00.250"]
    stored_levels = ["2024-01-05", "2024-01-05 12:30:00.000000", "2024-02-01 08:00:00.250000"]
    for levels in (iso_levels, stored_levels):
        model = train_on_values(server, levels, categorical="x")
        cells = [*timestamps, "2024-01-05 12:30:01"]
        assert_sql_matches_service(server, model, database, "TIMESTAMP(6)", cells, [*levels, "unseen"])
        assert_sql_matches_service(server, model, database, "DATE", ["2024-01-05", "2024-01-06", None])


def test_sql_parses_numbers_and_missing_values_in_text(server, number_model, database):
    numbers = ["1", "-1.5", "+2", ".5", "2.", "1e-2", "1.5E+0", "\t3\r\n", "\u00a02", "007", "09", "true", "False"]
    missing_values = [None, "", " ", "NA", "#N/A", "\\N", "-999", "-999.00", "9.0", "n_a", "50%", " Unknown", "."]
    assert_sql_matches_service(server, number_model, database, "TEXT", numbers + missing_values)


def test_sql_gives_null_for_text_that_is_not_a_plain_number(server, number_model, database):
    cells = ["%", "_", "n_", "n%", "nxa", "na|nan", "unknown", "abc", "1,5", "$3", "3 kg", "1_0", "0x10", "inf"]
    cells += ["-", "e", "e5", "-.e5", "1e", "1e-", "--5", "+-5", "5-", "1..2", "1.2.3", "1e2.5", "1 2"]
    assert np.isnan(score_in_sql(server, number_model, database, {"x": "TEXT"}, [[cell] for cell in cells])).all()


def test_sql_gives_null_for_text_that_is_ambiguous_under_a_decimal_comma(server, database):
    model = server.train("x;y\n" + "0,5;0\n1,5;1\n2,5;0\n3,5;1\n" * 5, target="y", l2=1)
    assert_sql_matches_service(server, model, database, "DOUBLE PRECISION", [1.234, -1.234, 2.5])
    assert_sql_matches_service(server, model, database, "BOOLEAN", [True, False])
    probabilities = score_in_sql(server, model, database, {"x": "TEXT"}, [["1.234"], ["\t-1.234"], ["2.5"]])
    assert np.isnan(probabilities[:, 0]).tolist() == [True, True, False]


@settings(max_examples=5)
@given(st.lists(st.datetimes(datetime(1890, 1, 1), datetime(2110, 1, 1)), min_size=20, max_size=20))
def test_sql_reads_date_and_timestamp_columns(server, date_model, database, timestamps):
    timestamp_type = "DATETIME(6)" if database.name == "mysql" else "TIMESTAMP"
    timestamps = [*timestamps, datetime(1900, 3, 1), datetime(2000, 2, 29), datetime(2100, 3, 1)]
    assert_sql_matches_service(server, date_model, database, timestamp_type, [*map(str, timestamps), None])
    assert_sql_matches_service(server, date_model, database, "DATE", [str(value.date()) for value in timestamps])
    assert_sql_matches_service(server, date_model, database, timestamp_type, ["1900-01-01"])


def test_sql_parses_iso_dates_in_text(server, date_model, database):
    times = ["", " 09:30", "T09:30:15", "T09:30:15.123456789Z", " 23:59:59+05:30", "T01:00-0800", " 09:30:00 UTC"]
    cells = [f" 2024-02-29{time}\t" for time in times]
    assert_sql_matches_service(server, date_model, database, "TEXT", [*cells, "", "NaT", "1900-01-01"])
    if database.name in ("duckdb", "postgresql"):
        database.execute("SET TIME ZONE 'America/St_Johns'")
        assert_sql_matches_service(server, date_model, database, "TIMESTAMPTZ", ["2024-02-29 23:59:59+05:30"])


def test_sql_gives_null_for_text_that_is_not_an_iso_date(server, date_model, database):
    cells = ["03/04/2024", "2023-02-29", "1900-02-29", "2024-04-31", "2024-13-01", "0000-00-00", "2024-0x-01", "45000"]
    cells += ["2024-01-05 03:00 PM", "2024-01-05 25:00", "2024-01-05 09:30 EST", "2024-01-05 09:30:00.1.2", "soon"]
    assert np.isnan(score_in_sql(server, date_model, database, {"x": "TEXT"}, [[cell] for cell in cells])).all()


def test_named_dialect_keeps_backslashes_as_text_in_any_string_mode(server, text_model, database):
    statements = {
        "postgresql": ("SET standard_conforming_strings = off", "RESET standard_conforming_strings"),
        "mysql": ("SET sql_mode = 'NO_BACKSLASH_ESCAPES,ANSI'", "SET sql_mode = DEFAULT"),
    }
    set_statement, reset_statement = statements.get(database.name, ("SELECT 1", "SELECT 1"))
    database.execute(set_statement)
    try:
        rows = [[level] for level in TEXT_LEVELS]
        actual = score_in_sql(server, text_model, database, {"x": "TEXT"}, rows, dialect=database.name)
    finally:
        database.execute(reset_statement)
    assert actual == approx(predict_cells(server, text_model, TEXT_LEVELS))


def test_dialect_must_be_known_and_requires_sql(server, text_model):
    assert "mysql" in assert_error_response(request_export(server, text_model, "sql", dialect="oracle"))
    assert "format=sql" in assert_error_response(request_export(server, text_model, "onnx", dialect="mysql"))


def test_exports_give_no_probability_for_a_missing_value_under_missing_drop(server, database):
    model = server.train(make_table(100, 1, level_counts=[3]), target="y", missing="drop")
    rows = [(1.0, "level0"), (None, "level0"), (1.0, "")]
    probabilities = score_in_sql(server, model, database, {"n0": "REAL", "c0": "TEXT"}, rows)
    assert np.isnan(probabilities[:, 1]).tolist() == [False, True, True]
    columns = {"n0": np.array(rows)[:, 0].astype(float), "c0": np.array(rows)[:, 1]}
    assert np.isnan(score_in_onnx(server, model, columns)[:, 1]).tolist() == [False, True, True]


def test_sql_of_a_wide_model_stays_within_the_column_and_depth_limits(server, database):
    table = make_table(50, 1200).cast(pl.Int16, strict=False).fill_null(0)
    model = server.train(table, target="y", l2=100, validation="none")
    column_types = dict.fromkeys(table.columns, "SMALLINT")  # PostgreSQL limits a row to 8 KB
    probabilities = score_in_sql(server, model, database, column_types, [table.row(0)], dialect=database.name)
    assert probabilities == approx(np.array(server.predict_probabilities(model, table.head(1))))


def test_sql_fails_if_the_table_has_a_column_that_it_adds(server, number_model, database):
    with pytest.raises(Exception, match=r"(?i)ambiguous|duplicate"):
        score_in_sql(server, number_model, database, {"x": "REAL", "score_1": "REAL"}, [[1, 5]])


def test_command_line_exports_a_dialect(server, number_model, tmp_path):
    environment = build_environment(tmp_path, url=server.url)
    command = [LOGITD_EXECUTABLE, "export", number_model["id"], "--dialect", "mysql"]
    output = subprocess.check_output(command, env=environment)
    assert output == request_export(server, number_model, "sql", dialect="mysql").content


def test_sql_reads_each_column_once_for_all_classes(server):
    model = server.train(PENGUINS_PATH, target="species")
    assert request_export(server, model, "sql").text.count('"island"') == 1


def test_export_rejects_what_its_format_cannot_express(server):
    model = server.train(PENGUINS_PATH, target="species", missing="similar")
    for export_format in ("sql", "onnx"):
        assert "missing=similar" in assert_error_response(request_export(server, model, export_format))


def test_imported_model_equals_the_original_and_can_be_updated(server, tmp_path):
    model = server.train(PENGUINS_PATH, target="species", name="portable", missing="regression")
    with Server(tmp_path) as other_server:
        export = request_export(server, model, "json").content
        imported = assert_json_response(other_server.post("/models", export), 201)
        identity = {key: imported[key] for key in ("id", "created_at", "version")}
        assert imported == model | identity
        expected = get_coefficients(server.update(model, PENGUINS_PATH))
        assert get_coefficients(other_server.update(imported, PENGUINS_PATH)) == approx(expected)


@pytest.mark.parametrize(
    "corrupt_export",
    [
        lambda model, _: model.update(format=99),
        lambda model, _: model.update(name="../up"),
        lambda model, _: model["coefficients"][0].pop(),
        lambda model, _: model["table"].update(positive="other"),
        lambda model, _: model["table"]["features"].pop(),
        lambda model, _: model["table"]["imputer"].update(predicted=[0]),
        lambda model, _: model["table"]["features"][1].update(aliases={"a": "b"}),
        lambda model, _: model["terms"].reverse(),
        lambda model, _: model["terms"][1]["bases"][0].update(input_index=1),
        lambda model, _: model["terms"][-1]["bases"][0].update(unseen_column=99),
        lambda model, _: model.update(family={"kind": "multinomial", "class_count": 9}),
        lambda model, _: model["penalty_strengths"].pop(),
        lambda _, hessian: hessian["values"].pop(),
        lambda _, hessian: hessian.update(values=[-1] * len(hessian["values"])),
    ],
)
def test_import_rejects_a_corrupt_export(server, model, corrupt_export):
    export = request_export(server, model, "json").json()
    corrupt_export(export["logitd_model"], export["curvature"])
    assert assert_error_response(server.http.post("/models", json=export)).startswith("bad_export")
