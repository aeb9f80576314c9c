"""The gradients that have reached each value so far."""

from __future__ import annotations

from collections.abc import Iterable

from xdsl.ir import SSAValue

from pir.core.definition import as_tensor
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
        if len(parts) != 1:
            parts = [pd_op.add_n(parts) if parts else pd_op.zeros_like(Value.of(value))]
            self._parts[value] = parts
        return parts[0]
