"""Streams the files that commands upload and download."""

import os
import sys
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import IO

from logitd.client import RequestBody
from logitd.commands.terminal import show_progress_bar
from logitd.limits import MB

UPLOAD_CHUNK_BYTES = MB
MIN_BYTES_FOR_PROGRESS_BAR = 20 * MB


@contextmanager
def open_upload(path: Path | None) -> Iterator[RequestBody]:
    """Yield a request body with the content of `path`: standard input for `-`, and empty for None."""
    if path is None:
        yield b""
        return
    total_bytes = path.stat().st_size if path.is_file() else None
    input_context = nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb")
    with input_context as input_file, closing(_read_chunks(input_file, total_bytes)) as chunks:
        yield chunks


def _read_chunks(input_file: IO[bytes], total_bytes: int | None) -> Generator[bytes]:
    """Yield the content of `input_file`, with a progress bar if `total_bytes` is large or unknown."""
    is_large = total_bytes is None or total_bytes > MIN_BYTES_FOR_PROGRESS_BAR
    sent_bytes = 0
    with show_progress_bar("Uploading", total=total_bytes) as set_progress:
        while chunk := input_file.read(UPLOAD_CHUNK_BYTES):
            sent_bytes += len(chunk)
            if is_large:
                set_progress(sent_bytes)
            yield chunk


def write_output(chunks: Iterable[bytes], output_path: Path | None) -> None:
    """Write `chunks` to `output_path`, or to standard output if it is None."""
    if output_path is None:
        with open(sys.stdout.fileno(), "wb", closefd=False) as standard_output:
            standard_output.writelines(chunks)
    elif output_path.exists() and not output_path.is_file():
        # A device or a named pipe must not be replaced by a regular file.
        with output_path.open("wb") as output_file:
            output_file.writelines(chunks)
    else:
        _replace_file_atomically(chunks, output_path.resolve())


def _replace_file_atomically(chunks: Iterable[bytes], path: Path) -> None:
    temp_path = path.with_name(f"{path.name}.{os.getpid()}.part")
    try:
        with temp_path.open("wb") as temp_file:
            temp_file.writelines(chunks)
        temp_path.replace(path)
    finally:
        temp_path.unlink(missing_ok=True)
