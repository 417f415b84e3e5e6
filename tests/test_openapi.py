"""The OpenAPI document keeps its names, and responses match the classes that it describes."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from logitd.model.responses import (
    ModelListResponse,
    ModelResponse,
    PreviewResponse,
    ProblemDetails,
    ProtocolErrorResponse,
)
from logitd.model.scoring_responses import EvaluationResponse, PredictResponse
from logitd.options import EvaluateOptions, PlotOptions, PredictOptions, PreviewOptions, TrainOptions, UpdateOptions
from tests.server import assert_json_response, build_environment
from tests.tables import PENGUINS_PATH, STUDY_CSV

GENERATOR_PATH = shutil.which("openapi-python-client")
# Trains with each of the three kinds of body, and scores one row with each model.
GENERATED_CLIENT_SCRIPT = """
import csv, io, json, sys
from generated import Client
from generated.api.predict import predict_predict_post
from generated.api.train import train_train_post
from generated.models import PredictPredictPostJsonBody, TrainTrainPostFilesBody, TrainTrainPostJsonBody
from generated.types import File

_, url, table = sys.argv
client = Client(url)

def open_table():
    return File(io.BytesIO(table.encode()), "table.csv")

def predict_row(model_id):
    body = PredictPredictPostJsonBody(rows=[{"hours": 7}], model=model_id)
    return predict_predict_post.sync(client=client, body=body)

