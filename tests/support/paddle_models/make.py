"""Saves small models with Paddle, with its outputs, into models.zip. Needs `paddlepaddle`.

Each folder of the archive holds model.json, model.pdiparams and two cases, whose keys are
`in:<feed>` and `out:<column>`. A `refused_<name>.npz` holds feeds for which Paddle raises an error.
Usage: python make.py [FOLDER [NAME...]] writes loose folders.
"""

import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import paddle
import paddle.nn.functional as F
from paddle import nn

MODELS = {}
REFUSED = {}
SIZES = ({"b": 2, "t": 5, "h": 7, "w": 9}, {"b": 1, "t": 3, "h": 10, "w": 6})


def model(function, layers=list, **feeds):
    """A feed is a shape, with letters for dynamic sizes; `(shape, n)` holds integers below n.

    An array is fed as it is.
    """
    MODELS[function.__name__] = function, layers, feeds


def each(layers, x):
    return [layer(x) for layer in layers]


def applied(name, layers, shape):
    MODELS[name] = each, layers, {"x": shape}


IMAGE = ["b", 4, "h", "w"]
applied(
    "conv2d",
    lambda: [
        nn.Conv2D(4, 6, 3),
        nn.Conv2D(4, 6, 1, stride=2, bias_attr=False),
        nn.Conv2D(4, 6, (3, 2), stride=(2, 1), padding=(1, 2), dilation=(1, 2), groups=2),
        nn.Conv2D(4, 4, 3, padding=1, groups=4),
        nn.Conv2D(4, 8, 3, stride=2, padding=[0, 1, 2, 1], groups=4),
        nn.Conv2D(4, 3, 4, stride=2, padding="SAME"),
        nn.Conv2D(4, 3, 3, dilation=2, padding="SAME"),
        nn.Conv2D(4, 3, 2, padding="VALID"),
        nn.Conv2D(4, 3, 3, padding=1, padding_mode="reflect"),
    ],
    IMAGE,
)
applied(
    "conv2d_transpose",
    lambda: [
        nn.Conv2DTranspose(4, 3, 3),
        nn.Conv2DTranspose(4, 6, 3, stride=2, padding=1, output_padding=1, groups=2),
        nn.Conv2DTranspose(4, 4, (2, 3), stride=(3, 2), padding=[1, 0, 0, 2], dilation=2, groups=4),
        nn.Conv2DTranspose(4, 2, 4, stride=2, padding="VALID"),
    ],
    IMAGE,
)
applied(
    "channels_last",
    lambda: [
        nn.Conv2D(4, 5, 3, padding=1, stride=2, data_format="NHWC"),
        nn.Conv2DTranspose(4, 5, 3, stride=2, data_format="NHWC"),
        nn.MaxPool2D(2, data_format="NHWC"),
        nn.AdaptiveAvgPool2D(2, data_format="NHWC"),
        nn.BatchNorm2D(4, data_format="NHWC"),
        nn.GroupNorm(2, 4, data_format="NHWC"),
        nn.Upsample(scale_factor=2, mode="bilinear", data_format="NHWC"),
        nn.Pad2D([1, 0, 2, 1], data_format="NHWC"),
    ],
    ["b", "h", "w", 4],
)
applied(
    "one_dimension",
    lambda: [
        nn.Conv1D(4, 3, 3, padding=1, stride=2),
        nn.Conv1DTranspose(4, 3, 3, stride=2),
        nn.MaxPool1D(2),
        nn.AvgPool1D(3, 2, 1),
        nn.AdaptiveAvgPool1D(2),
        nn.BatchNorm1D(4),
        nn.Pad1D([1, 2], mode="replicate"),
        nn.Upsample(scale_factor=2, mode="linear", data_format="NCW"),
    ],
    ["b", 4, "w"],
)
applied(
    "three_dimensions",
    lambda: [
        nn.Conv3D(2, 3, 2, padding=1, stride=(1, 2, 1)),
        nn.Conv3DTranspose(2, 3, 2, stride=2),
        nn.MaxPool3D(2),
        nn.AvgPool3D(2, 1, 1),
        nn.AdaptiveAvgPool3D(2),
        nn.Upsample(size=[3, 3, 3], mode="trilinear", data_format="NCDHW"),
    ],
    ["b", 2, 3, 4, 4],
)
applied(
    "pooling",
    lambda: [
        nn.MaxPool2D(3, 2, 1),
        nn.MaxPool2D((2, 3), (2, 2), ceil_mode=True),
        nn.MaxPool2D(3, 2, "SAME"),
        nn.AvgPool2D(3, 2, 1),
        nn.AvgPool2D(3, 2, 1, exclusive=False),
        nn.AvgPool2D(3, 2, 1, ceil_mode=True),
        nn.AvgPool2D(3, 2, 1, ceil_mode=True, exclusive=False),
        nn.AvgPool2D(3, 2, "SAME"),
        nn.AvgPool2D(2, 1, "VALID"),
        nn.AvgPool2D(3, 1, [0, 1, 2, 0]),
        nn.AdaptiveAvgPool2D(1),
        nn.AdaptiveAvgPool2D((3, 4)),
        nn.AdaptiveMaxPool2D((3, 2)),
    ],
    IMAGE,
)
applied(
    "interpolation",
    lambda: [
        nn.Upsample(scale_factor=2),
        nn.Upsample(scale_factor=[1.5, 0.7]),
        nn.Upsample(size=[5, 13]),
        nn.Upsample(scale_factor=2, mode="bilinear"),
        nn.Upsample(scale_factor=[1.5, 0.7], mode="bilinear"),
        nn.Upsample(size=[5, 13], mode="bilinear", align_corners=True),
        nn.Upsample(size=[5, 13], mode="bilinear", align_mode=1),
        nn.Upsample(size=[1, 1], mode="bilinear"),
        nn.PixelShuffle(2),
    ],
    IMAGE,
)
applied(
    "normalisation",
    lambda: [
        nn.BatchNorm2D(4),
        nn.BatchNorm2D(4, weight_attr=False, bias_attr=False),
        nn.GroupNorm(2, 4),
        nn.InstanceNorm2D(4),
        nn.LayerNorm([3, 5]),
        nn.LayerNorm(5, weight_attr=False, bias_attr=False),
        nn.Dropout(0.25),
        nn.Dropout(0.25, mode="downscale_in_infer"),
        nn.PReLU(4),
        nn.PReLU(),
        nn.Softmax(1),
        nn.LogSoftmax(),
        nn.Flatten(),
        nn.Flatten(0, 2),
    ],
    ["b", 4, 3, 5],
)
applied(
    "padding",
    lambda: [
        nn.Pad2D([1, 0, 2, 1], mode, 0.5)
        for mode in ("constant", "reflect", "replicate", "circular")
    ],
    IMAGE,
)


