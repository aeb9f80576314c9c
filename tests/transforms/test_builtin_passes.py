"""What each built-in pass does, and what it must leave alone."""

import gc
import sys
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir
from pir.core.operation import ops_of
from pir.dialects import builtin, cf, pd_op
from tests.support.program_building import build, computing_ops, run_plainly, transformed

AWKWARD = np.array([[0.0, -0.0, np.inf], [-np.inf, np.nan, 1.5], [5e-324, -2.0, 1e300]])


def after(pipeline, function, *shapes):
    return computing_ops(transformed(build(function, *shapes), pipeline))


def full(value):
    return pd_op.full([3, 3], value, "float64")


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x, y: 1 * x * 1, []),
        (lambda x, y: x * 0, ["multiply"]),
        (lambda x, y: x + 0, ["add"]),
        (lambda x, y: x - x, ["subtract"]),
        (lambda x, y: x[0] * full(1), ["slice", "expand"]),
        (lambda x, y: pd_op.negative(-x), []),
        (lambda x, y: x + -y, ["subtract"]),
        (lambda x, y: -y + x, ["subtract"]),
        (lambda x, y: x - -y, ["add"]),
        (lambda x, y: pd_op.scale(x, 1), []),
        (lambda x, y: x + pd_op.scale(y, -1), ["subtract"]),
        (lambda x, y: pd_op.scale(x, 1, 2), ["scale"]),
        (lambda x, y: x / 4, ["multiply"]),
        (lambda x, y: x / 3, ["divide"]),
        (lambda x, y: x**2, ["multiply"]),
        (lambda x, y: x**4, ["pow"]),
        (lambda x, y: x.T.T, []),
        (lambda x, y: x.reshape(9).reshape(1, 9), ["reshape"]),
        (lambda x, y: x.astype("float64"), []),
        (lambda x, y: x.astype("float32").astype("float64"), ["cast", "cast"]),
        (lambda x, y: x * (full(2) + full(3)), ["multiply"]),
        (lambda x, y: pir.cond(full(2).sum() > 1, lambda: -x, lambda: x * y), ["negative"]),
        (lambda x, y: pir.fori_loop(3, 3, lambda i, z: (z * y,), (x,)), []),
    ],
)
def test_canonicalize_keeps_every_special_value(function, left):
    program, feed = build(function, [3, 3], [3, 3]), {"x0": AWKWARD, "x1": AWKWARD.T}
    expected = run_plainly(program, feed)["out0"]
    assert computing_ops(transformed(program, "canonicalize,dce", feed)) == left
    signs = lambda x: np.signbit(x)[~np.isnan(x)]
    assert_array_equal(signs(run_plainly(program, feed)["out0"]), signs(expected))


@pytest.mark.parametrize(
    ("function", "left"),
    [
        (lambda x: pd_op.absorbing_multiply(x, 2), ["multiply"]),
        (lambda x: pd_op.absorbing_multiply(x, np.inf), ["absorbing_multiply"]),
        (lambda x: pd_op.absorbing_multiply(x, 0), ["absorbing_multiply"]),
        (lambda x: pd_op.add_n([x, full(0).at[1].add(x[2])]), ["slice", "index_add"]),
    ],
)
def test_the_ops_of_gradients_keep_all_but_the_sign_of_zero(function, left):
    program = transformed(build(function, [3, 3]), "canonicalize,dce", {"x0": AWKWARD})
    assert computing_ops(program) == left


@pytest.mark.parametrize("constant", [0.0, -0.0, 0.5, -np.inf])
@pytest.mark.parametrize(
    "function", [pir.pow, pir.maximum, pir.minimum, lambda x, y: pir.clip(x, y, full(1))]
)
def test_a_constant_array_does_not_become_a_scalar_that_numpy_treats_otherwise(function, constant):
    firsts = lambda x: (x, pir.asarray(AWKWARD), full(-0.0), full(-np.inf))
    program = build(lambda x: [function(y, full(constant)) for y in firsts(x)], [3, 3])
    feed = {"x0": AWKWARD}
    expected = run_plainly(program, feed)
    for name, found in run_plainly(transformed(program, "canonicalize", feed), feed).items():
        assert str(found) == str(expected[name])


def test_folding_invents_no_element_of_an_empty_array():
    empty = lambda value: pd_op.full([0], value, "int64")
    assert after("canonicalize,dce", lambda: empty(2) ** empty(-1)) == ["assign_value"]


