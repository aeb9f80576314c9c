"""The cost model: whether computing on all rows costs little more than compacting them."""

from __future__ import annotations

import math
from collections import defaultdict

from xdsl.ir import SSAValue

from pir.core.definition.op_def import SCATTERED
from pir.core.ir.types import DYNAMIC
from pir.core.operation import Op, loop_around, producer
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.indexing.read_write import Subscripted, selection_of
from pir.transforms.cost_model import Budget
from pir.transforms.mask_predication.groups import Group, hands_on, is_dynamic
from pir.transforms.mask_predication.masks import with_rows
from pir.transforms.mask_predication.subscripts import is_gather_or_scatter
from pir.transforms.value_numbering import Numbering

_COMPACTING = 12  # for an element of a mask: from 2 if few are selected, to 30 if half are


def is_affordable(group: Group, budget: Budget, numbering: Numbering) -> bool:
    """Each loop is judged alone: a saving made once cannot offset work in every iteration."""
    is_mask = group.sources[0].definition is pd_op.nonzero
    balances: defaultdict[Op | None, int] = defaultdict(int)
    for op in (op for op in group.ops if not hands_on(op)):
        balances[loop_around(op)] += budget.per_op - _work(op, group.rows, numbering)
    mask_sources = (op for op in group.ops if op.definition in (pd_op.nonzero, cf.tuple_pop))
    for loop in set(map(loop_around, mask_sources)) if is_mask else ():
        balances[loop] += _COMPACTING * group.rows
    pushes = (op for op in group.ops if op.definition is cf.tuple_push)
    fits_tapes = all(budget.allows_growth(x, x.operands[1:], _growth(x, group)) for x in pushes)
    return fits_tapes and min(balances.values()) >= 0


def _growth(push: Op, group: Group) -> int:
    """The bytes added to a tape entry, including one of mask for each row."""
    taped = filter(_is_taped, group.values.intersection(push.operands))
    return group.rows + sum(with_rows(x, group.rows).nbytes for x in taped)


def _is_taped(x: SSAValue) -> bool:
    """Positions and zeros that stand for a shape become constants, and so are not taped."""
    op = producer(x)
    if op is not None and op.definition in (pd_op.slice, pd_op.expand_as):
        op = producer(op.operands[0])
    return op is None or op.definition not in (pd_op.nonzero, pd_op.full)


def _work(op: Op, rows: int, numbering: Numbering) -> int:
    if op.definition is pd_op.nonzero:
        return 0
    if isinstance(op.definition, Subscripted):
        part = math.prod(rows if size == DYNAMIC else size for size in selection_of(op).shape)
        return part * (SCATTERED if is_gather_or_scatter(op, numbering) else 1)
    size = max(with_rows(x, rows).size for x in (*op.inputs, *op.results) if is_dynamic(x))
    operands = [with_rows(x, rows) for x in op.inputs]
    return op.definition.cost(operands, with_rows(op.results[0], rows), size)
