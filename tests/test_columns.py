"""Type inference, value parsing and level discovery for each column."""

from datetime import date, datetime

import polars as pl
import pytest

from logitd.tables.column import Column
from tests.server import assert_error_response
from tests.tables import FIT_OPTIONS, get_coefficients, get_warnings, serialize_parquet, serialize_workbook

NUMERIC_CELLS = [str(number) for number in range(30)]
UNIX_EPOCH = date(1970, 1, 1)


def make_table_with_column(cells):
    """Return a table with `cells` in column x, a numeric feature z and an alternating target y."""
    row_indices = range(len(cells))
    return pl.DataFrame({"x": cells, "z": row_indices, "y": [index % 2 for index in row_indices]})


@pytest.mark.parametrize(
    ("cells", "decimal", "unit", "expected_values"),
    [
        (["1,234.5", "12,34,567", "1e3", " -2 "], ".", "", [1234.5, 1234567, 1000, -2]),
        (["1.234,5", "1 000", "−0,5"], ",", "", [1234.5, 1000, -0.5]),
        (["$5", "($1,200.50)", "-$3"], ".", "$", [5, -1200.5, -3]),
        (["5%", "12.5 %"], ".", "%", [5, 12.5]),
        (["TRUE", "false"], ".", "", [1, 0]),
    ],
)
def test_parse_numbers_accepts_separators_and_units(cells, decimal, unit, expected_values):
    values, _ = Column(pl.Series(cells)).parse_numbers(decimal, unit)
    assert values.tolist() == expected_values


def test_parse_dates_accepts_mixed_formats():
    cells = ["1970-02-03", "03/02/1970", "3 Feb 1970", "February 3rd, 1970", "1970年2月3日", "1970-02-03T02:00+02:00"]
    epoch_days, _ = Column(pl.Series(cells)).parse_dates(day_first=True)
    assert epoch_days.tolist() == [33] * len(cells)


@pytest.mark.parametrize(
    ("cells", "expected_levels", "expected_warning_codes"),
    [
        (["007", "7", "12"], ["007", "7", "12"], []),
        (["NA", "US", None] * 10, ["NA", "US", "(missing)"], ["marker_as_level"]),
        (["1", "2", "3+"], ["1", "2", "3+"], ["mixed_column"]),
        (["2024-01-02", "44000", "2024-01-02"], ["44000", "2024-01-02"], ["mixed_column"]),
        (["é", " e\u0301 ", "b"], ["b", "é"], []),
        (["red", "red", "Red.", "blue"], ["blue", "red"], ["merged_levels"]),
        (["a", "A"] * 4, ["A", "a"], ["similar_levels"]),
    ],
)
def test_train_discovers_levels(server, cells, expected_levels, expected_warning_codes):
    model = server.train(make_table_with_column(cells), **FIT_OPTIONS)
    warning_codes = [warning["code"] for warning in model["warnings"] if warning["column"] == "x"]
    assert model["features"][0]["levels"] == expected_levels
    assert warning_codes == expected_warning_codes


@pytest.mark.parametrize(
    ("body", "expected_levels"),
    [
        (serialize_parquet(make_table_with_column(pl.Series([0.1, 0.2, 0.1], dtype=pl.Float32))), ["0.1", "0.2"]),
        (
            serialize_parquet(make_table_with_column([datetime(2024, 1, 2), datetime(2024, 1, 3)])),
            ["2024-01-02", "2024-01-03"],
        ),
        (serialize_workbook([["x", "y"], [date(2024, 1, 2), 0], [date(2024, 1, 3), 1]]), ["2024-01-02", "2024-01-03"]),
    ],
    ids=["float32", "datetime", "xlsx"],
)
def test_typed_cells_have_the_same_levels_as_text(server, body, expected_levels):
    model = server.train(body, categorical="x", **FIT_OPTIONS)
    assert model["features"][0]["levels"] == expected_levels


@pytest.mark.parametrize(
    ("cells", "expected_reason"),
    [
        (["k"] * 30, "is constant"),
        ([None] * 30, "is empty"),
        ([f"u{number}" for number in range(30)], "is an identifier"),
        ([f"a note on case {number}" for number in range(30)], "is free text"),
    ],
)
def test_train_excludes_uninformative_columns(server, cells, expected_reason):
    model = server.train(make_table_with_column(cells), **FIT_OPTIONS)
    assert [feature["name"] for feature in model["features"]] == ["z"]
    assert ("unused_column", "x") in get_warnings(model)
    assert any(expected_reason in warning["message"] for warning in model["warnings"])


