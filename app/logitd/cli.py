"""The `logitd` command. `serve` starts the service, `key` prints its API key, and the others are clients of its API."""

import sys
from pathlib import Path
from typing import Annotated, Any, NoReturn

import typer
from pydantic import ValidationError

from logitd.client import Client
from logitd.codes import ErrorCode, WarningCode
from logitd.commands import reports
from logitd.commands.files import open_upload, write_output
from logitd.commands.flags import add_client_flags
from logitd.commands.server import run_server
from logitd.commands.terminal import JsonObject, print_json, print_line, show_progress_bar
from logitd.errors import LogitdError, NotFoundError
from logitd.options import (
    EXPORT_SUFFIXES,
    PREDICTION_MEDIA_TYPES,
    EvaluateOptions,
    ExportFormat,
    NameOptions,
    PlotKind,
    PlotOptions,
    PredictOptions,
    SqlDialectName,
    ThresholdsOptions,
    TrainOptions,
    UpdateOptions,
)
from logitd.settings import Settings

cli = typer.Typer(
    help="Logistic regression as a REST service.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

EXIT_INVALID_INPUT = 1
EXIT_USAGE_ERROR = 2
EXIT_NOT_FOUND = 3
EXIT_ACCESS_DENIED = 4
EXIT_SERVICE_ERROR = 5
EXIT_NOT_PROMOTED = 6

EXPORT_FORMAT_BY_SUFFIX = {suffix: name for name, suffix in EXPORT_SUFFIXES.items()} | {"markdown": "markdown"}
INPUT_ONLY_FORMATS = ("xls", "gz", "jsonl", "tsv")
PREVIEW_CHARACTER_COUNT = 1 << 20

# Typer names a positional argument after its parameter, so `file` and `model` are part of the interface.
FileArgument = Annotated[
    Path, typer.Argument(help="A file, or - for standard input.", allow_dash=True, exists=True, dir_okay=False)
]
TableArgument = Annotated[
    Path | None,
    typer.Argument(
        help="A table, or - for standard input. Omit it with --source.", allow_dash=True, exists=True, dir_okay=False
    ),
]
ModelArgument = Annotated[str, typer.Argument(help="An id, a name or name@version.")]
JsonFlag = Annotated[bool, typer.Option("--json", help="Print the response as JSON.")]
OutputFlag = Annotated[Path | None, typer.Option("--output", "-o", help="The file to write.", dir_okay=False)]


@cli.command("serve")
def serve_api(
    host: Annotated[str, typer.Option("--host")] = "127.0.0.1",
    port: Annotated[int, typer.Option("--port", min=0, max=65535)] = 8000,
    worker_count: Annotated[int, typer.Option("--workers", min=1)] = 1,
    root_path: Annotated[str, typer.Option("--root-path", help="The URL prefix that a proxy strips, as in /ml.")] = "",
) -> None:
    """Run the service. On any address but loopback it requires an API key, and generates one if none is set."""
    run_server(host, port, worker_count, root_path)


@cli.command("key")
def print_api_key() -> None:
    """Print the service's main API key."""
    from logitd.store.disk import ModelsDirectory

    settings = Settings()
    api_key = settings.api_key or ModelsDirectory(settings.models_dir).read_api_key()
    if not api_key:
        raise NotFoundError(
            ErrorCode.NO_KEY,
            "There is no API key: a service on loopback needs none. Set LOGITD_API_KEY to require one.",
        )
    print(api_key)


@cli.command("train")
@add_client_flags(TrainOptions)
def train_model(client: Client, file: TableArgument = None, as_json: JsonFlag = False, **options: Any) -> None:
    """Fit a model to a table."""
    with show_progress_bar("Training", total=1) as set_progress, open_upload(file) as table:
        trained_model = client.train_model(table, on_progress=set_progress, **options)
    _report_new_model(trained_model, as_json=as_json)


@cli.command("predict")
@add_client_flags(PredictOptions, exclude={"model"})
def score_table(
    client: Client,
    model: ModelArgument,
    file: FileArgument,
    output_path: OutputFlag = None,
    as_json: JsonFlag = False,
    **options: Any,
) -> None:
    """Score a table. The output is CSV, unless --json or the output file's suffix selects JSON, xlsx or Parquet."""
    output_format = "json" if as_json else _get_file_format(output_path)
    if output_format in INPUT_ONLY_FORMATS:
        raise typer.BadParameter(
            f"Predictions cannot be written as .{output_format}. Use .csv, .xlsx, .parquet or .json."
        )
    media_type = PREDICTION_MEDIA_TYPES.get(output_format, "text/csv")
    with (
        open_upload(file) as table,
        client.stream_predictions(model, table, media_type=media_type, **options) as response,
    ):
        if not _is_terminal_output(output_path):
            write_output(response.iter_bytes(), output_path)
        elif as_json:
            response.read()
            print_json(response.json())
        else:
            csv_prefix = next(response.iter_text(PREVIEW_CHARACTER_COUNT))
            reports.print_prediction_preview(csv_prefix)


@cli.command("evaluate")
@add_client_flags(EvaluateOptions)
def evaluate_model(
    client: Client, model: ModelArgument, file: TableArgument = None, as_json: JsonFlag = False, **options: Any
) -> None:
    """Compare a model's predictions with a labeled table."""
    with open_upload(file) as table:
        evaluation = client.evaluate_model(model, table, **options)
    if as_json:
        print_json(evaluation)
    else:
        reports.print_evaluation(evaluation)


@cli.command("thresholds")
@add_client_flags(ThresholdsOptions)
def list_thresholds(client: Client, model: ModelArgument, as_json: JsonFlag = False, **options: Any) -> None:
    """List thresholds with their validated precision, recall and cost, and choose the cheapest."""
    response = client.get_thresholds(model, **options)
    if as_json:
        print_json(response)
    else:
        reports.print_thresholds(response, model)


@cli.command("update")
@add_client_flags(UpdateOptions)
def update_model(
    client: Client, model: ModelArgument, file: TableArgument = None, as_json: JsonFlag = False, **options: Any
) -> None:
    """Create a new version from a model and additional labeled rows. --threshold needs no table."""
    with show_progress_bar("Training", total=1) as set_progress, open_upload(file) as table:
        updated_model = client.update_model(model, table, on_progress=set_progress, **options)
    _report_new_model(updated_model, as_json=as_json)


@cli.command("models")
@add_client_flags()
def list_models(
    client: Client,
    name: Annotated[str | None, typer.Option("--name")] = None,
    limit: Annotated[int, typer.Option("--limit", min=1)] = 50,
    as_json: JsonFlag = False,
) -> None:
    """List models, newest first."""
    page = client.list_models(name=name, limit=limit)
    if as_json:
        print_json(page)
        return
    reports.print_model_list(page["models"])
    if page["next"]:
        print_line("There are more models. Increase --limit to list them.", to_stderr=True)


@cli.command("show")
@add_client_flags()
def show_model(client: Client, model: ModelArgument, as_json: JsonFlag = False) -> None:
    """Describe a model."""
    _print_model(client.get_model(model), as_json=as_json)


@cli.command("promote")
@add_client_flags()
def promote_model(client: Client, model: ModelArgument, as_json: JsonFlag = False) -> None:
    """Make a version live, or roll back to it."""
    live_model = client.promote_model(model)
    if as_json:
        print_json(live_model)
    else:
        print_line(f"{reports.get_display_name(live_model)} is live.")


@cli.command("delete")
@add_client_flags()
def delete_model(client: Client, model: ModelArgument) -> None:
    """Delete a model, or cancel its job."""
    client.delete_model(model)
    print_line(f"Deleted {model}.", to_stderr=True)


@cli.command("export")
@add_client_flags()
def export_model(
    client: Client,
    model: ModelArgument,
    requested_format: Annotated[ExportFormat | None, typer.Option("--format")] = None,
    dialect: Annotated[SqlDialectName | None, typer.Option(help="The database for SQL. Implies --format sql.")] = None,
    output_path: OutputFlag = None,
) -> None:
    """Export a model or its coefficient table. The format defaults to the output file's suffix, or else to JSON."""
    suffix_format = EXPORT_FORMAT_BY_SUFFIX.get(_get_file_format(output_path), "json")
    export_format = requested_format or ("sql" if dialect else suffix_format)
    if export_format == "onnx" and _is_terminal_output(output_path):
        raise typer.BadParameter("ONNX is a binary format. Specify an output file with -o.")
    with client.stream_export(model, export_format, dialect=dialect) as response:
        if _is_terminal_output(output_path):
            for line in response.read().decode().split("\n"):
                print_line(line)
        else:
            write_output(response.iter_bytes(), output_path)


@cli.command("plot")
@add_client_flags()
def render_plot(
    client: Client,
    model: ModelArgument,
    plot: Annotated[PlotKind, typer.Argument(help="The plot.")],
    x: Annotated[str | None, typer.Option(help=PlotOptions.model_fields["x"].description)] = None,
    y: Annotated[str | None, typer.Option(help=PlotOptions.model_fields["y"].description)] = None,
    output_path: OutputFlag = None,
) -> None:
    """Render a plot as SVG."""
    with client.stream_plot(model, plot, x=x, y=y) as response:
        write_output(response.iter_bytes(), output_path)


@cli.command("import")
@add_client_flags(NameOptions)
def import_model(client: Client, file: FileArgument, as_json: JsonFlag = False, **options: Any) -> None:
    """Import a JSON export."""
    with show_progress_bar("Importing", total=1) as set_progress, open_upload(file) as json_export:
        imported_model = client.import_model(json_export, on_progress=set_progress, **options)
    _report_new_model(imported_model, as_json=as_json)


def _report_new_model(model: JsonObject, *, as_json: bool) -> None:
    _print_model(model, as_json=as_json)
    if any(warning["code"] == WarningCode.NOT_PROMOTED for warning in model["warnings"]):
        raise typer.Exit(EXIT_NOT_PROMOTED)


def _print_model(model: JsonObject, *, as_json: bool) -> None:
    if as_json:
        print_json(model)
    else:
        reports.print_model(model)


def _get_file_format(path: Path | None) -> str:
    """Return the suffix of `path` in lowercase without its dot, or "" if there is none."""
    return path.suffix.lower().removeprefix(".") if path else ""


def _is_terminal_output(output_path: Path | None) -> bool:
    return output_path is None and sys.stdout.isatty()


def _get_exit_code(http_status: int) -> int:
    if http_status in (401, 403):
        return EXIT_ACCESS_DENIED
    if http_status == 404:
        return EXIT_NOT_FOUND
    if http_status == 429 or http_status >= 500:
        return EXIT_SERVICE_ERROR
    return EXIT_INVALID_INPUT


def _exit_with_error(message: str, exit_code: int) -> NoReturn:
    print_line(f"Error: {message}", to_stderr=True)
    sys.exit(exit_code)


def main() -> None:
    try:
        cli()
    except LogitdError as error:
        _exit_with_error(error.detail, _get_exit_code(error.status))
    except ValidationError as error:
        first_error = error.errors()[0]
        variable_name = f"LOGITD_{first_error['loc'][0]}".upper()
        _exit_with_error(f"{variable_name} is invalid. {first_error['msg']}.", EXIT_USAGE_ERROR)
    except OSError as error:
        message = f"{error.filename or 'A file'} cannot be accessed: {error.strerror}. Check its path and permissions."
        _exit_with_error(message, EXIT_INVALID_INPUT)
