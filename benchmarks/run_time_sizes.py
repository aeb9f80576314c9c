"""Times slices with traced bounds against Numba's loops, and dynamic code against exact code."""

import numba
import numpy as np
from scipy import sparse
from timing import median_seconds

import pir

rng = np.random.default_rng(0)


def sparse_product(values, columns, starts, x):
    y = np.zeros(len(starts) - 1)
    for i in range(len(y)):
        a, b = starts[i], starts[i + 1]
        y[i] = values[a:b] @ x[columns[a:b]]
    return y


@numba.njit
def sparse_product_by_element(values, columns, starts, x):
    y = np.zeros(len(starts) - 1)
    for i in range(len(y)):
        total = 0.0
        for k in range(starts[i], starts[i + 1]):
            total += values[k] * x[columns[k]]
        y[i] = total
    return y


def lu(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - a[i, :j] @ a[:j, j]) / a[j, j]
        for j in range(i, len(a)):
            a[i, j] -= a[i, :i] @ a[:i, j]
    return a


@numba.njit
def lu_by_element(a):
    a = a.copy()
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0.0
            for k in range(min(i, j)):
                total += a[i, k] * a[k, j]
            a[i, j] = (a[i, j] - total) / a[j, j] if j < i else a[i, j] - total
    return a


def sparse_arguments(rows, per_row):
    matrix = sparse.random_array((rows, rows), density=per_row / rows, format="csr", rng=rng)
    return matrix.data, matrix.indices, matrix.indptr, rng.random(rows)


def slices_row(name, function, peer, args):
    ours, gradient = pir.jit(function), pir.grad(lambda *x: (function(*x) ** 2).sum())
    np.testing.assert_allclose(ours(*args), peer(*args), 1e-9, 1e-12)
    gradient(*args)
    times = [median_seconds(lambda f=f: f(*args)) for f in (peer, ours, gradient)]
    return f"| {name} | {times[1] / times[0]:.2f} | {times[2] / times[1]:.1f} |"


WEIGHTS = rng.standard_normal((3, 64, 64)).astype("float32") / 8


def layers(x):
    for w in WEIGHTS:
        x = np.tanh(x @ w)
    return x.mean(axis=0)


def attention(x):
    q, k, v = (x @ w for w in WEIGHTS)
    return pir.softmax(q @ k.T) @ v


def standardised(x):
    return (x - x.mean(axis=0)) / x.std(axis=0)


def diffusion(x):
    for _ in range(200):
        x = x + 0.1 * np.tanh(np.roll(x, 1) - x)
    return (x * x).sum()


def smoothing(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i] * x[i - 1]
    return (y * y).sum()


PROGRAMS = {
    "three layers": (layers, (64,), "float32", 1),
    "attention": (attention, (64,), "float32", 1),
    "standardised columns": (standardised, (20,), "float64", 10),
    "diffusion": (diffusion, (), "float64", 10),
    "diffusion, gradient": (pir.grad(diffusion), (), "float64", 10),
    "a loop over elements": (smoothing, (), "float64", 100),
    "a loop over elements, gradient": (pir.grad(smoothing), (), "float64", 100),
}


def dynamic_row(name, function, item, dtype, scale):
    dynamic, ratios = pir.jit(function), []
    for size in (13, 14, 15):
        dynamic(rng.random((size, *item)).astype(dtype))
    for size in (30, 300, 1000):
        x, exact = rng.random((size * scale, *item)).astype(dtype), pir.jit(function)
        np.testing.assert_allclose(dynamic(x), exact(x), 1e-3, 1e-5)
        ratios.append(
            median_seconds(lambda x=x: dynamic(x)) / median_seconds(lambda f=exact, x=x: f(x))
        )
    assert dynamic.trace_count == 4
    return f"| {name} | {30 * scale:,} | {' | '.join(f'{x:.2f}' for x in ratios)} |"


if __name__ == "__main__":
    print("| Program | pir's time over Numba's | Gradient over pir's forward time |\n|---|--:|--:|")
    for rows, per_row in ((20_000, 6), (20_000, 60), (200_000, 6)):
        name, args = f"CSR product, {rows:,} rows of {per_row}", sparse_arguments(rows, per_row)
        print(slices_row(name, sparse_product, sparse_product_by_element, args), flush=True)
    for size in (220, 470):
        matrix = rng.random((size, size)) + size * np.eye(size)
        print(slices_row(f"LU of {size} x {size}", lu, lu_by_element, (matrix,)), flush=True)
    print("\n| Dynamic code's time over exact code's | n | At n | At 10 n | At 33 n |")
    print("|---|--:|--:|--:|--:|")
    for name, program in PROGRAMS.items():
        print(dynamic_row(name, *program), flush=True)
