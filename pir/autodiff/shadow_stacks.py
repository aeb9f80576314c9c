"""Beside each stack that a derivative passes through, one for its gradients or tangents."""

from __future__ import annotations

from typing import Any

from pir.autodiff.activity import Activity
from pir.autodiff.carried_cotangents import Packing
from pir.core.diagnostics.errors import Error
from pir.core.operation import Op
from pir.dialects import cf


class ShadowStacks:
    def __init__(self, activity: Activity) -> None:
        self._positions, self._masked = activity.stacks, activity.masked
        self._stacks: dict[Op, Any] = {}

    def create(self, stack: Op) -> None:
        self._stacks[stack] = cf.stack_create(tape=True, mirrored="mirrored" in stack.attributes)

    def of(self, op: Op) -> tuple[Any, list[int], Packing]:
        """The shadow of the stack that `op` works on, the positions that it holds, and how."""
        stack = cf.stack_of(op)
        if stack not in self._stacks:
            raise Error("its stack must be created inside the function being differentiated").at(op)
        positions = self._positions[stack]
        popped = cf.joined_types([pop.results for pop in cf.pops(stack)])
        masked = [cf.Slot(stack, k) in self._masked for k in positions]
        packing = Packing([popped[k] for k in positions], masked)
        packing.widen_fully()
        return self._stacks[stack], positions, packing
