"""Softmax and its relatives, and layer normalisation. None overflows on the way to its result."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition.composite import Composite
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.arithmetic import add, multiply
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.reduction.reductions import OverAxesInFloats, mean, restore_axes, sum
from pir.dialects.pd_op.reduction.statistics import centred, constant_peak
from pir.dialects.pd_op.shape.layout import Axes, squeeze
from pir.dialects.pd_op.support.batching import AlongAxis
from pir.dialects.pd_op.support.promotion import convert, floating, widened
from pir.dialects.pd_op.support.shape_rules import normalise_axes


def _minus_max(x: Tensor, axis: Axes) -> Tensor:
    """`x` minus its maximum, so that `exp` cannot overflow."""
    wide = widened(x)
    return wide - constant_peak(wide, axis)


def _log_sum_exp(shifted: Tensor, axis: Axes) -> Tensor:
    return np.log(sum(np.exp(shifted), axis, keepdims=True))


class WithinLines(AlongAxis, Composite):
    """Each element of the result depends on all of its line along `axis`."""

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        return [live.any(op.attrs["axis"], keepdims=True)]

    def needs_mask(self, op: Op) -> bool:
        return True


class AlongLines(WithinLines):
    def __call__(self, x: Tensor, axis: Any = -1) -> Tensor:
        x = floating(as_tensor(x))
        return self.build(x, axis=sorted(normalise_axes(axis, x.ndim)))


class Softmax(AlongLines):
    """`exp(x)`, scaled to sum to one along `axis`. An element of -inf gets exactly zero."""

    def expand(self, x: Tensor, *, axis: Axes) -> Tensor:
        weights = np.exp(_minus_max(x, axis))
        return convert(weights * (1 / sum(weights, axis, keepdims=True)), x.dtype)

    def vjp(self, grad: Value, x: Value, out: Value, *, axis: Axes) -> Tensor:
        # The output at -inf is always zero, so a non-finite gradient there is dropped. Finite ones
        # are kept, or forward mode, which transposes this, would hide an infinite tangent.
        weighted = where((x == -math.inf) & ~np.isfinite(grad), 0, grad) * out
        return weighted - sum(weighted, axis, keepdims=True) * out


class LogSoftmax(AlongLines):
    """`log(softmax(x))`, accurate also where the softmax is too small to hold."""

    def expand(self, x: Tensor, *, axis: Axes) -> Tensor:
        shifted = _minus_max(x, axis)
        return convert(shifted - _log_sum_exp(shifted, axis), x.dtype)

    def vjp(self, grad: Value, out: Value, *, axis: Axes) -> Tensor:
        return grad - sum(grad, axis, keepdims=True) * np.exp(out)


class LogSumExp(OverAxesInFloats):
    """`log(sum(exp(x)))` over `axis`."""

    def expand(self, x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
        wide = widened(x)
        top = constant_peak(wide, axis)
        shift = where(abs(top) < math.inf, top, 0)
        total = convert(_log_sum_exp(wide - shift, axis) + shift, x.dtype)
        return total if keepdims else squeeze(total, axis)

    def vjp(self, grad: Value, x: Value, *, axis: Axes, keepdims: bool) -> Tensor:
        # A masked element has no share, even on a line that holds nothing else.
        shares = where(x == -math.inf, 0, softmax(x, axis))
        return restore_axes(grad, axis, keepdims) * shares


class LayerNorm(WithinLines):
    """`(x - mean) / sqrt(variance + epsilon)` over `axis`, then `* scale + bias` if given."""

    def __call__(
        self,
        x: Tensor,
        scale: Tensor = None,
        bias: Tensor = None,
        *,
        axis: Any = -1,
        epsilon: float = 1e-5,
    ) -> Tensor:
        x = floating(as_tensor(x))
        out = self.build(x, axis=sorted(normalise_axes(axis, x.ndim)), epsilon=float(epsilon))
        out = out if scale is None else multiply(out, scale)
        return out if bias is None else add(out, bias)

    def _normalised(self, x: Tensor, axis: Axes, epsilon: float) -> tuple[Tensor, Tensor]:
        """The result, and the factor that gave it.

        A line whose squares might overflow is first scaled down, exactly, by a power of two.
        """
        limits = np.finfo(x.dtype)
        is_huge = constant_peak(abs(x), axis) > 2.0 ** (limits.maxexp * 3 // 8)
        shrink = where(is_huge, x.dtype.type(2.0 ** -(limits.maxexp * 5 // 8)), 1)
        deviations = centred(x * shrink, axis)
        variance = mean(deviations * deviations, axis, keepdims=True)
        factor = 1 / np.sqrt(variance + where(is_huge, limits.tiny, epsilon))
        return deviations * factor, factor * shrink

    def expand(self, x: Tensor, *, axis: Axes, epsilon: float) -> Tensor:
        return convert(self._normalised(widened(x), axis, epsilon)[0], x.dtype)

    def vjp(self, grad: Value, x: Value, *, axis: Axes, epsilon: float) -> Tensor:
        (out, factor), grad = self._normalised(widened(x), axis, epsilon), widened(grad)
        along_out = out * mean(grad * out, axis, keepdims=True)
        return convert((centred(grad, axis) - along_out) * factor, x.dtype)


softmax = Softmax("pd_op.softmax")
log_softmax = LogSoftmax("pd_op.log_softmax")
logsumexp = LogSumExp("pd_op.logsumexp")
layer_norm = LayerNorm("pd_op.layer_norm")
