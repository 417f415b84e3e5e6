"""The peers' virtual environments, and the subprocesses that run in them."""

import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

PEER_SOURCE_DIRECTORY = Path(__file__).parent / "peers"
PEER_STATE_DIRECTORY = (Path(__file__).parent / ".peers").resolve()
PEER_EXIT_TIMEOUT_SECONDS = 10
TELEMETRY_OFF_VARIABLES = {"ORT_DISABLE_TELEMETRY": "1", "OTEL_SDK_DISABLED": "true"}
# MLServer 1.7.1 declares Python < 3.13, but everything that the benchmarks use runs on 3.14.
PIP_FLAGS_BY_ENVIRONMENT = {"mlserver": ["--ignore-requires-python"]}

type PeerCaller = Callable[..., Any]


def ensure_peer_environment(name: str) -> Path:
    """Install peers/`name`.txt into a virtual environment unless it is up to date, and return its interpreter."""
    environment_directory = PEER_STATE_DIRECTORY / name
    python_path = environment_directory / "bin" / "python"
    lock_path = PEER_SOURCE_DIRECTORY / f"{name}.txt"
    installed_lock_path = environment_directory / "installed.txt"
    if not installed_lock_path.exists() or installed_lock_path.read_text() != lock_path.read_text():
        pip_flags = PIP_FLAGS_BY_ENVIRONMENT.get(name, [])
        subprocess.check_call([sys.executable, "-m", "venv", "--clear", environment_directory])
        subprocess.check_call([python_path, "-m", "pip", "install", "--quiet", *pip_flags, "--requirement", lock_path])
        lock_path.copy(installed_lock_path)
    return python_path


@contextmanager
def start_process(
    *command: str | Path, variables: dict[str, str] | None = None, **popen_options: Any
) -> Iterator[subprocess.Popen]:
    """Run `command` until the context exits, with telemetry off and the additional environment `variables`."""
    environment = os.environ | TELEMETRY_OFF_VARIABLES | (variables or {})
    with subprocess.Popen(command, env=environment, **popen_options) as process:
        try:
            yield process
        finally:
            process.terminate()


@contextmanager
def start_peer(environment_name: str, module_name: str) -> Iterator[PeerCaller]:
    """Yield `call_peer(function_name, *args)`, which calls a function of peers/`module_name`.py in one subprocess.

    Arguments and results are serialized as JSON, with paths as strings.
    """
    command = [ensure_peer_environment(environment_name), PEER_SOURCE_DIRECTORY / "rpc_server.py", module_name]
    with start_process(*command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def call_peer(function_name: str, *args: object) -> Any:
            print(json.dumps([function_name, args], default=str), file=process.stdin, flush=True)
            result_line = process.stdout.readline()
            if not result_line:
                raise RuntimeError(f"The peer process exited during {module_name}.{function_name}.")
            return json.loads(result_line)

        yield call_peer
        # At the end of its input the peer exits normally, and so stops its own worker processes.
        process.stdin.close()
        with suppress(subprocess.TimeoutExpired):
            process.wait(PEER_EXIT_TIMEOUT_SECONDS)
