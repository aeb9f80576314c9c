"""The xDSL operation class behind every pir op, and the ways to find, move and replace ops."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

from xdsl.ir import Attribute, Block, BlockArgument, Operation, OpResult, SSAValue, SSAValues

from pir.core.attributes import Literal
from pir.core.location import describe
from pir.core.types import VectorType, format_types

if TYPE_CHECKING:
    from pir.core.definition import OpDef


_MANY_OPERANDS = 64


class _OperandsAfterEdits:
    """Makes an op's tuple of operands anew when it is read after `set_operand` has dropped it."""

    def __get__(self, op: Op, owner: type) -> SSAValues:
        operands = op._operands = SSAValues(op._edited)
        return operands


class Op(Operation):
    """An op in a program. What it means is in its `definition`."""

    definition: ClassVar[OpDef]
    # Grows along a block, so that order is a comparison. See `comes_before`.
    rank: float = math.nan

    _edited: Any = ()
    _operands = cast(SSAValues, _OperandsAfterEdits())

    __hash__ = object.__hash__
    __format__ = object.__format__

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes as Python values."""
        return {name: cast(Literal, value).data for name, value in self.attributes.items()}

    @property
    def inputs(self) -> Sequence[SSAValue]:
        """The operands, with a list made by `builtin.combine` replaced by its items."""
        operands = self._operands
        if len(operands) == 1 and isinstance(operands[0].type, VectorType):
            return cast(Op, operands[0].owner)._operands
        return operands

    @property
    def blocks(self) -> list[Block]:
        return [region.block for region in self.regions] if self.regions else []

    def __str__(self) -> str:
        from pir.core.printer import format_op

        return format_op(self)

    def __repr__(self) -> str:
        takes, gives = format_types(self.operand_types), format_types(self.result_types)
        inside = f", holding {count_ops([self]) - 1} ops" if self.regions else ""
        return f"<{self.name}: ({takes}) -> ({gives}) at {describe(self.location)}{inside}>"


def ops_of(block: Block) -> list[Op]:
    """The block's ops, as a list that stays valid while the block is rewritten."""
    ops, op = [], cast(Any, block.first_op)
    while op is not None:  # much quicker than xDSL's iterator
        ops.append(op)
        op = op._next_op
    return ops


def walk(ops: Block | Sequence[Op]) -> Iterator[Op]:
    """Every op, each before those in its regions."""
    pending = (ops_of(ops) if isinstance(ops, Block) else list(ops))[::-1]
    while pending:
        op = pending.pop()
        yield op
        for region in op.regions[::-1]:
            pending += reversed(ops_of(region.block))


def has_loop(block: Block) -> bool:
    return any(op.definition.is_loop for op in walk(block))


def count_ops(ops: Block | Sequence[Op]) -> int:
    return sum(1 for _ in walk(ops))


def producer(value: SSAValue) -> Op | None:
    return cast(Op, value.op) if isinstance(value, OpResult) else None


def users(value: SSAValue) -> list[Op]:
    return [cast(Op, use.operation) for use in value.uses]


def terminator(block: Block) -> Op:
    return cast(Op, block.last_op)


def parent_of(block: Block | None) -> Op | None:
    """The op whose region this is; None for a program's top level."""
    parent = block.parent_op() if block else None
    return parent if isinstance(parent, Op) else None


def ancestors(op: Op) -> Iterator[Op]:
    """The ops whose regions hold `op`, innermost first."""
    while parent := parent_of(op.parent):
        yield parent
        op = parent


def loop_around(op: Op) -> Op | None:
    """The innermost one."""
    return next((outer for outer in ancestors(op) if outer.definition.is_loop), None)


def loop_depth(op: Op) -> int:
    return sum(outer.definition.is_loop for outer in ancestors(op))


def ends_trip(op: Op) -> bool:
    """Whether `op` is the terminator of a loop, and so yields a condition first."""
    return op.definition.is_terminator and next(ancestors(op)).definition.is_loop


def block_of(value: SSAValue) -> Block | None:
    return value.block if isinstance(value, BlockArgument) else cast(OpResult, value).op.parent


def defining_op(value: SSAValue) -> Op | None:
    """The producer of a result, or the op whose region takes an argument."""
    return producer(value) or parent_of(block_of(value))


