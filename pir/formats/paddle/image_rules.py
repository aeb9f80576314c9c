"""Paddle's convolutions, pooling and resizing. pir's ops have the channels first."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from pir.core.errors import Error
from pir.core.types import Shape
from pir.core.value import Tensor, Value
from pir.dialects import pd_op
from pir.dialects.pd_op.sizes import product, reshape_to, sizes_of
from pir.dialects.pd_op.sliding import same_padding
from pir.formats.paddle.operands import entries, integers, number, number_like, sizes
from pir.formats.paddle.rules import rule

FORMATS = ["NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "NCW", "NWC", "NC", "AnyLayout"]
_PADDINGS = ["EXPLICIT", "VALID", "SAME"]
_BORDERS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def channels_first(data_format: str, x: Value, layer: Callable[[Value], Tensor]) -> Tensor:
    if not data_format.endswith("C") or x.ndim == 2:
        return layer(x)
    return layer(x.transpose(0, -1, *range(1, x.ndim - 1))).transpose(0, *range(2, x.ndim), 1)


def _paddings(paddings: Sequence[int], algorithm: str, rank: int) -> Any:
    if algorithm != "EXPLICIT":
        return "SAME" if algorithm == "SAME" else [(0, 0)] * rank
    return [(n, n) for n in paddings] if len(paddings) == rank else _pairs(paddings)


def _pairs(numbers: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(numbers[::2], numbers[1::2], strict=True))


@rule("conv2d", "depthwise_conv2d", "conv3d", data_format=FORMATS, padding_algorithm=_PADDINGS)
def _conv(
    x: Value,
    w: Value,
    *,
    strides: Shape,
    paddings: Shape,
    padding_algorithm: str,
    dilations: Shape,
    groups: int,
    data_format: str,
) -> Tensor:
    conv = pd_op.conv3d if x.ndim == 5 else pd_op.conv2d
    padded = _paddings(paddings, padding_algorithm, x.ndim - 2)
    apart = 1 if padded == "SAME" else dilations  # Paddle drops the dilation there
    return channels_first(data_format, x, lambda x: conv(x, w, strides, padded, apart, groups))


@rule(
    "conv2d_transpose",
    "depthwise_conv2d_transpose",
    "conv3d_transpose",
    data_format=FORMATS,
    padding_algorithm=_PADDINGS,
)
def _conv_transpose(
    x: Value,
    w: Value,
    size: Value | None = None,
    *,
    strides: Shape,
    paddings: Shape,
    output_padding: Shape,
    padding_algorithm: str,
    dilations: Shape,
    groups: int,
    data_format: str,
    output_size: Shape = (),
) -> Tensor:
    conv = pd_op.conv3d_transpose if x.ndim == 5 else pd_op.conv2d_transpose
    wanted = list(output_size) if size is None else sizes(size)

    def layer(x: Value) -> Tensor:
        cut, apart = _paddings(paddings, padding_algorithm, x.ndim - 2), dilations
        if cut == "SAME":  # as for a convolution of `x` itself, which is Paddle's way
            if -1 in x.shape[2:] and max(strides) > 1:
                raise Error('"SAME" padding with a stride is supported only for static sizes')
            each = zip(x.shape[2:], w.shape[2:], strides)
            cut = [same_padding(n, taps - 1, stride) for n, taps, stride in each]
            apart = (1,) * len(cut)
        # A size is at most a stride beyond the least that it could be.
        more = [stride - 1 for stride in strides] if wanted else output_padding or [0] * len(cut)
        cut = [(before, after - n) for (before, after), n in zip(cut, more, strict=True)]
        out = conv(x, w, strides, cut, apart, groups)
        return out[:, :, *map(slice, wanted)] if wanted else out

    return channels_first(data_format, x, layer)


@rule(
    "pool2d",
    "pool3d",
    "max_pool2d_with_index",
    "max_pool3d_with_index",
    data_format=FORMATS,
    padding_algorithm=_PADDINGS,
    pooling_type=["max", "avg"],
)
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
    data_format: str = "NCHW",
) -> Tensor:
    kernel = kernel_size if window is None else integers(window)

    def layer(x: Value) -> Tensor:
        if global_pooling or adaptive:
            return pd_op.adaptive_pool(x, 1 if global_pooling else kernel, pooling_type)
        pool = pd_op.pool3d if x.ndim == 5 else pd_op.pool2d
        padded = _paddings(paddings, padding_algorithm, x.ndim - 2)
        return pool(x, kernel, strides, padded, pooling_type, ceil_mode, exclusive)

    return channels_first(data_format, x, layer)


@rule(
    "nearest_interp",
    "linear_interp",
    "bilinear_interp",
    "trilinear_interp",
    data_format=FORMATS,
    interp_method=["nearest", "linear", "bilinear", "trilinear"],
    align_mode=[0, 1],
)
def _interpolate(
    x: Value,
    size: Value | None,
    size_list: list[Value] | None,
    factors: Value | None,
    *,
    data_format: str,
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
    if size_list or size is not None:
        wanted, scale = sizes(size_list or size), ()  # type: ignore[arg-type]
    elif not scale:
        wanted = [out_d, out_h, out_w][-rank:]
    resize = getattr(pd_op, f"{interp_method}_interp")
    scale = list(scale) * (rank if len(scale) == 1 else 1)
    return channels_first(
        data_format, x, lambda x: resize(x, wanted, scale, align_corners, align_mode)
    )


@rule(data_format=FORMATS)
def pixel_shuffle(x: Value, *, upscale_factor: int, data_format: str) -> Tensor:
    def layer(x: Value) -> Tensor:
        (batch, channels, height, width), n = sizes_of(x), upscale_factor
        blocks = reshape_to(x, [batch, channels // n**2, n, n, height, width])
        shape = [batch, channels // n**2, height * n, width * n]
        return reshape_to(blocks.transpose(0, 1, 4, 2, 5, 3), shape)

    return channels_first(data_format, x, layer)


@rule(data_format=FORMATS)
def channel_shuffle(x: Value, *, groups: int, data_format: str) -> Tensor:
    def layer(x: Value) -> Tensor:
        batch, channels, *spatial = sizes_of(x)
        grouped = reshape_to(x, [batch, groups, channels // groups, *spatial])
        return pd_op.reshape_as(grouped.transpose(0, 2, 1, 3, 4), x)

    return channels_first(data_format, x, layer)


@rule()
def unfold(
    x: Value, *, kernel_sizes: Shape, strides: Shape, paddings: Shape, dilations: Shape
) -> Tensor:
    borders = list(zip(paddings[:2], paddings[2:]))
    seen = pd_op.patches(
        x, kernel_size=kernel_sizes, strides=strides, paddings=borders, dilations=dilations
    )
    batch, *shape = sizes_of(seen)
    return reshape_to(seen, [batch, product(shape[:3]), product(shape[3:])])


@rule()
def pad(x: Value, value: Value, *, paddings: Shape) -> Tensor:
    return pd_op.pad(x, _pairs(paddings), constant_values=number_like(value, x))


@rule(data_format=FORMATS, mode=list(_BORDERS))
def pad3d(x: Value, paddings: Value, *, mode: str, pad_value: float, data_format: str) -> Tensor:
    widths = [(0, 0), *reversed(_pairs(integers(paddings)))]
    widths.insert(4 if data_format.endswith("C") else 1, (0, 0))
    return pd_op.pad(x, widths, _BORDERS[mode], constant_values=x.dtype.type(pad_value))
