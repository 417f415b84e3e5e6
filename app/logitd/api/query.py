"""Parses options in the query string. An empty value is absent, and a repeated option is a list."""

from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import cached_property, lru_cache, partial
from typing import Annotated, Any

from fastapi import Query, Request, Response
from fastapi.routing import APIRoute
from pydantic import BeforeValidator
from pydantic_core import PydanticCustomError
from starlette.datastructures import ImmutableMultiDict, QueryParams

from logitd.errors import InvalidInputError
from logitd.options import ExportOptions, ListOptions, Options, PlotOptions, ThresholdsOptions


def parse_query_pairs(query_string: bytes) -> list[tuple[str, str]]:
    return QueryParams(query_string.decode(errors="replace")).multi_items()


def group_options(pairs: Iterable[tuple[str, str]]) -> dict[str, str | list[str]]:
    """Return the nonempty values by name: a string if all values of the name are equal, and else a list."""
    values_by_name: dict[str, list[str]] = {}
    for name, value in pairs:
        if value:
            values_by_name.setdefault(name, []).append(value)
    return {name: values[0] if len(set(values)) == 1 else values for name, values in values_by_name.items()}


@lru_cache(maxsize=64)  # clients of /predict repeat one query string
def parse_query_options(query_string: bytes) -> Mapping[str, Any]:
    return group_options(parse_query_pairs(query_string))


class OptionsRequest(Request):
    @cached_property
    def query_params(self) -> ImmutableMultiDict[str, Any]:  # type: ignore[override]
        return ImmutableMultiDict(parse_query_options(self.scope["query_string"]))


class OptionsRoute(APIRoute):
    """Applies `group_options` to `Query()` parameters. FastAPI would keep empty values and drop repeated ones."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle_request = super().get_route_handler()

        async def handle_options_request(request: Request) -> Response:
            return await handle_request(OptionsRequest(request.scope, request.receive))

        return handle_options_request


def validate_options(options_class: type[Options], raw_options: Mapping[str, Any]) -> Options:
    """Parse `raw_options` inside FastAPI's validation, keeping the error code and message of `Options.parse`."""
    try:
        return options_class.parse(raw_options)
    except InvalidInputError as error:
        raise PydanticCustomError(error.code, "{detail}", {"detail": error.detail}) from None


ListQuery = Annotated[ListOptions, BeforeValidator(partial(validate_options, ListOptions)), Query()]
ExportQuery = Annotated[ExportOptions, BeforeValidator(partial(validate_options, ExportOptions)), Query()]
ThresholdsQuery = Annotated[ThresholdsOptions, BeforeValidator(partial(validate_options, ThresholdsOptions)), Query()]
# Most of these options only apply to an uploaded table, so the GET route documents its own two.
PlotQuery = Annotated[
    PlotOptions, BeforeValidator(partial(validate_options, PlotOptions)), Query(include_in_schema=False)
]
