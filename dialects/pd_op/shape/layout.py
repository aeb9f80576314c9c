"""Ops that rearrange elements without changing them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef, Operand, Rule
from pir.core.definition.emitter import SizedType
from pir.core.diagnostics.errors import Error
from pir.core.ir.registry import lookup
from pir.core.ir.traits import Trait
from pir.core.ir.types import DYNAMIC, Array, Shape, TensorType, as_ints
from pir.dialects.pd_op.shape.dynamic_shapes import expand_to, reshape_to, size_of
from pir.dialects.pd_op.support.batching import AlongAxis, Batched
from pir.dialects.pd_op.support.shape_rules import (
    is_static,
    normalise_axes,
    require_axes,
    require_broadcasts_to,
    sizes_agree,
)

Axes = tuple[int, ...]


class View(OpDef):
    """Declare `source(index, shape, **attrs)`: where in `x` an element of the result comes from."""

    source: Rule
    traits = {Trait.CHEAP, Trait.FUSABLE, Trait.LINEAR, Trait.MOVES_ELEMENTS, Trait.VIEW}

    def native_shape(self, g: Emitter, x: NativeTensor, **attrs: Any) -> Shape:
        """This serves a view whose `infer` only moves sizes about."""
        shape: Shape = self.infer(SizedType(x.shape, x.dtype), **attrs).shape
        return shape

    def native(self, g: Emitter, result: TensorType, x: NativeTensor, **attrs: Any) -> NativeTensor:
        return x.view(result.shape, lambda index: self.source(index, x.shape, **attrs))


class Transpose(View):
    """`x` with its axes in the order `perm`; by default reversed."""

    def __call__(self, x: Tensor, perm: Any = None) -> Tensor:
        x = as_tensor(x)
        order = reversed(range(x.ndim)) if perm is None else perm
        return self.build(x, perm=normalise_axes(order, x.ndim))

    def infer(self, x: TensorType, *, perm: Axes) -> TensorType:
        if sorted(perm) != list(range(x.ndim)):
            raise Error(f"{list(perm)} is not an order of {x.ndim} axes")
        return x.with_shape(x.shape[axis] for axis in perm)

    def kernel(self, xp: Namespace, x: Array, *, perm: Axes) -> Tensor:
        return x.transpose(perm)

    def source(self, index: Sequence[Operand], shape: Shape, *, perm: Axes) -> Any:
        return [index[perm.index(axis)] for axis in range(len(perm))]

    def vjp(self, grad: Value, *, perm: Axes) -> Tensor:
        return self(grad, [perm.index(axis) for axis in range(len(perm))])

    def vmap(self, x: Batched, *, perm: Axes) -> Tensor:
        return self(x.value, [0, *(axis + 1 for axis in perm)])


class Unsqueeze(View, AlongAxis):
    """`x` with new axes of size 1, at these positions of the result."""

    def __call__(self, x: Tensor, axis: Any = 0) -> Tensor:
        x, axes = as_tensor(x), as_ints(axis, "axes")
        return self.build(x, axis=sorted(normalise_axes(axes, x.ndim + len(axes))))

    def infer(self, x: TensorType, *, axis: Axes) -> TensorType:
        require_axes(axis, ndim := x.ndim + len(axis))
        sizes = iter(x.shape)
        return x.with_shape(1 if k in axis else next(sizes) for k in range(ndim))

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes) -> Tensor:
        return xp.expand_dims(x, axis)

    def source(self, index: Sequence[Operand], shape: Shape, *, axis: Axes) -> Any:
        return [i for k, i in enumerate(index) if k not in axis]

    def vjp(self, grad: Value, *, axis: Axes) -> Tensor:
        return squeeze(grad, axis)


class Squeeze(View, AlongAxis):
    """`x` without these axes of size 1; by default without all of them."""

    def __call__(self, x: Tensor, axis: Any = None) -> Tensor:
        x = as_tensor(x)
        if axis is None and not is_static(x):
            raise Error("a dynamic size may or may not be 1", hint="name the axes to remove")
        axes = [k for k, size in enumerate(x.shape) if size == 1] if axis is None else axis
        return self.build(x, axis=sorted(normalise_axes(axes, x.ndim)))

    def infer(self, x: TensorType, *, axis: Axes) -> TensorType:
        require_axes(axis, x.ndim)
        if not all(sizes_agree(x.shape[k], 1) for k in axis):
            raise Error(f"axes {list(axis)} do not all have size 1")
        return x.with_shape(size for k, size in enumerate(x.shape) if k not in axis)

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes) -> Tensor:
        return x.squeeze(axis)

    def native_shape(self, g: Emitter, x: NativeTensor, **attrs: Any) -> Shape:
        g.sizes.equal(1, *(x.shape[k] for k in attrs["axis"]))
        return tuple(size for k, size in enumerate(x.shape) if k not in attrs["axis"])

    def source(self, index: Sequence[Operand], shape: Shape, *, axis: Axes) -> Any:
        kept = iter(index)
        return [0 if k in axis else next(kept) for k in range(len(shape))]

    def vjp(self, grad: Value, *, axis: Axes) -> Tensor:
        return unsqueeze(grad, axis)


class Expand(View):
    """`x` broadcast to `shape`."""

    def __call__(self, x: Tensor, shape: Any) -> Tensor:
        return self.build(x, shape=as_ints(shape, "sizes"))

    def infer(self, x: TensorType, *, shape: Shape) -> TensorType:
        if DYNAMIC in shape:
            raise Error(f"shape {list(shape)} is not fixed", hint="use expand_as(x, like)")
        require_broadcasts_to(x.shape, shape)
        return x.with_shape(shape)

    def kernel(self, xp: Namespace, x: Array, *, shape: Shape) -> Tensor:
        return xp.broadcast_to(x, shape)

    def native_shape(self, g: Emitter, x: NativeTensor, **attrs: Any) -> Shape:
        return g.sizes.broadcasts_to(x.shape, attrs["shape"])

    def native(self, g: Emitter, result: TensorType, x: NativeTensor, **attrs: Any) -> NativeTensor:
        return x.broadcast_to(result.shape)

    def vjp(self, grad: Value, x: Value, *, shape: Shape) -> Tensor:
        return lookup("pd_op.reduce_as")(grad, x)

    def vmap(self, x: Batched, *, shape: Shape) -> Tensor:
        return expand_to(x.aligned(len(shape)), [size_of(x.batch, 0), *shape])


class Reshape(View):
    """The elements of `x` in row-major order, in `shape`. One size may be -1, to be inferred."""

    def __call__(self, x: Tensor, shape: Any) -> Tensor:
        return self.build(x, shape=as_ints(shape, "sizes"))

    def infer(self, x: TensorType, *, shape: Shape) -> TensorType:
        result = x.with_shape(shape)
        given = math.prod(size for size in shape if size != DYNAMIC)
        if shape.count(DYNAMIC) > 1 or (DYNAMIC in shape and given == 0):
            raise Error(f"shape {list(shape)} leaves a size open", hint="give all sizes but one")
        if x.is_static:
            result = x.with_shape(x.size // given if size == DYNAMIC else size for size in shape)
            if result.size != x.size:
                raise Error(f"{x.size} elements do not fill shape {list(shape)}")
        return result

    def kernel(self, xp: Namespace, x: Array, *, shape: Shape) -> Tensor:
        return x.reshape(shape)

    def native_shape(self, g: Emitter, x: NativeTensor, **attrs: Any) -> Shape:
        given = math.prod(size for size in attrs["shape"] if size != DYNAMIC)
        rest = (
            g.sizes.quotient(x.size, given)
            if DYNAMIC in attrs["shape"]
            else g.sizes.equal(given, x.size)
        )
        return tuple(rest if size == DYNAMIC else size for size in attrs["shape"])

    def native(self, g: Emitter, result: TensorType, x: NativeTensor, **attrs: Any) -> NativeTensor:
        return g.reshape(x, result.shape)

    def vjp(self, grad: Value, x: Value, *, shape: Shape) -> Tensor:
        return reshape_as(grad, x)

    def vmap(self, x: Batched, *, shape: Shape) -> Tensor:
        return reshape_to(x.value, [size_of(x.value, 0), *self.infer(x.type, shape=shape).shape])


class ShapedLike(OpDef):
    """Gives `x` the shape of `like`, which is how rules name a dynamic shape.

    Where shapes are static, `static(x, shape)` builds ordinary ops instead.
    """

    static: Rule
    traits = {
        Trait.FUSABLE,
        Trait.INLINE_GRADIENT,
        Trait.LINEAR,
        Trait.MOVES_ELEMENTS,
        Trait.SPECIALISES,
    }
    shape_operands = (1,)

    def __call__(self, x: Tensor, like: Tensor) -> Tensor:
        x, like = as_tensor(x), as_tensor(like)
        if not is_static(x, like):
            return self.build(x, like)
        return x if x.shape == like.shape else self.static(x, like.shape)

    def infer(self, x: TensorType, like: TensorType) -> TensorType:
        return x.with_shape(like.shape)

    def vmap(self, x: Batched, like: Batched) -> Tensor:
        return self(x.aligned(max(x.ndim, like.ndim)), like.stacked())


class ExpandAs(ShapedLike):
    """`x` broadcast to the shape of `like`."""

    traits = {Trait.CHEAP, Trait.VIEW}

    def static(self, x: Tensor, shape: Shape) -> Tensor:
        return expand(x, shape)

    def infer(self, x: TensorType, like: TensorType) -> TensorType:
        require_broadcasts_to(x.shape, like.shape)
        return super().infer(x, like)

    def kernel(self, xp: Namespace, x: Array, like: Array) -> Tensor:
        return xp.broadcast_to(x, like.shape)

    def native_shape(self, g: Emitter, x: NativeTensor, like: NativeTensor) -> Shape:
        return g.sizes.broadcasts_to(x.shape, like.shape)

    def native(self, g: Emitter, result: TensorType, x: NativeTensor, like: NativeTensor) -> Any:
        return x.broadcast_to(result.shape)

    def vjp(self, grad: Value, x: Value) -> Tensor:
        return lookup("pd_op.reduce_as")(grad, x)


class ReshapeAs(ShapedLike):
    """The elements of `x` in the shape of `like`."""

    traits = {Trait.CHEAP, Trait.VIEW}

    def static(self, x: Tensor, shape: Shape) -> Tensor:
        return reshape(x, shape)

    def kernel(self, xp: Namespace, x: Array, like: Array) -> Tensor:
        return x.reshape(like.shape)

    def native_shape(self, g: Emitter, x: NativeTensor, like: NativeTensor) -> Shape:
        g.sizes.equal(like.size, x.size)
        return like.shape

    def native(self, g: Emitter, result: TensorType, x: NativeTensor, like: NativeTensor) -> Any:
        return g.reshape(x, result.shape)

    def vjp(self, grad: Value, x: Value) -> Tensor:
        return self(grad, x)


class CheckSizes(AlongAxis):
    """`x` if its sizes along `axis` are those of `like`, and otherwise the error `problem`."""

    traits = {
        Trait.CAN_RAISE,
        Trait.FUSABLE,
        Trait.INLINE_GRADIENT,
        Trait.LINEAR,
        Trait.MOVES_ELEMENTS,
        Trait.SPECIALISES,
        Trait.VIEW,
    }
    shape_operands = (1,)

    def __call__(self, x: Tensor, like: Tensor, axis: Any, problem: str) -> Tensor:
        x, like = as_tensor(x), as_tensor(like)
        axes = normalise_axes(axis, x.ndim)
        if all(x.shape[k] == like.shape[k] != DYNAMIC for k in axes):
            return x
        return self.build(x, like, axis=axes, problem=problem)

    def infer(self, x: TensorType, like: TensorType, *, axis: Axes, problem: str) -> TensorType:
        require_axes(axis, min(x.ndim, like.ndim))
        if not all(sizes_agree(x.shape[k], like.shape[k]) for k in axis):
            raise Error(problem)
        return x.with_shape(
            max(n, like.shape[k]) if k in axis else n for k, n in enumerate(x.shape)
        )

    def kernel(self, xp: Namespace, x: Array, like: Array, *, axis: Axes, problem: str) -> Tensor:
        if any(x.shape[k] != like.shape[k] for k in axis):
            raise Error(problem, f"the shapes are {list(like.shape)} and {list(x.shape)}")
        return x

    def native_shape(self, g: Emitter, x: NativeTensor, like: NativeTensor, **attrs: Any) -> Shape:
        for k in attrs["axis"]:
            g.sizes.equal(x.shape[k], like.shape[k])
        return x.shape

    def native(
        self, g: Emitter, result: TensorType, x: NativeTensor, *like: Any, **attrs: Any
    ) -> Any:
        return x

    def vjp(self, grad: Value, **attrs: Any) -> Tensor:
        return grad


transpose = Transpose("pd_op.transpose")
unsqueeze = Unsqueeze("pd_op.unsqueeze")
squeeze = Squeeze("pd_op.squeeze")
expand = Expand("pd_op.expand")
reshape = Reshape("pd_op.reshape")
expand_as = ExpandAs("pd_op.expand_as")
reshape_as = ReshapeAs("pd_op.reshape_as")
check_sizes = CheckSizes("pd_op.check_sizes")
