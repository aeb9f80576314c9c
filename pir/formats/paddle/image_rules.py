"""Paddle's ops that convolve, rearrange or pad images. pir's ops have the channels first."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import Shape
from pir.dialects import pd_op
from pir.dialects.pd_op.nn.inference_layers import along_channels
from pir.dialects.pd_op.nn.sliding_windows import Sliding, same_padding
from pir.dialects.pd_op.shape.dynamic_shapes import product, reshape_to, size_of, sizes_of
from pir.dialects.pd_op.shape.padding import SOURCES
from pir.formats.paddle.checks import require, require_within
from pir.formats.paddle.operands import is_exactly, number_like, sizes
from pir.formats.paddle.rules import rule

FORMATS = ["NCHW", "NHWC", "NCDHW", "NDHWC", "NCL", "NLC", "NCW", "NWC", "NC", "AnyLayout"]
PADDINGS = ["EXPLICIT", "VALID", "SAME"]
_BORDERS = {"constant": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def channels_first(layer: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """Gives a rule the attribute `data_format`, by transposing around it if channels come last."""

    @functools.wraps(layer)
    def build(x: Value, *operands: Any, data_format: str, **attrs: Any) -> Tensor:
        if not data_format.endswith("C") or x.ndim == 2:
            return layer(x, *operands, **attrs)
        out = layer(x.transpose(0, -1, *range(1, x.ndim - 1)), *operands, **attrs)
        return out.transpose(0, *range(2, x.ndim), 1)

    return build


def paddings_of(paddings: Sequence[int], algorithm: str, rank: int) -> Any:
    if algorithm != "EXPLICIT":
        return "SAME" if algorithm == "SAME" else [(0, 0)] * rank
    return [(n, n) for n in paddings] if len(paddings) == rank else _pairs(paddings)


def _pairs(numbers: Sequence[int]) -> list[tuple[int, int]]:
    return list(zip(numbers[::2], numbers[1::2], strict=True))


@rule("conv2d", "depthwise_conv2d", "conv3d", data_format=FORMATS, padding_algorithm=PADDINGS)
@channels_first
def _conv(
    x: Value,
    w: Value,
    *,
    strides: Shape,
    paddings: Shape,
    padding_algorithm: str,
    dilations: Shape,
    groups: int,
) -> Tensor:
    conv = pd_op.conv3d if x.ndim == 5 else pd_op.conv2d
    padded = paddings_of(paddings, padding_algorithm, x.ndim - 2)
    dilation = 1 if padded == "SAME" else dilations  # Paddle ignores it with "SAME"
    return conv(x, w, strides, padded, dilation, groups)


@rule(
    "conv2d_transpose",
    "depthwise_conv2d_transpose",
    "conv3d_transpose",
    data_format=FORMATS,
    padding_algorithm=PADDINGS,
)
@channels_first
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
    output_size: Shape = (),
) -> Tensor:
    conv = pd_op.conv3d_transpose if x.ndim == 5 else pd_op.conv2d_transpose
    wanted = list(output_size) if size is None else sizes(size)
    padding = paddings_of(paddings, padding_algorithm, x.ndim - 2)
    if padding == "SAME":  # Paddle computes it as for a forward convolution of `x`
        each = zip(sizes_of(x)[2:], w.shape[2:], strides)
        # With a stride of 1 the size makes no difference, and the padding stays a constant.
        padding = [same_padding(n if k > 1 else 1, taps - 1, k) for n, taps, k in each]
        dilations = (1,) * len(padding)
    dynamic = padding if any(isinstance(before, Value) for before, _ in padding) else []
    padding = [(0, 0)] * len(padding) if dynamic else padding
    # A requested size is less than a stride above the smallest, so compute that much and crop.
    extra = [stride - 1 for stride in strides] if wanted else output_padding or [0] * len(padding)
    padding = [(before, after - n) for (before, after), n in zip(padding, extra, strict=True)]
    out = conv(x, w, strides, padding, dilations, groups)
    if dynamic:  # the op's paddings are attributes, so dynamic ones are sliced off afterwards
        ends = zip(dynamic, sizes_of(out)[2:])
        out = out[:, :, *(slice(before, n - after) for (before, after), n in ends)]
    for length, largest, stride in zip(wanted, sizes_of(out)[2:], strides):
        problem = "the output size does not match the input, filters and stride"
        require_within(length, largest - stride + 1, largest, problem)
    return out[:, :, *map(slice, wanted)] if wanted else out


@rule(data_format=FORMATS)
@channels_first
def pixel_shuffle(x: Value, *, upscale_factor: int) -> Tensor:
    (batch, channels, height, width), n = sizes_of(x), upscale_factor
    blocks = reshape_to(x, [batch, channels // n**2, n, n, height, width])
    shape = [batch, channels // n**2, height * n, width * n]
    return reshape_to(blocks.transpose(0, 1, 4, 2, 5, 3), shape)


@rule(data_format=FORMATS)
@channels_first
def pixel_unshuffle(x: Value, *, downscale_factor: int) -> Tensor:
    (batch, channels, height, width), n = sizes_of(x), downscale_factor
    blocks = reshape_to(x, [batch, channels, height // n, n, width // n, n])
    shape = [batch, channels * n**2, height // n, width // n]
    return reshape_to(blocks.transpose(0, 1, 3, 5, 2, 4), shape)


@rule(data_format=FORMATS)
@channels_first
def channel_shuffle(x: Value, *, groups: int) -> Tensor:
    batch, channels, *spatial = sizes_of(x)
    grouped = reshape_to(x, [batch, groups, channels // groups, *spatial])
    return pd_op.reshape_as(grouped.transpose(0, 2, 1, 3, 4), x)


def _window(size: Shape, strides: Shape, paddings: Shape, dilations: Shape) -> dict[str, Any]:
    borders = tuple(zip(paddings[:2], paddings[2:]))
    return {"kernel_size": size, "strides": strides, "paddings": borders, "dilations": dilations}


@rule()
def unfold(
    x: Value, *, kernel_sizes: Shape, strides: Shape, paddings: Shape, dilations: Shape
) -> Tensor:
    patches = pd_op.patches(x, **_window(kernel_sizes, strides, paddings, dilations))
    batch, *shape = sizes_of(patches)
    return reshape_to(patches, [batch, product(shape[:3]), product(shape[3:])])


@rule()
def fold(
    x: Value,
    *,
    output_sizes: Shape,
    kernel_sizes: Shape,
    strides: Shape,
    paddings: Shape,
    dilations: Shape,
) -> Tensor:
    window = _window(kernel_sizes, strides, paddings, dilations)
    batch, rows, _ = sizes_of(x)
    like = pd_op.full_with_tensor([batch, rows // product(kernel_sizes), *output_sizes], 0, x.dtype)
    shape = [*sizes_of(like)[:2], *kernel_sizes, *Sliding(like.shape, **window).windows]
    return pd_op.add_patches(reshape_to(x, shape), like, **window)


@rule()
def pad(x: Value, value: Value, *, paddings: Shape) -> Tensor:
    return pd_op.pad(x, _pairs(paddings), constant_values=number_like(value, x))


@rule(data_format=FORMATS, mode=list(_BORDERS))
def pad3d(x: Value, paddings: Value, *, mode: str, pad_value: float, data_format: str) -> Tensor:
    """A width may be known only at run time, and a negative one crops."""
    widths, fill = [(0, 0), *reversed(_pairs(sizes(paddings)))], x.dtype.type(pad_value)
    widths.insert(4 if data_format.endswith("C") else 1, (0, 0))
    if mode == "reflect":
        for pair, size in zip(widths, sizes_of(x), strict=True):
            for width in (n for n in pair if not is_exactly(n, 0)):
                require(width < size, "a reflected border must be narrower than its axis")
    is_plain = [all(type(n) is int and n >= 0 for n in pair) for pair in widths]
    plain = [pair if fits else (0, 0) for pair, fits in zip(widths, is_plain)]
    if any(map(any, plain)):
        x = pd_op.pad(x, plain, _BORDERS[mode], constant_values=fill)
    for axis, (before, after) in enumerate(widths):
        if not is_plain[axis]:
            size = size_of(x, axis)
            places = pd_op.arange(before + size + after) - before
            inside = SOURCES[_BORDERS["replicate" if mode == "constant" else mode]](places, size)
            x = pd_op.take(x, inside, axis)
            if mode == "constant":
                x = pd_op.where(along_channels(inside == places, x, axis), x, fill)
    return x
