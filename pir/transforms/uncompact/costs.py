"""Whether all rows cost little more than finding those that are selected, however few they are.

Work is counted in elements of a cheap op, such as an add.
"""

from __future__ import annotations

import math
from collections import defaultdict
from typing import NamedTuple

from xdsl.ir import SSAValue

from pir.core.operation import Op, ancestors, loop_around, producer
from pir.core.types import DYNAMIC, tensor_type
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.indexing import Index, Update, selection_of
from pir.dialects.pd_op.loops import counter_of
from pir.dialects.pd_op.reduction import Numel, ReduceAs, Reduction
from pir.transforms.numbering import Numbering
from pir.transforms.uncompact.groups import Group, hands_on, is_dynamic
from pir.transforms.uncompact.masks import with_rows
from pir.transforms.uncompact.subscripts import is_by_positions

_DEAR, _SCATTERED = 4, 16  # for an element of an op such as `exp`, and one that an index finds
_COMPACTING = 12  # for an element of a mask: from 2 if few are selected, to 30 if half are
_PRODUCTS_AT_ONCE = 4
_ENTRY_BYTES = 1 << 10  # about what the Python objects take in an entry with dynamic shapes
_MOST_GROWTH = 1 << 26  # bytes, of one tape


class Allowance(NamedTuple):
    #: The work that takes as long as one op of dynamic shape takes to start.
    per_op: int
    #: What is assumed of a tape whose loops have no constant bounds.
    entries: int


FOR_NATIVE_CODE = Allowance(per_op=1 << 14, entries=1 << 12)
FOR_GPU = Allowance(per_op=1 << 22, entries=1 << 6)


def is_affordable(group: Group, allowance: Allowance, numbering: Numbering) -> bool:
    """Each loop pays for itself: what is spared once does not make up for work on every trip."""
    is_mask = group.sources[0].definition is pd_op.nonzero
    balances: defaultdict[Op | None, int] = defaultdict(int)
    for op in (op for op in group.ops if not hands_on(op)):
        balances[loop_around(op)] += allowance.per_op - _work(op, group.rows, numbering)
    arrivals = (op for op in group.ops if op.definition in (pd_op.nonzero, cf.tuple_pop))
    for loop in set(map(loop_around, arrivals)) if is_mask else ():
        balances[loop] += _COMPACTING * group.rows
    pushes = (op for op in group.ops if op.definition is cf.tuple_push)
    fits_tapes = all(_fits_tape(push, group, allowance) for push in pushes)
    return fits_tapes and min(balances.values()) >= 0


def _fits_tape(push: Op, group: Group, allowance: Allowance) -> bool:
    """An entry may always double. It also gets the mask, of a byte for each row."""
    entry = set(push.operands[1:])
    kept = (with_rows(x, group.rows) for x in entry & group.values if _is_kept(x))
    growth = group.rows + sum(kind.nbytes for kind in kept)
    held = _ENTRY_BYTES + sum(tensor_type(x).nbytes for x in entry if not is_dynamic(x))
    filling = set(ancestors(push)).difference(ancestors(cf.stack_of(push)))
    trips = [_trips(op) for op in filling if op.definition.is_loop]
    entries = math.prod(filter(None, trips)) * (allowance.entries if None in trips else 1)
    return growth <= held or growth * entries <= _MOST_GROWTH


def _is_kept(x: SSAValue) -> bool:
    """Positions and zeros that stand for a shape become constants, and leave the tape."""
    op = producer(x)
    if op is not None and op.definition in (pd_op.slice, pd_op.expand_as):
        op = producer(op.operands[0])
    return op is None or op.definition not in (pd_op.nonzero, pd_op.full)


def _trips(loop: Op) -> int | None:
    bounds = counter.constant_bounds if (counter := counter_of(loop)) else None
    return max(bounds[1] - bounds[0], 1) if bounds else None


def _work(op: Op, rows: int, numbering: Numbering) -> int:
    kind = op.definition
    if kind.is_view or kind is pd_op.nonzero or isinstance(kind, Numel):
        return 0
    if isinstance(kind, Index | Update):
        part = math.prod(rows if size == DYNAMIC else size for size in selection_of(op).shape)
        return part * (_SCATTERED if is_by_positions(op, numbering) else 1)
    sizes = [with_rows(x, rows).size for x in (*op.inputs, *op.results) if is_dynamic(x)]
    if kind is pd_op.matmul:
        products = with_rows(op.results[0], rows).size * with_rows(op.inputs[0], rows).shape[-1]
        return max(*sizes, products // _PRODUCTS_AT_ONCE)
    is_cheap = kind.is_cheap or isinstance(kind, Reduction | ReduceAs)
    return max(sizes) * (1 if is_cheap else _DEAR)