def activations(layers, x):
    x = x * 3
    plain = "relu relu6 sigmoid tanh gelu silu swish mish hardswish hardsigmoid hardtanh elu selu"
    more = "celu softplus softsign log_sigmoid leaky_relu tanhshrink softshrink hardshrink"
    return [
        *[getattr(F, name)(x) for name in f"{plain} {more}".split()],
        F.gelu(x, approximate=True),
        F.hardsigmoid(x, 0.2, 0.4),
        F.leaky_relu(x, 0.3),
        F.elu(x, 0.5),
        F.softplus(x, 2, 3),
        F.normalize(x),
    ]


model(activations, x=["b", 7])


def maths(layers, x, y):
    anywhere = (
        "abs exp expm1 sin cos tan sinh cosh atan asinh erf floor ceil round trunc sign square"
    )
    positive = "log log2 log10 log1p sqrt rsqrt reciprocal"
    binary = "add subtract multiply divide maximum minimum remainder floor_divide"
    return [
        *[getattr(paddle, name)(x) for name in anywhere.split()],
        *[getattr(paddle, name)(x.abs() + 0.1) for name in positive.split()],
        *[getattr(paddle, name)(x, y) for name in binary.split()],
        paddle.round((x * 4).floor() / 2),
        paddle.atan2(y, y.flip(0)),
        x**2,
        x.abs() ** y,
        -x,
        1 - x / 3,
        paddle.scale(x, 2.0, 1.0, bias_after_scale=False),
        paddle.clip(x, -0.5, 0.25),
        paddle.clip(x, min=0),
        paddle.add_n([x, x, x]),
        paddle.asin(x.tanh()),
    ]