rows = list(csv.DictReader(io.StringIO(table)))
models = [
    train_train_post.sync(client=client, body=TrainTrainPostJsonBody(rows=rows, target="passed", l2=2)),
    train_train_post.sync(client=client, body=TrainTrainPostFilesBody(file=open_table(), target="passed", l2=2)),
    train_train_post.sync(client=client, body=open_table(), target="passed", l2=2),
]
probabilities = [predict_row(model.id).predictions[0].probability for model in models]
print(json.dumps({"probabilities": probabilities, "error_code": predict_row("absent").code}))
"""

# Generated clients depend on these names.
PARAMETERS_BY_OPERATION_ID = {
    "server_metadata_v2_get": [],
    "live_v2_health_live_get": [],
    "ready_v2_health_ready_get": [],
    "infer_v2_models__model__infer_post": ["model"],
    "model_ready_v2_models__model__ready_get": ["model"],
    "model_metadata_v2_models__model__get": ["model"],
    "infer_v2_models__model__versions__version__infer_post": ["model", "version"],
    "model_ready_v2_models__model__versions__version__ready_get": ["model", "version"],
    "model_metadata_v2_models__model__versions__version__get": ["model", "version"],
    "train_train_post": ["Prefer", "Idempotency-Key", *TrainOptions.model_fields],
    "update_models__model__update_post": ["model", "Prefer", "Idempotency-Key", *UpdateOptions.model_fields],
    "import_model_models_post": ["promote", "name"],
    "list_models_models_get": ["name", "limit", "cursor"],
    "preview_preview_post": [*PreviewOptions.model_fields],
    "predict_predict_post": [*PredictOptions.model_fields],
    "evaluate_models__model__evaluate_post": ["model", *EvaluateOptions.model_fields],
    "show_models__model__get": ["model"],
    "delete_models__model__delete": ["model"],
    "promote_models__model__promote_post": ["model"],
    "get_effect": ["model", "name"],
    "get_thresholds": ["model", "false_negative_cost", "false_positive_cost"],
    "draw_models__model__plots__plot__svg_get": ["model", "plot", "x", "y"],
    "draw_with_points_models__model__plots_boundary_svg_post": ["model", *PlotOptions.model_fields],
    "export_models__model__export_get": ["model", "format", "dialect"],
    "health_healthz_get": [],
    "metrics_metrics_get": [],
}
SCHEMA_NAMES = {
    "Distribution",
    "EffectCurve",
    "Evaluation",
    "Explanation",
    "FeatureDocument",
    "Listing",
    "ModelDocument",
    "ModelSummary",
    "Notice",
    "Prediction",
    "Predictions",
    "Preview",
    "ProblemDocument",
    "ProtocolError",
    "Term",
    "Training",
    "Validation",
    "ZeroEffect",
}


@pytest.fixture(scope="module")
def document(server):
    return assert_json_response(server.http.get("/openapi.json"))


def assert_response_matches(response, response_class, status=200):
    """Assert that `response_class` declares every key of `response`, with its exact type."""
    body = assert_json_response(response, status)
    parsed = response_class.model_validate_json(response.content, strict=True, extra="forbid", by_name=False)
    assert parsed.model_dump(mode="json", exclude_unset=True) == body
    return body


def list_parameters(document):
    """Return the parameters of each operation, by operation id."""
    operations = [operation for path_item in document["paths"].values() for operation in path_item.values()]
    return {operation["operationId"]: operation.get("parameters", []) for operation in operations}


def test_operation_ids_and_parameter_names_are_stable(document):
    names_by_operation_id = {
        operation_id: [parameter["name"] for parameter in parameters]
        for operation_id, parameters in list_parameters(document).items()
    }
    assert names_by_operation_id == PARAMETERS_BY_OPERATION_ID


def test_document_avoids_constructs_that_break_generators(document):
    text = json.dumps(document)
    assert '"const":' not in text
    assert '"type": [' not in text


def test_bodies_declare_their_required_fields(document):
    content = document["paths"]["/predict"]["post"]["requestBody"]["content"]
    assert content["application/json"]["schema"]["required"] == ["rows", "model"]
    assert content["multipart/form-data"]["schema"]["required"] == ["file", "model"]


@pytest.mark.skipif(not GENERATOR_PATH and not os.environ.get("CI"), reason="openapi-python-client is not on PATH")
def test_generated_client_trains_and_predicts(server, tmp_path):
    (tmp_path / "openapi.json").write_bytes(server.http.get("/openapi.json").content)
    (tmp_path / "config.json").write_text('{"post_hooks": []}')
    flags = ["--path=openapi.json", "--config=config.json", "--meta=none", "--output-path=generated"]
    log = subprocess.check_output(
        [GENERATOR_PATH, "generate", *flags], cwd=tmp_path, stderr=subprocess.STDOUT, text=True
    )
    # The generator has no type for an SVG response. Any other warning means that it omitted something.
    assert [warning for warning in log.split("WARNING")[1:] if "image/svg+xml" not in warning] == []

    command = [sys.executable, "-c", GENERATED_CLIENT_SCRIPT, server.url, STUDY_CSV]
    result = json.loads(subprocess.check_output(command, cwd=tmp_path, env=build_environment(tmp_path)))
    model = server.train(STUDY_CSV, target="passed", l2=2)
    [expected] = server.predict(model, [{"hours": 7}])
    assert result["probabilities"] == pytest.approx([expected["probability"]] * 3)
    assert result["error_code"] == "unknown_model"


def test_schema_names_are_stable_and_every_reference_resolves(document):
    schema_names = document["components"]["schemas"].keys()
    assert schema_names >= SCHEMA_NAMES
    assert set(re.findall(r"#/components/schemas/(\w+)", json.dumps(document))) == schema_names


@pytest.mark.parametrize("target", ["sex", "species"])
def test_responses_match_their_classes(server, target):
    model = assert_response_matches(server.post("/train", PENGUINS_PATH, target=target), ModelResponse, 201)
    irregular_rows = [{"island": "Atlantis", "year": None, "comment": "ignored"}]
    for table, options in [(irregular_rows, {}), (irregular_rows, {"explain": True}), (PENGUINS_PATH, {})]:
        assert_response_matches(server.post("/predict", table, model=model["id"], **options), PredictResponse)
    assert_response_matches(server.post(f"/models/{model['id']}/evaluate", PENGUINS_PATH), EvaluationResponse)
    assert_response_matches(server.post("/preview", PENGUINS_PATH, target=target), PreviewResponse)
    assert_response_matches(server.http.get("/models"), ModelListResponse)


def test_single_row_prediction_matches_its_class(server):
    model = server.train(STUDY_CSV, target="passed")
    assert_response_matches(server.post("/predict", [{"hours": 7}], model=model["id"]), PredictResponse)


def test_errors_match_their_classes(server):
    assert_response_matches(server.http.get("/models/absent"), ProblemDetails, 404)
    assert_response_matches(server.http.get("/v2/models/absent"), ProtocolErrorResponse, 404)


def test_model_response_distinguishes_null_from_absent_keys(server):
    model = server.train(STUDY_CSV, target="passed", l2=1, validation="none")
    assert {key for key, value in model.items() if value is None} == {"name", "version", "parent", "validation"}
    assert not model.keys() & {"progress", "error"}
    assert model["training"]["intervals"] is None
    assert model["features"] == [{"name": "hours", "type": "numeric", "missing": 0, "low": 1, "high": 12, "fill": 0}]
    assert model["coefficients"][0].keys() == {"term", "class", "coefficient", "odds_ratio"}

    (summary,) = server.list_models(limit=1)
    detail_keys = {"columns", "features", "effects", "coefficients", "marginal_effects", "input", "warnings"}
    detail_keys |= {"options", "data"}
    assert summary == {key: value for key, value in model.items() if key not in detail_keys}
