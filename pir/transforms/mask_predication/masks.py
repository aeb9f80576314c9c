"""The masks of `nonzero` and of dynamic slices, and what the predication rules share."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeAlias

from xdsl.ir import SSAValue

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import BOOL, DYNAMIC, INT64, Shape, TensorType, tensor_type
from pir.core.operation import Op, producer
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.read_write import Subscripted, indices_of
from pir.dialects.pd_op.indexing.subscript_encoding import fill, from_front, with_axes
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
    """For `iota(n)` or `full(n)`, the value whose rows `n` counts, if there is one."""
    is_sized = op.definition in (pd_op.iota, pd_op.full_with_tensor) and len(op.operands) == 1
    count = producer(op.operands[0]) if is_sized else None
    if count is None or count.definition is not pd_op.numel:
        return []
    return [x for x in count.operands if count.attrs["axis"] == (axis_of_rows(x),)]


def bounds_of(part: Any) -> list[SSAValue]:
    """The run-time bounds of an entry of a subscript."""
    bounds = (part.start, part.stop, part.step) if isinstance(part, slice) else ()
    return [x for x in bounds if isinstance(x, SSAValue)]


def dynamic_slice(op: Op) -> tuple[slice, int] | None:
    """The first dynamic slice in the subscript of `op`, if any, and the size of its axis."""
    if not isinstance(op.definition, Subscripted):
        return None
    shape = tensor_type(op.operands[0]).shape
    parts = with_axes(fill(op.attrs["key"], indices_of(op)), len(shape))
    return next(((part, shape[axis]) for part, axis in parts if bounds_of(part)), None)


def selects_rows(op: Op) -> bool:
    return op.definition is pd_op.nonzero or dynamic_slice(op) is not None


def mask_shape(op: Op) -> Shape:
    cut = dynamic_slice(op)
    return (cut[1],) if cut else tensor_type(op.operands[0]).shape


def mask_identity(op: Op, numbering: Numbering) -> Hashable:
    """Equal for two ops that select the same rows."""
    if (cut := dynamic_slice(op)) is None:
        return numbering.original(op.operands[0])
    part, size = cut
    ends = part.start or 0, part.stop
    return size, *(numbering.original(x) if isinstance(x, SSAValue) else x for x in ends)


def build_mask(op: Op) -> Tensor:
    """A bool for each row."""
    if (cut := dynamic_slice(op)) is None:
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


#: Builds the full-size results from the mask and the full-size operands.
Rewrite: TypeAlias = Callable[..., Tensor]


class Site(NamedTuple):
    """The op that a rule is asked to predicate."""

    op: Op
    mask_shape: Shape
    numbering: Numbering
    #: No gradient is taken later.
    is_final: bool


def same_op(op: Op, fill: Any = None) -> Rewrite:
    """Rebuild `op` on all rows. A `fill` replaces the rows that are masked out."""
    axes = [None if fill is None else axis_of_rows(x) for x in op.inputs]

    def rewrite(mask: Value, *operands: Value) -> Tensor:
        def filled(x: Value, axis: int | None) -> Tensor:
            if axis is None:
                return x
            return pd_op.where(aligned(mask, axis, x.ndim), x, pd_op.full((), fill, x.dtype))

        return op.definition.rebuild(list(map(filled, operands, axes)), op.attrs)

    return rewrite
