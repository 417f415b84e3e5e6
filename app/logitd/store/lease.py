"""Leases, by which the servers that share a models directory detect each other's failure."""

import math
import re
import time
import uuid
from pathlib import Path

from filelock import FileLock, Timeout

from logitd.store.disk import ModelsDirectory, remove_path

TOKEN_PATTERN = re.compile("[0-9a-f]{32}")
RESTORE_GRACE_SECONDS = 10  # several recovery passes


class ServerLease:
    """A server's temporary directory, and a file lock that the operating system releases when the server dies."""

    def __init__(self, directory: ModelsDirectory) -> None:
        self.directory = directory
        self.token = uuid.uuid4().hex
        self.temp_directory = directory.root / "scratch" / self.token
        self._lock = _build_lease_lock(directory, self.token)
        self._restore_time = -math.inf

    @property
    def is_recently_restored(self) -> bool:
        """Whether the other servers may have lost their leases too, and not restored them yet."""
        return time.monotonic() < self._restore_time + RESTORE_GRACE_SECONDS

    def acquire(self) -> None:
        with self.directory.acquire_lock():
            self._create_lock_file()

    def restore_if_removed(self) -> None:
        """Acquire the lease again if its file was removed. The caller holds the lock."""
        if not Path(self._lock.lock_file).exists():
            self._lock.release()
            self._create_lock_file()
            self._restore_time = time.monotonic()

    def create_temp_directory(self) -> Path:
        """Return a new directory, which is removed with the lease at the latest."""
        if not self.temp_directory.exists():
            with self.directory.acquire_lock():
                self.restore_if_removed()
        path = self.temp_directory / uuid.uuid4().hex
        path.mkdir()
        return path

    def release(self) -> None:
        self._lock.release()
        remove_path(self.temp_directory)

    def _create_lock_file(self) -> None:
        self.temp_directory.mkdir(mode=0o700, exist_ok=True)
        self._lock.acquire()


def remove_expired_leases(directory: ModelsDirectory, own_token: str) -> set[str]:
    """Remove the directories of dead servers, and return the tokens of the others. The caller holds the lock."""
    active_tokens = set()
    for token in directory.list_directories("scratch", TOKEN_PATTERN):
        if token == own_token or _is_lease_held(directory, token):
            active_tokens.add(token)
        else:
            remove_path(directory.root / "scratch" / token)
    return active_tokens


def _is_lease_held(directory: ModelsDirectory, token: str) -> bool:
    try:
        with _build_lease_lock(directory, token):
            return False
    except Timeout:
        return True


def _build_lease_lock(directory: ModelsDirectory, token: str) -> FileLock:
    return FileLock(directory.root / "scratch" / token / "alive", blocking=False, thread_local=False)
