"""The pool of dead buffers, its report, and the memory that a run really takes."""

import runpy
from itertools import combinations

import numpy as np
import pytest

import pir
from pir.core.operation import move_before
from pir.dialects import cf, pd_op
from tests.support.paths import ROOT
from tests.support.program_building import build, run_plainly, transformed

MIB = 1 << 20


def shared(function, *shapes, options="", feed=None):
    """For each buffer that is used again, the types of its values."""
    program = build(function, *shapes)
    transformed(program, f"pd_op_to_kernel,memory_optimize{options}", feed)
    buffers = {}
    for op in program.walk():
        for position, number in op.attrs.get("buffers", ()):
            buffers.setdefault(number, []).append(op.results[position].type.shape)
    return list(buffers.values())


def then(first, second):
    """Buffers for all of `first` die together, and then `second` needs one."""

    def function(*xs):
        alive = [-xs[k] for k in first]
        total = sum(x.sum() for x in alive)
        return pir.sin(xs[second]).sum() + total

    return function


@pytest.mark.parametrize(
    ("size", "expected"),
    [(3, [[(4,), (3,)]]), (4, [[(4,), (4,)]]), (5, [[(8,), (5,)]]), (17, [])],
)
def test_a_value_takes_the_smallest_dead_buffer_that_fits(size, expected):
    assert shared(then([0, 1, 2], 3), [16], [4], [8], [size]) == expected


def test_sizes_are_compared_in_bytes():
    function = lambda x, y: ((-x).sum(), (y > 0).sum())
    assert [(4,), (32,)] in shared(function, [4], [32])
    assert [(4,), (33,)] not in shared(function, [4], [33])


def test_dynamic_sizes_are_ranked_apart():
    assert shared(then([0], 1), [-1, 64], [4]) == []
    assert shared(then([0], 1), [4096], [-1, 2]) == []
    assert shared(then([0], 1), [-1, 4], [-1, 8]) == []
    for rows in (1, 50):  # each -1 is a size of its own, so the buffer may turn out too small
        feed = {"x0": np.ones((5, 8)), "x1": np.ones((rows, 4))}
        assert shared(then([0], 1), [-1, 8], [-1, 4], feed=feed) == [[(-1, 8), (-1, 4)]]


def test_an_op_never_writes_into_what_it_reads():
    chain = lambda x: (((x @ x) @ x) @ x) @ x
    assert shared(chain, [3, 3]) == [[(3, 3)] * 2] * 2


def test_live_fetched_stacked_and_skipped_values_keep_their_buffers():
    def stacked(x):
        _, inlet, outlet = cf.stack_create()
        cf.tuple_push(inlet, [-x])
        return pir.sin(x).sum(), cf.tuple_pop(outlet)[0]

    assert shared(lambda x: (view := (-x)[1:], pir.sin(x).sum(), view.sum())[1:], [4]) == []
    assert shared(lambda x: (-x, pir.sin(x).sum()), [4]) == []
    assert shared(stacked, [4]) == []
    assert shared(then([0], 0), [4]) == [[(4,), (4,)]]
    assert shared(then([0], 0), [4], options="{skip=0}") == []
    assert shared(then([0], 0), [4], options="{min_bytes=33}") == []


def test_a_result_does_not_carry_off_a_larger_buffer():
    assert shared(lambda x, y: ((-x).sum(), -y), [8], [8]) == [[(8,), (8,)]]
    assert shared(lambda x, y: ((-x).sum(), -y), [8], [4]) == []


def test_reuse_never_raises_the_peak():
    def function(x, y):
        total = (-x).sum()
        small = -y  # in the buffer of -x, it would hold all of that during the concat
        return total + pd_op.concat([x, y]).sum() + small.sum()

    assert shared(function, [64], [8]) == []
    report = pir.memory_report(build(function, [64], [8]))
    assert report.after <= report.before


def test_a_loop_body_has_a_pool_of_its_own():
    step = lambda i, y: (((y @ y) @ y) @ y / 8,)
    assert len(shared(lambda x: pir.fori_loop(0, 2, step, (x,)), [2, 2])) == 2


