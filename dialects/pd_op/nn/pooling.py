"""The maximum or the mean of each window of `[batch, channel, *spatial]`."""

from __future__ import annotations

import math
from collections.abc import Iterator
from itertools import repeat
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeTensor, Rule
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, Array, DType, Shape, TensorType
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.indexing.take_and_tile import take
from pir.dialects.pd_op.nn.sliding_windows import (
    ByExample,
    Sliding,
    SlidingLayer,
    SlidingPrimitive,
    as_paddings,
    per_axis,
    same_padding,
)
from pir.dialects.pd_op.nn.unfolding import add_patches, patches
from pir.dialects.pd_op.reduction import reductions
from pir.dialects.pd_op.shape.creation import ones_like
from pir.dialects.pd_op.shape.dynamic_shapes import size_of
from pir.dialects.pd_op.shape.layout import unsqueeze
from pir.dialects.pd_op.shape.ranges import arange, coordinates
from pir.dialects.pd_op.support.promotion import convert, widened

_REDUCTIONS: dict[str, Any] = {"max": reductions.max, "sum": reductions.sum}


def border_of(combine: str, dtype: DType) -> float:
    """Padding changes no window's result."""
    return float(_REDUCTIONS[combine].identity(dtype))


def _check(x: Tensor, rank: int, pooling_type: str) -> None:
    if x.dtype.kind != "f" or x.ndim != rank + 2:
        raise Error(f"it takes floats of rank {rank + 2}")
    if pooling_type not in ("max", "avg"):
        raise Error(f'the pooling type is "max" or "avg", not {pooling_type!r}')


def _may_overhang(x: Tensor, window: dict[str, Any]) -> bool:
    """Whether a window may be larger than an axis of `x`, as it may if that is dynamic."""
    return any(size < taps for size, taps in zip(x.shape[2:], window["kernel_size"]))


def _is_padded(window: dict[str, Any], widths: Shape | None = None) -> bool:
    """Whether windows may reach past an end of an axis; with `widths`, by that much."""
    if window["ceil_mode"] or window["paddings"] == "SAME":
        return True
    return any(max(pair) >= n for pair, n in zip(window["paddings"], widths or repeat(1)))


def _counts(x: Tensor, pooled: Tensor, window: dict[str, Any], exclusive: bool) -> Iterator[Tensor]:
    """For each axis, how many elements each window holds along it."""
    paddings = repeat(None) if window["paddings"] == "SAME" else window["paddings"]
    each = zip(window["kernel_size"], window["strides"], paddings)
    for axis, (taps, stride, padding) in enumerate(each, 2):
        size = size_of(x, axis)
        if padding == (0, 0) and not window["ceil_mode"]:
            yield np.minimum(taps, size) if x.shape[axis] == DYNAMIC else min(taps, size)
            continue
        before, _ = padding or same_padding(size, taps - 1, stride)
        start = coordinates(pooled, axis) * stride - before
        # Paddle counts as much padding after an axis as there is before it.
        low, high = (0, size) if exclusive else (-before, size + before)
        yield np.minimum(start + taps, high) - np.maximum(start, low)


class ReduceWindows(SlidingPrimitive, ByExample):
    """The "max" or "sum" of each window. Elements that tie for a maximum share its gradient."""

    omitted = ("dilations",)

    def infer(self, x: TensorType, *, combine: str, **window: Any) -> TensorType:
        if not x.is_float or combine not in _REDUCTIONS or DYNAMIC in window["kernel_size"]:
            raise Error('it takes the "max" or the "sum" of floats, over windows of a fixed size')
        sliding = Sliding(x.shape, **window)
        return x.with_shape((*sliding.lead, *sliding.windows))

    def kernel(self, xp: Namespace, x: Array, *, combine: str, **window: Any) -> Tensor:
        sliding = Sliding(x.shape, **window)
        first, *taps = sliding.taps_of(xp, sliding.padded_array(xp, x, border_of(combine, x.dtype)))
        out, ufunc = first.copy(), xp.maximum if combine == "max" else xp.add
        for tap in taps:
            ufunc(out, tap, out=out)
        return out

    def generate(
        self, g: Emitter, output: Rule, x: NativeTensor, *, combine: str, **window: Any
    ) -> Any:
        out, rule = output(), _REDUCTIONS[combine]
        fold, fill = (rule.combine.scalar, rule.identity(x.dtype)), border_of(combine, x.dtype)
        g.reduce_windows(out, x, Sliding(x.shape, **window), fill, *fold)
        return out

    def vjp(self, grad: Value, x: Value, *, combine: str, **window: Any) -> Tensor:
        seen = patches(x, fill=border_of(combine, x.dtype), **window)
        taps = tuple(range(2, x.ndim))
        # Padding would tie with a real -inf.
        if combine == "max" and (_is_padded(window) or _may_overhang(x, window)):
            is_real = patches(ones_like(x[:1, :1]), **window) > 0
            picked = reductions.max.picks(seen, taps) & is_real
            spread = reductions.max.share(grad, picked, taps, keepdims=False)
        else:
            spread = _REDUCTIONS[combine].vjp(grad, seen, axis=taps, keepdims=False)
        return add_patches(spread, x, **window)


