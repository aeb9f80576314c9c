"""How the benchmarks time a call."""

import os
import statistics
import time

os.environ["PIR_CACHE_DIR"] = ""  # so that a first call is timed with its compilation


def median_seconds(call, duration=0.5):
    """The median of as many calls as fit in `duration`, and at least five."""
    times, end = [], time.perf_counter() + duration
    while len(times) < 5 or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times)
