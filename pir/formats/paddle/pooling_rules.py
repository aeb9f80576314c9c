"""Paddle's pooling, and unpooling."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import Shape
from pir.dialects import pd_op
from pir.dialects.pd_op.nn.sliding_windows import as_paddings
from pir.dialects.pd_op.shape.dynamic_shapes import product, reshape_to, size_of, sizes_of
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.formats.paddle.image_rules import FORMATS, PADDINGS, channels_first, paddings_of
from pir.formats.paddle.operands import integers, sizes
from pir.formats.paddle.rules import rule
from pir.formats.paddle.shape_rules import flatten

_LOWEST = float(np.finfo(np.float32).min)


@rule(
    "pool2d", "pool3d", data_format=FORMATS, padding_algorithm=PADDINGS, pooling_type=["max", "avg"]
)
@channels_first
def _pool(
    x: Value,
    window: Value | None = None,
    *,
    strides: Shape,
    paddings: Shape,
    global_pooling: bool,
    adaptive: bool,
    kernel_size: Shape = (),
    ceil_mode: bool = False,
    exclusive: bool = True,
    pooling_type: str = "max",
    padding_algorithm: str = "EXPLICIT",
) -> Tensor:
    kernel = kernel_size if window is None else integers(window)
    if global_pooling or adaptive:
        out = pd_op.adaptive_pool(x, 1 if global_pooling else kernel, pooling_type)
    else:
        pool = pd_op.pool3d if x.ndim == 5 else pd_op.pool2d
        padded = paddings_of(paddings, padding_algorithm, x.ndim - 2)
        out = pool(x, kernel, strides, padded, pooling_type, ceil_mode, exclusive)
    # Paddle's search for a maximum starts from the lowest float32.
    return pd_op.clip(out, _LOWEST) if pooling_type == "max" else out


@rule(
    ignoring="exclusive pooling_type",
    data_format=FORMATS,
    padding_algorithm=PADDINGS,
    adaptive=[False],
    global_pooling=[False],
)
@channels_first
def lp_pool2d(
    x: Value,
    *,
    kernel_size: Shape,
    strides: Shape,
    paddings: Shape,
    ceil_mode: bool,
    padding_algorithm: str,
    norm_type: float,
) -> Tensor:
    window: Any = {"kernel_size": kernel_size, "strides": strides, "ceil_mode": ceil_mode}
    if norm_type == math.inf:  # the maximum of `x` itself, not of its magnitude
        window |= {"paddings": paddings, "padding_algorithm": padding_algorithm}
        return _pool(x, **window, global_pooling=False, adaptive=False, data_format="NCHW")
    padded = as_paddings(paddings_of(paddings, padding_algorithm, 2), 2)
    total = pd_op.reduce_windows(x**norm_type, combine="sum", paddings=padded, **window)
    return total ** (1 / norm_type)


@rule("max_pool2d_with_index", "max_pool3d_with_index", result_count=2, global_pooling=[False])
def _pool_with_index(
    x: Value,
    *,
    kernel_size: Shape,
    strides: Shape,
    paddings: Shape,
    adaptive: bool,
    ceil_mode: bool = False,
) -> Any:
    window: Any = {"kernel_size": kernel_size, "strides": strides, "paddings": paddings}
    window |= {"adaptive": adaptive, "ceil_mode": ceil_mode}
    out = _pool(x, **window, global_pooling=False, data_format="NCHW")
    indices = []
    for axis, (taps, stride, before) in enumerate(zip(kernel_size, strides, paddings), 2):
        size, number = size_of(x, axis), pd_op.arange(size_of(out, axis))[:, None]
        if adaptive:
            start, stop = number * size // taps, -(-(number + 1) * size // taps)
            indices.append(np.minimum(start + pd_op.arange(size // taps + 2), stop - 1))
        else:
            indices.append(pd_op.clip(number * stride - before + pd_op.arange(taps), 0, size - 1))
    return out, _first_match(x, out, indices)


def _first_match(x: Value, out: Value, indices: Sequence[Tensor]) -> Tensor:
    """The flat index of each window's first maximum. `indices` has `[window, tap]` per axis."""
    spatial = sizes_of(x)[2:]
    flat = reshape_to(pd_op.arange(product(spatial)), [1, 1, *spatial])
    for axis, index in reversed(list(enumerate(indices, 2))):
        x, flat = pd_op.take(x, index, axis), pd_op.take(flat, index, axis)
    taps = range(3, x.ndim, 2)
    first = pd_op.where(x == pd_op.unsqueeze(out, taps), flat, product(spatial)).min(taps)
    return pd_op.where(out == _LOWEST, -1, first)


@rule(ignoring="ksize strides padding", data_format=["NCHW"])
def unpool(x: Value, indices: Value, size: Value) -> Tensor:
    lead, spatial = sizes_of(x)[:2], sizes(size)
    x, indices = (flatten(each, start_axis=2, stop_axis=-1) for each in (x, indices))
    out = pd_op.full_with_tensor([*lead, product(spatial)], 0, x.dtype)
    out = pd_op.index_put(out, (coordinates(x, 0), coordinates(x, 1), indices), x)
    return reshape_to(out, [*lead, *spatial])
