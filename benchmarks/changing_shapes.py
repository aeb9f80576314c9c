"""Times the gradients of loops whose inputs change size on every call."""

import time

import numpy as np
from timing import median_seconds

import pir

SIZES = np.random.default_rng(0).permutation(range(500, 2000, 10))


def rnn(rng):
    """Over a sequence of that length."""

    def loss(w, u, xs):
        _, hs = pir.scan(lambda h, x: (h := pir.tanh(x @ u + h @ w), h), pir.zeros(24), xs)
        return pir.mean(hs * hs)

    weights = 0.1 * rng.standard_normal((24, 24)), rng.standard_normal((5, 24))
    return loss, lambda size: (*weights, rng.standard_normal((size, 5)))


def heat(rng):
    """300 steps on a rod of that many cells."""

    def loss(u):
        def step(i, u):
            return (u.at[1:-1].add(0.2 * (u[2:] - 2 * u[1:-1] + u[:-2])),)

        return pir.sum(pir.fori_loop(0, 300, step, (u,))[0] ** 2)

    return loss, lambda size: (rng.standard_normal(size),)


def descent(rng):
    """500 steps of logistic regression on that many points."""

    def loss(start, xs, ys):
        def step(i, w):
            return (w - xs.T @ (pir.sigmoid(xs @ w) - ys) / xs.shape[0],)

        return pir.sum(pir.fori_loop(0, 500, step, (start,))[0] ** 2)

    return loss, lambda size: (np.zeros(7), rng.standard_normal((size, 7)), rng.random(size))


def mean_seconds(function_for, inputs):
    start = time.perf_counter()
    for args in inputs:
        function_for()(*args)
    return (time.perf_counter() - start) / len(inputs)


def row(program):
    loss, make = program(np.random.default_rng(0))
    gradient, inputs = pir.grad(loss), list(map(make, SIZES))
    shared, few = pir.jit(gradient), inputs[-10:]
    first, second = (mean_seconds(lambda: shared, inputs) for _ in range(2))
    compiling = mean_seconds(lambda: pir.jit(gradient), few)
    arrays = mean_seconds(lambda: pir.jit(gradient, native=False), few)
    again = mean_seconds(lambda: shared, few)
    exact = [(pir.jit(gradient), args) for args in few]
    own = np.mean([median_seconds(lambda f=f, args=args: f(*args), 0.02) for f, args in exact])
    times = (f"{1e3 * x:.1f}" for x in (compiling, arrays, first, second))
    return f"| {program.__name__} | {' | '.join(times)} | {again / own:.2f} |"


if __name__ == "__main__":
    print("| ms a call | Compiling | Array kernels | First pass | Second pass | Over exact code |")
    print("|---|--:|--:|--:|--:|--:|")
    for program in (rnn, heat, descent):
        print(row(program))
