"""Reductions over axes."""

from __future__ import annotations

import builtins
import math
from collections.abc import Sequence
from typing import Any

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeTensor, OpDef, Rule
from pir.core.definition.composite import Composite
from pir.core.definition.emitter import SizedType
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import (
    BOOL,
    DYNAMIC,
    FLOAT64,
    INT64,
    UINT64,
    Array,
    DType,
    Shape,
    TensorType,
    as_dtype,
    working_dtype,
)
from pir.core.operation import Op
from pir.dialects.pd_op.elementwise import arithmetic
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.shape.creation import full
from pir.dialects.pd_op.shape.layout import (
    Axes,
    ShapedLike,
    expand_as,
    reshape,
    reshape_as,
    unsqueeze,
)
from pir.dialects.pd_op.support.batching import AlongAxis, Batched
from pir.dialects.pd_op.support.promotion import convert, limits, widened
from pir.dialects.pd_op.support.shape_rules import (
    normalise_axes,
    require_axes,
    require_broadcasts_to,
)


class OverAxes(AlongAxis):
    """An op that removes `axis` (one, several, or None for all), or with `keepdims` leaves 1s."""

    def operand_dtype(self, dtype: DType) -> DType:
        return dtype

    def __call__(
        self, x: Tensor, axis: Any = None, keepdims: bool = False, *, dtype: Any = None
    ) -> Tensor:
        x = as_tensor(x)
        x = convert(x, self.operand_dtype(x.dtype) if dtype is None else as_dtype(dtype))
        return self.build(x, axis=sorted(normalise_axes(axis, x.ndim)), keepdims=bool(keepdims))

    def infer(self, x: TensorType, *, axis: Axes, keepdims: bool) -> TensorType:
        require_axes(axis, x.ndim)
        kept = ((k, size) for k, size in enumerate(x.shape) if keepdims or k not in axis)
        return x.with_shape(1 if k in axis else size for k, size in kept)

    def live_operands(self, op: Op, live: Value) -> Sequence[Tensor | None]:
        return [restore_axes(live, op.attrs["axis"], op.attrs["keepdims"])]

    def needs_mask(self, op: Op) -> bool:
        return not self.has(Trait.KEEPS_ZEROS)


def restore_axes(reduced: Tensor, axis: Axes, keepdims: bool) -> Tensor:
    """A result of a reduction, in a shape that broadcasts against its operand."""
    return reduced if keepdims or not reduced.ndim else unsqueeze(reduced, axis)


class Reduction(OverAxes):
    """Declare `combine`, an associative elementwise op, and its `identity(dtype)`."""

    combine: Any
    identity: Rule
    traits = {Trait.ANY_LAYOUT}

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Tensor:
        ufunc = getattr(xp, self.combine.ufunc.__name__)
        total = ufunc.reduce(x, axis, working_dtype(x.dtype), keepdims=keepdims)
        return total.astype(x.dtype, copy=False)  # rounded once, not at every step

    def native_shape(self, g: Emitter, x: NativeTensor, *, axis: Axes, keepdims: bool) -> Shape:
        return OverAxes.infer(self, SizedType(x.shape, x.dtype), axis=axis, keepdims=keepdims).shape

    def native(
        self, g: Emitter, result: TensorType, x: NativeTensor, *, axis: Axes, keepdims: bool
    ) -> NativeTensor:
        out = g.output()
        g.reduce(out, x, axis, self.combine.scalar, self.identity(x.dtype))
        return out

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        return size


class Sum(Reduction):
    """The sum over `axis`. Integers and bools are summed in 64 bits."""

    combine = arithmetic.add
    traits = {Trait.KEEPS_ZEROS, Trait.LINEAR}

    def operand_dtype(self, dtype: DType) -> DType:
        return dtype if dtype.kind in "fc" else UINT64 if dtype.kind == "u" else INT64

    def identity(self, dtype: DType) -> float:
        return 0

    def vjp(self, grad: Value, x: Value, *, axis: Axes, keepdims: bool) -> Tensor:
        return expand_as(restore_axes(grad, axis, keepdims), x)


