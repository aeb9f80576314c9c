"""Ownership and escape analysis: the arrays that a kernel program may overwrite or reuse."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import Any

from xdsl.ir import SSAValue

from pir.core.building.value import Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, TensorType, tensor_type
from pir.core.operation import Op, producer
from pir.core.program import Program
from pir.core.text.printer import printed_names
from pir.dialects import pd_kernel
from pir.dialects.pd_kernel import interpreted_ops, jit_kernel, phi_kernel
from pir.lowering.kernels.registry import never_aliases
from pir.lowering.memory.liveness import Liveness
from pir.transforms.constants import is_constant


def is_call(op: Op) -> bool:
    return op.definition is phi_kernel


def is_view(op: Op) -> bool:
    return op.definition.semantics(op).has(Trait.VIEW)


def is_fresh(value: SSAValue) -> bool:
    """Whether `value` comes from a kernel, with no live value sharing its memory."""
    op = producer(value)
    if op is None or not is_call(op):
        return op is not None and op.definition is jit_kernel
    definition = phi_kernel.semantics(op)
    return not definition.has(Trait.VIEW) and not is_constant(definition) and not lets_escape(op)


def whole_root(value: SSAValue) -> SSAValue | None:
    """The array that `value` is or views, if the view has each of its elements once."""
    while (view := producer(value)) and is_view(view):
        size, value = tensor_type(value).nbytes, view.operands[0]
        if size == DYNAMIC or size != tensor_type(value).nbytes:
            return None
    return value


def is_worth_reusing(value: SSAValue, min_bytes: int) -> bool:
    """A tensor of rank 0 never is, since NumPy's scalars cannot be written to."""
    kind = value.type
    is_array = isinstance(kind, TensorType) and kind.ndim > 0
    return is_array and not 0 <= tensor_type(value).nbytes < max(min_bytes, 1)


def lets_escape(op: Op) -> bool:
    """Whether the operands of `op` may be referenced after it, other than through a view."""
    if is_call(op):
        return not never_aliases(phi_kernel.key(op))
    return op.definition is not jit_kernel


class Ownership:
    """The analysis behind `inplace` and `memory_optimize`.

    `skip` holds values, or the names that they print as, whose memory must stay untouched.
    """

    def __init__(self, program: Program, skip: Collection[Any] = ()) -> None:
        self.ops = list(interpreted_ops(program.block))
        self.liveness = Liveness(program.block, is_view)
        self.skipped = {root for x in _listed(program, skip) for root in self.liveness.roots(x)}
        #: Fetched, pushed, passed to a loop, yielded, or shown to a kernel that may hold on to it.
        self.escaping = {
            root
            for op in self.ops
            if lets_escape(op)
            for operand in op.operands
            for root in self.liveness.roots(operand)
        }

    def is_private(self, root: SSAValue) -> bool:
        """Whether its memory is free once `liveness` says that it is dead."""
        return is_fresh(root) and root not in self.escaping and root not in self.skipped


def require_lowered(program: Program) -> None:
    for op in interpreted_ops(program.block):
        if not is_call(op) and not pd_kernel.is_structural(op.definition):
            hint = "run pd_op_to_kernel first"
            raise Error("memory is planned on a kernel program", hint=hint).at(op)


def _listed(program: Program, skip: Collection[Any]) -> Iterator[SSAValue]:
    """`skip` lists printed names, and values of `program` or of the one it was lowered from."""
    if not skip:
        return
    names = printed_names(program.block)
    by_name = {name: value for value, name in names.items()}
    for item in [skip] if isinstance(skip, str) else skip:
        if isinstance(item, Value):
            value = item.ssa if item.ssa in names else program.counterparts.get(item.ssa)
        else:
            value = by_name.get(f"%{str(item).removeprefix('%')}")
        if value is None or value not in names:
            hint = "list values that no pass has removed, or names from the printed kernel program"
            raise Error(f"there is no value {item!r} to skip", hint=hint)
        yield value
