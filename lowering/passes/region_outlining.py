"""Region outlining: moves each maximal run of compilable ops into a `pd_kernel.jit_kernel`.

A region compiles to one native function, with its loops and branches. Other ops stay outside.

    %0 = exp(%x)             %1 = jit_kernel(%x) { ^bb0(%a):
    %1 = sin(%0)        ->     %0 = exp(%a); %s = sin(%0); yield(%s) }
    %2 = all_reduce(%1)      %2 = all_reduce(%1)
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import cast

from xdsl.ir import Block, SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import handles
from pir.core.definition.inputs_outputs import inputs_of, outputs_of
from pir.core.definition.op_def import has_complex
from pir.core.ir.interfaces import IfLike, LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, tensor_type
from pir.core.operation import (
    Op,
    has_loop,
    loop_around,
    ops_of,
    outer_values,
    set_operand,
    users,
    walk,
)
from pir.core.program import Program
from pir.dialects import cf, pd_kernel
from pir.dialects.pd_op.indexing.read_write import Update, selection_of

# Costs in copied bytes: of calling an array kernel, and of each element that it scatters.
_COPIED_PER_CALL, _COPIED_PER_ELEMENT = 1 << 16, 1 << 10
_CONTROL = (LoopLike, IfLike, cf.yield_, cf.stack_create)


def outline_native_regions(program: Program) -> None:
    """A stack that is used in more than one region is interpreted, with all of its ops."""
    interpreted = {op for op in program.walk() if why_not_native(op)}
    if not has_loop(program.block):  # so no loop loses its native tape
        compilable = (op for op in program.walk() if op not in interpreted)
        interpreted |= {op for op in compilable if op.definition.prefers_kernel(op)}
    while True:  # each round hands more ops to the interpreter, so this ends
        runs = list(_runs(program.block, interpreted))
        run_of = {op: number for number, run in enumerate(runs) for op in walk(run)}
        stacks = (_stack_ops(op) for op in program.walk() if op.definition is cf.stack_create)
        shared = [group for group in stacks if len(set(map(run_of.get, group))) > 1]
        copying = [op for run in runs for op in _small_updates_of_inputs(run)]
        if not (shared or copying):
            break
        interpreted.update(copying, *shared)
    fed = [op.results[0] for op in inputs_of(program.block)]
    outputs = outputs_of(program.block)
    if (
        runs
        and len(runs[0]) == len(ops_of(program.block)) - len(fed) - len(outputs)
        and runs[0][0].parent is program.block
        and not any(map(has_complex, (*inputs_of(program.block), *outputs)))
    ):
        # The kernel gets the program's own signature, so that a call can go straight to it.
        kernel = _outline(runs[0], fed, [op.operands[0] for op in outputs])
        for output, result in zip(outputs, kernel.results):
            output.operands = [result]
        return
    for run in runs:
        # A call is not worth making for constants and views alone.
        if not all(op.has(Trait.VIEW) or (not op.operands and op.definition.native) for op in run):
            _outline_among_others(run)


def _small_updates_of_inputs(run: Sequence[Op]) -> Iterator[Op]:
    """A region never writes to its inputs, so an interpreted loop would copy one each iteration."""
    made: set[SSAValue] = set()
    for op in run if loop_around(run[0]) else ():
        if isinstance(op.definition, Update) and op.operands[0] not in made and _changes_little(op):
            yield op
        else:
            made.update(op.results)


def _changes_little(update: Op) -> bool:
    part, whole = selection_of(update).shape, tensor_type(update.operands[0])
    cost = _COPIED_PER_CALL + _COPIED_PER_ELEMENT * math.prod(part)
    return DYNAMIC not in part and (cost < whole.nbytes or not whole.is_static)


def _stack_ops(stack: Op) -> list[Op]:
    return [stack, *(op for handle in stack.results for op in users(handle))]


def why_not_native(op: Op) -> str | None:
    """What about `op` itself keeps it out of native code, if anything does."""
    definition = op.definition.semantics(op)
    if has_complex(op):
        return "it takes whole complex numbers, which native code holds in two parts"
    if op.kind in _CONTROL or isinstance(definition, cf.StackOp) or definition.is_native(op):
        return None
    if loop_around(op) and definition.kernel and not definition.has_effect:
        # Native code calls the kernel, which spares the rest of the loop. A user's gets copies.
        nbytes = sum(getattr(x.type, "nbytes", 0) for x in (*op.operands, *op.results))
        if definition.is_built_in or nbytes <= _COPIED_PER_CALL:
            return None
    if definition.native:
        return "it has only an array kernel for sizes that are known only at run time"
    return "it has only an array kernel"


def _runs(block: Block, interpreted: set[Op]) -> Iterator[list[Op]]:
    ops = [op for op in ops_of(block) if not op.has(Trait.TERMINATOR)]
    for is_native, run in groupby(ops, lambda op: interpreted.isdisjoint(walk([op]))):
        if is_native:
            yield list(run)
        else:
            for inner in (inner for op in run for inner in op.blocks):
                yield from _runs(inner, interpreted)


def _outline_among_others(run: Sequence[Op]) -> None:
    members = set(walk(run))
    outside = {
        x: [use for use in x.uses if use.operation not in members] for op in run for x in op.results
    }
    outputs = [x for x, uses in outside.items() if uses]
    for output, result in zip(outputs, _outline(run, outer_values(run), outputs).results):
        for use in outside[output]:
            set_operand(cast(Op, use.operation), use.index, result)


def _outline(run: Sequence[Op], inputs: Sequence[SSAValue], outputs: Sequence[SSAValue]) -> Op:
    """Move `run` into a new kernel. The caller points the users of `outputs` at its results."""
    body = Block(arg_types=[x.type for x in inputs])
    with Builder.before(run[0]), derived_from(run[0]):
        kernel = pd_kernel.jit_kernel.create(handles(inputs), [x.type for x in outputs], {}, [body])
    for op in run:
        body.add_op(cast(Block, op.parent).detach_op(op))
    with Builder(body), derived_from(run[-1]):
        cf.yield_(handles(outputs))
    arguments: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args))
    for op in walk(body):
        if any(x in arguments for x in op.operands):
            op.operands = [arguments.get(x, x) for x in op.operands]
    return kernel
