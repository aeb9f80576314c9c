"""Once its sizes have become dynamic, a function still does what Python does."""

import numpy as np
import pytest

import pir
from tests.support.like_python import Table, assert_like_python, count_ops

dynamic, exact = Table(), Table()
SIZES = 14, 15, 16, 17, 23, 13, 70


def calls(dtype="float64"):
    return [(np.arange(1, n + 1).astype(dtype),) for n in SIZES]


@dynamic
def writes_through_views(x):
    tail, backwards = x[1:], x[::-2]
    for i in range(len(backwards)):
        tail[i] += backwards[-1 - i]


@dynamic
def ends_of_constant_size(x):
    x[:2] += x[-3:-1]
    return x[-4:] * x[1:5]


@dynamic
def long_integers(x):
    return x / 2 ** len(x)


@dynamic
def an_index_error_that_is_caught(x):
    try:
        return x[13]
    except IndexError:
        return x[0]


@dynamic
def a_loop_that_may_not_run(x):
    total = x[0]
    for i in range(20, len(x)):
        print(i)
        total += x[i] - x.max()
    return total


@exact
def a_type_that_depends_on_the_size(x):
    return x / (np.sqrt(len(x)) if len(x) > 30 else 1.0)


@exact
def a_shape_as_text(x):
    return str(x.shape)


@dynamic.each()
def test_a_dynamic_version_does_what_python_does(f):
    jitted = pir.jit(f)
    assert_like_python(f, lambda _: jitted, calls())
    before = jitted.trace_count
    jitted(np.ones(40))
    assert jitted.trace_count == before


@exact.each()
def test_what_dynamic_sizes_would_change_stays_exact(f):
    jitted = pir.jit(f)
    for (x,) in calls("float32"):
        np.testing.assert_array_equal(jitted(x), f(x), strict=True)


@pytest.mark.parametrize(
    "f", [lambda x: 7 // (len(x) - 23), lambda x: x + 7 % (len(x) % 23), lambda x: 99 // len(x)]
)
def test_a_size_that_divides_by_zero_raises(f):
    assert_like_python(f, pir.jit, [*calls(), (np.ones(0),)], may_raise=True)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_inverting_a_comparison_of_sizes_gives_an_integer():
    assert_like_python(lambda x: x * ~(len(x) > 15), pir.jit, calls())


def test_a_reshape_checks_its_traced_size():
    f = pir.jit(lambda x, y: x.reshape(y.shape))
    for n in SIZES:
        f(np.ones(n), np.ones(n))
    with pytest.raises(pir.Error, match="20 elements do not fill"):
        f(np.ones(20), np.ones(21))


def test_an_invariant_leaves_a_loop_over_a_dynamic_size():
    @pir.jit
    def f(x):
        total = 0.0
        for v in x:
            total = total / 2 + v - x.max()  # not a sum, which would be vectorised
        return total

    for args in calls():
        f(*args)
    (loop,) = (op for op in f._latest.executable.program.walk() if op.name == "pd_op.while")
    assert f.trace_count == 4
    assert count_ops(f._latest.executable.program, "pd_op.max") == 1
    assert "pd_op.max" not in [op.name for op in loop.blocks[0].ops]
