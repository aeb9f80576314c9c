"""How families of ops run on all lanes at once, with the lanes along a new first axis."""

from __future__ import annotations

from collections.abc import Sequence
from functools import singledispatch
from typing import Any, NamedTuple

from pir.core.building.value import Tensor, Value
from pir.core.definition import OpDef
from pir.core.ir.types import tensor_type
from pir.core.operation import Op
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.arithmetic import AddN
from pir.dialects.pd_op.elementwise.base import Elementwise
from pir.dialects.pd_op.indexing.read_write import Index, Slice, Update
from pir.dialects.pd_op.indexing.selection import Selection
from pir.dialects.pd_op.indexing.subscript import fill
from pir.dialects.pd_op.linalg.linear_systems import OnSquareMatrices
from pir.dialects.pd_op.linalg.products import Matmul
from pir.dialects.pd_op.nn.convolution import Conv
from pir.dialects.pd_op.nn.normalisation import WithinLines
from pir.dialects.pd_op.nn.pooling import ReduceWindows
from pir.dialects.pd_op.nn.unfolding import AddPatches, Patches
from pir.dialects.pd_op.reduction.cumulative import Sweep
from pir.dialects.pd_op.reduction.reductions import OverAxes, ReduceAs
from pir.dialects.pd_op.reduction.searching import ArgExtreme, SearchSorted
from pir.dialects.pd_op.reduction.sorting import Ordering
from pir.dialects.pd_op.shape.dynamic_shapes import expand_to, reshape_to, size_of, sizes_of
from pir.dialects.pd_op.shape.joining import Concat, SplitAs, Stack
from pir.dialects.pd_op.shape.layout import (
    CheckSizes,
    Expand,
    ExpandAs,
    Reshape,
    ReshapeAs,
    Squeeze,
    Transpose,
    Unsqueeze,
)
from pir.dialects.pd_op.shape.padding import Pad
from pir.dialects.pd_op.shape.shifting import Roll
from pir.transforms.loop_utils import repeated


class Lane(NamedTuple):
    """An operand, and whether it has the axis of lanes."""

    value: Value
    varies: bool

    @property
    def ndim(self) -> int:
        return self.value.ndim - self.varies

    def aligned(self, ndim: int) -> Tensor:
        """So that it broadcasts, lane by lane, against a tensor of rank `ndim`."""
        if not self.varies or self.ndim == ndim:
            return self.value
        return pd_op.unsqueeze(self.value, range(1, 1 + ndim - self.ndim))

    def spread(self, lanes_of: Value) -> Tensor:
        return self.value if self.varies else repeated(self.value, lanes_of)

    def row(self, lane: Value) -> Tensor:
        return self.value[lane] if self.varies else self.value


Operands = Sequence[Lane]


@singledispatch
def batched(family: OpDef, op: Op, operands: Operands, lanes_of: Value) -> Any:
    """The results of `op` for as many lanes as `lanes_of` has rows, or None if no rule fits."""
    return None


@batched.register
def _broadcast(family: Elementwise | OnSquareMatrices, op: Op, operands: Operands, _: Value) -> Any:
    ndim = tensor_type(op.results[0]).ndim
    return family.build(*(x.aligned(ndim) for x in operands), **op.attrs)


@batched.register(AddN | Concat | SplitAs | Stack | Roll | Squeeze | Unsqueeze | CheckSizes)
@batched.register(OverAxes | WithinLines | ArgExtreme | Ordering | Sweep)
def _one_axis_further(family: OpDef, op: Op, operands: Operands, lanes_of: Value) -> Any:
    attrs = op.attrs
    if (axis := attrs.get("axis")) is not None:
        attrs["axis"] = axis + 1 if isinstance(axis, int) else [k + 1 for k in axis]
    return family.build(*(x.spread(lanes_of) for x in operands), **attrs)


@batched.register
def _one_batch(
    family: Conv | Patches | AddPatches | ReduceWindows, op: Op, operands: Operands, lanes_of: Value
) -> Any:
    """These have a batch of their own, which takes in the lanes."""
    count = 2 if isinstance(family, AddPatches) else 1
    if any(x.varies for x in operands[count:]):
        return None
    images = [x.spread(lanes_of) for x in operands[:count]]
    merged = (reshape_to(x, [pd_op.numel(x, (0, 1)), *sizes_of(x)[2:]]) for x in images)
    result = family.build(*merged, *(x.value for x in operands[count:]), **op.attrs)
    return reshape_to(result, [*sizes_of(images[0])[:2], *sizes_of(result)[1:]])


