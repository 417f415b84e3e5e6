"""Timing of single calls, and interleaved measurement of several implementations."""

import time
from collections.abc import Callable


def time_call(function: Callable[..., object], /, *args: object, **kwargs: object) -> float:
    """Return the duration of `function(*args, **kwargs)` in seconds."""
    start_time = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - start_time


def measure_interleaved[Sample](
    *measure_functions: Callable[[], Sample],
    round_count: int = 5,
    pause_seconds: float = 0.15,
) -> list[list[Sample]]:
    """Call the functions alternately, and return `round_count` samples for each, after one discarded warm-up round.

    Before each call, it sleeps for `pause_seconds` so that BLAS threads stop spinning.
    """
    samples_by_function: list[list[Sample]] = [[] for _ in measure_functions]
    for _ in range(round_count + 1):
        for measure, samples in zip(measure_functions, samples_by_function, strict=True):
            time.sleep(pause_seconds)
            samples.append(measure())
    return [samples[1:] for samples in samples_by_function]