class Extreme(Reduction):
    """Picks one element. Elements that tie, or are NaN, share the gradient equally."""

    traits = {Trait.COMPLEX, Trait.KEEPS_ZEROS, Trait.SELECTS}

    def infer(self, x: TensorType, *, axis: Axes, keepdims: bool) -> TensorType:
        result = super().infer(x, axis=axis, keepdims=keepdims)
        if builtins.any(x.shape[k] == 0 for k in axis):
            raise Error("an axis of size 0 has no element to pick")
        return result

    def native_shape(self, g: Emitter, x: NativeTensor, *, axis: Axes, keepdims: bool) -> Shape:
        g.sizes.require(g.index_value(math.prod(x.shape[k] for k in axis)) > 0)
        return super().native_shape(g, x, axis=axis, keepdims=keepdims)

    def vjp(self, grad: Value, x: Value, *, axis: Axes, keepdims: bool) -> Tensor:
        # Not the forward result: a backward loop may recompute `x`, with other rounding.
        return self.share(grad, self.picks(x, axis, keepdims), axis, keepdims)

    def picks(self, x: Tensor, axis: Axes, keepdims: bool = False) -> Tensor:
        best = restore_axes(self(x, axis, keepdims), axis, keepdims)
        return (x == best) | (x != x)

    def share(self, grad: Tensor, picked: Tensor, axis: Axes, keepdims: bool) -> Tensor:
        count = sum(picked, axis, keepdims, dtype=grad.dtype)
        return where(picked, restore_axes(grad / count, axis, keepdims), 0)

    def picked(self, op: Op) -> Sequence[Tensor | None]:
        return [self.picks(Value.of(op.operands[0]), **op.attrs)]


class Max(Extreme):
    """The greatest element over `axis`; NaN if there is one."""

    combine = arithmetic.maximum

    def identity(self, dtype: DType) -> float:
        return limits(dtype)[0]


class Min(Extreme):
    """The least element over `axis`; NaN if there is one."""

    combine = arithmetic.minimum

    def identity(self, dtype: DType) -> float:
        return limits(dtype)[1]


class Peak(Reduction):
    """Like `max`, but with no gradient, and an empty axis gives the least value of the dtype."""

    combine = arithmetic.maximum
    differentiable = False

    def identity(self, dtype: DType) -> float:
        return limits(dtype)[0]

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Tensor:
        if x.size:
            return x.max(axis, keepdims=keepdims) if axis else x.copy()
        return xp.full(x.sum(axis, keepdims=keepdims).shape, self.identity(x.dtype), x.dtype)


class AnyOf(Reduction):
    """Whether any element over `axis` is true."""

    combine: Any = arithmetic.maximum
    traits = {Trait.KEEPS_ZEROS}

    def operand_dtype(self, dtype: DType) -> DType:
        return BOOL

    def infer(self, x: TensorType, *, axis: Axes, keepdims: bool) -> TensorType:
        if x.dtype != BOOL:
            raise Error("its operand must be cast to bool")
        return super().infer(x, axis=axis, keepdims=keepdims)

    def identity(self, dtype: DType) -> bool:
        return False

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Tensor:
        return x.any(axis, keepdims=keepdims)


class AllOf(AnyOf):
    """Whether every element over `axis` is true."""

    combine = arithmetic.minimum

    def identity(self, dtype: DType) -> bool:
        return True

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes, keepdims: bool) -> Tensor:
        return x.all(axis, keepdims=keepdims)


class Numel(OpDef):
    """How many elements `x` has over `axis`, as an int64; by default over all axes."""

    traits = {Trait.CHEAP, Trait.COMPLEX, Trait.SPECIALISES}
    shape_operands = (0,)

    def __call__(self, x: Tensor, axis: Any = None) -> Tensor:
        x = as_tensor(x)
        axes = normalise_axes(axis, x.ndim)
        sizes = [x.shape[k] for k in axes]
        return self.build(x, axis=axes) if DYNAMIC in sizes else full((), math.prod(sizes), INT64)

    def infer(self, x: TensorType, *, axis: Axes) -> TensorType:
        require_axes(axis, x.ndim)
        return TensorType((), INT64)

    def kernel(self, xp: Namespace, x: Array, *, axis: Axes) -> Tensor:
        return xp.asarray(math.prod(x.shape[k] for k in axis), INT64)

    def native_shape(self, g: Emitter, x: NativeTensor, *, axis: Axes) -> Shape:
        return ()

    def native(self, g: Emitter, result: TensorType, x: NativeTensor, *, axis: Axes) -> Any:
        count = g.index_value(math.prod(x.shape[k] for k in axis))
        return g.formula(result, lambda index: count)

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        return 0


