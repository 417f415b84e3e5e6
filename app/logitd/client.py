"""An HTTP client for the API. Responses are parsed JSON, and errors are raised as `LogitdError`."""

import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Self
from urllib.parse import quote

import httpx

from logitd.codes import ErrorCode
from logitd.errors import LogitdError, ServiceUnavailableError, parse_problem_details

CONNECT_TIMEOUT_SECONDS = 10
POLL_INTERVAL_SECONDS = 0.2
MAX_PAGE_SIZE = 1000

type RequestBody = bytes | Iterable[bytes]
type ProgressCallback = Callable[[float], None]


class Client:
    """A client for the service at `url`, or at the Unix socket `socket_path`.

    `model` is an id, a name or name@version. `table` is the content of a file. `options` are the options of the route,
    where None means absent. `on_progress` receives the progress of a job, from 0 to 1.
    """

    def __init__(
        self, url: str = "http://localhost:8000", api_key: str | None = None, *, socket_path: str | None = None
    ) -> None:
        self._address = socket_path or url
        # A Unix socket needs no TLS, and verify=False saves the time to load the CA certificates.
        transport = httpx.HTTPTransport(uds=socket_path, verify=False) if socket_path else None
        with self._convert_transport_errors():
            self._http = httpx.Client(
                base_url=url if "://" in url else f"http://{url}",
                headers={b"authorization": f"Bearer {api_key}".encode()} if api_key else {},
                timeout=httpx.Timeout(None, connect=CONNECT_TIMEOUT_SECONDS),
                transport=transport,
                trust_env=not socket_path,
            )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def close(self) -> None:
        self._http.close()

    def train_model(
        self, table: RequestBody | None, *, on_progress: ProgressCallback | None = None, **options: Any
    ) -> Any:
        return self._run_job("/train", table, options, on_progress)

    def update_model(
        self,
        model: str,
        table: RequestBody | None = None,
        *,
        on_progress: ProgressCallback | None = None,
        **options: Any,
    ) -> Any:
        """Create a new version from `table`, the option `threshold`, or both."""
        return self._run_job(f"{_build_model_path(model)}/update", table, options, on_progress)

    def import_model(
        self, json_export: RequestBody, *, on_progress: ProgressCallback | None = None, **options: Any
    ) -> Any:
        return self._run_job("/models", json_export, options, on_progress)

    def evaluate_model(self, model: str, table: RequestBody | None, **options: Any) -> Any:
        return self._request_json("POST", f"{_build_model_path(model)}/evaluate", body=table, options=options)

    def get_model(self, model: str) -> Any:
        return self._request_json("GET", _build_model_path(model))

    def get_effect(self, model: str, name: str) -> Any:
        """Return the curve of the effect `name`, which is a feature or a pair `a:b`."""
        return self._request_json("GET", f"{_build_model_path(model)}/effects/{_escape_path_segment(name)}")

    def get_thresholds(self, model: str, **options: Any) -> Any:
        """Return the validated thresholds under the options `false_negative_cost` and `false_positive_cost`."""
        return self._request_json("GET", f"{_build_model_path(model)}/thresholds", options=options)

    def promote_model(self, model: str) -> Any:
        return self._request_json("POST", f"{_build_model_path(model)}/promote")

    def delete_model(self, model: str) -> None:
        """Delete `model`, or cancel its job."""
        self._request_json("DELETE", _build_model_path(model))

    def list_models(self, *, name: str | None = None, limit: int = 50) -> Any:
        """Return up to `limit` models, newest first, as one page. A large `limit` takes several requests."""
        models: list[Any] = []
        cursor = None
        while True:
            page_size = min(limit - len(models), MAX_PAGE_SIZE)
            page = self._request_json("GET", "/models", options={"name": name, "limit": page_size, "cursor": cursor})
            models += page["models"]
            cursor = page["next"]
            if not cursor or len(models) >= limit:
                return page | {"models": models}

    def stream_predictions(
        self, model: str, table: RequestBody, *, media_type: str = "application/json", **options: Any
    ) -> AbstractContextManager[httpx.Response]:
        """Score `table`, and return a context manager for the unread response in `media_type`."""
        return self._stream_response(
            "POST", "/predict", body=table, options={"model": model, **options}, headers={"accept": media_type}
        )

    def stream_export(
        self, model: str, export_format: str = "json", *, dialect: str | None = None
    ) -> AbstractContextManager[httpx.Response]:
        """Export `model`, and return a context manager for the unread response."""
        options = {"format": export_format, "dialect": dialect}
        return self._stream_response("GET", f"{_build_model_path(model)}/export", options=options)

    def stream_plot(
        self, model: str, plot: str, *, x: str | None = None, y: str | None = None
    ) -> AbstractContextManager[httpx.Response]:
        """Render `plot` as SVG, and return a context manager for the unread response."""
        path = f"{_build_model_path(model)}/plots/{_escape_path_segment(plot)}.svg"
        return self._stream_response("GET", path, options={"x": x, "y": y})

    def _run_job(
        self, path: str, body: RequestBody | None, options: Mapping[str, Any], on_progress: ProgressCallback | None
    ) -> Any:
        """Submit a job, poll until it ends, and return its model. A `KeyboardInterrupt` cancels the job."""
        model = self._request_json("POST", path, body=body, options=options, headers={"prefer": "wait=1"})
        try:
            while model["status"] in ("queued", "training"):
                if on_progress:
                    on_progress(model["progress"])
                time.sleep(POLL_INTERVAL_SECONDS)
                model = self.get_model(model["id"])
        except KeyboardInterrupt:
            with suppress(LogitdError):
                self.delete_model(model["id"])
            raise
        if model["status"] == "failed":
            raise parse_problem_details(model["error"])
        return model

    def _request_json(self, method: str, path: str, **request_arguments: Any) -> Any:
        """Return the parsed body of `_stream_response`, or None if the body is empty."""
        with self._stream_response(method, path, **request_arguments) as response:
            if not response.read():
                return None
            try:
                return response.json()
            except ValueError:
                raise _build_wrong_server_error("The response is not JSON") from None

    @contextmanager
    def _stream_response(
        self,
        method: str,
        path: str,
        *,
        body: RequestBody | None = None,
        options: Mapping[str, Any] | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> Iterator[httpx.Response]:
        query = {name: value for name, value in (options or {}).items() if value is not None and value != []}
        with (
            self._convert_transport_errors(),
            self._http.stream(method, path, params=query, content=body, headers=headers) as response,
        ):
            if not response.is_success:
                raise _read_error_response(response)
            yield response

    @contextmanager
    def _convert_transport_errors(self) -> Iterator[None]:
        try:
            yield
        except (httpx.TransportError, httpx.InvalidURL) as error:
            # The message of a LocalProtocolError quotes the header, and thus the API key.
            is_header_error = isinstance(error, httpx.LocalProtocolError)
            cause = "the API key is not a valid header value" if is_header_error else error
            raise ServiceUnavailableError(
                ErrorCode.UNREACHABLE,
                f"The service at {self._address} cannot be reached: {cause}. Check the URL, and that it is running.",
            ) from None


def _build_model_path(model: str) -> str:
    return f"/models/{_escape_path_segment(model)}"


def _escape_path_segment(text: str) -> str:
    """Escape `text` so that an empty string, "." or ".." cannot select another route."""
    return quote(text, safe="@").replace(".", "%2E") or "%20"


def _read_error_response(response: httpx.Response) -> LogitdError:
    response.read()
    if response.headers.get("content-type") == "application/problem+json":
        return parse_problem_details(response.json())
    return _build_wrong_server_error(f"The server responded with status {response.status_code}")


def _build_wrong_server_error(cause: str) -> LogitdError:
    return ServiceUnavailableError(ErrorCode.NOT_LOGITD, f"{cause}. Check that the URL points to a logitd service.")
