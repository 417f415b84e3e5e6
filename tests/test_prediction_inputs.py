"""Checks on the rows to score: ranges, locale formats, unrelated files and pooled values."""

import json
from datetime import date, timedelta

import numpy as np
import polars as pl
import pytest
from pytest import approx

from tests.server import assert_error_response, assert_json_response
from tests.tables import FIT_OPTIONS, get_warnings, make_table, serialize_parquet

CSV_OUTPUT = {"accept": "text/csv"}
DAYS = [date(2024, 1, 1) + timedelta(days=offset) for offset in range(0, 366, 6)]


def train_on_cells(server, cells, **options):
    """Train on `cells` as column x. The label is mostly 1 in their second half."""
    labels = [int((2 * index >= len(cells)) != (index % 7 == 0)) for index in range(len(cells))]
    return server.train(pl.DataFrame({"x": cells, "y": labels}), **FIT_OPTIONS | options)


def list_warning_codes(predictions):
    return [[warning["code"] for warning in prediction.get("warnings", [])] for prediction in predictions]


def post_tensor(server, model, cells):
    tensor = {"name": "x", "datatype": "BYTES", "shape": [len(cells)], "data": cells}
    return server.http.post(f"/v2/models/{model['id']}/infer", json={"inputs": [tensor]})


@pytest.mark.parametrize(
    ("value", "expected_codes"),
    [
        (2050, []),
        (2299, []),
        (2301, ["out_of_range"]),
        (-5000, ["out_of_range"]),
        (0, ["out_of_range"]),
        (None, ["zero_out_of_range"]),
    ],
)
def test_number_far_outside_the_training_range_gets_a_warning(server, value, expected_codes):
    model = train_on_cells(server, range(2000, 2101))
    rows = [{"x": value}] + [{"x": 2000}] * 50
    for table in (rows[:1], rows, serialize_parquet(pl.DataFrame(rows))):
        first_codes, *other_codes = list_warning_codes(server.predict(model, table))
        assert first_codes == expected_codes
        assert not any(other_codes)


def test_imputed_constant_and_zero_of_a_flag_are_not_out_of_range(server):
    model = train_on_cells(server, range(2000, 2101), missing="constant", fill_value=-1)
    assert list_warning_codes(server.predict(model, [{"x": None}])) == [[]]
    flag_model = train_on_cells(server, [1, None] * 20)
    assert list_warning_codes(server.predict(flag_model, [{"x": 0}, {"x": 50}])) == [[], ["out_of_range"]]


def test_new_rows_of_a_skewed_column_are_rarely_out_of_range(server):
    values = np.random.default_rng(0).lognormal(sigma=1.5, size=2100)
    model = train_on_cells(server, values[:100])
    warning_codes = list_warning_codes(server.predict(model, pl.DataFrame({"x": values[100:]})))
    assert sum(map(len, warning_codes)) < 20


@pytest.mark.parametrize(
    ("training_cells", "ambiguous_cell", "contradicting_cell", "option"),
    [
        ([f"{day:%d/%m/%Y}" for day in DAYS], "01/12/2024", "12/25/2024", "day_first=false"),
        ([f"{day:%m/%d/%Y}" for day in DAYS], "01/12/2024", "25/12/2024", "day_first=true"),
        ([f"{50 * index},5" for index in range(40)], "1.234", "2.5", "decimal=."),
        ([f"{50 * index}.5" for index in range(40)], "1,234", "2,5", "decimal=,"),
    ],
)
def test_json_rows_keep_the_locale_format_of_training(
    server, training_cells, ambiguous_cell, contradicting_cell, option
):
    model = train_on_cells(server, training_cells)
    cells = [ambiguous_cell, contradicting_cell]
    rows = [{"x": cell, "y": 1} for cell in cells]
    responses = [
        server.post("/predict", rows, model=model["id"]),
        server.post("/predict", rows, CSV_OUTPUT, model=model["id"]),
        server.post("/predict", "\n".join(map(json.dumps, rows)), model=model["id"]),
        server.post(f"/models/{model['id']}/evaluate", rows),
        server.post(f"/models/{model['id']}/update", rows),
        post_tensor(server, model, cells),
    ]
    for response in responses:
        assert response.status_code == 422
        assert f"'{contradicting_cell}' in column 'x', row 2" in response.text
        assert option in response.text

    option_name, option_value = option.split("=")
    from_option = server.predict_probabilities(model, rows, **{option_name: option_value})
    assert server.predict_probabilities(model, pl.DataFrame(rows)) == from_option
    assert server.predict_probabilities(model, rows[:1])[0] != approx(from_option[0])


