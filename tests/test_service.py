"""Training, storing and scoring through HTTP."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy.special import softmax

from tests.server import Server, assert_error_response, assert_json_response
from tests.tables import PENGUINS_PATH, STUDY_CSV, get_coefficients, make_table

PENGUINS = pl.read_csv(PENGUINS_PATH, infer_schema=False)
NUMERIC_CELLS = st.none() | st.floats(-300, 300)
INCOMPLETE_PENGUINS = st.fixed_dictionaries(
    {"bill_length_mm": NUMERIC_CELLS},
    optional={
        "island": st.sampled_from(["Dream", " biscoe", "Atlantis", None]),
        "body_mass_g": NUMERIC_CELLS,
        "year": NUMERIC_CELLS,
    },
)
COMPLETE_PENGUINS = st.sampled_from(
    pl.read_csv(PENGUINS_PATH, null_values="NA").drop("species").drop_nulls().to_dicts()
)


@pytest.fixture(scope="module")
def penguins_model(server):
    return server.train(PENGUINS_PATH, target="species", l2=1)


def test_every_upload_encoding_gives_the_same_model(server):
    table = pl.read_csv(STUDY_CSV.encode())
    options = {"target": "passed", "l2": 0}
    responses = [
        server.post("/train", table.to_dicts(), **options),
        server.post("/train", table.select("hours").to_dicts(), labels=table["passed"].to_list(), **options),
        server.post("/train", table.rows(), columns=table.columns, **options),
        server.http.post("/train", files={"file": STUDY_CSV}, data=options),
        server.http.post("/train", content=json.dumps({"rows": table.to_dicts()} | options, indent=2)),
        server.http.post("/train", content=json.dumps(table.to_dicts()), params=options),
        server.http.post("/train", content=iter([STUDY_CSV[:9].encode(), STUDY_CSV[9:].encode()]), params=options),
    ]
    expected = get_coefficients(server.train(STUDY_CSV, **options))
    for response in responses:
        assert get_coefficients(assert_json_response(response, 201)) == approx(expected)


def test_large_json_body_is_read_like_a_small_one(server):
    table = make_table(12_000, 6, level_counts=[3])
    json_model = server.train(table.to_dicts(), target="y", l2=1)
    csv_model = server.train(table, target="y", l2=1)
    assert get_coefficients(json_model) == approx(get_coefficients(csv_model))
    all_probabilities = server.predict_probabilities(json_model, table.to_dicts())
    (last_probabilities,) = server.predict_probabilities(json_model, table.tail(1).to_dicts())
    assert all_probabilities[-1] == approx(last_probabilities)


def compute_class_score(model, label, row):
    """Compute a score from the published coefficients. A missing or unseen level gets the mean over training rows."""
    coefficients = get_coefficients(model)
    score = coefficients[label, "(intercept)"]
    for feature in model["features"]:
        name = feature["name"]
        value = row.get(name)
        if feature["type"] == "numeric":
            score += coefficients[label, name] * (value or 0)
        else:
            matching_levels = [level for level in feature["levels"] if level.lower() == str(value).strip().lower()]
            levels = matching_levels or PENGUINS[name].to_list()
            score += np.mean([coefficients[label, f"{name}={level}"] for level in levels])
    return score


@settings(max_examples=25)
@given(st.lists(INCOMPLETE_PENGUINS | COMPLETE_PENGUINS, min_size=1, max_size=4))
def test_predictions_match_the_published_coefficients_at_every_batch_size(server, penguins_model, rows):
    labels = penguins_model["classes"]
    scores = [[compute_class_score(penguins_model, label, row) for label in labels] for row in rows]
    expected = softmax(scores, axis=1)
    json_lines = "".join(json.dumps(row) + "\n" for row in rows)
    single_row_results = [server.predict_probabilities(penguins_model, [row])[0] for row in rows]
    batch_results = server.predict_probabilities(penguins_model, rows * 20)[: len(rows)]
    file_results = server.predict_probabilities(penguins_model, json_lines)
    for probabilities in (single_row_results, batch_results, file_results):
        assert np.array(probabilities) == approx(expected, abs=1e-9)


def test_missing_field_is_imputed_as_zero_and_reported(server):
    model = server.train(STUDY_CSV, target="passed")
    rows = [{"hours": 0}, {}, {"hours": None}, {"Hours": " "}]
    zero_prediction, *imputed_predictions = server.predict(model, rows)
    assert zero_prediction["imputed"] == []
    assert [prediction["imputed"] for prediction in imputed_predictions] == [["hours"]] * 3
    for prediction in imputed_predictions:
        assert prediction["probability"] == approx(zero_prediction["probability"])


@pytest.mark.parametrize(
    "rows, expected_code",
    [
        ([{"iland": "Dream", "year": 2008}], "misspelt_field"),
        ([{"bill length mm": 40, "year": 2008}], "misspelt_field"),
        ([{"color": "black"}], "no_known_fields"),
        ([{"year": 1, "Year": 2}], "repeated_column"),
        ([{"year": "recent"}], "bad_value"),
        ([{"year": [2008]}], "bad_value"),
        ([{"island": {"name": "Dream"}}], "bad_value"),
        ([{"bill_length_mm": 1.7e308, "bill_depth_mm": -1.7e308}], "bad_value"),
        ([[1, 2]], "wrong_width"),
        ([{"year": 2008}, 7], "bad_rows"),
    ],
)
def test_predict_rejects_invalid_rows(server, penguins_model, rows, expected_code):
    response = server.post("/predict", rows, model=penguins_model["id"])
    assert assert_error_response(response).startswith(expected_code)


@pytest.mark.parametrize(
    "request_arguments, expected_status, expected_code",
    [
        ({"content": b""}, 422, "no_table"),
        ({"content": b'{"rows": [', "headers": {"content-type": "application/json"}}, 400, "bad_json"),
        ({"json": {"rows": 3}}, 422, "no_table"),
        ({"json": 3}, 422, "no_table"),
        ({"json": {"rows": [[1, 0]], "l2": 1}, "params": {"l2": 2}}, 422, "conflicting_options"),
        ({"files": {"data": ("a.csv", STUDY_CSV)}}, 422, "unknown_option"),
        ({"files": [("file", STUDY_CSV), ("file", STUDY_CSV)]}, 422, "several_files"),
        ({"files": {"file": (None, "study.csv")}}, 422, "no_table"),
        ({"content": b"--a\r\n", "headers": {"content-type": "multipart/form-data; boundary=a"}}, 400, "bad_form"),
        ({"content": b"x", "headers": {"content-type": "multipart/form-data"}}, 400, "bad_form"),
    ],
)
def test_train_rejects_malformed_requests(server, request_arguments, expected_status, expected_code):
    response = server.http.post("/train", **request_arguments)
    assert assert_error_response(response, expected_status).startswith(expected_code)


@pytest.mark.parametrize(
    "url, expected_code, expected_text",
    [
        ("/models?limit=0", "bad_option", "limit"),
        ("/models?limit={}", "bad_option", "'{}'"),
        ("/models?limit=1&limit=2", "bad_option", "limit"),
        ("/models?name=a&name=b", "bad_option", "name"),
        ("/models?limt=1", "unknown_option", "Did you mean limit?"),
        ("/models/any/export?format=xml", "bad_option", "'xml'"),
        ("/models/any/plots/roc.svg?z=1", "unknown_option", "'z'"),
    ],
)
def test_get_routes_reject_invalid_query_options(server, url, expected_code, expected_text):
    error = assert_error_response(server.http.get(url))
    assert error.startswith(expected_code)
    assert expected_text in error


def test_empty_query_values_are_absent(server):
    response = server.http.post("/train?target=passed&name=empty-values&l2=&unknown=", content=STUDY_CSV)
    model = assert_json_response(response, 201)
    page = assert_json_response(server.http.get("/models?name=empty-values&name=&limit=&cursor=&unknown="))
    assert [summary["id"] for summary in page["models"]] == [model["id"]]


@pytest.mark.parametrize(
    "url, expected_status, expected_code",
    [
        ("/nowhere", 404, "unknown_route"),
        ("/models/any/plots/pie.svg", 404, "unknown_route"),
        ("/models/any/plots/pie.svg?z=1", 404, "unknown_route"),
        ("/train", 405, "method_not_allowed"),
    ],
)
def test_unknown_routes_and_methods_return_problem_details(server, url, expected_status, expected_code):
    assert assert_error_response(server.http.get(url), expected_status).startswith(expected_code)


def test_damaged_model_file_is_reported_and_affects_no_other_model(tmp_path):
    with Server(tmp_path) as server:
        intact_model = server.train(STUDY_CSV, target="passed", name="intact")
        damaged_model = server.train(STUDY_CSV, target="passed", name="damaged")
        file_name = f"{damaged_model['id']}.json"
        (server.models_directory / file_name).write_text("{")
        error = assert_error_response(server.post("/predict", [[1]], model="damaged"), 409)
        assert error.startswith("damaged_file")
        assert file_name in error
        assert [summary["status"] for summary in server.list_models()] == ["damaged", "ready"]
        assert len(server.predict(intact_model, [[1]])) == 1
        assert server.http.delete("/models/damaged").status_code == 204
        assert server.train(STUDY_CSV, target="passed", name="damaged")["version"] == 2
