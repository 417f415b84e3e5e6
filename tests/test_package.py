"""Importing the package has no side effects, and a checkout has an ASGI entry point."""

import json
import subprocess
import sys

import httpx

from tests.server import assert_json_response, build_environment, find_free_port, wait_until
from tests.tables import REPOSITORY_ROOT, STUDY_CSV

IMPORT_ALL_MODULES_SCRIPT = """
import csv, gc, importlib, json, logging, os, pkgutil

# Dependencies change global state when they are imported, so they are loaded before the first snapshot.
import distributed, fastapi, matplotlib.figure, numba, onnx, polars, scipy.linalg, scipy.optimize, threadpoolctl

def take_snapshot():
    loggers = [logging.getLogger(name) for name in ("", "logitd", "uvicorn", "python_multipart")]
    return {
        "files": sorted(os.listdir()),
        "environment": dict(os.environ),
        "csv_field_size_limit": csv.field_size_limit(),
        "rc_params": {name: repr(value) for name, value in matplotlib.rcParams.copy().items() if name != "backend"},
        "thread_counts": {pool["filepath"]: pool["num_threads"] for pool in threadpoolctl.threadpool_info()},
        "loggers": {logger.name: [repr(logger.handlers), logger.level, logger.propagate] for logger in loggers},
        "gc": [gc.get_threshold(), gc.get_freeze_count(), gc.isenabled()],
        "application_count": sum(type(value) is fastapi.FastAPI for value in gc.get_objects()),
    }

before = take_snapshot()
import logitd
module_names = [module.name for module in pkgutil.walk_packages(logitd.__path__, "logitd.")]
for module_name in module_names:
    importlib.import_module(module_name)
for name in logitd.__all__:
    getattr(logitd, name)
print(json.dumps({"module_names": module_names, "before": before, "after": take_snapshot()}))
"""


def run_python_script(script, working_directory):
    """Run `script` in a new interpreter, and return the JSON that it prints."""
    environment = build_environment(working_directory / "models", OPENBLAS_NUM_THREADS=2)
    output = subprocess.check_output([sys.executable, "-c", script], cwd=working_directory, env=environment)
    return json.loads(output)


def test_importing_every_module_changes_no_global_state(tmp_path):
    result = run_python_script(IMPORT_ALL_MODULES_SCRIPT, tmp_path)
    assert {"logitd.cli", "logitd.api.application", "logitd.export.plots.style"} <= set(result["module_names"])
    assert result["after"] == result["before"]


def test_importing_the_client_loads_no_server_or_numerical_library(tmp_path):
    script = "import json, sys; from logitd import Client; print(json.dumps(list(sys.modules)))"
    module_names = set(run_python_script(script, tmp_path))
    assert "logitd.client" in module_names
    assert not module_names & {"fastapi", "uvicorn", "numpy", "polars"}


def test_uvicorn_serves_app_main_in_the_checkout(tmp_path):
    port = find_free_port()
    command = [sys.executable, "-m", "uvicorn", "app.main:app", "--host", "127.0.0.1", "--port", str(port)]
    with (
        subprocess.Popen(command, cwd=REPOSITORY_ROOT, env=build_environment(tmp_path / "models")) as process,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=300, trust_env=False) as http,
    ):
        try:
            wait_until(lambda: process.poll() is not None or http.get("/healthz").is_success)
            assert process.poll() is None
            response = http.post("/train", params={"target": "passed"}, content=STUDY_CSV)
            assert assert_json_response(response, 201)["status"] == "ready"
        finally:
            process.terminate()
