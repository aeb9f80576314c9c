"""Which operands `inplace` overwrites, and which it must not."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir
from pir.core.definition import OpDef, unpack
from pir.dialects import builtin, cf, pd_op
from pir.dialects.pd_kernel import phi_kernel
from pir.lowering.memory.ownership import is_call, is_fresh
from tests.support.op_table import ROWS, samples_of
from tests.support.program_building import build, random_feed, run_plainly, transformed


def choices(program):
    """The pairs of each kernel that works in place, by its op's short name."""
    calls = (op for op in program.walk() if "inplace" in op.attributes)
    return [(phi_kernel.key(op).op.partition(".")[2], *op.attrs["inplace"]) for op in calls]


def chosen(function, *shapes, options="", **settings):
    program = build(function, *shapes, **settings)
    return choices(transformed(program, f"pd_op_to_kernel,inplace{options}"))


def test_a_dead_operand_is_overwritten_and_the_text_shows_it():
    function = lambda x: x - pir.sin(pir.exp(x))
    program = transformed(build(function, [4]), "pd_op_to_kernel,inplace")
    assert choices(program) == [("sin", (0, 0)), ("subtract", (0, 1))]
    assert '"pd_op.subtract:cpu:f64", inplace = [[0, 1]]' in str(program)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pir.sin(x),
        lambda x: pir.sin(builtin.parameter("w", np.ones((3, 3)))),
        lambda x: pir.sin(pd_op.full([3, 3], 1.0)),
        lambda x: pir.sin(pir.asarray(np.eye(3))),
        lambda x: pd_op.full([3, 3], 1.0).at[0].set(2),
        lambda x: x.at[0].set(2),
        lambda x: (e := -x, pir.sin(e)),
        lambda x: ((e := -x).T, pir.sin(e)),
        lambda x: (row := (e := -x)[0], pir.sin(e), row.sum())[1:],
        lambda x: (row := (e := -x)[0], e.at[0].set(1), row.sum())[1:],
        lambda x: (e := -x) + e.T,
        lambda x: (e := -x).at[1:].set(e[:-1]),
        lambda x: (e := -x) @ e,
        lambda x: (-x[0]) + x,
        lambda x: pir.sin((-x)[:2]),
        lambda x: (-x) > 0,
        lambda x: pir.sin(x.sum()),
    ],
)
def test_what_is_never_overwritten(function):
    assert chosen(function, [3, 3]) == []


@pytest.mark.parametrize(
    "function",
    [
        lambda x: pir.sin((-x).reshape(9)),
        lambda x: pir.sin((-x).T),
        lambda x: pir.sin(pd_op.expand(-x, [1, 3, 3])),
        lambda x: ((e := -x)[0].sum(), pir.sin(e)),
    ],
)
def test_an_operand_whose_views_are_dead_is_overwritten(function):
    assert chosen(function, [3, 3]) == [("sin", (0, 0))]


def test_a_value_on_a_stack_is_not_overwritten():
    def function(x):
        _, inlet, outlet = cf.stack_create()
        cf.tuple_push(inlet, [(e := -x).T])
        return pir.sin(e), pir.cos(cf.tuple_pop(outlet)[0])

    assert chosen(function, [3, 3]) == []


def test_listed_and_small_values_are_skipped():
    function = lambda x: pir.cos(pir.sin(-x))
    assert len(chosen(function, [4])) == 2
    assert chosen(function, [4], options="{skip=%0}") == [("cos", (0, 0))]
    assert chosen(function, [4], options="{skip=0,1}") == []
    assert chosen(function, [4], options="{min_bytes=33}") == []
    assert chosen(lambda x: (-x).at[0].set(1), [4], options="{skip=0}") == []
    kernels = pir.pd_op_to_kernel(build(function, [4]))
    sine = pir.Value.of(list(kernels.walk())[2].results[0])
    assert choices(transformed(kernels, [("inplace", {"skip": [sine]})])) == [("sin", (0, 0))]
    with pytest.raises(pir.Error, match="no value 'h' to skip"):
        chosen(function, [4], options="{skip=h}")


