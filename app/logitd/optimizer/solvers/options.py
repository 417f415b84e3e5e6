"""What every solver takes and returns."""

from collections.abc import Callable
from dataclasses import dataclass, field

from logitd.arrays import Floats
from logitd.codes import ErrorCode
from logitd.errors import InvalidInputError

MAX_HISTORY_LENGTH = 256
MIN_SNAPSHOTS = 8
MAX_SNAPSHOTS = 128
MAX_SNAPSHOT_VALUES = 1_000_000  # over all snapshots

type ProgressCallback = Callable[[float], None]


def ignore_progress(progress: float) -> None:
    """The default ProgressCallback."""


def scale_progress(on_progress: ProgressCallback, start: float, end: float) -> ProgressCallback:
    """Return a callback that maps progress from 0 to 1 onto `start` to `end`."""
    return lambda progress: on_progress(start + progress * (end - start))


@dataclass(frozen=True, kw_only=True)
class SolverOptions:
    max_iter: int | None = None
    tolerance: float | None = None
    learning_rate: float | None = None
    schedule: str | None = None
    shuffle: bool = True
    seed: int = 0
    is_warm_start: bool = False  # the first parameters are already near the optimum
    on_progress: ProgressCallback = ignore_progress


@dataclass
class Solution:
    """A solver's current iterate."""

    parameters: Floats
    value: float
    is_converged: bool = False
    iteration_count: int = 0
    history: list[tuple[int, float]] = field(default_factory=list)  # (iteration, value), evenly downsampled
    step_size: float | None = None  # sgd's last step, which an update continues from
    # The parameters by iteration, evenly downsampled. A solver enables recording by passing those of iteration 0.
    snapshots: dict[int, Floats] = field(default_factory=dict)
    snapshot_stride: int = 1

    def __post_init__(self) -> None:
        self.history = self.history or [(0, self.value)]

    def record_iteration(self, parameters: Floats, value: float) -> None:
        self.parameters = parameters
        self.value = value
        self.iteration_count += 1
        history_stride = self.history[1][0] if len(self.history) > 1 else 1
        if self.iteration_count % history_stride == 0:
            self.history.append((self.iteration_count, value))
        if len(self.history) > MAX_HISTORY_LENGTH:
            del self.history[1::2]
        if self.snapshots and self.iteration_count % self.snapshot_stride == 0:
            self._record_snapshot()

    def _record_snapshot(self) -> None:
        self.snapshots[self.iteration_count] = self.parameters
        snapshot_count = len(self.snapshots)
        is_too_large = snapshot_count > MIN_SNAPSHOTS and snapshot_count * self.parameters.size > MAX_SNAPSHOT_VALUES
        if is_too_large or snapshot_count > MAX_SNAPSHOTS:
            self.snapshots = dict(list(self.snapshots.items())[::2])
            self.snapshot_stride *= 2

    def list_history(self) -> list[tuple[float, float]]:
        """Return `history` with the final value."""
        return list((dict(self.history) | {self.iteration_count: self.value}).items())


def build_divergence_error(remedy: str = "Lower learning_rate, or omit it.") -> InvalidInputError:
    return InvalidInputError(ErrorCode.DIVERGED, f"The coefficients diverged. {remedy}")
