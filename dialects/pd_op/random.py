"""Random numbers that are pure functions of a seed, a counter and their position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, Operand
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, DType, Shape, as_dtype, as_ints
from pir.dialects.pd_op.control.loops import repeat
from pir.dialects.pd_op.elementwise.base import Elementwise
from pir.dialects.pd_op.elementwise.logic import bitwise_left_shift, bitwise_right_shift, where
from pir.dialects.pd_op.elementwise.transcendental import log, sqrt
from pir.dialects.pd_op.elementwise.trigonometry import cos
from pir.dialects.pd_op.shape.creation import full, positions
from pir.dialects.pd_op.special.gamma import gamma_slopes
from pir.dialects.pd_op.support.promotion import common_dtype, convert

_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA


def _words(x: Operand) -> tuple[Operand, Operand]:
    return (x >> 32).astype(INT32), x.astype(INT32)


class Threefry(Elementwise):
    """64 random bits for each `key` and `counter`: Threefry-2x32-20, of Salmon et al. (2011).

    The high half of an int64 is the cipher's first word.
    """

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        for x in operands:
            if (dtype := common_dtype(x)).kind not in "iu":
                raise Error(f"a seed or counter must be an integer, not {dtype}")
        return INT64, INT64, INT64

    def scalar(self, m: Namespace, key: Operand, counter: Operand) -> Operand:
        first, second = _words(key)
        keys = first, second, first ^ second ^ _KEY_PARITY
        x, y = (word + key for word, key in zip(_words(counter), keys))
        for group in range(1, 6):
            for places in _ROTATIONS[(group - 1) % 2]:
                x += y
                y = (y << places | (y >> 32 - places) & (2**places - 1)) ^ x
            x += keys[group % 3]
            y += keys[(group + 1) % 3] + group
        return x.astype(INT64) << 32 | y.astype(INT64) & 0xFFFFFFFF


def _fraction(bits: Tensor, dtype: DType) -> Tensor:
    """As many of the highest `bits` as `dtype` holds, as a number in [0, 1)."""
    places = np.finfo(dtype).nmant + 1
    whole = bitwise_right_shift(bits, 64 - places) & (2**places - 1)
    return convert(whole if dtype == FLOAT64 else convert(whole, INT32), dtype) * 2.0**-places


class Distribution(Composite):
    """Element `i` is made from `threefry(threefry(seed, counter), i)`."""

    def __call__(self, seed: Tensor, counter: Tensor, shape: Any, dtype: Any = "float32") -> Tensor:
        return self.build(seed, counter, shape=as_ints(shape, "sizes"), dtype=as_dtype(dtype))

    def expand(self, seed: Tensor, counter: Tensor, *, shape: Shape, dtype: DType) -> Tensor:
        if seed.ndim or counter.ndim:
            raise Error("a seed or counter must be a single integer")
        if dtype.kind != "f":
            raise Error(f"it draws floats, not {dtype}")
        return self.draw(threefry(seed, counter), positions(full(shape, 0, BOOL)), dtype)

    def draw(self, key: Tensor, index: Tensor, dtype: DType) -> Tensor:
        raise NotImplementedError


class Uniform(Distribution):
    """Uniform numbers in [0, 1)."""

    def draw(self, key: Tensor, index: Tensor, dtype: DType) -> Tensor:
        return _fraction(threefry(key, index), dtype)


class Gaussian(Distribution):
    """Normal numbers of mean 0 and variance 1, by the Box-Muller transform."""

    def draw(self, key: Tensor, index: Tensor, dtype: DType) -> Tensor:
        bits, working = threefry(key, index), np.promote_types(dtype, FLOAT32)
        more_bits = threefry(key, ~index) if dtype == FLOAT64 else bitwise_left_shift(bits, 32)
        radius = sqrt(-2 * log(1 - _fraction(bits, working)))
        return convert(radius * cos(2 * math.pi * _fraction(more_bits, working)), dtype)


class StandardGamma(Composite):
    """A draw from the gamma distribution for each `concentration`, by Marsaglia and Tsang's method.

    Its gradient is that of the quantile at which the draw lies.
    """

    def expand(self, seed: Tensor, counter: Tensor, concentration: Tensor) -> Tensor:
        if seed.ndim or counter.ndim or concentration.dtype != FLOAT64:
            raise Error("it takes two single integers, and float64 concentrations")
        key, index = threefry(seed, counter), positions(concentration)
        is_small = concentration < 1  # those draw with one more, and are scaled down
        d = concentration + is_small - 1 / 3

        def attempt(number: Tensor, found: Tensor) -> list[Tensor]:
            x = gaussian.draw(threefry(key, number), index, FLOAT64)
            u = uniform.draw(threefry(key, number + 1), index, FLOAT64)
            v = (1 + x / sqrt(9 * d)) ** 3
            is_accepted = (v > 0) & (log(u) < x * x / 2 + d * (1 - v + log(v)))
            return [number + 2, where((found < 0) & is_accepted, d * v, found)]

        is_ordinary = (concentration >= 0) & (concentration < math.inf)
        start = where(is_ordinary, -1.0, where(concentration > 0, math.inf, math.nan))
        _, found = repeat(lambda _, found: (found < 0).any(), attempt, [0, start])
        share = uniform.draw(key, index, FLOAT64) ** (1 / concentration)
        return where(is_small, found * share, found)

    def vjp(self, grad: Value, concentration: Value, out: Value) -> Any:
        by_shape, density = gamma_slopes(concentration, out)
        return None, None, where(out == 0, 0, -grad * by_shape / density)


threefry = Threefry("pd_op.threefry")
uniform = Uniform("pd_op.uniform")
gaussian = Gaussian("pd_op.gaussian")
standard_gamma = StandardGamma("pd_op.standard_gamma")
