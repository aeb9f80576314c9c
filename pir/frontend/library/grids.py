"""Evenly spaced numbers, and the objects that make them from subscripts."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    BOOL,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.support.promotion import (
    promote,
)
from pir.frontend.array_api import creation

__all__ = [
    "c_", "geomspace", "linspace", "logspace", "mgrid", "ogrid", "r_",
]  # fmt: skip


def linspace(
    start: Tensor,
    stop: Tensor,
    /,
    num: int = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
    axis: int = 0,
) -> Any:
    values = np.moveaxis(
        creation.linspace(start, stop, num, dtype=dtype, endpoint=endpoint), 0, axis
    )
    intervals = num - endpoint if num > endpoint else np.nan
    return (values, pd_op.subtract(stop, start) / intervals) if retstep else values


def logspace(
    start: Tensor,
    stop: Tensor,
    /,
    num: int = 50,
    endpoint: bool = True,
    base: Tensor = 10.0,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    start = start + pd_op.zeros_like(base, BOOL) if np.ndim(base) else start
    powers = pd_op.pow(base, creation.linspace(start, stop, num, endpoint=endpoint))
    return creation.asarray(np.moveaxis(powers, 0, axis), dtype)


def geomspace(
    start: Tensor,
    stop: Tensor,
    /,
    num: int = 50,
    endpoint: bool = True,
    dtype: Any = None,
    axis: int = 0,
) -> Tensor:
    start, stop, _ = promote(start, stop, np.float64(0))
    require((start != 0) & (stop != 0), "a geometric sequence cannot include zero")
    sign = np.sign(start)  # by way of base 10, so that powers of ten are exact
    values = sign * logspace(np.log10(start / sign), np.log10(stop / sign), num, endpoint)
    values = values.at[0].set(start) if num else values
    values = values.at[-1].set(stop) if endpoint and num > 1 else values
    return creation.asarray(np.moveaxis(values, 0, axis), dtype)


def _spaced(part: slice) -> Tensor:
    """An imaginary step is a count, and then `stop` is included."""
    start, step = 0 if part.start is None else part.start, 1 if part.step is None else part.step
    if np.iscomplexobj(step):
        return creation.linspace(start, part.stop, int(abs(step)))
    return pd_op.arange(start, part.stop, step)


def ogrid(key: Any) -> Any:
    if not isinstance(key, tuple):
        return _spaced(key)
    return np.ix_(*promote(*map(_spaced, key)))


def mgrid(key: Any) -> Tensor:
    return pd_op.stack(np.broadcast_arrays(*ogrid(key))) if isinstance(key, tuple) else _spaced(key)


def _pieces(key: Any) -> list[Tensor]:
    parts = key if isinstance(key, tuple) else (key,)
    if isinstance(parts[0], str):
        raise Error("a string directive is not supported", hint="use np.concatenate")
    return promote(*(_spaced(x) if isinstance(x, slice) else x for x in parts))


def r_(key: Any) -> Tensor:
    return pd_op.concat(list(map(np.atleast_1d, _pieces(key))))


def c_(key: Any) -> Tensor:
    return pd_op.concat([x if x.ndim > 1 else x.reshape(-1, 1) for x in _pieces(key)], -1)
