"""HTTP load generation with wrk."""

import json
import os
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import httpx

API_KEY = "bench"
DURATION_SECONDS = 2
WRK_SCRIPT_PATH = Path(__file__).with_name("wrk_script.lua")
SERVER_CORE, CLIENT_CORE = sorted(os.sched_getaffinity(0))[:2]
SERVER_CORE_PREFIX = ("taskset", "-c", str(SERVER_CORE))
CLIENT_CORE_PREFIX = ("taskset", "-c", str(CLIENT_CORE))


class LoadResult(NamedTuple):
    rows_per_second: float
    p99_seconds: float


def get_body_suffix(body: bytes) -> bytes:
    return body[-200:]


class LoadTest:
    """One request of `row_count` rows, which wrk repeats.

    The constructor sends it once and checks the response with `is_correct`. Every response under load must then
    contain the bytes that `get_expected_bytes` extracts from that first response body.
    """

    def __init__(
        self,
        temp_directory: Path,
        url: str,
        body: bytes | dict,
        *,
        row_count: int,
        is_correct: Callable[[httpx.Response], bool],
        get_expected_bytes: Callable[[bytes], bytes] = get_body_suffix,
        connection_count: int = 32,
        headers: dict[str, str] | None = None,
    ) -> None:
        content = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = {"content-type": "application/json", "authorization": f"Bearer {API_KEY}"} | (headers or {})
        response = httpx.post(url, content=content, headers=headers, trust_env=False, timeout=60)
        assert response.is_success and is_correct(response), response.text[:300]

        fixture_directory = Path(tempfile.mkdtemp(dir=temp_directory))
        request_path = fixture_directory / "request"
        request_path.write_bytes(content)
        expected_path = fixture_directory / "expected"
        expected_path.write_bytes(get_expected_bytes(response.content))

        self.row_count = row_count
        self.wrk_arguments = [
            "--threads=1",
            f"--connections={connection_count}",
            "--timeout=20s",
            f"--script={WRK_SCRIPT_PATH}",
            *(f"--header={name}: {value}" for name, value in headers.items()),
            url,
            "--",
            request_path,
            expected_path,
        ]

    def run_wrk(
        self, duration_seconds: int = DURATION_SECONDS, command_prefix: Sequence[str] = CLIENT_CORE_PREFIX
    ) -> LoadResult:
        command = [*command_prefix, "wrk", f"--duration={duration_seconds}s", *self.wrk_arguments]
        output = subprocess.check_output(command, text=True)
        requests_per_second, failure_count, p99_seconds = map(float, output.splitlines()[-1].split())
        assert failure_count == 0, output
        return LoadResult(requests_per_second * self.row_count, p99_seconds)

    def measure_throughput(self, duration_seconds: int = DURATION_SECONDS) -> float:
        """Return the rows per second."""
        return self.run_wrk(duration_seconds).rows_per_second
