import numpy as np
import scipy.linalg

from pir.dialects import pd_op
from tests.support.op_rows import FLOATS, Case, Drawn, Row
from tests.support.op_rows.products import definite, regular

SQUARE = [Case(regular(1)), Case(regular(3, 2)), Case(regular(13))]
OBLONG = [Case((3, 3)), Case((2, 2, 4)), Case((5, 3))]


def triangular_solve(a, b, lower=False, unit_diagonal=False):
    a = np.tril(a) if lower else np.triu(a)
    return np.linalg.solve(np.where(np.eye(a.shape[-1]) * unit_diagonal, 1, a), b)


def swap_rows(x, pivots, reverse=False):
    x = x.copy()
    for k, pivot in list(enumerate(pivots))[:: -1 if reverse else 1]:
        x[..., [k, pivot], :] = x[..., [pivot, k], :]
    return x


def lu(a):
    parts = zip(*map(scipy.linalg.lu_factor, a.reshape(-1, *a.shape[-2:])))
    return [np.reshape(x, a.shape[:-2] + x[0].shape) for x in parts]


def magnitudes(function):
    """LAPACK chooses the sign of each vector."""
    return lambda a: [abs(x) for x in function(a)]


def by_lapack(op, reference, cases, **settings):
    return Row(op, reference, cases, FLOATS[:2], native=False, dynamic=False, **settings)


ROWS = [
    Row(
        "triangular_solve",
        triangular_solve,
        [
            Case((0, 0), (0, 2)),
            Case(definite(3), (3, 1), lower=True),
            Case(Drawn((2, 3, 3), -1, 1), (3, 2), unit_diagonal=True),
            Case(definite(13), (2, 13, 19)),
        ],
        FLOATS[:2],
    ),
    Row("lu", lu, SQUARE, FLOATS[:2]),
    Row(
        "swap_rows",
        swap_rows,
        [
            Case((3, 1), Drawn((3,), 0, 2, "int32"), reverse=True),
            Case((2, 5, 19), Drawn((5,), 0, 4, "int32")),
        ],
        ("float64", "int32"),
    ),
    Row("check_pivots", lambda pivots, _: pivots, [Case((13,), np.True_)], ["int32"]),
    Row("cholesky_or_nan", np.linalg.cholesky, [Case(definite(3, 2))], FLOATS[:2]),
    Row("det", np.linalg.det, [*SQUARE[:2], Case(Drawn((6, 6), -1, 1))], FLOATS[:2]),
    Row("slogdet", np.linalg.slogdet, SQUARE, FLOATS[:2]),
    by_lapack("eigvalsh", np.linalg.eigvalsh, [Case((2, 3, 3))]),
    by_lapack("eigh", magnitudes(np.linalg.eigh), [Case((2, 3, 3))], call=magnitudes(pd_op.eigh)),
    by_lapack("eig", magnitudes(np.linalg.eig), [Case((2, 3, 3))], call=magnitudes(pd_op.eig)),
    by_lapack("svdvals", np.linalg.svdvals, OBLONG),
    by_lapack(
        "svd", magnitudes(lambda a: np.linalg.svd(a, False)), OBLONG, call=magnitudes(pd_op.svd)
    ),
    by_lapack("qr", np.linalg.qr, OBLONG),
    by_lapack(
        "pinv",
        lambda a: np.linalg.pinv(a, 0.3),
        OBLONG,
        call=lambda a: pd_op.pinv(a, np.finfo(a.dtype).dtype.type(0.3)),
    ),
]
