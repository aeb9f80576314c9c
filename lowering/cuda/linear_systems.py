"""`solve` and `cholesky`. CuPy either ignores a bad matrix or synchronises to report one."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.definition import Namespace, OpDef, Rule
from pir.core.ir.types import Array
from pir.dialects import pd_op
from pir.dialects.pd_op.linalg.linear_systems import singular


def solve(xp: Namespace, a: Array, b: Array) -> Any:
    """CuPy does not broadcast a batch, and exposes the LU factors only for a single matrix."""
    import cupyx.lapack

    if not b.shape[-1]:  # CuPy fails on no columns, and `a` must be checked all the same
        return solve(xp, a, xp.zeros((*b.shape[:-1], 1), b.dtype))[..., :0].copy()
    batch, is_single = np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.ndim == b.ndim == 2
    with cupyx.errstate(linalg="ignore"):
        if is_single and a.size and b.size and a.shape[0] == a.shape[1]:
            factors, x = a.copy("F"), b.copy("F")
            cupyx.lapack.gesv(factors, x)
            xp.require(factors.diagonal() != 0, singular)
            return xp.ascontiguousarray(x)
        whole = (xp.broadcast_to(each, batch + each.shape[-2:]) for each in (a, b))
        x = pd_op.solve.kernel(xp, *whole)
        if 0 not in batch:
            # `slogdet` factors the transpose, whose pivots may round to zero where these do not.
            xp.require(xp.linalg.slogdet(a.swapaxes(-1, -2))[0] != 0, singular)
        return x


def _factor(xp: Namespace, a: Array) -> Any:
    """cuSOLVER's output is undefined after the first bad pivot, so the pivots are recomputed."""
    import cupyx

    with cupyx.errstate(linalg="ignore"):
        factor = pd_op.cholesky.kernel(xp, a)
    diagonal, matrix = (0, -2, -1), (-2, -1)
    pivots = a.diagonal(*diagonal).real - xp.square(xp.abs(xp.tril(factor, -1))).sum(-1)
    has_stopped = ((pivots <= 0) | (factor.diagonal(*diagonal).real <= 0)).any(-1)
    has_made_nan = xp.isnan(factor).any(matrix) & xp.isfinite(xp.tril(a)).all(matrix)
    return factor, ~(has_stopped | has_made_nan)


def cholesky(xp: Namespace, a: Array) -> Any:
    factor, has_succeeded = _factor(xp, a)
    xp.require(has_succeeded, pd_op.cholesky.error)
    return factor


def cholesky_or_nan(xp: Namespace, a: Array) -> Any:
    factor, has_succeeded = _factor(xp, a)
    return xp.where(has_succeeded[..., None, None], factor, np.nan)


OVERRIDES: dict[OpDef, Rule] = {
    pd_op.solve: solve,
    pd_op.cholesky: cholesky,
    pd_op.cholesky_or_nan: cholesky_or_nan,
}
