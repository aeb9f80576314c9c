"""Times plain NumPy functions under `jit` against running them, and their gradients."""

import math
import time

import numpy as np
from timing import median_seconds

import pir


def smooth(x):
    """A write to each element."""
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = 0.5 * math.sin(y[i - 1]) + x[i]
    return y.sum()


def diffuse(x):
    """Whole slices, and buffers that swap names."""
    old, new = x.copy(), x.copy()
    for _ in range(50):
        new[1:-1] = old[1:-1] + 0.2 * (old[2:] - 2 * old[1:-1] + old[:-2])
        old, new = new, old
    return (old * old).sum()


def peaks(x):
    """A branch, and a list that grows in a `for`."""
    found = []
    for i in range(1, len(x) - 1):
        if x[i - 1] < x[i] > x[i + 1]:
            found.append(x[i] ** 2)
    return sum(found)


def settle(x):
    """A list that grows in a `while`."""
    path, i = [x[0]], 0
    while i < len(x) and path[-1] < 10:
        path.append(0.5 * path[-1] + x[i])
        i += 1
    return np.array(path).sum()


def row(function, size):
    x = np.random.default_rng(0).random(size)
    compiled, gradient = pir.jit(function), pir.grad(function)
    start = time.perf_counter()
    result = compiled(x)
    first = time.perf_counter() - start
    np.testing.assert_allclose(result, function(x), 1e-9)
    gradient(x)
    python, ours, back = (median_seconds(lambda f=f: f(x)) for f in (function, compiled, gradient))
    figures = f"{python / ours:.3g} | {back / ours:.1f} | {first:.2f}"
    return f"| {function.__name__} | {size:,} | {figures} |"


if __name__ == "__main__":
    print("| Function | Size | Python's time over `jit`'s | Gradient over `jit` | First call, s |")
    print("|---|--:|--:|--:|--:|")
    for function in (smooth, diffuse, peaks, settle):
        for size in (3000, 30_000):
            print(row(function, size), flush=True)