@batched.register
def _transpose(family: Transpose, op: Op, operands: Operands, _: Value) -> Any:
    return family(operands[0].value, [0, *(axis + 1 for axis in op.attrs["perm"])])


@batched.register
def _reshape(family: Reshape, op: Op, operands: Operands, _: Value) -> Any:
    x = operands[0].value
    return reshape_to(x, [size_of(x, 0), *tensor_type(op.results[0]).shape])


@batched.register
def _expand(family: Expand, op: Op, operands: Operands, lanes_of: Value) -> Any:
    shape = op.attrs["shape"]
    return expand_to(operands[0].aligned(len(shape)), [size_of(lanes_of, 0), *shape])


@batched.register
def _shaped_like(family: ExpandAs | ReshapeAs, op: Op, operands: Operands, lanes_of: Value) -> Any:
    x, like = operands
    return family(x.aligned(max(x.ndim, like.ndim)), like.spread(lanes_of))


@batched.register
def _reduce_as(family: ReduceAs, op: Op, operands: Operands, lanes_of: Value) -> Any:
    x, like = operands[0], operands[1].spread(lanes_of)
    return pd_op.reshape_as(family(x.value, Lane(like, True).aligned(x.ndim)), like)


@batched.register
def _pad(family: Pad, op: Op, operands: Operands, lanes_of: Value) -> Any:
    (x, border), widths = operands, ((0, 0), *op.attrs["widths"])
    if not border.varies:
        return family(x.value, widths, constant_values=border.value)
    images = x.spread(lanes_of)
    is_inside = family(pd_op.ones_like(images, bool), widths)
    return pd_op.where(is_inside, family(images, widths), border.aligned(x.ndim))


@batched.register
def _search(family: SearchSorted, op: Op, operands: Operands, _: Value) -> Any:
    table, values = operands
    return None if table.varies else family.build(table.value, values.value, **op.attrs)


@batched.register
def _matmul(family: Matmul, op: Op, operands: Operands, _: Value) -> Any:
    x, y = operands
    if not y.varies and y.ndim <= 2:
        return x.value @ y.value
    if not x.varies and x.ndim <= 2 and y.ndim == 1:
        return y.value @ x.value.T
    vectors = [axis for axis, side in ((-2, x), (-1, y)) if side.ndim == 1]
    x = Lane(pd_op.unsqueeze(x.value, -2), x.varies) if x.ndim == 1 else x
    y = Lane(pd_op.unsqueeze(y.value, -1), y.varies) if y.ndim == 1 else y
    ndim = max(x.ndim, y.ndim)
    product = x.aligned(ndim) @ y.aligned(ndim)
    return pd_op.squeeze(product, vectors) if vectors else product


def _subscript(op: Op, x: Lane, indices: Operands) -> tuple[tuple[Any, ...], list[int]]:
    """One that selects the same in each lane, and the order that then puts the lanes first."""
    key, kinds = op.attrs["key"], list(map(tensor_type, op.operands))
    own = Selection(key, kinds[0].shape, kinds[len(kinds) - len(indices) :])
    rank, position = len(own.array_shape), own.array_position
    subscript = fill(key, [index.aligned(rank) for index in indices])
    axes = list(range(len(own.shape) + 1))
    if not any(index.varies for index in indices):
        subscript, lanes = (slice(None), *subscript), 0 if own.arrays_stay else rank
    elif not x.varies:
        lanes = position
    else:  # an index array for the lanes draws the axes of the others to the front
        counted = Lane(pd_op.iota(pd_op.numel(x.value, 0)), True)
        subscript, lanes = (counted.aligned(rank), *subscript), 0
        axes[1 : 1 + rank + position] = axes[1 + rank : 1 + rank + position] + axes[1 : 1 + rank]
    return subscript, [axes.pop(lanes), *axes]


@batched.register
def _index(family: Index | Slice, op: Op, operands: Operands, _: Value) -> Any:
    x, *indices = operands
    subscript, order = _subscript(op, x, indices)
    part = pd_op.index.select(x.value, subscript)
    return part if order == sorted(order) else pd_op.transpose(part, order)


@batched.register
def _update(family: Update, op: Op, operands: Operands, lanes_of: Value) -> Any:
    target, value, *indices = operands
    x = target.spread(lanes_of)
    subscript, order = _subscript(op, Lane(x, True), indices)
    part = value.aligned(len(order) - 1)
    if order != sorted(order):
        part = pd_op.unsqueeze(part, range(len(order) - part.ndim))
        part = pd_op.transpose(part, [order.index(axis) for axis in range(len(order))])
    return family.update(x, subscript, part)
