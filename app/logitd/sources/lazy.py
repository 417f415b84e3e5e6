"""The base class of partitions that are not in this process's memory, and are transformed again on each pass."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import chain
from typing import Any, cast

from logitd.partitions import Partitions, merge_results

type Reader[T] = Callable[[], Iterable[T]]  # returns the same partitions on each call
type Transform = Callable[[Any], Iterable[Any]]  # maps one partition to any number of partitions

RESULT_KEY = 0


@dataclass
class PassCounter:
    """Counts the passes over a table. Partitions that are derived from each other share one counter."""

    on_reduce: Callable[[], None]  # called before each map_reduce pass, to report progress
    count: int = 0


@dataclass(kw_only=True)
class LazyPartitions[T](Partitions[T]):
    """Partitions for which `flat_map` only records a transform, which each later pass applies."""

    pass_counter: PassCounter
    transforms: Sequence[Transform] = ()

    @property
    def pass_count(self) -> int:
        return self.pass_counter.count

    def flat_map[U](self, transform: Callable[[T], Iterable[U]]) -> Partitions[U]:
        return cast(Partitions[U], replace(self, transforms=[*self.transforms, transform]))


def apply_transforms(transforms: Sequence[Transform], partitions: Iterable[Any]) -> Iterable[Any]:
    """Apply `transforms` in order, lazily, to each of `partitions`."""
    for transform in transforms:
        partitions = chain.from_iterable(map(transform, partitions))
    return partitions


def reduce_partitions[U](
    transforms: Sequence[Transform], compute_result: Callable[[Any], U], partitions: Iterable[Any]
) -> dict[int, U]:
    """Return the merged result of the transformed `partitions` under `RESULT_KEY`, or `{}` if there are none.

    The dict gives `merge_results` an identity element for any result type.
    """
    results = ({RESULT_KEY: compute_result(partition)} for partition in apply_transforms(transforms, partitions))
    return reduce(merge_results, results, {})
