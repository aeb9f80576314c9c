import numpy as np

from tests.support.op_rows import LARGE, SMALL, Case, Row


def awkward(shape):
    """Ties, infinities and NaN."""

    def draw(rng, dtype):
        pool = [0, 1, 2, np.nan, np.inf, -np.inf] if np.dtype(dtype).kind == "f" else [0, 1, 2]
        return rng.choice(pool, shape).astype(dtype)

    return draw


def in_order(size):
    return lambda rng, dtype: np.sort(awkward(size)(rng, dtype))


def argsort(x, axis=-1, descending=False):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def sort(x, axis=-1, descending=False):
    return np.take_along_axis(x, argsort(x, axis, descending), axis)


LINES = [
    Case((), axis=None),
    Case((0, 3)),
    Case(SMALL, axis=0, descending=True),
    Case((17, 13), axis=0),
    Case(LARGE),
]
EXTREMES = [
    Case(()),
    Case((0, 3), axis=1),
    Case(SMALL, keepdims=True),
    Case(awkward((19, 3)), axis=1, keepdims=True),
    Case(LARGE, axis=0),
    Case(LARGE, axis=-1),
]

ROWS = [
    Row("sort", sort, LINES),
    Row(
        "argsort",
        argsort,
        [*LINES[:3], Case(awkward(37)), Case(awkward(LARGE), descending=True)],
    ),
    Row("argmax", np.argmax, EXTREMES),
    Row("argmin", np.argmin, EXTREMES),
    Row(
        "searchsorted",
        np.searchsorted,
        [
            Case(in_order(0), SMALL),
            Case(in_order(3), (), side="right"),
            Case(in_order(8), awkward(LARGE), side="right"),
            Case(in_order(37), awkward(LARGE)),
        ],
    ),
]
