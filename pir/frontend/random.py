"""`pir.random`: the same seed and counter always give the same numbers."""

from __future__ import annotations

import functools
import math
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.definition import OpDef
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.tracebacks import publish
from pir.core.ir.types import (
    BOOL,
    FLOAT64,
    INT64,
    UINT64,
    as_dtype,
    as_ints,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.logic import require
from pir.dialects.pd_op.indexing.take_and_tile import with_axis
from pir.dialects.pd_op.shape.dynamic_shapes import (
    size_of,
)
from pir.dialects.pd_op.support.promotion import (
    as_operand,
    common_dtype,
    convert,
    limits,
)
from pir.dialects.pd_op.support.shape_rules import (
    static_size,
)

__all__ = ["choice", "exponential", "gamma", "integers", "normal", "permutation", "uniform"]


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


@array_function
def exponential(
    seed: Tensor, shape: Any = (), dtype: Any = None, *, counter: Any = 0, scale: Tensor = 1
) -> Tensor:
    """Exponentially distributed numbers with the mean `scale`, by default float64."""
    unit = _draw(pd_op.uniform, seed, counter, shape, dtype)
    return -pd_op.log1p(-unit) * _parameters(unit, scale=scale)[0]


@array_function
def gamma(
    seed: Tensor,
    shape: Any = (),
    dtype: Any = None,
    *,
    counter: Any = 0,
    concentration: Tensor,
    scale: Tensor = 1,
) -> Tensor:
    """Gamma-distributed numbers with the mean `concentration * scale`, by default float64."""
    like = pd_op.full(shape, 0, FLOAT64)
    concentration, scale = _parameters(like, concentration=concentration, scale=scale)
    require(~(concentration < 0), "the concentration cannot be negative")
    standard = pd_op.standard_gamma(*_key(seed, counter), pd_op.expand_as(concentration, like))
    return convert(standard * scale, as_dtype(dtype or FLOAT64))


def _bits(seed: Tensor, counter: Any, shape: Any) -> tuple[Tensor, Tensor]:
    """Two words of 64 random bits for each element."""
    key, index = pd_op.threefry(*_key(seed, counter)), pd_op.positions(pd_op.full(shape, 0, BOOL))
    if key.ndim:
        raise Error("a seed or counter must be a single integer")
    return convert(pd_op.threefry(key, index), UINT64), convert(pd_op.threefry(key, ~index), UINT64)


def _high_word(x: Tensor, y: Tensor) -> Tensor:
    """Of the 128 bits of `x * y`."""
    (x_high, x_low), (y_high, y_low) = ((z >> 32, z & 0xFFFFFFFF) for z in (x, y))
    middle = x_high * y_low + (x_low * y_low >> 32)
    return x_high * y_high + (middle >> 32) + (x_low * y_high + (middle & 0xFFFFFFFF) >> 32)


@array_function
def integers(
    seed: Tensor,
    shape: Any = (),
    dtype: Any = None,
    *,
    counter: Any = 0,
    low: Tensor = 0,
    high: Tensor,
) -> Tensor:
    """Integers from `low` up to but not including `high`, by default int64."""
    dtype, (first, second) = as_dtype(dtype or INT64), _bits(seed, counter, shape)
    if (
        dtype.kind not in "iu"
        or common_dtype(low := as_operand(low), as_operand(high)).kind in "fc"
    ):
        raise Error("the bounds and the dtype must be integers")
    lowest, highest = limits(dtype)
    require(
        (low < high) & (low >= lowest) & (high - 1 <= highest),
        f"the range must be in {dtype}, and not empty",
    )
    low, last = (
        convert(x, UINT64) for x in _parameters(convert(first, dtype), low=low, high=high - 1)
    )
    # The two words are a fraction of 128 bits, so each integer is as likely as any other.
    count = pd_op.add(pd_op.subtract(last, low), 1)
    rest = _high_word(second, count)
    drawn = _high_word(first, count) + (pd_op.multiply(first, count) > ~rest)
    return convert(pd_op.add(low, pd_op.where(count == 0, first, drawn)), dtype)


def _population(a: Tensor) -> Tensor:
    return a if (a := as_tensor(a)).ndim else pd_op.arange(a)


@array_function
def permutation(seed: Tensor, x: Tensor, *, counter: Any = 0, axis: int = 0) -> Tensor:
    """`x` in a random order along `axis`. An integer stands for `arange(x)`."""
    x, axis = with_axis(_population(x), axis)
    return pd_op.take(x, pd_op.argsort(_bits(seed, counter, static_size(x, axis))[0]), axis)


@array_function
def choice(
    seed: Tensor,
    a: Tensor,
    shape: Any = (),
    *,
    counter: Any = 0,
    replace: bool = True,
    p: Tensor = None,
) -> Tensor:
    """Random rows of `a`, each in proportion to its weight in `p`. An integer is `arange(a)`."""
    size, shape = size_of(a := _population(a), 0), as_ints(shape, "sizes")
    if replace and p is None:
        return pd_op.take(a, integers(seed, shape, counter=counter, high=size), 0)
    p = pd_op.full(static_size(a, 0), 1, FLOAT64) if p is None else pd_op.cast(p, FLOAT64)
    if p.ndim != 1:
        raise Error("`p` must be a vector")
    p, count = pd_op.check_sizes(p, a, 0, "`p` must have a weight for each row"), math.prod(shape)
    require((p >= 0) & (p < math.inf), "a weight is negative, or not finite")
    require(pd_op.sum(p > 0) >= (1 if replace else count), "there are too few rows to choose from")
    if replace:
        ends = pd_op.cumsum(p)
        places = uniform(seed, shape, counter=counter, high=ends[-1])
        return pd_op.take(a, pd_op.searchsorted(ends, places, "right"), 0)
    arrivals = pd_op.divide(exponential(seed, static_size(a, 0), counter=counter), p)
    return pd_op.take(a, pd_op.reshape(pd_op.argsort(arrivals)[:count], shape), 0)


def _key(seed: Tensor, counter: Any) -> tuple[Tensor, Tensor]:
    """A seed and a single counter."""
    *outer, last = counter if isinstance(counter, tuple) and counter else (counter,)
    return functools.reduce(pd_op.threefry, outer, seed), last


def _draw(distribution: OpDef, seed: Tensor, counter: Any, shape: Any, dtype: Any) -> Tensor:
    return distribution(*_key(seed, counter), shape, FLOAT64 if dtype is None else dtype)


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
