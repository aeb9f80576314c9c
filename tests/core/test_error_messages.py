"""Mistakes are reported where they are made, and leave the program as it was."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir
from pir.core.definition import OpDef
from pir.dialects import builtin, cf, pd_op


def test_a_bad_op_names_the_line_and_leaves_nothing_behind():
    program = pir.Program()
    with pir.Builder(program.block):
        x, y = pd_op.data("x", [2], "int32"), pd_op.data("y", [3])
        before = str(program)
        with pytest.raises(
            pir.Error, match=r"test_error_messages.py:\d+: pd_op.add: shapes \[2\] and \[3\]"
        ):
            x + y
    assert str(program) == before


def test_values_stay_in_their_region_and_their_program():
    with pir.Builder(pir.Program().block):
        x = pd_op.data("x", [])
        branch = pd_op.if_(x > 0)
        with pir.Builder(branch.then_block):
            inner = x + 1
        with pytest.raises(pir.Error, match="loop body or branch"):
            inner + 1
    with pir.Builder(pir.Program().block), pytest.raises(pir.Error, match="another program"):
        x + 1
    with pytest.raises(pir.Error, match="no builder"):
        x + 1


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda x: pir.while_loop(x > 0, lambda x: (x,), (x,)), "test must be a function"),
        (lambda x: pir.while_loop(lambda s: s[0] > 0, lambda s: s, (x, x)), r"takes \(s\), but"),
        (lambda x: pir.fori_loop(0, 3, lambda i, s: s, (x, x)), "lambda i, x, y"),
        (lambda x: pir.scan(lambda y: y, x, np.ones(2)), "lambda carry, x"),
        (lambda x: pir.cond(x > 0, lambda y: y, lambda y: y), "called with 0 arguments"),
        (lambda x: f"{x:.3f}", "format it inside the call of print"),
        (lambda x: x.sum(axes=0), r"unexpected keyword argument 'axes'.*\n.*it takes \(x, axis"),
        (lambda x: pir.sum(x, axes=0), r"unexpected keyword argument 'axes'.*\n.*it takes \(x, "),
    ],
)
def test_python_mistakes_are_explained(f, message):
    with pytest.raises(pir.Error, match=message):
        pir.trace(f, np.array(1.0))


def test_a_value_inside_a_loop_has_no_entry_among_the_gradients():
    with pir.Builder(pir.Program().block):
        x = pd_op.data("x", [])
        loop = pd_op.while_(x < 2, [x])
        with pir.Builder(loop.body):
            inside = [loop.args[0] * 2]
            pir.dialects.cf.yield_([inside[0] < 2, *inside])
        grads = pir.append_backward(loop.results[0])
    with pytest.raises(KeyError, match="inside a loop or branch"):
        grads[inside[0]]


def doubling():
    program = pir.Program()
    with pir.Builder(program.block):
        pd_op.fetch(pd_op.data("x", [-1, 2], "float32") * 2, "y")
    return program


@pytest.mark.parametrize(
    ("feed", "message"),
    [
        ({}, "feed 'x' is missing"),
        ({"x": [[1, 2]], "z": 1}, "feed 'z' is unknown"),
        ({"x": np.ones((1, 3), "float32")}, r"shape \[1, 3\] does not fit"),
        ({"x": np.ones((1, 2))}, "float64 to float32 would lose"),
        ({"x": np.full((1, 2), 2**24 + 1)}, "int64 to float32 would lose"),
    ],
)
def test_bad_feeds(run, feed, message):
    with pytest.raises(pir.Error, match=message):
        run(doubling(), feed)


def test_feeds_may_have_any_layout(run):
    x = np.arange(12, dtype=">f4").reshape(2, 6).T[::-2]
    assert_array_equal(run(doubling(), {"x": x})["y"], 2 * x)


def test_a_pop_from_an_empty_stack(run):
    program = pir.Program()
    with pir.Builder(program.block):
        _, inlet, outlet = cf.stack_create()
        cf.tuple_push(inlet, [pd_op.full([1], 1)])
        cf.tuple_pop(outlet)
        pd_op.fetch(cf.tuple_pop(outlet)[0], "x")
    with pytest.raises(pir.Error, match=r"cf\.tuple_pop: the stack is empty"):
        run(program)


def test_kernels_are_chosen_by_op_place_and_dtype():
    class Halve(OpDef):
        def infer(self, x):
            return x

    halve = Halve("test.halve")
    pir.register_kernel(halve, dtypes=["float32"])(lambda xp, x: x / 2)
    single, double = (pir.trace(halve, np.ones(2, dtype)) for dtype in ("float32", "float64"))
    assert 'kernel = "test.halve:cpu:f32"' in str(pir.pd_op_to_kernel(single))
    assert_array_equal(pir.compile(single).run({"x": np.float32([2, 4])})["out"], [1, 2])
    with pytest.raises(pir.Error, match="no kernel for cpu with float64"):
        pir.pd_op_to_kernel(double)


def test_a_scope_keeps_parameters_without_any_fetch():
    program = pir.Program()
    with pir.Builder(program.block):
        builtin.set_parameter(builtin.parameter("w", np.ones(2)) * 2, "w")
    scope = pir.Scope()
    for core in (
        pir.InterpreterCore(pir.pd_op_to_kernel(program), scope),
        pir.compile(program, scope=scope),
    ):
        assert core.run() == {}
    assert_array_equal(scope["w"], [4, 4])


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: pir.while_loop(lambda y: y < 3, lambda y: y + 1, (x,)), r"write \(x,\)"),
        (lambda x: pir.cond(x > 0, lambda: x, lambda: pir.stack([x, x])), "another type"),
        (lambda x: pir.cond(x > 0, lambda: x, lambda: (x, x)), "not nested as"),
        (pir.grad(lambda x: x * 1.0), "only floats have derivatives"),
        (lambda x: pir.grad(lambda y: pir.stack([y, y]))(x * 1.0), "must return one float"),
    ],
)
def test_mistakes_in_traced_functions(function, message):
    with pytest.raises(pir.Error, match=message):
        pir.jit(function)(np.array(1))


@pytest.mark.parametrize("index", [3, -4, 2**62])
def test_an_index_out_of_range(jit, index):
    for function in (
        lambda x, i: x[i],
        lambda x, i: x.at[i].set(0),
        lambda x, i: x[pir.stack([0, i])],
    ):
        with pytest.raises(
            IndexError, match=rf"test_error_messages\.py.*index {index} is out of bounds"
        ):
            jit(function)(np.ones(3), index)
