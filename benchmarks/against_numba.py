"""Times the same source under `pir.jit` and `numba.njit`: loops over elements, then over arrays.

python benchmarks/against_numba.py [programs ...]
"""

import math
import sys
from statistics import geometric_mean

import numba
import numpy as np
from timing import median_seconds

import pir

random = np.random.default_rng(0).random


def forces(p):
    f = np.zeros(p.shape)
    for i in range(len(p)):
        for j in range(len(p)):
            dx, dy = p[j, 0] - p[i, 0], p[j, 1] - p[i, 1]
            strength = 1 / math.sqrt(dx * dx + dy * dy + 0.01) ** 3
            f[i, 0] += strength * dx
            f[i, 1] += strength * dy
    return f


def density(points, grid):
    out = np.zeros(len(grid))
    for i in range(len(grid)):
        for j in range(len(points)):
            out[i] += math.exp(-50 * (grid[i] - points[j]) ** 2)
    return out


def filtered(x, taps):
    y = np.zeros(len(x) - len(taps))
    for i in range(len(y)):
        for k in range(len(taps)):
            y[i] += taps[k] * x[i + k]
    return y


def heat(u):
    u, v = u.copy(), u.copy()
    for _ in range(20):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                v[i, j] = 0.25 * (u[i - 1, j] + u[i + 1, j] + u[i, j - 1] + u[i, j + 1])
        u, v = v, u
    return u


def binomial_tree(payoff):
    value = payoff.copy()
    for level in range(len(value) - 1, 0, -1):
        for i in range(level):
            value[i] = 0.499 * (value[i] + value[i + 1])
    return value[0]


def eliminated(a):
    a = a.copy()
    for k in range(len(a)):
        for i in range(k + 1, len(a)):
            factor = a[i, k] / a[k, k]
            for j in range(k, len(a)):
                a[i, j] -= factor * a[k, j]
    return a


def tridiagonal(diagonal, right):
    d, x = diagonal.copy(), right.copy()
    for i in range(1, len(x)):
        d[i] -= 1 / d[i - 1]
        x[i] += x[i - 1] / d[i - 1]
    x[-1] /= d[-1]
    for i in range(len(x) - 2, -1, -1):
        x[i] = (x[i] + x[i + 1]) / d[i]
    return x


def deposited(positions):
    cells = np.zeros(257)
    for i in range(len(positions)):
        cell = int(256 * positions[i])
        share = 256 * positions[i] - cell
        cells[cell] += 1 - share
        cells[cell + 1] += share
    return cells


def wave(u):
    u, v = u.copy(), np.zeros(u.shape)
    for _ in range(20):
        v[1:-1, 1:-1] += u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u += 0.1 * v
    return u


def regression(a, y):
    w = np.zeros(a.shape[1])
    for _ in range(10):
        w -= (1 / (1 + np.exp(-(a @ w))) - y) @ a / len(y)
    return w


def substituted(lower, b):
    x = np.zeros(len(b))
    for i in range(len(b)):
        x[i] = (b[i] - lower[i, :i] @ x[:i]) / lower[i, i]
    return x


def dominant(n):
    return random((n, n)) + n * np.eye(n)


# Each program's size, and its arguments at a size.
OVER_ELEMENTS = {
    forces: (600, lambda n: (random((n, 2)),)),
    density: (2000, lambda n: (random(n), random(300))),
    filtered: (50_000, lambda n: (random(n), random(24))),
    heat: (200, lambda n: (random((n, n)),)),
    binomial_tree: (2000, lambda n: (random(n),)),
    eliminated: (200, lambda n: (dominant(n),)),
    tridiagonal: (100_000, lambda n: (random(n) + 3, random(n))),
    deposited: (200_000, lambda n: (random(n),)),
}
OVER_ARRAYS = {
    wave: (200, lambda n: (random((n, n)),)),
    regression: (50_000, lambda n: (random((n, 60)), random(n))),
    substituted: (1000, lambda n: (dominant(n), random(n))),
}


def row(function, size, make):
    """Numba's time and NumPy's over pir's, then the cost of a gradient and of dynamic sizes."""
    args, peer, ours, dynamic = make(size), numba.njit(function), *map(pir.jit, [function] * 2)
    gradient = pir.jit(pir.grad(lambda *x: np.sum(function(*x) ** 2)))
    for small in range(30, 34):
        dynamic(*make(small))
    for compiled in ours, dynamic:
        np.testing.assert_allclose(compiled(*args), peer(*args), 1e-8, 1e-8)
    gradient(*args)
    timed = ours, peer, gradient, dynamic, *[function] * (function in OVER_ARRAYS)
    mine, theirs, backward, general, *plain = (median_seconds(lambda f=f: f(*args)) for f in timed)
    over_numpy = "".join(f"{x / mine:.1f}" for x in plain)
    cells = f"{theirs / mine:.2f} | {over_numpy} | {backward / theirs:.1f} | {general / mine:.2f}"
    print(f"| {function.__name__} | {mine * 1e3:.2f} | {cells} |", flush=True)
    return theirs / mine, backward / theirs, general / mine


if __name__ == "__main__":
    print("| Program | pir, ms | Over Numba | Over NumPy | Gradient | Dynamic sizes |")
    print("|---|--:|--:|--:|--:|--:|")
    programs = (OVER_ELEMENTS | OVER_ARRAYS).items()
    rows = [row(f, *given) for f, given in programs if f.__name__ in sys.argv or not sys.argv[1:]]
    speed, cost, general = map(geometric_mean, zip(*rows))
    print(f"| **Geometric mean** | | **{speed:.2f}** | | **{cost:.1f}** | **{general:.2f}** |")
