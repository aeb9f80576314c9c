"""`pir.random`: the same seed and counter always give the same numbers."""

from __future__ import annotations

import functools
from typing import Any

from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.definition import OpDef
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import publish
from pir.core.ir.types import FLOAT64
from pir.dialects import pd_op
from pir.dialects.pd_op.support.promotion import as_operand, convert

__all__ = ["normal", "uniform"]


@array_function
def uniform(
    seed: Tensor,
    shape: Any = (),
    dtype: Any = None,
    *,
    counter: Any = 0,
    low: Tensor = 0,
    high: Tensor = 1,
) -> Tensor:
    """Numbers from `low` up to but not including `high`, by default float64.

    `counter` is an integer or a tuple of them, and each value of it gives unrelated numbers.
    """
    unit = _draw(pd_op.uniform, seed, counter, shape, dtype)
    if _is_number(low, 0) and _is_number(high, 1):
        return unit
    low, high = _parameters(unit, low=low, high=high)
    scaled = pd_op.lerp(low, high, unit)
    return pd_op.where((scaled == high) & (low != high), low, scaled)  # it may round up


@array_function
def normal(
    seed: Tensor,
    shape: Any = (),
    dtype: Any = None,
    *,
    counter: Any = 0,
    mean: Tensor = 0,
    std: Tensor = 1,
) -> Tensor:
    """Normally distributed numbers, by default float64. `counter` is as for `uniform`."""
    standard = _draw(pd_op.gaussian, seed, counter, shape, dtype)
    if _is_number(mean, 0) and _is_number(std, 1):
        return standard
    mean, std = _parameters(standard, mean=mean, std=std)
    return pd_op.add(mean, pd_op.multiply(std, standard))


def _draw(distribution: OpDef, seed: Tensor, counter: Any, shape: Any, dtype: Any) -> Tensor:
    *outer, last = counter if isinstance(counter, tuple) and counter else (counter,)
    key = functools.reduce(pd_op.threefry, outer, seed)
    return distribution(key, last, shape, FLOAT64 if dtype is None else dtype)


def _is_number(x: Tensor, number: int) -> bool:
    return isinstance(x, int | float) and x == number


def _parameters(drawn: Tensor, **given: Tensor) -> list[Tensor]:
    """In the dtype of `drawn`. They must not broadcast it, which would repeat its numbers."""
    parameters = [convert(as_operand(x), drawn.dtype) for x in given.values()]
    for name, x in zip(given, parameters):
        sizes = zip(x.shape[::-1], drawn.shape[::-1])
        if x.ndim > drawn.ndim or any(own not in (1, size) for own, size in sizes):
            raise Error(
                f"`{name}` has shape {x.shape}, which does not broadcast to {drawn.shape}",
                hint="give `shape` the shape of the whole result",
            )
    return parameters


publish(globals())
