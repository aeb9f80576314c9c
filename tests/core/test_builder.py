"""Programs built op by op, differentiated, lowered and run."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import builtin, cf, pd_op

pytestmark = pytest.mark.also_on_cuda


def names(program):
    return [op.name for op in program.walk()]


def grad_ops(program):
    return [name.removeprefix("pd_op.") for name in names(program) if name.endswith("_grad")]


def test_counting_loop(run):
    program = pir.Program()
    with pir.Builder(program.block) as builder:
        i, ten = pd_op.full([1], 1, "int32"), pd_op.full([1], 10, "int32")
        loop = pd_op.while_(pd_op.less_than(i, ten), [i, ten])
        builder.set_insertion_point_to_start(loop.body)
        i_arg, ten_arg = loop.args
        next_i = pd_op.add(i_arg, pd_op.full([1], 1, "int32"))
        cf.yield_([pd_op.less_than(next_i, ten_arg), next_i, ten_arg])
        builder.set_insertion_point_after(loop)
        pd_op.fetch(loop.results[0], "i")
    assert loop.results[0].type == i.type
    assert_array_equal(run(program)["i"], np.array([10], "int32"), strict=True)


def test_loop_with_a_backward_loop_built_by_hand(run):
    program = pir.Program()
    with pir.Builder(program.block):
        i, one = pd_op.full([1], 0, "int32"), pd_op.full([1], 1, "int32")
        ten = pd_op.full([10], 10, "int32")  # the condition has ten elements, which agree
        x, y = pd_op.full([2, 2], 1.0), pd_op.full([2, 2], 2.0)
        stack, inlet, outlet = cf.stack_create()
        forward = pd_op.while_(pd_op.less_than(i, ten), [i, x])
        with pir.Builder(forward.body):
            i_arg, x_arg = forward.args
            next_i, next_x = pd_op.add(i_arg, one), pd_op.add(x_arg, y)
            cf.tuple_push(inlet, [x_arg])
            cf.yield_([pd_op.less_than(next_i, ten), next_i, next_x])

        seeds = [pd_op.full([2, 2], 1.0), pd_op.full([2, 2], 0.0)]
        backward = pd_op.while_(cf.has_elements(stack), seeds)
        with pir.Builder(backward.body):
            out_grad, y_total = backward.args
            (saved_x,) = cf.tuple_pop(outlet)
            x_grad, y_grad = pd_op.add_grad(saved_x, y, out_grad)
            y_total = pd_op.add_n(builtin.combine([y_grad, y_total]))
            cf.yield_([cf.has_elements(stack), x_grad, y_total])

        pd_op.fetch(forward.results[1], "x")
        pd_op.fetch(backward.results[0], "x_grad")
        pd_op.fetch(backward.results[1], "y_grad")

    out = run(program)
    for name, value in {"x": 21, "x_grad": 1, "y_grad": 10}.items():
        assert_array_equal(out[name], np.full((2, 2), value, "float32"), strict=True)


def test_a_condition_whose_elements_disagree_is_an_error(run):
    program = pir.Program()
    with pir.Builder(program.block):
        i, limit = pd_op.full([1], 0, "int64"), pd_op.data("limit", [2], "int64")
        loop = pd_op.while_(pd_op.less_than(i, limit), [i])
        with pir.Builder(loop.body):
            next_i = loop.args[0] + 1
            cf.yield_([pd_op.less_than(next_i, limit), next_i])
        pd_op.fetch(loop.results[0], "i")
    assert_array_equal(run(program, {"limit": np.array([3, 3])})["i"], [3])
    with pytest.raises(pir.Error, match="while"):
        run(program, {"limit": np.array([3, 5])})


def dense_layer():
    x, w = pd_op.data("x", [-1, 3], "float64"), pd_op.data("w", [3, 3], "float64")
    b = pd_op.data("b", [3], "float64")
    return x, w, b, pd_op.sigmoid(pd_op.add(pd_op.matmul(x, w), b))


def test_backward_appends_grad_ops_in_reverse_order(run):
    program = pir.Program()
    with pir.Builder(program.block):
        x, w, b, out = dense_layer()
        grads = pir.append_backward(out, no_grad=[x])
        pd_op.fetch(grads[w], "w")
        pd_op.fetch(grads[b], "b")
    assert x not in grads
    assert grad_ops(program) == ["sigmoid_grad", "add_grad", "matmul_grad"]
    for batch in (1, 5):
        out = run(program, {"x": np.ones((batch, 3)), "w": np.zeros((3, 3)), "b": np.zeros(3)})
        assert_allclose(out["w"], np.full((3, 3), batch / 4), strict=True)
        assert_allclose(out["b"], np.full(3, batch / 4), strict=True)


def test_nothing_is_differentiated_when_nothing_needs_it():
    program = pir.Program()
    with pir.Builder(program.block):
        x, w, b, out = dense_layer()
        pir.append_backward(out, no_grad=[x, w, b])
    assert grad_ops(program) == []


def test_no_grad_on_an_intermediate_cuts_off_all_before_it():
    program = pir.Program()
    with pir.Builder(program.block):
        x, w, b, hidden = dense_layer()
        grads = pir.append_backward(pd_op.matmul(hidden, w), no_grad=[hidden])
    assert grad_ops(program) == ["matmul_grad"]
    assert (w in grads, x in grads, b in grads) == (True, False, False)


def test_a_shared_weight_is_summed_once():
    program = pir.Program()
    with pir.Builder(program.block):
        x, w = pd_op.data("x", [3, 3], "float32"), pd_op.data("w", [3, 3], "float32")
        pir.append_backward(pd_op.matmul(pd_op.matmul(pd_op.matmul(x, w), w), w))
    assert names(program).count("pd_op.add_n") == 1


@pytest.mark.parametrize(
    ("perm", "channels", "fetch_sum", "fused"),
    [
        ([0, 3, 1, 2], 8, False, 1),
        ([0, 3, 1, 2], 6, False, 0),
        ([0, 2, 1, 3], 8, False, 0),
        ([0, 3, 1, 2], 8, True, 0),
    ],
)
def test_add_reshape_transpose_fusion(run, perm, channels, fetch_sum, fused):
    program = pir.Program()
    with pir.Builder(program.block):
        x, y = (pd_op.data(name, [-1, 6, channels], "float32") for name in "xy")
        total = pd_op.add(x, y)
        pd_op.fetch(pd_op.transpose(pd_op.reshape(total, [-1, 2, 3, channels]), perm), "out")
        if fetch_sum:
            pd_op.fetch(total, "total")
    pir.PassManager("elementwiseadd_transpose").run(program)
    assert names(program).count("pd_op.fuse_eleadd_transpose") == fused
    a, b = np.random.default_rng(0).random((2, 4, 6, channels), "float32")
    expected = (a + b).reshape(4, 2, 3, channels).transpose(perm)
    assert_array_equal(run(program, {"x": a, "y": b})["out"], expected, strict=True)


def test_a_value_is_its_own_copy():
    with pir.Builder(pir.Program().block):
        x = pd_op.data("x", [])
    assert copy.copy(x) is copy.deepcopy({"weights": [x]})["weights"][0] is x
