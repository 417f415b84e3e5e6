"""Generates a command's flags from the options of its route, so that the two stay consistent."""

import functools
import inspect
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from pydantic.fields import FieldInfo

from logitd.client import Client
from logitd.commands.server import start_local_server
from logitd.options import Options

type Command = Callable[..., None]

UrlFlag = Annotated[
    str | None,
    typer.Option(
        "--url", envvar="LOGITD_URL", help="The service's URL. Without it, the local models directory is used."
    ),
]
KeyFlag = Annotated[
    str | None, typer.Option("--key", envvar=["LOGITD_API_KEY", "LOGITD_PREDICT_KEY"], help="The service's API key.")
]


def add_client_flags(
    options_class: type[Options] = Options, *, exclude: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Return a decorator that adds --url, --key, and a flag for each field of `options_class` not in `exclude`.

    The command receives a `Client` as its first parameter, and the values of the fields as `**options`.
    """
    flag_annotations = {
        name: _build_flag_annotation(name, field)
        for name, field in options_class.model_fields.items()
        if name not in exclude
    }
    flag_annotations |= {"url": UrlFlag, "api_key": KeyFlag}
    flag_parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)
        for name, annotation in flag_annotations.items()
    ]

    def decorate_command(command: Command) -> Command:
        @functools.wraps(command)
        def run_with_client(url: str | None, api_key: str | None, **arguments: Any) -> None:
            with _open_client(url, api_key) as client:
                command(client, **arguments)

        _, *declared_parameters = inspect.signature(command).parameters.values()
        parameters = [parameter for parameter in declared_parameters if parameter.kind != parameter.VAR_KEYWORD]
        parameters += flag_parameters
        # Typer reads the flags from these two attributes.
        run_with_client.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run_with_client.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run_with_client

    return decorate_command


def _build_flag_annotation(option_name: str, field: FieldInfo) -> Any:
    """Return the Typer annotation of an option. Values are passed as strings, since the service validates them."""
    flag_name = option_name.replace("_", "-")
    declaration = f"--{flag_name}"
    value_type: Any = str
    if field.annotation is bool:
        declaration = f"--{flag_name}/--no-{flag_name}"
        value_type = bool
    elif "list" in str(field.annotation):
        value_type = list[str]
    flag = typer.Option(declaration, help=field.description, rich_help_panel="Options of the API")
    return Annotated[value_type | None, flag]


@contextmanager
def _open_client(url: str | None, api_key: str | None) -> Iterator[Client]:
    """Yield a client for `url`, or for a temporary local server if there is no `url`."""
    if url:
        with Client(url, api_key) as client:
            yield client
    else:
        with start_local_server() as socket_path, Client(socket_path=socket_path) as client:
            yield client