@pytest.mark.parametrize(
    ("cells", "expected_code", "expected_text"),
    [
        ([*NUMERIC_CELLS, "oops"], "bad_value", "'oops' in column 'x', row 31"),
        ([*NUMERIC_CELLS, "inf"], "bad_value", "row 31"),
        (["1,234", "5,678"], "ambiguous_number", "decimal="),
        (["03/04/2024", "05/06/2024"], "ambiguous_date", "day_first="),
        (["13/01/2024", "14/01/2024", "01/15/2024"], "bad_value", "row 3"),
    ],
)
def test_train_rejects_invalid_and_ambiguous_cells(server, cells, expected_code, expected_text):
    error = assert_error_response(server.post("/train", make_table_with_column(cells), **FIT_OPTIONS))
    assert error.startswith(expected_code)
    assert expected_text in error


def test_column_names_are_not_interpreted_as_patterns(server):
    model = server.train("^a.b$,*,y\n1,p,0\n2,q,1\n", **FIT_OPTIONS)
    assert list(get_coefficients(model))[1:] == ["^a.b$", "*=p", "*=q"]


def test_type_inference_uses_the_last_batch(server):
    padding = "p" * 9000  # makes the table larger than one batch
    rows = "".join(f"{index % 7 + 1}.234;{index % 2};{padding};{index % 2}\n" for index in range(2000))
    model = server.train(f"x;c;pad;y\n{rows}1,5;007;p;1\n", ignore="pad", **FIT_OPTIONS)
    assert model["input"]["decimal"] == ","
    assert model["features"][1]["levels"] == ["0", "1", "007"]


def test_unseen_level_is_scored_as_the_pooled_level(server):
    mostly_positive_rows = [[f"rare{index}", int(index % 10 > 0)] for index in range(300)]
    mostly_negative_rows = [[f"common{index % 9}", int(index % 7 == 6)] for index in range(900)]
    model = server.train(mostly_positive_rows + mostly_negative_rows)
    rare_probabilities, unseen_probabilities = server.predict_probabilities(model, [["rare0"], ["new"]])
    assert unseen_probabilities == pytest.approx(rare_probabilities)
    assert unseen_probabilities[1] > 0.8


def test_booleans_match_yes_and_no_levels(server):
    model = server.train(make_table_with_column(["Yes", "No", "No"] * 4), **FIT_OPTIONS)
    assert server.predict(model, [{"x": True}, {"x": "false"}]) == server.predict(model, [{"x": "Yes"}, {"x": "No"}])
    assert server.evaluate(model, [{"z": 1, "y": True}])["confusion_matrix"][0] == [0, 0]


@pytest.mark.parametrize("cell", [43900, 1.5e9, True, [1], {}])
def test_predict_rejects_non_text_cells_in_a_date_column(server, cell):
    model = server.train(make_table_with_column([f"{day}jan2020" for day in range(10, 30)]), **FIT_OPTIONS)
    assert model["features"][0]["low"] == (date(2020, 1, 10) - UNIX_EPOCH).days
    assert "is not a date" in assert_error_response(server.post("/predict", [{"x": cell}], model=model["id"]))


def test_two_digit_years_are_never_in_the_far_future(server):
    model = server.train(make_table_with_column(["01/19/68", "01/19/99", "01/19/05"]), **FIT_OPTIONS)
    assert model["features"][0]["low"] == (date(1968, 1, 19) - UNIX_EPOCH).days

    response = server.post("/train", make_table_with_column(["01/19/49", "01/19/99"]), **FIT_OPTIONS)
    assert "four digits" in assert_error_response(response)

    model = server.train(make_table_with_column(["01/19/2049", "01/19/1999"]), **FIT_OPTIONS)
    assert model["features"][0]["type"] == "datetime"


def test_predict_rejects_worksheet_fractions_in_a_percentage_column(server):
    model = server.train(make_table_with_column([f"{3 * index}%" for index in range(30)]), **FIT_OPTIONS)
    response = server.post("/predict", serialize_workbook([["x", "z"], [0.6, 1]]), model=model["id"])
    assert "fractions" in assert_error_response(response)
    assert server.predict(model, serialize_workbook([["x", "z"], [60, 1]])) == server.predict(model, "x,z\n60%,1\n")


def test_train_warns_about_ambiguous_missing_values(server):
    table = pl.DataFrame({"dashes": NUMERIC_CELLS + ["-"] * 6, "age": [-999, *range(35)], "y": ["EU", "AS", "NA"] * 12})
    model = server.train(table, **FIT_OPTIONS)
    messages = {(warning["code"], warning["column"]): warning["message"] for warning in model["warnings"]}
    assert "'-'" in messages["mixed_column", "dashes"]
    assert "-999" in messages["possible_sentinel", "age"]
    assert "12 rows" in messages["marker_as_missing", "y"]