model(maths, x=["b", 5], y=[5])


def integers_and_logic(layers, i, j, x):
    i, p, q = i - 4, x > 0, i <= j
    return [
        *[i < j, i >= j, i == j, i != j, p & q, p | q, p ^ q, ~p, i & j],
        *[paddle.logical_or(p, q), paddle.logical_xor(p, q), paddle.isnan(x), paddle.isfinite(x)],
        *[i // (j + 1), i % (j + 1), i / (j + 1), i * 3 + 1, paddle.clip(i, -1, 2)],
        *[i.astype("float32"), (x * 3).astype("int32"), x.astype("bool"), p.astype("int64")],
        *[paddle.where(p, x, -x), p.any(1), p.all(), p.sum(0), i.astype("int32").sum(), i.max(1)],
        *[F.one_hot(j, 3), paddle.masked_fill(x, p, -1.0), paddle.arange(1, 8, 3)],
    ]


model(integers_and_logic, i=(["b", 4], 9), j=([4], 3), x=["b", 4])


def reductions(layers, x):
    return [
        *[x.sum(), x.sum([0, 2], keepdim=True), x.sum(-1, dtype="float64"), x.mean(1), x.max(-1)],
        *[x.min([1, 2]), x.prod(1), x.amax(1), x.logsumexp(1), x.std(1), x.var(), x.cumsum(2)],
        *[x.argmax(1), x.argmax(), x.argmin(-1, keepdim=True, dtype="int32"), x.cumsum()],
        *[paddle.linalg.norm(x, 2, 1), paddle.linalg.norm(x, 1, -1, True), x.sort(1), x.numel()],
        *[x.argsort(-1, descending=True), *x.topk(2, 1), *x.topk(1, largest=False)],
    ]


model(reductions, x=["b", 3, "t"])


def layout(layers, x):
    b, t = x.shape[0], paddle.shape(x)[2]
    return [
        *[x.reshape([0, 2, -1]), x.reshape([b * 2, 3, t]), x.reshape([-1]), x.flatten(1)],
        *[x.unsqueeze([0, -1]), x.unsqueeze(1).squeeze(1), x.unsqueeze(2).squeeze([1, 2])],
        *[*x.split(3, 1), *x.split([1, -1, 2], 1), *x.unbind(1)[:2], *paddle.unstack(x, 1)[:1]],
        *[paddle.concat([x, x * 2], -1), paddle.stack([x, -x], -1), x.tile([2, 1, 1, 2])],
        *[x[:, :1].expand([-1, 4, -1]), x[0, 0].expand([b, 2, t]), x[:, :1].expand_as(x)],
        *[x.flip([0, 2]), x.roll(2, 1), x.transpose([2, 0, 1]), x.tril(), x.triu(1)],
        *[F.pad(x, [0, 0, 1, 2, 3, 0], value=2.0), paddle.zeros_like(x), paddle.ones([b, t])],
        *[paddle.full_like(x, 3, "int32"), paddle.arange(t) * 2, x.detach(), x.tile([b, 1, 1])],
        x + paddle.to_tensor([[1.0], [2], [3], [4], [5], [6]]),
    ]


model(layout, x=["b", 6, "t"])


def indexing(layers, x, i):
    updated, strided, by_tensor = x.clone(), x.clone(), x.clone()
    updated[:, 1] = 7
    strided[:, ::-2, :2] = x[:, :3, 1:3]
    by_tensor[:, i[0]] = x[:, 0] * 2
    return [
        *[x[0], x[:, -1], x[:, 1:-1], x[..., 1:100], x[:, ::2], x[:, ::-1], x[:, 4:0:-2, ::-1]],
        *[x[:, None, 2], x[:, i[0]], x[:, i[1] :], x[:, : x.shape[2]], x[:, i]],
        *[paddle.gather(x, i, 1), paddle.index_select(x, i, 2), paddle.gather(x, i[0], 1)],
        *[paddle.gather_nd(x[0], i.reshape([2, 2])), x.take_along_axis(x.argsort(1), 1)],
        *[updated, strided, by_tensor],
    ]


model(indexing, x=["b", 6, "t"], i=([4], 3))


def products(layers, x, y):
    return [
        *[x @ y, paddle.matmul(x, x, transpose_x=True), paddle.matmul(x, y[0], transpose_y=True)],
        *[
            paddle.bmm(x, x.transpose([0, 2, 1])),
            paddle.dot(y[0], y[1]),
            paddle.addmm(y, y, y, 2.0),
        ],
        paddle.einsum("bij,jk->bki", x, y),
    ]


model(products, x=["b", 3, 4], y=[4, 4])


def recurrent(layers, x):
    return paddle.utils.flatten([layer(x) for layer in layers])


model(
    recurrent,
    lambda: [
        nn.LSTM(3, 4, 2, direction="bidirect"),
        nn.GRU(3, 4, 2, direction="bidirect"),
        nn.GRU(3, 4, time_major=True),
        nn.SimpleRNN(3, 4, activation="relu"),
        nn.SimpleRNN(3, 4, direction="bidirect"),
    ],
    x=["b", "t", 3],
)


def ragged_sequences(layers, x, n):
    return paddle.utils.flatten([layer(x, sequence_length=n + 1) for layer in layers])


model(
    ragged_sequences,
    lambda: [nn.LSTM(3, 4, direction="bidirect"), nn.GRU(3, 4, 2)],
    x=["b", "t", 3],
    n=(["b"], 3),
)


def decoder(layers, ids):
    x, t = layers[0](ids), paddle.shape(ids)[1]
    return layers[1](x, x, paddle.triu(paddle.full([t, t], -1e9), 1))


model(
    decoder,
    lambda: [nn.Embedding(9, 8, padding_idx=2), nn.TransformerDecoderLayer(8, 2, 12)],
    ids=(["b", "t"], 9),
)


def appending_loop(layers, x):
    state, states = paddle.zeros_like(x[:, 0]), []
    for step in range(x.shape[1]):
        state = paddle.tanh(layers[0](state) + x[:, step])
        states.append(state)
    return paddle.stack(states, 1), paddle.concat(states, -1), states[0], states[-1]


model(appending_loop, lambda: [nn.Linear(4, 4)], x=["b", "t", 4])


def list_with_a_start(layers, x, n):
    states, i = [x], paddle.zeros([1], "int64")
    while i < n:
        if states[-1].sum() > 0:
            states.append(layers[0](states[-1]))
        else:
            states.append(states[0] + 1)
        i += 1
    return paddle.concat(states)


model(list_with_a_start, lambda: [nn.Linear(4, 4)], x=["b", 4], n=([1], 4))


def growing_loop(layers, x, n):
    i = paddle.zeros([1], "int64")
    while i < n:
        x = paddle.concat([x, x.sum(0, keepdim=True).tanh()])
        i += 1
    return x


model(growing_loop, x=["b", 3], n=([1], 4))


def early_return(layers, x):
    if x.sum() > 0:
        return x * 2
    for _ in range(x.shape[0]):
        if x.max() > 3:
            break
        x = x + 1
    return x


model(early_return, x=["b", 4])


def loose_variables(layers, x):
    total, filled = paddle.zeros([]), paddle.zeros_like(x)
    for step in range(x.shape[1]):
        last = x[:, step]
        total = total + last
        filled[:, step] = total
    if total.sum() > 0:
        filled[0] = -1
    return total, last, filled


model(loose_variables, x=["b", "t", 3])


def chunks(layers, x):
    start, total = paddle.zeros([], "int64"), paddle.zeros([3])
    while start < x.shape[0]:
        total += x[start : start + 2].mean(0)
        start += 2
    return total


model(chunks, x=["t", 3])


def array_by_index(layers, x):
    def body(i, array):
        paddle.tensor.array_write(paddle.tensor.array_read(array, i) * x, i + 1, array)
        return i + 1, array

    array = paddle.tensor.array_write(x, paddle.zeros([1], "int64"))
    start = paddle.zeros([1], "int64")
    _, array = paddle.static.nn.while_loop(lambda i, array: i < 3, body, [start, array])
    paddle.tensor.array_write(-x, paddle.ones([1], "int64"), array)
    return paddle.stack(array), paddle.tensor.array_length(array)


model(array_by_index, x=["b", 3])


applied(
    "cells",
    lambda: [nn.RNN(nn.LSTMCell(3, 4)), nn.BiRNN(nn.GRUCell(3, 4), nn.SimpleRNNCell(3, 4))],
    ["b", "t", 3],
)


def recurring_list(layers, x):
    terms, pairs = [x], [x, x]
    for _ in range(x.shape[0]):
        terms.append(terms[-1] * x)
        terms.append(terms[-2] + terms[-1])
        pairs.append(pairs[-2] - pairs[-1].sin())
    return paddle.stack(terms), paddle.stack(pairs), len(terms)


model(recurring_list, x=["t", 3])


def masks_and_grids(layers, x, i):
    clipped, marked = x.clone(), x.clone()
    clipped[x > 0] = 0
    marked[:, i] = 1.0
    return [
        *[clipped, marked, x[x > 0], x[:, i, i], paddle.nonzero(x > 0), x.cumprod(1)],
        *[paddle.linspace(0, 1, 5), paddle.eye(3), *paddle.meshgrid(i, i[:2])],
        *[x.repeat_interleave(2, 1), paddle.index_sample(x[0], i.tile([4, 1]))],
        *[F.cross_entropy(x[0], i, ignore_index=1), F.cross_entropy(x, x.abs(), soft_label=True)],
        *[F.channel_shuffle(x[:, :, None], 2), F.unfold(x[:, None], 2, paddings=[1, 0, 0, 2])],
    ]


model(masks_and_grids, x=["b", 4, 4], i=([4], 3))


def upsampling(layers, x):
    small, size = F.max_pool2d(x, 2), paddle.shape(x)[2:]
    return [
        F.interpolate(small, size, mode="bilinear") + x,
        F.interpolate(small, [x.shape[2], 5]),
        F.interpolate(small, size.astype("int32") * 2),
    ]


model(upsampling, x=IMAGE)


def sampling(layers, x, theta):
    grid = F.affine_grid(theta, [x.shape[0], 1, 3, 5], align_corners=False)
    largest, places = F.max_pool2d(x[:, :, :6, :6].reshape([0, 4, 6, 6]), 2, return_mask=True)
    return [
        *[F.grid_sample(x, grid), F.grid_sample(x, grid, "nearest", "reflection", False)],
        *[F.interpolate(x, [3, 11], mode="bicubic"), F.lp_pool2d(x.abs(), 3, 2)],
        *[F.max_unpool2d(largest, places, 2), *F.adaptive_max_pool2d(x, 2, return_mask=True)],
        *[
            F.fold(x[:1, :, :2, :2].reshape([1, 4, 4]), 3, 2),
            F.pixel_unshuffle(largest, 3),
            F.maxout(x, 2),
        ],
        *[F.pad(x, [-1, x.shape[3] % 4, 0, 1]), F.pad(x, [0, 0, x.shape[2] % 3, 0], "reflect")],
        *[x.roll([x.shape[2] // 2, -1], [2, 3]), x.roll(3), layers[0](x)],
        F.conv2d(x.reshape([1, -1, *x.shape[2:]]), x[:, :, :2, :2].reshape([1, -1, 2, 2])),
    ]


model(sampling, lambda: [nn.BatchNorm2D(4, use_global_stats=False)], x=IMAGE, theta=["b", 2, 3])


def scattering(layers, x, i):
    rows, positive = x[1:] * 2, x @ x.T + paddle.eye(4)
    return [
        *[x.scatter(i, rows, overwrite=False), x.scatter_nd_add(i[:, None], rows)],
        *[x.index_add(i, 0, rows), x.put_along_axis(x.argmax(1, True), 9.0, 1), x.diagonal(1)],
        *[x.trace(), paddle.diag(x[0], -1), paddle.crop(x, [2, 3], [1, 0]), F.sequence_mask(i, 5)],
        *[positive.inverse(), positive.cholesky(), paddle.linalg.solve(positive, x[0])],
        *[paddle.searchsorted(x.sort(), x), x.isclose(x.T), x.fmax(x.T.log()), x.dist(x.T)],
        *[x.sigmoid().logit(), F.swiglu(x), paddle.linalg.norm(x, "fro"), i << 2, 2**x, x, x],
    ]


model(scattering, x=[4, 4], i=([3], 4))


def list_surgery(layers, x):
    rows = []
    for row in x:
        rows.append(row * 2)
    last = rows.pop()
    return paddle.stack(rows[1:]), last


model(list_surgery, x=["t", 3])


def corners(layers, x):
    s, holed = x.sum(), x.log()
    return [
        *[s.sum(0), s.cumsum(), s.cumsum(0), s.cumprod(0), s.argmax(), F.softmax(s), s.flatten()],
        *[s.sort(), s.argsort(), *s.topk(1), s.squeeze(), s.tile([2]), s.transpose([])],
        *[F.hardshrink(holed), F.thresholded_relu(holed), holed.addmm(x, x, beta=0.0)],
    ]


model(corners, x=[3, 3])


def wrong_declared_dtypes(layers, i, j, x):
    grown, some = paddle.exp(i), paddle.any(x.floor(), 1)
    return [
        *[getattr(paddle, name)(i) for name in ["exp", "expm1", "log", "log2", "log10", "log1p"]],
        *[paddle.log(j), paddle.sqrt(j), paddle.exp(j) + x[0, 0], grown / 2, grown**0.5],
        *[grown.sum(), grown.mean(), grown.astype("float32"), grown > 1.5],
        *[paddle.exp(j).max(), some, paddle.all(i), some.reshape([-1, 1])],
    ]


model(wrong_declared_dtypes, i=np.int64([1, 5, 3, 2]), j=np.int32([7, 2]), x=["b", 3])


def integer_arithmetic(layers, i, large, u):
    return [
        *[paddle.round(large), paddle.round(i, -1), paddle.scale(u, -1.0, 1.0)],
        *[paddle.scale(u, 2.0, -3.0), paddle.pow(i[:, None], i[None, :5]), 2**i],
    ]


model(
    integer_arithmetic,
    i=np.int64([-3, -2, -1, 1, 2, 15]),
    large=np.int64([2**53 + 1, -(2**53) - 1]),
    u=np.uint8([0, 1, 200, 255]),
)


def thresholds(layers, x):
    tiny, holed = x * 3e-16, paddle.log(x)
    return [
        *[F.hardshrink(x), F.hardshrink(x, 3.0), F.softshrink(x), F.thresholded_relu(x, 3.0)],
        *[F.softplus(x, 1, 3), F.softplus(x, -1, 2), paddle.logit(x, 0.6), paddle.logit(x, 0.25)],
        *[paddle.equal(tiny, tiny * 0), paddle.not_equal(tiny, tiny * 0)],
        paddle.searchsorted(x[None], holed[None, :3]),
        F.sequence_mask(x[3:-1] * 2.5),
    ]


model(thresholds, x=np.float32([-4, -3, -0.5, 0.25, 0.5, 1, 3, 4]))


def asymmetric_matrices(layers, a, i):
    return [
        *[paddle.linalg.cholesky(a), paddle.linalg.cholesky(a, upper=True), a.inverse()],
        *[paddle.linalg.solve(a, a.T), paddle.addmm(a, a, a.log(), alpha=0.0)],
        paddle.gather_nd(a, i[:0].reshape([2, 0])),
    ]


model(asymmetric_matrices, a=np.float32([[4, 1, 0.5], [2, 5, 1.5], [-1, 0.2, 6]]), i=([2], 2))


def ranges(layers, x):
    bounds = [(0.1, 0.4, 0.1), (1, 1.3, 0.1), (0, 2.1, 0.3), (1, 0, -0.1), (2**24, 2**24 + 5, 1)]
    return [
        *[paddle.arange(*each, dtype) for each in bounds for dtype in ("float32", "float64")],
        *[paddle.arange(x[0] * k, x[0] * 13, x[0], "float32") for k in range(4)],
        *[paddle.arange(0, 5, 1.5, "int64"), paddle.linspace(x[1], x[2], 7, "int64")],
        *[paddle.linspace(-7, 31, n, "int64") for n in (1, 2, 7, 50)],
    ]


model(ranges, x=np.float32([0.1, 0.5, 2.5]))


def pooling_norms(layers, x):
    return [
        *[F.lp_pool2d(x, np.inf, 2), F.lp_pool2d(x, np.inf, 3, 2, 1), F.lp_pool1d(x[0], np.inf, 2)],
        *[F.lp_pool2d(x, np.inf, 2, data_format="NHWC"), F.lp_pool2d(x, 2, 3, 2, "SAME")],
    ]


model(pooling_norms, x=IMAGE)


def large_windows(layers, x, w):
    """Each window is larger than the height of the first case, and the width of the second."""
    return [
        *[F.avg_pool2d(x, 8, 3), F.avg_pool2d(x, 8, 3, exclusive=False), F.max_pool2d(x, 8, 3)],
        *[
            F.avg_pool2d(x, 10, 3, 1),
            F.avg_pool2d(x, 9, 3, ceil_mode=True),
            F.lp_pool2d(x, 2, 8, 3),
        ],
        *[*F.max_pool2d(x, 8, 3, return_mask=True), F.max_pool3d(x[:, None], [5, 8, 8], 3)],
        *[
            F.conv2d(x, w, stride=3),
            F.unfold(x, 8, 3),
            F.max_pool2d(x, [8, 7], 1),
            F.conv2d(x, w, stride=[1, 2]),
        ],
    ]


model(large_windows, x=IMAGE, w=[2, 4, 8, 8])
applied(
    "same_transposed",
    lambda: [
        nn.Conv2DTranspose(4, 3, (3, 4), stride=2, padding="SAME"),
        nn.Conv2DTranspose(4, 2, (4, 2), stride=(3, 1), padding="SAME", groups=2),
        nn.Conv2DTranspose(4, 2, 3, stride=2, padding="SAME", output_padding=1, dilation=2),
        nn.Conv2DTranspose(4, 2, 3, padding="SAME"),
    ],
    IMAGE,
)


def infinite_border(layers, x, grid):
    return [F.grid_sample(x, grid, mode) for mode in ("nearest", "bilinear")]


model(
    infinite_border,
    x=np.float32([[[[np.inf, 1], [2, 3]]]]),
    grid=np.float32([[[[-4, -4], [-4, 1], [1, 1]]]]),
)

#: A number that the model below accepts, and one that it refuses.
LIMITS = {
    "class_too_high": (2, 3),
    "class_negative": (0, -1),
    "sample_negative": (0, -1),
    "k_too_high": (4, 5),
    "sections": (3, 2),
    "crop": (2, 3),
    "repeats": (0, -1),
    "points": (2, -1),
    "clip": (1, 2),
    "quotient": (2, 0),
    "remainder": (2, 0),
    "reflection": (3, 4),
    "output_too_large": (10, 11),
    "output_too_small": (9, 8),
}


def limits(layers, x, k):
    n, image = {name: k[at : at + 1] for at, name in enumerate(LIMITS)}, x[None, None]
    size = paddle.concat([n["output_too_large"], n["output_too_small"]])
    return [
        *[F.one_hot(n["class_too_high"], 3), F.one_hot(n["class_negative"], 3)],
        *[paddle.index_sample(x[:1], n["sample_negative"][None]), *x.topk(n["k_too_high"])],
        *[*x.split([n["sections"][0], 1]), paddle.crop(x, [2, 2], n["crop"].tile([2]))],
        x[:2].repeat_interleave(paddle.concat([n["repeats"], n["quotient"] + 2]), 0),
        *[paddle.linspace(0, 1, n["points"]), x.clip(n["clip"].astype("float32"), 1.0)],
        *[k // n["quotient"], k % n["remainder"]],
        F.pad(image, [n["reflection"][0], 0, 0, 0], "reflect"),
        F.conv2d_transpose(image, image[..., :3, :3], stride=2, output_size=size),
    ]


model(limits, x=[4, 4], k=np.int64([good for good, _ in LIMITS.values()]))
REFUSED["limits"] = {
    name: {"k": np.int64([pair[other == name] for other, pair in LIMITS.items()])}
    for name in LIMITS
}


def classifier(layers, x):
    for layer in layers:
        x = layer(x)
    return x


model(
    classifier,
    lambda: [
        *[nn.Conv2D(4, 6, 3, padding=1), nn.BatchNorm2D(6), nn.Hardswish(), nn.MaxPool2D(2)],
        *[nn.Conv2D(6, 6, 3, padding=1, groups=6), nn.AdaptiveAvgPool2D(1), nn.Flatten()],
        nn.Linear(6, 3),
    ],
    x=IMAGE,
)


class Net(nn.Layer):
    def __init__(self, function, layers):
        super().__init__()
        self.function, self.layers = function, nn.LayerList(layers())

    def forward(self, feeds):
        return self.function(self.layers, *feeds)


def save(name, folder):
    function, layers, feeds = MODELS[name]
    given = {key: kind for key, kind in feeds.items() if isinstance(kind, np.ndarray)}
    feeds = feeds | {key: list(array.shape) for key, array in given.items()}
    feeds = {key: kind if isinstance(kind, tuple) else (kind, None) for key, kind in feeds.items()}
    rng = np.random.default_rng(0)
    paddle.seed(0)
    net = Net(function, layers)
    net.eval()
    for parameter in net.parameters():  # so that no scale is 1, and no bias or mean 0
        if parameter.ndim == 1:
            parameter.set_value(rng.uniform(0.2, 1.2, parameter.shape).astype("float32"))
    specs = [
        paddle.static.InputSpec(
            [-1 if size in SIZES[0] else size for size in shape],
            given[key].dtype.name if key in given else "int64" if n else "float32",
            key,
        )
        for key, (shape, n) in feeds.items()
    ]
    path = str(folder / "model")
    paddle.jit.save(paddle.jit.to_static(net, input_spec=[specs], full_graph=True), path)
    (folder / "model.pdiparams.info").unlink(missing_ok=True)
    loaded = paddle.jit.load(path)
    for number, sizes in enumerate(SIZES):
        arrays = {}
        for key, (shape, n) in feeds.items():
            shape = [sizes.get(size, size) for size in shape]
            arrays[key] = rng.integers(0, n, shape) if n else rng.standard_normal(shape, "float32")
        arrays |= given
        outputs = paddle.utils.flatten(loaded(*map(paddle.to_tensor, arrays.values())))
        np.savez(
            folder / f"case{number}.npz",
            **{f"in:{key}": array for key, array in arrays.items()},
            **{f"out:{column}": output.numpy() for column, output in enumerate(outputs)},
        )
    for reason, changed in REFUSED.get(name, {}).items():
        try:
            loaded(*map(paddle.to_tensor, (arrays | changed).values()))
        except Exception:  # Paddle's errors have no narrower class in common
            np.savez(folder / f"refused_{reason}.npz", **arrays | changed)
        else:
            raise AssertionError(f"Paddle accepts {reason}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(sys.argv[1] if sys.argv[1:] else scratch)
        for name in sys.argv[2:] or MODELS:
            save(name, root / name)
        if not sys.argv[1:]:
            shutil.make_archive(str(Path(__file__).with_name("models")), "zip", root)
