"""A quick run of the fuzzer, what it has found, and proof that its checks can fail."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir
from pir.dialects import cf, pd_op
from pir.lowering.codegen.tensors import tensor
from tests.fuzzing.guard_pages import fenced
from tests.fuzzing.oracle import judge
from tests.fuzzing.recipes import Recipe, Step, draw, shrink
from tests.support.program_building import build, random_feed
from tests.support.subprocesses import finished


@pytest.mark.parametrize("seed", range(16))
@pytest.mark.sampled
def test_a_random_program(seed):
    judge(draw(seed))


@pytest.mark.parametrize("view", [lambda z: z.T, lambda z: pd_op.expand(z[1], [4, 4])])
def test_a_loop_may_yield_a_view_of_its_own_variable(run, view):
    function = lambda x: pir.fori_loop(0, 3, lambda i, z: (view(z),), (x,))[0].at[0].set(1)
    program = build(function, [4, 4])
    feed = random_feed(program)
    given = feed["x0"].copy()
    assert_array_equal(run(program, feed)["out0"][1:], view(view(view(given)))[1:])
    assert_array_equal(feed["x0"], given)


def test_two_rolls_that_cancel(jit):
    f = lambda x: ((y := x * x).sum(), pir.roll(pir.roll(y, -1), 1))
    assert_array_equal(jit(f)(x := np.arange(161.0))[1], x * x)


@pytest.mark.parametrize("columns", [17, 33, 65, 129, 257])
def test_a_product_whose_last_tile_is_one_column(columns):
    x, w = np.arange(8.0 * 70).reshape(8, 70), np.ones((70, columns))
    assert_array_equal(pir.jit(pir.matmul)(x, w), x @ w)


def test_a_stack_that_grows_between_two_pushes_keeps_the_first(run):
    def f(x):
        _, inlet, outlet = cf.stack_create()
        for k in range(8):
            cf.tuple_push(inlet, [x + k])
        return sum(cf.tuple_pop(outlet)[0] for _ in range(8))

    x = np.arange(300.0)
    assert_array_equal(run(build(f, [300]), {"x0": x})["out0"], 8 * x + 28)


def test_a_rule_that_reads_an_outer_loops_variable_from_a_loop_with_checkpoints(jit):
    times = pir.custom_vjp(lambda x, y: x * y)
    times.defvjp(lambda x, y: (x * y, (x, y)), lambda xy, grad: (grad * xy[1], grad * xy[0]))
    cubed = lambda i, x: pir.fori_loop(0, 2, lambda j, y: (times(x, y),), (x,), checkpoints=2)
    assert jit(pir.grad(lambda x: pir.fori_loop(0, 2, cubed, (x,))[0]))(2.0) == 9 * 2**8


SUM = Recipe(0, (5, 7), "float64", (Step("gram", 1),), derivatives=1)


def test_a_small_error_in_native_code_is_found(monkeypatch):
    store = tensor.store
    skewed = lambda buffer, offset, x: store(buffer, offset, x * (1 + 1e-9 * (x.dtype.kind == "f")))
    monkeypatch.setattr(tensor, "store", skewed)
    with pytest.raises(AssertionError, match="differs"):
        judge(SUM)


def test_a_wrong_derivative_is_found(monkeypatch):
    monkeypatch.setattr(pd_op.matmul, "vjp", lambda grad, x, y: (x, y))
    with pytest.raises(AssertionError, match="finite differences"):
        judge(SUM._replace(shape=(5, 11)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (pir.negative, "an input or output"),
        (lambda x: (y := pir.cumsum(x)) + y[::-1], "of the arena"),
        (lambda x: x[:3][x[0].astype("int64")], "of a frame"),
    ],
)
def test_a_write_beside_a_buffer_is_found(monkeypatch, function, message):
    store = tensor.store
    monkeypatch.setattr(tensor, "store", lambda buffer, offset, x: store(buffer, offset - 1, x))
    program = build(function, [40])
    with fenced(at_end=True), pytest.raises(AssertionError, match=message):
        pir.compile(program).run(random_feed(program))


def test_a_read_past_a_buffer_crashes():
    code = """
import numpy as np, pir, resource
from tests.fuzzing.guard_pages import fenced
from pir.lowering.codegen.tensors import tensor
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
tensor.load = lambda fn, buffer, at, dtype, load=tensor.load: load(fn, buffer, at + 1, dtype)
with fenced(at_end=True):
    pir.jit(pir.negative)(np.ones(40))
"""
    assert "Segmentation fault" in finished("-c", code)[1]


def test_shrinking_keeps_only_what_fails():
    steps = Step("smooth", 1), Step("scan", 2, (Step("rolled", 3), Step("gram", 4)))
    fails = lambda recipe: "gram" in str(recipe) and np.prod(recipe.shape) > 12
    small = shrink(Recipe(0, (64, 16), "float32", steps, 2, True, True), fails)
    assert small == Recipe(0, (1, 16), "float32", (Step("gram", 4),))
