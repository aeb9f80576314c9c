"""The elementary functions of generated code, against references of higher precision."""

import platform
import re
from functools import cache

import llvmlite.binding as llvm
import mpmath as mp
import numpy as np
import pytest
import scipy.special
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects.pd_op.elementwise.base import Elementwise
from pir.interpreter.native.target import host
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.math import scalar_math, trigonometry
from pir.lowering.codegen.math.floats import nearest
from pir.lowering.codegen.math.powers import SHORT_EXPONENTS
from tests.support.codegen_options import avx2, compiling_for

MAX_ULPS = 4
UNARY = [
    *("exp", "exp2", "expm1", "sinh", "cosh", "tanh", "expit", "erf", "erfc"),
    *("log", "log2", "log10", "log1p", "asinh", "acosh", "atanh"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
]
BINARY = ["power", "atan2", "hypot"]
EXACT = {"exp2": lambda x: 2**x, "log2": lambda x: mp.log(x, 2), "expit": mp.sigmoid}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
each_dtype = pytest.mark.parametrize("dtype", [np.float32, np.float64])


class Apply(Elementwise):
    def scalar(self, m, *operands, function):
        return getattr(m, function)(*operands)


apply = Apply("test.apply")


def native(name, *operands):
    return pir.jit(lambda *xs: apply(*xs, function=name))(*operands)


def specials(dtype):
    info = np.finfo(dtype)
    sizes = [0, info.smallest_subnormal, info.smallest_normal, 0.5, 1, 2, 3, info.max, np.inf]
    return np.array([*sizes, *np.negative(sizes), np.nan], dtype)


def spread(dtype, rng):
    """Every magnitude, and closer looks at where functions are hard or leave the range."""
    count, info = 4000 if dtype == np.float32 else 100, np.finfo(dtype)
    edge = np.log(info.max)
    parts = [
        rng.integers(-(2**63), 2**63, count).view(dtype),
        *(rng.uniform(-width, width, count) for width in (0.4, 1, 6, 30, 1e5)),
        1 + rng.normal(size=count) * 2 ** rng.uniform(-info.nmant, 0, count),
        np.floor(2 ** rng.uniform(0, info.nmant, count)) * (np.pi / 2),
        edge * rng.uniform(0.99, 1.01, count),
        -edge * rng.uniform(0.99, 1.2, count),
    ]
    return np.concat(parts).astype(dtype)


@cache
def operands_of(name, dtype):
    rng = np.random.default_rng(0)
    x, special = spread(dtype, rng), specials(dtype)
    if name in UNARY:
        return [np.concat([special, x])]
    y = rng.permutation(x)
    if name == "power":  # results of every magnitude, and whole exponents for negative bases
        y = rng.uniform(-1.2, 1.1, x.size) * np.log(np.finfo(dtype).max) / np.log(abs(x))
        y = np.where(x < 0, np.round(y), y).astype(dtype)
    return [np.concat([grid.ravel(), v]) for grid, v in zip(np.meshgrid(special, special), (x, y))]


def check(found, name, *operands):
    """Within `MAX_ULPS`, with the library's NaN, infinities and signs."""
    library = getattr(np, name, None) or getattr(scipy.special, name)
    wide = library(*(np.asarray(x, np.float64) for x in operands))
    if name == "expit":  # SciPy's has no subnormal results
        wide = np.where(operands[0] < -700, np.exp(operands[0].astype(np.float64)), wide)
    rounded = wide.astype(found.dtype)
    is_finite, is_number = np.isfinite(rounded), ~np.isnan(rounded)
    assert_array_equal(found[~is_finite], rounded[~is_finite])
    assert_array_equal(np.signbit(found[is_number]), np.signbit(rounded[is_number]))

    errors = abs(found - wide)
    if found.dtype == np.float64:
        exact, rows = (
            EXACT.get(name) or getattr(mp, name),
            np.transpose(np.broadcast_arrays(*operands)),
        )
        is_usual = is_finite & (rounded != 0) & (np.isfinite(rows) & (rows != 0)).all(1)
        is_usual &= (name != "erfc") | (abs(rows[:, 0]) < 30)  # mpmath gives up far out
        with mp.workprec(160):
            for k in np.flatnonzero(is_usual):
                errors[k] = abs(float(found[k]) - exact(*map(mp.mpf, rows[k].tolist())))
    ulps = errors / np.spacing(np.minimum(abs(rounded), np.finfo(found.dtype).max * 0.75))
    assert ulps[is_finite].max() <= MAX_ULPS


@each_dtype
@pytest.mark.parametrize("name", UNARY + BINARY)
def test_accuracy(name, dtype):
    operands = operands_of(name, dtype)
    check(native(name, *operands), name, *operands)


@each_dtype
def test_erfc_where_its_roundings_add_up(dtype):
    x = np.array([7.3692746, 7.9928493, 0.004197246, 0.04582816], dtype)
    check(native("erfc", x), "erfc", x)


@each_dtype
def test_constant_exponents(dtype):
    (x,), exponents = operands_of("exp", dtype), [*sorted(SHORT_EXPONENTS), 5, -0.3]
    for y, found in zip(exponents, pir.jit(lambda x: [x**k for k in exponents])(x)):
        check(found, *(("sqrt", x) if y == 0.5 else ("power", x, dtype(y))))


@each_dtype
def test_results_that_are_floats_are_exact(dtype):
    bases, exponents = (x.ravel() for x in np.meshgrid(range(1, 200), range(23)))
    powers = np.array([int(x) ** int(y) for x, y in zip(bases, exponents)])
    fits = powers < 2 ** np.finfo(dtype).nmant
    found = native("power", bases.astype(dtype), exponents.astype(dtype))
    assert_array_equal(found[fits], powers[fits].astype(dtype))
    counts = np.arange(11 if dtype == np.float32 else 23, dtype=dtype)
    assert_array_equal(native("log10", 10**counts), counts)
    assert_array_equal(native("log2", 2**counts), counts)
    assert_array_equal(native("hypot", 5 * counts, 12 * counts), 13 * counts)


@each_dtype
def test_fmod_is_exact(dtype):
    x, y = operands_of("hypot", dtype)
    near_multiples = np.nextafter(y * np.arange(y.size, dtype=dtype), 0)
    x, y = np.concat([x, near_multiples]), np.tile(y, 2)
    assert_array_equal(native("fmod", x, y), np.fmod(x, y))


def everything(x, y):
    return [apply(x, function=f) for f in UNARY] + [apply(x, y, function=f) for f in BINARY]


@each_dtype
def test_every_width_gives_the_same_results(dtype):
    def at_widths(x):
        pieces = [x[:1], x[1:19], x[19:39], x[39:63]]  # a scalar, and tails of 2, 4 and 8 lanes
        parts = [
            apply(pir.log(piece), piece, function="power") + pir.sin(piece) for piece in pieces
        ]
        return pir.concat(parts), pir.exp(pir.log(x.astype(np.float64))).astype(np.float32)

    x = np.random.default_rng(0).uniform(1, 9, 63).astype(dtype)
    found, through_double_vectors = pir.jit(at_widths)(x)
    assert_array_equal(found, native("power", native("log", x), x) + native("sin", x))
    assert_array_equal(through_double_vectors, x.astype(np.float32))


@pytest.mark.skipif(
    platform.machine() != "x86_64" or host().vector_bytes < 64, reason="AVX-512 is not in use"
)
@each_dtype
def test_avx2_gives_the_same_results(dtype):
    operands = operands_of("power", dtype)
    with compiling_for(avx2()):
        narrow = pir.jit(everything)(*operands)
    for name, found, wanted in zip(UNARY + BINARY, narrow, pir.jit(everything)(*operands)):
        assert_array_equal(found, wanted, name)


@pytest.mark.parametrize("shape", [(), (64,)])
def test_sine_and_cosine_share_their_reduction(shape, monkeypatch):
    rounded = []
    monkeypatch.setattr(trigonometry, "nearest", lambda *xs: rounded.append(xs) or nearest(*xs))
    found = pir.jit(lambda x: pir.sin(x) ** 2 + pir.cos(x) ** 2)(np.full(shape, 2.0))
    assert_allclose(found, 1, 1e-15)
    assert len(rounded) == 1


def test_everything_compiles_for_arm():
    fn = Function(16, 32)
    for dtype, width in (("float32", 4), ("float64", 2), ("float64", 1)):
        x = Vector.constant(fn, 0, np.dtype(dtype)).widened(width)
        loaded = x.like(f"load {x.type}, ptr %arrays")
        for name in UNARY + BINARY:
            result = getattr(scalar_math, name)(*[loaded] * (1 + (name in BINARY)))
            fn.do(f"store volatile {result}, ptr %state")
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine()
    called = set(
        re.findall(r"\bbl\s+(\w+)$", arm.emit_assembly(llvm.parse_assembly(fn.text())), re.M)
    )
    assert called == {"sin", "cos", "tan", "sinf", "cosf", "tanf"}  # for huge angles


def test_an_unknown_function_is_named():
    with pytest.raises(pir.Error, match=r"m\.sinc, which native code does not have"):
        native("sinc", np.ones(3))


def test_a_formula_may_mix_numbers_and_lanes(jit):
    class Mixed(Elementwise):
        def scalar(self, m, x):
            whole = m.round(x).astype(np.int32)
            return m.arctan2(1, x) * m.sqrt(m.pi) + m.exp(whole) - m.power(2, m.clip(x, None, 1))

    mixed, x = Mixed(f"test.mixed_{jit.keywords['native']}"), np.linspace(-3, 3, 20)
    assert_allclose(jit(lambda x: mixed(x))(x), mixed.scalar(np, x), 1e-13)
