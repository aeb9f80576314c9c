from functools import partial

import numpy as np

from tests.support.op_rows import FLOATS, LARGE, SMALL, Case, Drawn, Row

NONEMPTY = [
    Case(()),
    Case((0, 3), axis=1),
    Case(SMALL, axis=0, keepdims=True),
    Case((3, 5, 7), axis=(0, -1)),
    Case((37, 19), axis=0),
    Case(LARGE, axis=-1),
]
CASES = [Case((0, 3), axis=0), Case(SMALL, axis=()), *NONEMPTY]
WITH_ZEROS = np.array([[2.0, 0, 3, 5], [0, 7, 0, 2]])


def near_one(shape):
    return Drawn(shape, 0.5, 1.5)


RUNNING = [
    Case(()),
    Case((0, 3), axis=0),
    Case(SMALL, axis=1),
    Case(near_one(LARGE), axis=-1),
    Case(near_one((2, 5, 19)), axis=1),
]


def recurrence(a, b, axis):
    y = b.copy().swapaxes(0, axis)
    for i in range(1, len(y)):
        y[i] += a.swapaxes(0, axis)[i] * y[i - 1]
    return y.swapaxes(0, axis)


def widening(reference):
    """NumPy rounds float16 at every step."""

    def fold(x, **options):
        if x.dtype == np.float16:
            return reference(x.astype("float32"), **options).astype("float16")
        return reference(x, **options)

    return fold


ROWS = [
    Row("sum", widening(np.sum), CASES),
    Row(
        "prod", widening(np.prod), [*CASES, Case(WITH_ZEROS, axis=1), Case(near_one(LARGE), axis=0)]
    ),
    Row("cumsum", widening(np.cumsum), RUNNING),
    Row("cumprod", widening(np.cumprod), [Case(WITH_ZEROS, axis=1), *RUNNING]),
    Row(
        "recurrence",
        recurrence,
        [
            Case((0,), (0,), axis=0),
            Case(SMALL, SMALL, axis=0),
            Case(near_one(LARGE), LARGE, axis=1),
        ],
        FLOATS[:2],
    ),
    Row("var", np.var, [*NONEMPTY, Case(LARGE, axis=0, correction=1)], (*FLOATS, "int32")),
    Row("std", np.std, [Case(SMALL), Case(LARGE, axis=1, correction=1, keepdims=True)], FLOATS),
    Row(
        "p_norm",
        lambda x, order=2, **axes: np.linalg.vector_norm(x, ord=order, **axes),
        [Case(SMALL), Case(LARGE, axis=1, keepdims=True), Case(SMALL, axis=0, order=3)],
        FLOATS,
    ),
    Row("mean", np.mean, NONEMPTY),
    Row("max", np.max, NONEMPTY),
    Row("min", np.min, NONEMPTY),
    Row("peak", partial(np.max, initial=-np.inf), CASES, FLOATS, differentiable=False),
    Row("any", np.any, CASES),
    Row("all", np.all, CASES),
    Row("numel", np.size, [Case(()), Case((0, 3)), Case(LARGE, axis=1)], ("float64",)),
    Row(
        "reduce_as",
        lambda x, like: x.sum(0, x.dtype).reshape(like.shape),
        [Case((1,), ()), Case((0, 3), (3,)), Case(SMALL, (1, 3)), Case(LARGE, (19,))],
    ),
]
