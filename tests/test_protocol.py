"""The Open Inference Protocol, tested with Triton's client."""

import numpy as np
import pytest
import tritonclient.http as triton
from pytest import approx

from tests.server import assert_json_response
from tests.tables import PENGUINS_PATH, make_table


@pytest.fixture
def triton_client(server):
    with triton.InferenceServerClient(f"127.0.0.1:{server.port}") as client:
        yield client


@pytest.fixture(scope="module")
def numeric_model(server):
    return server.train(make_table(300, 3), target="y", name="v2-numeric")


@pytest.mark.parametrize("is_binary", [True, False])
@pytest.mark.parametrize("row_count", [3, 60_000])
def test_feature_matrix_input_matches_predict(server, triton_client, numeric_model, is_binary, row_count):
    features = make_table(row_count, 3).drop("y").to_numpy()
    features[0, 1] = np.nan
    imputed_features = np.nan_to_num(features)
    tensor = triton.InferInput("input", list(features.shape), "FP64")
    # JSON cannot represent NaN.
    tensor.set_data_from_numpy(features if is_binary else imputed_features, binary_data=is_binary)
    outputs = [triton.InferRequestedOutput(name, binary_data=is_binary) for name in ("label", "probabilities")]

    result = triton_client.infer("v2-numeric", [tensor], model_version="1", outputs=outputs)

    expected = server.predict(numeric_model, imputed_features[:3].tolist())
    assert result.as_numpy("probabilities")[:3, 1] == approx([row["probability"] for row in expected])
    assert result.as_numpy("label")[:3].tolist() == [row["label"] for row in expected]


def test_one_input_per_feature_matches_predict(server, triton_client):
    model = server.train(PENGUINS_PATH, target="species")
    metadata = triton_client.get_model_metadata(model["id"])
    datatypes = {tensor["name"]: tensor["datatype"] for tensor in metadata["inputs"]}
    columns = {"island": np.array([["Dream"], ["南极"]], object), "bill_length_mm": np.array([[50.0], [35.0]])}
    tensors = [
        triton.InferInput(name, [2, 1], datatypes[name]).set_data_from_numpy(values) for name, values in columns.items()
    ]

    labels = triton_client.infer(model["id"], tensors).as_numpy("label")

    rows = [{"island": "Dream", "bill_length_mm": 50}, {"island": "南极", "bill_length_mm": 35}]
    assert labels.tolist() == [row["label"].encode() for row in server.predict(model, rows)]


@pytest.mark.parametrize(
    ("invalid_fields", "expected_text"),
    [
        ({"shape": [1, 2], "data": [1, 2]}, "[n, 3]"),
        ({"data": [1, 2]}, "shape"),
        ({"datatype": "FP8"}, "FP8"),
        ({"data": [1, 2, "a"]}, "FP64"),
        ({"datatype": "BYTES", "data": ["1", "2", "many"]}, "many"),
        ({"shape": "wide"}, "inputs.0.shape"),
        ({"parameters": {"binary_data_size": 24}}, "shape"),
    ],
)
def test_invalid_tensor_returns_protocol_error_format(server, numeric_model, invalid_fields, expected_text):
    tensor = {"name": "input", "shape": [1, 3], "datatype": "FP64", "data": [1, 2, 3]} | invalid_fields
    response = server.http.post("/v2/models/v2-numeric/infer", json={"inputs": [tensor]})
    assert expected_text in assert_json_response(response, 422)["error"]
    assert response.headers["content-type"] == "application/json"
