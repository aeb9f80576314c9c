"""Resizing the spatial axes of `[batch, channel, *spatial]`, at the positions that Paddle takes."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor
from pir.core.definition.composite import Composite
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import FLOAT32, FLOAT64, INT64, DType, Shape
from pir.dialects.pd_op.elementwise.logic import where
from pir.dialects.pd_op.indexing.take_and_tile import take
from pir.dialects.pd_op.nn.inference_layers import along_channels
from pir.dialects.pd_op.shape.dynamic_shapes import Size, as_shape, as_sizes, folded_size, size_of
from pir.dialects.pd_op.shape.ranges import arange
from pir.dialects.pd_op.support.promotion import convert


class Interpolate(Composite):
    """`x` resized to `size`, whose entries may be values, or by a `scale` for each axis.

    Result `i` is taken at `i * ratio`, where the ratio is `1 / scale` or that of the sizes. With
    `align_corners` the first and last elements stay where they are. Otherwise linear
    interpolation with `align_mode=0` measures from the centres of the elements.
    """

    def __init__(self, name: str, rank: int | None, is_cubic: bool = False) -> None:
        self.rank, self.is_cubic = rank, is_cubic  # no rank for the nearest element
        super().__init__(name)

    def __call__(
        self,
        x: Tensor,
        size: Sequence[Size] | None = None,
        scale: Sequence[float] = (),
        align_corners: bool = False,
        align_mode: int = 0,
    ) -> Tensor:
        x, given = as_tensor(x), scale if size is None else size
        if not np.iterable(given) or len(given) != x.ndim - 2 or (size is not None and len(scale)):
            raise Error("give either a size or a scale for each axis after batch and channel")
        scale = tuple(map(float, scale))
        if size is None:
            scaled = (_as(size_of(x, axis), FLOAT32) * s for axis, s in enumerate(scale, 2))
            size = [convert(each, INT64) for each in scaled]
        shape, operands = as_shape(size)
        aligned = {"align_corners": bool(align_corners), "align_mode": align_mode}
        return self.build(x, *operands, size=shape, scale=scale, **aligned)

    def expand(
        self,
        x: Tensor,
        *sizes: Tensor,
        size: Shape,
        scale: tuple[float, ...],
        align_corners: bool,
        align_mode: int,
    ) -> Tensor:
        if x.ndim != 2 + len(size) or self.rank not in (None, len(size)):
            raise Error(f"it takes a tensor of rank {2 + (self.rank or len(size))}")
        if 0 in size or min(scale, default=1) <= 0 or (self.rank and x.dtype.kind != "f"):
            raise Error("sizes and scales must be positive, and only floats can be blended")
        # Which element is nearest depends on rounding, so that is done in Paddle's precision.
        dtype = FLOAT64 if self.rank else FLOAT32
        counts = list(map(folded_size, as_sizes(size, sizes)))
        is_resized = sum(abs(count - size_of(x, axis)) for axis, count in enumerate(counts, 2)) > 0
        for axis in reversed(range(2, x.ndim)):  # so that the gathers along the last are the fewest
            count, last = counts[axis - 2], size_of(x, axis) - 1
            if align_corners:
                ratio = _as(last, dtype) / _as(np.maximum(count - 1, 1), dtype)
            elif scale:
                ratio = where(is_resized, _as(1 / scale[axis - 2], dtype), 1)
            else:
                ratio = _as(last + 1, dtype) / _as(count, dtype)
            ratio, steps = where(count > 1, ratio, 0), convert(arange(count), dtype)
            if not self.rank:
                nearest = convert(steps * ratio + (0.5 if align_corners else 0), INT64)
                x = take(x, np.minimum(nearest, last), axis)
            elif self.is_cubic:
                half = 0 if align_corners else 0.5
                x = _cubic(x, axis, (steps + half) * ratio - half, last)
            elif align_corners or align_mode:
                x = _blend(x, axis, steps * ratio, last)
            else:
                x = _blend(x, axis, np.maximum((steps + 0.5) * ratio - 0.5, 0), last)
        return x


def _as(number: Any, dtype: DType) -> Tensor:
    return convert(as_tensor(number), dtype)


def _cubic(x: Tensor, axis: int, positions: Tensor, last: Size) -> Tensor:
    """Keys' cubic convolution, with a = -0.75."""
    low, terms = np.floor(positions), []
    for k in range(-1, 3):
        d = abs(low + k - positions)
        if k in (0, 1):
            weight = (1.25 * d - 2.25) * d * d + 1
        else:
            weight = ((3.75 - 0.75 * d) * d - 6) * d + 3
        near = take(x, np.clip(convert(low, INT64) + k, 0, last), axis)
        terms.append(near * along_channels(convert(weight, x.dtype), x, axis))
    return reduce(operator.add, terms)


def _blend(x: Tensor, axis: int, positions: Tensor, last: Size) -> Tensor:
    low = np.minimum(convert(positions, INT64), last)
    weight = along_channels(convert(positions - low, x.dtype), x, axis)
    return take(x, low, axis) * (1 - weight) + take(x, np.minimum(low + 1, last), axis) * weight


nearest_interp = Interpolate("pd_op.nearest_interp", None)
linear_interp = Interpolate("pd_op.linear_interp", 1)
bilinear_interp = Interpolate("pd_op.bilinear_interp", 2)
trilinear_interp = Interpolate("pd_op.trilinear_interp", 3)
bicubic_interp = Interpolate("pd_op.bicubic_interp", 2, is_cubic=True)
