"""The fast scoring paths give the responses of the general ones."""

import json

import numpy as np
import orjson
import polars as pl
import pytest

from logitd.scoring.tensor_codec import MIN_SIMDJSON_BYTES
from tests.server import assert_json_response
from tests.tables import FIT_OPTIONS, make_table

ROW_COUNT = 60  # enough for the model's own request decoder, and for the column scorer


@pytest.fixture(scope="module")
def table():
    return make_table(600, 3, level_counts=(3, 4)).with_columns(grade=pl.int_range(pl.len()) % 3)


@pytest.fixture(scope="module")
def model_id(server, table):
    return server.train(table, categorical="grade", **FIT_OPTIONS)["id"]


@pytest.mark.parametrize("column_name", ["n1", "c0", "grade"])
@pytest.mark.parametrize("cell", [None, 1, 1.0, 1e9, 2**70, True, "2.5", "", "level1", "unseen", [1], {"model": "x"}])
def test_request_decoder_matches_general_parser(server, table, model_id, column_name, cell):
    rows = table.drop("y").head(ROW_COUNT).to_dicts()
    server.predict(model_id, rows[:1])  # the decoder needs a cached scorer
    rows[-1][column_name] = cell
    request = {"rows": rows, "model": model_id, "threshold": 0.3, "explain": True}
    decoded_response = server.http.post("/predict", json=request)
    parsed_response = server.http.post("/predict", json=request | {"decimal": None})  # unknown to the decoder
    assert decoded_response.status_code == parsed_response.status_code
    assert decoded_response.content == parsed_response.content


def test_cell_named_model_does_not_select_the_decoder(server, table):
    table = table.select("n0", "n1", "y", model="c0")
    other_id = server.train(table.select("n1", "n0", "model", "y"), **FIT_OPTIONS)["id"]
    model_id = server.train(table, **FIT_OPTIONS)["id"]
    rows = table.drop("y").with_columns(model=pl.lit(other_id)).head(ROW_COUNT).to_dicts()
    server.predict(other_id, rows[:1])
    predictions = server.predict(model_id, rows)
    assert predictions[0]["probability"] == pytest.approx(server.predict(model_id, rows[:1])[0]["probability"])


@pytest.mark.parametrize("class_names", [["50%b", 'a,"b"'], ["%", "},", "é\n1"]])
@pytest.mark.parametrize("explain", [False, True])
def test_batch_json_matches_single_rows(server, class_names, explain):
    table = make_table(300, 2, len(class_names), level_counts=(3,)).rename({"n0": "%d,%b"})
    table = table.with_columns(y=pl.Series(class_names).gather(table["y"]))
    model = server.train(table.to_dicts(), **FIT_OPTIONS)
    rows = table.drop("y").head(ROW_COUNT).to_dicts()
    rows[0]["n1"] = None
    rows[1]["c0"] = "unseen"
    rows[-1] |= {"%d,%b": None, "n1": 1e6, "c0": None}
    response = server.post("/predict", rows, model=model["id"], explain=explain)
    assert response.content == orjson.dumps(assert_json_response(response))

    def parse_rounded(value):
        return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 7))

    predictions = response.json()["predictions"]
    single_predictions = [server.predict(model, [row], explain=explain)[0] for row in rows]
    assert parse_rounded(predictions) == parse_rounded(single_predictions)
    assert [prediction["imputed"] for prediction in predictions[:2]] == [["n1"], []]
    assert predictions[-1]["imputed"] == ["%d,%b", "c0"]
    assert np.flatnonzero(["warnings" in prediction for prediction in predictions]).tolist() == [1, ROW_COUNT - 1]


@pytest.mark.parametrize("value", [0.5, 3, None, True, "1.5", "x", float("nan"), 2**70, [1, 2]])
@pytest.mark.parametrize("is_nested", [False, True])
def test_large_tensor_request_matches_small_one(server, value, is_nested):
    model = server.train(make_table(100, 2), **FIT_OPTIONS)
    data = [[1.5, -2], [0.25, value]] if is_nested else [1.5, -2, 0.25, value]
    tensor = {"name": "x", "shape": [2, 2], "datatype": "FP32", "data": data}
    body = json.dumps({"id": "1", "inputs": [tensor], "outputs": [{"name": "probabilities"}]})
    path = f"/v2/models/{model['id']}/infer"
    small_response = server.http.post(path, content=body)
    large_response = server.http.post(path, content=body + " " * MIN_SIMDJSON_BYTES)
    assert large_response.status_code == small_response.status_code
    assert large_response.content == small_response.content


@pytest.mark.parametrize(
    "data_fields",
    ['"data": [1,[2],3,4]', '"data":[[1],2,3,4]', '"data": [[1,2],[],3,4]', '"data": [1,2,3,4], "data": [4,3,2,1]'],
)
def test_large_request_with_ragged_or_duplicate_data_matches_small_one(server, data_fields):
    model = server.train(make_table(100, 2), **FIT_OPTIONS)
    body = '{"inputs": [{"name": "x", "shape": [2, 2], "datatype": "FP64", ' + data_fields + "}]}"
    path = f"/v2/models/{model['id']}/infer"
    large_response = server.http.post(path, content=body + " " * MIN_SIMDJSON_BYTES)
    assert large_response.content == server.http.post(path, content=body).content


def test_level_with_plus_sign_stays_distinct_in_a_column_of_integers(server):
    levels = ["1", "2"] * 600 + ["+2"] * 20
    content = "grade,y\n" + "".join(f"{level},{index % 3 == 0}\n" for index, level in enumerate(levels))
    model = server.train(content, categorical="grade", **FIT_OPTIONS)
    assert set(model["features"][0]["levels"]) == {"1", "2", "+2"}
