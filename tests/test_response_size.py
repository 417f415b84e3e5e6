"""A scoring response has a size limit, and scoring stops when its client leaves or its disk is full."""

import gzip
import json
import socket
import sys

import numpy as np
import psutil
import pytest

from logitd.limits import MB
from tests.server import Server, assert_error_response, assert_json_response, wait_until
from tests.tables import STUDY_CSV

MEDIA_TYPES = ["application/json", "text/csv", "application/vnd.apache.parquet"]
MAX_RESPONSE_MB = 32
LONG_NAME = "n" * 50_000


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("limited"), max_response_mb=MAX_RESPONSE_MB) as server:
        yield server


def train_classes(server, class_names):
    rows = [{"x": index, "y": name} for index, name in enumerate(class_names * 5)]
    return server.train(rows, target="y", l2=1, validation="none")["id"]


def train_features(server, feature_names):
    values = np.random.default_rng(0).normal(size=(20, len(feature_names)))
    options = {"columns": feature_names, "labels": [0, 1] * 10, "l2": 1, "validation": "none"}
    return server.train(values.tolist(), **options)["id"]


def list_response_paths(server):
    return list(server.models_directory.rglob("response*"))


def assert_too_large(server, response):
    assert assert_error_response(response, 413).startswith("response_too_large")
    wait_until(lambda: not list_response_paths(server))


def post_tensor(server, model_id, row_count, **request_fields):
    tensor = {"name": "x", "datatype": "UINT8", "shape": [row_count, 1], "parameters": {"binary_data_size": row_count}}
    header = json.dumps({"inputs": [tensor], **request_fields}).encode()
    headers = {"inference-header-content-length": str(len(header))}
    return server.post(f"/v2/models/{model_id}/infer", header + bytes(row_count), headers)


@pytest.mark.parametrize("media_type", MEDIA_TYPES)
def test_small_request_cannot_get_a_large_response(server, media_type):
    model_id = train_classes(server, [f"c{index}" for index in range(100)])
    body = gzip.compress(b"x\n" + b"1\n" * 2_000_000)
    response = server.post("/predict", body, {"accept": media_type}, model=model_id)
    assert "256 MB" in response.text
    assert_too_large(server, response)


def test_response_just_under_the_limit_is_complete(limited_server):
    model_id = train_classes(limited_server, ["a", "b"])
    row_bytes = len(limited_server.post("/predict", "x\n" + "1\n" * 1000, model=model_id).content) / 1000
    row_count = int(MAX_RESPONSE_MB * MB / row_bytes)
    assert len(limited_server.predict(model_id, "x\n" + "1\n" * row_count)) == row_count
    response = limited_server.post("/predict", "x\n" + "1\n" * (row_count + 1000), model=model_id)
    assert_too_large(limited_server, response)


def test_explanations_count_toward_the_limit(limited_server):
    model_id = train_features(limited_server, [f"x{index}" for index in range(100)])
    rows = [[1] * 100] * 20_000
    assert len(limited_server.predict(model_id, rows)) == len(rows)
    assert_too_large(limited_server, limited_server.post("/predict", rows, model=model_id, explain=True))


@pytest.mark.parametrize("media_type", MEDIA_TYPES)
def test_long_names_of_classes_and_imputed_features_count_toward_the_limit(limited_server, media_type):
    model_ids = [train_classes(limited_server, [LONG_NAME, "z"]), train_features(limited_server, ["x", LONG_NAME])]
    for model_id in model_ids:
        response = limited_server.post("/predict", [{"x": 1}] * 5000, {"accept": media_type}, model=model_id)
        assert_too_large(limited_server, response)


def test_inference_protocol_counts_only_the_requested_outputs(limited_server):
    model_id = train_classes(limited_server, [f"c{index}" for index in range(100)])
    response = post_tensor(limited_server, model_id, 30_000)
    assert "LOGITD_MAX_RESPONSE_MB" in assert_json_response(response, 413)["error"]
    assert post_tensor(limited_server, model_id, 30_000, outputs=[{"name": "label"}]).status_code == 200
    assert post_tensor(limited_server, model_id, 30_000, parameters={"binary_data_output": True}).status_code == 200
    assert post_tensor(limited_server, train_classes(limited_server, [LONG_NAME, "z"]), 5000).status_code == 413


def test_scoring_stops_when_the_client_disconnects(tmp_path):
    body = b"hours\n" + b"1\n" * 5_000_000
    with Server(tmp_path) as server:
        server.train(STUDY_CSV, target="passed", name="study")
        head = b"POST /predict?model=study HTTP/1.1\r\nHost: localhost\r\nContent-Length: %d\r\n\r\n" % len(body)
        with socket.create_connection(("127.0.0.1", server.port)) as connection:
            connection.sendall(head + body)
            wait_until(lambda: list_response_paths(server))
            descendants = psutil.Process(server.process.pid).children(recursive=True)
            [worker] = [process for process in descendants if "/response'" in str(process.open_files())]
        wait_until(lambda: '"code":"abandoned"' in server.log_path.read_text())
        wait_until(lambda: not worker.is_running() and not list_response_paths(server))


@pytest.mark.skipif(sys.platform != "linux", reason="prlimit requires Linux")
def test_failed_write_of_any_output_format_gets_503(tmp_path):
    """A limit on file size fails a write as a full disk does: in the output file, or in a spool file before it."""
    with Server(tmp_path, prefix=["prlimit", f"--fsize={MB // 2}"]) as server:
        server.train(STUDY_CSV, target="passed", name="study")
        one_batch = "hours\n" + "".join(f"{index / 10_000}\n" for index in range(50_000))
        two_batches = gzip.compress(b"hours\n" + b"1\n" * 1_500_000)
        for media_type in MEDIA_TYPES:
            for table in (one_batch, two_batches):
                response = server.post("/predict", table, {"accept": media_type}, model="study")
                assert assert_error_response(response, 503).startswith("storage_failure")
        wait_until(lambda: not list_response_paths(server))
