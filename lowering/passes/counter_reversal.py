"""Counter reversal: a backward loop counts down by itself, where it popped the forward counter.

    for i in range(n): push(i, v)               for i in range(n): push(v)
    while has_elements: i, v = pop()      ->    for i in reversed(range(n)): v = pop()

That shortens the tape, or leaves none, and later passes can tell how its subscripts move.
"""

from __future__ import annotations

from typing import cast

from xdsl.ir import Block

from pir.analysis.integer_ranges import Ranges, evaluate
from pir.core.building.builder import Builder, derived_from
from pir.core.building.operands import as_tensor
from pir.core.ir.interfaces import LoopLike
from pir.core.operation import Op, parent_of, producer, replace_uses, set_operand
from pir.core.program import Program
from pir.dialects import cf, pd_op
from pir.transforms.loop_utils import add_variable, also_yield


def reverse_counters(program: Program) -> int:
    ranges = Ranges()
    tapes = [op for op in program.walk() if op.definition is cf.stack_create and cf.is_mirrored(op)]
    return sum(_reverse(cf.pushes(x)[0], pop, ranges) for x in tapes for pop in cf.pops(x))


def _reverse(push: Op, pop: Op, ranges: Ranges) -> bool:
    forward, backward = parent_of(push.parent), parent_of(pop.parent)
    if not (forward and backward and forward.implements(LoopLike) and _empties(backward, pop)):
        return False
    if (counter := ranges.counter(forward)) is None:
        return False
    variable, step, count = counter
    first = ranges.form(LoopLike(forward).starts[variable.index])
    before, body = Builder.before(backward), cast(Block, pop.parent)
    if not all(map(before.sees, [*first.terms, *count.terms])):
        return False
    with derived_from(backward):
        with before:
            last, end = as_tensor(evaluate(first + (count - 1) * step)), as_tensor(evaluate(first))
            goes_on = pd_op.greater_equal if step > 0 else pd_op.less_equal
            set_operand(backward, 0, goes_on(last, end).ssa)
        current, _ = add_variable(backward, last)
        with Builder(body):
            also_yield(backward, 0, [following := current - step])
            set_operand(LoopLike(backward).terminator, 0, goes_on(following, end).ssa)
    for pushed, popped in zip(push.operands[1:], pop.results):
        if pushed is variable:
            replace_uses(popped, current.ssa)
    return True


def _empties(loop: Op, pop: Op) -> bool:
    """Whether `loop` runs while the stack of `pop` has entries for it."""
    test = producer(LoopLike(loop).next_condition) if loop.implements(LoopLike) else None
    if test and test.definition is pd_op.greater_than:
        test = producer(test.operands[0])
    asks_size = test is not None and test.definition in (cf.has_elements, cf.stack_size)
    return asks_size and cf.stack_of(cast(Op, test)) is cf.stack_of(pop)
