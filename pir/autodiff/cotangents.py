"""The gradients that have reached each value so far."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext
from typing import NamedTuple, cast

from xdsl.ir import SSAValue

from pir.autodiff.live_elements import Mask, constant_mask, union
from pir.core.building.builder import derived_from, state
from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.ir.types import TensorType, working_dtype
from pir.dialects import pd_op
from pir.dialects.pd_op.support.promotion import convert, widened


class Cotangent(NamedTuple):
    """A gradient, and the elements at which the program uses the value. The others are zero.

    In forward mode it is a tangent, and the elements that depend on an input.
    """

    grad: Value
    live: Mask = None


#: For a result that the loss ignores, of an op with `OPTIONAL_GRADIENTS`.
NO_COTANGENT = Cotangent(cast(Value, None))


def gradient_type(primal: TensorType) -> TensorType:
    """float32 for float16, in which a sum of ones stops growing at 2048."""
    return primal.with_dtype(working_dtype(primal.dtype))


class Cotangents:
    """Contributions wait until the total is asked for, so that each value gets one `add_n`."""

    def __init__(self, arrived: Iterable[tuple[SSAValue, Cotangent]] = ()) -> None:
        self._grads: dict[SSAValue, list[Value]] = {}
        self._masks: dict[SSAValue, list[Mask]] = {}
        for value, cotangent in arrived:
            self.add(value, *cotangent)

    def __contains__(self, value: SSAValue) -> bool:
        return value in self._grads

    def add(self, value: SSAValue, grad: Tensor, live: Mask = None) -> None:
        primal, grad = Value.of(value), widened(as_tensor(grad))
        if not gradient_type(primal.type).accepts(grad.type):  # its type has lost track of a size
            grad = pd_op.reshape_as(grad, primal)
        self._grads.setdefault(value, []).append(grad)
        self._masks.setdefault(value, []).append(live)

    def replace(self, value: SSAValue, cotangent: Cotangent) -> None:
        """`cotangent` already includes what had reached `value`."""
        self._grads[value], self._masks[value] = [], []
        self.add(value, *cotangent)

    def total(self, value: SSAValue) -> Value:
        """The sum so far, of the `gradient_type`; zeros if nothing has arrived."""
        parts, primal = self._grads.get(value, []), Value.of(value)
        if not parts:
            self._grads[value] = [pd_op.zeros_like(primal, working_dtype(primal.dtype))]
        elif len(parts) > 1:
            last = parts[-1].op  # after the reverse pass, the sum belongs with what it adds
            with derived_from(last) if last and state.origin is None else nullcontext():
                self._grads[value] = [pd_op.add_n(parts)]
        return self._grads[value][0]

    def rounded(self, value: SSAValue) -> Value:
        """The total in the dtype of `value`, as users get it."""
        gradient: Value = convert(self.total(value), Value.of(value).dtype)
        return gradient

    def live(self, value: SSAValue) -> Mask:
        if value not in self._masks:
            return constant_mask(False)
        self._masks[value] = [union(self._masks[value])]
        return self._masks[value][0]

    def get(self, value: SSAValue, with_mask: bool) -> Cotangent:
        return Cotangent(self.total(value), self.live(value) if with_mask else None)
