"""The gradients that have reached each value so far."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import nullcontext

from xdsl.ir import SSAValue

from pir.core.builder import derived_from, state
from pir.core.operands import as_tensor
from pir.core.value import Tensor, Value
from pir.dialects import pd_op


class Cotangents:
    """Contributions wait until the total is asked for, so that each value gets one `add_n`."""

    def __init__(self, arrived: Iterable[tuple[SSAValue, Value]] = ()) -> None:
        self._parts: dict[SSAValue, list[Value]] = {}
        for value, grad in arrived:
            self.add(value, grad)

    def __contains__(self, value: SSAValue) -> bool:
        return value in self._parts

    def add(self, value: SSAValue, grad: Tensor) -> None:
        primal, grad = Value.of(value), as_tensor(grad)
        if not primal.type.accepts(grad.type):  # its type has lost track of a size
            grad = pd_op.reshape_as(grad, primal)
        self._parts.setdefault(value, []).append(grad)

    def replace(self, value: SSAValue, grad: Value) -> None:
        """`grad` already includes what had reached `value`."""
        self._parts.pop(value, None)
        self.add(value, grad)

    def total(self, value: SSAValue) -> Value:
        """The sum so far; zeros if nothing has arrived."""
        parts = self._parts.get(value, [])
        if not parts:
            self._parts[value] = [pd_op.zeros_like(Value.of(value))]
        elif len(parts) > 1:
            last = parts[-1].op  # outside the sweep, the sum belongs with what it adds
            with derived_from(last) if last and state.origin is None else nullcontext():
                self._parts[value] = [pd_op.add_n(parts)]
        return self._parts[value][0]
