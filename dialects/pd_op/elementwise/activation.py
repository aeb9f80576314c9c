"""The nonlinearities of neural networks. At a corner, each has the slope that PyTorch gives it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from pir.core.building.value import Value
from pir.core.definition import Namespace, Operand
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType
from pir.dialects.pd_op.elementwise.base import Elementwise, FloatFormula
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.elementwise.transcendental import (
    erfc,
    exp,
    saturated,
    sigmoid,
    sigmoid_slope,
)
from pir.dialects.pd_op.shape.creation import full

_GELU_LINEAR = 2 * math.sqrt(2 / math.pi)
_GELU_CUBIC = 0.044715 * _GELU_LINEAR


class Relu(Elementwise):
    """`maximum(x, 0)`."""

    typed_like = np.square
    traits = {Trait.CHEAP, Trait.SELECTS}

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.maximum(x, 0)

    def partials(self, out: Value) -> Any:
        return out > 0


class Relu6(Relu):
    """`clip(x, 0, 6)`."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return m.clip(x, 0, 6)

    def partials(self, out: Value) -> Any:
        return (out > 0) & (out < 6)


class LeakyRelu(FloatFormula):
    """`x` where it is positive, and `negative_slope * x` elsewhere."""

    traits = {Trait.CHEAP}

    def scalar(self, m: Namespace, x: Operand, *, negative_slope: float = 0.01) -> Operand:
        return m.where(x > 0, x, negative_slope * x)

    def partials(self, x: Value, *, negative_slope: float) -> Any:
        return where(x > 0, 1, full((), negative_slope, x.dtype))


class Elu(FloatFormula):
    """`x` where it is positive, and `alpha * expm1(x)` elsewhere."""

    def scalar(self, m: Namespace, x: Operand, *, alpha: float = 1.0) -> Operand:
        return m.where(x > 0, x, alpha * m.expm1(x))

    def partials(self, x: Value, *, alpha: float) -> Any:
        return where(x > 0, 1, alpha * exp(x))


class Softplus(FloatFormula):
    """`log1p(exp(beta * x)) / beta`, but just `x` where `beta * x` is above `threshold`."""

    def infer(self, *operands: TensorType, **attrs: Any) -> TensorType:
        result = super().infer(*operands, **attrs)
        if not attrs["beta"] > 0:
            raise Error(f"`beta` must be positive, not {attrs['beta']}")
        return result

    def scalar(
        self, m: Namespace, x: Operand, *, beta: float = 1.0, threshold: float = math.inf
    ) -> Operand:
        soft = m.maximum(x, 0) + m.log1p(m.exp(-beta * m.abs(x))) / beta
        return soft if threshold == math.inf else m.where(beta * x > threshold, x, soft)

    def partials(self, x: Value, *, beta: float, threshold: float) -> Any:
        slope = sigmoid(beta * x)
        return slope if threshold == math.inf else where(beta * x > threshold, 1, slope)


class HardSigmoid(FloatFormula):
    """`clip(slope * x + offset, 0, 1)`."""

    traits = {Trait.CHEAP, Trait.SELECTS}

    def scalar(
        self, m: Namespace, x: Operand, *, slope: float = 1 / 6, offset: float = 0.5
    ) -> Operand:
        return m.clip(slope * x + offset, 0, 1)

    def partials(self, x: Value, *, slope: float, offset: float) -> Any:
        low, high = sorted((-offset / slope, (1 - offset) / slope)) if slope else (0, 0)
        return where((x > low) & (x < high), full((), slope, x.dtype), 0)


def _gated(m: Namespace, x: Operand, gate: Operand) -> Operand:
    """`x * gate`, and zero at minus infinity. Every gate is zero well before -1000."""
    return m.maximum(x, -1000) * gate


class HardSwish(FloatFormula):
    """`x * hardsigmoid(x)`."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return _gated(m, x, m.clip(x + 3, 0, 6) * (1 / 6))

    def partials(self, x: Value) -> Any:
        return where(x <= -3, 0, where(x >= 3, 1, x / 3 + 0.5))


class Silu(FloatFormula):
    """`x * sigmoid(x)`."""

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return _gated(m, x, m.expit(x))

    def partials(self, x: Value) -> Any:
        x = saturated(x)
        return sigmoid(x) + x * sigmoid_slope(x)


class Gelu(FloatFormula):
    """`x` times the normal distribution function of `x`, or its `approximate` form with tanh."""

    def scalar(self, m: Namespace, x: Operand, *, approximate: bool = False) -> Operand:
        # Neither 1 + erf nor 1 + tanh, which would cancel for negative `x`.
        if approximate:
            return _gated(m, x, m.expit(x * (_GELU_LINEAR + _GELU_CUBIC * (x * x))))
        return _gated(m, x, 0.5 * m.erfc(x * -math.sqrt(0.5)))

    def partials(self, x: Value, *, approximate: bool) -> Any:
        x = saturated(x)
        square = x * x
        if approximate:
            logit = x * (_GELU_LINEAR + _GELU_CUBIC * square)
            steepness = x * (_GELU_LINEAR + 3 * _GELU_CUBIC * square)
            return sigmoid(logit) + steepness * sigmoid_slope(logit)
        density = exp(-0.5 * square) * (2 * math.pi) ** -0.5
        return 0.5 * erfc(x * -math.sqrt(0.5)) + x * density


relu = Relu("pd_op.relu")
relu6 = Relu6("pd_op.relu6")
leaky_relu = LeakyRelu("pd_op.leaky_relu")
elu = Elu("pd_op.elu")
softplus = Softplus("pd_op.softplus")
hardsigmoid = HardSigmoid("pd_op.hardsigmoid")
hardswish = HardSwish("pd_op.hardswish")
silu = Silu("pd_op.silu")
swish = Silu("pd_op.swish")
gelu = Gelu("pd_op.gelu")

#: These are functions of `pir` too.
__all__ = ["elu", "gelu", "leaky_relu", "relu", "silu", "softplus"]
