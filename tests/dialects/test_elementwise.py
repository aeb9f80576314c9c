"""Elementwise ops at the edges: special values, extreme inputs, and elements that are left out."""

import itertools
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.ir.registry import DEFINITIONS
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.base import Elementwise

OPS = [op for op in DEFINITIONS.values() if isinstance(op, Elementwise) and op.is_built_in]
INF, NAN = np.inf, np.nan

pytestmark = [pytest.mark.also_on_cuda, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def edges(dtype):
    if dtype.kind == "f":
        info = np.finfo(dtype)
        sizes = [0, info.smallest_subnormal, 0.1, 0.5, 1, 1.5, 2.5, 3, 1000, info.max, INF]
        return np.array([*sizes, *np.negative(sizes), NAN], dtype)
    info = np.iinfo(dtype)
    return np.array([0, 1, 2, 7, info.bits - 1, info.bits, -1, -7, info.min, info.max]).astype(
        dtype
    )


def accepts(ufunc, dtype):
    try:
        return ufunc.resolve_dtypes((dtype,) * ufunc.nin + (None,))[0] == dtype
    except TypeError:
        return False


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int64"])
def test_ufuncs_on_special_values(dtype):
    dtype = np.dtype(dtype)
    ufuncs = [op.ufunc for op in OPS if op.ufunc and accepts(op.ufunc, dtype)]
    if dtype.kind != "f":  # a negative exponent is an error, and 1 / 0 depends on the processor
        ufuncs = [ufunc for ufunc in ufuncs if ufunc not in (np.power, np.reciprocal)]

    def everything(*operands):
        return [ufunc(*operands[: ufunc.nin]) for ufunc in ufuncs]

    operands = [grid.ravel() for grid in np.meshgrid(edges(dtype), edges(dtype))]
    tolerance = 4 * np.finfo(dtype).eps if dtype.kind == "f" else 0
    results = zip(ufuncs, pir.jit(everything)(*operands), everything(*operands))
    for ufunc, found, expected in results:
        name, is_number = ufunc.__name__, expected == expected
        if expected.dtype.kind != "f" or ufunc is np.nextafter:
            assert_array_equal(found, expected, name, strict=True)
            continue
        # The two terms of logaddexp can cancel, in NumPy too, so its error is relative to them.
        least = tolerance if ufunc is np.logaddexp else edges(dtype)[1]
        assert_allclose(found, expected, tolerance, least, err_msg=name, strict=True)
        if ufunc not in (np.maximum, np.minimum):  # NumPy's choice of zero depends on the loop
            assert_array_equal(np.signbit(found[is_number]), np.signbit(expected[is_number]), name)


# The value and slope far to the left, then far to the right, where None stands for `x` itself.
LIMITS = [
    (pd_op.sigmoid, (0, 0, 1, 0)),
    (pd_op.hardsigmoid, (0, 0, 1, 0)),
    (pd_op.erf, (-1, 0, 1, 0)),
    (pd_op.erfc, (2, 0, 0, 0)),
    (pd_op.relu6, (0, 0, 6, 0)),
    (pd_op.elu, (-1, 0, None, 1)),
    *((op, (0, 0, None, 1)) for op in (pd_op.relu, pd_op.softplus, pd_op.silu, pd_op.hardswish)),
    (pd_op.gelu, (0, 0, None, 1)),
    (lambda x: pd_op.gelu(x, approximate=True), (0, 0, None, 1)),
    (lambda x: pd_op.logaddexp(x, 0), (0, 0, None, 1)),
]


def derivative(f):
    return pir.grad(lambda x: pir.sum(f(x)))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_activations_at_extreme_inputs(jit, dtype):
    far = np.array([900, np.finfo(dtype).max, INF], dtype)
    x = np.concat([-far, far, [NAN]], dtype=dtype)
    found = jit(
        lambda x: [(f(x), derivative(f)(x), derivative(derivative(f))(x)) for f, _ in LIMITS]
    )
    for (f, (left, left_slope, right, right_slope)), results in zip(LIMITS, found(x)):
        values, slopes, curvatures = results
        assert_array_equal(values, [*[left] * 3, *(far if right is None else [right] * 3), NAN], f)
        assert_array_equal(slopes[:6], [left_slope] * 3 + [right_slope] * 3, f)
        assert_array_equal(curvatures[:6], 0, f)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("size", [1, 1000])
def test_each_operator_is_rounded_as_by_numpy(jit, dtype, size):
    def f(a, b, c):
        return (
            np.sqrt(a * a - a * (a + 0)),
            a * b + c,
            c - a * b,
            np.square(a) - b * c,
            a / b * c + a,
        )

    def in_a_loop(a, b, c):
        return pir.fori_loop(0, 3, lambda i, y: (y * b - c,), (a,))

    a, b, c = np.random.default_rng(0).uniform(1, 2, (3, size)).astype(dtype)
    assert_array_equal(jit(f)(a, b, c), f(a, b, c))
    assert_array_equal(jit(in_a_loop)(a, b, c)[0], ((a * b - c) * b - c) * b - c)


def test_small_tails_keep_their_digits(jit):
    tails = jit(lambda x: (pd_op.gelu(x), pd_op.softplus(10 * x), derivative(np.expm1)(10 * x)))
    assert_allclose(tails(-10.0), [-7.619853024160526e-23, np.exp(-100), np.exp(-100)], 1e-13)


def test_slopes_where_a_formula_would_give_nan(jit):
    def slopes(f, *point):
        return jit(pir.grad(lambda x, y: f(x, y), (0, 1)))(*point)

    assert slopes(np.logaddexp, -INF, -INF) == (0.5, 0.5)
    assert slopes(np.hypot, 0.0, 0.0) == (0, 0)
    assert_allclose(slopes(np.arctan2, 1e200, 1e200), (5e-201, -5e-201))
    assert_allclose(slopes(lambda x, y: np.arcsinh(x) + np.arccosh(y), 1e200, 1e200), 1e-200)


def test_elements_left_out_give_no_first_or_second_derivative(jit):
    ops = [op for op in OPS if op.partials is not None and op.differentiable]
    values = [NAN, INF, -INF, 0, 1, -1, -2, 1e300]
    points = np.array([(0.7, 0.4, 1.3), *itertools.product(values, repeat=3)]).T
    keep = np.arange(points.shape[1]) == 0

    def derivatives(points, op):
        def kept(x):
            operands = [x[k] for k in range(len(op.operand_names))]
            if op.__name__ in (
                "jv",
                "yv",
                "iv",
                "ive",
                "kv",
                "kve",
            ):  # by the order, they have none
                operands[0] = 1.5
            return pir.where(keep, op(*operands), 0)

        return derivative(kept)(points), derivative(lambda x: derivative(kept)(x) * x)(points)

    for op, results in zip(ops, jit(lambda x: [derivatives(x, each) for each in ops])(points)):
        assert_array_equal(np.array(results)[..., 1:], 0, op.name)


def test_the_backward_of_subtract_is_the_scales_that_are_needed():
    def backward(*wanted):
        program = pir.Program()
        with pir.Builder(program.block):
            operands = [pd_op.data(name, (3,), "float32") for name in "xy"]
            grads = pir.append_backward(pd_op.subtract(*operands), [operands[k] for k in wanted])
            for k in wanted:
                pd_op.fetch(grads[operands[k]], f"grad{k}")
        return [op.attrs["scale"] for op in program.walk() if op.name == "pd_op.scale"]

    assert (backward(0, 1), backward(0), backward(1)) == ([1, -1], [1], [-1])


def test_scale_by_one_or_minus_one_multiplies_nothing():
    x = np.array([0.0, -0.0, 2.0])
    program = pir.Program()
    with pir.Builder(program.block):
        pd_op.fetch(pd_op.scale(pd_op.scale(pd_op.data("x", (3,), x.dtype)), -1), "y")
    core = pir.compile(program)
    assert core.run({"x": x})["y"].tobytes() == (-x).tobytes()
    names = {op.name for op in core.kernel_program({"x": x}).walk()}
    assert "pd_op.negative" in names
    assert names.isdisjoint({"pd_op.multiply", "pd_op.add", "pd_op.assign"})


@pytest.mark.parametrize("bounds", [(None, 3), (2, None), (None, None), (-999, 999), (0.5, 2)])
def test_clip_with_missing_or_loose_bounds(jit, bounds):
    x = np.array([-128, 1, 127], np.int8)
    assert_array_equal(jit(lambda x: pd_op.clip(x, *bounds))(x), np.clip(x, *bounds), strict=True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pd_op.scale(np.arange(3), 0.5), "would not be int64"),
        (lambda: pd_op.scale(np.ones(3), np.ones(3)), "`scale` must be a Python number"),
        (lambda: pd_op.elu(np.ones(3), alpha="1"), "`alpha` must be a Python number"),
        (lambda: pd_op.softplus(np.ones(3), beta=0), "`beta` must be positive"),
        (lambda: pd_op.bitwise_left_shift(np.ones(3), 1), "not defined for float64"),
    ],
)
def test_mistakes(call, message):
    with pytest.raises(pir.Error, match=message):
        call()


def test_scipy_is_imported_only_for_the_array_kernel_of_erf():
    script = (
        "import sys, pir; from pir.dialects import pd_op; pd_op.sigmoid(1.0);"
        "pir.jit(lambda x: pd_op.erf(x))(1.0); assert 'scipy' not in sys.modules;"
        "pd_op.erf(1.0); assert 'scipy' in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)
