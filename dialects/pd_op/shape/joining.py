"""Tensors joined along an axis, and taken apart again."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from itertools import accumulate, pairwise
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.definition import Attrs, Emitter, Namespace, NativeTensor, unpack
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, Array, Shape, TensorType
from pir.core.operation import Op
from pir.dialects.pd_op.shape.layout import reshape, reshape_as, unsqueeze
from pir.dialects.pd_op.support.batching import AlongAxis
from pir.dialects.pd_op.support.promotion import promote
from pir.dialects.pd_op.support.shape_rules import (
    is_static,
    normalise_axis,
    require_axes,
    require_one_dtype,
    shapes_agree,
)


def along(axis: int, part: Any) -> tuple[Any, ...]:
    """The subscript that takes `part` of one axis."""
    return (*[slice(None)] * axis, part)


def _items(values: Any) -> Sequence[Any]:
    """The items of a Python sequence, or of a list made by `builtin.combine`."""
    if isinstance(values, Value) and values.op and values.op.name == "builtin.combine":
        return [Value.of(item) for item in values.op.operands]
    return list(values)


def _spans(parts: Sequence[Any], axis: int) -> list[slice]:
    ends = accumulate((part.shape[axis] for part in parts), initial=0)
    return [slice(start, stop) for start, stop in pairwise(ends)]


class Concat(AlongAxis):
    """A list of tensors joined along `axis`; with None, flattened and joined."""

    traits = {Trait.ANY_LAYOUT, Trait.CHEAP, Trait.LINEAR, Trait.MOVES_ELEMENTS}

    def __call__(self, values: Any, axis: int | None = 0) -> Tensor:
        parts = promote(*_items(values))
        if axis is None:
            parts, axis = [reshape(part, -1) for part in parts], 0
        return self.build(*parts, axis=normalise_axis(axis, parts[0].ndim))

    def infer(self, *values: TensorType, axis: int) -> TensorType:
        require_one_dtype(*values)
        require_axes((axis,), values[0].ndim)
        by_axis = list(zip(*(x.shape for x in values)))
        shape = [DYNAMIC if k == axis else max(sizes) for k, sizes in enumerate(by_axis)]
        if not all(shapes_agree(x.shape, tuple(shape)) for x in values):
            raise Error(
                f"its operands must agree in rank and in every size but that of axis {axis}"
            )
        shape[axis] = DYNAMIC if DYNAMIC in by_axis[axis] else sum(by_axis[axis])
        return values[0].with_shape(shape)

    def kernel(self, xp: Namespace, *values: Array, axis: int) -> Tensor:
        return xp.concatenate(values, axis)

    def native_shape(self, g: Emitter, *values: NativeTensor, axis: int) -> Shape:
        by_axis = enumerate(zip(*(x.shape for x in values)))
        return tuple(sum(sizes) if k == axis else g.sizes.equal(*sizes) for k, sizes in by_axis)

    def native(
        self, g: Emitter, result: TensorType, *values: NativeTensor, axis: int
    ) -> NativeTensor:
        out = g.output()
        for part, span in zip(values, _spans(values, axis)):
            g.copy(out.window(axis, span.start, span.stop), part)
        return out

    def vjp(self, grad: Value, *values: Value, axis: int) -> Any:
        return split_as(grad, values, axis)


class SplitAs(AlongAxis):
    """`x` cut along `axis` into pieces with the shapes of `likes`: the inverse of `concat`."""

    traits = {Trait.INLINE_GRADIENT, Trait.LINEAR, Trait.MOVES_ELEMENTS}
    too_short = "the pieces are longer than the axis"

    def __call__(self, x: Tensor, likes: Sequence[Tensor], axis: int) -> Sequence[Tensor]:
        if is_static(x, *likes):
            return [x[along(axis, span)] for span in _spans(likes, axis)]
        return unpack(self.build(x, *likes, axis=axis))

    def rebuild(self, operands: Sequence[Value], attrs: Attrs) -> Tensor:
        return self(operands[0], operands[1:], **attrs)

    def infer(self, x: TensorType, *likes: TensorType, axis: int) -> Any:
        require_axes((axis,), x.ndim)
        return [x.with_shape(like.shape) for like in likes]

    def shape_only(self, op: Op) -> Collection[int]:
        return range(1, len(op.inputs))

    def kernel(self, xp: Namespace, x: Array, *likes: Array, axis: int) -> Any:
        spans = _spans(likes, axis)
        if spans and spans[-1].stop > x.shape[axis]:
            raise Error(f"{self.too_short}: {spans[-1].stop} and {x.shape[axis]}")
        return self.pack(tuple(x[along(axis, span)].copy() for span in spans))

    def native_shape(self, g: Emitter, x: NativeTensor, *likes: NativeTensor, axis: int) -> Any:
        needed, size = sum(like.shape[axis] for like in likes), x.shape[axis]
        fits = g.index_value(needed) <= g.index_value(size)
        g.require(
            fits, lambda *sizes: Error(f"{self.too_short}: {sizes[0]} and {sizes[1]}"), needed, size
        )
        for k in set(range(x.ndim)) - {axis}:
            g.sizes.equal(x.shape[k], *(like.shape[k] for like in likes))
        return self.pack([like.shape for like in likes])

    def native(
        self, g: Emitter, result: Any, x: NativeTensor, *likes: NativeTensor, axis: int
    ) -> Any:
        return self.pack([x.window(axis, span.start, span.stop) for span in _spans(likes, axis)])

    def vjp(self, grads: Tensor, *, axis: int) -> Tensor:
        return concat(unpack(grads), axis)


class Stack(AlongAxis, Composite):
    """A list of tensors of one shape, joined along a new axis."""

    traits = {Trait.CHEAP, Trait.LINEAR, Trait.MOVES_ELEMENTS}

    def __call__(self, values: Any, axis: int = 0) -> Tensor:
        parts = promote(*_items(values))
        return self.build(*parts, axis=normalise_axis(axis, parts[0].ndim + 1))

    def expand(self, *values: Tensor, axis: int) -> Tensor:
        if not all(shapes_agree(x.shape, values[0].shape) for x in values):
            raise Error("its operands must have one shape")
        return concat([unsqueeze(x, axis) for x in values], axis)

    def vjp(self, grad: Value, *values: Value, axis: int) -> Any:
        return [reshape_as(grad[along(axis, k)], x) for k, x in enumerate(values)]


concat = Concat("pd_op.concat")
split_as = SplitAs("pd_op.split_as")
stack = Stack("pd_op.stack")
