"""API keys, local-only access without a key, upload limits, logs and metrics."""

import gzip
import json
import socket
import subprocess

import pytest
from prometheus_client.parser import text_string_to_metric_families

from logitd.api.auth import Authorizer, is_loopback
from logitd.errors import ForbiddenError, UnauthorizedError
from tests.server import (
    LOGITD_EXECUTABLE,
    Server,
    assert_error_response,
    assert_json_response,
    build_environment,
    wait_until,
)
from tests.tables import STUDY_CSV

PREDICT_KEY = "only-scores"


def build_auth_header(key):
    return {"authorization": f"Bearer {key}"}


def list_upload_files(server):
    return list(server.models_directory.rglob("upload"))


def start_incomplete_upload(server):
    """Send most of a large body, and return the connection once the server has spooled it."""
    connection = socket.create_connection(("127.0.0.1", server.port))
    connection.sendall(b"POST /train HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9000000\r\n\r\n")
    connection.sendall(b"1" * 8_000_000)
    wait_until(lambda: list_upload_files(server))
    return connection


def test_predict_key_alone_generates_an_api_key_that_is_never_logged(tmp_path):
    predict_header = build_auth_header(PREDICT_KEY)
    with Server(tmp_path, predict_key=PREDICT_KEY) as server:
        api_key = subprocess.check_output(
            [LOGITD_EXECUTABLE, "key"], env=build_environment(server.models_directory), text=True
        ).strip()
        assert (server.models_directory / "api-key").stat().st_mode & 0o077 == 0

        response = server.post("/train", STUDY_CSV, target="passed")
        assert assert_error_response(response, 401).startswith("no_key")
        response = server.post("/train", STUDY_CSV, build_auth_header(api_key), target="passed", name="keyed")
        assert_json_response(response, 201)
        response = server.post("/predict", [["private value"]], predict_header, model="keyed")
        assert assert_error_response(response).startswith("bad_value")

        for path, anonymous_status, predict_key_status in [
            ("/", 200, 200),
            ("/static/page.js", 200, 200),
            ("/metrics", 401, 200),
            ("/v2/models/keyed", 401, 200),
            ("/models", 401, 403),
            ("/openapi.json", 401, 403),
        ]:
            assert server.http.get(path).status_code == anonymous_status, path
            assert server.http.get(path, headers=predict_header).status_code == predict_key_status, path

    log = server.log_path.read_text()
    for secret in (api_key, PREDICT_KEY, "private value"):
        assert secret not in log
    log_entries = [json.loads(line) for line in log.splitlines()]
    assert {"request_id", "status", "code"} < log_entries[-1].keys()


def test_predict_key_disables_local_access_before_the_api_key_is_generated():
    authorizer = Authorizer(api_key=None, predict_key=PREDICT_KEY)
    with pytest.raises(UnauthorizedError):
        authorizer.authorize_request({"client": ("127.0.0.1", 1)}, "/models", {b"host": b"localhost"})


@pytest.mark.parametrize(
    "headers, expected_status",
    [
        ({"host": "localhost:1"}, 200),
        ({"host": "[::1]:1", "origin": "http://[::1]:1"}, 200),
        ({"host": "localhost.example"}, 403),
        ({"host": "localhost:1", "origin": "http://localhost:2"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"x-forwarded-for": "192.0.2.1"}, 403),
        ({"x-forwarded-for": "127.0.0.1"}, 403),
        ({"x-forwarded-proto": "https"}, 403),
        ({"forwarded": "for=192.0.2.1"}, 403),
        ({"x-real-ip": "192.0.2.1"}, 403),
        ({"cf-connecting-ip": "192.0.2.1"}, 403),
        ({"true-client-ip": "192.0.2.1"}, 403),
        ({"via": "1.1 proxy"}, 403),
        ({"x-client-id": "billing", "x-request-id": "1"}, 200),
    ],
)
def test_server_without_key_accepts_only_local_requests(server, headers, expected_status):
    assert server.http.get("/models", headers=headers).status_code == expected_status


def test_authorizer_without_key_rejects_remote_clients():
    authorizer = Authorizer(api_key=None, predict_key=None)
    with pytest.raises(ForbiddenError):
        authorizer.authorize_request({"client": ("192.0.2.1", 1)}, "/models", {b"host": b"localhost"})


