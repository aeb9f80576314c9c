"""Time pir beside JAX and PyTorch, and print the tables of docs/performance.md.

python benchmarks/run.py [programs ...]
"""

import argparse
import multiprocessing
import os
import time
from concurrent.futures import ProcessPoolExecutor
from statistics import geometric_mean
from typing import NamedTuple

import core_loops
import core_straight
import loops
import numpy as np
import straight
from peers import ENGINES
from timing import median_seconds

# A title, its programs, and whether they loop, which torch.compile would unroll.
SUITES = [
    ("Core loops", core_loops.PROGRAMS, True),
    ("Other loops", loops.PROGRAMS, True),
    ("Core straight-line programs", core_straight.PROGRAMS, False),
    ("Other straight-line programs", straight.PROGRAMS, False),
]


class Timing(NamedTuple):
    first: float
    call: float
    results: list


def measure(engine, program):
    call = ENGINES[engine](program, np.random.default_rng(0))
    start = time.perf_counter()
    results = call()
    first = time.perf_counter() - start
    return Timing(first, median_seconds(call), [np.asarray(x) for x in results])


def in_fresh_process(engine, program):
    """Isolates each engine from the others' threads and caches."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, engine, program).result()


def compare(program, has_loops):
    engines = [name for name in ENGINES if not (has_loops and name == "torch.compile")]
    timings = {name: in_fresh_process(name, program) for name in engines}
    for name, timing in timings.items():
        for found, expected in zip(timing.results, timings["PyTorch"].results, strict=True):
            tolerance = 1e-3 if expected.dtype == np.float32 else 1e-6
            if not np.linalg.norm(found - expected) <= tolerance * np.linalg.norm(expected):
                raise SystemExit(f"{program.__name__}: {name} disagrees with PyTorch")
    return timings


def report(title, programs, has_loops):
    print(f"\n| {title} | pir, µs | Fastest peer | Speed-up | First call over JAX's |")
    print("|---|--:|---|--:|--:|")
    speedups, firsts = [], []
    for program in programs:
        timings = compare(program, has_loops)
        ours = timings.pop("pir")
        fastest = min(timings, key=lambda name: timings[name].call)
        speedups.append(timings[fastest].call / ours.call)
        firsts.append(ours.first / timings["JAX"].first)
        cells = program.__name__, f"{ours.call * 1e6:,.1f}", fastest
        print("|", " | ".join(cells), f"| {speedups[-1]:.1f} | {firsts[-1]:.2f} |", flush=True)
    speedup, first = geometric_mean(speedups), geometric_mean(firsts)
    print(f"| **Geometric mean** | | | **{speedup:.1f}** | **{first:.2f}** |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="programs; by default all")
    names = parser.parse_args().names
    if unknown := set(names) - {x.__name__ for _, programs, _ in SUITES for x in programs}:
        parser.error(f"there is no program {unknown.pop()}")
    os.environ.pop("OPENBLAS_CORETYPE", None)  # it would restrict a peer to older kernels
    for title, programs, has_loops in SUITES:
        if chosen := [x for x in programs if not names or x.__name__ in names]:
            report(title, chosen, has_loops)


if __name__ == "__main__":
    main()
