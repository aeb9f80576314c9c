"""Shape analysis: for a value of run-time size, an earlier one that is sure to have its shape.

    %y = while(%x) { ^bb0(%a): yield(index_put(exp(%a), ...)) }    ->    %y and %a have that of %x

A loop variable is assumed to keep its shape, until its body shows otherwise.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import cast

from xdsl.ir import Block, BlockArgument, OpResult, SSAValue

from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import tensor_type
from pir.core.operation import Op, block_of, parent_of, producer
from pir.dialects import cf, pd_op

SHAPED_LIKE = pd_op.expand_as, pd_op.reshape_as, pd_op.reduce_as
_MAX_DEPTH = 100  # of definitions that are followed at once, which bounds the recursion


class ShapeSources:
    """Answers are cached. If the program `is_whole`, no push is still to be built."""

    def __init__(self, is_whole: bool = False) -> None:
        self._is_whole, self._depth = is_whole, 0
        self._sources: dict[SSAValue, SSAValue] = {}
        self._resized: set[SSAValue] = set()

    def __getitem__(self, x: SSAValue) -> SSAValue:
        if x not in self._sources and self._depth < _MAX_DEPTH:
            self._depth += 1
            self._sources[x] = self._analyse(x)
            self._depth -= 1
        return self._sources.get(x, x)

    def _analyse(self, x: SSAValue) -> SSAValue:
        op = producer(x) or parent_of(cast(BlockArgument, x).block)
        position = cast(OpResult | BlockArgument, x).index
        if op is None or tensor_type(x).is_static:
            return x
        if op.implements(LoopLike):
            return self._loop_variable(x, LoopLike(op), position)
        return self._common(x, self._shaped_like(op, position)) if producer(x) else x

    def _common(self, x: SSAValue, like: Sequence[SSAValue]) -> SSAValue:
        source, *others = {self[each] for each in like} or [x]
        return x if others or tensor_type(source).shape != tensor_type(x).shape else source

    def _loop_variable(self, x: SSAValue, loop: LoopLike, position: int) -> SSAValue:
        arg, last = loop.body.args[position], loop.terminator
        if arg in self._resized or last is None or not last.has(Trait.TERMINATOR):
            return x
        if x is not arg:
            return x if self[arg] is arg else self[arg]
        source, known = self._common(arg, [loop.starts[position]]), len(self._sources)
        self._sources[arg] = source
        if self[last.operands[position + 1]] is source:
            return source
        self._resized.add(arg)
        while len(self._sources) > known:  # these answers rest on the assumption
            self._sources.popitem()
        return x

    def _shaped_like(self, op: Op, position: int) -> Sequence[SSAValue]:
        """Values whose shape a result has, if they all have one."""
        if op.has(Trait.UPDATE):
            return op.operands[:1]
        if op.definition in SHAPED_LIKE:
            return op.operands[1:]
        if op.has(Trait.ELEMENTWISE):
            return [x for x in op.inputs if tensor_type(x).ndim]
        if op.implements(IfLike):
            return IfLike(op).sources(position)
        is_popped = op.definition is cf.tuple_pop and self._is_whole
        if is_popped and cf.is_mirrored(stack := cf.stack_of(op)):
            pushed = cf.pushes(stack)[0].operands[position + 1]
            # A value from inside a loop is another one in each iteration.
            return [pushed] if cast(Block, block_of(self[pushed])).is_ancestor(stack) else []
        return []
