"""Which of a kernel's loops threads share, found by timing its calls.

Sharing a loop of some microseconds pays only if little data then moves between the cores, and if
nothing else wants them. No cost model knows that. Results do not depend on the choice.
"""

from __future__ import annotations

from collections.abc import Collection, Generator

# Instructions in a loop. The first is taken until calls have been timed.
_LIKELY, _CERTAIN = 250_000, 2_000_000
_TRIAL_CALLS = 5  # the first ones wake the threads and move the data
_FIRST_REST, _LONGEST_REST = 32, 2048  # calls between trials


def thresholds(shareable: Collection[int]) -> Generator[tuple[int, int], float, None]:
    """Yields the least work that is shared and for how many calls; takes the last one's time."""
    by_effect = {
        sum(work >= least for work in shareable): least for least in (0, _CERTAIN, _LIKELY)
    }
    yield _LIKELY, 2 if len(by_effect) > 1 else 0
    rest = _FIRST_REST
    while True:
        times: dict[int, list[float]] = {least: [] for least in by_effect.values()}
        for least, taken in times.items():
            for _ in range(_TRIAL_CALLS):
                taken.append((yield least, 1))
        yield min(times, key=lambda least: sorted(times[least])[1]), rest
        rest = min(2 * rest, _LONGEST_REST)
