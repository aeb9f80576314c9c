"""The size and the spread of values along axes."""

from __future__ import annotations

import math
from functools import partial
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC
from pir.dialects.pd_op.elementwise.arithmetic import absorbing_multiply, add, maximum
from pir.dialects.pd_op.elementwise.base import Elementwise
from pir.dialects.pd_op.elementwise.complex_numbers import imag, real
from pir.dialects.pd_op.elementwise.conversion import stop_gradient
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.elementwise.piecewise import sign
from pir.dialects.pd_op.elementwise.transcendental import hypot, pow, sqrt
from pir.dialects.pd_op.reduction.reductions import (
    OverAxesInFloats,
    max,
    mean,
    numel,
    peak,
    restore_axes,
    sum,
)
from pir.dialects.pd_op.shape.layout import Axes
from pir.dialects.pd_op.support.promotion import convert, floating, widened
from pir.dialects.pd_op.support.shape_rules import normalise_axes


def centred(x: Tensor, axis: Axes) -> Tensor:
    return x - mean(x, axis, keepdims=True)


def constant_peak(x: Tensor, axis: Axes) -> Tensor:
    """The maximum along `axis` with no gradient, for a formula in which it cancels out."""
    may_be_empty = any(x.shape[k] in (0, DYNAMIC) for k in axis)
    return stop_gradient((peak if may_be_empty else max)(x, axis, keepdims=True))


def _norm(x: Tensor, axis: Axes, keepdims: bool, order: float) -> Tensor:
    if order == 2:
        return sqrt(sum(x * x, axis, keepdims))
    return pow(sum(pow(abs(x), order), axis, keepdims), 1 / order)


def _norm_slope(x: Tensor, axis: Axes, order: float) -> Tensor:
    """The gradient of a norm, which is zero at zero.

    Scaling `x` does not change it. So the dominant element is scaled to 1, and no power
    can overflow or vanish.
    """
    heaviest = constant_peak(abs(x), axis) if order > 0 else -constant_peak(-abs(x), axis)
    heaviest = where(heaviest == 0, 1, heaviest)
    length = _norm(scaled := x / heaviest, axis, True, order)
    if order == 2:
        return absorbing_multiply(scaled, 1 / length)
    if abs(power := order - 1) < 1:  # the ratio may underflow where its power would not
        weight = pow(abs(x), power) / pow(heaviest, power)
    else:
        weight = pow(abs(scaled), power)
    return absorbing_multiply(sign(x), absorbing_multiply(weight, pow(length, -power)))


class Statistic(OverAxesInFloats):
    """A reduction with one more attribute, which its `expand` checks."""

    infer = Composite.infer

    def over(self, x: Tensor, axis: Any, keepdims: bool, **attrs: float) -> Tensor:
        x = floating(as_tensor(x))
        axes = sorted(normalise_axes(axis, x.ndim))
        return self.build(x, axis=axes, keepdims=bool(keepdims), **attrs)


class PNorm(Statistic):
    """`sum(abs(x) ** order) ** (1 / order)` over `axis`. At zero, its gradient is zero."""

    def __call__(  # type: ignore[override]
        self, x: Tensor, axis: Any = None, keepdims: bool = False, *, order: float = 2
    ) -> Tensor:
        return self.over(x, axis, keepdims, order=float(order))

    def expand(self, x: Tensor, *, axis: Axes, keepdims: bool, order: float) -> Tensor:
        if not 0 < abs(order) < math.inf:
            raise Error(f"`order` must be finite and not 0, not {order}", hint="see vector_norm")
        return convert(_norm(widened(x), axis, keepdims, order), x.dtype)

    def vjp(self, grad: Value, x: Value, *, axis: Axes, keepdims: bool, order: float) -> Tensor:
        slope = _norm_slope(widened(x), axis, order)
        return convert(restore_axes(grad, axis, keepdims) * slope, x.dtype)


def _degrees_of_freedom(x: Tensor, axis: Axes, correction: float) -> Tensor:
    return maximum(convert(numel(x, axis), x.dtype) - correction, 0)


def _variance(x: Tensor, axis: Axes, keepdims: bool, correction: float) -> Tensor:
    deviations = centred(x, axis)
    return sum(deviations * deviations, axis, keepdims) / _degrees_of_freedom(x, axis, correction)


class Spread(Statistic):
    #: Joins the results for the real and the imaginary parts.
    of_parts: Elementwise

    def __call__(  # type: ignore[override]
        self, x: Tensor, axis: Any = None, *, correction: float = 0, keepdims: bool = False
    ) -> Tensor:
        spread = partial(self.over, axis=axis, keepdims=keepdims, correction=float(correction))
        if (x := as_tensor(x)).dtype.kind != "c":
            return spread(x)
        return self.of_parts(spread(real(x)), spread(imag(x)))


class Var(Spread):
    """The variance over `axis`: squared deviations, divided by their number less `correction`."""

    of_parts = add

    def expand(self, x: Tensor, *, axis: Axes, keepdims: bool, correction: float) -> Tensor:
        return convert(_variance(widened(x), axis, keepdims, correction), x.dtype)

    def vjp(self, grad: Value, x: Value, *, axis: Axes, keepdims: bool, correction: float) -> Any:
        wide = widened(x)
        slope = centred(wide, axis) * (2 / _degrees_of_freedom(wide, axis, correction))
        return convert(restore_axes(grad, axis, keepdims) * slope, x.dtype)


class Std(Spread):
    """The standard deviation over `axis`. Where it is zero, so is its gradient."""

    of_parts = hypot

    def expand(self, x: Tensor, *, axis: Axes, keepdims: bool, correction: float) -> Tensor:
        return convert(sqrt(_variance(widened(x), axis, keepdims, correction)), x.dtype)

    def vjp(self, grad: Value, x: Value, *, axis: Axes, keepdims: bool, correction: float) -> Any:
        wide = widened(x)
        slope = centred(_norm_slope(centred(wide, axis), axis, 2), axis)
        share = grad / sqrt(_degrees_of_freedom(wide, axis, correction))
        return convert(restore_axes(share, axis, keepdims) * slope, x.dtype)


p_norm = PNorm("pd_op.p_norm")
var = Var("pd_op.var")
std = Std("pd_op.std")
