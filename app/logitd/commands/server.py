"""Starts uvicorn: in the foreground for `serve`, or in a thread for a command that has no --url.

The server libraries are imported inside the functions, so that commands with --url start quickly, and so that the
fork server, which takes longest to start, loads at the same time.
"""

import logging
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any
from urllib.parse import quote

from logitd import logs
from logitd.codes import ErrorCode
from logitd.errors import ServiceUnavailableError
from logitd.jobs.fork_server import FORK_SERVER
from logitd.resources import PROCESS_COUNT_VARIABLE
from logitd.settings import Settings

if TYPE_CHECKING:
    from starlette.types import ASGIApp

SHUTDOWN_TIMEOUT_SECONDS = 25
KEEP_ALIVE_TIMEOUT_SECONDS = 75
STARTUP_POLL_INTERVAL_SECONDS = 0.005
UVICORN_OPTIONS: dict[str, Any] = {"log_config": None, "access_log": False, "server_header": False, "ws": "none"}


def run_server(host: str, port: int, worker_count: int, root_path: str) -> None:
    os.environ[PROCESS_COUNT_VARIABLE] = str(worker_count)  # before the imports, which compute the core count
    settings = Settings()
    if worker_count == 1:  # otherwise each serving process has its own
        FORK_SERVER.start_process()

    import uvicorn

    from logitd.api.auth import is_loopback
    from logitd.store.disk import ModelsDirectory

    logs.configure_logging()
    models_directory = ModelsDirectory(settings.models_dir)
    models_directory.create_subdirectories()
    is_key_required = settings.predict_key or not is_loopback(host)
    if is_key_required and not settings.api_key:
        os.environ["LOGITD_API_KEY"] = models_directory.ensure_api_key()
        logs.log_event("key_required", hint="`logitd key` prints it")
    with ExitStack() as exit_stack:
        if worker_count > 1:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = exit_stack.enter_context(tempfile.TemporaryDirectory())
        uvicorn.run(
            f"{__name__}:create_serving_app",
            factory=True,
            host=host,
            port=port,
            workers=worker_count,
            root_path=_normalize_root_path(root_path),
            http="logitd.api.connections:LimitedHttpProtocol",
            proxy_headers=False,  # only a server without an API key uses the client address, and it rejects proxies
            timeout_graceful_shutdown=SHUTDOWN_TIMEOUT_SECONDS,
            timeout_keep_alive=KEEP_ALIVE_TIMEOUT_SECONDS,
            **UVICORN_OPTIONS,
        )


def create_serving_app() -> ASGIApp:
    """Return the application of one serving process. Under --workers, that process stops if its parent dies."""
    FORK_SERVER.start_process()

    from logitd.api.application import create_app

    threading.Thread(target=_stop_after_parent, daemon=True).start()
    return create_app()


def _stop_after_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)


def _normalize_root_path(root_path: str) -> str:
    """Return `root_path` percent-encoded, with a slash before each segment and none at the end."""
    return "".join(f"/{quote(segment, safe='%@:')}" for segment in root_path.split("/") if segment)


@contextmanager
def start_local_server() -> Iterator[str]:
    """Serve the local models directory on a Unix socket that only this user can access, and yield the socket's path."""
    settings = Settings(api_key=None, predict_key=None, max_upload_mb=1e9, max_response_mb=1e9)
    FORK_SERVER.start_process(preload_plots=False)  # a command draws one plot at most

    import uvicorn

    from logitd.api.application import create_app
    from logitd.store.disk import ModelsDirectory

    logs.configure_logging(logging.ERROR)
    ModelsDirectory(settings.models_dir).create_subdirectories()
    with tempfile.TemporaryDirectory() as temp_directory:
        socket_path = os.path.join(temp_directory, "socket")
        config = uvicorn.Config(create_app(settings), uds=socket_path, timeout_graceful_shutdown=1, **UVICORN_OPTIONS)
        server = uvicorn.Server(config)
        server_thread = threading.Thread(target=server.run)
        server_thread.start()
        try:
            while not server.started:
                if not server_thread.is_alive():
                    raise ServiceUnavailableError(
                        ErrorCode.NO_SERVER, "The models directory could not be opened. Check LOGITD_MODELS_DIR."
                    )
                time.sleep(STARTUP_POLL_INTERVAL_SECONDS)
            yield socket_path
        finally:
            server.should_exit = True
            server_thread.join()