def test_a_value_to_skip_may_be_one_from_before_lowering():
    program = build(lambda x: pir.cos(pir.sin(pd_op.scale(x, 2))), [4])
    scaled = pir.Value.of(list(program.walk())[1].results[0])
    skipping, kernels = ("inplace", {"skip": [scaled]}), pir.pd_op_to_kernel(program)
    for lowered in (
        pir.memory_report(program, skip=[scaled]).program,
        pir.memory_report(kernels, skip=[scaled]).program,
        transformed(kernels, skipping),
        transformed(program, ["pd_op_to_kernel", skipping]),
    ):
        assert choices(lowered) == [("cos", (0, 0))]
    with pytest.raises(pir.Error, match=r"no value .* to skip"):
        transformed(pir.pd_op_to_kernel(build(pir.sin, [4])), skipping)


def test_the_pass_needs_a_kernel_program():
    with pytest.raises(pir.Error, match="run pd_op_to_kernel first"):
        pir.PassManager("inplace").run(build(pir.sin, [4]))


def test_dynamic_sizes_must_be_provably_equal():
    assert chosen(lambda x, b: -x + b, [-1, 4], [4]) == [("add", (0, 0))]
    program = build(lambda x, y: -x + y, [-1, 4], [-1, 4])
    feed = {"x0": np.ones((1, 4)), "x1": np.ones((5, 4))}
    assert choices(transformed(program, "pd_op_to_kernel,inplace", feed)) == []


def test_a_dynamic_size_is_followed_through_elementwise_ops():
    assert chosen(lambda x: pir.sin(x) * x, [-1, 4]) == [("multiply", (0, 0))]
    assert chosen(lambda x, b: (x + b) * x, [-1, 4], [4]) == [("multiply", (0, 0))]
    for function in (lambda x, y: (x + y) * x.T, lambda x, y: (total := x + y, -x * total)):
        feed = {"x0": np.ones((1, 5)), "x1": np.ones((5, 1))}
        program = build(function, [-1, -1], [-1, -1])
        assert choices(transformed(program, "pd_op_to_kernel,inplace", feed)) == []


def test_a_list_of_unequal_shapes_is_still_refused():
    program = build(lambda x, y: pd_op.add_n([-x, y]), [3], [-1])
    assert pir.PassManager("pd_op_to_kernel,inplace").run(program)[1].changes == 1
    with pytest.raises(pir.Error, match="must have one shape"):
        run_plainly(program, {"x0": np.ones(3), "x1": np.ones(1)})


def test_an_outer_value_outlives_a_loop_but_not_a_branch():
    def looped(x):
        e = -x
        return pir.fori_loop(0, 3, lambda i, y: (y + pir.sin(e).sum(),), (x.sum(),))

    def branched(x):
        e = -x
        return pir.cond(x.sum() > 0, lambda: pir.sin(e), lambda: pir.cos(e))

    assert chosen(looped, [4]) == []
    assert chosen(branched, [4]) == [("sin", (0, 0)), ("cos", (0, 0))]


def test_a_loop_updates_its_variable_after_one_copy_of_the_feed():
    function = lambda x: pir.fori_loop(0, 4, lambda i, y: (y.at[i].add(1.0),), (x,))
    program = transformed(build(function, [4]), "pd_op_to_kernel,inplace,inplace,cse")
    assert choices(program) == [("index_add", (0, 0))]
    (copy,) = (op for op in program.walk() if "pd_op.assign" in op.attrs.get("kernel", ""))
    assert copy.parent is program.block


def test_a_list_gives_up_only_its_first_element():
    assert chosen(lambda x: pd_op.add_n([-x, -x]), [4]) == [("add_n", (0, 0))]
    assert chosen(lambda x: pd_op.add_n([x, -x]), [4]) == []


def test_the_gradient_of_an_op_overwrites_the_incoming_one():
    function = lambda x: pd_op.exp_grad(x, -x)
    assert chosen(function, [4]) == [("multiply", (0, 0))]


class Relabel(OpDef):
    """The first elements of `x`, plus one, in another shape."""

    def infer(self, x, *, shape):
        return x.with_shape(shape)

    def kernel(self, xp, x, *, shape, out=None):
        relabel.overlapped = out is not None and np.shares_memory(x, out)
        return xp.add(x.reshape(-1)[: np.prod(shape)].reshape(shape), 1, out=out)

    def inplace_pairs(self, op, place):
        return [(0, 0)] if place == "cpu" else []


class PairGrad(OpDef):
    result_names = ("x_grad", "y_grad")

    def infer(self, x, y):
        return x, y

    def kernel(self, xp, x, y, out=(None, None)):
        return xp.multiply(x, 2, out=out[0]), xp.multiply(y, 3, out=out[1])

    def inplace_pairs(self, op, place):
        return [(0, 0), (1, 1)]


