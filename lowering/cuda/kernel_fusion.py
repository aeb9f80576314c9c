"""Kernel fusion: outlines a device's elementwise ops and reductions into `pd_kernel.jit_kernel`s.

With CuPy's kernels each op is a launch, and writes its result to memory. A fused group takes fewer
launches and keeps intermediates in registers. `kernel_codegen.py` generates its code.

    %0 = multiply(%x, %w)          %2 = jit_kernel(%x, %w) {place = "cuda0"} {
    %1 = exp(%0)              ->   ^bb0(%a, %b):
    %2 = sum(%1)                     %0 = multiply(%a, %b)
                                     %1 = exp(%0)
                                     %s = sum(%1)
                                     yield(%s)
                                   }
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from xdsl.ir import Block

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import handles
from pir.core.cloning import Cloner
from pir.core.definition.inputs_outputs import Output
from pir.core.definition.op_def import has_complex, is_static
from pir.core.ir.traits import Trait
from pir.core.operation import Op, erase, move_before, ops_of, producer, replace_uses, users
from pir.core.program import Program
from pir.core.support.graphs import reachable
from pir.dialects import cf, pd_kernel, pd_op
from pir.dialects.pd_op.reduction.reductions import Reduction
from pir.lowering.cuda.placement import Placement

_OTHER_FORMULAS = pd_op.full, pd_op.positions, pd_op.roll


def outline_cuda_kernels(program: Program, place: str) -> None:
    """A group stays open until an op outside it reads it, so unrelated ops do not split it."""
    placement = Placement(program.block)
    order = {op: position for position, op in enumerate(program.walk())}
    for block in [program.block, *(block for op in order for block in op.blocks)]:
        group: dict[Op, None] = {}
        for op in ops_of(block):
            reads_group = any(x.owner in group for x in op.operands)
            if _is_fusable(op) and not placement.runs_on_host(op):
                if reads_group or not is_rematerialised(op):
                    group[op] = None
            elif group and (reads_group or _ends_groups(op)):
                _outline(list(group), op, place, order)
                group = {}
    for op in reversed(list(pd_kernel.interpreted_ops(program.block))):
        if is_rematerialised(op) and not op.results[0].first_use:
            erase(op)


def _ends_groups(op: Op) -> bool:
    """Moving a read of a buffer past its update would keep that update from being in place."""
    return bool(op.regions) or op.has(Trait.UPDATE) or isinstance(op.definition, Output)


def _is_fusable(op: Op) -> bool:
    definition = op.definition
    is_formula = definition.has(Trait.ELEMENTWISE, Trait.VIEW)
    return (
        (is_formula or isinstance(definition, Reduction) or definition in _OTHER_FORMULAS)
        and definition.native is not None
        and not (definition.has_effect or definition.can_raise(op))
        and is_static(op)
        and not (has_complex(op) or op.has(Trait.CALLS_LIBRARY))
    )


def is_rematerialised(op: Op) -> bool:
    """A view or a constant. Each group recomputes it, so that it is never stored."""
    return (op.has(Trait.VIEW) or op.definition is pd_op.full) and _is_fusable(op)


def _rematerialised_sources(op: Op) -> Iterator[Op]:
    return (source for x in op.operands if (source := producer(x)) and is_rematerialised(source))


def _outline(group: Sequence[Op], before: Op, place: str, order: Mapping[Op, int]) -> None:
    """The views of its results that other ops read stay outside the kernel."""
    inside = set(group)
    for op in reversed(group):
        if is_rematerialised(op) and not inside.issuperset(users(op.results[0])):
            inside.remove(op)
    computing = [op for op in group if not is_rematerialised(op)]
    outputs = [x for op in computing for x in op.results if not inside.issuperset(users(x))]
    members = sorted(reachable(computing, _rematerialised_sources), key=order.__getitem__)
    made = {x for op in members for x in op.results}
    inputs = list(dict.fromkeys(x for op in members for x in op.operands if x not in made))
    body, types = Block(arg_types=[x.type for x in inputs]), [x.type for x in outputs]
    cloner = Cloner(zip(inputs, handles(body.args)))
    with Builder.before(before), derived_from(members[-1]):
        kernel = pd_kernel.jit_kernel.create(handles(inputs), types, {"place": place}, [body])
        with Builder(body):
            cloner.copy(members)
            cf.yield_([cloner[x] for x in outputs])
    for old, new in zip(outputs, kernel.results):
        replace_uses(old, new)
    for op in group:
        if op in inside:
            erase(op)
        else:
            move_before(op, before)
