"""Finding all that has the rows of one mask, across loops, branches and tapes, and rewriting it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple, cast

from xdsl.ir import Block, SSAValue

from pir.core.builder import Builder, derived_from
from pir.core.definition import unpack
from pir.core.expansion import expand
from pir.core.flows import FlowGraph
from pir.core.operation import Op, add_results, defined_by, parent_of, replace, walk
from pir.core.types import BOOL, DYNAMIC, TensorType, tensor_type
from pir.core.value import Value, handles
from pir.dialects import builtin, cf, pd_op
from pir.transforms.numbering import Numbering, is_retraced
from pir.transforms.uncompact.rules import Rewrite, Site, flat_mask, rewrite_for, with_rows

MOST_TAPED = 1 << 16  # elements; of a larger array, a tape takes only the rows that are selected


class _Group(NamedTuple):
    """All that is tied to a `nonzero`, and in their order the ops that touch it."""

    mask: TensorType
    values: set[SSAValue]
    ops: list[Op]


class _Step(NamedTuple):
    op: Op
    #: The `nonzero`, pop or branch from which `op` gets the mask.
    giver: Op
    #: None if `op` only hands rows on.
    rewrite: Rewrite | None


def uncompact(block: Block, most_elements: int, *, is_final: bool) -> int:
    """Rewrites each mask in `block` that can do without its count, and tells how many.

    No value gets more than `most_elements`, unless its mask has as many. `is_final` promises that
    no gradient is taken later.
    """
    if not any(op.definition is pd_op.nonzero for op in walk(block)):
        return 0
    _expand_composites(block)
    numbering = Numbering(block)
    groups = (x for x in _groups(block) if _is_one_mask(x, numbering, most_elements))
    plans = [(group, _steps(group, block, numbering, is_final)) for group in groups]
    possible = [(group, steps) for group, steps in plans if steps]
    for group, steps in possible:
        _rewrite(group, steps)
    return len(possible)


def _is_dynamic(x: Hashable) -> bool:
    return isinstance(x, SSAValue) and isinstance(x.type, TensorType) and not x.type.is_static


def _expand_composites(block: Block) -> None:
    """Such as `mean` and the ops of a gradient, which a program has until it is lowered."""

    def is_expanded(op: Op) -> bool:
        kind = op.definition
        keeps_gradient = kind.differentiable and kind is not pd_op.custom_vjp
        has_no_rule = kind.expand is not None and kind.kernel is None and not kind.is_elementwise
        return has_no_rule and keeps_gradient and any(map(_is_dynamic, op.inputs))

    while composites := list(filter(is_expanded, walk(block))):
        for op in composites:
            with Builder.before(op), derived_from(op):
                replace(op, [x.ssa for x in expand(op.definition, handles(op.inputs), op.attrs)])


def _hands_on(op: Op) -> bool:
    return bool(op.regions) or cf.is_stack_op(op.definition) or op.definition.is_terminator


def _ties(op: Op) -> Iterator[Sequence[Hashable]]:
    """The values and slots that have their dynamic sizes from each other, or meet in `op`."""
    if not _hands_on(op):
        yield list(filter(_is_dynamic, (*op.inputs, *op.results)))
    elif not op.definition.is_terminator:
        flows = ([*sources, *targets] for sources, targets in op.definition.flows(op))
        yield from (together for together in flows if any(map(_is_dynamic, together)))


def _groups(block: Block) -> Iterator[_Group]:
    ops = [op for op in walk(block) if op.definition is not builtin.combine]
    graph = FlowGraph((together, together) for op in ops for together in _ties(op))
    touching: defaultdict[Hashable, list[int]] = defaultdict(list)
    for number, op in enumerate(ops):
        for x in filter(_is_dynamic, (*op.inputs, *defined_by(op))):
            touching[x].append(number)
    seen: set[Hashable] = set()
    for op in ops:
        if op.definition is pd_op.nonzero and op.results[0] not in seen:
            seen |= (tied := graph.downstream_of(op.results))
            yield _Group(
                tensor_type(op.operands[0]),
                {x for x in tied if isinstance(x, SSAValue)},
                [ops[k] for k in sorted({k for x in tied for k in touching[x]})],
            )


def _is_one_mask(group: _Group, numbering: Numbering, most_elements: int) -> bool:
    """Whether the group's one dynamic size is the count of one mask, and it may grow to all."""
    size, finders = group.mask.size, (op for op in group.ops if op.definition is pd_op.nonzero)
    stacks = [cf.stack_of(op) for op in group.ops if cf.is_stack_op(op.definition)]
    limit = min(most_elements, MOST_TAPED) if stacks else max(most_elements, size)
    return (
        size > 0
        and len({numbering.original(op.operands[0]) for op in finders}) == 1
        and all(map(is_retraced, stacks))
        and all(tensor_type(x).shape.count(DYNAMIC) == 1 for x in group.values)
        and all(with_rows(x, size).size <= limit for x in _apart_from_positions(group))
    )


def _apart_from_positions(group: _Group) -> Iterator[SSAValue]:
    """What `nonzero` finds is as a rule not needed afterwards."""
    found = {op.results[0] for op in group.ops if op.definition is pd_op.nonzero}
    return (x for x in group.values if x not in found)


def _steps(group: _Group, block: Block, numbering: Numbering, is_final: bool) -> list[_Step] | None:
    """None if some op needs the count."""
    givers: dict[SSAValue, Op] = {}
    steps = []
    for op in group.ops:
        read = [x for x in op.inputs if x in group.values]
        if not all(x in givers for x in read):  # it comes from outside `block`
            return None
        giver, rewrite = givers[read[0]] if read else op, None
        givers.update((x, giver) for x in defined_by(op) if x in group.values)
        if _hands_on(op):
            if (op is block.last_op and op.definition.is_terminator) or _tests_rows(op, group):
                return None
        elif not (rewrite := rewrite_for(Site(op, group.mask.shape, numbering, is_final))):
            return None
        steps.append(_Step(op, giver, rewrite))
    return steps


def _tests_rows(op: Op, group: _Group) -> bool:
    has_condition = op.regions or (op.definition.is_terminator and _holder(op).definition.is_loop)
    return bool(has_condition) and op.operands[0] in group.values


def _holder(op: Op) -> Op:
    return cast(Op, parent_of(op.parent))


def _rewrite(group: _Group, steps: Sequence[_Step]) -> None:
    """Tapes and branches get one more value, the mask. A loop reads it from outside."""
    size, masks = group.mask.size, dict[Op, Value]()
    for op, giver, rewrite in steps:
        kind = op.definition
        with Builder.before(op), derived_from(op):
            if kind is pd_op.nonzero:
                masks[op] = flat_mask(Value.of(op.operands[0]))
            if rewrite:
                replace(op, [x.ssa for x in unpack(rewrite(masks[giver], *handles(op.inputs)))])
                continue
        for x in group.values.intersection(defined_by(op)):
            x._type = with_rows(x, size)
        if kind in (cf.tuple_pop, pd_op.if_):
            (masks[op],) = handles(add_results(op, [TensorType((size,), BOOL)]))
        elif kind is cf.tuple_push or (kind.is_terminator and not _holder(op).definition.is_loop):
            op.operands = [*op.operands, masks[giver].ssa]
