"""The work of the ops that stand for one of dynamic shape."""

from __future__ import annotations

import math

from pir.core.definition.op_def import EXPENSIVE, SCATTERED
from pir.core.ir.traits import Trait
from pir.core.ir.types import tensor_type
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.read_write import Index, Update, selection_of
from pir.transforms.constants import is_constant


def work(op: Op) -> int:
    family = op.definition
    if is_constant(family) or family is pd_op.positions:
        return 0
    if isinstance(family, Index | Update):
        selection = selection_of(op)
        by_index = (
            SCATTERED if family.has(Trait.UPDATE) else EXPENSIVE
        )  # reads go a vector at a time
        return math.prod(selection.shape) * (by_index if selection.array_shape else 1)
    *operands, result = map(tensor_type, (*op.operands, op.results[0]))
    return family.cost(operands, result, max(x.size for x in (*operands, result)))
