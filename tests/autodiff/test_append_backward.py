"""`append_backward` leaves a program that a person can read."""

import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.definition import OpDef
from pir.dialects import builtin, cf, pd_op

pytestmark = pytest.mark.also_on_cuda


@pytest.fixture
def program():
    with pir.Builder((program := pir.Program()).block):
        yield program


def backward(program, loss, **options):
    """The gradients, and the ops that were appended for them."""
    count = len(list(program.walk()))
    return pir.append_backward(loss, **options), list(program.walk())[count:]


def names(ops):
    return [op.name.removeprefix("pd_op.") for op in ops]


def test_one_seed_then_grad_ops_with_only_the_values_they_need(program):
    x = pd_op.data("x", [2, 3])
    logs = pd_op.log(x)
    exps = pd_op.exp(logs)
    grads, ops = backward(program, pd_op.sum(pd_op.transpose(exps), 0))
    assert names(ops) == ["full", "sum_grad", "transpose_grad", "exp_grad", "log_grad"]
    assert ops[1].attrs == {"axis": (0,), "keepdims": False, "wrt": (0,)}
    assert [len(op.operands) for op in ops[1:]] == [2, 1, 2, 2]
    assert (ops[3].operands[0], ops[4].operands[0]) == (exps.ssa, x.ssa)
    assert [grads[value].op for value in (exps, logs, x)] == ops[2:]


def test_an_input_in_no_grad_gets_no_result_and_no_computation(program):
    x, w = pd_op.data("x", [2, 3]), pd_op.data("w", [3, 4])
    grads, (_, grad_op) = backward(program, x @ w, no_grad=[x])
    assert [result.type for result in grad_op.results] == [w.type]
    pd_op.fetch(grads[w], "w")
    assert str(pir.pd_op_to_kernel(program)).count("pd_op.matmul") == 2


def test_a_loss_in_no_grad_appends_nothing(program):
    loss = pd_op.exp(pd_op.data("x", [2]))
    assert backward(program, loss, no_grad=[loss]) == ({}, [])


def test_a_result_without_a_gradient_gets_explicit_zeros(program, run):
    class Both(OpDef):
        result_names = ("total", "product")

        def infer(self, x, y):
            return x, x

        def kernel(self, xp, x, y):
            return x + y, x * y

        def vjp(self, grads, x, y):
            return grads[0] + grads[1] * y, grads[0] + grads[1] * x

    x, y = pd_op.data("x", []), pd_op.data("y", [])
    grads, (_, zeros, grad_op) = backward(program, Both("test.both")(x, y).product)
    assert (zeros.attrs["value"], grad_op.operands[2]) == (0, zeros.results[0])
    pd_op.fetch(grads[x], "x")
    assert run(program, {"x": 2.0, "y": 3.0})["x"] == 3


def test_an_op_without_a_derivative_is_an_error_only_where_one_is_needed(program):
    class Opaque(OpDef):
        def infer(self, x):
            return x

    x, y = pd_op.data("x", []), pd_op.data("y", [])
    loss = Opaque("test.opaque")(x) * y
    before = str(program)
    with pytest.raises(pir.Error, match=r"test_append_backward\.py.*test\.opaque.*no derivative"):
        pir.append_backward(loss)
    assert str(program) == before
    assert y in pir.append_backward(loss, wrt=[y])


def test_a_failure_inside_a_loop_leaves_the_loop_as_it_was(program):
    class Opaque(OpDef):
        def infer(self, x):
            return x

    x = Opaque("test.opaque")(pd_op.data("x", []))
    for checkpoints in (None, 2):
        (x,) = pir.fori_loop(0, 3, lambda i, y: (y * y,), (x,), checkpoints)
    before = str(program)
    with pytest.raises(pir.Error, match="no derivative"):
        pir.append_backward(x)
    assert str(program) == before


def test_gradients_pass_through_lists(program, run):
    x = pd_op.data("x", [2], "float64")
    first, _ = builtin.split(builtin.combine([x * x, x]))
    pd_op.fetch(pir.append_backward(pd_op.add_n(builtin.combine([first, x])))[x], "x")
    assert_array_equal(run(program, {"x": [1.0, 2.0]})["x"], [3, 5])


@pytest.mark.parametrize("checkpoints", [None, 1])
def test_a_carried_value_that_changes_shape(program, run, checkpoints):
    x = pd_op.data("x", [1], "float64")
    loop = pd_op.while_(True, [x], [pir.TensorType([-1], "float64")], checkpoints)
    with pir.Builder(loop.body):
        longer = pd_op.concat([loop.args[0], loop.args[0] * x])
        cf.yield_([pd_op.numel(longer) < 8, longer])
    slope = pir.append_backward(loop.results[0])[x]  # of x (1 + x)^3
    pd_op.fetch(slope, "slope")
    pd_op.fetch(pir.append_backward(slope)[x], "curvature")
    assert_allclose(list(run(program, {"x": [2.0]}).values()), [[27 + 54], [54 + 36]])


def test_a_hand_built_stack_is_differentiated(program, run):
    x = pd_op.data("x", [], "float64")
    stack, inlet, outlet = cf.stack_create()
    pir.fori_loop(1, 4, lambda i: (cf.tuple_push(inlet, [x**i]), ())[1], ())
    loop = pd_op.while_(cf.stack_size(stack) > 1, [x * 0])
    with pir.Builder(loop.body):  # x^3 and x^2 are popped, and x is left
        total = loop.args[0] + cf.tuple_pop(outlet)[0]
        cf.yield_([cf.stack_size(stack) > 1, total])
    pd_op.fetch(pir.append_backward(loop.results[0])[x], "x")
    assert_allclose(run(program, {"x": 2.0})["x"], 12 + 4)
