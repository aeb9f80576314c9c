"""With dynamic sizes, loops over elements are optimised as they are with exact ones."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir

random = np.random.default_rng(0)


def with_dynamic_sizes(f):
    """`f` under `jit`, and the names of the ops in its dynamic version."""
    compiled, exact = pir.jit(f), pir.jit(f, native=False)
    for size in (20, 21, 22, 23, 57, 13):
        x = random.uniform(0.5, 1, size)
        assert_allclose(compiled(x), exact(x), rtol=1e-10)
    assert compiled.trace_count == 4
    return compiled, [op.name for op in compiled._latest.executable.program.walk()]


def gradient(f):
    return pir.grad(lambda x: np.sum(f(x) ** 2))


def stencil(x):
    y = np.zeros(len(x))
    for i in range(1, len(x) - 1):
        y[i] = x[i - 1] * x[i + 1]
    return y


def square_roots(x):
    y = np.empty(len(x))
    for i in range(len(y)):
        root = 1.0
        while abs(root * root - x[i]) > 1e-12:
            root = (root + x[i] / root) / 2
        y[i] = root
    return y


def recurrence(x):
    y = np.zeros(len(x))
    for i in range(1, len(x)):
        y[i] = 0.5 * y[i - 1] + x[i] * x[i - 1]
    return y


@pytest.mark.parametrize("f", [stencil, gradient(stencil)])
def test_an_independent_loop_is_vectorised(f):
    assert "pd_op.while" not in with_dynamic_sizes(f)[1]


def test_iterations_with_a_loop_of_their_own_are_vectorised_before_differentiation():
    assert "pd_op.any" in with_dynamic_sizes(gradient(square_roots))[1]


def test_no_size_goes_on_the_tape():
    assert "cf.tuple_push" not in with_dynamic_sizes(gradient(recurrence))[1]


def test_an_index_just_past_a_dynamic_size_still_raises():
    def shifted(x, extra):
        y = np.zeros(len(x) + 1)
        for i in range(len(y) - (1 - extra)):
            y[i] = x[i] + y[i - 1]
        return y

    def always(x):
        y = np.zeros(len(x) + (len(x) > 50))
        for i in range(len(y)):
            y[i] = x[i] + y[i - 1]
        return y

    compiled = pir.jit(shifted), pir.jit(always)
    for size in range(20, 25):
        x = random.random(size)
        assert_allclose(compiled[0](x, np.int64(0)), shifted(x, 0))
        assert_allclose(compiled[1](x), always(x))
    with pytest.raises(IndexError):
        compiled[0](x, np.int64(1))
    with pytest.raises(IndexError):
        compiled[1](random.random(51))


def test_a_variable_that_shrinks_keeps_its_own_size(jit):
    def peel(x, count):
        kept, total = x[x > 0], 0.0
        other = kept * 2
        for _ in range(count):
            for i in range(len(other)):
                total += other[i] * len(kept)
            kept, other = kept[1:], kept * kept
        return total

    x = random.uniform(-1, 1, 30)
    assert_allclose(jit(peel)(x, np.int64(4)), peel(x, 4))
    pir.check_grads(lambda x: peel(x, 4), [x])
