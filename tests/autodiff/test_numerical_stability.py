"""Gradients where intermediate results would overflow, vanish, cancel or stop accumulating."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import pir

X = np.array([3.0, -4.0, 0.5])
HALF = np.float16


@pytest.mark.parametrize("order", [2, 10, 3, 1.5, 0.5, -2])
@pytest.mark.parametrize(
    ("dtype", "scale"),
    [("float32", 1e20), ("float32", 1e4), ("float32", 1e-25), ("float64", 1e-310)],
)
def test_the_gradient_of_a_norm_does_not_depend_on_scale(jit, order, dtype, scale):
    expected = np.sign(X) * (abs(X) / np.linalg.norm(X, order)) ** (order - 1)
    slope = jit(pir.grad(lambda x: pir.linalg.norm(x, order)))((X * scale).astype(dtype))
    assert_allclose(slope, expected, rtol=1e-5)


@pytest.mark.parametrize("scale", [1e20, 1e-25])
def test_the_gradient_of_a_deviation_does_not_depend_on_scale(jit, scale):
    rows = np.stack([X * scale, np.ones(3)]).astype("float32")
    expected = [(X - X.mean()) / (3 * X.std()), np.zeros(3)]
    for f in (lambda x: pir.std(x, axis=1), pir.vmap(pir.std)):
        assert_allclose(jit(pir.grad(lambda x: f(x).sum()))(rows), expected, rtol=1e-5)  # noqa: B023


@pytest.mark.parametrize("order", [2, 3, 0.5, -1])
def test_the_gradient_of_a_norm_at_zero_is_zero(jit, order):
    assert_array_equal(jit(pir.grad(lambda x: pir.linalg.norm(x, order)))(np.zeros(2)), 0)


@pytest.mark.parametrize("order", [0.5, 1.01])
def test_the_gradient_of_a_norm_at_an_element_far_below_the_rest(jit, order):
    slopes = jit(pir.grad(lambda x: pir.linalg.norm(x, order)))(np.float32([1e-30, 1e20]))
    assert_allclose(slopes, [1e-50 ** (order - 1), 1], rtol=1e-5)


def test_gradients_stay_accurate_in_the_tails(jit):
    x = np.array([-300.0, -40.0, -1e-9, 0.0, 2.0, 30.0, 300.0])
    bell = special.expit(x) * special.expit(-x)
    for f, expected in [
        (pir.sigmoid, bell),
        (pir.grad(pir.sigmoid), -bell * np.tanh(x / 2)),
        (pir.tanh, np.cosh(x) ** -2),
        (pir.grad(pir.tanh), -2 * np.tanh(x) * np.cosh(x) ** -2),
        (pir.grad(pir.softplus), bell),
        (pir.grad(lambda x: pir.logaddexp(x, 0)), bell),
        (pir.grad(pir.silu), bell * (2 - x * np.tanh(x / 2))),
    ]:
        assert_allclose(jit(pir.vmap(pir.grad(f)))(x), expected, rtol=1e-12)


def total(terms):
    return pir.sum(terms.astype("float32"))


def add_up(term, *state, **options):
    step = lambda i, s, *state: (s + total(term(*state)), *state)
    return pir.fori_loop(0, 4096, step, (np.float32(0), *state), **options)[0]


@pytest.mark.parametrize(
    "f",
    [
        lambda w: add_up(lambda: w),
        lambda w: add_up(lambda w: w, w),
        lambda w: add_up(lambda: w, checkpoints=30),
        lambda w: add_up(lambda: pir.cond(w[0] > 0, lambda: w[0], lambda: -w[0])),
        lambda w: total(w[np.zeros(4096, int)]),
        lambda w: total(w * np.ones((4096, 1), HALF)),
        lambda w: pir.scan(lambda s, x: (s + total(w * x), ()), 0.0, np.ones(4096, HALF))[0],
    ],
)
def test_a_float16_gradient_accumulates_in_float32(jit, f):
    assert_array_equal(jit(pir.grad(f))(np.ones(1, HALF)), np.array([4096], HALF), strict=True)


def test_a_float16_tangent_accumulates_in_float32(jit):
    f = lambda w: pir.fori_loop(0, 5000, lambda i, s: (s + w,), (HALF(0),))[0]
    tangent = jit(lambda w: pir.jvp(f, (w,), (HALF(1),))[1])(HALF(0))
    assert_array_equal(tangent, HALF(5000), strict=True)


def test_a_float16_gradient_survives_a_large_intermediate(jit):
    f = lambda x: total(x * HALF(2**-10) * HALF(2**10) * HALF(2**10))
    assert jit(pir.grad(f))(HALF(1)) == 1024


def test_a_custom_rule_gets_float16(jit):
    @pir.custom_vjp
    def double(x):
        return 2 * x

    def backward(_, grad):
        assert grad.dtype == HALF
        return (2 * grad,)

    double.defvjp(lambda x: (2 * x, None), backward)
    assert jit(pir.grad(lambda x: total(double(x))))(HALF(1)) == 2
