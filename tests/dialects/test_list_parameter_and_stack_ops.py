"""The ops that only move values: lists, parameters and the size of a stack."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir
from pir.dialects import builtin, cf, pd_op

pytestmark = pytest.mark.also_on_cuda


def test_a_list_is_split_again_and_passes_gradients(run):
    program = pir.Program()
    with pir.Builder(program.block):
        x, y = pd_op.data("x", [2]), pd_op.data("y", [2])
        first, second = builtin.split(builtin.combine([x, y]))
        pd_op.fetch(pir.append_backward(first * second * second)[y], "slope")
    feed = {"x": np.float32([1, 2]), "y": np.float32([3, 4])}
    assert_array_equal(run(program, feed)["slope"], [6, 16])


def test_a_parameter_that_is_set_is_read_by_the_next_run():
    program = pir.Program()
    with pir.Builder(program.block):
        w = builtin.parameter("w", np.array([1.0, 2.0]))
        builtin.set_parameter(w * 2, "w")
        pd_op.fetch(w, "seen")
    for native in (False, True):
        core = pir.compile(program, native=native)
        assert_array_equal([core.run()["seen"] for _ in range(3)], [[1, 2], [2, 4], [4, 8]])


def test_a_stack_counts_its_tuples(run):
    program = pir.Program()
    with pir.Builder(program.block):
        stack, inlet, outlet = cf.stack_create()
        for value in range(3):
            cf.tuple_push(inlet, [pd_op.full([], value)])
        cf.tuple_pop(outlet)
        pd_op.fetch(cf.stack_size(stack), "size")
    assert run(program)["size"] == 2
