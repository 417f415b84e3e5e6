"""The models directory: its lock, atomic writes and the API key."""

import os
import re
import secrets
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout
from pydantic import BaseModel, ValidationError

from logitd.codes import ErrorCode
from logitd.errors import ConflictError, ServiceUnavailableError

LOCK_TIMEOUT_SECONDS = 60
LOCK_POLL_SECONDS = 0.002
SUBDIRECTORIES = ("names", "jobs", "failed", "keys", "trash", "staging", "scratch")


class NewerFormatError(ConflictError):
    """A stored record has a format that only a later release can read."""


class ModelsDirectory:
    def __init__(self, root: Path) -> None:
        self.root = root.absolute()

    def create_subdirectories(self) -> None:
        absent_paths = [self.root / name for name in SUBDIRECTORIES if not (self.root / name).is_dir()]
        for path in absent_paths:
            path.mkdir(parents=True, exist_ok=True)
        if absent_paths:
            sync_path(self.root)

    @contextmanager
    def acquire_lock(self) -> Iterator[None]:
        """Hold the lock that serializes all changes across threads, processes and replicas. Reads need no lock."""
        lock = FileLock(self.root / ".lock", timeout=LOCK_TIMEOUT_SECONDS, poll_interval=LOCK_POLL_SECONDS)
        try:
            acquired_lock = lock.acquire()
        except Timeout:
            detail = (
                f"Another process has kept the models directory locked for {LOCK_TIMEOUT_SECONDS} s. "
                "Send the request again."
            )
            raise ServiceUnavailableError(ErrorCode.STORE_LOCKED, detail) from None
        with acquired_lock:
            self.create_subdirectories()  # an operator or a cleanup job may have removed one
            yield

    def generate_staging_path(self) -> Path:
        """Return an unused path in `staging`. Hold the lock while using it: recovery empties that directory."""
        return self.root / "staging" / uuid.uuid4().hex

    def write_file(self, path: Path, content: bytes, *, is_durable: bool = True, mode: int = 0o666) -> None:
        """Replace `path` atomically. If `is_durable`, the new content also survives a power failure."""
        staging_path = self.generate_staging_path()
        try:
            descriptor = os.open(staging_path, os.O_WRONLY | os.O_CREAT, mode)
            with open(descriptor, "wb") as file:
                file.write(content)
            if is_durable:
                sync_path(staging_path)
            os.replace(staging_path, path)
        finally:
            remove_path(staging_path)
        if is_durable:
            sync_path(path.parent)

    def save_record(self, path: Path, record: BaseModel, *, is_durable: bool = True) -> None:
        self.write_file(path, record.model_dump_json().encode(), is_durable=is_durable)

    def load_record[Record: BaseModel](self, path: Path, record_class: type[Record]) -> Record | None:
        """Return the record at `path`, or None if the file is absent. Raise ConflictError if it is invalid."""
        try:
            return record_class.model_validate_json(path.read_bytes())
        except FileNotFoundError, IsADirectoryError, NotADirectoryError:
            return None
        except ValidationError as error:
            if not _has_newer_format(error):
                raise self.build_damaged_file_error(path) from None
            detail = f"The file {path.relative_to(self.root)} was written by a later release. Upgrade logitd."
            raise NewerFormatError(ErrorCode.DAMAGED_FILE, detail) from None

    def build_damaged_file_error(self, path: Path, cause: str = "is damaged") -> ConflictError:
        detail = f"The file {path.relative_to(self.root)} in the models directory {cause}. Restore it, or delete it."
        return ConflictError(ErrorCode.DAMAGED_FILE, detail)

    def remove_directory(self, path: Path, *, is_durable: bool) -> None:
        """Remove `path` atomically, by moving it to `staging` first."""
        staging_path = self.generate_staging_path()
        os.replace(path, staging_path)
        if is_durable:
            sync_path(path.parent)
        remove_path(staging_path)

    def list_files(self, subdirectory: str, stem_pattern: re.Pattern[str], suffix: str = ".json") -> list[str]:
        """Return the stem of each file in `subdirectory` whose name is `stem_pattern` followed by `suffix`."""
        entries = self._scan_subdirectory(subdirectory)
        stems = [
            entry.name.removesuffix(suffix) for entry in entries if entry.name.endswith(suffix) and entry.is_file()
        ]
        return [stem for stem in stems if stem_pattern.fullmatch(stem)]

    def list_directories(self, subdirectory: str, name_pattern: re.Pattern[str]) -> list[str]:
        entries = self._scan_subdirectory(subdirectory)
        return [entry.name for entry in entries if name_pattern.fullmatch(entry.name) and entry.is_dir()]

    def empty_staging(self) -> None:
        """Remove what interrupted writes left behind. The caller holds the lock."""
        for entry in self._scan_subdirectory("staging"):
            remove_path(Path(entry))

    def _scan_subdirectory(self, subdirectory: str) -> list[os.DirEntry[str]]:
        try:
            return list(os.scandir(self.root / subdirectory))
        except FileNotFoundError:
            return []

    def read_api_key(self) -> str | None:
        path = self.root / "api-key"
        return path.read_text().strip() if path.is_file() else None

    def ensure_api_key(self) -> str:
        """Return the stored API key, after generating one if there is none."""
        self.create_subdirectories()
        with self.acquire_lock():
            api_key = self.read_api_key()
            if not api_key:
                api_key = secrets.token_urlsafe(32)
                self.write_file(self.root / "api-key", api_key.encode(), mode=0o600)
            return api_key


def sync_path(path: Path) -> None:
    """Flush a file, or the entries of a directory, to the storage device."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def remove_path(path: Path) -> None:
    """Remove a stale file or directory tree. Errors are ignored, because a later recovery pass retries."""
    with suppress(OSError):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def _has_newer_format(error: ValidationError) -> bool:
    return any(item["loc"] == ("format",) and type(item["input"]) is int for item in error.errors())
