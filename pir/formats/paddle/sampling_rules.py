"""Paddle's ops that interpolate images: resizing and grid sampling."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from itertools import product

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64
from pir.dialects import pd_op
from pir.dialects.pd_op.shape.dynamic_shapes import Size, sizes_of
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import convert
from pir.formats.paddle.image_rules import FORMATS, channels_first
from pir.formats.paddle.operands import entries, number, sizes
from pir.formats.paddle.rules import rule


@rule(
    "nearest_interp",
    "linear_interp",
    "bilinear_interp",
    "trilinear_interp",
    "bicubic_interp",
    data_format=FORMATS,
    interp_method=["nearest", "linear", "bilinear", "trilinear", "bicubic"],
    align_mode=[0, 1],
)
@channels_first
def _interpolate(
    x: Value,
    size: Value | None,
    size_list: list[Value] | None,
    factors: Value | None,
    *,
    out_d: int,
    out_h: int,
    out_w: int,
    scale: Sequence[float],
    interp_method: str,
    align_corners: bool,
    align_mode: int,
) -> Tensor:
    rank, wanted = x.ndim - 2, None
    if factors is not None:
        scale = [number(factor) for factor in entries(factors)]
        if any(isinstance(factor, Value) for factor in scale):
            raise Error("its scale is computed at run time, which is not supported")
    if size_list or size is not None:
        wanted, scale = sizes(size_list or size), ()  # type: ignore[arg-type]
    elif not scale:
        wanted = [out_d, out_h, out_w][-rank:]
    resize = getattr(pd_op, f"{interp_method}_interp")
    scale = list(scale) * (rank if len(scale) == 1 else 1)
    return resize(x, wanted, scale, align_corners, align_mode)


@rule()
def affine_grid(theta: Value, shape: Value, *, align_corners: bool) -> Tensor:
    lengths = sizes(shape)[2:]
    grid = pd_op.unsqueeze(theta[..., -1], range(1, 1 + len(lengths)))
    for k, length in enumerate(reversed(lengths)):
        span = np.maximum(length - 1, 1) if align_corners else length
        coords = convert((2 * pd_op.arange(length) + (not align_corners)) / span - 1, theta.dtype)
        slope = pd_op.unsqueeze(theta[..., k], range(1, 1 + len(lengths)))
        grid = grid + slope * pd_op.unsqueeze(coords, range(1, 2 + k))
    return grid


def _in_pixels(coord: Tensor, size: Size, padding_mode: str, align_corners: bool) -> Tensor:
    """`coord` runs from -1 to 1 over the image, and may lie outside it."""
    last = convert(pd_op.add(size, -1), coord.dtype)
    if padding_mode == "reflection":
        coord = abs((coord - 1) % 4 - 2) - 1
    coord = (coord + 1) * last / 2 if align_corners else ((coord + 1) * (last + 1) - 1) / 2
    return coord if padding_mode == "zeros" else pd_op.clip(coord, 0, last)


@rule(mode=["bilinear", "nearest"], padding_mode=["zeros", "border", "reflection"])
def grid_sample(
    x: Value, grid: Value, *, mode: str, padding_mode: str, align_corners: bool
) -> Tensor:
    lengths, neighbours = sizes_of(x)[2:], []
    for k, length in enumerate(lengths):  # the grid names the last axis first
        coord = _in_pixels(grid[:, None, ..., -1 - k], length, padding_mode, align_corners)
        low = pd_op.rint(coord) if mode == "nearest" else pd_op.floor(coord)
        near = [(low, 1)] if mode == "nearest" else [(low, 1 + low - coord), (low + 1, coord - low)]
        neighbours.append([(*_inside(convert(at, INT64), length), weight) for at, weight in near])
    terms = []
    for corner in product(*neighbours):
        coords, are_inside, weights = zip(*corner)
        pixels = x[coordinates(x, 0), coordinates(x, 1), *coords]
        # A weight of 0 would not hide an infinite pixel at the border.
        pixels = pd_op.where(reduce(pd_op.logical_and, are_inside), pixels, 0)
        terms.append(pixels * convert(reduce(pd_op.multiply, weights), x.dtype))
    return reduce(pd_op.add, terms)


def _inside(coord: Tensor, length: Size) -> tuple[Tensor, Tensor]:
    nearest = pd_op.clip(coord, 0, length - 1)
    return nearest, nearest == coord
