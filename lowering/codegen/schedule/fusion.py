"""Producer-consumer fusion: which values are never stored, but inlined into their users' loops.

%0 = exp(%x)            for i in range(n):
%1 = add(%0, %y)   ->       out[i] = exp(x[i]) + y[i]
"""

from __future__ import annotations

from collections.abc import Hashable

from xdsl.ir import Block, SSAValue

from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op, walk
from pir.dialects import pd_op
from pir.lowering.codegen.tensors.tensor import MAX_IN_REGISTERS
from pir.lowering.memory.alias_sets import moves, reads_part_of_update

# The nesting of inlined ops, which are emitted recursively. A sum counts once for each term.
_MAX_DEPTH = 48


def is_small(value: SSAValue) -> bool:
    return not isinstance(value.type, TensorType) or value.type.size <= MAX_IN_REGISTERS


def inlined_ops(block: Block) -> set[Op]:
    """Views and constants are inlined, and so is a computation if no element is then recomputed."""
    # For each inlined op, the distinct ways in which its result is read, and its depth there.
    readers: dict[Op, set[Hashable]] = {}
    depth: dict[Op, int] = {}
    ops = list(walk(block))
    overwritten = {move.source for op in ops for move in moves(op)}
    for op in reversed(ops):
        if not op.has(Trait.FUSABLE) or is_small(result := op.results[0]):
            continue
        ways: set[Hashable] = set()
        deepest = 0
        for use in result.uses:
            user = use.operation
            assert isinstance(user, Op)
            ways |= _ways(op, user, use.index, readers)
            deepest = max(deepest, depth.get(user, 0))
        is_free = op.has(Trait.VIEW) or not op.operands
        is_read_once = len(ways) <= 1 and None not in ways
        must_run_here = op.has(Trait.ELEMENTWISE) and op.definition.can_raise(op)
        if (
            (is_free or is_read_once)
            and deepest < _MAX_DEPTH
            and not must_run_here
            and not reads_part_of_update(op, overwritten)
        ):
            readers[op] = ways if op.has(Trait.ELEMENTWISE) else {op if is_read_once else None}
            depth[op] = deepest + (len(op.operands) if op.definition is pd_op.add_n else 1)
    return set(readers)


def _ways(op: Op, user: Op, position: int, readers: dict[Op, set[Hashable]]) -> set[Hashable]:
    """How `user` reads the result of `op`. None means that it may read an element repeatedly."""
    definition, shape = user.definition, tensor_type(op.results[0]).shape
    if user.parent is op.parent and definition.has(Trait.TERMINATOR) and op.has(Trait.VIEW):
        return {(user, position)}  # it is copied out, once
    if user.parent is not op.parent or definition.has(Trait.REREADS_OPERANDS):
        return {None}
    if definition.has(Trait.TERMINATOR) or user.regions:  # stored, so it can share their buffer
        return {None}
    if definition.has(Trait.ELEMENTWISE):
        return readers.get(user, {user}) if shape == tensor_type(user.results[0]).shape else {None}
    if definition is pd_op.expand or (definition.has(Trait.UPDATE) and position != 1):
        return {None}
    return readers.get(user, {(user, position)})
