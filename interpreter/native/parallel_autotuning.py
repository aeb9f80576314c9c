"""Parallel autotuning: times a kernel's calls to choose which of its loops run on threads.

Threads speed up a loop of some microseconds only if little data then moves between the cores, and
if those are idle. No cost model knows that. Results do not depend on the choice.
"""

from __future__ import annotations

from collections.abc import Collection, Generator

# Thresholds, in instructions of a loop. The first applies until calls have been timed.
_LIKELY, _CERTAIN = 250_000, 2_000_000
_TRIAL_CALLS = 5  # the first ones wake the threads and move the data
_FIRST_INTERVAL, _MAX_INTERVAL = 32, 2048  # calls between trials


def thresholds(parallel_work: Collection[int]) -> Generator[tuple[int, int], float, None]:
    """Yields a threshold and how many calls to use it for, and is sent the last one's time."""
    by_effect = {sum(work >= x for work in parallel_work): x for x in (0, _CERTAIN, _LIKELY)}
    yield _LIKELY, 2 if len(by_effect) > 1 else 0
    interval = _FIRST_INTERVAL
    while True:
        times: dict[int, list[float]] = {threshold: [] for threshold in by_effect.values()}
        for threshold, taken in times.items():
            for _ in range(_TRIAL_CALLS):
                taken.append((yield threshold, 1))
        yield min(times, key=lambda threshold: sorted(times[threshold])[1]), interval
        interval = min(2 * interval, _MAX_INTERVAL)
