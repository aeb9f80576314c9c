"""An undo log, for an array that a loop nest writes element by element but reads by rows.

    for i in ...:                       push(a[i], i); a[i] = f(a[:i])
        a[i] = f(a[:i])           ->    ...
                                        backward: a[i] = pop(); f_grad(a[:i])

A tape would hold each row that is read. The log holds only the elements that are overwritten, and
the backward pass rolls the array back and reads its rows again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import cast

from xdsl.ir import Block, SSAValue

from pir.analysis.carried_buffers import is_large
from pir.analysis.integer_ranges import is_integer_scalar
from pir.analysis.loop_dependence import READS, subscript_of
from pir.analysis.loop_states import Forked, LoopStates
from pir.core.building.builder import Builder, derived_from
from pir.core.building.operands import as_tensor
from pir.core.building.transactions import set_operands
from pir.core.building.value import Value, handles
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import INT64, tensor_type
from pir.core.operation import Op, ancestors, comes_before, contents_read, ops_of, users, walk
from pir.dialects import cf
from pir.dialects.pd_op.control.loops import repeat
from pir.dialects.pd_op.support.promotion import convert
from pir.transforms.loop_utils import add_variable, also_yield, extend_results


def undo_logs(loop: Op) -> Iterator[UndoLog]:
    """One for each variable of an outermost loop that gains by it."""
    if any("checkpoints" in op.attributes for op in walk([loop])):
        return
    for variable in LoopLike(loop).variables:
        if not (is_large(variable.arg) and tensor_type(variable.arg).is_inexact):
            continue
        try:
            states = LoopStates(loop, [variable.arg])
        except Forked:
            continue
        uses = states.uses[variable.arg]
        writes = [op for op in uses if op.results and op.results[0] in states.variable_of]
        rows = [op for op in uses if op.definition in READS and is_large(op.results[0])]
        chains = [x for x in map(_with_views, rows) if _is_used_before(writes, x)]
        if chains and writes and all(map(_writes_one_element, writes)):
            yield UndoLog(loop, Value.of(variable.result), writes, chains)


def _writes_one_element(op: Op) -> bool:
    entries = [entry for entry, _ in subscript_of(op)]
    are_integers = (
        isinstance(x, int) or (isinstance(x, SSAValue) and is_integer_scalar(x)) for x in entries
    )
    return (
        op.has(Trait.UPDATE)
        and len(entries) == tensor_type(op.results[0]).ndim
        and all(are_integers)
    )


def _with_views(read: Op) -> list[Op]:
    chain = [read]
    for op in chain:
        views = (x for x in users(op.results[0]) if x.has(Trait.VIEW) and x.parent is read.parent)
        chain += [x for x in views if x.operands[0] is op.results[0] and x not in chain]
    return chain


def _holder_in(block: Block | None, op: Op) -> Op | None:
    return next((outer for outer in (op, *ancestors(op)) if outer.parent is block), None)


def _is_used_before(writes: Sequence[Op], chain: Sequence[Op]) -> bool:
    """Whether the array does not change between a read and any use of what it gave."""
    read = chain[0]
    using = [cast(Op, _holder_in(read.parent, x)) for op in chain for x in users(op.results[0])]
    holders = ((write, _holder_in(read.parent, write)) for write in writes)
    later = [(write, x) for write, x in holders if x and comes_before(read, x)]
    return all(use is write or comes_before(use, x) for use in using for write, x in later)


class UndoLog:
    def __init__(
        self, loop: Op, final: Value, writes: Sequence[Op], chains: Sequence[list[Op]]
    ) -> None:
        self._final, self._chains = final, chains
        self._rollbacks: set[Op] = set()
        with Builder.before(loop):
            self._stack = cf.stack_create(tape=True)
        for write in writes:
            with Builder.before(write), derived_from(write):
                entries = (x if isinstance(x, int) else Value.of(x) for x, _ in subscript_of(write))
                element = tuple(convert(as_tensor(x), INT64) for x in entries)
                cf.tuple_push(self._stack.inlet, [Value.of(write.operands[0])[element], *element])

    def read_again(self, forward: Block, backward: Block) -> None:
        """Where `backward` uses a row that `forward` read, have it roll back and read it itself."""
        for chain in (x for x in self._chains if x[0].parent is forward):
            for op in reversed(chain):
                value = op.results[0]
                readers = [x for x in walk(backward) if value in contents_read(x)]
                if not readers:
                    continue
                operands = handles(op.operands)
                with Builder.before(cast(Op, _holder_in(backward, readers[0]))), derived_from(op):
                    operands[0] = self._rolled_back_to(op) if op is chain[0] else operands[0]
                    (again,) = op.definition.create(operands, op.result_types, op.attrs).results
                for reader in readers:
                    set_operands(reader, [again if x is value else x for x in reader.operands])

    def _rolled_back_to(self, read: Op) -> Value:
        """The rollback starts from the final array, until `connect` chains them all."""
        stack, _, outlet = self._stack
        with Builder.before(read):
            size = cf.stack_size(stack)

        def undo(array: Value) -> list[Value]:
            old, *element = cf.tuple_pop(outlet)
            return [array.at[tuple(element)].set(old)]

        (array,) = repeat(lambda _: cf.stack_size(stack) > size, undo, [self._final])
        self._rollbacks.add(cast(Op, array.op))
        return array

    def connect(self, backward: Op) -> None:
        """Pass the array from each rollback on to the next, through the finished backward loop."""
        holders = {x for op in walk([backward]) if op in self._rollbacks for x in ancestors(op)}

        def through(ops: Sequence[Op], array: Value) -> Value:
            for op in ops:
                if op in self._rollbacks:
                    set_operands(op, [op.operands[0], array.ssa])
                    array = Value.of(op.results[0])
                elif op in holders and op.implements(LoopLike):
                    inside, array = add_variable(op, array)
                    also_yield(op, 0, [through(ops_of(op.blocks[0]), inside)])
                elif op in holders:
                    for side, block in enumerate(op.blocks):
                        also_yield(op, side, [through(ops_of(block), array)])
                    (array,) = extend_results(op, [array.type])
            return array

        through([backward], self._final)