def test_the_report_plans_what_could_not_be_allocated():
    def function(x):
        y = pir.exp(x)
        return pir.tanh(y @ x) @ x

    program = build(function, [32, 16, 1024, 1024], dtype="float32")
    text, size = str(program), 2048 * MIB
    report = pir.memory_report(program)
    assert str(program) == text
    assert report.pool == [(size, 0, ("%0", "%3")), (size, 0, ("%1", "%2"))]
    assert (report.unshared, report.before, report.after) == ((4 * size,), (2 * size,), (2 * size,))
    assert "2 GiB  %0 %3" in str(report)
    assert "buffers = [[0, 0]]" in str(report.program)


def test_the_report_follows_dynamic_sizes_or_given_shapes():
    program = build(lambda x: pir.sin(pir.exp(x)), [-1, 128])
    report = pir.memory_report(program)
    assert (report.before, report.after) == ((0, 2048), (0, 1024))
    assert "peak after:  1 KiB x ?" in str(report)
    assert pir.memory_report(program, {"x0": [4, 128]}).after == (4096,)
    assert pir.memory_report(program, skip=["%0"]).after == (0, 2048)
    assert pir.memory_report(pir.Program()).after == (0,)
    with pytest.raises(pir.Error, match="no feed 'x0' that can have shape"):
        pir.memory_report(program, {"x0": [4, 5]})


@pytest.fixture(scope="module")
def measured():
    return runpy.run_path(str(ROOT / "benchmarks" / "peak_memory.py"))


def test_a_chain_of_elementwise_ops_needs_one_buffer(measured):
    assert measured["chain_peak"](nbytes=4 * MIB) < 1.25


def test_a_training_step_peaks_near_what_must_be_live(measured):
    assert measured["training_peak"](batch=512, width=128) < 1.2


def test_tanh_adds_one_array_for_each_layer_to_a_training_step(measured):
    """Its gradient reads the operand, and the next layer's reads the result."""
    assert measured["training_peak"](batch=512, width=128, activation=pir.tanh) < 2.2


def test_a_fetched_value_outlives_a_reader_that_comes_after_its_fetch():
    kernels = pir.pd_op_to_kernel(build(lambda x: (y := -x, y * y), [999]))
    ops = list(kernels.walk())
    move_before(ops[-2], ops[-3])
    assert pir.InterpreterCore(kernels).run({"x0": np.ones(999)})["out0"].sum() == -999


def branches(x):
    for _ in range(3):
        x = pir.cond(x[0, 0] > 0, lambda: pir.sin(x), lambda: x)  # noqa: B023
    return x


@pytest.mark.parametrize(
    ("function", "rows", "buffers"),
    [
        (lambda x: pd_op.softplus(pd_op.silu(x)), -1, 1),
        (lambda x: pir.sin(y := -x) + y, -1, 2),
        (lambda x: pir.sin(x).reshape(4, -1).T, 1024, 1),
        (branches, 1024, 2),
        (
            lambda x: pir.cond((y := -x)[0, 0] < 0, lambda: y @ x[:512] @ x[:512], lambda: x),
            1024,
            3,
        ),
        (lambda x: pir.fori_loop(0, 3, lambda i, z: (pir.sin(z) * pir.cos(z) + z,), (x,)), 1024, 3),
    ],
)
def test_a_run_peaks_where_the_report_says(measured, function, rows, buffers):
    x, report = np.ones((1024, 512)), pir.memory_report(build(function, [rows, 512]))
    assert report.after[-1] * (len(x) if rows < 0 else 1) == buffers * x.nbytes
    peak = measured["peak_bytes"](pir.InterpreterCore(report.program).run, {"x0": x})
    assert buffers <= peak / x.nbytes < buffers + 0.2


def test_views_of_one_array_are_handed_over_as_arrays_of_their_own():
    function = lambda x: ((e := -x).T, e, e.reshape(4), (-x)[::-1], pd_op.expand(-x, [1, 2, 2]))
    results = list(run_plainly(build(function, [2, 2]), {"x0": np.ones((2, 2))}).values())
    assert not any(np.shares_memory(x, y) for x, y in combinations(results, 2))
    assert all(x.flags.writeable and min(x.strides) >= 0 for x in results)
