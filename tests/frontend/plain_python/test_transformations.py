"""Derivatives and `vmap` of plain Python, against finite differences and a Python loop."""

import math

import numpy as np
import pytest

import pir
from tests.support.like_python import SAMPLES, Table, X, Y, assert_same, numpy_jit

case = Table()
POINTS = np.array(SAMPLES["x"])


@case
def branches_and_jumps(x):
    total = x[0] ** 2
    for v in x:
        if v < -1:
            continue
        if v > 3:
            return total * v
        total = total * 0.5 + math.sin(v)
    return total


@case
def newton(x):
    target = x @ x
    root = target
    while abs(root * root - target) > 1e-12:
        root = (root + target / root) / 2
    return root


@case
def recurrence_in_the_argument(x):
    for i in range(1, len(x)):
        x[i] *= np.tanh(x[i - 1]) + 1
    return x.sum()


@case
def overlapping_views(x):
    grid = x.reshape(2, 3)
    x[1:] += x[:-1] ** 2
    grid.T[0] *= grid[1, 1:]
    return (x * Y).sum()


@case
def buffers_that_swap(x):
    old, new = x, np.zeros(6)
    for _ in range(3):
        new[1:-1] = old[:-2] * old[2:] / 4
        old, new = new, old
    return old.sum() + x[2]


@case
def alias_chosen_by_a_branch(x):
    z = x * 2
    target = x if x[0] > 0 else z
    target[1] *= target[2]
    return x @ z


@case
def sorting_by_swaps(x):
    for i in range(5):
        for j in range(5 - i):
            if x[j] > x[j + 1]:
                x[j], x[j + 1] = x[j + 1], x[j]
    return x @ Y


@case
def scatter_and_mask(x):
    sums = np.zeros(3)
    np.add.at(sums, [0, 2, 0, 1, 2, 0], x * x)
    x[x < 0] *= 3
    return sums.prod() + x.sum()


@case
def growing_list(x):
    states = [x[0]]
    for v in x:
        states.append(math.cos(states[-1]) * v)
    return np.array(states) @ np.arange(7)


@case
def filtered_comprehension(x):
    return sum(math.sqrt(v) for v in x if v > 0) + max(x) * min(x[0], x[1])


@case
def state_in_a_dict_through_float(x):
    state = {"mean": 0.0}
    for i, v in enumerate(x):
        state["mean"] += (float(v) ** 2 - state["mean"]) / (i + 1)
    return state["mean"] + x[0].item()


@case
def triangular_slices(x):
    for i in range(1, 6):
        x[i] -= x[:i] @ x[:i] / 9
    return x.sum()


def finite_differences(f, x, step=1e-6):
    return np.array([(f(x + step * e) - f(x - step * e)) / (2 * step) for e in np.eye(len(x))])


@case.each()
def test_gradients(f):
    compiled = numpy_jit(pir.value_and_grad(f))
    for x in POINTS:
        value, gradient = compiled(given := x.copy())
        assert_same(value, f(x.copy()))
        np.testing.assert_allclose(gradient, finite_differences(f, x), rtol=1e-5, atol=1e-6)
        np.testing.assert_array_equal(given, x)


@case.each(step=6)
def test_gradients_without_jit(f):
    np.testing.assert_allclose(pir.grad(f)(x := X.copy()), finite_differences(f, X), atol=1e-6)
    np.testing.assert_array_equal(x, X)


@pytest.mark.parametrize("f", [branches_and_jumps, recurrence_in_the_argument])
def test_forward_mode_and_second_derivatives(f):
    _, slope = numpy_jit(lambda x: pir.jvp(f, (x,), (Y,)))(X)
    np.testing.assert_allclose(slope, finite_differences(f, X) @ Y, rtol=1e-6)
    expected = finite_differences(numpy_jit(pir.grad(f)), X)
    np.testing.assert_allclose(numpy_jit(pir.hessian(f))(X), expected, atol=1e-6)


def test_the_gradient_of_a_python_number_that_steers():
    def f(t):
        while t < 10:
            t = t * t
        return t

    assert [numpy_jit(pir.grad(f))(t) for t in (2.0, 4.0, 11.0)] == [32, 8, 1]


def test_a_gradient_inside_a_python_loop():
    def descend(x, gradient):
        for _ in range(3):
            x -= 0.1 * gradient(x)
        return x

    f = recurrence_in_the_argument
    actual = numpy_jit(lambda x: descend(x, pir.grad(f)))(X.copy())
    expected = descend(X.copy(), lambda x: finite_differences(f, x))
    np.testing.assert_allclose(actual, expected, atol=1e-6)


@case.each()
def test_vmap(f):
    assert_same(numpy_jit(pir.vmap(f))(POINTS.copy()), np.array([f(x.copy()) for x in POINTS]))


@pytest.mark.parametrize("f", [branches_and_jumps, newton])
def test_vmap_of_a_gradient(f):
    expected = [finite_differences(f, x) for x in POINTS]
    np.testing.assert_allclose(numpy_jit(pir.vmap(pir.grad(f)))(POINTS), expected, atol=1e-6)


def test_vmap_raises_only_for_a_row_that_gets_there():
    def f(x):
        if x[0] < 0:
            raise ValueError("negative")
        return x[1]

    mapped = numpy_jit(pir.vmap(f))
    assert_same(mapped(np.abs(POINTS)), np.abs(POINTS[:, 1]))
    with pytest.raises(ValueError, match="negative"):
        mapped(POINTS)
