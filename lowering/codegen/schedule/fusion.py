"""Producer-consumer fusion: which values are never stored, but inlined into their users' loops.

%0 = exp(%x)            for i in range(n):
%1 = add(%0, %y)   ->       out[i] = exp(x[i]) + y[i]
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Hashable

from xdsl.ir import Block, SSAValue

from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType, tensor_type
from pir.core.operation import Op, walk
from pir.dialects import pd_op
from pir.lowering.codegen.tensors.tensor import MAX_IN_REGISTERS
from pir.lowering.memory.alias_sets import moves, updated_whole
from pir.lowering.memory.liveness import passes_buffer_on

# The nesting of inlined ops, which are emitted recursively. A sum counts once for each term.
_MAX_DEPTH = 48
_GENERATORS = pd_op.full_with_tensor, pd_op.iota, pd_op.positions  # they only count or repeat


def is_small(value: SSAValue) -> bool:
    return not isinstance(value.type, TensorType) or 0 <= value.type.size <= MAX_IN_REGISTERS


def inlined_ops(block: Block) -> set[Op]:
    """Views and constants are inlined, and so is a computation if no element is then recomputed."""
    # For each inlined op, the distinct ways in which its result is read, and its depth there.
    readers: dict[Op, set[Hashable]] = {}
    depth: dict[Op, int] = {}
    # For each, the position of the op that finally reads it, if no region comes in between.
    last_read: dict[Op, float] = {}
    positions = {op: position for position, op in enumerate(walk(block))}
    overwritten = defaultdict[SSAValue, list[int]](list)
    for move in (move for op in positions for move in moves(op)):
        overwritten[move.source].append(positions[move.op])
    for op in reversed(positions):
        if not (op.has(Trait.FUSABLE) and op.definition.is_native(op)) or passes_buffer_on(op):
            continue
        if is_small(result := op.results[0]):
            continue
        ways: set[Hashable] = set()
        deepest, last = 0, 0.0
        for use in result.uses:
            user = use.operation
            assert isinstance(user, Op)
            if found := _ways(op, user, use.index, readers):
                is_near = user.parent is op.parent and not user.regions
                last = max(last, last_read.get(user, positions[user]) if is_near else math.inf)
            ways |= found
            deepest = max(deepest, depth.get(user, 0))
        is_read_once = len(ways) <= 1 and None not in ways
        must_run_here = op.has(Trait.ELEMENTWISE) and op.definition.can_raise(op)
        if whole := updated_whole(op, overwritten):
            is_in_time = not any(positions[op] < k <= last for k in overwritten[whole])
            must_run_here |= tensor_type(result).is_static or not is_in_time
        if (_is_free(op) or is_read_once) and deepest < _MAX_DEPTH and not must_run_here:
            readers[op] = ways if op.has(Trait.ELEMENTWISE) else {op if is_read_once else None}
            depth[op] = deepest + (len(op.operands) if op.definition is pd_op.add_n else 1)
            last_read[op] = last
    return set(readers)


def _is_free(op: Op) -> bool:
    """Whether reading its result costs no more than reading memory."""
    if op.definition is pd_op.index:  # a part of static size is small enough to copy
        is_slice = not any(tensor_type(x).ndim for x in op.operands[1:])
        return is_slice and not tensor_type(op.results[0]).is_static
    return (
        op.has(Trait.VIEW)
        or not op.operands
        or (op.definition in _GENERATORS and not tensor_type(op.results[0]).is_static)
    )


def _ways(op: Op, user: Op, position: int, readers: dict[Op, set[Hashable]]) -> set[Hashable]:
    """How `user` reads the result of `op`. None means that it may read an element repeatedly."""
    definition, shape = user.definition, tensor_type(op.results[0]).shape
    if position in definition.shape_only(user):
        return set()
    if user.parent is op.parent and definition.has(Trait.TERMINATOR) and op.has(Trait.VIEW):
        return {(user, position)}  # it is copied out, once
    if user.parent is not op.parent or definition.has(Trait.REREADS_OPERANDS):
        return {None}
    if definition.has(Trait.TERMINATOR) or user.regions:  # stored, so it can share their buffer
        return {None}
    if definition.has(Trait.ELEMENTWISE):
        return readers.get(user, {user}) if shape == tensor_type(user.results[0]).shape else {None}
    if definition in (pd_op.expand, pd_op.expand_as) or (
        definition.has(Trait.UPDATE) and position != 1
    ):
        return {None}
    return readers.get(user, {(user, position)})
