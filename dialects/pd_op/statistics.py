"""The spread of values along axes."""

from __future__ import annotations

from typing import Any

from pir.core.expansion import Composite
from pir.core.operands import as_tensor
from pir.core.value import Tensor
from pir.dialects.pd_op.arithmetic import absorbing_multiply, maximum
from pir.dialects.pd_op.layout import Axes
from pir.dialects.pd_op.promotion import convert, floating, widened
from pir.dialects.pd_op.reduction import mean, numel, restore_axes, sum
from pir.dialects.pd_op.shapes import normalise_axes
from pir.dialects.pd_op.transcendental import sqrt


def centred(x: Tensor, axis: Axes) -> Tensor:
    return x - mean(x, axis, keepdims=True)


def _degrees_of_freedom(x: Tensor, axis: Axes, correction: float) -> Tensor:
    return maximum(convert(numel(x, axis), x.dtype) - correction, 0)


def _variance(x: Tensor, axis: Axes, keepdims: bool, correction: float) -> Tensor:
    deviations = centred(x, axis)
    return sum(deviations * deviations, axis, keepdims) / _degrees_of_freedom(x, axis, correction)


class Spread(Composite):
    def __call__(
        self, x: Tensor, axis: Any = None, *, correction: float = 0, keepdims: bool = False
    ) -> Tensor:
        x = floating(as_tensor(x))
        axes = sorted(normalise_axes(axis, x.ndim))
        return self.build(x, axis=axes, keepdims=bool(keepdims), correction=float(correction))


class Var(Spread):
    """The variance over `axis`: squared deviations, divided by their number less `correction`."""

    def expand(self, x: Tensor, *, axis: Axes, keepdims: bool, correction: float) -> Tensor:
        return convert(_variance(widened(x), axis, keepdims, correction), x.dtype)

    def vjp(self, grad: Tensor, x: Tensor, *, axis: Axes, keepdims: bool, correction: float) -> Any:
        wide = widened(x)
        slope = centred(wide, axis) * (2 / _degrees_of_freedom(wide, axis, correction))
        return convert(absorbing_multiply(restore_axes(grad, axis, keepdims), slope), x.dtype)


class Std(Spread):
    """The standard deviation over `axis`. Where it is zero, so is its gradient."""

    def expand(self, x: Tensor, *, axis: Axes, keepdims: bool, correction: float) -> Tensor:
        return convert(sqrt(_variance(widened(x), axis, keepdims, correction)), x.dtype)


var = Var("pd_op.var")
std = Std("pd_op.std")
