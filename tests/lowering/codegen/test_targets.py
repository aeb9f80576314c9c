"""Generated code is right with narrower vectors, and compiles for Arm."""

import platform
from unittest.mock import patch

import llvmlite.binding as llvm
import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.interpreter.native import runtime, target, thread_pool
from pir.lowering.codegen.region import generate
from pir.lowering.kernels.selection import array_kernel
from pir.lowering.pipeline import lower
from tests.support.codegen_options import compiling_for, in_fragments_of


def loss(w, xs, points):
    def step(i, h, points):
        h = pir.tanh(xs[i] @ w + h @ w.T) - pir.max(h, axis=0) / 9
        apart = pir.roll(points, 1, 0) - points
        return h, points + pir.sin(apart) / pir.sqrt(1 + (apart * apart).sum(1, keepdims=True))

    h, points = pir.fori_loop(0, 5, step, (xs[0], points))
    return pir.logsumexp(h.T.reshape(-1) * pir.erf(h.reshape(-1))) + (points[::2] ** 2).mean()


def arguments(dtype):
    random = np.random.default_rng(0)
    shapes = (37, 37), (5, 3, 37), (4001, 3)
    return [(random.standard_normal(shape) / 4).astype(dtype) for shape in shapes]


@pytest.mark.skipif(platform.machine() != "x86_64", reason="runs x86-64 code")
@pytest.mark.parametrize(
    ("cpu", "features", "dtype"),
    [
        ("haswell", "+sse2,+avx,+avx2,+fma,+f16c", "float32"),
        ("haswell", "+sse2,+avx,+avx2,+fma,+f16c", "float64"),
        ("x86-64", "+sse2", "float32"),
    ],
)
def test_results_with_fewer_features(cpu, features, dtype):
    narrow = target.Target(cpu, features)
    args, slopes = arguments(dtype), pir.grad(loss, (0, 1, 2))
    program = pir.trace(slopes, *args)
    with compiling_for(narrow), patch.object(narrow, "load", wraps=narrow.load) as load:
        found = pir.compile(program).run(dict(zip(program.feeds, args)))
    assert load.called and narrow.vector_bytes < 64
    for x, expected in zip(found.values(), pir.jit(slopes, native=False)(*args), strict=True):
        assert_allclose(x, expected, atol=300 * np.finfo(dtype).eps * abs(expected).max(), rtol=0)


def test_kernels_and_the_runtime_compile_for_arm():
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    arm = llvm.Target.from_triple("aarch64-unknown-linux-gnu").create_target_machine("neoverse-n1")
    kernels = lower(pir.trace(pir.grad(loss), *arguments("float32")), {}, pir.CPUPlace(), True)
    (body,) = next(op for op in kernels.walk() if op.name == "pd_kernel.jit_kernel").blocks
    assembly = arm.emit_assembly(
        llvm.parse_assembly(generate(body, 16, 32, array_kernel, True).llvm)
    )
    assert "fmla\tv" in assembly
    with in_fragments_of(60):
        cut_up = generate(body, 16, 32, array_kernel, True).llvm
    assert "callbr" in cut_up
    for text in (
        cut_up,
        runtime._SOURCE,
        thread_pool.SOURCE.replace(thread_pool._PAUSE, "fence seq_cst"),
    ):
        assert arm.emit_object(llvm.parse_assembly(text)).startswith(b"\x7fELF")
