"""Paddle's tensor arrays, which become one tensor with the items along its first axis."""

from __future__ import annotations

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import INT64, TensorType
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import size_of
from pir.dialects.pd_op.support.promotion import convert
from pir.dialects.pd_op.support.shape_rules import normalise_axis
from pir.formats.paddle.operands import as_item, sizes
from pir.formats.paddle.rules import rule
from pir.formats.paddle.shape_rules import flatten
from pir.formats.paddle.tails import Tail


def empty_list(item: TensorType) -> Tensor:
    return pd_op.full((0, *(max(size, 0) for size in item.shape)), 0, item.dtype)


@rule()
def array_length(array: Value | Tail) -> Tensor:
    return pd_op.unsqueeze(array.length() if isinstance(array, Tail) else pd_op.numel(array, 0), 0)


@rule("array_read", "slice_array_dense")
def _read(array: Value | Tail, position: Value) -> Tensor:
    (at,) = sizes(position)
    return array.read(at) if isinstance(array, Tail) else array[at]


@rule()
def slice_array(array: Value, start: Value, stop: Value) -> Tensor:
    return array[slice(*sizes([start, stop]))]


@rule(gives=2, writes=0)
def array_pop(array: Value, *, index: int) -> tuple[Tensor, Tensor]:
    before = array[:index]
    return before if index == -1 else pd_op.array_extend(before, array[index + 1 :]), array[index]


@rule(writes=0)
def array_write_(array: Value | Tail, item: Value, position: Value) -> Tensor:
    (at,) = sizes(position)
    if isinstance(array, Tail):
        array.write(at, item)
        return array
    items = pd_op.unsqueeze(as_item(item, array), 0)
    if not isinstance(at, Value):
        is_at_end = at == array.shape[0]
    else:
        is_at_end = bool(at.op and at.op.definition is pd_op.numel and at.op.inputs[0] is array.ssa)
    if is_at_end:
        return pd_op.array_extend(array, items)
    added = convert(pd_op.greater_equal(at, size_of(array, 0)), INT64)
    return pd_op.index_put(pd_op.array_extend(array, items[:added]), at, items[0])


@rule()
def array_to_tensor(array: Value, *, axis: int, use_stack: bool) -> Tensor:
    axis = normalise_axis(axis, array.ndim if use_stack else array.ndim - 1)
    moved = array.transpose(*range(1, axis + 1), 0, *range(axis + 1, array.ndim)) if axis else array
    return moved if use_stack else flatten(moved, start_axis=axis, stop_axis=axis + 1)
