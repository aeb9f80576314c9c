"""The functions of `scipy.linalg` that differ from those of `pir.linalg`."""

from __future__ import annotations

from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np

from pir.core.building.operands import as_strong, as_tensor
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.complex_numbers import conjugate
from pir.dialects.pd_op.linalg.matrices import adjoint, is_diagonal
from pir.dialects.pd_op.shape.dynamic_shapes import (
    size_of,
)
from pir.dialects.pd_op.support.promotion import (
    promote,
)
from pir.dialects.pd_op.support.shape_rules import (
    static_size,
)
from pir.frontend.array_api import linalg

__all__ = [
    "block_diag", "cholesky", "circulant", "eigh", "eigvalsh", "lstsq", "pinv", "qr", "solve",
    "toeplitz",
]  # fmt: skip


def cholesky(a: Tensor, lower: bool = False) -> Tensor:
    return linalg.cholesky(a, upper=not lower)


def solve(
    a: Tensor, b: Tensor, lower: bool = False, assume_a: Any = None, transposed: bool = False
) -> Tensor:
    a = as_tensor(a)
    if assume_a in ("pos", "positive definite"):
        return linalg.cho_solve(
            linalg.cho_factor(a.mT if transposed else a, lower != transposed), b
        )
    if assume_a in ("sym", "symmetric", "her", "hermitian"):
        half = pd_op.tril(a, -1) if lower else pd_op.triu(a, 1)
        mirrored = half.mT if assume_a.startswith("sym") else adjoint(half)
        a = pd_op.where(is_diagonal(a), a, half + mirrored)
    elif assume_a not in (None, "gen", "general"):
        raise Error(f"assume_a={assume_a!r} is not supported", hint="leave it out")
    return linalg.solve(a.mT if transposed else a, b)


def eigh(
    a: Tensor,
    b: Tensor = None,
    lower: bool = True,
    eigvals_only: bool = False,
    subset_by_index: Any = None,
) -> Any:
    a = as_tensor(a) if lower else adjoint(as_tensor(a))
    if b is not None:  # reduce it to an ordinary problem
        factor = linalg.cholesky(b if lower else adjoint(as_tensor(b)))
        divide = partial(linalg.solve_triangular, factor, lower=True)
        a = divide(adjoint(divide(pd_op.tril(a) + adjoint(pd_op.tril(a, -1)))))
    first, last = (0, None) if subset_by_index is None else np.add(subset_by_index, (0, 1))
    if eigvals_only:
        return linalg.eigvalsh(a)[..., first:last]
    values, vectors = (x[..., first:last] for x in linalg.eigh(a))
    return values, vectors if b is None else divide(vectors, trans="C")


def eigvalsh(
    a: Tensor, b: Tensor = None, lower: bool = True, subset_by_index: Any = None
) -> Tensor:
    return eigh(a, b, lower, True, subset_by_index)


def qr(a: Tensor, mode: str = "full") -> tuple[Tensor, ...]:
    if mode not in ("full", "economic", "r"):
        raise Error(f'mode must be "full", "economic" or "r", not {mode!r}')
    q, r = linalg.qr(a, "reduced" if mode == "economic" else "complete")
    return (r,) if mode == "r" else (q, r)


def lstsq(a: Tensor, b: Tensor, cond: Tensor = None) -> tuple[Tensor, ...]:
    x, squares, rank, values = linalg.lstsq(a, b, -1 if cond is None else cond)
    is_number = np.ndim(b) == 1 and squares.shape != (0,)
    return x, pd_op.sum(squares) if is_number else squares, pd_op.cast(rank, int), values


def pinv(a: Tensor, rtol: Tensor = None) -> Tensor:
    return linalg.pinv(a, rtol=rtol)


def block_diag(*arrs: Tensor) -> Tensor:
    blocks = [np.atleast_2d(x) for x in promote(*map(as_strong, arrs))]
    ends = np.cumsum([0, *(static_size(x, 1) for x in blocks)])
    widths = [((0, 0), (start, ends[-1] - stop)) for start, stop in pairwise(ends)]
    return pd_op.concat(list(map(pd_op.pad, blocks, widths)))


def toeplitz(c: Tensor, r: Tensor = None) -> Tensor:
    c = as_tensor(c)
    r = conjugate(c) if r is None else as_tensor(r)
    rows, columns = pd_op.arange(size_of(c, 0)), pd_op.arange(size_of(r, 0))
    return pd_op.concat([c, r[:0:-1]])[rows[:, None] - columns]


def circulant(c: Tensor) -> Tensor:
    return toeplitz(c, pd_op.roll(as_tensor(c)[::-1], 1))
