"""Tensors that count."""

from __future__ import annotations

import math
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, DYNAMIC, FLOAT64, INT64, Array, Shape, TensorType, as_dtype
from pir.dialects.pd_op.elementwise.logic import check_count, isfinite, isinf, where
from pir.dialects.pd_op.elementwise.rounding import ceil
from pir.dialects.pd_op.reduction.reductions import numel
from pir.dialects.pd_op.shape.creation import full, positions
from pir.dialects.pd_op.shape.layout import unsqueeze
from pir.dialects.pd_op.support.constant_analysis import constant_of, distance
from pir.dialects.pd_op.support.promotion import as_operand, common_dtype, convert, is_complex

_ENDLESS = "this range never ends: it needs finite bounds, and a step other than 0"


class Iota(OpDef):
    """0, 1, ... up to `count - 1`, as int64. Its size is static if `count` is a constant."""

    traits = {Trait.CHEAP, Trait.FUSABLE, Trait.SPECIALISES}

    def __call__(self, count: Tensor) -> Tensor:
        if (known := constant_of(count)) is None:
            return self.build(count)
        return positions(full(max(known, 0), False, BOOL))

    def infer(self, count: TensorType) -> TensorType:
        if count.ndim or count.dtype.kind not in "iu":
            raise Error("the count must be one integer")
        return TensorType((DYNAMIC,), INT64)

    def kernel(self, xp: Namespace, count: Array) -> Tensor:
        return xp.arange(int(count), dtype=INT64)

    def native_shape(self, g: Emitter, count: NativeTensor) -> Shape:
        return (g.sizes.new(count.load(())),)

    def native(self, g: Emitter, result: TensorType, count: NativeTensor) -> NativeTensor:
        return g.positions(result)


@array_function
def arange(start: Tensor, stop: Tensor = None, step: Tensor = 1, *, dtype: Any = None) -> Tensor:
    """From `start` up to but not including `stop`; given one bound, from 0 up to that.

    It is int64 or float64 by default. With traced bounds the size is dynamic, unless they are a
    constant apart.
    """
    bounds = [as_operand(x) for x in ((0, start, step) if stop is None else (start, stop, step))]
    if any(getattr(x, "ndim", 0) or is_complex(x) for x in bounds):
        raise Error("the bounds and the step of a range must have rank 0, and be real")
    wide = FLOAT64 if common_dtype(*bounds).kind == "f" else INT64
    first, last, stride = map(constant_of, bounds)
    span = distance(*bounds[:2]) if None in (first, last) else last - first
    if stride == 0 or not math.isfinite((span or 0) / (stride or 1)):
        raise Error(_ENDLESS)
    start, stop, step = (convert(x, wide) for x in bounds)
    if span is not None and stride is not None:
        count = math.ceil(span / stride) if wide == FLOAT64 else -(-span // stride)
        count = count or int(span * stride > 0)  # the quotient may underflow to zero
    elif wide == FLOAT64:
        count = ceil((stop - start) / step)
        count = check_count(count, isfinite(count), problem=_ENDLESS)
        count = where((count == 0) & ((stop - start) * step > 0), 1, count)
    elif stride == 1:
        count = stop if first == 0 else stop - start
    else:
        count = -((start - stop) // step)
        count = count if stride else check_count(count, step != 0, problem=_ENDLESS)
    values = convert(iota(count), wide)
    if wide == FLOAT64 and (stride is None or math.isinf(stride)):
        step = where(isinf(step), 0, step)  # it is never taken, and 0 * inf is NaN
    values = values if stride == 1 else values * step
    values = values if first == 0 else values + start
    return values if dtype is None else convert(values, as_dtype(dtype))


def coordinates(x: Tensor, axis: int) -> Tensor:
    """Each element's position along `axis`, in a shape that broadcasts against `x`."""
    x = as_tensor(x)
    others = [k for k in range(x.ndim) if k != axis % x.ndim]
    counted = iota(numel(x, axis))
    return unsqueeze(counted, others) if others else counted


iota = Iota("pd_op.iota")
