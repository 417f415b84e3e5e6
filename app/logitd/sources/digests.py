"""Identifies the data of a training request by a SHA-256 that can be reproduced outside logitd."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

from logitd import limits
from logitd.model.training_request import DataDigest
from logitd.sources.files import SourceFile

MAX_HASHED_SOURCE_BYTES = 256 * limits.MB
CHUNK_BYTES = 4 * limits.MB


def compute_upload_digest(path: Path, *, is_json_document: bool) -> DataDigest:
    subject = "body" if is_json_document else "file"
    return DataDigest(sha256=_hash_file(path), subject=subject, size_bytes=path.stat().st_size, file_count=1)


def compute_source_digest(files: Sequence[SourceFile]) -> DataDigest:
    """Hash the content of small local `files`. Reading others again is slow, so their metadata is hashed instead."""
    size_bytes = sum(file.signature.size_bytes for file in files)
    if size_bytes > MAX_HASHED_SOURCE_BYTES or files[0].is_remote:
        lines = [f"{file.relative_path} {file.signature.size_bytes} {file.signature.version}" for file in files]
        return DataDigest(sha256=_hash_lines(lines), subject="listing", size_bytes=size_bytes, file_count=len(files))
    if len(files) == 1:
        return compute_upload_digest(Path(files[0].path), is_json_document=False)
    lines = [f"{_hash_file(Path(file.path))}  {file.relative_path}" for file in files]
    return DataDigest(sha256=_hash_lines(lines), subject="checksums", size_bytes=size_bytes, file_count=len(files))


def _hash_file(path: Path) -> str:
    """`hashlib.file_digest` reads small chunks, and would wait for the GIL after each while the fit runs."""
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while chunk := file.read(CHUNK_BYTES):
            digest.update(chunk)
    return digest.hexdigest()


def _hash_lines(lines: Sequence[str]) -> str:
    return hashlib.sha256(os.fsencode("".join(f"{line}\n" for line in lines))).hexdigest()