class Peek(OpDef):
    """Returns its operand itself, which nothing tells the passes."""

    def infer(self, x):
        return x

    def kernel(self, xp, x):
        return x


relabel, pair_grad, peek = Relabel("test.relabel"), PairGrad("test.pair_grad"), Peek("test.peek")


@pytest.mark.parametrize(
    ("shape", "place", "count"),
    [
        ((64, 32, 128, 128), "cpu", 1),
        ((64, 31, 128, 128), "cpu", 0),
        ((64, 32, 128, 128), "cuda", 0),
    ],
)
def test_a_declared_pair_needs_equal_bytes_and_its_place(shape, place, count):
    program = build(lambda x: relabel(-x, shape=shape), [32, 64, 128, 128], dtype="float32")
    report = pir.PassManager(f"pd_op_to_kernel{{place={place}}},inplace").run(program)
    assert report[1].changes == len(choices(program)) == count


def test_a_result_of_another_shape_really_takes_the_memory():
    assert chosen(lambda x: relabel(-x, shape=(3, 2)), [2, 3]) == [("relabel", (0, 0))]
    assert relabel.overlapped
    chosen(lambda x: relabel((-x).T, shape=(2, 3)), [2, 3])  # not in row-major order
    assert not relabel.overlapped


def test_each_pair_is_decided_alone():
    assert chosen(lambda x: pair_grad(-x, -x), [4]) == [("pair_grad", (0, 0), (1, 1))]
    assert chosen(lambda x: pair_grad(x, -x), [4]) == [("pair_grad", (1, 1))]
    assert chosen(lambda x: pair_grad(e := -x, e), [4]) == []


def test_a_kernel_that_may_return_its_operand_is_not_trusted():
    assert chosen(lambda x: pir.sin(peek(x)), [4]) == []
    assert chosen(lambda x: (peek(e := -x), pir.sin(e)), [4]) == []
    chosen(lambda x: (peek(e := -x), e.at[0].set(1)), [4])


def test_the_verifier_refuses_an_undeclared_pair():
    text = str(pir.pd_op_to_kernel(build(lambda x: x @ x, [2, 2])))
    with pytest.raises(pir.Error, match="declares no in-place pair"):
        pir.parse(text.replace(':f64"', ':f64", inplace = [[0, 0]]'))


@pytest.mark.parametrize("layout", [np.ascontiguousarray, np.asfortranarray])
def test_a_formula_over_a_large_array_runs_in_blocks(layout):
    function = lambda x, b: pir.where(x > b, pd_op.sigmoid(x * b), 0.5).astype("float32")
    program = build(function, [301, 257], [257])
    feed = {name: layout(array) for name, array in random_feed(program).items()}
    expected = function(feed["x0"], feed["x1"])
    assert_array_equal(run_plainly(program, feed)["out0"], expected, strict=True)
    assert_array_equal(pir.compile(program, native=False).run(feed)["out0"], expected)


@pytest.mark.parametrize("row", range(len(ROWS)), ids=[row.op for row in ROWS])
def test_every_kernel_keeps_the_promises_that_reuse_counts_on(row):
    """A result that is no view is the kernel's own, and each op is right on reused memory."""
    for sample in samples_of(row)[:8]:
        feed = {f"x{k}": array for k, array in enumerate(sample.arrays)}
        program = pir.Program()
        with pir.Builder(program.block):
            fed = [pd_op.data(name, x.shape, x.dtype) for name, x in feed.items()]
            results = unpack(sample.row.call(*map(pd_op.assign, fed), **sample.options))
            for k, result in enumerate(results):
                pd_op.fetch(result, f"out{k}")
        kernels = pir.pd_op_to_kernel(program)
        known = {op.results[0]: feed[op.attrs["name"]] for op in list(kernels.walk())[: len(feed)]}
        for op in filter(is_call, list(kernels.walk())):
            if op.parent is not kernels.block or not all(x in known for x in op.operands):
                break
            operands = [known[x] for x in op.operands]
            with np.errstate(all="ignore"):
                given = phi_kernel.semantics(op).kernel(np, *operands, **phi_kernel.own_attrs(op))
            known.update(zip(op.results, arrays := unpack(given)))
            for result, array in zip(op.results, arrays):
                if is_fresh(result) and array.ndim:
                    others = [*operands, *(x for x in arrays if x is not array)]
                    assert array.flags.writeable, op
                    assert not any(np.shares_memory(array, x) for x in others), op
        transformed(kernels, "inplace,memory_optimize", feed)
