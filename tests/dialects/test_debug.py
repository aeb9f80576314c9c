"""Printing from compiled code, stopping at a NaN, and reading intermediates."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.debug import NotFiniteError, intermediates, stop_at_nan
from pir.dialects import builtin, cf, pd_op


def test_print_runs_on_every_iteration_in_order(jit, capsys):
    def double(x):
        def iteration(i, x):
            pir.debug.print("iteration {}: {x:.1f}", i, x=x)
            pir.cond(i == 1, lambda: pir.debug.print("once"), lambda: None)
            return (2 * x,)

        pir.fori_loop(0, 3, iteration, (x,))

    double(x := np.array([1.0, 1.5]))
    plain = capsys.readouterr().out
    assert plain == "iteration 0: [1.0 1.5]\niteration 1: [2.0 3.0]\nonce\niteration 2: [4.0 6.0]\n"
    compiled = jit(double)
    compiled(x), compiled(x)
    assert capsys.readouterr().out == plain * 2


def test_a_loop_that_prints_stays_native():
    program = pir.trace(lambda x: pir.fori_loop(0, 3, lambda i: pir.debug.print(i) or (), ()), 1.0)
    (loop,) = (
        op for op in pir.compile(program).kernel_program().walk() if op.name == "pd_op.while"
    )
    assert loop.parent_op().name == "pd_kernel.jit_kernel"


def test_print_shows_tensors_of_any_layout_as_numpy_does(jit, capsys):
    def show(big, half, flags, empty):
        pir.debug.print(big.T * 2, big[::-1, 3], pir.exp(big).argmax(), half, ~flags, empty)
        return pir.exp(big)

    big = np.arange(600.0).reshape(20, 30) / 100
    args = big, np.float16([0.5, 3]), np.arange(20) > 3, np.ones((0, 2))
    show(*args)
    plain = capsys.readouterr().out
    assert_allclose(jit(show)(*args), np.exp(big))
    assert capsys.readouterr().out == plain


def test_print_passes_through_grad_and_vmap(jit, capsys):
    def square(x):
        pir.debug.print("x is", x)
        return x * x

    assert_array_equal(jit(pir.vmap(pir.grad(square)))(np.array([1.0, 2.0])), [2, 4])
    assert capsys.readouterr().out == "x is 1.0\nx is 2.0\n"


def test_print_converts_as_str_format_does(capsys):
    pir.debug.print("{!r} {x!s:>5}", "a", x=None)
    assert capsys.readouterr().out == "'a'  None\n"


def test_printed_text_stays_text(run, capsys):
    program = pir.Program()
    with pir.Builder(program.block):
        pir.debug.print('{{"权重"}} {1} {name:>6} {0:03d}', 7, "{0.__class__}", name="a")
    run(program)
    assert capsys.readouterr().out == '{"权重"} {0.__class__}      a 007\n'


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{} {}", "no value for field 1"),
        ("{0.real}", "no value for field 0.real"),
        ("{", "cannot read the format"),
        ("{:d}", "cannot print with the format 'd'"),
        ("{:99999999999}", "past the limit"),
    ],
)
def test_a_bad_format_is_refused_when_it_is_built(text, message):
    with pytest.raises(pir.Error, match=message):
        pir.trace(lambda x: pir.debug.print(text, x), 1.0)


def roots(x, checkpoints=None):
    def outer(i, total):
        return pir.fori_loop(0, 3, lambda j, total: (total + root(x - 3 * i - j),), (total,))

    def root(y):
        return pir.sqrt(y).sum()

    return pir.fori_loop(0, 4, outer, (0.0,), checkpoints)[0]


ROOT_LINE = roots.__code__.co_firstlineno + 5


def stop_of(function, *args):
    with pytest.raises(NotFiniteError) as caught:
        function(*args)
    return caught.value


@pytest.mark.parametrize("size", [2, 100])
def test_the_first_nan_names_its_op_line_and_iterations(jit, size):
    x, checked = np.full(size, 20.0), jit(stop_at_nan(roots))
    assert_allclose(checked(x), roots(x))
    x[-1] = 6.5
    error = stop_of(checked, x)
    assert str(error).splitlines()[:3] == [
        f"{__file__}:{ROOT_LINE}: pd_op.sqrt: gave nan at [{size - 1}]",
        "  | return pir.sqrt(y).sum()",
        "  received -0.5",
    ]
    assert error.trips == (2, 1)
    assert f"in iteration 1 of the loop at {__file__}:{ROOT_LINE - 3}\n" in str(error)


def test_a_backward_op_names_the_forward_op_line_and_iterations(jit):
    error = stop_of(jit(stop_at_nan(pir.grad(roots))), 11.0)
    assert str(error).startswith(f"{__file__}:{ROOT_LINE}: pd_op.sqrt_grad: gave inf")
    assert "derivative of pd_op.sqrt" in str(error) and error.trips == (3, 2)


def test_a_backward_loop_counts_iterations_as_the_forward_one_did_also_once_parsed():
    def dip(x):
        return pir.fori_loop(0, 9, lambda i, s: (s / 2 + pir.sqrt(abs(x - i)),), (0.0,))[0]

    program = pir.parse(pir.trace(pir.grad(dip), 0.0).text(locations=True))
    error = stop_of(pir.compile(stop_at_nan(program)).run, {"x": 2.0})
    assert error.trips == (2,) and "derivative of pd_op.sqrt" in str(error)


def test_checks_change_no_gradient(jit):
    for checkpoints in (None, 2):
        gradient = pir.grad(lambda x, n=checkpoints: roots(x, n))
        assert_allclose(jit(stop_at_nan(gradient), native=False)(12.0), gradient(12.0))
    assert_allclose(jit(pir.grad(stop_at_nan(roots)))(12.0), gradient(12.0))


def test_infinities_that_are_written_down_pass(jit):
    def masked(x):
        padded = pir.pad(pir.where(x > 0, x, -np.inf), 1, constant_values=-np.inf)
        return pir.softmax(padded + 1)

    x = np.array([1.0, -1.0, 1.0])
    assert_allclose(jit(stop_at_nan(masked))(x), [0, 0.5, 0, 0.5, 0])
    assert "pd_op.softmax: gave nan" in str(stop_of(jit(stop_at_nan(masked)), -abs(x)))


def test_infinities_can_be_let_through(jit):
    assert "pd_op.exp: gave inf" in str(stop_of(jit(stop_at_nan(pir.exp)), 1e3))
    lenient = jit(stop_at_nan(lambda x: pir.exp(x) * (x - 1e3), infinities=False))
    assert lenient(2e3) == np.inf
    assert "pd_op.multiply: gave nan" in str(stop_of(lenient, 1e3))


def test_a_nan_that_is_given_is_blamed_on_its_way_in():
    weights = np.array([1.0, np.nan])
    assert "argument 1: gave nan at [1]" in str(stop_of(stop_at_nan(pir.add), 1.0, weights))
    assert "gave nan at [1]" in str(stop_of(stop_at_nan(lambda x: x * weights), 1.0))
    used_before = pir.jit(lambda x: (x + weights, stop_at_nan(lambda y: y * weights)(x)))
    assert "gave nan at [1]" in str(stop_of(used_before, 1.0))


def test_a_program_is_checked_in_a_copy(run):
    program = pir.trace(roots, np.ones(1))
    before = str(program)
    assert stop_of(run, stop_at_nan(program), {"x": np.array([3.5])}).trips == (1, 1)
    assert "pd_op.data 'x'" in str(stop_of(run, stop_at_nan(program), {"x": np.array([np.inf])}))
    assert str(program) == before


@pytest.mark.parametrize("native", [False, True])
def test_any_value_can_be_read_without_a_fetch(native, capsys):
    program = pir.Program()
    with pir.Builder(program.block):
        x, w = pd_op.data("x", [-1], "float64"), builtin.parameter("w", 2.0)
        unused = pir.exp(x)
        loop = pd_op.while_(x.sum() < 20, [x])
        with pir.Builder(loop.body):
            pir.debug.print(grown := loop.args[0] * w)
            cf.yield_([grown.sum() < 20, grown])
        builtin.set_parameter(w + 1, "w")
        grads = pir.append_backward(loop.results[0])
    before, scope, feed = str(program), pir.Scope({"w": 3.0}), {"x": np.ones(1)}
    values = intermediates(program, feed, native=native, scope=scope)
    feed["x"] += 1
    assert_allclose(values[unused], [np.e])
    assert_array_equal(values[grown, loop.args[0]], [[[3], [9], [27]], [[1], [3], [9]]])
    assert values[grads[w], "%w", "w"] == (27, 3, 3)
    assert (str(program), scope["w"], capsys.readouterr().out) == (before, 3, "")


def test_a_functions_values_go_by_their_printed_names():
    values = intermediates(lambda x: pir.cond(x > 0, lambda: x * x, lambda: -x), 3.0)
    assert "%3 = pd_op.multiply" in str(values.program)
    assert values["%3", "%4", "%2"] == ([9], [], 9)
    for wrong in ("%99", 3, pir.trace(pir.exp, 1.0).feeds["x"]):
        with pytest.raises(pir.Error, match="has no value"):
            values[wrong]


def test_all_of_it_works_on_a_cuda_place(cupy, capsys):
    def noisy(x):
        pir.debug.print("{:.0f}", x * 2)
        return roots(x)

    gpu = pir.CUDAPlace(0)
    error = stop_of(pir.jit(stop_at_nan(noisy), place=gpu), np.array([20, 6.5]))
    assert error.trips == (2, 1) and capsys.readouterr().out == "[40 13]\n"
    on_gpu, x = pir.jit(roots, place=gpu), np.array([20.0, 30.0])
    assert [op.trips for op in pir.profile(on_gpu, x).ops if op.trips] == [4, 12]
    assert_array_equal(intermediates(on_gpu, x)["x"], x)
    assert_array_equal(intermediates(roots, cupy.asarray(x), place=gpu)["x"], x)
    assert "cuda0" in pir.explain(on_gpu, x)["pd_op_to_kernel"].diff


def test_print_shows_nested_values_and_other_objects(jit, capsys):
    def f(x):
        pir.debug.print("{:.1f}", {"{w}": x, "b": (x.sum(), [x[0], "s"])})
        pir.debug.print(x.shape, x.dtype, 2**70, None)
        pir.debug.print(x=x)
        pir.debug.print("at {}:", 1, x[0], total=x.sum())
        return x

    f(np.array([1.0, 2.0]))
    untraced = capsys.readouterr().out
    jit(f)(np.array([1.0, 2.0]))
    assert capsys.readouterr().out == untraced
    assert untraced.splitlines() == [
        "{'{w}': [1.0 2.0], 'b': (3.0, [1.0, 's'])}",
        f"(2,) float64 {2**70} None",
        "x=[1. 2.]",
        "at 1: 1.0 total=3.0",
    ]


@pytest.mark.parametrize(("mask", "x", "found"), [(-np.inf, 1.0, "inf"), (np.nan, 0.0, "nan")])
def test_a_mask_excuses_only_its_own_elements(jit, mask, x, found):
    checked = jit(stop_at_nan(lambda x, y: pir.where(pir.arange(2) == 0, mask, x) / y))
    assert checked(x, np.ones(2))[1] == x
    assert f"divide: gave {found} at [1]" in str(stop_of(checked, x, np.array([1.0, 0.0])))


def test_inspection_passes_keywords_on_and_lists_its_keys():
    f = lambda x, *, scale: x * scale
    values = intermediates(f, 2.0, scale=3.0)
    assert [values[name] for name in values] == [2, 3, 6]
    assert "%0" in values and "%1" not in values
    assert pir.profile(f, 2.0, scale=3.0).results == 6
    assert pir.profile(values.program, feed={"x": 2.0, "scale": 4.0}).results == {"out": 8}
    assert "data scale" in pir.graph(f, 2.0, scale=3.0).dot
    stages = pir.explain(f, 2.0, scale=3.0)
    assert "cse" in stages and len(stages) == len(list(stages))
    with pytest.raises(pir.Error, match="takes one feed"):
        pir.profile(values.program, x=2.0)
    with pytest.raises(pir.Error, match=r"pir\.trace"):
        pir.show(f)
