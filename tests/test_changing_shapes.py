"""Shapes that keep changing cost neither a compile for each call nor memory without bound."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.dialects import pd_op
from pir.interpreter import native_kernel, versions


@pytest.fixture(params=["jit", "core"])
def doubled_sum(request):
    if request.param == "jit":
        return pir.jit(lambda x: (x * 2).sum())
    program = pir.Program()
    with pir.Builder(program.block):
        pd_op.fetch((pd_op.data("x", [-1], "float64") * 2).sum(), "y")
    core = pir.compile(program)
    return lambda x: core.run({"x": x})["y"]


@pytest.fixture
def compiles(monkeypatch, doubled_sum):
    """How many kernels calls with these sizes compile, on a clock at which arrays always pay."""
    made, link, clock = [], native_kernel.link, itertools.count(1)
    monkeypatch.setattr(native_kernel, "link", lambda *args: made.append(0) or link(*args))
    monkeypatch.setattr(versions, "perf_counter", lambda: -1 / next(clock))
    monkeypatch.setattr(versions, "_MOST_VERSIONS", 10)

    def compiles(sizes):
        made.clear()
        for size in sizes:
            assert_allclose(doubled_sum(np.ones(size)), 2 * size)
        return len(made)

    return compiles


def test_only_shapes_that_come_back_are_compiled(compiles):
    assert compiles(range(1, 31)) == 8
    assert compiles([20, 20, 20, 3]) == 1


def test_more_shapes_than_are_kept_do_not_evict_one_another_in_turn(compiles):
    assert compiles([*range(41, 55)] * 6) == 10
    assert compiles([54] * 20) == 1


def test_a_version_is_never_missing_while_another_thread_looks_it_up():
    cache, seen = versions.Versions(), []

    class Signature:
        def __hash__(self):  # any Python code lets another thread in
            seen.append(cache.kept)
            return 0

    cache.keep(signature := Signature(), "compiled")
    seen.clear()
    assert cache.run(signature, None, lambda version, is_kept: version) == "compiled"
    assert seen
    assert all(kept == ["compiled"] for kept in seen)
