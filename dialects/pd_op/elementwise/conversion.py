"""The same values again: in another dtype, as a copy, or cut off from gradients."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, Operand
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DType, as_dtype
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise.base import Check, Elementwise


class Cast(Elementwise):
    """`x` converted to `dtype`, as by NumPy's `astype`."""

    traits = {Trait.CHEAP, Trait.COMPLEX}

    def __call__(self, x: Tensor, dtype: Any) -> Tensor:
        return self.build(x, dtype=as_dtype(dtype))

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return operands[0].dtype, attrs["dtype"]

    def scalar(self, m: Namespace, x: Operand, *, dtype: DType) -> Operand:
        return (x.real if x.dtype.kind == "c" and dtype.kind in "iuf" else x).astype(dtype)

    def vjp(self, grad: Value, x: Value, *, dtype: DType) -> Any:
        return self(grad, x.dtype)

    def needs_mask(self, op: Op) -> bool:
        return False


class Narrow(Check, Cast):
    """An integer converted to another integer dtype. One that does not fit is an error."""

    def scalar(self, m: Namespace, x: Operand, *, dtype: DType) -> Operand:
        def error() -> Error:
            hint = "widen the array's dtype"
            return Error(f"a Python integer does not fit in {dtype}", hint=hint)

        narrowed = x.astype(dtype)
        m.require((narrowed.astype(x.dtype) == x) & ((narrowed < 0) == (x < 0)), error)
        return narrowed


class Assign(Elementwise):
    """A copy of `x`."""

    traits = {Trait.CHEAP, Trait.COMPLEX, Trait.INLINE_GRADIENT}

    def scalar(self, m: Namespace, x: Operand) -> Operand:
        return x

    def partials(self) -> Any:
        return 1


class StopGradient(Assign):
    """`x`, with no gradient flowing back through it."""

    differentiable = False


cast = Cast("pd_op.cast")
narrow = Narrow("pd_op.narrow")
assign = Assign("pd_op.assign")
stop_gradient = StopGradient("pd_op.stop_gradient")
