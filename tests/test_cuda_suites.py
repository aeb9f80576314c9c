"""The op table, the control-flow tests and Paddle's models, on a CUDA place."""

import importlib
import inspect
from functools import partial
from types import SimpleNamespace

import on_cuda
import pytest
import test_ops
import test_paddle
from fuzzing.author import Author
from fuzzing.judge import Reference, outcome
from fuzzing.recipes import draw
from numpy.testing import assert_allclose
from programs import PROGRAMS
from test_backward import program  # noqa: F401
from test_derivatives import W, X
from test_ops import samples  # noqa: F401
from test_paddle import models  # noqa: F401

import pir

SUITES = """backward builder derivatives elementwise known_faults op_corners plumbing_ops
random_subscripts vmap"""

# Their tests that run a program through a fixture are collected here too, with the fixtures below.
globals().update(
    (name, test)
    for suite in SUITES.split()
    for name, test in vars(importlib.import_module(f"test_{suite}")).items()
    if name.startswith("test_") and {"jit", "run"} & set(inspect.signature(test).parameters)
    if name != "test_matrices_that_do_not_suit_are_errors"  # it expects to be the caller
)


@pytest.fixture(params=["cupy", pytest.param("generated", marks=pytest.mark.thorough)])
def place(request, cupy):
    return pir.CUDAPlace(0, generate=request.param == "generated")


@pytest.fixture
def jit(place):
    return partial(on_cuda.jit, place=place)


@pytest.fixture(params=[on_cuda.plainly, on_cuda.compiled])
def run(request, place):
    return lambda source, feed=None: request.param(source, place).run(feed)


def test_op_table(samples, place):  # noqa: F811
    way = SimpleNamespace(core=partial(on_cuda.compiled, place=place), dynamic=False, native=False)
    test_ops.test_values_and_derivatives(samples, way)


@pytest.mark.thorough
def test_op_table_with_dynamic_shapes(samples, cupy):  # noqa: F811
    core = partial(on_cuda.plainly, place=pir.CUDAPlace(0))
    way = SimpleNamespace(core=core, dynamic=True, native=False)
    test_ops.test_values_and_derivatives(samples, way)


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


@pytest.mark.parametrize("name", test_paddle.NAMES + test_paddle.CORPUS, ids=str)
def test_paddles_models(models, name, place):  # noqa: F811
    core = on_cuda.compiled(pir.load(models / name / "model.json"), place)
    test_paddle.check(core, models / name)
