"""Derivatives of any order and either mode through control flow, against finite differences."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.definition import OpDef
from tests.support.control_flow_programs import PROGRAMS, data_dependent_iterations

pytestmark = pytest.mark.also_on_cuda

X, W = np.array([0.7, 0.3, 0.9]), np.array([0.8, 1.1, 0.4])


@pytest.mark.parametrize("native", [False, True], ids=["numpy", "native"])
@pytest.mark.parametrize("f", PROGRAMS)
@pytest.mark.sampled
def test_second_derivatives_in_every_mix_of_modes(f, native):
    pir.check_grads(f, (X, W), order=2, modes=("reverse", "forward"), native=native)


@pytest.mark.parametrize("f", PROGRAMS)
def test_a_traced_function_computes_what_it_does_untraced(f, jit):
    assert_allclose(jit(f)(X, W), f(X, W), rtol=1e-12)
    pir.trace(lambda x, w: pir.jvp(pir.grad(lambda x: pir.sum(f(x, w))), (x,), (w,)), X, W).verify()


def test_check_grads_finds_a_wrong_gradient():
    cut = lambda n, x, y: x * y + 1e-4 * pir.stop_gradient(y)
    with pytest.raises(AssertionError, match="argument 2 is wrong in reverse mode"):
        pir.check_grads(cut, (3, X, W))
    with pytest.raises(AssertionError, match="argument 2 is wrong in forward mode"):
        pir.check_grads(cut, (3, X, W), modes=["forward"])


@pytest.mark.parametrize(
    "x", [np.array([1e-9, 3e-8]), np.array([1e-7, 2.0]), np.float32([1e-4, 3])]
)
def test_check_grads_on_tiny_inputs(x):
    for f in (pir.log, pir.sqrt, abs, lambda x: x**3):
        pir.check_grads(f, (x,), modes=("reverse", "forward"), native=False)
    first = np.array([1, 0], x.dtype)
    for wrong in (
        lambda x: 1 + x + first * pir.stop_gradient(x),
        lambda x: pir.log(x + first * pir.stop_gradient(x)),
    ):
        with pytest.raises(AssertionError, match="argument 0 is wrong"):
            pir.check_grads(wrong, (x,), native=False)


def test_check_grads_keeps_python_numbers_weak_and_needs_a_float_result():
    decay = lambda x, rate: pir.fori_loop(0, 2, lambda i, y: (y * rate,), (x,))[0]
    pir.check_grads(decay, (X.astype("float32"), 0.5), native=False)
    with pytest.raises(pir.Error, match="no result is a float"):
        pir.check_grads(lambda x: x > 0, (X,))


def test_a_nan_takes_the_gradient_of_a_maximum(jit):
    x = np.array([1.0, np.nan, 3.0])
    for f in (
        pir.max,
        pir.min,
        lambda x: pir.maximum(x[1], x[2]),
        lambda x: pir.minimum(x[0], x[1]),
    ):
        assert_array_equal(jit(pir.grad(f))(x), [0, 1, 0])


def test_pullbacks_can_be_kept_and_called_in_any_order():
    x, w = X.copy(), W.copy()
    f = lambda x: data_dependent_iterations(x, w)
    expected = [pir.jacobian(f)(point) for point in (X, 2 * X)]
    (_, first), (out, second) = pir.vjp(f, x), pir.vjp(f, 2 * x)
    assert_allclose(out, f(2 * X))
    x[:] = w[:] = 0
    for pullback, jacobian in [(second, expected[1]), (first, expected[0])] * 2:
        assert_allclose(pullback(W)[0], W @ jacobian)


def test_a_pullback_runs_twice_and_inside_a_loop(jit):
    f = lambda x: data_dependent_iterations(x, W)

    def powers(x, v):
        _, pullback = pir.vjp(f, x)
        return pullback(*pir.fori_loop(0, 2, lambda i, v: pullback(v), pullback(v)))[0]

    assert_allclose(jit(powers)(X, W), W @ np.linalg.matrix_power(pir.jacobian(f)(X), 4))


def test_jacobians_and_hessians(jit):
    cubes = lambda x: pir.fori_loop(0, 2, lambda i, y: (y * x,), (x,))[0]
    assert_allclose(jit(pir.jacobian(cubes))(X), np.diag(3 * X**2))
    assert_allclose(jit(pir.hessian(lambda x: cubes(x) @ W))(X), np.diag(6 * X * W))
    (_, dxw), (dwx, dww) = jit(pir.hessian(lambda x, w: cubes(x) @ w, (0, 1)))(X, W)
    assert_allclose([dxw, dwx, dww], [np.diag(3 * X**2)] * 2 + [np.zeros((3, 3))])
    assert jit(pir.jacobian(lambda x: {"a": x[:2, None] * x}))(X)["a"].shape == (2, 3, 3)


def test_aux_and_trees(jit):
    f = lambda p: (pir.sum(p["a"] * p["b"][0]), {"twice": 2 * p["a"]})
    grads, aux = jit(pir.grad(f, has_aux=True))({"a": X, "b": [W, 1.0]})
    assert_allclose([grads["a"], grads["b"][0], aux["twice"]], [W, X, 2 * X])
    assert grads["b"][1] == 0


def test_an_inner_derivative_leaves_out_the_outer_use_of_its_argument():
    assert pir.grad(lambda x: x * pir.grad(lambda y: x + y)(x))(1.0) == 1


@pytest.mark.parametrize(
    ("iterations", "checkpoints", "most"), [(10_000, 40, 50_000), (50, 100, 150)]
)
def test_how_often_checkpointing_repeats_the_body(iterations, checkpoints, most):
    calls = []

    class Counted(OpDef):
        def infer(self, x):
            return x

        def kernel(self, xp, x):
            calls.append(1)
            return x + 0

        def vjp(self, grad):
            return grad

    counted = Counted("test.counted")

    def f(x, checkpoints):
        step = lambda i, y: (i + 1, pir.sin(counted(y)) + x)
        return pir.while_loop(lambda i, y: i < iterations, step, (0, x), checkpoints)[1]

    gradient = pir.jit(pir.value_and_grad(f), native=False, static_argnums=1)
    found = gradient(0.001, checkpoints)
    assert iterations < len(calls) <= most
    assert_allclose(found, gradient(0.001, None))


def test_checkpoints_stay_under_a_tape_limit_that_taping_breaks(jit):
    def f(x, checkpoints):
        return pir.sum(pir.fori_loop(0, 400, lambda i, y: (pir.sin(y) + x,), (x,), checkpoints)[0])

    gradient, x = jit(pir.grad(f), static_argnums=1), np.full(1000, 0.1)
    expected = gradient(x, None)
    pir.set_tape_limit(200_000)
    try:
        assert_allclose(gradient(x, 10), expected)
        with pytest.raises(MemoryError, match="checkpoints"):
            gradient(x, None)
    finally:
        pir.set_tape_limit(None)


@pir.custom_vjp
def root(a):
    test = lambda r: pir.abs(r * r - a) > 1e-14
    return pir.while_loop(test, lambda r: ((r + a / r) / 2,), (a,))[0]


root.defvjp(lambda a: (r := root(a), r), lambda r, grad: (grad / (2 * r),))


def test_a_custom_rule_replaces_the_loop_and_its_tape(jit):
    program = str(pir.pd_op_to_kernel(pir.trace(pir.grad(root), 4.0)))
    assert (program.count("pd_op.while"), program.count("push")) == (1, 0)
    f = root
    for expected in (1 / 4, -1 / 32, 3 / 256):
        f = pir.grad(f)
        assert_allclose(jit(f)(4.0), expected)
    assert_allclose(jit(lambda a: pir.jvp(root, (a,), (2.0,)))(4.0), [2, 1 / 2])


@pytest.mark.parametrize("checkpoints", [None, 2])
def test_a_custom_rule_under_loops_and_vmap(jit, checkpoints):
    def f(x, limit):
        clipped = pir.custom_vjp(
            lambda name, y: y + 0 * pir.stop_gradient(limit), nondiff_argnums=0
        )
        clipped.defvjp(lambda name, y: (y, None), lambda name, _, g: (pir.minimum(g, limit),))
        return pir.fori_loop(0, 3, lambda i, y: (2 * clipped("y", y),), (x,), checkpoints)[0]

    limits = np.array([3.0, 5.0, 100.0])
    assert_array_equal(jit(pir.vmap(pir.grad(f)))(X, limits), [3, 5, 8])
    assert_array_equal(jit(pir.grad(lambda x: pir.sum(pir.vmap(f)(x, limits))))(X), [3, 5, 8])


def test_a_custom_rule_notices_a_closure_over_its_own_argument():
    def f(w):
        scaled = pir.custom_vjp(lambda x: x * w)
        scaled.defvjp(lambda x: (scaled(x), None), lambda _, g: (g * w,))
        return scaled(w)

    with pytest.raises(pir.Error, match="closes over a value whose gradient is needed"):
        pir.grad(f)(1.0)


def test_a_custom_rule_never_drops_a_gradient_silently():
    def f(w):
        scaled = pir.custom_vjp(lambda x: x * w)
        scaled.defvjp(lambda x: (x * w, None), lambda _, g: (g * w,))
        return scaled(2.0)

    with pytest.raises(pir.Error, match="closes over a value whose gradient is needed"):
        pir.grad(f)(1.0)
    program = pir.parse(str(pir.trace(root, 4.0)))
    with pytest.raises(pir.Error, match="text does not keep"):
        pir.append_backward(pir.Value.of(list(program.walk())[-1].operands[0]))


def test_a_custom_rule_and_its_caller_close_over_arrays_of_their_own(jit):
    f = pir.custom_vjp(lambda x: x)
    f.defvjp(lambda x: (x, x * W), lambda saved, g: (g * saved,))
    found = jit(pir.grad(lambda x: pir.sum((f(x) + x) * X)))(np.ones(3))
    assert_allclose(found, (W + 1) * X)
    assert_allclose(jit(pir.grad(lambda x: pir.sum(f(x) * W)))(np.ones(3)), W * W)


def test_a_custom_rule_leaves_a_python_number_one():
    twice = pir.custom_vjp(lambda k: 2 * k)
    twice.defvjp(lambda k: (2 * k, None), lambda _, g: (3 * g,))
    f, x = lambda x, k: pir.sum(x * twice(k)), np.ones(2, "float32")
    value, slope = pir.value_and_grad(f, 1)(x, 2.0)
    assert (value, value.dtype, slope) == (8, f(x, 2.0).dtype, 6)


def test_arguments_are_numbered_alike_everywhere():
    def slope(nondiff):
        f = pir.custom_vjp(lambda x, k: x * k, nondiff)
        f.defvjp(lambda x, k: (x * k, None), lambda k, _, g: (10 * k * g,))
        return pir.grad(lambda x: f(x, 2.0))(1.0)

    assert slope(-1) == 20
    for wrong, message in [(2, "the call has 2 positional"), ((1, -1), "an argument twice")]:
        with pytest.raises(pir.Error, match=message):
            slope(wrong)
    assert pir.grad(lambda x, y: x * y, np.arange(2))(2.0, 3.0) == (3, 2)


def test_a_new_custom_rule_is_noticed():
    f = pir.custom_vjp(lambda x: x)
    slope = pir.jit(pir.grad(lambda x: f(x)))
    for factor in (2, 3):
        f.defvjp(lambda x: (x, None), lambda _, g, factor=factor: (g * factor,))
        assert slope(1.0) == factor
