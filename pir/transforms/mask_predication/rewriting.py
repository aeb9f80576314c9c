"""The driver: give each group all of its rows, and pass the mask wherever they go."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from xdsl.ir import Block, SSAValue

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import Value, handles
from pir.core.definition import unpack
from pir.core.definition.composite import expand
from pir.core.ir.interfaces import IfLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, TensorType
from pir.core.ir.xdsl_adapter import set_type
from pir.core.operation import Op, add_results, defined_by, ends_iteration, replace, walk
from pir.dialects import cf, pd_op
from pir.transforms.cost_model import Budget
from pir.transforms.mask_predication.costs import is_affordable
from pir.transforms.mask_predication.groups import Group, groups_of, hands_on, is_dynamic
from pir.transforms.mask_predication.masks import (
    Rewrite,
    Site,
    build_mask,
    counted_rows,
    selects_rows,
    with_rows,
)
from pir.transforms.mask_predication.rules import rewrite_for
from pir.transforms.value_numbering import Numbering


class _Step(NamedTuple):
    op: Op
    #: The source, pop or branch from which `op` gets the mask.
    source: Op
    #: None if `op` only forwards values.
    rewrite: Rewrite | None


def predicate_masks(
    block: Block, budget: Budget, gains: Callable[[Op], bool], *, is_final: bool
) -> bool:
    """Predicate each group that does not need its rows compacted. Returns whether any was.

    `gains` picks the row-selecting ops that are worth it. `is_final` promises that no gradient is
    taken later.
    """
    if not any(selects_rows(op) and gains(op) for op in walk(block)):
        return False
    _expand_composites(block)
    numbering, plans = Numbering(walk(block)), []
    for group in groups_of(block):
        if any(map(gains, group.sources)) and group.has_one_mask(numbering):
            steps = _steps(group, block, numbering, is_final)
            if steps and is_affordable(group, budget, numbering):
                plans.append((group, group.rows, steps))  # the sources will be gone
    for plan in plans:
        _rewrite(*plan)
    return bool(plans)


def _expand_composites(block: Block) -> None:
    """Expand composites such as `mean` and gradient ops, which have no predication rule."""

    def is_expanded(op: Op) -> bool:
        kind = op.definition
        # An op such as `logsumexp` has a more stable gradient than its expansion, so it stays.
        is_plain = kind.vjp is None or kind.has(Trait.CHEAP) or kind is pd_op.mean
        keeps_gradient = is_plain and kind.differentiable and kind is not pd_op.custom_vjp
        has_no_rule = (
            kind.expand is not None and kind.kernel is None and not kind.has(Trait.ELEMENTWISE)
        )
        return has_no_rule and keeps_gradient and any(map(is_dynamic, op.inputs))

    while composites := list(filter(is_expanded, walk(block))):
        for op in composites:
            with Builder.before(op), derived_from(op):
                replace(op, [x.ssa for x in expand(op.definition, handles(op.inputs), op.attrs)])


def _steps(group: Group, block: Block, numbering: Numbering, is_final: bool) -> list[_Step] | None:
    """None if some op needs compacted rows, or if rows enter or leave `block`."""
    sources: dict[SSAValue, Op] = {}
    steps = []
    for op in group.ops:
        read = [x for x in (*op.inputs, *counted_rows(op)) if x in group.values]
        if not all(x in sources for x in read):
            return None
        source, rewrite = sources[read[0]] if read else op, None
        sources.update((x, source) for x in defined_by(op) if x in group.values)
        if hands_on(op):
            is_result = op.has(Trait.TERMINATOR) and op.parent is block
            are_rows_tested = (op.regions or ends_iteration(op)) and op.operands[0] in read
            if is_result or are_rows_tested:
                return None
        elif not (rewrite := rewrite_for(Site(op, group.mask_shape, numbering, is_final))):
            return None
        steps.append(_Step(op, source, rewrite))
    return steps


def _rewrite(group: Group, rows: int, steps: Sequence[_Step]) -> None:
    """Tapes and branches get one more value, the mask. A loop reads it from outside."""
    masks: dict[Op, Value] = {}
    for op, source, rewrite in steps:
        if rewrite:
            with Builder.before(op), derived_from(op):
                if source is op:
                    masks[op] = build_mask(op)
                replace(op, [x.ssa for x in unpack(rewrite(masks[source], *handles(op.inputs)))])
            continue
        for x in group.values.intersection(defined_by(op)):
            set_type(x, with_rows(x, rows))
        if op.kind in (cf.tuple_pop, IfLike):
            (masks[op],) = handles(add_results(op, [TensorType((rows,), BOOL)]))
        elif not (op.regions or ends_iteration(op)):
            op.operands = [*op.operands, masks[source].ssa]
