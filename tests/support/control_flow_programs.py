"""Functions with each kind of control flow. The `PROGRAMS` take two vectors of three floats."""

import numpy as np

import pir


def iterated(x, iterations, checkpoints=None):
    return pir.sum(pir.fori_loop(0, iterations, lambda i, y: (pir.sin(y),), (x,), checkpoints)[0])


def data_dependent_iterations(x, w):
    test = lambda y: pir.sum(y * y) < 30
    return pir.while_loop(test, lambda y: (y * 1.5 + pir.sin(y * w) / 4,), (x,))[0]


def branch_in_loop(x, w):
    def step(i, y):
        return (pir.cond(y[i % 3] > 0.6, lambda: pir.tanh(y * w), lambda: y + w * x[i % 3]),)

    return pir.fori_loop(0, 5, step, (x,))[0]


def nested_three_deep(x, w):
    def outer(i, y):
        def middle(j, z):
            inner = lambda: pir.fori_loop(0, j, lambda k, u: (pir.sin(u + y) * w,), (z,))
            return pir.cond(pir.sum(z) > 1, inner, lambda: (z * z + x,))

        return pir.fori_loop(0, i, middle, (y,))

    return pir.fori_loop(0, 4, outer, (x,))[0]


def rows_updated(x, w):
    def step(i, table):
        updated = pir.at(table)[i].set(pir.sin(table[i - 1] * w))
        return (pir.at(updated)[0, i % 3].add(table[i - 1, 1]),)

    return pir.fori_loop(1, 6, step, (pir.at(pir.zeros((6, 3)))[0].set(x),))[0]


def scanned(x, w):
    def cell(carry, row):
        h = pir.tanh(carry["h"] @ (x[:, None] * w) + row)
        return {"total": carry["total"] + pir.max(h), "h": h}, (h * w, pir.mean(h))

    carry, (ys, means) = pir.scan(cell, {"h": x, "total": 0.0}, np.arange(4.0)[:, None] * x / 4)
    return ys * carry["total"] + means[:, None]


def checkpointed(x, w):
    def step(t, y):
        (z,) = pir.fori_loop(0, 3, lambda i, z: (pir.sin(z * w + y),), (y,), checkpoints=1)
        return t + x[0], pir.cond(z[0] > 0.7, lambda: z * x, lambda: z + w)

    return pir.while_loop(lambda t, y: t < 3.05, step, (0.0, x), checkpoints=2)[1]


def variables_that_swap(x, w):
    return pir.stack(pir.fori_loop(0, 3, lambda i, a, b, c: (b, a * c, x), (x, w, w)))


def gradient_inside_a_loop(x, w):
    energy = lambda y: pir.sum(pir.fori_loop(0, 2, lambda i, z: (pir.cos(z * w),), (y,))[0])
    return pir.fori_loop(0, 3, lambda i, y: (y - 0.3 * pir.grad(energy)(y),), (x,))[0]


def newton_on_scalars(x, w):
    def root(a, b):
        test = lambda r: pir.abs(r * r * r + b * r - a) > 1e-13
        step = lambda r: (r - (r * r * r + b * r - a) / (3 * r * r + b),)
        return (
            pir.cond(a > 0.5, lambda: pir.sqrt(a - 0.5), lambda: b)
            * pir.while_loop(test, step, (a,))[0]
        )

    return pir.vmap(root)(x, w)


PROGRAMS = [
    data_dependent_iterations,
    branch_in_loop,
    nested_three_deep,
    rows_updated,
    scanned,
    checkpointed,
    variables_that_swap,
    gradient_inside_a_loop,
    newton_on_scalars,
]
