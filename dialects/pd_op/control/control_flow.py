"""Loops and branches. Their regions read outer values directly."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.ir import Attribute, Block, SSAValue

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value, handles
from pir.core.definition import unpack
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import describe
from pir.core.ir.attributes import freeze
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.types import BOOL, TensorType
from pir.core.operation import Op, producer
from pir.dialects.cf import RegionOp


@dataclass(frozen=True)
class _Handle:
    op: Op

    def __repr__(self) -> str:
        return repr(self.op)

    @property
    def cond(self) -> Value:
        return Value.of(self.op.operands[0])

    @property
    def results(self) -> list[Value]:
        return handles(self.op.results)


class Loop(_Handle):
    """A `pd_op.while`: build its `body` from its `args`, then go on with its `results`."""

    @property
    def body(self) -> Block:
        return self.op.regions[0].block

    @property
    def args(self) -> list[Value]:
        return handles(self.body.args)


class Branch(_Handle):
    """A `pd_op.if`: build both of its blocks, then go on with its `results`."""

    @property
    def then_block(self) -> Block:
        return self.op.regions[0].block

    @property
    def else_block(self) -> Block:
        return self.op.regions[1].block


class Conditional(RegionOp):
    """An op that tests a condition. One with several elements is accepted while they agree."""

    def check_condition(self, cond: Attribute) -> None:
        if not isinstance(cond, TensorType) or cond.dtype != BOOL or cond.size == 0:
            raise Error(
                f"the condition must be a bool tensor with an element, not {cond}",
                hint="make one with a comparison, such as x != 0",
            )

    def disagreement(self, op: Op) -> Error:
        hint = "reduce it to one element with any() or all()"
        return Error("the condition has elements that disagree, or none", hint=hint).at(op)


def _holds(declared: Attribute, value: SSAValue) -> bool:
    found = value.type
    return (
        isinstance(declared, TensorType)
        and isinstance(found, TensorType)
        and declared.accepts(found)
    )


def _with_origin(value: SSAValue) -> str:
    source = producer(value)
    return f"{value.type}" + (
        f", from {source.name} at {describe(source.location)}" if source else ""
    )


def _hint(declared: Any, value: SSAValue, otherwise: str) -> str:
    same_dtype = declared.dtype == getattr(value.type, "dtype", declared.dtype)
    return otherwise if same_dtype else f"cast it to {declared.dtype} before returning it"


class While(Conditional):
    """`while cond: cond, *values = body(*values)`, giving the last `values`.

    `types` widens the loop variables, for a value whose shape changes between iterations. With
    `checkpoints=n`, the gradient keeps about n states and recomputes the others.
    """

    region_count = 1
    interface = LoopLike

    def __call__(
        self,
        cond: Tensor,
        values: Sequence[Tensor],
        types: Sequence[TensorType] | None = None,
        checkpoints: int | None = None,
    ) -> Loop:
        cond, *initial = map(as_tensor, [cond, *unpack(values)])
        types = [value.type for value in initial] if types is None else types
        attrs = {} if checkpoints is None else {"checkpoints": freeze(checkpoints)}
        return Loop(self.create([cond, *initial], types, attrs, [Block(arg_types=types)]))

    def check_checkpoints(self, checkpoints: Any = None) -> None:
        if checkpoints is not None and not (
            type(freeze(checkpoints)) is int and 0 < checkpoints < 2**31
        ):
            raise Error(f"checkpoints must be a positive integer or None, not {checkpoints!r}")

    def verify(self, op: Op) -> None:
        cond, *initial = op.operands
        self.check_condition(cond.type)
        self.check_checkpoints(**op.attrs)
        if len(initial) != len(op.results) or op.blocks[0].arg_types != op.result_types:
            raise Error("each loop variable needs a start, and a result of its argument's type")
        for position, (declared, value) in enumerate(zip(op.result_types, initial)):
            if not _holds(declared, value):
                raise Error(
                    f"loop variable {position} of type {declared} cannot start as {value.type}",
                    hint="loop variables are tensors; a body reads stacks and lists from outside",
                )

    def check_yield(self, op: Op, values: Sequence[SSAValue]) -> None:
        if len(values) != len(op.results) + 1:
            raise Error(
                f"the body yields {len(values)} values, but {len(op.results) + 1} are needed",
                hint=f"yield the next condition, then the {len(op.results)} loop variables",
            )
        self.check_condition(values[0].type)
        for position, (declared, value) in enumerate(zip(op.result_types, values[1:])):
            if not _holds(declared, value):
                raise Error(
                    f"loop variable {position} changes type in the body",
                    f"enters as   {declared}",
                    f"yielded as  {_with_origin(value)}",
                    hint=_hint(declared, value, "start it with the shape that the body gives it"),
                )


class If(Conditional):
    """What `then_block` yields if `cond` holds, and otherwise what `else_block` yields."""

    region_count = 2
    interface = IfLike

    def __call__(self, cond: Tensor, types: Sequence[TensorType] = ()) -> Branch:
        return Branch(self.create([as_tensor(cond)], unpack(types), {}, [Block(), Block()]))

    def verify(self, op: Op) -> None:
        if len(op.operands) != 1 or any(block.args for block in op.blocks):
            raise Error("it takes one condition, and its blocks take no arguments")
        self.check_condition(op.operands[0].type)
        if not all(isinstance(result, TensorType) for result in op.result_types):
            raise Error("its results need tensor types", hint="pass types such as [x.type]")

    def check_yield(self, op: Op, values: Sequence[SSAValue]) -> None:
        if len(values) != len(op.results):
            raise Error(f"a branch yields {len(values)} values, but {len(op.results)} are needed")
        for position, (declared, value) in enumerate(zip(op.result_types, values)):
            if not _holds(declared, value):
                raise Error(
                    f"a branch gives result {position} another type",
                    f"expected    {declared}",
                    f"yielded as  {_with_origin(value)}",
                    hint=_hint(declared, value, "give it the same shape in both branches"),
                )


while_ = While("pd_op.while")
if_ = If("pd_op.if")
