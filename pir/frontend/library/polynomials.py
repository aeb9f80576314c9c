"""Polynomials, as vectors of coefficients from the highest power down."""

from __future__ import annotations

import operator
from functools import reduce
from typing import Any

import numpy as np

from pir.core.building.operands import as_strong, as_tensor
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.dialects import pd_op
from pir.dialects.pd_op.control.loops import count_up
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.shape.dynamic_shapes import (
    expand_to,
    size_of,
)
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    convert,
    floating,
)
from pir.dialects.pd_op.support.shape_rules import (
    static_size,
)
from pir.frontend.array_api import linalg

__all__ = [
    "polyadd", "polyder", "polyfit", "polyint", "polymul", "polysub", "polyval", "roots", "vander",
]  # fmt: skip

_MAX_UNROLLED = 32  # coefficients


def _horner(p: Tensor, x: Tensor) -> Tensor:
    total = pd_op.zeros_like(x * pd_op.sum(p[:0], 0, dtype=p.dtype))
    if not 0 <= p.shape[0] <= _MAX_UNROLLED:
        return count_up(size_of(p, 0), lambda k, total: [total * x + p[k]], [total])[0]
    return reduce(lambda total, term: total * x + term, p, total)


def polyval(p: Tensor, x: Tensor, /) -> Tensor:
    return _horner(as_tensor(p), as_strong(x))


def from_lowest_power(x: Tensor, c: Tensor, /, tensor: bool = True) -> Tensor:
    """The `polyval` of `numpy.polynomial`."""
    c, x = np.atleast_1d(floating(as_tensor(c))), as_operand(x)
    return _horner(c[::-1][(..., *[None] * (np.ndim(x) if tensor else 0))], x)


def vander(x: Tensor, N: int | None = None, increasing: bool = False) -> Tensor:
    x = as_tensor(x)
    x, count = convert(x, np.promote_types(x.dtype, int)), size_of(x, 0) if N is None else N
    powers = pd_op.cumprod(pd_op.where(pd_op.arange(count) > 0, x[:, None], 1), 1)
    return powers if increasing else powers[:, ::-1]


def polyfit(
    x: Tensor,
    y: Tensor,
    deg: int,
    rcond: Tensor = None,
    full: bool = False,
    w: Tensor = None,
    cov: bool | str = False,
) -> Any:
    x, y = floating(as_tensor(x)), floating(as_tensor(y))
    powers = vander(x, operator.index(deg) + 1)
    if w is not None:
        powers, y = (powers.T * w).T, (y.T * w).T
    scale = np.linalg.norm(powers, axis=0)  # which conditions the problem
    rcond = static_size(x, 0) * np.finfo(x.dtype).eps if rcond is None else rcond
    scaled, *diagnostics = linalg.lstsq(powers / scale, y, rcond)
    found = (scaled.T / scale).T
    if full:
        return found, *diagnostics, rcond
    if not cov:
        return found
    if (freedom := len(powers) - len(found)) <= 0 and cov != "unscaled":
        raise Error("a covariance needs more points than coefficients")
    variance = 1 if cov == "unscaled" else pd_op.sum(abs(powers @ found - y) ** 2, 0) / freedom
    inverse = linalg.pinv(powers / scale, rcond) / scale[:, None]
    return found, (inverse @ inverse.T)[(..., *[None] * (y.ndim - 1))] * variance


def roots(p: Tensor) -> Tensor:
    """The eigenvalues of the companion matrix."""
    require((p := floating(as_tensor(p)))[0] != 0, "the leading coefficient cannot be zero")
    shift = np.eye(static_size(p, 0) - 1, k=-1, dtype=p.dtype)
    return linalg.eigvals(pd_op.concat([-p[None, 1:] / p[0], shift[1:]])[: len(shift)])


def polymul(a1: Tensor, a2: Tensor, /) -> Tensor:
    return np.convolve(a1, a2)


def polyder(p: Tensor, m: int = 1) -> Tensor:
    for _ in range(m):
        p = (p := as_tensor(p))[:-1] * pd_op.arange(size_of(p, 0) - 1, 0, -1)
    return p


def polyint(p: Tensor, m: int = 1, k: Tensor = None) -> Tensor:
    constants = expand_to(0.0 if k is None else k, [m])
    for constant in constants:
        p = np.append((p := as_tensor(p)) / pd_op.arange(size_of(p, 0), 0, -1), constant)
    return p


def _aligned(*polynomials: Tensor) -> list[Tensor]:
    vectors = [np.atleast_1d(as_strong(x)) for x in polynomials]
    size = max(static_size(x, 0) for x in vectors)
    return [pd_op.pad(x, (size - len(x), 0)) for x in vectors]


def polyadd(a1: Tensor, a2: Tensor, /) -> Tensor:
    return pd_op.add(*_aligned(a1, a2))


def polysub(a1: Tensor, a2: Tensor, /) -> Tensor:
    return pd_op.subtract(*_aligned(a1, a2))
