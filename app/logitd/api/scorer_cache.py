"""An LRU cache of scorers. Every lookup is validated against the models directory."""

import asyncio
import os
import time
from collections import OrderedDict
from typing import NamedTuple

from logitd import limits
from logitd.errors import NotFoundError
from logitd.scoring.scorer import Scorer
from logitd.store.models import parse_model_name
from logitd.store.store import Store

MAX_SCORERS = 1000
MAX_TOTAL_FILE_BYTES = 24 * limits.MB
MIN_SCORERS = 4  # these are kept whatever their size
MAX_REFERENCES = 4 * MAX_SCORERS
REFERENCE_TTL_SECONDS = 0.5  # network file systems cache the result of stat

type FileSignature = tuple[int, int, int] | None  # inode, modification time and size; None if the file is absent


class ResolvedReference(NamedTuple):
    model_id: str
    path: str  # the name record or model file that determines what the reference means
    file_signature: FileSignature
    expiry_time: float


class CachedScorer(NamedTuple):
    scorer: Scorer
    file_size: int


class ScorerCache:
    def __init__(self, store: Store) -> None:
        self.store = store
        self._references: dict[str, ResolvedReference] = {}
        self._entries: OrderedDict[str, CachedScorer] = OrderedDict()  # by model id, least recently used first
        self._pending_loads: dict[str, asyncio.Task[CachedScorer]] = {}
        self._total_file_bytes = 0
        self._validated_scorers: dict[str, Scorer] = {}  # by reference, in this iteration of the event loop

    def get_cached_scorer(self, reference: str) -> Scorer | None:
        """Return the scorer of `reference` if it is cached and current. This costs at most one stat call.

        The tasks that are already scheduled share that call, because their requests arrived before it.
        """
        if scorer := self._validated_scorers.get(reference):
            return scorer
        resolved = self._references.get(reference)
        if resolved is None or time.monotonic() >= resolved.expiry_time or resolved.model_id not in self._entries:
            return None
        self._entries.move_to_end(resolved.model_id)
        if _read_file_signature(resolved.path) != resolved.file_signature:
            return None
        scorer = self._entries[resolved.model_id].scorer
        self._validated_scorers[reference] = scorer
        asyncio.get_running_loop().call_soon(self._validated_scorers.clear)
        return scorer

    async def load_scorer(self, reference: str) -> Scorer:
        """Return the scorer of `reference`, from the cache or else from the models directory."""
        if scorer := self.get_cached_scorer(reference):
            return scorer
        resolved = await asyncio.to_thread(self._resolve_reference, reference)
        if len(self._references) > MAX_REFERENCES:
            self._references.clear()
        self._references[reference] = resolved
        if entry := self._entries.get(resolved.model_id):
            return entry.scorer
        try:
            return await self._load_into_cache(resolved.model_id)
        except NotFoundError:  # the model was just deleted, so `reference` may resolve to another
            resolved = await asyncio.to_thread(self._resolve_reference, reference)
            return await self._load_into_cache(resolved.model_id)

    def _resolve_reference(self, reference: str) -> ResolvedReference:
        if name := parse_model_name(reference):
            path = str(self.store.names.get_record_path(name))
        else:
            path = str(self.store.models.get_model_path(self.store.resolve_model_id(reference)))
        # The signature is read first, so that a concurrent change causes a cache miss and never a stale hit.
        file_signature = _read_file_signature(path)
        model_id = self.store.resolve_model_id(reference)
        return ResolvedReference(model_id, path, file_signature, time.monotonic() + REFERENCE_TTL_SECONDS)

    async def _load_into_cache(self, model_id: str) -> Scorer:
        """Load a scorer in a thread. Concurrent requests for `model_id` share one load."""
        if model_id not in self._pending_loads:
            self._pending_loads[model_id] = asyncio.create_task(asyncio.to_thread(self._build_entry, model_id))
        try:
            entry = await asyncio.shield(self._pending_loads[model_id])
        finally:
            self._pending_loads.pop(model_id, None)
        if model_id not in self._entries:
            self._entries[model_id] = entry
            self._total_file_bytes += entry.file_size
        while self._is_over_capacity() or self._is_oldest_model_deleted():
            _, evicted_entry = self._entries.popitem(last=False)
            self._total_file_bytes -= evicted_entry.file_size
        return entry.scorer

    def _is_over_capacity(self) -> bool:
        entry_count = len(self._entries)
        is_too_large = self._total_file_bytes > MAX_TOTAL_FILE_BYTES and entry_count > MIN_SCORERS
        return is_too_large or entry_count > MAX_SCORERS

    def _is_oldest_model_deleted(self) -> bool:
        return len(self._entries) > 1 and not self.store.models.has_model(next(iter(self._entries)))

    def _build_entry(self, model_id: str) -> CachedScorer:
        scorer = Scorer(self.store.load_model(model_id))
        scorer.row_encoder  # noqa: B018 - builds the cached property here, off the event loop
        try:
            file_size = self.store.models.get_model_path(model_id).stat().st_size
        except FileNotFoundError:
            file_size = 0
        return CachedScorer(scorer, file_size)


def _read_file_signature(path: str) -> FileSignature:
    try:
        file_status = os.stat(path)
    except FileNotFoundError:
        return None
    return file_status.st_ino, file_status.st_mtime_ns, file_status.st_size
