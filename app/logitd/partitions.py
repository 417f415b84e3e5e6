"""A partitioned collection that supports only map and reduce, so that partitions can be local, streamed or remote."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from functools import cache, reduce
from itertools import chain, pairwise
from threading import Semaphore
from typing import Any

from logitd.resources import compute_core_count

CORE_COUNT = compute_core_count()


def merge_results(left: Any, right: Any) -> Any:
    """Merge two partial results: tuples by position, dicts by key, sets by union, and other types with `+`."""
    if isinstance(left, tuple):
        make_tuple = getattr(left, "_make", tuple)  # a named tuple keeps its type
        return make_tuple(map(merge_results, left, right, strict=False))
    if isinstance(left, (dict, set)) and not right:  # most counters of a wide table are empty, and slow to copy
        return left
    if isinstance(left, dict):
        merged = left.copy()
        for key, value in right.items():
            merged[key] = merge_results(merged[key], value) if key in merged else value
        return merged
    if isinstance(left, set):
        return left | right
    return left + right


class _ThreadPool:
    """One thread for each core but the caller's. Work never queues, so nested calls cannot deadlock."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(CORE_COUNT - 1)
        self._idle_threads = Semaphore(CORE_COUNT - 1)

    def submit_if_idle[T, U](self, function: Callable[[T], U], argument: T) -> Future[U] | None:
        if not self._idle_threads.acquire(blocking=False):
            return None
        return self._executor.submit(self._run_function, function, argument)

    def _run_function[T, U](self, function: Callable[[T], U], argument: T) -> U:
        try:
            return function(argument)
        finally:
            self._idle_threads.release()


@cache
def _get_thread_pool(process_id: int) -> _ThreadPool:
    """Threads do not survive a fork, so each process has its own pool."""
    return _ThreadPool()


def _map_chunks_in_threads[T, U](process_chunk: Callable[[Sequence[T]], U], items: Sequence[T]) -> list[U]:
    """Split `items` into one contiguous chunk for each core, and return the result of each chunk in order.

    NumPy, polars and the kernels release the GIL, so the threads run in parallel.
    """
    chunk_count = min(CORE_COUNT, len(items))
    if chunk_count <= 1:
        return [process_chunk(items)]
    boundaries = [len(items) * index // chunk_count for index in range(chunk_count + 1)]
    chunks = [items[start:stop] for start, stop in pairwise(boundaries)]
    pool = _get_thread_pool(os.getpid())
    futures = [None, *(pool.submit_if_idle(process_chunk, chunk) for chunk in chunks[1:])]
    try:
        return [
            future.result() if future else process_chunk(chunk) for future, chunk in zip(futures, chunks, strict=True)
        ]
    finally:
        wait([future for future in futures if future])


def map_in_threads[T, U](function: Callable[[T], U], items: Sequence[T]) -> list[U]:
    """Apply `function` to each of `items` on all cores, and return the results in order."""
    chunk_results = _map_chunks_in_threads(lambda chunk: [function(item) for item in chunk], items)
    return list(chain.from_iterable(chunk_results))


class Partitions[T](ABC):
    @abstractmethod
    def flat_map[U](self, function: Callable[[T], Iterable[U]], /) -> Partitions[U]:
        """Replace each partition with the zero or more partitions that `function` returns for it."""

    @abstractmethod
    def map_reduce[U](self, function: Callable[[T], U], /) -> U:
        """Apply `function` to each partition, and merge the results in order with `merge_results`."""

    def map[U](self, function: Callable[[T], U], /) -> Partitions[U]:
        return self.flat_map(lambda partition: [function(partition)])

    @property
    def pass_count(self) -> int | None:
        """The number of passes over the table so far, or None if it is in this process's memory."""
        return None

    def persist_partitions(self) -> Partitions[T]:
        """Return the same partitions, stored so that later passes do not recompute them."""
        return self


class InMemoryPartitions[T](Partitions[T]):
    def __init__(self, items: Sequence[T]) -> None:
        self.items = items

    def flat_map[U](self, function: Callable[[T], Iterable[U]], /) -> InMemoryPartitions[U]:
        results = map_in_threads(function, self.items)
        return InMemoryPartitions(list(chain.from_iterable(results)))

    def map_reduce[U](self, function: Callable[[T], U], /) -> U:
        if len(self.items) == 1:
            return function(self.items[0])
        chunk_results = _map_chunks_in_threads(lambda chunk: reduce(merge_results, map(function, chunk)), self.items)
        merged: U = reduce(merge_results, chunk_results)
        return merged


class LazyPartitions[S, T](Partitions[T]):
    """Recomputes its partitions from `source` on each pass, for results that would not fit in memory."""

    def __init__(self, source: Partitions[S], expand: Callable[[S], Iterable[T]]) -> None:
        self._source = source
        self._expand = expand
        self._pass_count = 0

    def flat_map[U](self, function: Callable[[T], Iterable[U]], /) -> LazyPartitions[S, U]:
        return LazyPartitions(
            self._source, lambda partition: chain.from_iterable(map(function, self._expand(partition)))
        )

    def map_reduce[U](self, function: Callable[[T], U], /) -> U:
        self._pass_count += 1
        merged: U = self._source.map_reduce(
            lambda partition: reduce(merge_results, map(function, self._expand(partition)))
        )
        return merged

    @property
    def pass_count(self) -> int:
        return self._pass_count
