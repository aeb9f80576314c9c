"""Boolean masks in subscripts."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pir.core.building.operands import as_array, as_tensor, holds_values
from pir.core.building.value import Tensor
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef, Operand
from pir.core.definition.emitter import SizedType
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, DYNAMIC, INT64, Array, Shape, TensorType
from pir.core.support.dlpack import is_on_gpu
from pir.dialects.pd_op.indexing.subscript_encoding import is_mask, with_axes
from pir.dialects.pd_op.shape.layout import check_sizes, reshape_as, squeeze, unsqueeze
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.shape_rules import sizes_agree

MISFIT = "a mask does not match the axes that it selects from"


class Nonzero(OpDef):
    """The index of each element that is not zero, as a row of a matrix of dynamic height."""

    differentiable = False
    traits = {Trait.COMPLEX, Trait.REREADS_OPERANDS}

    def infer(self, x: TensorType) -> TensorType:
        if not x.ndim:
            raise Error("its operand needs at least one axis")
        return TensorType((DYNAMIC, x.ndim), INT64)

    def kernel(self, xp: Namespace, x: Array) -> Tensor:
        return xp.stack(xp.nonzero(x)).T

    def native_shape(self, g: Emitter, x: NativeTensor) -> Shape:
        count, ones = g.scratch((), INT64), g.map(SizedType(x.shape, INT64), lambda m, x: x != 0, x)
        g.reduce(count, ones, range(x.ndim), lambda m, a, b: a + b, 0)
        return g.sizes.new(count.load(()), like=x.size), x.ndim

    def native(self, g: Emitter, result: TensorType, x: NativeTensor) -> NativeTensor:
        """With no branch: each element stores the latest index that was found, in its row."""
        out, row = g.output(), g.variable(-1, INT64)
        latest = [g.variable(0, INT64) for _ in x.shape]

        def visit(index: Sequence[Operand]) -> None:
            is_found = x.load(index).astype(BOOL)
            row.set(following := row.get() + is_found.astype(INT64))
            for axis, (position, variable) in enumerate(zip(index, latest)):
                variable.set(found := g.m.where(is_found, g.index_value(position), variable.get()))
                out.store([g.as_index(g.m.maximum(following, 0)), axis], found)

        with g.when(g.index_value(result.shape[0]) > 0):
            g.each(x.shape, visit)
        return out


def nonzero_by_axis(x: Tensor) -> tuple[Tensor, ...]:
    """For each axis, the positions along it of the elements that are not zero."""
    found = nonzero(x)
    return tuple(found[:, axis] for axis in range(found.shape[1]))


def as_entries(subscript: Any) -> list[Any]:
    """The entries of a subscript, with lists of bools as masks."""

    def entry(x: Any) -> Any:
        if not isinstance(x, list | tuple) or not x:
            return as_tensor(x) if is_on_gpu(x) else x
        if holds_values(x):
            return as_tensor(x)
        return array if (array := as_array(x)).dtype == BOOL else x

    return [entry(x) for x in (subscript if isinstance(subscript, tuple) else (subscript,))]


def _fitted(mask: Tensor, x: Tensor, axis: int) -> Tensor:
    """`mask`, once it is known to match `x` from `axis` on."""
    covered = x.shape[axis : axis + mask.ndim]
    if not all(map(sizes_agree, mask.shape, covered)):
        raise OutOfRangeError(
            f"a mask of shape {list(mask.shape)} does not match axes of sizes {list(covered)}"
        )
    if DYNAMIC not in covered + mask.shape:
        return mask
    axes = range(axis, axis + mask.ndim)
    like = sum(coordinates(x, k) for k in axes)
    like = squeeze(like, [k for k in range(x.ndim) if k not in axes])
    return reshape_as(check_sizes(mask, like, None, MISFIT) if mask.ndim > 1 else mask, like)


def without_masks(entries: Sequence[Any], x: Tensor) -> Iterator[Any]:
    """Each mask as the indices of its true elements, whose number is static for a plain array."""
    for entry, axis in with_axes(entries, x.ndim):
        if is_mask(entry):
            mask = _fitted(entry, x, axis)
            yield from np.nonzero(mask) if isinstance(mask, np.ndarray) else nonzero_by_axis(mask)
        else:
            yield entry


def as_condition(entries: Sequence[Any], x: Tensor, value: Tensor) -> Tensor:
    """What `where` needs to write `value` through a subscript that is just one mask, or None.

    `value` must be the same for every element that the mask selects.
    """
    narrowing = [
        (entry, axis)
        for entry, axis in with_axes(entries, x.ndim)
        if entry is not ... and not (isinstance(entry, slice) and _is_whole(entry))
    ]
    if len(narrowing) != 1 or not is_mask(narrowing[0][0]):
        return None
    ((mask, axis),) = narrowing
    trailing = x.ndim - axis - mask.ndim
    if value.ndim > trailing:
        return None
    mask = _fitted(mask, x, axis)
    return unsqueeze(mask, range(-trailing, 0)) if trailing else mask


def _is_whole(part: slice) -> bool:
    return part.start is None and part.stop is None and part.step is None


nonzero = Nonzero("pd_op.nonzero")