def defined_by(op: Op) -> list[SSAValue]:
    """The results of `op`, and the arguments of its regions."""
    return [*op.results, *(arg for block in op.blocks for arg in block.args)]


def contents_read(op: Op) -> list[SSAValue]:
    """The inputs of which `op` reads more than the shape."""
    ignored = op.definition.shape_only(op)
    return [x for position, x in enumerate(op.inputs) if position not in ignored]


def outer_values(ops: Sequence[Op]) -> list[SSAValue]:
    """What `ops` and their regions read but do not define, in order of first use."""
    inside = list(walk(ops))
    defined = {x for op in inside for x in defined_by(op)}
    return list(dict.fromkeys(x for op in inside for x in op.inputs if x not in defined))


def captured(op: Op) -> list[SSAValue]:
    """The outer values that the regions of `op` read."""
    args = {arg for block in op.blocks for arg in block.args}
    inside = [inner for block in op.blocks for inner in ops_of(block)]
    return [x for x in outer_values(inside) if x not in args]


def read_in_regions(op: Op) -> list[SSAValue]:
    """The inputs of the ops inside `op`, wherever they are defined."""
    return [x for block in op.blocks for inner in walk(block) for x in inner.inputs]


def comes_before(first: Op, second: Op) -> bool:
    """Order within one block, in constant time unless the ranks have gone stale."""
    is_known = first is second or first.rank < second.rank or first.rank > second.rank
    if not is_known and first.parent:
        for rank, op in enumerate(ops_of(first.parent)):
            op.rank = rank
    return first.rank < second.rank


def erase(op: Op) -> None:
    """Take out an op whose results are no longer needed."""
    if op.parent is not None:
        op.parent.detach_op(op)
        op.drop_all_references()


def move_before(op: Op, anchor: Op) -> None:
    cast(Block, op.parent).detach_op(op)
    cast(Block, anchor.parent).insert_op_before(op, anchor)
    op.rank = math.nan


def suggest_name(value: SSAValue, name: str | None) -> None:
    """Have `value` print as `%name`, if MLIR allows that name."""
    if name and re.fullmatch(r"[A-Za-z_][\w.]*", name, re.ASCII):
        value._name = name  # xDSL's setter would turn `w_0` and `w_1` both into `w`


def pass_on_name(old: SSAValue, new: SSAValue) -> None:
    new._name = new._name or old._name


def set_operand(op: Op, position: int, value: SSAValue) -> None:
    """xDSL copies all the operands to set one, which takes quadratic time on an op with many."""
    if len(op._operand_uses) < _MANY_OPERANDS:
        op.operands[position] = value
        return
    if "_operands" in vars(op):
        op._edited = list(vars(op).pop("_operands"))
    use = op._operand_uses[position]
    op._edited[position].remove_use(use)
    value.add_use(use)
    op._edited[position] = value


def replace_uses(old: SSAValue, new: SSAValue) -> None:
    """`new` also takes the name of `old`, if it has none. xDSL's method would mangle that."""
    while old is not new and (use := old.first_use):
        set_operand(cast(Op, use.operation), use.index, new)
    pass_on_name(old, new)


def replace(op: Op, values: Sequence[SSAValue]) -> None:
    """The op stays if one of `values` is its own result."""
    for result, value in zip(op.results, values, strict=True):
        replace_uses(result, value)
    if not any(producer(value) is op for value in values):
        erase(op)


def clone(op: Op, copies: dict[SSAValue, SSAValue]) -> Op:
    """A nameless copy that reads the `copies` of its operands, to which its own values are added.

    xDSL's method takes quadratic time in the arguments of a block.
    """
    copy = op.clone_without_regions(copies, clone_name_hints=False)
    for region, copied in zip(op.regions, copy.regions):
        copied.add_block(block := Block(arg_types=region.block.arg_types))
        copies.update(zip(region.block.args, block.args))
        block.add_ops(clone(inner, copies) for inner in ops_of(region.block))
    return copy


def add_results(op: Op, types: Sequence[Attribute]) -> list[OpResult]:
    added = [OpResult(kind, op, len(op.results) + k) for k, kind in enumerate(types)]
    op.results = SSAValues((*op.results, *added))
    return added
