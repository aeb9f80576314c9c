"""Short loops whose trips follow from constants, written out trip by trip."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import Any, cast

import numpy as np
from xdsl.ir import Block, SSAValue

from pir.core.builder import Builder
from pir.core.copying import Copier
from pir.core.errors import Error
from pir.core.operation import (
    Op,
    ancestors,
    ops_of,
    producer,
    replace,
    terminator,
    users,
)
from pir.core.value import Value, handles
from pir.dialects import cf
from pir.dialects.pd_op.offsets import constant_of

MOST_UNROLLED = 512  # ops; beside more launches than that, a wait hardly counts


def trips_of(loop: Op) -> int | None:
    """Found by running what counts them. None if they are unknown, or too many to unroll."""
    (body,) = loop.blocks
    goes_on, *values = (_number(x, {}) for x in loop.operands)
    for trips in range(MOST_UNROLLED // len(ops := ops_of(body)) + 1):
        if not goes_on:
            return None if goes_on is None else trips
        known: dict[SSAValue, Any] = dict(zip(body.args, values))
        for op in ops[:-1]:
            known |= dict.fromkeys(op.results, _computed(op, known))
        goes_on, *values = (_number(x, known) for x in ops[-1].operands)
    return None


def _number(x: SSAValue, known: dict[SSAValue, Any]) -> Any:
    if x not in known:
        number = constant_of(value := Value.of(x))
        known[x] = None if number is None else np.array(number, value.dtype)
    return known[x]


def _computed(op: Op, known: dict[SSAValue, Any]) -> Any:
    family = op.definition
    if family.is_elementwise and family.is_built_in and family.kernel and not family.has_effect:
        operands = [_number(x, known) for x in op.operands]
        # Floats would do, but a device might round them to another number of trips.
        if all(x is not None and x.dtype.kind != "f" for x in operands):
            with suppress(Error, ValueError), np.errstate(all="ignore"):
                return np.asarray(family.kernel(np, *operands, **op.attrs))
    return None


def outermost_loops(op: Op) -> list[Op]:
    if op.definition.is_loop:
        return [op]
    return [loop for block in op.blocks for x in ops_of(block) for loop in outermost_loops(x)]


def unrolled_length(op: Op) -> float:
    inside = sum(unrolled_length(inner) for block in op.blocks for inner in ops_of(block)[:-1])
    if not op.definition.is_loop:
        return 1 + inside
    trips = trips_of(op)
    return math.inf if trips is None else max(trips, 1) * inside


def unroll(loop: Op, trips: int) -> None:
    (body,), values = loop.blocks, handles(loop.operands[1:])
    with Builder.before(loop):
        for _ in range(trips):
            (copier := Copier(zip(body.args, values))).copy(ops_of(body)[:-1])
            values = [copier[x] for x in terminator(body).operands[1:]]
    replace(loop, [x.ssa for x in values])


def unroll_gradient(stack: Op) -> bool:
    """Unrolls the loops that fill and empty this tape, if it can. Nothing reads it then."""
    if not (cf.is_mirrored(stack) and cf.pops(stack)):
        return False
    (push,), (pop,) = cf.pushes(stack), cf.pops(stack)
    forward, backward = (next(ancestors(op), stack) for op in (push, pop))
    loops = [op for op in (forward, backward) if op.parent is stack.parent and _is_flat_loop(op)]
    if len(loops) < 2 or unrolled_length(forward) > MOST_UNROLLED:
        return False
    tests = {producer(op.operands[0]) for op in (backward, terminator(backward.blocks[0]))}
    asking = users(stack.results[0])
    if tests != set(asking) or any(op.definition is not cf.has_elements for op in asking):
        return False
    trips = trips_of(forward) or 0
    unroll(forward, trips)
    unroll(backward, trips)
    entries, pushes, pops = [], set(cf.pushes(stack)), set(cf.pops(stack))
    for op in ops_of(cast(Block, stack.parent)):
        if op in pushes:
            entries.append(op.operands[1:])
        elif op in pops:
            replace(op, entries.pop())
    return True


def _is_flat_loop(op: Op) -> bool:
    return op.definition.is_loop and not any(inner.regions for inner in ops_of(op.blocks[0]))
