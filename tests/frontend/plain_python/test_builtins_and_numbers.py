"""Built-in functions, `math`, and traced numbers that must act as Python's do."""

import math

import numpy as np
import pytest

import pir
from tests.support.like_python import Table, X, assert_like_python, expressions, numpy_jit

case = Table()


@expressions(
    "min(x), max(x), min(x[0], y[0], t), max([t, n])",
    "max(x, key=abs), min(range(6), key=lambda i: x[i])",
    "max(x[0], np.nan), np.isnan(max(np.nan, x[0]))",
    "abs(t), abs(n - 4), abs(x)",
    "sum(x), sum(a), sum(x, 10), sum(x > 0), sum([x, y])",
    "len(x), len(a[0]), len(x[x > 0])",
    "int(t), int(x[1]), float(n), float(k[0]), bool(n), int(flag)",
    "round(t), round(x[0]), round(t, 1), round(x[1], 1), round(n * 5, -1)",
    "divmod(t, 2), divmod(-n, 2), pow(t, 2)",
    "any([t > 1, n > 4]), all((x[0] > 0, x[1] > 0))",
    "any(x > 2), all(x > 0), any(k), all(k), any(x[x > 5]), all(x[x > 5])",
    "any([v > 2 for v in x if v > 0]), all([v > 1 for v in x if v > 0])",
    "any(items := iter([0, 1, 2])), next(items)",
    "sorted(x), sorted(k, reverse=True), sorted([t, x[0], 1.0])",
    "sorted(v for v in x if v > 0)",
    "(x[0], y[0]) < (0.5, 2), (k[0], k[1]) == (5, 5), [k[0], k[1]] >= [2, 0, 1], (t,) != (t, t)",
    "max((v, i) for i, v in enumerate(x))",
    "round(x[4]), round(x[2] + 0.5), round(x[5], 1), round(k[0]), round(k[0] * 5, -1)",
    "np.float32(t), np.int32(n), np.int64(t)",
    "x[0].item(), x.tolist(), k.item(1), a.tolist()",
    "list(x), tuple(reversed(x)), list(enumerate(k)), list(range(n))",
    "complex(t, 1).real",
    "t.is_integer(), n.bit_length()",
    "x[slice(1, n)]",
)
def test_builtins(f):
    assert_like_python(f)


@expressions(
    "math.floor(t), math.ceil(x[1]), math.trunc(t), math.floor(n)",
    "math.log(abs(t), 2), math.pow(abs(t), n), math.hypot(t, n), math.hypot(t, n, x[0])",
    "math.atan2(t, x[0]), math.copysign(n, t), math.fmod(t, 2), math.degrees(t), math.radians(t)",
    "math.isnan(t), math.isinf(t * math.inf), math.isfinite(x[0]), math.isclose(t, 0.75)",
    "math.fsum(x), math.prod(x), math.prod([t, n])",
    "math.fsum([t, x[0], 1]), math.fsum(v * v for v in x), math.fsum([0.1] * 10) == 1",
    "math.dist(x, y), math.dist((t, 0), (1, x[0]))",
    "math.factorial(n), math.comb(n, 2), math.gcd(n, 6), math.isqrt(n)",
    "math.exp(x.astype(np.float32)[0]) * x.astype(np.float32)",
)
def test_math(f):
    assert_like_python(f)


def test_math_of_one_argument(jit):
    names = "exp exp2 expm1 log log2 log10 log1p sqrt fabs erf sin cos tan sinh cosh tanh"
    functions = [getattr(math, x) for x in f"{names} asin acos atan asinh atanh".split()]
    assert_like_python(lambda x: [g(abs(x[0]) / 2) for g in functions], jit)


@expressions(
    "n / 2, n // 2, -n // 2, -n % 3, t // 2, t % 2, n**2, 2**n, 2.0**-n",
    "(n > 1) + (n > 2), (x[0] > 0) + (x[1] > 0), (not x[0] > 5) + (not x[1] > 5)",
    "flag + flag, -flag, flag * t, flag & True",
    "n << 2, n >> 1, ~n, n ^ 1",
    "x.astype(np.float32) * t, k.astype(np.int8) + n, k * t",
    "(t - 1) ** 0.5 == 0",
    "{0: 1.0, 3: 2.0, 5: 4.0}[n] * x",
    "{0.75: 1}.get(t, 2), n in {3: 0}, n in {0, 5}, len({n, 3})",
    "flag is True, flag is False, n is None, n == None",
    "(x[0] > 0) is True",
    "isinstance(n, int), isinstance(t, float), isinstance(flag, bool), isinstance(n, float)",
    "isinstance(x, np.ndarray), isinstance(x[0], float), isinstance(k[0], int)",
    "type(n) is int, type(x[0]) is np.float64, type(x) is np.ndarray",
    "np.isscalar(t), np.isscalar(x[0]), np.isscalar(x), np.ndim(t), hasattr(t, '__len__')",
    "np.iterable(t), np.iterable(x), callable(x)",
    "np.zeros(n), np.arange(n), np.eye(n), np.linspace(0, t, n), np.ones((n, 2))",
    "x.reshape(n % 2 + 1, -1), a.sum(axis=n % 2), np.roll(x, n), np.repeat(x, n)",
    "[t] * n, 'ab' * n",
    "str(n), f'{t:.1f}', '%d' % n, '{}'.format(n)",
    "np.result_type(x.astype(np.float32), t) == np.float32",
    "np.asarray(t).ndim, np.array(n).dtype == np.int64, np.finfo(x.dtype).eps",
)
def test_python_numbers(f):
    assert_like_python(f)


@case
def integer_that_outgrows_64_bits(x):
    product = 1
    for i in range(1, 26):
        product *= i
    return x / product


@case
def congruential_generator(x):
    state = 12345
    for i in range(6):
        state = (state * 6364136223846793005 + 1) % 2**64
        x[i] += state % 10
    return x * 1


@case
def python_float_keeps_float32(x):
    z, scale = x.astype(np.float32), 1.0
    for _ in range(3):
        scale *= 0.1
        z = z * scale
    return z


@case
def accumulator_takes_the_dtype_of_the_items(x):
    total = 0
    for v in x.astype(np.float32):
        total += v
    return total


@case
def counter_as_a_power(x):
    total = 0.0
    for i in range(6):
        total += (-1) ** i * x[i] / math.factorial(i) + 2**-i
    return total


@case.each()
def test_numbers_in_statements(f):
    assert_like_python(f)


@pytest.mark.parametrize(
    "f", [lambda x, v: x.astype(np.float32) * v, lambda x, v: type(v).__name__]
)
def test_equal_numbers_of_different_types(f):
    assert_like_python(f, calls=[(X, v) for v in (1, 1.0, True, np.float64(1))])


@pytest.mark.parametrize("convert", [int, round, math.floor])
def test_a_float_that_is_no_integer_raises(convert, jit):
    f = jit(lambda x: convert(x[0]) if x[1] else 0)
    assert f(np.array([2.25, 1])) == 2
    for value in (np.nan, np.inf, -1e30):
        assert f(np.array([value, 0])) == 0
        with pytest.raises(pir.Error, match="NaN or too large"):
            f(np.array([value, 1]))


def test_a_local_name_is_not_taken_for_a_builtin():
    def f(x, any=next):
        return any(v * 2 for v in x)

    assert numpy_jit(f)(X) == f(X)
