"""The xDSL operation class behind every pir op, and the ways to find, move and replace ops."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, cast

from xdsl.ir import Attribute, Block, BlockArgument, OpResult, SSAValue, SSAValues

from pir.core.diagnostics.location import describe
from pir.core.ir.attributes import Literal
from pir.core.ir.interfaces import LoopLike, RegionBranch
from pir.core.ir.traits import Trait
from pir.core.ir.types import format_types
from pir.core.ir.xdsl_adapter import BaseOp, set_name
from pir.core.ir.xdsl_adapter import ops_of as ops_of
from pir.core.ir.xdsl_adapter import set_operand as set_operand
from pir.core.ir.xdsl_adapter import suggest_name as suggest_name
from pir.core.text.printer import format_op

if TYPE_CHECKING:
    from pir.core.definition import OpDef


class Op(BaseOp):
    """An op in a program. What it means is in its `definition`."""

    definition: ClassVar[OpDef]
    # Grows along a block, so that order is a comparison. See `comes_before`.
    rank: float = math.nan

    __hash__ = object.__hash__
    __format__ = object.__format__

    @property
    def attrs(self) -> dict[str, Any]:
        """The attributes as Python values."""
        return {name: cast(Literal, value).data for name, value in self.attributes.items()}

    @property
    def blocks(self) -> list[Block]:
        return [region.block for region in self.regions] if self.regions else []

    def has(self, *traits: Trait) -> bool:
        """Whether its definition has any of `traits`."""
        return not self.definition.traits.isdisjoint(traits)

    def implements(self, interface: type[RegionBranch]) -> bool:
        own = self.definition.interface
        return own is not None and issubclass(own, interface)

    @property
    def kind(self) -> OpDef | type[RegionBranch]:
        """The key of its rule in a pass: its interface if it has one, and else its definition."""
        return self.definition.interface or self.definition

    def __str__(self) -> str:
        return format_op(self)

    def __repr__(self) -> str:
        takes, gives = format_types(self.operand_types), format_types(self.result_types)
        inside = f", holding {count_ops([self]) - 1} ops" if self.regions else ""
        return f"<{self.name}: ({takes}) -> ({gives}) at {describe(self.location)}{inside}>"


def walk(ops: Block | Sequence[Op]) -> Iterator[Op]:
    """Every op, each before those in its regions."""
    pending = (ops_of(ops) if isinstance(ops, Block) else list(ops))[::-1]
    while pending:
        op = pending.pop()
        yield op
        for region in op.regions[::-1]:
            pending += reversed(ops_of(region.block))


def has_loop(block: Block) -> bool:
    return any(op.implements(LoopLike) for op in walk(block))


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
    return next((outer for outer in ancestors(op) if outer.implements(LoopLike)), None)


def loop_depth(op: Op) -> int:
    return sum(outer.implements(LoopLike) for outer in ancestors(op))


def ends_iteration(op: Op) -> bool:
    """Whether `op` is the terminator of a loop, and so yields a condition first."""
    return op.has(Trait.TERMINATOR) and next(ancestors(op)).implements(LoopLike)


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


def pass_on_name(old: SSAValue, new: SSAValue) -> None:
    set_name(new, new.name_hint or old.name_hint)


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
