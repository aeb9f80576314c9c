"""Paddle's normalisation, embedding and recurrent layers, as they compute in inference."""

from __future__ import annotations

from typing import Any

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.dialects import pd_op
from pir.dialects.pd_op.nn.inference_layers import along_channels
from pir.dialects.pd_op.shape.dynamic_shapes import reshape_to, sizes_of
from pir.dialects.pd_op.support.shape_rules import normalise_axis
from pir.formats.paddle.image_rules import FORMATS, channels_first
from pir.formats.paddle.operands import number_like
from pir.formats.paddle.rules import rule


@rule("batch_norm", "batch_norm_", ignoring="momentum", is_test=[True], data_format=FORMATS)
def _batch_norm(
    x: Value,
    mean: Value,
    variance: Value,
    scale: Value | None,
    bias: Value | None,
    *,
    epsilon: float,
    data_format: str,
    trainable_statistics: bool,
    use_global_stats: bool,
) -> Tensor:
    scale = pd_op.ones_like(mean) if scale is None else scale
    bias = pd_op.zeros_like(mean) if bias is None else bias
    axis = x.ndim - 1 if data_format.endswith("C") else 1
    if trainable_statistics and not use_global_stats:
        others = [k for k in range(x.ndim) if k != axis]
        mean, variance = x.mean(others), pd_op.var(x, others)
    return pd_op.batch_norm(x, mean, variance, scale, bias, epsilon=epsilon, axis=axis)


@rule()
def layer_norm(x: Value, *affine: Value | None, epsilon: float, begin_norm_axis: int) -> Tensor:
    axes = range(begin_norm_axis % x.ndim, x.ndim)
    shape = sizes_of(x)[axes.start :]
    scale, bias = (v if v is None or len(axes) == 1 else reshape_to(v, shape) for v in affine)
    return pd_op.layer_norm(x, scale, bias, axis=axes, epsilon=epsilon)


def _scaled_channels(x: Value, scale: Value | None, bias: Value | None) -> Tensor:
    x = x if scale is None else x * along_channels(scale, x)
    return x if bias is None else x + along_channels(bias, x)


@rule()
def instance_norm(x: Value, scale: Value | None, bias: Value | None, *, epsilon: float) -> Tensor:
    return _scaled_channels(
        pd_op.layer_norm(x, axis=range(2, x.ndim), epsilon=epsilon), scale, bias
    )


@rule(data_format=FORMATS)
@channels_first
def group_norm(
    x: Value, scale: Value | None, bias: Value | None, *, epsilon: float, groups: int
) -> Tensor:
    normalised = pd_op.layer_norm(reshape_to(x, [sizes_of(x)[0], groups, -1]), epsilon=epsilon)
    return _scaled_channels(pd_op.reshape_as(normalised, x), scale, bias)


@rule(data_format=FORMATS, mode=["all", "channel", "element"])
def prelu(x: Value, slope: Value, *, data_format: str, mode: str) -> Tensor:
    if mode == "all":
        slope = slope.reshape(())
    elif mode == "channel":
        slope = along_channels(slope.reshape(-1), x, -1 if data_format.endswith("C") else 1)
    return pd_op.where(x > 0, x, slope * x)


@rule()
def maxout(x: Value, *, groups: int, axis: int) -> Tensor:
    shape, axis = sizes_of(x), normalise_axis(axis, x.ndim)
    shape[axis : axis + 1] = shape[axis] // groups, groups
    return reshape_to(x, shape).max(axis + 1)


@rule()
def swiglu(x: Value, y: Value | None) -> Tensor:
    half = sizes_of(x)[-1] // 2
    return pd_op.silu(x[..., :half]) * x[..., half:] if y is None else pd_op.silu(x) * y


@rule()
def bilinear(x: Value, y: Value, weight: Value, bias: Value | None) -> Tensor:
    out = pd_op.einsum("bi,kij,bj->bk", x, weight, y)
    return out if bias is None else out + bias


@rule(ignoring="seed fix_seed", is_test=[True], mode=["upscale_in_train", "downgrade_in_infer"])
def dropout(x: Value, seed: Value | None, rate: Value, *, mode: str) -> Tensor:
    return x if mode == "upscale_in_train" else x * (1 - number_like(rate, x))


@rule(ignoring="sparse")
def embedding(ids: Value, weight: Value, *, padding_idx: int) -> Tensor:
    ids = pd_op.check_label(ids, sizes_of(weight)[0])  # or a negative one would count from the end
    return pd_op.embedding(ids, weight, padding_idx=None if padding_idx == -1 else padding_idx)


@rule(
    result_count=3,
    ignoring="dropout_prob input_size hidden_size seed",
    is_test=[True],
    mode=["LSTM", "GRU", "RNN_TANH", "RNN_RELU"],
)
def rnn(
    x: Value,
    start: list[Value],
    weights: list[Value],
    lengths: Value | None,
    random_state: Value | None,
    *,
    is_bidirec: bool,
    num_layers: int,
    mode: str,
) -> Any:
    """`weights` holds both matrices of each layer and direction, and then their biases."""
    directions, final_states = 1 + is_bidirec, []
    matrices, biases = np.split(np.arange(len(weights)).reshape(-1, 2), [num_layers * directions])
    for layer in range(num_layers):
        outputs = []
        for direction in range(directions):
            cell = layer * directions + direction
            parameters = [weights[k] for k in (*matrices[cell], *biases[cell])]
            state = [each[cell] for each in start] + ([] if lengths is None else [lengths])
            out, *end = pd_op.rnn(x, *parameters, *state, mode=mode, reverse=direction)
            outputs.append(out)
            final_states.append(end)
        x = pd_op.concat(outputs, -1) if is_bidirec else outputs[0]
    return x, random_state, [pd_op.stack(each) for each in zip(*final_states)]
