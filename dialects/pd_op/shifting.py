"""Moving elements along an axis."""

from __future__ import annotations

from typing import Any

from pir.core.definition import Emitter, Namespace, OpDef, Operand, as_tensor
from pir.core.types import Array, TensorType, as_ints
from pir.core.value import Tensor
from pir.dialects.pd_op.shapes import normalise_axis, require_axes


class Roll(OpDef):
    """`x` moved `shift` places along `axis`. What leaves at one end comes in at the other."""

    keeps_nan = True
    is_cheap = is_fusable = True

    def __call__(self, x: Tensor, shift: Any, axis: Any) -> Tensor:
        x, (shift,) = as_tensor(x), as_ints(shift, "shifts")
        return self.build(x, shift=shift, axis=normalise_axis(axis, x.ndim))

    def infer(self, x: TensorType, *, shift: int, axis: int) -> TensorType:
        require_axes((axis,), x.ndim)
        as_ints([shift], "shifts")
        return x

    def kernel(self, xp: Namespace, x: Array, *, shift: int, axis: int) -> Tensor:
        return xp.roll(x, shift, axis)

    def native(self, g: Emitter, result: TensorType, x: Operand, *, shift: int, axis: int) -> Any:
        return g.rolled(x, shift, axis)

    def vjp(self, grad: Tensor, *, shift: int, axis: int) -> Tensor:
        return self(grad, -shift, axis)


roll = Roll("pd_op.roll")
