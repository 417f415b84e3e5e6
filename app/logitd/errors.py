"""The exception hierarchy for errors that are reported to clients. The API converts them to HTTP responses."""

from collections.abc import Iterable
from typing import Any

from logitd.codes import ErrorCode

MAX_QUOTED_LENGTH = 80
MAX_LISTED_VALUES = 10


class LogitdError(Exception):
    """An error with an HTTP `status`, a stable `code`, and a `detail` message that names the cause and the remedy."""

    status = 500

    def __init__(self, code: ErrorCode, detail: str) -> None:
        super().__init__(code, detail)
        self.code = code
        self.detail = detail

    def to_problem_details(self) -> dict[str, Any]:
        """Return the body of an `application/problem+json` response (RFC 9457)."""
        title = self.code.replace("_", " ").capitalize()
        return {"status": self.status, "title": title, "code": self.code, "detail": self.detail}


class BadRequestError(LogitdError):
    status = 400


class UnauthorizedError(LogitdError):
    status = 401


class ForbiddenError(LogitdError):
    status = 403


class NotFoundError(LogitdError):
    status = 404


class RequestTimeoutError(LogitdError):
    status = 408


class ConflictError(LogitdError):
    status = 409


class LimitExceededError(LogitdError):
    status = 413


class UnsupportedMediaTypeError(LogitdError):
    status = 415


class InvalidInputError(LogitdError):
    status = 422


class QueueFullError(LogitdError):
    status = 429


class HeadersTooLargeError(LogitdError):
    status = 431


class ServiceUnavailableError(LogitdError):
    status = 503


def parse_problem_details(problem_details: dict[str, Any]) -> LogitdError:
    """Return the error that `to_problem_details` serialized. Its status is restored, but not its subclass."""
    error = LogitdError(problem_details["code"], problem_details["detail"])
    error.status = problem_details["status"]
    return error


def build_storage_error(error: OSError) -> LogitdError:
    return ServiceUnavailableError(
        ErrorCode.STORAGE_FAILURE,
        f"The models directory could not be read or written ({error.strerror or 'I/O error'}). "
        "Free disk space or repair the directory, then retry the request.",
    )


def build_missing_extra_error(capability: str, extra_name: str) -> LogitdError:
    return InvalidInputError(
        ErrorCode.MISSING_EXTRA,
        f"{capability} requires the {extra_name} extra. Install it with: pip install '.[{extra_name}]'",
    )


def quote_value(value: object) -> str:
    """Format a user-supplied `value` for a message: truncated, quoted, and with control characters escaped."""
    text = str(value)
    if len(text) > MAX_QUOTED_LENGTH:
        text = text[:MAX_QUOTED_LENGTH] + "…"
    return repr(text)


def format_value_list(values: Iterable[object]) -> str:
    """Quote the first `MAX_LISTED_VALUES` of `values` for a message, and count the rest."""
    all_values = list(values)
    quoted_values = ", ".join(map(quote_value, all_values[:MAX_LISTED_VALUES]))
    omitted_count = len(all_values) - MAX_LISTED_VALUES
    return f"{quoted_values} and {omitted_count:,} more" if omitted_count > 0 else quoted_values
