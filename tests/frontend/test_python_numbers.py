"""Arithmetic on traced Python numbers gives what Python gives, or raises."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir

GROWING = [
    (lambda n: 10**n, 18, 19),
    (lambda n: (-2) ** n, 63, 64),
    (lambda n: n * n, 3_037_000_499, 3_037_000_500),
    (lambda n: n * 10**12, -9_000_000, -10_000_000),
    (lambda n: n + n, 2**62 - 1, 2**62),
    (lambda n: -n - n, 2**62, 2**62 + 1),
    (lambda n: 1 << n, 62, 63),
    (lambda n: 3 << n, 61, 2000),
    (lambda n: pir.fori_loop(1, n + 1, lambda i, product: (product * i,), (1,))[0], 20, 21),
    (lambda n: pir.fori_loop(0, n, lambda i, a, b: (b, a + b), (0, 1))[1], 91, 92),
]


@pytest.mark.parametrize(("f", "fits", "too_large"), GROWING)
def test_an_integer_never_wraps_round(f, fits, too_large, jit):
    compiled = jit(f)
    assert int(compiled(fits)) == f(fits)
    with pytest.raises(OverflowError, match="does not fit in 64 bits"):
        compiled(too_large)


def test_arrays_of_integers_wrap_round_as_in_numpy(jit):
    assert jit(lambda n: n * n)(np.array(2**32)) == 0


def test_counting_and_windows_need_no_check():
    def f(x, n):
        step = lambda i, total: (total + x[i * 2 : (i + 1) * 2] * (i % 3 * i),)
        return pir.fori_loop(0, n - 1, step, (x[:2],))

    assert "exact" not in str(pir.trace(f, np.ones(6), 3))


def test_bools_count_as_integers(jit):
    f = lambda a, b: (a + b, a - b, -a, a * 3 + (a > b), a << b, a & b, a | b, a / b, abs(a))
    for found, expected in zip(jit(f)(True, True), f(True, True), strict=True):
        assert_array_equal(found, expected, strict=True)


def test_a_power_with_a_minus_sign_is_a_float(jit):
    f = lambda i: (2**-i, i**-1, 10 ** (-2 * i), 2 ** (-i - 1), 2**i)
    for found, expected in zip(jit(f)(2), f(2), strict=True):
        assert_array_equal(found, expected, strict=True)
    with pytest.raises(pir.Error, match="negative integer powers"):
        jit(lambda i: 2**i)(-1)


def test_round_and_divmod(jit):
    f = lambda x: (round(x), round(x, 1), *divmod(x, 2), *divmod(7, x))
    for found, expected in zip(jit(f)(2.5), f(2.5), strict=True):
        assert_array_equal(found, expected, strict=True)


def test_an_integer_feed_that_a_float_would_round_is_refused():
    core = pir.compile(pir.trace(lambda x: x, np.float32(0)))
    assert [core.run({"x": x})["out"] for x in (2**24, 0.1)] == [2**24, np.float32(0.1)]
    with pytest.raises(pir.Error, match="would lose information"):
        core.run({"x": 2**24 + 1})
