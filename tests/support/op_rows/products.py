import numpy as np

from pir.dialects import pd_op
from tests.support.op_rows import FLOATS, Case, Drawn, Row


def definite(n, *batch):
    """Not symmetric, so that it shows which triangle is read."""
    return lambda rng, dtype: (
        Drawn((*batch, n, n), -1, 1)(rng, dtype) + 2 * n * np.eye(n, dtype=dtype)
    )


def regular(n, *batch):
    """Well conditioned, with its rows in an order that needs pivoting."""
    return lambda rng, dtype: rng.permutation(definite(n, *batch)(rng, dtype), -2)


ROWS = [
    Row(
        "add_products",
        lambda total, x, y, count: total + x[: max(count, 0)].T @ y[: max(count, 0)],
        [
            Case((2, 3), (0, 2), (0, 3), np.int64(1)),
            Case((2, 3), (4, 2), (4, 3), np.int64(-1)),
            Case((2, 3), (4, 2), (4, 3), np.int64(9)),
            Case((5, 19), (7, 5), (7, 19), np.int64(3)),
        ],
        FLOATS,
        dynamic=False,
    ),
    Row(
        "matmul",
        np.matmul,
        [
            Case((3,), (3,)),
            Case((2, 0), (0, 3)),
            Case((0, 2), (2, 3)),
            Case((2, 3), (3, 2)),
            Case((19,), (2, 19, 5)),
            Case((2, 5, 19), (19,)),
            Case((2, 1, 3, 4), (3, 4, 5)),
            Case((7, 5), (5, 19)),
        ],
    ),
    Row(
        "einsum",
        lambda *xs, equation: np.einsum(equation, *xs),
        [
            Case((), (), equation=",->"),
            Case((3, 3), equation="ii"),
            Case((3, 2, 3), (0,), equation="iji,k->kji"),
            Case((3,), (3,), equation="i,i"),
            Case((2, 3, 4), (4, 3, 5), equation="aBc,cBd"),
            Case((2, 1, 3, 4), (5, 4), equation="...ij,...j->i..."),
            Case((2, 3), (3, 4), (4,), equation="ij, jk, k -> i"),
            Case((2, 3, 5, 4), (2, 7, 3, 4), equation="bhqd,bkhd->bhqk"),
        ],
        ("float64", "float32", "int32", "bool"),
        call=lambda *xs, equation: pd_op.einsum(equation, *xs),
    ),
    Row(
        "solve",
        np.linalg.solve,
        [
            Case(np.zeros((0, 0)), (0,)),
            Case(regular(1), (1,)),
            Case(regular(3), (3,)),
            Case(regular(2, 3), (1, 2, 2)),
            Case(regular(4, 13), (4,)),
            Case(regular(19), (19, 3)),
        ],
        FLOATS[:2],
    ),
    Row(
        "cholesky",
        np.linalg.cholesky,
        [Case(definite(*sizes)) for sizes in ((0,), (1,), (3,), (2, 13), (19, 2))],
        FLOATS[:2],
    ),
]
