"""Products with the sparse matrices of SciPy, which are constants."""

from __future__ import annotations

from typing import Any

from pir.core.building.counterparts import is_sparse
from pir.core.building.operands import as_tensor
from pir.core.building.transactions import array_function
from pir.core.building.value import Tensor
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import (
    BOOL,
)
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import (
    sizes_of,
)


@array_function
def matmul(x: Any, y: Any) -> Tensor:
    """Each stored element adds its product to a row of the result."""
    if is_sparse(y):
        return matmul(y.T, as_tensor(x).T).T
    entries, y = x.tocoo(), as_tensor(y)
    if entries.ndim != 2 or y.ndim not in (1, 2):
        raise Error("it takes a sparse matrix, and a vector or a matrix")
    height, width = entries.shape
    y = pd_op.check_sizes(y, pd_op.full(width, False, BOOL), 0, "the inner sizes differ")
    terms = entries.data[(..., *[None] * (y.ndim - 1))] * y[entries.col]
    totals = pd_op.full_with_tensor([height, *sizes_of(y)[1:]], 0, terms.dtype)
    return pd_op.index_add(totals, entries.row, terms)
