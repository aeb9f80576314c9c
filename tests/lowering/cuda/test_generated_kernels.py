"""Generated CUDA kernels. The stand-in has ptxas assemble each, and runs its grid on the CPU."""

import dataclasses
from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_array_max_ulp

import pir
from pir.core.ir.registry import DEFINITIONS
from pir.core.ir.traits import Trait
from pir.dialects import pd_kernel, pd_op
from pir.interpreter.cuda.generated_kernel import to_ptx
from pir.lowering.cuda.kernel_codegen import generate
from pir.lowering.pipeline import lower
from tests.support import on_cuda
from tests.support.control_flow_programs import data_dependent_iterations
from tests.support.on_cuda import counted, slope
from tests.support.op_table import ROWS, check_values_and_derivatives, samples_of
from tests.support.program_building import build

GPU = pir.CUDAPlace(0, generate=True)
jit = partial(on_cuda.jit, place=GPU)
X, W = np.array([0.7, 0.3, 0.9]), np.array([0.8, 1.1, 0.4])
RNG = np.random.default_rng(0)


def is_generated(row):
    op = DEFINITIONS.get(f"pd_op.{row.op}")
    return op and op.native and (op.has(Trait.FUSABLE) or hasattr(op, "combine"))


@pytest.mark.parametrize(
    "number", [pytest.param(k, id=r.op) for k, r in enumerate(ROWS) if is_generated(r)]
)
def test_the_largest_case_of_each_row_in_each_dtype(cupy, number):
    """`test_conformance.py` has all cases, and their derivatives, among its thorough tests."""
    last = f"case {len(ROWS[number].cases) - 1} "
    samples = [x for x in samples_of(number) if x.name.startswith(last)]
    way = SimpleNamespace(core=partial(on_cuda.compiled, place=GPU), dynamic=False, native=False)
    forward = [dataclasses.replace(x, differentiated=False) for x in samples]
    check_values_and_derivatives(forward, way)


def kernels_of(program, place=GPU, native=True):
    lowered = lower(program, {}, place, native)
    pir.parse(str(lowered)).verify()
    return [op for op in lowered.walk() if op.definition is pd_kernel.jit_kernel]


def test_kernels_are_generated_only_on_request():
    program = build(pir.exp, [9])
    assert [op.attrs for op in kernels_of(program)] == [{"place": "cuda0"}]
    assert not kernels_of(program, pir.CUDAPlace(0)) + kernels_of(program, native=False)


@pytest.mark.parametrize(
    ("f", "launches"),
    [
        (lambda x, w: pir.tanh(x * w + 1).T[::-2] - pir.roll(x, 3, 1).T[::2], 1),
        (lambda x, w: pir.stack([x, x])[0, 0] @ pir.exp(x.T + 1), 3),
        (slope(lambda x, w: pd_op.gelu(x * w)), 1),
        (lambda x, w: (x * w).sum(0) + x.max(0), 2),
        (lambda x, w: pir.exp(x).sum(), 2),
    ],
)
def test_what_is_fused(machine, f, launches):
    x, w = RNG.normal(size=(20, 50)), RNG.normal(size=50)
    assert +counted(machine, f, x, w, place=GPU) == {"launches": launches}


@pytest.mark.parametrize(
    ("shape", "axis"),
    [
        ((40_000,), None),
        ((3, 1025), 1),
        ((1025, 3), 0),
        ((33, 2, 35), (0, 2)),
        ((5, 1, 70, 3), (1, 2)),
        ((300, 32), 1),
        ((0, 40), 0),
    ],
)
def test_reductions_over_any_axes(cupy, shape, axis):
    def f(x):
        y = pir.flip(x) * 3
        return y, y.sum(axis), (y - y.sum(axis, keepdims=True)).max(-1), pir.any(x > 998, axis=axis)

    x = RNG.integers(-999, 1000, shape)
    for found, expected in zip(jit(f)(x), f(x), strict=True):
        assert_array_equal(found, expected, strict=True)


