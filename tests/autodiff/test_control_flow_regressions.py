"""Small programs of the kinds that other tensor compilers have got wrong, with the right values."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir

pytestmark = pytest.mark.also_on_cuda

A = np.array


def repeat(n, body, *state):
    """A loop whose iteration count is known only at run time."""
    return pir.while_loop(lambda i, *s: i < n, lambda i, *s: (i + 1, *body(*s)), (0, *state))[1:]


def squarings(x, n):
    return repeat(n, lambda y: (y * y,), x)[0]


def test_each_backward_step_reads_its_own_forward_values(jit):
    assert_allclose(jit(pir.value_and_grad(squarings))(A(1.5), A(3)), [25.62890625, 136.6875])


def test_zero_iterations_pass_the_gradient_through(jit):
    assert_allclose(jit(pir.value_and_grad(squarings))(A(1.5), A(0)), [1.5, 1])


def test_higher_derivatives_through_a_loop(jit):
    f = squarings
    for expected in (8, 56, 336):
        f = pir.grad(f)
        assert_allclose(jit(f)(A(1.0), A(3)), expected)


def test_an_overwritten_value_gets_no_gradient(jit):
    f = lambda a, b, n: repeat(n, lambda u, v: (u + 1, u * u * u), a, b)[1]
    assert_allclose(jit(pir.grad(f, argnums=(0, 1)))(A(2.0), A(7.0), A(3)), [48, 0])


def test_carried_values_that_swap(jit):
    f = lambda a, b, n: repeat(n, lambda u, v: (v, u * v), a, b)[
        1
    ]  # a^2 b^3 after three iterations
    assert_allclose(jit(pir.grad(f, argnums=(0, 1)))(A(2.0), A(3.0), A(3)), [108, 108])
    swap = jit(lambda a, b, n: repeat(n, lambda u, v: (v, u), a, b))
    assert_array_equal(swap(np.full(99, 4.0), np.full(99, 9.0), A(3)), [[9] * 99, [4] * 99])


def test_an_accumulator_that_starts_as_a_constant(jit):
    f = lambda x, n: repeat(n, lambda a: (a + x,), A(1.0))[0] * x
    assert_allclose(jit(pir.value_and_grad(f))(A(2.0), A(3)), [14, 13])


def test_a_branch_inside_a_loop(jit):
    def f(x, w, n):  # 1 -> 2 -> 4 -> 6 -> 8, that is x w^2 + 2 w
        return repeat(n, lambda y: pir.cond(y < 3, lambda: (y * w,), lambda: (y + w,)), x)[0]

    assert_allclose(jit(pir.grad(f, argnums=(0, 1)))(A(1.0), A(2.0), A(4)), [4, 6])


def test_nested_loops_and_a_loop_inside_a_branch(jit):
    def f(x, n):  # the inner loop runs 0, 1, 2 times: x^4
        inner = lambda k, y: (k + 1, repeat(k, lambda z: (z * x,), y)[0])
        return pir.cond(x > 0, lambda: repeat(n, inner, 0, x)[1], lambda: -x)

    slope = jit(pir.grad(f))
    assert_allclose([slope(A(2.0), A(3)), slope(A(-2.0), A(3))], [32, -1])


def test_second_derivative_through_a_branch(jit):
    f = lambda x: pir.cond(x > 0, lambda: pir.exp(x * x), lambda: x * x * x)
    curvature = jit(pir.grad(pir.grad(f)))
    assert_allclose([curvature(A(1.0)), curvature(A(-2.0))], [6 * np.e, -12])


def test_gradients_land_in_place_after_an_early_stop(jit):
    f = lambda x: pir.while_loop(
        lambda i, s: s < 10, lambda i, s: (i + 1, s + x[i] ** 2), (0, A(0.0))
    )[1]
    assert_allclose(jit(pir.grad(f))(np.arange(1.0, 6)), [2, 4, 6, 0, 0])


@pytest.mark.parametrize("checkpoints", [None, 1, 2, 3, 9])
def test_checkpointing_leaves_the_gradient_alone(jit, checkpoints):
    def f(w, c):
        return pir.fori_loop(
            0, 5, lambda t, h: (w * h + c[t],), (A(0.0),), checkpoints=checkpoints
        )[0]

    assert_allclose(jit(pir.value_and_grad(f))(A(2.0), np.arange(1.0, 6)), [57, 72])


def test_elements_that_where_leaves_out_contribute_zero(jit):
    f = lambda x: pir.sum(pir.where(x > 0, pir.sqrt(x) + x * pir.log(x), 0.0))
    assert_allclose(jit(pir.grad(f))(A([0.0, -1.0, 1.0])), [0, 0, 1.5])


def test_a_zero_gradient_still_has_a_derivative(jit):
    f = lambda x: pir.where(x > -1, pir.sin(x) * pir.sin(x), 0.0)
    assert_allclose(jit(pir.grad(pir.grad(f)))(A(0.0)), 2)


def test_an_input_of_the_untaken_branch_gets_zeros(jit):
    f = lambda a, b, p: pir.cond(p, lambda: pir.sum(a * a), lambda: pir.sum(b))
    da, db = jit(pir.grad(f, argnums=(0, 1)))(A([1.0, 2.0]), np.ones(3), A(True))
    assert_allclose(da, [2, 4])
    assert_array_equal(db, np.zeros(3), strict=True)


def test_equal_initial_values_do_not_share_a_buffer(jit):
    f = lambda n: repeat(n, lambda p, q: (p + 1, q + 10), pir.zeros((99,)), pir.zeros((99,)))
    assert_array_equal(jit(f)(A(3)), [[3] * 99, [30] * 99])


def test_a_loop_that_never_runs_does_not_alias_its_input(jit):
    def f(x, n):
        t = 2 * x
        return repeat(n, lambda r: (r + 1,), t)[0] + 5, 3 * t

    x = A([1.0, 2.0])
    assert_array_equal(jit(f)(x, A(0)), [[7, 9], [6, 12]])
    assert_array_equal(x, [1, 2])


def test_an_empty_scan_keeps_its_rank(jit):
    f = lambda h, xs: pir.scan(lambda h, x: (h + x, h * x), h, xs)[1]
    assert jit(f)(np.ones(3), np.ones((0, 3))).shape == (0, 3)


def test_fusion_keeps_a_producer_with_a_second_user(jit):
    product, shifted = jit(lambda a, b: (2 * a @ b, 2 * a + 1))(A([[1.0, 2.0]]), A([[3.0], [4.0]]))
    assert_array_equal(product, [[22]])
    assert_array_equal(shifted, [[3, 5]])


def test_zero_keeps_its_sign(jit):
    assert_array_equal(jit(lambda x: (x / 0.0, x / -0.0))(A(1.0)), [np.inf, -np.inf])


def test_a_failing_op_is_not_hoisted_out_of_a_loop_that_never_runs(jit):
    f = jit(lambda x, k, n: repeat(n, lambda s: (s + x[k],), A(0.0))[0])
    assert f(np.ones(3), A(7), A(0)) == 0
    with pytest.raises(IndexError):
        f(np.ones(3), A(7), A(1))
