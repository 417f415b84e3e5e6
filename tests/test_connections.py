"""The limit on request headers, and the timeouts of connections that a client blocks."""

import http.client
import socket
import subprocess
import sys
from contextlib import suppress

import httpx
import psutil
import pytest

from logitd import limits
from tests.server import Server, assert_error_response, build_environment, find_free_port, wait_until
from tests.tables import STUDY_CSV

API_KEY = "connection-key"
HEALTH_REQUEST_START = b"GET /healthz HTTP/1.1\r\nHost: localhost\r\n"
HEALTH_REQUEST = HEALTH_REQUEST_START + b"\r\n"
SOCKET_TIMEOUT_SECONDS = 20


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("connections"), api_key=API_KEY, upload_timeout_s=1) as server:
        yield server


def open_connection(server):
    return socket.create_connection(("127.0.0.1", server.port), SOCKET_TIMEOUT_SECONDS)


def read_status(connection):
    with http.client.HTTPResponse(connection) as response:
        response.begin()
        response.read()
        return response.status


def is_open_on_server(server, connection):
    client_port = connection.getsockname()[1]
    server_sockets = psutil.Process(server.process.pid).net_connections()
    return any(server_socket.raddr and server_socket.raddr.port == client_port for server_socket in server_sockets)


def build_padded_request(size):
    return (HEALTH_REQUEST_START + b"X-Padding: ").ljust(size - 4, b"a") + b"\r\n\r\n"


def test_header_limit_is_exact_and_applies_to_each_request(server):
    with open_connection(server) as connection:
        for extra_bytes, expected_status in [(0, 200), (0, 200), (1, 431)]:
            connection.sendall(build_padded_request(limits.MAX_HEADER_BYTES + extra_bytes))
            assert read_status(connection) == expected_status


@pytest.mark.parametrize(
    "request_start, repeated_bytes",
    [
        (b"GET /models?name=", b"aaaaaa"),
        (HEALTH_REQUEST_START + b"X: ", b"aaaaaa"),
        (HEALTH_REQUEST_START, b"X: a\r\n"),
    ],
    ids=["long URL", "long header", "many headers"],
)
def test_oversized_headers_get_431_before_they_end(server, request_start, repeated_bytes):
    with open_connection(server) as connection:
        connection.sendall(request_start + repeated_bytes * 100_000)
        assert read_status(connection) == 431


def test_oversized_headers_get_problem_details_before_the_key_check(server):
    response = server.http.get("/models", headers={"authorization": "a" * 100_000})
    assert assert_error_response(response, 431).startswith("headers_too_large")


def test_oversized_trailers_abort_the_connection(server):
    head = f"POST /train HTTP/1.1\r\nHost: a\r\nAuthorization: Bearer {API_KEY}\r\nTransfer-Encoding: chunked\r\n\r\n"
    with open_connection(server) as connection, pytest.raises(ConnectionError):
        connection.sendall(head.encode() + b"1\r\na\r\n0\r\nX: " + b"a" * limits.MB + b"\r\n\r\n")
        read_status(connection)


@pytest.mark.parametrize("sent_bytes", [b"", b"\r\n", HEALTH_REQUEST_START])
def test_connection_without_a_complete_request_is_closed(server, sent_bytes):
    with open_connection(server) as connection:
        connection.sendall(sent_bytes)
        assert connection.recv(1) == b""


@pytest.mark.parametrize(
    "request_start",
    [HEALTH_REQUEST_START + b"X: ", b"POST /train HTTP/1.1\r\nHost: a\r\nContent-Length: 99999\r\n\r\n"],
)
def test_trickling_a_header_or_a_rejected_body_does_not_extend_the_timeout(server, request_start):
    with open_connection(server) as connection:
        connection.sendall(HEALTH_REQUEST)
        assert read_status(connection) == 200
        connection.sendall(request_start)
        with pytest.raises(ConnectionError):
            wait_until(lambda: connection.sendall(b"a"), SOCKET_TIMEOUT_SECONDS)


def test_timeout_spares_idle_keep_alive_connections(server):
    with open_connection(server) as kept_connection:
        kept_connection.sendall(HEALTH_REQUEST)
        assert read_status(kept_connection) == 200
        with open_connection(server) as silent_connection:
            assert silent_connection.recv(1) == b""
        kept_connection.sendall(HEALTH_REQUEST)
        assert read_status(kept_connection) == 200


def test_idle_connection_is_closed_after_the_keep_alive_timeout_of_plain_uvicorn(tmp_path):
    port = find_free_port()
    flags = [f"--port={port}", "--timeout-keep-alive=1", "--http=logitd.api.connections:LimitedHttpProtocol"]
    command = [sys.executable, "-m", "uvicorn", "--factory", "logitd:create_app", *flags]
    with subprocess.Popen(command, env=build_environment(tmp_path, upload_timeout_s=1000)) as process:
        try:
            wait_until(lambda: httpx.get(f"http://127.0.0.1:{port}/healthz", trust_env=False))
            with socket.create_connection(("127.0.0.1", port), SOCKET_TIMEOUT_SECONDS) as connection:
                connection.sendall(HEALTH_REQUEST)
                assert read_status(connection) == 200
                assert connection.recv(1) == b""
        finally:
            process.terminate()


def test_timeout_spares_a_request_that_waits_for_its_job(server):
    options = {"solver": "gradient", "learning_rate": 1e-4, "tolerance": 0, "l2": 1, "max_iter": 10**9}
    response = server.post("/train", STUDY_CSV, {"prefer": "wait=2"}, target="passed", **options)
    assert response.status_code == 202
    assert server.http.delete(response.headers["location"]).status_code == 204


def test_client_that_never_reads_is_disconnected_and_its_response_is_deleted(server):
    model = server.train(STUDY_CSV, target="passed")
    body = b"hours\n" + b"1\n" * 300_000
    head = (
        f"POST /predict?model={model['id']} HTTP/1.1\r\nHost: a\r\n"
        f"Authorization: Bearer {API_KEY}\r\nContent-Length: {len(body)}\r\n\r\n"
    )
    with open_connection(server) as connection:
        connection.sendall(head.encode() + body)
        assert connection.recv(12) == b"HTTP/1.1 200"
        assert is_open_on_server(server, connection)
        wait_until(lambda: not is_open_on_server(server, connection))
        wait_until(lambda: not list(server.models_directory.rglob("response")))


def test_pipelined_requests_are_answered_up_to_a_limit(server):
    last_request = HEALTH_REQUEST_START + b"Connection: close\r\n\r\n"

    def count_responses(request_count):
        received = bytearray()
        with open_connection(server) as connection, suppress(ConnectionError):
            connection.sendall(HEALTH_REQUEST * (request_count - 1) + last_request)
            while chunk := connection.recv(limits.MB):
                received += chunk
        return received.count(b"HTTP/1.1 200")

    assert count_responses(100) == 100
    assert count_responses(20_000) < 20_000
    assert '"level":"error"' not in server.log_path.read_text()
