"""Checkpointing: reversing a loop from a few saved states, with Griewank's binomial schedule.

The forward loop only counts its iterations. With `s` states kept, `C(s + r, r)` iterations are
reversed while none is recomputed more than `r` times, which is the least that is possible.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from xdsl.ir import Block, SSAValue

from pir.analysis.carried_buffers import carried_from, is_large, only_written
from pir.core.building.builder import Builder, current_builder
from pir.core.building.operands import as_tensor
from pir.core.building.transactions import transaction
from pir.core.building.value import Tensor, Value, handles
from pir.core.cloning import Cloner
from pir.core.diagnostics.errors import Error
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import INT64, TensorType
from pir.core.operation import Op, ops_of, outer_values, producer, replace, terminator
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.control.loops import repeat
from pir.transforms.loop_utils import (
    add_iteration_counter,
    add_variable,
    also_yield,
    extend_results,
    uses_outer_stack,
)

_COUNT = TensorType((), INT64)


class Replay(NamedTuple):
    """Ops that repeat iterations of a loop, and so lead from one state to another."""

    ops: Sequence[Op]
    before: Sequence[Value]
    after: Sequence[Value]
    copies: dict[SSAValue, SSAValue]


# Given a replay and the gradients after it, builds the gradients before it.
StepBack = Callable[[Replay, Sequence[Value]], Sequence[Value]]


def reverse_from_checkpoints(
    loop: Op, step_back: StepBack, grads: Sequence[Value], grad_types: Sequence[TensorType]
) -> list[Value]:
    """Call `step_back` for each step of `loop`, last to first, and give the final gradients."""
    if uses_outer_stack(loop):
        problem = "a loop with checkpoints repeats iterations, so it cannot use an outer stack"
        raise Error(problem).at(loop)
    unread = only_written(loop)
    _, iterations = add_iteration_counter(loop)
    step = _iterations_per_step(loop, iterations, unread)
    types = [_COUNT, *(x.type for x in handles(loop.results))]
    stack, inlet, outlet = cf.stack_create(tape=True)
    cf.tuple_push(inlet, [0, *handles(loop.operands[1:])])
    replays: list[Replay] = []

    def one_iteration(state: Sequence[Value]) -> Replay:
        (body,) = loop.blocks
        cloner = Cloner(zip(body.args, state))
        ops = cloner.copy(ops_of(body)[:-1])
        after = [cloner[x] for x in terminator(body).operands[1:]]
        replays.append(Replay(ops, state, after, cloner.values))
        return replays[-1]

    def advance(stop: Tensor, time: Value, *state: Value) -> list[Value]:
        def iteration(time: Value, *state: Value) -> list[Value]:
            return [time + 1, *one_iteration(state).after]

        return repeat(lambda time, *state: time < stop, iteration, [time, *state], types)

    def several_iterations(stop: Value, time: Value, *state: Value) -> Replay:
        with transaction() as built:
            _, *after = advance(stop, time, *state)
        ops = [op for op in built if op.parent is current_builder().block]
        return Replay(ops, state, after, replays[-1].copies)

    def reverse_last(left: Value, *grads: Value) -> list[Value]:
        start = left - 1 if step is None else (left - 1) // step * step

        def save_and_advance(time: Value, *state: Value) -> list[Value]:
            slots = loop.attrs["checkpoints"] + 1 - cf.stack_size(stack)
            cf.tuple_push(inlet, [time, *state])
            if step is None:
                return advance(time + _stride(left - time, slots), time, *state)
            return advance(time + step * _stride((start - time) // step + 1, slots), time, *state)

        latest = cf.tuple_pop(outlet, types)
        time, *state = repeat(lambda time, *state: time < start, save_and_advance, latest, types)
        replay = one_iteration(state) if step is None else several_iterations(left, time, *state)
        return [start, *step_back(replay, grads)]

    _, *totals = repeat(
        lambda left, *_: left > 0, reverse_last, [iterations, *grads], [_COUNT, *grad_types]
    )
    for replay in replays:
        _skip_updates([replay.copies[x] for x in unread if x in replay.copies and producer(x)])
    return totals


def _skip_updates(unread: Sequence[SSAValue]) -> None:
    """Drop updates that nothing reads. For their index checks, each checkpoint would hold them."""
    for op in map(producer, unread):
        if op and op.parent and op.has(Trait.UPDATE):
            replace(op, op.operands[:1])


def _iterations_per_step(loop: Op, iterations: Value, unread: set[SSAValue]) -> Value | None:
    """How many iterations to reverse at once; None for one.

    Each step saves and restores the whole state. If that holds a large buffer of which an iteration
    touches only a part, a step takes as many iterations as compute that many elements. Their tape
    is then no larger than one more checkpoint.
    """
    (body,) = loop.blocks
    args, nexts = set[SSAValue](body.args), terminator(body).operands[1:]
    stops = args.union(outer_values([loop]))
    buffers = [
        result
        for arg, again, result in zip(body.args, nexts, handles(loop.results))
        if arg not in unread and is_large(arg) and carried_from(again, stops) & args
    ]
    if not buffers:
        return None
    per_iteration = _count_elements(loop, 0) // pd_op.maximum(iterations, 1) + 1
    step: Value = sum(map(pd_op.numel, buffers)) // per_iteration + 1
    return step


def _count_elements(loop: Op, start: Tensor) -> Value:
    """One more result of `loop`: `start` and the number of elements that its iterations compute."""
    with Builder.before(loop):
        so_far, total = add_variable(loop, as_tensor(start))
    also_yield(loop, 0, [_plus_elements(loop.blocks[0], so_far)])
    return total


def _plus_elements(block: Block, total: Value) -> Value:
    """`total` and the number of elements that the ops of `block` compute."""
    fixed, dynamic = 0, []
    for op in ops_of(block):
        if op.implements(LoopLike):
            total = _count_elements(op, total)
        elif op.regions:
            for position, inner in enumerate(op.blocks):
                also_yield(op, position, [_plus_elements(inner, total)])
            (total,) = extend_results(op, [_COUNT])
        elif not op.has(Trait.UPDATE, Trait.VIEW):
            made = [x for x in handles(op.results) if isinstance(x.type, TensorType)]
            fixed += sum(x.size for x in made if x.type.is_static)
            dynamic += [x for x in made if not x.type.is_static]
    with Builder(block):
        more: Value = sum(map(pd_op.numel, dynamic), total + fixed)
    return more


def _stride(iterations: Value, slots: Value) -> Any:
    """The distance to the next checkpoint, given the free `slots`, which count this one."""

    def reach(repeats: Value, with_one_less: Value) -> Tensor:
        return with_one_less * (slots + repeats) // repeats

    # `ahead` is C(slots + repeats - 1, slots), for the fewest repeats that reach the end.
    repeats, ahead = repeat(
        lambda *pair: reach(*pair) < iterations, lambda *pair: [pair[0] + 1, reach(*pair)], [1, 1]
    )
    return pd_op.minimum(ahead, iterations - ahead * slots // (slots + repeats - 1))