class OverAxesInFloats(OverAxes, Composite):
    def operand_dtype(self, dtype: DType) -> DType:
        return dtype if dtype.kind in "fc" else FLOAT64


class Mean(OverAxesInFloats):
    """The mean over `axis`. That of integers or bools is a float64."""

    traits = {Trait.KEEPS_ZEROS, Trait.LINEAR}

    def expand(self, x: Tensor, *, axis: Axes, keepdims: bool) -> Tensor:
        total = sum(widened(x), axis, keepdims)
        return convert(total / convert(numel(x, axis), total.dtype), x.dtype)

    def vjp(self, grad: Value, x: Value, *, axis: Axes, keepdims: bool) -> Tensor:
        wide = widened(grad)
        share = convert(wide / convert(numel(x, axis), wide.dtype), x.dtype)
        return expand_as(restore_axes(share, axis, keepdims), x)


class ReduceAs(ShapedLike):
    """`x` summed to the shape of `like`: the transpose of a broadcast."""

    traits = {Trait.KEEPS_ZEROS}

    def axes(self, source: Shape, target: Shape) -> Axes:
        aligned = (1,) * (len(source) - len(target)) + target
        return tuple(k for k, size in enumerate(aligned) if size == 1 and source[k] != 1)

    def static(self, x: Tensor, shape: Shape) -> Tensor:
        require_broadcasts_to(shape, x.shape)
        axes = self.axes(x.shape, shape)
        total = sum(x, axes, len(shape) == x.ndim, dtype=x.dtype) if axes else x
        return total if total.shape == shape else reshape(total, shape)

    def infer(self, x: TensorType, like: TensorType) -> TensorType:
        require_broadcasts_to(like.shape, x.shape)
        return super().infer(x, like)

    def kernel(self, xp: Namespace, x: Array, like: Array) -> Tensor:
        axes = self.axes(x.shape, like.shape)
        return sum.kernel(xp, x, axis=axes, keepdims=True).reshape(like.shape)

    def native_shape(self, g: Emitter, x: NativeTensor, like: NativeTensor) -> Shape:
        g.sizes.broadcasts_to(like.shape, x.shape)
        return like.shape

    def native(self, g: Emitter, result: TensorType, x: NativeTensor, like: NativeTensor) -> Any:
        kept = builtins.all(n in (1, size) for n, size in zip(result.shape[::-1], x.shape[::-1]))
        if kept and not (axes := self.axes(x.shape, result.shape)):
            return g.reshape(x, result.shape)
        totals = g.scratch(result.shape, working_dtype(x.dtype))
        if kept:
            g.reduce(totals, x, axes, sum.combine.scalar, 0)
        else:  # only the run knows which axes were broadcast
            g.copy(totals, g.splat(result, 0))
            places = totals.broadcast_to(x.shape)
            g.each(x.shape, lambda i: places.store(i, places.load(i) + x.load(i)))
        return g.map(result, lambda m, total: total, totals)

    def vjp(self, grad: Value, x: Value) -> Tensor:
        return expand_as(grad, x)

    def vmap(self, x: Batched, like: Batched) -> Tensor:
        target = Batched.of(like.stacked())
        return reshape_as(self(x.value, target.aligned(x.ndim)), target.value)

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        return size


sum = Sum("pd_op.sum")
max = Max("pd_op.max")
min = Min("pd_op.min")
peak = Peak("pd_op.peak")
any = AnyOf("pd_op.any")
all = AllOf("pd_op.all")
numel = Numel("pd_op.numel")
mean = Mean("pd_op.mean")
reduce_as = ReduceAs("pd_op.reduce_as")
