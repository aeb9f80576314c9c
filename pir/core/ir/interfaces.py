"""Interfaces of ops with regions, after MLIR's `RegionBranchOpInterface` and `LoopLikeOpInterface`.

An op names one as its `interface`. A pass asks `op.implements(LoopLike)`, and reads the op through
`LoopLike(op)`. So derivatives, `vmap` and lowering need not know `pd_op.while` or `pd_op.if`.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

from xdsl.ir import Block, SSAValue

if TYPE_CHECKING:
    from pir.core.operation import Op


class RegionBranch:
    """An op whose `conditions` decide which of its regions run, and that only passes values on."""

    def __init__(self, op: Op) -> None:
        self.op = op

    @staticmethod
    def of(op: Op) -> RegionBranch:
        assert op.definition.interface is not None
        return op.definition.interface(op)

    @property
    def condition(self) -> SSAValue:
        """What is tested on entry."""
        return self.op.operands[0]

    @property
    def conditions(self) -> list[SSAValue]:
        return [self.condition]

    @property
    def senders(self) -> list[Op]:
        """The ops whose last operands may become the results, one for each."""
        return [cast("Op", block.last_op) for block in self.op.blocks]

    def sent_by(self, sender: Op) -> Iterator[tuple[int, SSAValue]]:
        """For each result, the position of the operand of `sender` that may become it."""
        return enumerate(self.op.results, len(sender.operands) - len(self.op.results))

    def sources(self, position: int) -> list[SSAValue]:
        """The values that may become the result at `position`."""
        return [sender.operands[position - len(self.op.results)] for sender in self.senders]


class IfLike(RegionBranch):
    """Runs its first region if `condition` holds, and otherwise its second."""


class LoopVariable(NamedTuple):
    start: SSAValue
    arg: SSAValue
    next: SSAValue
    result: SSAValue


class LoopLike(RegionBranch):
    """Runs its `body` if `condition` holds, and again while `next_condition` does.

    Each argument of the body is a loop variable, whose last value is a result.
    """

    @property
    def body(self) -> Block:
        return self.op.regions[0].block

    @property
    def terminator(self) -> Op:
        return cast("Op", self.body.last_op)

    @property
    def next_condition(self) -> SSAValue:
        return self.terminator.operands[0]

    @property
    def conditions(self) -> list[SSAValue]:
        return [self.condition, self.next_condition]

    @property
    def senders(self) -> list[Op]:
        return [self.terminator, self.op]

    @property
    def starts(self) -> Sequence[SSAValue]:
        return self.op.operands[1:]

    @property
    def nexts(self) -> Sequence[SSAValue]:
        return self.terminator.operands[1:]

    @property
    def variables(self) -> list[LoopVariable]:
        return list(map(LoopVariable, self.starts, self.body.args, self.nexts, self.op.results))
