"""Long programs: repeated layers share their code, and layers that differ a little do not."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.lowering.codegen.llvm import module_splitting

normal = np.random.default_rng(0).standard_normal

# Each has the loops of the one before it, and differs in one detail.
VARIANTS = [
    lambda x, y, w, s, t: np.tanh(x * 0.5 + y) @ w,
    lambda x, y, w, s, t: np.tanh(x * 0.25 + y) @ w,
    lambda x, y, w, s, t: np.tanh(x * 0.25 - y) @ w,
    lambda x, y, w, s, t: np.tanh(y * 0.25 - x) @ w,
    lambda x, y, w, s, t: np.tanh(x * 0.25 - x) @ w,
    lambda x, y, w, s, t: np.tanh(x * s - y * t) @ w,
    lambda x, y, w, s, t: np.tanh(x * t - y * s) @ w,
    lambda x, y, w, s, t: np.tanh(x * s - y * s) @ w,
    lambda x, y, w, s, t: np.tanh(x * s - y[::-1]) @ w,
    lambda x, y, w, s, t: np.tanh(x * s - y[::-1]) @ w.T,
    lambda x, y, w, s, t: np.tanh(x - np.roll(y, 1, 1)) @ w,
    lambda x, y, w, s, t: np.tanh(x - np.roll(y, 2, 1)) @ w,
    lambda x, y, w, s, t: np.tanh(x - y[3] * np.arange(16)) @ w,
    lambda x, y, w, s, t: np.tanh(x - y[4] * np.arange(16)) @ w,
    lambda x, y, w, s, t: np.tanh(x - y[4] * np.arange(16) ** 2) @ w,
    lambda x, y, w, s, t: np.tanh(x - y.max(0)) @ w,
    lambda x, y, w, s, t: np.tanh(x - y.min(0)) @ w,
]


@pytest.mark.parametrize("rows", [24, 600], ids=["whole", "in blocks"])
def test_layers_that_differ_in_a_detail_keep_their_meaning(rows):
    def f(x, y, weights, s, t):
        results = []
        for layer, w in zip(VARIANTS * 4, weights):
            x, y = layer(x, y, w, s, t), x
            results.append(x)
        return results

    weights = list(normal((4 * len(VARIANTS), 16, 16)) / 8)
    arguments = *normal((2, rows, 16)), weights, np.float64(0.3), np.float64(0.7)
    assert_allclose(pir.jit(f)(*arguments), f(*arguments), atol=1e-8)


def network(weights, x):
    for w in weights:
        x = np.tanh(x @ w)
    return x.sum()


def test_a_repeated_layer_adds_little_code():
    def lines(count):
        report = pir.explain(pir.grad(network), list(normal((count, 16, 16))), normal((32, 16)))
        return sum(region.llvm.count("\n") for region in report.regions)

    assert lines(40) < 4 * lines(4)


def test_a_module_may_be_compiled_in_parts(monkeypatch):
    monkeypatch.setattr(module_splitting, "_MODULE_BYTES", 1)

    def f(weights, x):
        return network(weights, np.sin(x * np.arange(40.0)))

    arguments = list(normal((3, 40, 40)) / 6), normal((500, 40))
    assert_allclose(pir.jit(f)(*arguments), f(*arguments))
