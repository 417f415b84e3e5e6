"""Partitions in the memory of Dask workers. Tasks load them, so the scheduler can reload those of a lost worker."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

from logitd.codes import ErrorCode
from logitd.errors import ServiceUnavailableError, build_missing_extra_error
from logitd.partitions import merge_results
from logitd.sources.lazy import (
    RESULT_KEY,
    LazyPartitions,
    PassCounter,
    Reader,
    Transform,
    apply_transforms,
    reduce_partitions,
)

CONNECT_TIMEOUT_SECONDS = 10
NO_WORKER_TIMEOUT_SECONDS = 30
POLL_INTERVAL_SECONDS = 2
REDUCTION_FAN_IN = 16


@dataclass
class ClusterPartitions[T](LazyPartitions[T]):
    client: Any  # a distributed.Client
    futures: Sequence[Any]  # each yields a list of partitions

    def persist_partitions(self) -> ClusterPartitions[T]:
        self.pass_counter.count += 1
        futures = self.client.map(partial(_materialize_partitions, self.transforms), self.futures, pure=False)
        return replace(self, futures=futures, transforms=())

    def map_reduce[U](self, compute_result: Callable[[T], U]) -> U:
        self.pass_counter.count += 1
        self.pass_counter.on_reduce()
        futures = self.client.map(partial(reduce_partitions, self.transforms, compute_result), self.futures, pure=False)
        while len(futures) > REDUCTION_FAN_IN:
            groups = [futures[start : start + REDUCTION_FAN_IN] for start in range(0, len(futures), REDUCTION_FAN_IN)]
            futures = self.client.map(partial(reduce, merge_results), groups, pure=False)
        self._wait_for_futures(futures)
        merged_result: dict[int, U] = reduce(merge_results, self.client.gather(futures))
        return merged_result[RESULT_KEY]

    def _wait_for_futures(self, futures: Sequence[Any]) -> None:
        """Block until `futures` finish. Raise if the client disconnects or the cluster stays without workers."""
        from distributed import wait

        last_worker_seen_time = time.monotonic()
        while True:
            try:
                wait(futures, timeout=POLL_INTERVAL_SECONDS)
                return
            except TimeoutError:
                if self.client.status != "running":
                    raise
                if self._has_workers():
                    last_worker_seen_time = time.monotonic()
            if time.monotonic() - last_worker_seen_time > NO_WORKER_TIMEOUT_SECONDS:
                raise _build_cluster_error(f"has had no workers for {NO_WORKER_TIMEOUT_SECONDS} seconds")

    def _has_workers(self) -> bool:
        return bool(self.client.sync(self.client.scheduler.ncores, callback_timeout=CONNECT_TIMEOUT_SECONDS))


@contextmanager
def open_cluster_partitions[T](
    address: str, readers: Sequence[Reader[T]], pass_counter: PassCounter
) -> Iterator[ClusterPartitions[T]]:
    """Run `readers` on the cluster at `address`. Within the context, Dask failures raise `cluster_failure`."""
    try:
        from distributed import Client, KilledWorker
        from distributed.client import ClosedClientError
    except ImportError:
        raise build_missing_extra_error("LOGITD_DASK_ADDRESS", "dask") from None
    try:
        client = Client(address, timeout=CONNECT_TIMEOUT_SECONDS)
    except OSError, ValueError:
        raise _build_cluster_error("cannot be reached") from None
    try:
        futures = client.map(_load_partitions, readers, pure=False)
        yield ClusterPartitions(client, futures, pass_counter=pass_counter)
    except KilledWorker:
        raise _build_cluster_error("repeatedly lost workers on one partition, probably out of memory") from None
    except OSError, CancelledError, ClosedClientError:
        raise _build_cluster_error("disconnected during the job") from None
    finally:
        if client.status == "running":
            client.close(timeout=CONNECT_TIMEOUT_SECONDS)


def _load_partitions[T](reader: Reader[T]) -> list[T]:
    return list(reader())


def _materialize_partitions(transforms: Sequence[Transform], partitions: list[Any]) -> list[Any]:
    return list(apply_transforms(transforms, partitions))


def _build_cluster_error(cause: str) -> ServiceUnavailableError:
    detail = f"The Dask cluster at LOGITD_DASK_ADDRESS {cause}. Repair it, then send the request again."
    return ServiceUnavailableError(ErrorCode.CLUSTER_FAILURE, detail)
