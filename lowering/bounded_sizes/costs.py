"""The work of the ops that stand for one of dynamic shape."""

from __future__ import annotations

import math

from pir.core.operation import Op
from pir.core.types import tensor_type
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing import Index, Update, selection_of
from pir.transforms.allowances import DEAR, SCATTERED, work_of
from pir.transforms.constants import is_constant


def work(op: Op) -> int:
    family = op.definition
    if is_constant(family) or family is pd_op.positions:
        return 0
    if isinstance(family, Index | Update):
        selection = selection_of(op)
        by_index = SCATTERED if family.is_update else DEAR  # reads go a vector at a time
        return math.prod(selection.shape) * (by_index if selection.array_shape else 1)
    *operands, result = map(tensor_type, (*op.operands, op.results[0]))
    return work_of(family, operands, result, max(x.size for x in (*operands, result)))
