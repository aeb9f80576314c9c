"""Convolutions of `[batch, channel, *spatial]`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.definition import Emitter, Namespace, NativeTensor, Rule
from pir.core.definition.composite import Composite
from pir.core.definition.op_def import PRODUCTS_PER_UNIT
from pir.core.diagnostics.errors import Error
from pir.core.ir.traits import Trait
from pir.core.ir.types import BOOL, DYNAMIC, Array, TensorType
from pir.dialects.pd_op.nn.sliding_windows import (
    ByExample,
    Sliding,
    SlidingLayer,
    SlidingPrimitive,
    as_paddings,
    per_axis,
)
from pir.dialects.pd_op.nn.unfolding import add_patches, patches
from pir.dialects.pd_op.shape.dynamic_shapes import (
    Size,
    full_with_tensor,
    product,
    reshape_to,
    size_of,
    sizes_of,
)
from pir.dialects.pd_op.shape.layout import reshape_as
from pir.dialects.pd_op.support.promotion import promote
from pir.dialects.pd_op.support.shape_rules import require_one_dtype, sizes_agree


def _grouped_filters(w: Tensor, groups: int) -> Tensor:
    count, *sizes = sizes_of(w)
    return reshape_to(w, [groups, count // groups, product(sizes)])


def _grouped(x: Tensor, groups: int, rows: Size, rank: int) -> Tensor:
    """`[batch, group, row, window]`, where the last `rank` axes are those of the windows."""
    windows = product(size_of(x, axis) for axis in range(-rank, 0))
    return reshape_to(x, [size_of(x, 0), groups, rows, windows])


def _transposed(y: Tensor, w: Tensor, like: Tensor, groups: int, **window: Any) -> Tensor:
    """The transpose of the convolution of something in the shape of `like` with `w`."""
    filters, (batch, _, *windows) = _grouped_filters(w, groups), sizes_of(y)
    columns = filters.mT @ _grouped(y, groups, size_of(filters, 1), len(windows))
    columns = reshape_to(columns, [batch, size_of(w, 1) * groups, *w.shape[2:], *windows])
    return add_patches(columns, like, kernel_size=w.shape[2:], **window)


class Convolution(SlidingLayer):
    """Takes an image, and filters that give the window's size."""

    omitted = ("kernel_size", "ceil_mode")

    def __call__(
        self,
        x: Tensor,
        w: Tensor,
        strides: Any = 1,
        paddings: Any = 0,
        dilations: Any = 1,
        groups: int = 1,
    ) -> Tensor:
        return self.build(
            *promote(x, w),
            strides=per_axis(strides, self.rank, "strides"),
            paddings=as_paddings(paddings, self.rank),
            dilations=per_axis(dilations, self.rank, "dilations"),
            groups=groups,
        )

    def check_operands(self, x: Any, w: Any, groups: int) -> None:
        require_one_dtype(x, w)
        ndim = self.rank + 2
        if x.dtype.kind != "f" or x.ndim != ndim or w.ndim != ndim or DYNAMIC in w.shape[2:]:
            raise Error(f"it takes floats of rank {ndim}, and filters of a static spatial size")
        if type(groups) is not int or groups < 1 or max(w.shape[0], 0) % groups or 0 in w.shape:
            raise Error(f"filters of shape {list(w.shape)} do not make {groups} groups")


class Conv(Convolution, SlidingPrimitive, ByExample):
    """`x` correlated with the filters `w`, which are `[out, in / groups, *kernel]`."""

    traits = {Trait.FUSABLE}  # the kernel picks the layout, and users read the result in place

    def infer(self, x: TensorType, w: TensorType, *, groups: int, **window: Any) -> TensorType:
        self.check_operands(x, w, groups)
        if not sizes_agree(x.shape[1], max(w.shape[1] * groups, DYNAMIC)):
            raise Error(f"the filters take {w.shape[1] * groups} channels, not {x.shape[1]}")
        sliding = Sliding(x.shape, w.shape[2:], **window)
        return x.with_shape((x.shape[0], w.shape[0], *sliding.windows))

    def kernel(self, xp: Namespace, x: Array, w: Array, *, groups: int, **window: Any) -> Tensor:
        sliding = Sliding(x.shape, w.shape[2:], **window)
        filters = w.reshape(groups, len(w) // groups, -1)
        out = xp.empty((len(x), len(w), *sliding.windows), x.dtype)
        if not out.size:
            return out
        # An image at a time, since its patches are many times its size.
        for result, image in zip(out, sliding.patches_of(xp, sliding.padded_array(xp, x, 0))):
            columns = image.reshape(groups, filters.shape[2], -1)
            xp.matmul(filters, columns, out=result.reshape(groups, filters.shape[1], -1))
        return out

    def generate(
        self,
        g: Emitter,
        output: Rule,
        x: NativeTensor,
        w: NativeTensor,
        *,
        groups: int,
        **window: Any,
    ) -> NativeTensor:
        return g.convolve(x, w, Sliding(x.shape, w.shape[2:], **window), groups)

    def vjp(self, grad: Value, x: Value, w: Value, *, groups: int, **window: Any) -> Any:
        _, rows, depth = sizes_of(_grouped_filters(w, groups))
        columns = _grouped(patches(x, kernel_size=w.shape[2:], **window), groups, depth, self.rank)
        w_grad = (_grouped(grad, groups, rows, self.rank) @ columns.mT).sum(0)
        return _transposed(grad, w, x, groups, **window), reshape_as(w_grad, w)

    def cost(self, operands: Sequence[TensorType], result: TensorType, size: int) -> int:
        return max(size, result.size * math.prod(operands[1].shape[1:]) // PRODUCTS_PER_UNIT)


class ConvTranspose(Convolution, Composite):
    """The transpose of a convolution with the filters `w`, which are `[in, out / groups, *kernel]`.

    `paddings` are cut off the result. A negative one after an axis adds zeros instead.
    """

    def expand(self, x: Tensor, w: Tensor, *, groups: int, **window: Any) -> Tensor:
        self.check_operands(x, w, groups)
        if not sizes_agree(x.shape[1], w.shape[0]):
            raise Error(f"the filters take {w.shape[0]} channels, not {x.shape[1]}")
        if isinstance(window["paddings"], str):
            raise Error("its paddings must be numbers")
        batch, _, *sizes = sizes_of(x)
        each = zip(sizes, w.shape[2:], window["strides"], window["paddings"], window["dilations"])
        sizes = [
            (size - 1) * stride + ((taps - 1) * dilation + 1 - sum(cut))
            for size, taps, stride, cut, dilation in each
        ]
        like = full_with_tensor([batch, size_of(w, 1) * groups, *sizes], False, BOOL)
        return _transposed(x, w, like, groups, **window)


conv2d = Conv("pd_op.conv2d", 2)
conv3d = Conv("pd_op.conv3d", 3)
conv2d_transpose = ConvTranspose("pd_op.conv2d_transpose", 2)
conv3d_transpose = ConvTranspose("pd_op.conv3d_transpose", 3)
