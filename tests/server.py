"""A `logitd serve` subprocess on loopback, and helpers for its requests and responses."""

import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx

LOGITD_EXECUTABLE = str(Path(sys.executable).with_name("logitd"))
POLL_INTERVAL_SECONDS = 0.02


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout_seconds=60):
    """Poll `condition`, and return its first truthy result. A connection error counts as a falsy result."""
    deadline = time.monotonic() + timeout_seconds
    while time.monotonic() < deadline:
        with suppress(httpx.TransportError):
            if result := condition():
                return result
        time.sleep(POLL_INTERVAL_SECONDS)
    raise TimeoutError(f"The condition was not met within {timeout_seconds} seconds.")


def build_environment(models_directory, **settings):
    """Return the environment for a logitd process. A lowercase name in `settings` becomes `LOGITD_<NAME>`.

    logitd, AWS and proxy variables are not inherited, because they could direct requests to another host.
    """
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("LOGITD_", "AWS_")) and "proxy" not in name.lower()
    }
    for name, value in (settings | {"models_dir": models_directory}).items():
        variable_name = name if name.isupper() else f"LOGITD_{name.upper()}"
        environment[variable_name] = str(value)
    return environment


def assert_json_response(response, status=200):
    """Assert the status of `response`, and return its parsed body."""
    assert response.status_code == status, response.text[:1000]
    return response.json()


def assert_error_response(response, status=422):
    """Assert the status and media type of an error response, and return "<code>: <detail>"."""
    problem_details = assert_json_response(response, status)
    assert response.headers["content-type"] == "application/problem+json"
    return f"{problem_details['code']}: {problem_details['detail']}"


class Server:
    """A context manager for `<prefix> logitd serve <flags>`, with its models and log under `directory`.

    A `model` parameter is a model response, an id, a name or name@version.
    """

    def __init__(self, directory, *flags, prefix=(), **settings):
        self.models_directory = Path(directory, "models")
        self.log_path = Path(directory, "server.log_path")
        self.port = find_free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("ab") as log_file:
            self.process = subprocess.Popen(
                [*prefix, LOGITD_EXECUTABLE, "serve", "--port", str(self.port), *flags],
                env=build_environment(self.models_directory, **settings),
                stdout=log_file,
                stderr=log_file,
                process_group=0,
            )
        headers = {"authorization": f"Bearer {settings['api_key']}"} if "api_key" in settings else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=300, trust_env=False)

    def __enter__(self):
        try:
            wait_until(lambda: self.process.poll() is not None or self.http.get("/healthz").is_success)
            assert self.process.poll() is None, self.log_path.read_text()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception_info):
        self.http.close()
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()

    def post(self, path, table, headers=None, **options):
        """Send a list as JSON rows, None as JSON options only, and text, bytes, a path or a DataFrame as the body."""
        if table is None:
            return self.http.post(path, json=options, headers=headers)
        if isinstance(table, list):
            return self.http.post(path, json={"rows": table} | options, headers=headers)
        if hasattr(table, "write_csv"):
            table = table.write_csv()
        elif isinstance(table, Path):
            table = table.read_bytes()
        return self.http.post(path, content=table, params=options, headers=headers)

    def train(self, table, **options):
        return assert_json_response(self.post("/train", table, **options), 201)

    def update(self, model, table, **options):
        response = self.post(f"/models/{get_model_reference(model)}/update", table, **options)
        return assert_json_response(response, 201)

    def evaluate(self, model, table, **options):
        response = self.post(f"/models/{get_model_reference(model)}/evaluate", table, **options)
        return assert_json_response(response)

    def predict(self, model, table, **options):
        response = self.post("/predict", table, model=get_model_reference(model), **options)
        return assert_json_response(response)["predictions"]

    def predict_probabilities(self, model, table, **options):
        """Return the probabilities of each row, in class order."""
        predictions = self.predict(model, table, **options)
        return [list(prediction["probabilities"].values()) for prediction in predictions]

    def get_model(self, model):
        return assert_json_response(self.http.get(f"/models/{get_model_reference(model)}"))

    def list_models(self, **options):
        return assert_json_response(self.http.get("/models", params=options))["models"]


def get_model_reference(model):
    return model if isinstance(model, str) else model["id"]
