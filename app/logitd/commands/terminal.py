"""Terminal output. User-supplied text is never interpreted as markup, and its control characters are escaped."""

import json
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from decimal import Decimal
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import Progress
from rich.table import Table
from rich.text import Text

REDIRECTED_OUTPUT_WIDTH = 1000
MAX_PRINTED_ROWS = 200

type JsonObject = Mapping[str, Any]


class NumberText(str):
    """Text that a table aligns like a number."""


def escape_value(value: object) -> str:
    """Format `value` as text, with an escape sequence for each nonprintable character."""
    match value:
        case None:
            return ""
        case bool():
            return str(value).lower()
        case float():
            return f"{value:.4g}"
        case _:
            return "".join(map(_escape_character, str(value)))


def _escape_character(character: str) -> str:
    return character if character.isprintable() else character.encode("unicode_escape").decode()


def print_line(text: str, *, to_stderr: bool = False) -> None:
    print(escape_value(text), file=sys.stderr if to_stderr else sys.stdout)


def print_json(value: Any) -> None:
    print(json.dumps(value, indent=2))


def print_table(headers: Sequence[str], rows: Sequence[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for column_index, header in enumerate(headers):
        is_numeric = any(type(row[column_index]) in (int, float, Decimal, NumberText) for row in rows)
        table.add_column(Text(escape_value(header)), justify="right" if is_numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(Text(escape_value(cell)) for cell in row))
    console = Console(width=None if sys.stdout.isatty() else REDIRECTED_OUTPUT_WIDTH)
    console.print(table)


def print_truncated_table(
    headers: Sequence[str], rows: Sequence[Sequence[Any]], max_rows: int = MAX_PRINTED_ROWS
) -> None:
    print_table(headers, rows[:max_rows])
    if len(rows) > max_rows:
        print_line(f"... and {len(rows) - max_rows:,} more; --json prints them all")


@contextmanager
def show_progress_bar(description: str, *, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that sets the completed amount. The bar appears on its first call, if stderr is a terminal."""
    progress = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task_id = progress.add_task(description, total=total)
    with ExitStack() as exit_stack:

        def set_progress(completed: float) -> None:
            progress.update(task_id, completed=completed)
            if not progress.live.is_started and sys.stderr.isatty():
                exit_stack.enter_context(progress)

        yield set_progress
