"""Logging in JSON Lines format. A log entry never contains an API key or a cell value."""

import logging
import traceback
from datetime import UTC, datetime
from typing import Any

import orjson

from logitd.codes import ErrorCode
from logitd.errors import LogitdError

logger = logging.getLogger("logitd")


class JsonLinesFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        entry = {"time": timestamp, "level": record.levelname.lower(), "event": record.getMessage()}
        if record.exc_info and record.exc_info[1]:
            entry |= _describe_exception(record.exc_info[1])
        entry |= getattr(record, "fields", {})
        return orjson.dumps(entry, default=repr).decode()


def configure_logging(level: int = logging.INFO) -> None:
    """Send the logs of logitd and uvicorn to standard error. A logger that already has a level keeps it."""
    handler = logging.StreamHandler()
    handler.setFormatter(JsonLinesFormatter())
    for service_logger in (logger, logging.getLogger("uvicorn")):
        service_logger.handlers = [handler]
        service_logger.propagate = False
        service_logger.setLevel(service_logger.level or level)
    # The messages of python_multipart quote the request body that it could not parse.
    logging.getLogger("python_multipart").setLevel(logging.CRITICAL)


def log_event(name: str, **fields: Any) -> None:
    logger.info(name, extra={"fields": fields})


def log_unexpected_error(error: BaseException) -> LogitdError:
    """Log the traceback of `error`, and return the generic error that the client receives."""
    logger.error("internal_error", extra={"fields": _describe_exception(error)})
    return LogitdError(
        ErrorCode.INTERNAL_ERROR, "An internal error occurred. The server log has the traceback; please report it."
    )


def _describe_exception(error: BaseException) -> dict[str, Any]:
    """Return the type and traceback of `error`. Its message is omitted because it may contain cell values."""
    frames = traceback.extract_tb(error.__traceback__)
    return {"error": type(error).__name__, "trace": [f"{frame.filename}:{frame.lineno}" for frame in frames]}
