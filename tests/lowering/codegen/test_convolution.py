"""Each way of generating a convolution or a pooling, against array kernels.

The op table holds those kernels against the definition. PIR_WINDOW_CASES asks for more cases.
"""

import os
import platform
import random
from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.dialects import pd_op
from pir.interpreter.native import kernel, runtime, target
from pir.lowering.codegen.kernels import direct_convolution, stencils


def check(layer, *shapes, dtype="float32"):
    """A NaN and an infinity reach only the windows that hold them."""
    rng = np.random.default_rng(0)
    x, *others = (rng.standard_normal(shape).astype(dtype) for shape in shapes)
    x.flat[-1], x.flat[x.size // 3] = np.nan, np.inf
    compiled = pir.jit(lambda x, *others: layer(x * 2, *others) + 1)
    for _ in range(2):
        expected = layer(*(each.astype("float64") for each in (x * 2, *others))) + 1
        scale = abs(expected[np.isfinite(expected)]).max(initial=1)
        assert_allclose(compiled(x, *others), expected, 0, 16 * np.finfo(dtype).eps * scale)
        for filters in others:
            filters *= -2  # nothing is kept from the call before


@pytest.mark.parametrize(
    ("x", "w", "options", "way"),
    [
        ((3, 70, 9, 7), (72, 70, 3, 3), {"paddings": 1}, "filters"),  # two layers, a short panel
        ((1, 140, 7, 7), (128, 140, 3, 3), {"paddings": 1}, "filters"),  # prefetched
        (
            (3, 24, 20, 9),
            (128, 12, 3, 2),
            {"strides": (2, 1), "dilations": 2, "groups": 2},
            "filters",
        ),
        ((4, 40, 5, 5), (129, 40, 3, 3), {"paddings": 1}, "filters"),  # one filter is left over
        ((1, 8, 5, 13), (5, 8, 1, 1), {}, "product"),  # one window is left over
        ((8, 80, 3, 3), (128, 80, 1, 1), {}, "filters"),
        ((2, 5, 7, 7), (5, 1, 5, 5), {"paddings": 2, "groups": 5}, "stencil"),
        ((2, 3, 41, 39), (6, 1, 3, 3), {"paddings": 1, "strides": 2, "groups": 3}, "stencil"),
        ((2, 4, 9, 21), (3, 4, 2, 3), {"paddings": "SAME", "strides": (1, 3)}, "product"),
    ],
)
def test_each_way_to_convolve(monkeypatch, x, w, options, way):
    taken = []
    for name, task in (("filters", direct_convolution._Convolution), ("stencil", stencils.Stencil)):
        spy = lambda *args, name=name, emit=task.emit: taken.append(name) or emit(*args)
        monkeypatch.setattr(task, "emit", spy)
    check(partial(pd_op.conv2d, **options), x, w)
    assert {*taken} == {way} - {"product"}


@pytest.mark.parametrize("seed", range(int(os.environ.get("PIR_WINDOW_CASES", 12))))
def test_random_windows(seed):
    pick, rank = random.Random(seed).choice, 3 if seed % 5 == 4 else 2
    each = lambda *numbers: [pick(numbers) for _ in range(rank)]
    taps, strides = each(*[1, 2, 3, 3, 5, 8][: 12 - 3 * rank]), each(1, 1, 2, 3, 5)
    dilations = each(1, 1, 1, 2, 3) if seed % 3 else [1] * rank
    paddings = list(zip(each(0, 0, 1, 2), each(0, 0, 1, 3)))
    least = (max((k - 1) * d + 1 - sum(p), 1) for k, d, p in zip(taps, dilations, paddings))
    sizes = np.add(list(least), each(*[0, 1, 4, 6, 13, 16, 35][: 13 - 3 * rank])).tolist()
    batch, dtype = pick([1, 1, 2, 5]), pick(["float32", "float32", "float64", "float16"])
    if seed % 3 == 0:
        window = {"kernel_size": taps, "strides": strides, "paddings": paddings}
        combine, ceil_mode = pick(["max", "sum"]), pick([False, True])
        window["paddings"] = [(min(a, k - 1), b) for (a, b), k in zip(paddings, taps)]
        layer = partial(pd_op.reduce_windows, combine=combine, ceil_mode=ceil_mode, **window)
        shape = (batch, pick([1, 3, 20]), *np.maximum(sizes, taps).tolist())
        # A window of padding alone gives the least number of its dtype.
        return check(lambda x: pd_op.maximum(layer(x), -99), shape, dtype=dtype)
    groups, (channels, filters) = (
        pick([1, 1, 2, 5]),
        pick([(1, 1), (1, 2), (3, 5), (9, 40), (2, 130)]),
    )
    conv = pd_op.conv3d if rank == 3 else pd_op.conv2d
    layer = lambda x, w: conv(x, w, strides, paddings, dilations, groups)
    check(
        layer, (batch, groups * channels, *sizes), (groups * filters, channels, *taps), dtype=dtype
    )


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
def test_convolutions_on_avx2(monkeypatch):
    narrow = target.Target("haswell", "+sse2,+avx,+avx2,+fma")
    for module in (kernel, runtime):
        monkeypatch.setattr(module, "host", lambda: narrow)

    def layers(x, w, each):
        return pd_op.conv2d(pd_op.conv2d(x, w, 2, 1), each, paddings=1, groups=68)

    check(layers, (2, 9, 13, 13), (68, 9, 3, 3), (68, 1, 3, 3))