def test_ipv4_mapped_address_is_loopback_only_if_its_ipv4_address_is():
    assert is_loopback("::ffff:127.0.0.1")
    assert not is_loopback("::ffff:192.0.2.1")


def test_oversized_abandoned_and_stalled_uploads_leave_no_files(tmp_path):
    with Server(tmp_path, max_upload_mb=10, upload_timeout_s=1) as server:
        response = server.http.post("/train", content=iter([b"1,2\n" * 3_000_000]))
        assert assert_error_response(response, 413).startswith("body_too_large")
        wait_until(lambda: not list_upload_files(server))

        start_incomplete_upload(server).close()
        wait_until(lambda: not list_upload_files(server))

        with start_incomplete_upload(server) as stalled_connection:
            assert stalled_connection.recv(100).startswith(b"HTTP/1.1 408")
        wait_until(lambda: not list_upload_files(server))


def test_json_body_has_a_lower_size_limit(server):
    body = b'{"rows": [' + b"[1,0]," * 12_000_000
    assert assert_error_response(server.http.post("/train", content=body), 413).startswith("json_too_large")


def test_metrics_are_summed_across_server_processes(tmp_path):
    with Server(tmp_path, "--workers", "2") as server:
        server.train("x,g,y\n1,a,0\n2,b,1\n3,a,1\n4,b,0\n", target="y", name="counted")
        rows = [{"g": "c"}, {"x": 1, "g": "a"}]
        for _ in range(30):
            assert_json_response(server.post("/predict", rows, {"connection": "close"}, model="counted"))
        families = text_string_to_metric_families(server.http.get("/metrics").text)
    samples = [sample for family in families for sample in family.samples]
    values = {sample.name: sample.value for sample in samples if sample.labels.get("model") == "counted"}
    assert values == {
        "logitd_scored_rows_total": 60,
        "logitd_imputed_values_total": 30,
        "logitd_unseen_values_total": 30,
    }


def test_valid_request_id_is_echoed_and_invalid_one_is_replaced(server):
    assert server.http.get("/healthz", headers={"x-request-id": "abc-1"}).headers["x-request-id"] == "abc-1"
    assert "<" not in server.http.get("/healthz", headers={"x-request-id": "<b>"}).headers["x-request-id"]


def test_trailing_newline_is_stripped_from_api_key(tmp_path):
    with Server(tmp_path, LOGITD_API_KEY="secret\n") as server:
        assert assert_json_response(server.http.get("/models", headers=build_auth_header("secret")))["models"] == []


@pytest.mark.parametrize("path", ["/predict", "/v2/models/any/infer"])
def test_json_with_content_encoding_is_rejected(server, path):
    headers = {"content-encoding": "gzip", "content-type": "application/json"}
    response = server.post(path, gzip.compress(b'{"model": "any"}'), headers)
    assert response.status_code == 422
    assert "Content-Encoding" in response.text


@pytest.mark.parametrize("root_path", ["/ml/v1", "models/"])
def test_root_path_changes_urls_but_not_access_rules(tmp_path, root_path):
    """The requests have no prefix, because the proxy strips it."""
    prefix = "/" + root_path.strip("/")
    anonymous_header = {"authorization": ""}
    predict_header = build_auth_header(PREDICT_KEY)
    with Server(tmp_path, "--root-path", root_path, api_key="main", predict_key=PREDICT_KEY) as server:
        response = server.post("/train", STUDY_CSV, target="passed", name="study")
        assert response.headers["location"] == f"{prefix}/models/{response.json()['id']}"
        assert server.http.get("/openapi.json").json()["servers"] == [{"url": prefix}]
        assert server.http.put("/models").headers["allow"] == "GET, HEAD, POST"
        assert_json_response(server.post("/predict", [[1]], predict_header, model="study"))
        for path in ("/v2/absent", "/v2/models/absent"):
            assert assert_json_response(server.http.get(path, headers=predict_header), 404).keys() == {"error"}
        for path in ("/", "/docs", "/healthz", "/static/page.js", "/static/swagger/swagger-ui.css"):
            assert server.http.get(path, headers=anonymous_header).status_code == 200, path
        assert server.http.get("/models", headers=anonymous_header).status_code == 401
        assert server.http.get("/models", headers=predict_header).status_code == 403
        assert server.http.get("/models", headers={"forwarded": "for=192.0.2.1"}).status_code == 200
