"""Copies between the host and a device. Each one to the host is a wait, so those are merged."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from itertools import dropwhile
from typing import cast

from xdsl.ir import Block, SSAValue

from pir.core.builder import Builder, derived_from
from pir.core.copying import Copier
from pir.core.flows import reachable
from pir.core.operation import (
    Op,
    add_results,
    ancestors,
    block_of,
    move_before,
    ops_of,
    outer_values,
    producer,
    replace,
    walk,
)
from pir.core.types import tensor_type
from pir.core.value import handles
from pir.dialects import cf, pd_kernel, pd_op
from pir.lowering.cuda.placement import HOST, Placement, host_readers, is_input, is_read
from pir.lowering.padding.checks import check_size
from pir.transforms.constants import is_constant


def copy_before(anchor: Op, values: Sequence[SSAValue], to: str) -> Sequence[SSAValue]:
    with Builder.before(anchor), derived_from(anchor):
        types = [x.type for x in values]
        return pd_kernel.memcpy.create(handles(values), types, {"to": to}).results


def insert_copies(block: Block, placement: Placement, device: str) -> None:
    pushes = (op for op in pd_kernel.interpreted_ops(block) if op.definition is cf.tuple_push)
    prefetched = [(push, _decided_on(push, placement)) for push in pushes]
    _copy_operands(block, placement, {True: HOST, False: device})
    for push, positions in (pair for pair in prefetched if pair[1]):
        with Builder.before(push), derived_from(push):
            pd_kernel.prefetch.create(handles(push.operands[k] for k in positions), [], {})


def insert_reads(block: Block) -> None:
    """Only the copies to the host. Fusing ops first would tie later decisions to earlier waits."""
    _copy_operands(block, Placement(block), {True: HOST})


def _copy_operands(block: Block, placement: Placement, targets: Mapping[bool, str]) -> None:
    """`targets` names the place to copy to, by whether the host wants an operand."""
    copies: dict[tuple[SSAValue, bool, Block | None], SSAValue] = {}
    ops = list(pd_kernel.interpreted_ops(block))
    branches = (op for op in ops if op.definition is pd_op.if_)
    free_branches = {op for op in branches if placement.is_on_host(op.operands[0])}
    for op, demands in [(op, list(placement.demands(op))) for op in ops]:
        for position, on_host in demands:
            value = op.operands[position]
            is_there = on_host == placement.is_on_host(value) and not is_input(value)
            if is_there or on_host not in targets:
                continue
            anchor = _anchor(op, value, free_branches)
            if (key := (value, on_host, anchor.parent)) not in copies:
                copies[key] = _moved(value, targets[on_host], anchor)
            op.operands[position] = copies[key]
    for each in (block, *(inner for op in ops for inner in op.blocks)):
        _merge_reads(each)


def _anchor(reader: Op, value: SSAValue, free_branches: Collection[Op]) -> Op:
    """A value is copied in the block that defines it: not on every trip, and with other copies.

    But a print in a branch that is taken with no wait must cost none while it is passed by.
    """
    chain = [reader, *ancestors(reader)]
    anchor = next(op for op in chain if op.parent is block_of(value))
    between = chain[1 : chain.index(anchor) + 1]
    is_optional = reader.definition.needs_host and all(op in free_branches for op in between)
    return reader if is_optional else anchor


def _decided_on(push: Op, placement: Placement) -> list[int]:
    """The positions of the numbers on the device that the host will read once they are popped."""
    popped = (x for pop in cf.pops(cf.stack_of(push)) for x in pop.results)
    numbers = (x for x in popped if tensor_type(x).size == 1 and not placement.is_on_host(x))
    return sorted({x.index + 1 for x in numbers if host_readers(x)})


def _moved(value: SSAValue, to: str, anchor: Op) -> SSAValue:
    source = producer(value)
    if to == HOST or source is None or not is_constant(source.definition):
        return copy_before(anchor, [value], to)[0]
    with Builder.before(anchor):
        return Copier().copy([source])[0].results[0]


def _merge_reads(block: Block) -> None:
    """A copy to the host joins the one before it, if what it copies can be computed by then."""
    latest: Op | None = None
    since: dict[Op, int] = {}
    has_printed = False
    for position, op in enumerate(ops_of(block)):
        if not is_read(op):
            since[op] = position
            has_printed |= may_print(op)
            continue
        needed = computing(op.operands, since)
        may_cut_off = has_printed and any(x.definition.can_raise(x) for x in needed)
        if latest is None or latest in needed or may_cut_off or not all(map(_can_move, needed)):
            latest, since, has_printed = op, {op: position}, False
            continue
        checks = checks_ahead_of(needed, since)
        if latest not in checks and all(map(_can_move, checks)):
            needed |= checks
        for early in sorted(needed, key=since.pop):
            move_before(early, latest)
        latest.operands = [*latest.operands, *op.operands]
        replace(op, add_results(latest, op.result_types))


def computing(values: Sequence[SSAValue], among: Collection[Op]) -> set[Op]:
    """Those of `among` that `values` depend on."""

    def sources(values: Sequence[SSAValue]) -> list[Op]:
        return [cast(Op, x.owner) for x in values if x.owner in among]

    return reachable(sources(values), lambda op: sources(outer_values([op])))


def checks_ahead_of(moving: Collection[Op], among: Collection[Op]) -> set[Op]:
    """Those of `among` that must move too, or an op might fail first on what a check refuses.

    `among` is in the order of the program.
    """
    risky = {op for op in moving if op.definition.can_raise(op)}
    earlier = dropwhile(lambda op: op not in risky, reversed(list(among))) if risky else ()
    checks = (op for op in earlier if op.definition in (pd_op.check_count, check_size))
    return computing([op.results[0] for op in checks], among)


def may_print(op: Op) -> bool:
    """What can raise must not move ahead of such an op, or the user would not see its output."""
    return any(inner.definition.needs_host for inner in walk([op]))


def _can_move(op: Op) -> bool:
    is_plain = not (op.regions or op.definition.has_effect)
    return is_plain or op.definition in (pd_kernel.memcpy, pd_kernel.jit_kernel)
