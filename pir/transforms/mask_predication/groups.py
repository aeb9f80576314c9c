"""Grouping the values that have the rows of one mask, across loops, branches and tapes."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, Shape, TensorType, tensor_type
from pir.core.operation import Op, defined_by, walk
from pir.core.support.graphs import FlowGraph
from pir.dialects import builtin, cf
from pir.transforms.mask_predication.masks import (
    counted_rows,
    mask_identity,
    mask_shape,
    selects_rows,
)
from pir.transforms.value_numbering import Numbering


class Group(NamedTuple):
    """Values whose dynamic sizes derive from each other, or that are operands of one op."""

    values: set[SSAValue]
    #: The ops that use or define the values, in program order.
    ops: list[Op]
    #: Those of the ops that introduce a dynamic size.
    sources: list[Op]

    @property
    def mask_shape(self) -> Shape:
        return mask_shape(self.sources[0])

    @property
    def rows(self) -> int:
        return math.prod(self.mask_shape)

    def has_one_mask(self, numbering: Numbering) -> bool:
        """Whether each value has one dynamic axis, and all of those run over the same rows."""
        stacks = (cf.stack_of(op) for op in self.ops if cf.is_stack_op(op.definition))
        return (
            min(self.mask_shape) > 0
            and len({mask_identity(op, numbering) for op in self.sources}) == 1
            and all(map(cf.is_mirrored, stacks))
            and all(tensor_type(x).shape.count(DYNAMIC) == 1 for x in self.values)
        )


def is_dynamic(x: Hashable) -> bool:
    return isinstance(x, SSAValue) and isinstance(x.type, TensorType) and not x.type.is_static


def hands_on(op: Op) -> bool:
    """Whether `op` only forwards values, as control flow and stack ops do."""
    return bool(op.regions) or cf.is_stack_op(op.definition) or op.has(Trait.TERMINATOR)


def _connected(op: Op) -> Iterator[Sequence[Hashable]]:
    if not hands_on(op):
        yield [op, *filter(is_dynamic, (*op.inputs, *counted_rows(op), *op.results))]
    elif not op.has(Trait.TERMINATOR):
        flows = ([*sources, *targets] for sources, targets in op.definition.flows(op))
        yield from (together for together in flows if any(map(is_dynamic, together)))


def groups_of(block: Block, is_source: Callable[[Op], bool] = selects_rows) -> Iterator[Group]:
    ops = [op for op in walk(block) if op.definition is not builtin.combine]
    graph = FlowGraph((together, together) for op in ops for together in _connected(op))
    touching: defaultdict[Hashable, list[int]] = defaultdict(list)
    for number, op in enumerate(ops):
        for x in (op, *filter(is_dynamic, (*op.inputs, *defined_by(op)))):
            touching[x].append(number)
    seen: set[Hashable] = set()
    for source in filter(is_source, ops):
        if source not in seen:
            seen |= (component := graph.downstream_of([source]))
            members = [ops[k] for k in sorted({k for x in component for k in touching[x]})]
            values = {x for x in component if isinstance(x, SSAValue)}
            yield Group(values, members, list(filter(is_source, members)))
