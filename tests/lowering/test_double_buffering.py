"""Loops that are unrolled by two give the same values after any number of iterations."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.lowering.pipeline import lower

X = np.random.default_rng(0).random(700)


def rolled(u, steps):
    for i in range(steps):
        u = np.roll(u, 1) - u * i
    return u


def swapped(u, steps):
    u, v = u.copy(), -u
    for _ in range(steps):
        v[1:-1] = u[2:] + u[:-2]
        u, v = v, u
    return np.stack([u, v])


def rotated(u, steps):
    old, u, new = u / 2, u.copy(), np.zeros_like(u)
    for _ in range(steps):
        new[1:-1] = u[2:] + u[:-2] - old[1:-1]
        old, u, new = u, new, old
    return np.stack([old, u, new])


def nested(u, steps):
    for _ in range(steps):
        u = rolled(u, steps)[::-1]
    return u


def in_place(u, steps):
    for _ in range(steps):
        u = u * u - 1
    return u


def branches(f):
    program = lower(pir.trace(f, X, np.array(3)), {}, pir.CPUPlace(), native=True)
    return sum(op.name == "pd_op.if" for op in program.walk())


@pytest.mark.parametrize("f", [rolled, swapped, rotated, nested])
def test_each_count_and_size_gives_numpys_values(f):
    fast = pir.jit(f)
    for size in range(600, 605):  # the last ones are dynamic
        for steps in range(5):
            assert_array_equal(fast(X[:size], np.array(steps)), f(X[:size], steps))


def test_only_a_loop_that_would_copy_is_unrolled():
    assert list(map(branches, [rolled, swapped, nested, in_place])) == [1, 1, 1, 0]


@pytest.mark.parametrize("steps", [1, 2, 3])
def test_the_gradient_is_that_of_array_kernels(steps):
    slope = pir.grad(lambda u, n: np.sum(swapped(u, n) ** 2))
    assert_allclose(*(pir.jit(slope, native=x)(X, np.array(steps)) for x in (True, False)))


def test_effects_and_errors_come_in_their_own_iteration(capsys):
    def f(u, steps):
        for i in range(steps):
            u = np.roll(u, 1) + u[697 + i]
            print(i)
        return u

    pir.jit(f)(X, np.array(3))
    with pytest.raises(IndexError):
        pir.jit(f)(X, np.array(4))
    assert capsys.readouterr().out.split() == list("012012")