def test_each_json_cell_is_parsed_alone_if_training_had_no_locale_format(server):
    number_model = train_on_cells(server, range(40))
    expected = server.predict_probabilities(number_model, [[1.234], [2.5], [3.5]])
    assert np.array(server.predict_probabilities(number_model, [["1.234"], ["2,5"], ["3.5"]])) == approx(
        np.array(expected)
    )
    error = assert_error_response(server.post("/predict", [["2,5"], ["1,234"]], model=number_model["id"]))
    assert error.startswith("ambiguous_number: '1,234'")

    date_model = train_on_cells(server, DAYS)
    first, second = server.predict_probabilities(date_model, [["25/12/2024"], ["12/25/2024"]])
    assert first == second
    error = assert_error_response(server.post("/predict", [["25/12/2024"], ["01/12/2024"]], model=date_model["id"]))
    assert error.startswith("ambiguous_date: '01/12/2024'")


def test_json_number_beside_strings_with_a_decimal_comma_keeps_its_value(server):
    model = train_on_cells(server, [f"{index},5" for index in range(40)])
    response = server.post("/predict", [[1.234], ["2,5"], [1.234e-05]], CSV_OUTPUT, model=model["id"])
    expected = [row[1] for row in server.predict_probabilities(model, [[1.234], [2.5], [1.234e-05]])]
    assert pl.read_csv(response.content)["probability_1"].to_list() == approx(expected)


def test_file_that_lacks_most_features_and_has_mostly_unknown_columns_is_rejected(server):
    model = server.train(make_table(100, 5), **FIT_OPTIONS)
    unrelated = pl.DataFrame({"n0": [1, 2], "price": [3, 4], "stock": [5, 6]})
    for body in (unrelated, serialize_parquet(unrelated), unrelated.write_ndjson()):
        error = assert_error_response(server.post("/predict", body, model=model["id"]))
        assert error.startswith("unrelated_file")
        assert "'n1'" in error
    assert len(server.predict(model, unrelated.drop("stock"))) == 2
    assert len(server.predict(model, unrelated.with_columns(n1=1, n2=1, a=1, b=1))) == 2
    assert server.post("/predict", unrelated.to_dicts(), CSV_OUTPUT, model=model["id"]).status_code == 200


def make_contact_table(common_levels, rare_levels):
    contacts = common_levels * 100 + rare_levels
    labels = [int((contact in rare_levels) != (index % 7 == 0)) for index, contact in enumerate(contacts)]
    return pl.DataFrame({"contact": contacts, "x": np.arange(len(contacts)) % 5, "y": labels})


def assert_exports_omit_text(server, model, text):
    for export_format in ("json", "sql", "onnx"):
        response = server.http.get(f"/models/{model['id']}/export", params={"format": export_format})
        assert response.status_code == 200
        assert text.encode() not in response.content.lower()


@pytest.mark.parametrize("common_levels", [["phone", "post"], ["1", "2"]])
def test_pooled_values_are_not_stored(server, common_levels):
    addresses = [f"user{index}@example.org" for index in range(150)] + ["USER1@example.org"]
    table = make_contact_table(common_levels, addresses)
    model = server.train(table, features="contact,x", **FIT_OPTIONS)
    updated = server.update(model, table.with_columns(pl.col("contact").str.replace("org", "net")))
    for version in (model, updated):
        assert version["features"][0]["levels"] == [*common_levels, "(other)"]
        assert "example" not in (server.models_directory / f"{version['id']}.json").read_text()
        assert_exports_omit_text(server, version, "example")
        pooled, unseen = server.predict_probabilities(version, [[addresses[0], 1], ["new", 1]])
        assert pooled == unseen
        assert pooled[1] > 0.7


def test_update_pools_many_rare_levels_of_a_column_that_had_few(server):
    model = server.train(make_contact_table(["phone", "post"], []), **FIT_OPTIONS)
    assert ("pooled_levels", "contact") not in get_warnings(model)
    updated = server.update(model, make_contact_table(["phone", "fax"], [f"user{index}" for index in range(150)]))
    assert updated["features"][0]["levels"] == ["phone", "post", "fax", "(other)"]


def test_migration_drops_pooled_values_and_keeps_predictions(server):
    model = server.train(make_contact_table(["phone", "007"], [f"user{index}" for index in range(150)]), **FIT_OPTIONS)
    document = assert_json_response(server.http.get(f"/models/{model['id']}/export", params={"format": "json"}))
    stored = document["logitd_model"]
    pooled_values = ["user1", "PHONE", "7", "NA"]
    stored["format"] = 1
    stored["table"]["features"][0]["aliases"] = dict.fromkeys(pooled_values, "(other)")
    stored["warnings"] = [{"code": "merged_levels", "column": "contact", "message": "'user1' was merged."}]
    imported = assert_json_response(server.post("/models", json.dumps(document)), 201)
    assert_exports_omit_text(server, imported, "user1")
    expected = server.predict_probabilities(model, [["(other)", 1]] * len(pooled_values))
    assert server.predict_probabilities(imported, [[value, 1] for value in pooled_values]) == expected
