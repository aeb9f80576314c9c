"""Instrumentation for `stop_at_nan`: a check after each op that could make a NaN or an infinity.

    %y = log(%x)   ->   %y = log(%x)
                        debug.check_finite(%y, %x, %iteration)

Each loop gets a counter, so that the error can name the iteration.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.transactions import set_operands
from pir.core.building.value import Value, handles
from pir.core.definition.inputs_outputs import Input
from pir.core.diagnostics.errors import Error
from pir.core.diagnostics.location import describe, differentiated_op
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import TensorType
from pir.core.operation import Op, add_results, contents_read, ops_of, parent_of
from pir.core.program import Program
from pir.core.rewrite.passes import register_pass
from pir.dialects import builtin, cf, debug, pd_kernel
from pir.transforms.loop_utils import add_iteration_counter


@register_pass
def stop_at_nan(program: Program, *, infinities: bool = True) -> None:
    """Have the program raise at the first NaN, or infinity, that it is fed or computes."""
    if pd_kernel.is_lowered(program.block):
        raise Error("this program is already lowered", hint="check the pd_op program")
    Checker(infinities).check_ops(ops_of(program.block))


class Checker:
    def __init__(self, infinities: bool) -> None:
        self._infinities = infinities
        #: For each loop, its counter, and how a message names the loop that this counts.
        self._iterations: dict[Op, tuple[Value, str]] = {}

    def check_ops(self, ops: Sequence[Op], around: Sequence[tuple[Value, str]] = ()) -> None:
        for op in ops:
            if op.implements(LoopLike):
                self._iterations[op] = self._count(op)
                self.check_ops(ops_of(op.blocks[0]), [*around, self._iterations[op]])
            elif op.regions:
                for block in op.blocks:
                    self.check_ops(ops_of(block), around)
            elif isinstance(op.definition, Input):
                with Builder.after(op):
                    self.check_input(op)
            elif _computes(op):
                with Builder.after(op), derived_from(op):
                    self.check_values(op.results, op.name, op, around)

    def check_input(self, op: Op) -> None:
        with derived_from(op):
            self.check_values(op.results, f"{op.name} {op.attrs['name']!r}")

    def check_values(
        self,
        values: Iterable[SSAValue],
        name: str,
        source: Op | None = None,
        around: Sequence[tuple[Value, str]] = (),
    ) -> None:
        # A NaN in an operand that gives only its shape is no excuse for one in the result.
        operands = handles(contents_read(source) if source else ())
        makes_infinities = source is not None and _is_infinite(tuple(source.attrs.values()))
        for x in handles(values):
            if isinstance(x.type, TensorType) and x.type.is_float:
                debug.check_finite(
                    x,
                    *(iteration for iteration, _ in around),
                    *operands,
                    op=name,
                    loops=[loop for _, loop in around],
                    infinities=self._infinities and not makes_infinities,
                    elementwise=source is not None and source.has(Trait.ELEMENTWISE),
                )

    def _count(self, loop: Op) -> tuple[Value, str]:
        """A backward loop reads off its tape which iteration of the forward loop it undoes."""
        where = describe(loop.location)
        if differentiated_op(loop.location) and (tape := self._tape_of(loop)):
            push, pop, forward = tape
            iteration, words = self._iterations[forward]
            set_operands(push, [*push.operands, iteration.ssa])
            return Value.of(add_results(pop, [iteration.type])[0]), words
        with derived_from(loop):
            iteration, _ = add_iteration_counter(loop)
        kind = "backward loop" if differentiated_op(loop.location) else "loop"
        return iteration, f"the {kind} at {where}"

    def _tape_of(self, loop: Op) -> tuple[Op, Op, Op] | None:
        """The only push and the only pop of the stack that the body of `loop` pops first."""
        pop = ops_of(loop.blocks[0])[0]
        if pop.definition is not cf.tuple_pop:
            return None
        pushes, pops = cf.pushes(cf.stack_of(pop)), cf.pops(cf.stack_of(pop))
        forward = parent_of(pushes[0].parent) if len(pushes) == len(pops) == 1 else None
        return (pushes[0], pop, forward) if forward in self._iterations and forward else None


def _computes(op: Op) -> bool:
    """Constants are as the user wrote them, and views, stacks and lists only pass values on."""
    definition = op.definition
    holds_values = definition is builtin.split or isinstance(definition, cf.StackOp)
    return bool(op.operands) and not (definition.has(Trait.VIEW) or holds_values)


def _is_infinite(attribute: Any) -> bool:
    if isinstance(attribute, tuple):
        return any(map(_is_infinite, attribute))
    return isinstance(attribute, float) and bool(np.isinf(attribute))
