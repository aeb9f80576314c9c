"""The ops that models need. Each reference visits one window, pixel or step at a time."""

import math

import numpy as np
from scipy.special import expit

from pir.dialects import pd_op
from tests.support.op_rows import Case, Drawn, Row, indices

FLOATS = ("float64", "float32")


def pairs(paddings, sizes, reaches, strides):
    if paddings != "SAME":
        return paddings
    totals = [max((-(-n // s) - 1) * s + k - n, 0) for n, k, s in zip(sizes, reaches, strides)]
    return [(total // 2, total - total // 2) for total in totals]


def windows(shape, kernel_size, strides, paddings, dilations=None, ceil_mode=False):
    """How many windows there are, and (window, tap, place) for each tap that falls inside."""
    dilations = dilations or [1] * len(strides)
    reaches = np.subtract(kernel_size, 1) * dilations + 1
    before, after = np.transpose(pairs(paddings, shape[2:], reaches, strides))
    rounded = np.ceil if ceil_mode else np.floor
    counts = rounded((shape[2:] + before + after - reaches) / strides).astype(int) + 1
    taps = (
        (window, tap, np.multiply(window, strides) + np.multiply(tap, dilations) - before)
        for window in np.ndindex(*counts)
        for tap in np.ndindex(*kernel_size)
    )
    return counts, [tap for tap in taps if ((tap[2] >= 0) & (tap[2] < shape[2:])).all()]


def patches(x, kernel_size, fill=0, **window):
    counts, taps = windows(x.shape, kernel_size, **window)
    out = np.full((*x.shape[:2], *kernel_size, *counts), fill, x.dtype)
    for at, tap, place in taps:
        out[:, :, *tap, *at] = x[:, :, *place]
    return out


def add_patches(seen, like, **window):
    out = np.zeros_like(like)
    for at, tap, place in windows(like.shape, **window)[1]:
        out[:, :, *place] += seen[:, :, *tap, *at]
    return out


def ungrouped(w, groups):
    """Filters that are zero between channels of different groups."""
    rows, columns = len(w) // groups, w.shape[1]
    out = np.zeros((len(w), columns * groups, *w.shape[2:]), w.dtype)
    for k in range(groups):
        out[k * rows : (k + 1) * rows, k * columns : (k + 1) * columns] = w[k * rows :][:rows]
    return out


def conv(x, w, groups=1, **window):
    seen = patches(x.astype(float), w.shape[2:], **window)
    axes = range(1, w.ndim)
    return np.tensordot(ungrouped(w, groups), seen, (axes, axes)).swapaxes(0, 1).astype(x.dtype)


def conv_transpose(x, w, strides, paddings, dilations, groups=1):
    each = zip(x.shape[2:], w.shape[2:], strides, paddings, dilations)
    sizes = [(n - 1) * s + (k - 1) * d + 1 - sum(cut) for n, k, s, cut, d in each]
    out, w = np.zeros((len(x), w.shape[1] * groups, *sizes), x.dtype), ungrouped(w, groups)
    for at, tap, place in windows(out.shape, w.shape[2:], strides, paddings, dilations)[1]:
        out[:, :, *place] += x[:, :, *at] @ w[:, :, *tap]
    return out


def pool(x, kernel_size, pooling_type, exclusive=True, **window):
    seen, axes = patches(x, kernel_size, np.nan, **window), tuple(range(2, x.ndim))
    if pooling_type == "max":
        return np.nanmax(seen, axes)
    return np.nanmean(seen, axes) if exclusive else np.nansum(seen, axes) / math.prod(kernel_size)


def reduce_windows(x, combine, **window):
    seen = patches(x, fill=np.nan, **window)
    return {"max": np.nanmax, "sum": np.nansum}[combine](seen, tuple(range(2, x.ndim)))


def adaptive_pool(x, size, pooling_type):
    out = np.empty((*x.shape[:2], *size), x.dtype)
    for at in np.ndindex(*size):
        each = zip(at, x.shape[2:], size)
        part = x[:, :, *(slice(i * n // m, math.ceil((i + 1) * n / m)) for i, n, m in each)]
        out[:, :, *at] = (np.max if pooling_type == "max" else np.mean)(part, (2, 3))
    return out


def nearest(x, scale):
    for axis, factor in enumerate(scale, 2):
        x = np.take(x, [int(i / factor) for i in range(int(x.shape[axis] * factor))], axis)
    return x


def linear(x, size, align_corners=False, align_mode=0):
    for axis, count in enumerate(size, 2):
        n, half = x.shape[axis], 0 if align_mode else 0.5
        at = (np.arange(count) + half) * n / count - half
        at = np.linspace(0, n - 1, count) if align_corners else at
        x = np.apply_along_axis(
            lambda line, at=at: np.interp(at, range(len(line)), line).astype(line.dtype), axis, x
        )
    return x


def cubic(x, size, a=-0.75):
    for axis, count in enumerate(size, 2):
        n = x.shape[axis]
        d = abs(np.subtract.outer((np.arange(count) + 0.5) * n / count - 0.5, range(-2, n + 2)))
        near, far = np.polyval([a + 2, -a - 3, 0, 1], d), a * np.polyval([1, -5, 8, -4], d)
        weights = np.select([d <= 1, d < 2], [near, far]).astype(x.dtype)
        edged = np.take(x, range(-2, n + 2), axis, mode="clip")
        x = np.moveaxis(np.tensordot(weights, edged, (1, axis)), 0, axis)
    return x


def rnn(x, w_ih, w_hh, b_ih, b_hh, *state, mode, reverse=False):
    *state, lengths = state if state[-1].dtype.kind == "i" else (*state, [len(x)] * x.shape[1])
    state = [each.copy() for each in state]
    out = np.zeros((len(x), *state[0].shape), x.dtype)
    for row, length in enumerate(lengths):
        for time in range(length)[:: -1 if reverse else 1]:
            h = state[0][row]
            a = (w_ih @ x[time, row] + b_ih).reshape(-1, len(h))
            b = (w_hh @ h + b_hh).reshape(-1, len(h))
            gates = expit(a + b)
            if mode == "LSTM":
                state[1][row] = gates[1] * state[1][row] + gates[0] * np.tanh(a[2] + b[2])
                h = gates[3] * np.tanh(state[1][row])
            elif mode == "GRU":
                h = gates[1] * h + (1 - gates[1]) * np.tanh(a[2] + gates[0] * b[2])
            else:
                h = np.tanh(a[0] + b[0])
            out[time, row] = state[0][row] = h
    return out, *state


def rnn_case(gates, *state, **options):
    rows = 2 * gates
    shapes = (4, 3, 5), (rows, 5), (rows, 2), (rows,), (rows,)
    return Case(*(Drawn(shape, -1, 1) for shape in shapes), (3, 2), *state, **options)


def window(strides, paddings, dilations=None, **more):
    return {"strides": strides, "paddings": paddings, **more} | (
        {"dilations": dilations} if dilations else {}
    )


def with_static_filters(op, shapes):
    """The table declares every size dynamic, and a convolution needs its filters' spatial ones."""

    def call(x, w, **options):
        return op(x, w.reshape(shapes[options.get("groups", 1)]), **options)

    return call


def conv_row(name, reference, *cases):
    shapes = {case.options.get("groups", 1): case.operands[1].shape for case in cases}
    return Row(name, reference, cases, FLOATS, with_static_filters(getattr(pd_op, name), shapes))


NONE, ONES = ((0, 0), (0, 0)), ((1, 1), (1, 1))
UNEVEN = window((2, 3), ((0, 2), (3, 1)), (2, 1))
CUBE = window((1, 2, 1), ((1, 0), (0, 1), (0, 0)), (1, 1, 2))
IMAGE = (2, 2, 5, 19)

ROWS = [
    Row(
        "patches",
        patches,
        [
            Case((1, 1, 3), kernel_size=(2,), **window((1,), "SAME", fill=1)),
            Case(IMAGE, kernel_size=(2, 3), ceil_mode=True, **UNEVEN),
        ],
        FLOATS,
    ),
    Row(
        "add_patches",
        add_patches,
        [Case((2, 2, 2, 3, 3, 7), IMAGE, kernel_size=(2, 3), **UNEVEN)],
        FLOATS,
    ),
    conv_row(
        "conv2d",
        conv,
        Case((0, 3, 1, 2), (3, 1, 1, 1), groups=3, **window((1, 1), NONE)),
        Case((1, 8, 4, 6), (4, 2, 1, 1), groups=4, **window((1, 1), NONE)),
        Case(IMAGE, (4, 1, 2, 3), groups=2, **UNEVEN),
        Case(IMAGE, (3, 2, 3, 3), **window((2, 1), "SAME")),
    ),
    conv_row("conv3d", conv, Case((1, 2, 2, 3, 4), (3, 2, 2, 2, 2), **CUBE)),
    conv_row(
        "conv2d_transpose",
        conv_transpose,
        Case((1, 2, 2, 2), (2, 3, 1, 2), **window((3, 1), ((0, -2), (0, 0)), (1, 1))),
        Case((2, 4, 3, 5), (4, 1, 2, 3), groups=2, **UNEVEN),
    ),
    conv_row("conv3d_transpose", conv_transpose, Case((1, 2, 2, 3, 2), (2, 3, 2, 2, 2), **CUBE)),
    Row(
        "reduce_windows",
        reduce_windows,
        [
            Case((1, 2, 70), combine="max", kernel_size=(60,), **window((4,), ((3, 0),))),
            Case(IMAGE, combine="sum", kernel_size=(2, 3), **window((2, 1), ONES)),
        ],
        FLOATS,
    ),
    Row(
        "pool2d",
        pool,
        [
            Case(IMAGE, kernel_size=(3, 2), pooling_type="avg", **window((2, 2), "SAME")),
            Case(
                IMAGE,
                kernel_size=(2, 2),
                pooling_type="avg",
                exclusive=False,
                **window((1, 2), ONES),
            ),
            Case(
                IMAGE,
                kernel_size=(2, 3),
                pooling_type="max",
                ceil_mode=True,
                **window((2, 3), NONE),
            ),
        ],
        FLOATS,
    ),
    Row(
        "pool3d",
        pool,
        [
            Case(
                (1, 2, 3, 3, 4),
                kernel_size=(2, 2, 2),
                pooling_type="avg",
                **window((1, 2, 2), "SAME"),
            )
        ],
        FLOATS,
    ),
    Row(
        "adaptive_pool",
        adaptive_pool,
        [
            Case(IMAGE, size=(1, 1), pooling_type="avg"),
            Case(IMAGE, size=(2, 3), pooling_type="max"),
            Case((1, 2, 6, 8), size=(3, 8), pooling_type="avg"),
            Case(IMAGE, size=(7, 4), pooling_type="avg"),
        ],
        FLOATS,
    ),
    Row("nearest_interp", nearest, [Case(IMAGE, scale=(2, 0.5))], (*FLOATS, "uint8")),
    Row("linear_interp", linear, [Case((2, 2, 5), size=(8,), align_mode=1)], FLOATS),
    Row("bilinear_interp", linear, [Case(IMAGE, size=(8, 6))], FLOATS),
    Row("bicubic_interp", cubic, [Case(IMAGE, size=(8, 6))], FLOATS),
    Row(
        "trilinear_interp",
        linear,
        [Case((1, 2, 2, 3, 4), size=(3, 1, 6), align_corners=True)],
        FLOATS[:1],
    ),
    Row(
        "rnn",
        rnn,
        [
            rnn_case(3, np.array([4, 0, 2]), mode="GRU", reverse=True),
            rnn_case(4, (3, 2), mode="LSTM"),
        ],
        FLOATS[:1],
    ),
    Row(
        "batch_norm",
        lambda x, mean, variance, scale, bias: (
            ((x.mT - mean) / np.sqrt(variance + 1e-5) * scale + bias).mT
        ),
        [Case((2, 3, 19), (3,), Drawn((3,), 0.1), (3,), (3,))],
        FLOATS,
    ),
    Row(
        "embedding",
        lambda ids, weight, padding_idx: weight[ids] * (ids != padding_idx)[..., None],
        [Case(indices((2, 9), 3), (3, 19), padding_idx=1)],
        FLOATS,
    ),
    Row(
        "array_extend",
        lambda array, more: np.concatenate([array, more]) if len(array) else more,
        [Case((0, 0), (2, 3)), Case((2, 19), (3, 19))],
        ("float64", "int64"),
    ),
    Row(
        "placeholder",
        lambda: np.zeros((0, 3), "int32"),
        [Case()],
        ("int32",),
        lambda: pd_op.placeholder(shape=(-1, 3), dtype=np.dtype("int32")),
        native=False,
    ),
    Row(
        "full_with_tensor",
        lambda size: np.full((2, size), 1.5),
        [Case(np.array(3))],
        ("float64",),
        lambda size: pd_op.full_with_tensor([2, size], 1.5, "float64"),
        native=False,
    ),
    Row("shape64", lambda x: np.array(x.shape, "int64"), [Case(()), Case((0, 3))], ("float64",)),
]