class Pool(SlidingLayer, Composite):
    """The "max" or "avg" of each window. An `exclusive` mean does not count the padding.

    With `ceil_mode`, the last window may run past the end. `strides` default to `kernel_size`.
    As in Paddle, that window counts even if it starts there; PyTorch would leave it out.
    A window that is larger than its axis by less than a stride covers all of it.
    """

    omitted = ("dilations",)

    def __call__(
        self,
        x: Tensor,
        kernel_size: Any,
        strides: Any = None,
        paddings: Any = 0,
        pooling_type: str = "max",
        ceil_mode: bool = False,
        exclusive: bool = True,
    ) -> Tensor:
        return self.build(
            x,
            pooling_type=pooling_type,
            kernel_size=per_axis(kernel_size, self.rank, "sizes"),
            strides=per_axis(kernel_size if strides is None else strides, self.rank, "strides"),
            paddings=as_paddings(paddings, self.rank),
            ceil_mode=bool(ceil_mode),
            exclusive=bool(exclusive),
        )

    def expand(self, x: Tensor, *, pooling_type: str, exclusive: bool, **window: Any) -> Tensor:
        _check(x, self.rank, pooling_type)
        if pooling_type == "max":
            greatest = reduce_windows(x, combine="max", **window)
            if _is_padded(window, window["kernel_size"]):
                # As in Paddle, the maximum of a window that holds only padding is finite.
                for count in _counts(x, greatest, window, exclusive=True):
                    greatest = where(count > 0, greatest, np.finfo(x.dtype).min)
            return greatest
        total = reduce_windows(widened(x), combine="sum", **window)
        count = math.prod(_counts(x, total, window, exclusive))
        return convert(total / convert(count, total.dtype), x.dtype)


class AdaptivePool(Composite):
    """The "max" or "avg" over windows that cut each spatial axis into `size` nearly equal parts."""

    def __call__(self, x: Tensor, size: Any, pooling_type: str = "avg") -> Tensor:
        x = as_tensor(x)
        return self.build(x, pooling_type=pooling_type, size=per_axis(size, x.ndim - 2, "sizes"))

    def expand(self, x: Tensor, *, pooling_type: str, size: Shape) -> Tensor:
        _check(x, len(size), pooling_type)
        if min(size, default=0) < 1:
            raise Error(f"the sizes must be positive, not {list(size)}")
        if max(size) == 1:
            whole = reductions.max if pooling_type == "max" else reductions.mean
            return whole(x, range(2, x.ndim), keepdims=True)
        pooled = widened(x)
        for axis, parts in enumerate(size, 2):
            pooled = self._along(pooled, axis, parts, pooling_type)
        return convert(pooled, x.dtype)

    def _along(self, x: Tensor, axis: int, parts: int, pooling_type: str) -> Tensor:
        size = size_of(x, axis)
        part = unsqueeze(arange(parts), 1)
        start, stop = part * size // parts, -(-(part + 1) * size // parts)
        longest = size // parts + 2 * (size % parts != 0)
        places = start + arange(longest)
        windows = take(x, np.minimum(places, stop - 1), axis)
        later_axes = range(2, x.ndim - axis + 1)
        is_inside = unsqueeze(places < stop, later_axes)
        if pooling_type == "max":
            return where(is_inside, windows, -math.inf).max(axis + 1)
        counts = reductions.sum(is_inside, 1, dtype=x.dtype)
        return where(is_inside, windows, 0).sum(axis + 1) / counts


reduce_windows = ReduceWindows("pd_op.reduce_windows")
pool2d = Pool("pd_op.pool2d", 2)
pool3d = Pool("pd_op.pool3d", 3)
adaptive_pool = AdaptivePool("pd_op.adaptive_pool")
