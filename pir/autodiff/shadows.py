"""Beside each stack that a derivative passes through, one for its gradients or tangents."""

from __future__ import annotations

from typing import Any

from pir.autodiff.activity import Activity
from pir.core.errors import Error
from pir.core.operation import Op
from pir.dialects import cf


class Shadows:
    def __init__(self, activity: Activity) -> None:
        self._positions = activity.stacks
        self._stacks: dict[Op, Any] = {}

    def create(self, stack: Op) -> None:
        self._stacks[stack] = cf.stack_create(tape=True, mirrored="mirrored" in stack.attributes)

    def of(self, op: Op) -> tuple[Any, list[int]]:
        """The shadow of the stack that `op` works on, and which positions of a tuple it holds."""
        stack = cf.stack_of(op)
        if stack not in self._stacks:
            raise Error("its stack must be created inside the function being differentiated").at(op)
        return self._stacks[stack], self._positions[stack]
