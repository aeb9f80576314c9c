"""Copy insertion: a `pd_kernel.memcpy` wherever an op needs an operand from the other place.

`Placement` says where each value is and where each op wants it. Feeds and parameters may arrive on
either place, so they always get a copy, which does nothing at run time if they are there already.

    %x = data()                    %x = data()
    %c = any(%x)                   %0 = memcpy(%x) {to = "cuda0"}
    if(%c) {...}              ->   %c = any(%0)
                                   %1 = memcpy(%c) {to = "cpu"}
                                   if(%1) {...}
"""

from __future__ import annotations

from collections.abc import Collection

from xdsl.ir import Block, SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Value
from pir.core.cloning import Cloner
from pir.core.ir.interfaces import IfLike
from pir.core.operation import Op, ancestors, block_of, producer
from pir.dialects import pd_kernel
from pir.lowering.cuda.placement import HOST, Placement, is_input
from pir.transforms.constants import is_constant


def insert_copies(block: Block, placement: Placement, device: str) -> None:
    copies: dict[tuple[SSAValue, bool, Block | None], SSAValue] = {}
    ops = list(pd_kernel.interpreted_ops(block))
    branches = (op for op in ops if op.implements(IfLike))
    host_branches = {op for op in branches if placement.is_on_host(op.operands[0])}
    for op, demands in [(op, list(placement.demands(op))) for op in ops]:
        for position, on_host in demands:
            value = op.operands[position]
            if on_host == placement.is_on_host(value) and not is_input(value):
                continue
            anchor = _anchor(op, value, host_branches)
            if (key := (value, on_host, anchor.parent)) not in copies:
                copies[key] = _copy(value, HOST if on_host else device, anchor)
            op.operands[position] = copies[key]


def _anchor(reader: Op, value: SSAValue, host_branches: Collection[Op]) -> Op:
    """The op to copy before. It is in the block that defines `value`, so no loop repeats the copy.

    But a print under conditions on the host must not synchronise when it is skipped.
    """
    chain = [reader, *ancestors(reader)]
    anchor = next(op for op in chain if op.parent is block_of(value))
    between = chain[1 : chain.index(anchor) + 1]
    is_optional = reader.definition.needs_host and all(op in host_branches for op in between)
    return reader if is_optional else anchor


def _copy(value: SSAValue, to: str, anchor: Op) -> SSAValue:
    """A constant is made again on the device, which needs no transfer."""
    source = producer(value)
    if to != HOST and source is not None and is_constant(source.definition):
        with Builder.before(anchor):
            return Cloner().copy([source])[0].results[0]
    with Builder.before(anchor), derived_from(anchor):
        return pd_kernel.memcpy.create([Value.of(value)], [value.type], {"to": to}).results[0]