def test_canonicalize_converges_on_a_long_chain_of_dependent_loops():
    def function(x):
        flag = true = pir.asarray(True)
        step = lambda i, flag, kept: (true, pir.cond(flag, lambda: kept, lambda: ~kept))
        for _ in range(110):
            _, flag = pir.fori_loop(0, 1, step, (flag, true))
        return pir.cond(flag, lambda: x, lambda: -x)

    program = build(function, [])
    pir.PassManager("canonicalize,dce").run(program)
    assert computing_ops(program) == []


def test_stop_gradient_stays_until_no_gradient_can_follow():
    function = lambda x: x * pir.stop_gradient(x)
    assert "stop_gradient" in after("simplify", function, [3])
    assert "stop_gradient" not in after("canonicalize{final}", function, [3])


def test_a_row_of_a_list_or_of_an_outer_block_is_not_moved():
    def listed(x):
        return pd_op.add_n(builtin.combine([x, full(0).at[1].add(1.0)]))

    def guarded(x):
        row = full(0).at[x.sum().astype("int64") + 99].add(1.0)
        return pir.cond(x.sum() > 99, lambda: pd_op.add_n([x, row]), lambda: x)

    after("canonicalize", listed, [3, 3])
    with pytest.raises(IndexError):
        pir.compile(build(guarded, [3, 3]), native=False).run({"x0": np.ones((3, 3))})


def test_constants_fold_unless_they_are_large_or_would_fail():
    ramp = lambda size: pir.asarray(np.arange(size, dtype="float64"))
    assert after("constant_folding,dce", lambda: pir.exp(ramp(8)) + 1) == ["assign_value"]
    assert after("constant_folding,dce", lambda: pir.exp(ramp(999))) == ["assign_value", "exp"]
    assert after("constant_folding,dce", lambda: -pd_op.full([999], 2.0)) == []

    def failing(x):
        return pir.cond(x > 9, lambda: ramp(3)[pd_op.full([], 5, "int64")], lambda: x)

    assert "index" in after("constant_folding", failing, [])


def test_cse_merges_equal_ops_that_are_in_scope():
    assert after("cse", lambda x: (pir.exp(x) + 1, pir.exp(x) + 1), [3]) == ["exp", "add"]
    assert after("cse", lambda x: (x * 0.0, x * -0.0), [3]) == ["multiply"] * 2
    siblings = lambda x: (pir.cond(x > 0, lambda: -x, lambda: -x), -x)
    assert after("cse", siblings, []).count("negative") == 3
    inner = lambda x: (-x, pir.cond(x > 0, lambda: -x, lambda: x))
    assert after("cse", inner, []).count("negative") == 1


def test_cse_keeps_each_push_and_pop():
    def twice(x):
        _, inlet, outlet = cf.stack_create()
        for value in (x, x, -x):
            cf.tuple_push(inlet, [value])
        return [cf.tuple_pop(outlet)[0] for _ in range(3)]

    assert after("cse", twice, [3]) == computing_ops(build(twice, [3]))


def test_dce_drops_dead_variables_results_and_tape_entries():
    def function(x):
        _, inlet, outlet = cf.stack_create()

        def step(i, kept, dead):
            cf.tuple_push(inlet, [kept, pir.exp(dead)])
            kept, _ = pir.cond(i > 0, lambda: (-kept, pir.cos(x)), lambda: (kept, x))
            return kept, pir.sin(dead)

        return pir.fori_loop(0, 2, step, (x, x))[0] + cf.tuple_pop(outlet)[0]

    program = transformed(build(function, [3]), "dce")
    assert not {"exp", "sin", "cos"} & set(computing_ops(program))
    widths = {op.name: len(op.results) for op in program.walk()}
    assert (widths["pd_op.while"], widths["pd_op.if"], widths["cf.tuple_pop"]) == (2, 1, 1)


def test_dce_drops_an_unread_stack_but_not_an_index_check():
    def function(x):
        cf.tuple_push(cf.stack_create().inlet, [-x])
        x[(x[0] * 0).astype("int64")]
        return x

    assert after("dce", function, [3]) == ["slice", "multiply", "cast", "index"]


def test_a_pop_that_nothing_uses_still_fails_on_an_empty_stack(run):
    def function(x, tape=False):
        _, inlet, outlet = cf.stack_create(tape=tape)
        pir.cond(x > 0, lambda: cf.tuple_push(inlet, [x]), lambda: None)
        cf.tuple_pop(outlet)
        return x

    program = pir.trace(function, 1.0)
    assert run(program, {"x": 1.0})["out"] == 1
    with pytest.raises(pir.Error, match="the stack is empty"):
        run(program, {"x": -1.0})
    assert computing_ops(transformed(pir.trace(lambda x: function(x, True), 1.0), "dce")) == []


