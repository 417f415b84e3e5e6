"""How options are parsed, and how an invalid one is reported."""

import csv
import difflib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Annotated, Any, Self

import orjson
from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError, quote_value

NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,63}")
MODEL_ID_PATTERN = re.compile(r"[0-9a-f]{24}")


def _parse_string_list(value: Any) -> Any:
    """Parse a string as a JSON array, or else as comma-separated values. Return other types unchanged."""
    if not isinstance(value, str):
        return value
    if value.startswith("["):
        with suppress(ValueError):
            return orjson.loads(value)
    try:
        rows = list(csv.reader(value.splitlines(), skipinitialspace=True))
    except csv.Error as error:  # an item exceeds csv.field_size_limit; pydantic reports only a ValueError
        raise ValueError from error
    return [item for row in rows for item in row if item]


# These are not `type` statements, which would each become a named schema in /openapi.json.
StringList = Annotated[list[str], BeforeValidator(_parse_string_list)]


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @classmethod
    def parse(cls, raw_options: Mapping[str, Any]) -> Self:
        """Validate `raw_options`, in which None means absent. Raise `InvalidInputError` for the first error."""
        present_options = {name: value for name, value in raw_options.items() if value is not None}
        try:
            options = cls.model_validate(present_options)
        except ValidationError as error:
            raise cls._convert_validation_error(error, raw_options) from None
        for message in options.find_conflicts():
            raise InvalidInputError(ErrorCode.CONFLICTING_OPTIONS, message)
        return options

    def find_conflicts(self) -> Iterator[str]:
        """Yield an error message for each combination of options that is not supported."""
        yield from ()

    @classmethod
    def _convert_validation_error(cls, error: ValidationError, raw_options: Mapping[str, Any]) -> InvalidInputError:
        first_error = error.errors()[0]
        option_name = str(first_error["loc"][0]) if first_error["loc"] else "options"
        if first_error["type"] == "extra_forbidden":
            return cls._build_unknown_option_error(option_name)
        description = cls.model_fields[option_name].description if option_name in cls.model_fields else ""
        if first_error["type"] == "missing":
            return InvalidInputError(ErrorCode.MISSING_OPTION, f"The option {option_name} is required. {description}")
        quoted_value = quote_value(raw_options.get(option_name))
        return InvalidInputError(
            ErrorCode.BAD_OPTION, f"The option {option_name} cannot be {quoted_value}. {description}"
        )

    @classmethod
    def _build_unknown_option_error(cls, option_name: str) -> InvalidInputError:
        close_matches = difflib.get_close_matches(option_name[:100], cls.model_fields, n=1)
        if close_matches:
            remedy = f"Did you mean {close_matches[0]}?"
        else:
            remedy = f"The options are {', '.join(cls.model_fields)}."
        return InvalidInputError(
            ErrorCode.UNKNOWN_OPTION, f"This request has no option {quote_value(option_name)}. {remedy}"
        )
