"""The ops that select rows: `nonzero`, and a subscript with a slice that has run-time bounds."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from xdsl.ir import SSAValue

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import BOOL, DYNAMIC, INT64, Shape, TensorType, tensor_type
from pir.core.operation import Op, producer
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.read_write import Index, Update, indices_of
from pir.dialects.pd_op.indexing.subscript import fill, from_front, with_axes
from pir.dialects.pd_op.support.promotion import convert
from pir.transforms.value_numbering import Numbering


def with_rows(x: SSAValue, count: int) -> TensorType:
    kind = tensor_type(x)
    return kind.with_shape(count if size == DYNAMIC else size for size in kind.shape)


def axis_of_rows(x: SSAValue) -> int | None:
    shape = tensor_type(x).shape
    return shape.index(DYNAMIC) if DYNAMIC in shape else None


def aligned(mask: Value, axis: int, rank: int) -> Tensor:
    return mask.reshape(-1, *[1] * (rank - axis - 1))


def flat_mask(x: Value) -> Tensor:
    return (x if x.dtype == BOOL else x != 0).reshape(-1)


def counted_rows(op: Op) -> list[SSAValue]:
    """For `iota(n)` or `full(n)`, the value of whose rows `n` is the count, if there is one."""
    is_sized = op.definition in (pd_op.iota, pd_op.full_with_tensor) and len(op.operands) == 1
    count = producer(op.operands[0]) if is_sized else None
    if count is None or count.definition is not pd_op.numel:
        return []
    return [x for x in count.operands if count.attrs["axis"] == (axis_of_rows(x),)]


def bounds_of(part: Any) -> list[SSAValue]:
    """Those of an entry of a subscript that are known only at run time."""
    bounds = (part.start, part.stop, part.step) if isinstance(part, slice) else ()
    return [x for x in bounds if isinstance(x, SSAValue)]


def run_time_slice(op: Op) -> tuple[slice, int] | None:
    """The first in the subscript of `op`, if it has any, and the size of the axis that it cuts."""
    if not isinstance(op.definition, Index | Update):
        return None
    shape = tensor_type(op.operands[0]).shape
    parts = with_axes(fill(op.attrs["key"], indices_of(op)), len(shape))
    return next(((part, shape[axis]) for part, axis in parts if bounds_of(part)), None)


def selects_rows(op: Op) -> bool:
    return op.definition is pd_op.nonzero or run_time_slice(op) is not None


def mask_shape(op: Op) -> Shape:
    cut = run_time_slice(op)
    return (cut[1],) if cut else tensor_type(op.operands[0]).shape


def mask_identity(op: Op, numbering: Numbering) -> Hashable:
    """Equal for two ops that select the same rows."""
    if (cut := run_time_slice(op)) is None:
        return numbering.original(op.operands[0])
    part, size = cut
    ends = part.start or 0, part.stop
    return size, *(numbering.original(x) if isinstance(x, SSAValue) else x for x in ends)


def build_mask(op: Op) -> Tensor:
    """A bool for each row."""
    if (cut := run_time_slice(op)) is None:
        return flat_mask(Value.of(op.operands[0]))
    part, size = cut
    positions = pd_op.iota(size)

    def position_of(bound: SSAValue | int) -> Tensor:
        if isinstance(bound, int):
            return slice(bound).indices(size)[1]
        return from_front(pd_op, convert(Value.of(bound), INT64), size)

    if part.stop is None:
        return positions >= position_of(part.start)
    is_before_stop = positions < position_of(part.stop)
    return is_before_stop & (positions >= position_of(part.start)) if part.start else is_before_stop
