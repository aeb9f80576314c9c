"""Moving elements along an axis."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeTensor
from pir.core.ir.traits import Trait
from pir.core.ir.types import Array, Shape, TensorType, as_ints
from pir.dialects.pd_op.indexing.take_and_tile import take
from pir.dialects.pd_op.reduction.reductions import numel
from pir.dialects.pd_op.shape.layout import reshape, reshape_as
from pir.dialects.pd_op.shape.ranges import arange
from pir.dialects.pd_op.support.batching import AlongAxis
from pir.dialects.pd_op.support.shape_rules import broadcast_shapes, normalise_axis, require_axes


class Roll(AlongAxis):
    """`x` moved `shift` places along `axis`. What leaves at one end comes in at the other."""

    traits = {Trait.CHEAP, Trait.FUSABLE, Trait.LINEAR, Trait.MOVES_ELEMENTS}

    def __call__(self, x: Tensor, shift: Any, axis: Any = None) -> Tensor:
        """Several axes make an op each, and a shift that is a value makes an `index`."""
        x = as_tensor(x)
        if axis is None:
            return reshape_as(self(reshape(x, -1), shift, 0), x)
        shifts, axes = list(shift) if np.iterable(shift) else [shift], as_ints(axis, "axes")
        (count,) = broadcast_shapes((len(shifts),), (len(axes),))
        for k in range(count):
            step, line = shifts[k % len(shifts)], normalise_axis(axes[k % len(axes)], x.ndim)
            if isinstance(step, Value):
                size = numel(x, line)
                x = take(x, (arange(size) - step % size) % size, line)
            else:
                x = self.build(x, shift=as_ints([step], "shifts")[0], axis=line)
        return x

    def infer(self, x: TensorType, *, shift: int, axis: int) -> TensorType:
        require_axes((axis,), x.ndim)
        as_ints([shift], "shifts")
        return x

    def kernel(self, xp: Namespace, x: Array, *, shift: int, axis: int) -> Tensor:
        return xp.roll(x, shift, axis)

    def native_shape(self, g: Emitter, x: NativeTensor, **attrs: Any) -> Shape:
        return x.shape

    def native(
        self, g: Emitter, result: TensorType, x: NativeTensor, *, shift: int, axis: int
    ) -> Any:
        return g.rolled(x, shift, axis)

    def vjp(self, grad: Value, *, shift: int, axis: int) -> Tensor:
        return self(grad, -shift, axis)


roll = Roll("pd_op.roll")
