"""The op table, random programs and Paddle's models on a CUDA place.

Tests elsewhere that are marked `also_on_cuda` run on one too.
"""

from functools import partial
from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from tests.fuzzing.oracle import Reference, outcome
from tests.fuzzing.program_generator import Author
from tests.fuzzing.recipes import draw
from tests.support import library_calls, on_cuda, paddle_cases
from tests.support.control_flow_programs import PROGRAMS
from tests.support.op_table import check_values_and_derivatives

X, W = np.array([0.7, 0.3, 0.9]), np.array([0.8, 1.1, 0.4])


@pytest.fixture(params=["cupy", pytest.param("generated", marks=pytest.mark.thorough)])
def place(request, cupy):
    return pir.CUDAPlace(0, generate=request.param == "generated")


def test_op_table(samples, place):
    way = SimpleNamespace(core=partial(on_cuda.compiled, place=place), dynamic=False, native=False)
    check_values_and_derivatives(samples, way)


@pytest.mark.parametrize("call", library_calls.CALLS, ids=lambda call: call[:40])
def test_library(call, place):
    f = library_calls.function_of(call)
    library_calls.check(on_cuda.jit(f, place)(library_calls.X), f(library_calls.X))


@pytest.mark.thorough
def test_op_table_with_dynamic_shapes(samples, cupy):
    core = partial(on_cuda.plainly, place=pir.CUDAPlace(0))
    way = SimpleNamespace(core=core, dynamic=True, native=False)
    check_values_and_derivatives(samples, way)


@pytest.mark.parametrize("f", PROGRAMS)
def test_gradients_through_control_flow(f, place):
    slopes = pir.grad(lambda x, w: pir.sum(f(x, w) ** 2), (0, 1))
    expected = pir.jit(slopes, native=False)(X, W)
    assert_allclose(on_cuda.jit(slopes, place)(X, W), expected, 1e-10, 1e-12)


@pytest.mark.parametrize("seed", range(20))
def test_random_programs(seed, place):
    author = Author(draw(seed)._replace(shape=(4, 5)))
    source, feed = author.program, author.arrays
    planned = pir.pd_op_to_kernel(source, place)
    pir.PassManager("inplace,memory_optimize").run(planned)
    reference = Reference(source, feed)
    for core in (on_cuda.compiled(source, place), on_cuda.Core(pir.InterpreterCore(planned))):
        reference.check(outcome(core, feed))


@pytest.mark.parametrize("name", paddle_cases.NAMES + paddle_cases.CORPUS, ids=str)
def test_paddles_models(models, name, place):
    core = on_cuda.compiled(pir.load(models / name / "model.json"), place)
    paddle_cases.check(core, models / name)
