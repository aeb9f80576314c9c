"""Marks results whose gradient a user's Python functions give."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.operation import Op
from pir.core.support.graphs import Flow

# From the residuals and the gradients of the results to those of the inputs, or None for each.
Backward = Callable[[Sequence[Value], Sequence[Value]], Sequence[Value | None]]
# From the inputs to the results, the residuals and the backward function.
Forward = Callable[[Sequence[Value]], tuple[Sequence[Value], Sequence[Value], Backward]]


class CustomVjp(Composite):
    """Gives its last `results` operands, whose gradient by the other operands `rule` defines."""

    traits = {Trait.COMPLEX}

    def expand(self, *values: Tensor, rule: str, results: int) -> Any:
        if not 0 < results <= len(values):
            raise Error(f"it cannot give {results} of {len(values)} operands")
        return values[-results:]

    def infer(self, *types: Any, **attrs: Any) -> Any:
        return self.expand(*types, **attrs)

    def shape_only(self, op: Op) -> frozenset[int]:
        return frozenset()

    def can_raise(self, op: Op) -> bool:
        return False

    def flows(self, op: Op) -> Iterable[Flow]:
        return [(op.operands[: -len(op.results)], op.results)]


custom_vjp = CustomVjp("pd_op.custom_vjp")
