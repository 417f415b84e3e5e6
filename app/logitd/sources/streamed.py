"""Partitions that are read from disk on every pass, so that only a few are in memory at a time."""

import pickle
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

from logitd.partitions import InMemoryPartitions, map_in_threads
from logitd.sources.lazy import RESULT_KEY, LazyPartitions, Reader, apply_transforms, reduce_partitions

SPILL_FILE_BYTES = 64 << 20  # small enough that every core has files to read


@dataclass
class StreamedPartitions[T](LazyPartitions[T]):
    readers: Sequence[Reader[Any]]
    temp_directory: Path

    def map_reduce[U](self, compute_result: Callable[[T], U]) -> U:
        self.pass_counter.count += 1
        self.pass_counter.on_reduce()

        def reduce_reader(reader: Reader[Any]) -> dict[int, U]:
            return reduce_partitions(self.transforms, compute_result, reader())

        return InMemoryPartitions(self.readers).map_reduce(reduce_reader)[RESULT_KEY]

    def persist_partitions(self) -> StreamedPartitions[T]:
        self.pass_counter.count += 1
        self.temp_directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        paths_by_reader = map_in_threads(self._write_spill_files, self.readers)
        readers = [partial(_read_spill_file, path) for path in chain.from_iterable(paths_by_reader)]
        return StreamedPartitions(readers, self.temp_directory, pass_counter=self.pass_counter)

    def _write_spill_files(self, reader: Reader[Any]) -> list[Path]:
        """Pickle the transformed partitions of `reader`. Only this process reads the files, which end with its job."""
        paths: list[Path] = []
        for partition in apply_transforms(self.transforms, reader()):
            if not paths or paths[-1].stat().st_size > SPILL_FILE_BYTES:
                paths.append(self.temp_directory / uuid.uuid4().hex)
            with paths[-1].open("ab") as spill_file:
                pickle.dump(partition, spill_file, protocol=5)
        return paths


def _read_spill_file(path: Path) -> Iterator[Any]:
    with path.open("rb") as spill_file:
        while spill_file.peek(1):
            yield pickle.load(spill_file)
