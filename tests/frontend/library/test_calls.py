"""NumPy's and SciPy's own functions on traced values, against the same calls on arrays."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.frontend.library import dispatch
from pir.frontend.trees import flatten
from tests.support.library_calls import CALLS, X, check, function_of
from tests.support.paths import ROOT

ALONG = np.random.default_rng(1).normal(size=X.shape)
each = pytest.mark.parametrize("call", CALLS, ids=lambda call: call[:40])


def loss_of(call):
    """A real number that depends on each element of each result."""
    f = function_of(call)

    def loss(x):
        parts = [np.ravel(part) for part in flatten(f(x))[0]]
        total = sum(part @ np.exp(1j * np.arange(1, part.size + 1)) for part in parts)
        return np.sin(total.real + total.imag / 2)

    return loss


def slope(f):
    return (f(X + 1e-6 * ALONG) - f(X - 1e-6 * ALONG)) / 2e-6


@each
def test_values(call, jit):
    check(jit(function_of(call))(X), function_of(call)(X))


@each
def test_first_and_second_derivatives(call):
    loss = loss_of(call)
    both = pir.jit(lambda x: pir.jvp(pir.grad(loss), (x,), (ALONG,)), native=False)
    grad, curvature = both(X)
    assert_allclose(np.sum(grad * ALONG), slope(loss), 1e-5, 1e-6)
    expected = slope(lambda x: both(x)[0])
    assert_allclose(curvature, expected, 0, 1e-5 * (1 + abs(expected).max()))


@each
def test_mapped(call):
    f, batch = function_of(call), np.stack([X, X.T])
    expected = [np.stack(parts) for parts in zip(*(flatten(f(x))[0] for x in batch))]
    check(pir.jit(pir.vmap(f), native=False)(batch), expected)


@pytest.mark.thorough
@each
def test_gradient_of_a_native_loop(call):
    loss = loss_of(call)

    def twice(x):
        return pir.fori_loop(0, 2, lambda i, x: (x + 1e-4 * loss(x),), (x,))[0].sum()

    core = pir.compile(pir.trace(pir.grad(twice), X))
    assert "pd_op.while" not in [op.name for op in core.kernel_program().block.ops]
    (grad,) = core.run({"x": X}).values()
    assert_allclose(np.sum(grad * ALONG), slope(twice), 1e-6, 1e-7)


def test_the_manual_names_each_function():
    pages = "".join(page.read_text("utf-8") for page in (ROOT / "docs").glob("*.md"))
    modules = [x for x in vars(dispatch).values() if "library." in getattr(x, "__name__", "")]
    names = {name for module in modules for name in getattr(module, "__all__", ())}
    assert len(names) > 100
    assert {
        x for x in names if f"`{x.removeprefix('nan')}`" not in pages and f"`{x}`" not in pages
    } == {"amax", "amin"}
