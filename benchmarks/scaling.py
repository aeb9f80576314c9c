"""How the time to build, differentiate and compile a program grows with its size.

python benchmarks/scaling.py [--native] [sizes ...]
"""

import argparse
import gc
import os
import time
from itertools import pairwise

import pir
from pir.dialects import pd_op

STAGES = ("build", "differentiate", "optimise", "lower")


def stage_times(size, native):
    """Seconds for each stage, on a chain of `size` ops before differentiation."""
    gc.collect()
    clock = [time.process_time()]
    program = pir.Program()
    with pir.Builder(program.block):
        y, w = pd_op.data("x", [16], "float64"), pd_op.data("w", [16], "float64")
        for _ in range(size // 4):
            y = pir.tanh(y * w + 0.5)
        clock.append(time.process_time())
        pd_op.fetch(pir.append_backward(y)[w], "slope")
    clock.append(time.process_time())
    pir.PassManager("simplify").run(program)
    clock.append(time.process_time())
    core = pir.compile(program, native=native)
    clock.append(time.process_time())
    core.run({"x": [1.0] * 16, "w": [0.5] * 16})
    return [stop - start for start, stop in pairwise(clock)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", type=int, default=[1000, 10_000, 100_000])
    parser.add_argument("--native", action="store_true")
    options = parser.parse_args()
    os.environ["PIR_CACHE_DIR"] = ""
    stage_times(100, options.native)  # imports and caches
    print(f"{'ops':>8}" + "".join(f"{name:>15}" for name in (*STAGES, "total, s", "over previous")))
    previous = None
    for size in options.sizes:
        runs = [stage_times(size, options.native) for _ in range(3 if size <= 10_000 else 1)]
        best = min(runs, key=sum)
        cells = "".join(f"{seconds:15.3f}" for seconds in (*best, sum(best)))
        print(f"{size:8}{cells}" + (f"{sum(best) / previous:14.1f}x" if previous else ""))
        previous = sum(best)


if __name__ == "__main__":
    main()
