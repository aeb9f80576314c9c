"""Whether all rows cost little more than finding those that are selected, however few they are.

Work is counted in elements of a cheap op, such as an add.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

from pir.core.operation import Op, ancestors
from pir.core.types import DYNAMIC, tensor_type
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.indexing import Index, Update
from pir.dialects.pd_op.reduction import Numel, ReduceAs, Reduction
from pir.transforms.numbering import Numbering
from pir.transforms.uncompact.groups import Group, hands_on, is_dynamic
from pir.transforms.uncompact.masks import with_rows
from pir.transforms.uncompact.subscripts import is_by_positions, selection_of

_DEAR, _SCATTERED = 4, 16  # for an element of an op such as `exp`, and one that an index finds
_COMPACTING = 32  # for an element of a mask: what finding, gathering and scattering it can take
_PRODUCTS_AT_ONCE = 4


class Allowance(NamedTuple):
    #: The work that takes as long as one op of dynamic shape takes to start.
    per_op: int
    #: The elements that an entry of a tape may have, if no variable of its loop has as many.
    taped: int


FOR_NATIVE_CODE = Allowance(per_op=1 << 14, taped=1 << 10)
FOR_GPU = Allowance(per_op=1 << 20, taped=1 << 16)


def is_affordable(group: Group, allowance: Allowance, numbering: Numbering) -> bool:
    computing = [op for op in group.ops if not hands_on(op)]
    is_mask = group.sources[0].definition is pd_op.nonzero
    spared = allowance.per_op * len(computing) + is_mask * _COMPACTING * group.rows
    return sum(_work(op, group.rows, numbering) for op in computing) <= spared and all(
        with_rows(x, group.rows).size <= max([allowance.taped, *_sizes_of_state(push)])
        for push in group.ops
        if push.definition is cf.tuple_push
        for x in group.values.intersection(push.operands)
    )


def _sizes_of_state(push: Op) -> Iterator[int]:
    loops = (op for op in ancestors(push) if op.definition.is_loop)
    return (tensor_type(x).size for loop in loops for x in loop.results)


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
