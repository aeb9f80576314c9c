"""Two checks that only kernel programs saved in format 1 hold."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from pir.core.building.value import Tensor
from pir.core.definition import Namespace, Operand
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.types import BOOL, INT64, DType
from pir.dialects.pd_op.elementwise.base import Check
from pir.dialects.pd_op.indexing.fixed_size_slices import window_fits
from pir.dialects.pd_op.indexing.subscript_encoding import from_front


class CheckIndex(Check):
    """`index` counted from the front of an axis, where it may start a window."""

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return [INT64] * 5

    def scalar(
        self,
        m: Namespace,
        index: Operand,
        size: Operand,
        span: Operand,
        reach: Operand,
        *,
        axis: int,
    ) -> Operand:
        error = partial(OutOfRangeError, f"an index is out of bounds for axis {axis}")
        m.require(window_fits(index, size, span, reach), error)
        return from_front(m, index, size)


class CheckSize(Check):
    """`size`, or unless `holds` the error `problem`."""

    def dtypes(self, *operands: Tensor, **attrs: Any) -> Sequence[DType]:
        return INT64, INT64, BOOL, INT64

    def scalar(
        self, m: Namespace, size: Operand, other: Operand, holds: Operand, *, problem: str
    ) -> Operand:
        m.require(holds, partial(OutOfRangeError if "index" in problem else Error, problem))
        return size


check_index = CheckIndex("pd_kernel.check_index")
check_size = CheckSize("pd_kernel.check_size")
