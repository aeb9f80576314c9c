"""Borders around a tensor."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef, Rule
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, Array, Shape, TensorType
from pir.dialects.pd_op.elementwise.arithmetic import maximum, minimum
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.elementwise.rounding import remainder
from pir.dialects.pd_op.indexing.read_write import index, index_put
from pir.dialects.pd_op.indexing.take_and_tile import take
from pir.dialects.pd_op.reduction.reductions import numel, sum
from pir.dialects.pd_op.shape.creation import ones_like
from pir.dialects.pd_op.shape.joining import concat
from pir.dialects.pd_op.shape.ranges import arange
from pir.dialects.pd_op.support.batching import Batched
from pir.dialects.pd_op.support.promotion import as_operand, convert
from pir.dialects.pd_op.support.shape_rules import require_one_dtype

Widths = tuple[tuple[int, int], ...]


def _edge(position: Tensor, size: Tensor) -> Tensor:
    return minimum(maximum(position, 0), size - 1)


def _reflect(position: Tensor, size: Tensor) -> Tensor:
    period = maximum(2 * size - 2, 1)
    return minimum(position % period, -position % period)


def _symmetric(position: Tensor, size: Tensor) -> Tensor:
    return minimum(remainder(position, 2 * size), remainder(-1 - position, 2 * size))


# For each mode, the element that a position outside an axis copies.
SOURCES: dict[str, Rule] = {
    "edge": _edge,
    "reflect": _reflect,
    "symmetric": _symmetric,
    "wrap": remainder,
}


def _as_widths(pad_width: Any, ndim: int) -> Widths:
    try:
        widths = np.broadcast_to(pad_width, (ndim, 2))
        if widths.dtype.kind in "iu" and (widths >= 0).all():
            return tuple(map(tuple, widths.tolist()))
    except ValueError:
        pass
    raise Error(
        f"{pad_width!r} are not the widths of a border for rank {ndim}",
        hint="give a width from 0 up, a pair (before, after), or such a pair for each axis",
    )


def _interior(widths: Widths) -> tuple[slice, ...]:
    return tuple(slice(before, -after or None) for before, after in widths)


def _padded(shape: Shape, widths: Widths) -> Shape:
    return tuple(
        n if n == DYNAMIC else before + n + after for n, (before, after) in zip(shape, widths)
    )


class Pad(OpDef):
    """`x` with a border, as by `numpy.pad`: "constant", "edge", "reflect", "symmetric" or "wrap".

    The op itself fills the border with a value; the other modes build `index` and `concat`.
    """

    traits = {Trait.LINEAR, Trait.MOVES_ELEMENTS}

    def __call__(
        self, x: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: Tensor = 0
    ) -> Tensor:
        x = as_tensor(x)
        widths = _as_widths(pad_width, x.ndim)
        if mode == "constant":
            return self.build(x, convert(as_operand(constant_values), x.dtype), widths=widths)
        if mode not in SOURCES:
            raise Error(f"there is no mode {mode!r}", hint=f"use constant, {', '.join(SOURCES)}")
        for axis, (before, after) in enumerate(widths):
            if before or after:
                size = numel(x, axis)
                outside = arange(-before, 0), size + arange(after)
                left, right = (take(x, SOURCES[mode](side, size), axis) for side in outside)
                x = concat([left, x, right], axis)
        return x

    def infer(self, x: TensorType, value: TensorType, *, widths: Widths) -> TensorType:
        require_one_dtype(x, value)
        if value.ndim or _as_widths(widths or 0, x.ndim) != widths:
            raise Error("it takes one value, and a pair of widths for each axis")
        return x.with_shape(_padded(x.shape, widths))

    def kernel(self, xp: Namespace, x: Array, value: Array, *, widths: Widths) -> Tensor:
        out = xp.empty(_padded(x.shape, widths), x.dtype)
        for axis, (before, after) in enumerate(widths):
            lines = out.swapaxes(0, axis)
            lines[:before] = lines[len(lines) - after :] = value
        out[_interior(widths)] = x
        return out

    def native_shape(
        self, g: Emitter, x: NativeTensor, value: NativeTensor, *, widths: Widths
    ) -> Shape:
        return _padded(x.shape, widths)

    def native(
        self,
        g: Emitter,
        result: TensorType,
        x: NativeTensor,
        value: NativeTensor,
        *,
        widths: Widths,
    ) -> NativeTensor:
        inside = out = g.output()
        for axis, (before, after) in enumerate(widths):
            size = result.shape[axis]
            for border in (inside.window(axis, 0, before), inside.window(axis, size - after, size)):
                g.copy(border, value.broadcast_to(border.shape))
            inside = inside.window(axis, before, size - after)
        g.copy(inside, x)
        return out

    def vjp(self, grad: Value, *, widths: Widths) -> Any:
        interior = _interior(widths)
        return index(grad, interior), sum(index_put(grad, interior, grad.dtype.type(0)))

    def vmap(self, x: Batched, value: Batched, *, widths: Widths) -> Tensor:
        widths = (0, 0), *widths
        if not value.varies:
            return self(x.value, widths, constant_values=value.value)
        is_inside = self(ones_like(stacked := x.stacked(), bool), widths)
        return where(is_inside, self(stacked, widths), value.aligned(x.ndim))


pad = Pad("pd_op.pad")
