"""Models, names, jobs and exports that earlier releases wrote keep working."""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from pytest import approx

from logitd.store.job_records import IdempotencyRecord, Job
from logitd.store.names import NameRecord
from tests.server import Server, assert_error_response, assert_json_response, wait_until
from tests.tables import REPOSITORY_ROOT

FORMAT_1_DIRECTORY = REPOSITORY_ROOT / "tests" / "stored" / "format-1"
EXPECTED = json.loads((FORMAT_1_DIRECTORY / "expected.json").read_text())
CUSTOMERS_PATH = FORMAT_1_DIRECTORY / "customers.csv"


def copy_models_directory(directory):
    shutil.copytree(FORMAT_1_DIRECTORY / "models", directory / "models")
    return directory / "models"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-1")
    copy_models_directory(directory)
    with Server(directory) as running_server:
        yield running_server


@pytest.mark.parametrize("case", EXPECTED["cases"], ids=lambda case: case["table"])
def test_stored_models_keep_their_predictions_and_accept_updates(tmp_path, case):
    copy_models_directory(tmp_path)
    with Server(tmp_path) as server:
        for reference, expected in case["probabilities"].items():
            probabilities = server.predict_probabilities(reference, case["rows"])
            assert np.array(probabilities) == approx(np.array(expected), abs=1e-12)
        for reference in case["probabilities"]:
            parent = server.get_model(reference)
            assert parent["marginal_effects"] is None
            assert server.update(parent, REPOSITORY_ROOT / case["table"])["parent"] == parent["id"]


@pytest.mark.parametrize(
    "pattern, record_class",
    [
        ("jobs/*/job.json", Job),
        ("failed/*.json", Job),
        ("names/*.json", NameRecord),
        ("keys/*.json", IdempotencyRecord),
    ],
)
def test_records_without_migration_are_written_with_their_stored_keys(pattern, record_class):
    paths = list((FORMAT_1_DIRECTORY / "models").glob(pattern))
    assert paths
    for path in paths:
        record = record_class.model_validate_json(path.read_bytes())
        assert json.loads(record.model_dump_json()) == json.loads(path.read_bytes())


def test_stored_name_keeps_its_history(server):
    versions = [(model["version"], model["live"]) for model in server.list_models(name="history")]
    assert versions == [(4, False), (2, True), (1, False)]
    assert server.get_model("history")["parent"] == server.get_model("history@1")["id"]
    assert server.train(CUSTOMERS_PATH, target="y", name="history")["version"] == 5


def test_stored_live_version_is_compared_with_retraining(server):
    table = pl.read_csv(CUSTOMERS_PATH, infer_schema=False)
    model = server.train(table.head(20), target="y", name="pooled")
    assert model["promotion"]["compared_with"] == server.get_model("pooled")["id"]
    assert "row_count" in [check["code"] for check in model["promotion"]["checks"] if not check["passed"]]
    assert all(check["passed"] for check in server.train(table, target="y", name="pooled")["promotion"]["checks"])


def test_stored_export_imports_with_the_same_predictions(server):
    case = EXPECTED["cases"][1]
    imported = assert_json_response(server.post("/models", FORMAT_1_DIRECTORY / "export.json", name="imported"), 201)
    expected = case["probabilities"][EXPECTED["export_of"]]
    assert np.array(server.predict_probabilities(imported, case["rows"])) == approx(np.array(expected), abs=1e-12)
    assert server.update(imported, CUSTOMERS_PATH)["version"] == 2


def test_queued_job_runs_and_keeps_its_idempotency_key(server):
    wait_until(lambda: server.get_model(EXPECTED["queued_job"])["status"] == "ready")
    model = server.get_model("queued")
    assert (model["id"], model["training"]["l2"]) == (EXPECTED["queued_job"], 1)
    options = {"target": "y", "name": "queued", "ignore": "city", "l2": 1}
    retry = server.post("/train", CUSTOMERS_PATH, {"idempotency-key": "format-1"}, **options)
    assert assert_json_response(retry, 201)["id"] == model["id"]


def test_failed_job_keeps_its_error(tmp_path):
    models_directory = copy_models_directory(tmp_path)
    (models_directory / "failed" / f"{EXPECTED['failed_job']}.json").touch()  # failures expire by file age
    with Server(tmp_path) as server:
        assert server.get_model(EXPECTED["failed_job"])["error"]["code"] == "unknown_column"


@pytest.mark.parametrize("content", ["", '{"format": 1, "unknown_key": 1}', '{"format": null}'])
def test_job_with_invalid_record_is_reported_as_failed(tmp_path, content):
    job_id = EXPECTED["queued_job"]
    (copy_models_directory(tmp_path) / "jobs" / job_id / "job.json").write_text(content)
    with Server(tmp_path) as server:
        job = server.get_model(job_id)
    assert (job["status"], job["error"]["code"]) == ("failed", "damaged_file")


def test_job_of_newer_format_is_left_unchanged(tmp_path):
    job_directory = copy_models_directory(tmp_path) / "jobs" / EXPECTED["queued_job"]
    content = '{"format": 99, "future_key": 1}'
    (job_directory / "job.json").write_text(content)
    with Server(tmp_path) as server:
        assert "later release" in assert_error_response(server.http.get(f"/models/{job_directory.name}"), 409)
    assert (job_directory / "job.json").read_text() == content
    assert (job_directory / "table").read_bytes() == CUSTOMERS_PATH.read_bytes()