def test_a_loop_whose_variables_never_change_still_pushes():
    def function(x):
        stack, inlet, outlet = cf.stack_create()
        loop = pd_op.while_(cf.stack_size(stack) < 2, [x])
        with pir.Builder(loop.body):
            cf.tuple_push(inlet, loop.args)
            cf.yield_([cf.stack_size(stack) < 2, *loop.args])
        return loop.results[0] + cf.tuple_pop(outlet)[0]

    program = transformed(build(function, [3]), "simplify")
    assert [op.results for op in program.walk() if op.name == "pd_op.while"] == [()]


def test_licm_hoists_invariants_out_of_nested_loops_unless_they_can_fail():
    def function(x):
        far = (x[0] * 0).astype("int64") + 7
        inner = lambda j, y: (y * pir.exp(x) + x[far] + pir.sin(y),)
        return pir.fori_loop(0, 2, lambda i, y: pir.fori_loop(i, 0, inner, (y,)), (x,))

    program = transformed(build(function, [3]), "licm")
    outside = {op.name for op in ops_of(program.block)}
    assert "pd_op.exp" in outside
    assert not {"pd_op.index", "pd_op.sin"} & outside


def test_licm_keeps_a_huge_array_in_a_loop_that_may_not_run():
    table = lambda i, total: (total + pd_op.full([1 << 20, 1 << 20], 1.0, "float64").sum(),)
    never = lambda x: pir.fori_loop(0, (x * 0).astype("int64"), table, (x,))
    assert "sum" in after("simplify", never, [])
    after("simplify", lambda x: pir.cond(x > 9, lambda: table(0, x), lambda: (x,)), [])
    surely = build(lambda x: pir.fori_loop(0, 2, table, (x,)), [])
    pir.PassManager("simplify").run(surely)
    assert "pd_op.sum" in {op.name for op in ops_of(surely.block)}


def test_passes_leave_a_lowered_program_working():
    function = lambda x: pir.fori_loop(0, 3, lambda i, y: (pir.sin(y).at[i].add(1.0),), (x,))
    for native in (False, True):
        kernels = pir.compile(build(function, [20]), native=native).kernel_program()
        transformed(kernels, "simplify,inplace,memory_optimize")


def test_a_chain_far_longer_than_the_recursion_limit_compiles():
    def chain(x):
        y = x
        for _ in range(2 * sys.getrecursionlimit()):
            y = y + x
        return pir.append_backward(y)[x]

    program = build(chain, [2])
    pir.PassManager("simplify,pd_op_to_kernel,inplace,memory_optimize").run(program)
    found = run_plainly(program, {"x0": np.ones(2)})["out0"]
    assert_array_equal(found, 2 * sys.getrecursionlimit() + 1)


def test_cse_keeps_apart_rules_of_one_name():
    def scaling_gradient(factor):
        identity = pir.custom_vjp(lambda x: x)
        identity.defvjp(lambda x: (x, None), lambda _, grad: (grad * factor,))
        return identity

    program = build(lambda x: scaling_gradient(2)(x) + scaling_gradient(10)(x), [])
    pir.PassManager("cse").run(program)
    with pir.Builder(program.block):
        pd_op.fetch(pir.append_backward(program.fetches["out0"])[program.feeds["x0"]], "slope")
    assert run_plainly(program, {"x0": 1.0})["slope"] == 12


def test_a_rule_is_freed_with_its_program():
    identity = pir.custom_vjp(lambda x: x)
    build(identity, [5, 7, 11])
    reference = weakref.ref(identity)
    del identity
    gc.collect()
    assert reference() is None


def test_a_users_kernel_that_fails_on_constants_fails_only_when_it_runs():
    @pir.define_op("test.unfinished")
    class Unfinished(pir.OpDef):
        def infer(self, x):
            return x

        def kernel(self, xp, x):
            raise NotImplementedError("not yet")

    guarded = pir.jit(lambda x: pir.cond(x > 0, lambda: x, lambda: Unfinished(0.0)), native=False)
    assert guarded(1.0) == 1
    with pytest.raises(NotImplementedError, match="not yet"):
        guarded(-1.0)
