"""Lists and opens the files of a `source`, on local disk or in S3-compatible storage."""

import glob
import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

from logitd.codes import ErrorCode
from logitd.errors import ConflictError, InvalidInputError, LogitdError, build_missing_extra_error, quote_value
from logitd.sources.local_paths import HIDDEN_PREFIXES, list_local_paths
from logitd.sources.roots import S3_PREFIX, check_inside_roots, resolve_source_path
from logitd.sources.table_formats import check_no_table_format

HIVE_NULL_VALUE = "__HIVE_DEFAULT_PARTITION__"
DOWNLOAD_CHUNK_BYTES = 32 << 20


class FileSignature(NamedTuple):
    """Metadata that changes when a file's content does."""

    size_bytes: int
    version: int | str | None  # the modification time of a local file, or the ETag of an object


@dataclass(frozen=True)
class SourceFile:
    path: str  # a real path, or an S3 URL
    relative_path: str  # to the source; used in messages
    signature: FileSignature  # at the time of listing

    @property
    def is_remote(self) -> bool:
        return self.path.startswith(S3_PREFIX)

    @property
    def hive_columns(self) -> dict[str, str]:
        """The column values that are encoded in directory names such as `year=2024`."""
        columns = {}
        for directory_name in self.relative_path.split("/")[:-1]:
            name, separator, value = directory_name.partition("=")
            if separator:
                columns[unquote(name)] = "" if value == HIVE_NULL_VALUE else unquote(value)
        return columns

    @contextmanager
    def open(self, temp_directory: str | None) -> Iterator[IO[bytes]]:
        """Open the file, or a download of it in `temp_directory`, and check on entry and exit that it is unchanged.

        A LogitdError that is raised within the context gets the file's name added to its detail.
        """
        try:
            self.check_unchanged()
            with _download_object(self.path, temp_directory) if self.is_remote else open(self.path, "rb") as file:
                yield file
        except PermissionError as error:
            raise _build_unreadable_error(self.relative_path, error) from None
        except LogitdError as error:
            self.check_unchanged()  # a concurrent write is the more likely cause of a parse error
            quoted_path = quote_value(self.relative_path)
            if quoted_path not in error.detail:
                raise type(error)(error.code, f"In {quoted_path}: {error.detail}") from None
            raise
        self.check_unchanged()

    def check_unchanged(self) -> None:
        """Raise `source_changed` if the file was modified or deleted after it was listed."""
        with _translate_storage_errors(self.path):
            try:
                is_unchanged = _read_file_signature(self.path) == self.signature
            except FileNotFoundError:
                is_unchanged = False
        if not is_unchanged:
            raise ConflictError(
                ErrorCode.SOURCE_CHANGED,
                f"The file {quote_value(self.relative_path)} changed during the job. "
                "Send the request again when nothing is writing to it.",
            )


def list_source_files(source: str, data_roots: Sequence[str]) -> list[SourceFile]:
    """Return the data files that the path, directory or glob pattern `source` matches, sorted and deduplicated."""
    source = resolve_source_path(source, data_roots)
    files_by_path: dict[str, SourceFile] = {}
    with _translate_storage_errors(source):
        paths = _list_object_urls(source) if source.startswith(S3_PREFIX) else list_local_paths(source, data_roots)
        base_directory = _find_base_directory(source, paths)
        for path in sorted(paths):
            check_inside_roots(path, source, data_roots)
            relative_path = path.removeprefix(base_directory).lstrip("/")
            if path == source or not _is_hidden(relative_path):
                real_path = path if path.startswith(S3_PREFIX) else os.path.realpath(path)
                source_file = SourceFile(real_path, relative_path, _read_file_signature(real_path))
                files_by_path.setdefault(real_path, source_file)
        if paths != [source]:  # a single file has only its own rows
            check_no_table_format(source, files_by_path, data_roots, _list_directory)
    # Spark and Hadoop write a zero-byte file for a partition without rows.
    files = [file for file in files_by_path.values() if file.signature.size_bytes]
    if not files:
        cause = "only zero-byte files" if files_by_path else "no file"
        detail = f"The source {quote_value(source)} matches {cause}. Check the path."
        raise InvalidInputError(ErrorCode.EMPTY_SOURCE, detail)
    return files


def _find_base_directory(source: str, matched_paths: list[str]) -> str:
    """Return the deepest directory of `source` that is not a glob pattern."""
    directory = os.path.dirname(source) if matched_paths == [source] else source
    while glob.has_magic(directory) and not os.path.isdir(directory):
        directory = os.path.dirname(directory)
    return directory


def _is_hidden(relative_path: str) -> bool:
    """Return whether the path is a metadata file, such as _SUCCESS or .crc, or is in such a directory."""
    return any(component.startswith(HIDDEN_PREFIXES) for component in relative_path.split("/"))


def _list_directory(path: str) -> list[str]:
    """Return the entries of a local directory or an S3 prefix, or none if it does not exist."""
    try:
        return _get_s3_filesystem().ls(path) if path.startswith(S3_PREFIX) else os.listdir(path)
    except FileNotFoundError, NotADirectoryError, PermissionError:
        return []


def _list_object_urls(source: str) -> list[str]:
    filesystem = _get_s3_filesystem()
    prefixes = filesystem.glob(source) if glob.has_magic(source) else [source]
    return [S3_PREFIX + key for prefix in prefixes for key in filesystem.find(prefix) if not key.endswith("/")]


@contextmanager
def _download_object(url: str, temp_directory: str | None) -> Iterator[IO[bytes]]:
    """Yield a temporary copy of the object, because polars reads only a real file incrementally."""
    with tempfile.TemporaryFile(dir=temp_directory) as local_file:
        with _translate_storage_errors(url), _get_s3_filesystem().open(url, cache_type="none") as remote_file:
            shutil.copyfileobj(remote_file, local_file, DOWNLOAD_CHUNK_BYTES)
        local_file.seek(0)
        yield local_file


def _read_file_signature(path: str) -> FileSignature:
    if path.startswith(S3_PREFIX):
        object_info = _get_s3_filesystem().info(path, refresh=True)
        return FileSignature(object_info["size"], object_info.get("ETag"))
    file_status = os.lstat(path)
    return FileSignature(file_status.st_size, file_status.st_mtime_ns)


def _get_s3_filesystem() -> Any:
    """Return the fsspec filesystem, whose endpoint and credentials come from the AWS_* environment variables."""
    try:
        import fsspec

        return fsspec.filesystem("s3", use_listings_cache=False, skip_instance_cache=False)
    except ImportError:
        raise build_missing_extra_error("A source in S3", "s3") from None


@contextmanager
def _translate_storage_errors(path: str) -> Iterator[None]:
    """Raise `source_unreadable` in place of an error from the operating system or the S3 client."""
    try:
        yield
    except Exception as error:
        if isinstance(error, OSError) or type(error).__module__.startswith(("botocore", "aiohttp")):
            raise _build_unreadable_error(path, error) from None
        raise


def _build_unreadable_error(path: str, error: Exception) -> InvalidInputError:
    cause = getattr(error, "strerror", None) or quote_value(error)
    return InvalidInputError(
        ErrorCode.SOURCE_UNREADABLE,
        f"{quote_value(path)} cannot be read: {cause}. Check its address, credentials and permissions.",
    )