def test_long_sums_are_accurate(cupy):
    for x in (np.full(2**20, 0.1, "float32"), np.full(5000, 0.1, "float16")):
        assert_allclose(jit(pir.sum)(x), x.sum(dtype="float64"), 2 * np.finfo(x.dtype).eps)


def test_inputs_may_have_any_strides(cupy):
    x = RNG.normal(size=(6, 7))
    for view in (lambda x, xp: x.T, lambda x, xp: xp.broadcast_to(x[::-1, :1], (6, 7))):
        assert_array_equal(jit(lambda x: x * 2)(view(cupy.asarray(x), cupy)), view(x, np) * 2)


def floats_of_every_size(dtype):
    limits = np.finfo(dtype)
    exponents = np.arange(limits.minexp - limits.nmant, limits.maxexp).repeat(8)
    sizes = np.ldexp(RNG.uniform(1, 1.99, exponents.size), exponents).astype(dtype)
    return np.concatenate([sizes, -sizes, np.array([0, np.inf, -np.inf, np.nan], dtype)])


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_what_the_c_library_does_on_the_cpu(cupy, dtype):
    x = floats_of_every_size(dtype)
    if dtype == "float64":  # the float that is nearest a multiple of pi / 2
        x = np.append(x, np.ldexp(6381956970095103.0, 797))
    y = RNG.permutation(x)
    *circular, rest = jit(lambda x, y: (pir.sin(x), pir.cos(x), pir.tan(x), pd_op.fmod(x, y)))(x, y)
    with np.errstate(invalid="ignore"):
        assert_array_equal(rest, np.fmod(x, y))
    finite = np.isfinite(x)
    for found, f in zip(circular, (np.sin, np.cos, np.tan)):
        assert np.isnan(found[~finite]).all()
        assert_array_max_ulp(found[finite], f(x[finite].astype(np.longdouble)).astype(dtype), 4)


@pytest.mark.parametrize("f", [data_dependent_iterations, slope(data_dependent_iterations)])
def test_fusion_adds_no_synchronisation_to_a_loop(machine, f):
    fused, plain = (counted(machine, f, X, W, place=place) for place in (GPU, pir.CUDAPlace(0)))
    assert fused["syncs"] == plain["syncs"] > 1 and fused["launches"] < plain["launches"]


def test_a_group_does_not_keep_a_row_from_being_updated_in_place():
    def step(i, table, total):
        first = pir.sin(table[0])
        return table.at[i].set(total), total + first

    program = build(lambda x, w: pir.fori_loop(0, 5, step, (x * 2, w)), [5, 3], [3])
    text = str(lower(program, {}, GPU, native=True))
    assert "inplace" in text and "pd_op.assign:" not in text


def test_sizes_past_32_bits_are_indexed_in_64():
    from tests.support.cupy_stand_in.modules import assemble

    (kernel,) = kernels_of(build(lambda x: (x.T * x).sum(0), [70_000, 70_000]))
    code = generate(kernel.blocks[0])
    assemble(to_ptx(code.llvm))
    assert [launch.threads for launch in code.launches] == [70_000 * n for n in (2188, 69, 3, 1)]
    (kernel,) = kernels_of(build(lambda x: x.T * x, [70_000, 70_000]))
    assert "urem i64" in generate(kernel.blocks[0]).llvm


def test_a_product_that_must_round_is_not_fused_with_a_sum():
    (kernel,) = kernels_of(build(pd_op.lerp, [9], [9], [9]))
    ptx = to_ptx(generate(kernel.blocks[0]).llvm)
    assert "add.rn.f64" in ptx and "fma" not in ptx  # ptxas fuses no add that names its rounding


def test_generated_kernels_can_be_explained_and_profiled(cupy):
    f = pir.jit(lambda x: pir.fori_loop(0, 3, lambda i, y: (pir.exp(-y),), (x,))[0], place=GPU)
    assert ".visible .entry" in pir.explain(f, W).regions[0].assembly
    profile = pir.profile(f, W)
    assert_array_equal(profile.results.get(), f(W).get())
    assert [row.calls for row in profile.ops if row.name == "pd_op.exp"] == [3]
