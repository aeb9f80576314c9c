"""What a profile counts, and that it leaves the run as it is."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.cli import main
from pir.dialects import builtin, cf, pd_op


def triangle(x):
    def row(i, x):
        return pir.fori_loop(0, i, lambda j, x: (pir.sin(x),), (x,))

    def maybe(i, x):
        return pir.cond(i % 2 == 0, lambda: row(i, x), lambda: (x,))

    return pir.fori_loop(0, 7, maybe, (x,))[0].sum()


@pytest.mark.parametrize("native", [False, True])
def test_calls_trips_and_tapes_are_exact(native):
    x, gradient = np.linspace(0, 1, 50), pir.jit(pir.value_and_grad(triangle), native=native)
    report = pir.profile(gradient, x)
    assert_allclose(report.results[1], gradient(x)[1])
    loops = [(op.is_backward, op.calls, op.trips) for op in report.ops if op.trips is not None]
    assert loops == [(False, 1, 7), (False, 4, 12), (True, 1, 7), (True, 4, 12)]
    (sin,) = (op for op in report.ops if op.name == "pd_op.sin")
    assert (sin.calls, sin.region, sin.seconds is None) == (12, 0 if native else None, native)
    assert sin.where == f"test_profile.py:{triangle.__code__.co_firstlineno + 2}"
    assert "pir.sin(x)" in sin.code
    assert max((tape.peak_bytes, tape.pushes) for tape in report.tapes) == (12 * x.nbytes, 12)
    assert not any(op.why_not_native for op in report.ops)
    assert "pd_op.while (backward" in repr(report) and "4.688 KiB" in report._repr_html_()


@pytest.mark.parametrize("native", [False, True])
def test_the_spans_of_a_trace_nest(native, tmp_path):
    report = pir.profile(triangle, np.ones(50), native=native)
    report.save_trace(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    if native:
        outer, inner = events
    else:
        outer = next(event for event in events if event["name"] == "pd_op.while")
        *others, inner = (event for event in events if event["name"] == "pd_op.sin")
        assert len(others) == 11
    assert outer["ts"] <= inner["ts"] < inner["ts"] + inner["dur"] <= outer["ts"] + outer["dur"]
    assert round(outer["dur"] * 1e3) <= round(report.seconds * 1e9) and inner["ph"] == "X"


def test_the_reasons_that_ops_are_not_compiled():
    @pir.define_op("test.opaque")
    class Opaque(pir.OpDef):
        differentiable = False
        has_effect = True  # or native code would call it

        def infer(self, x):
            return x

        def kernel(self, xp, x):
            return x

    def mixed(x):
        (y,) = pir.fori_loop(0, 3, lambda i, y: (pir.sin(y) * Opaque(y),), (x,))
        return y.sum(), pd_op.pool2d(y[y > 0.1][None, None, None], (1, 2))

    report = pir.profile(pir.grad(mixed, has_aux=True), np.ones(3))
    reasons = {op.name: op.why_not_native for op in report.ops if op.why_not_native}
    assert reasons["test.opaque"] == "it has only an array kernel"
    assert reasons["pd_op.while"] == "it holds an op that is not"
    assert reasons["cf.tuple_push"] == "its stack is used outside one native region"
    assert any("sizes that are known only at run time" in x for x in reasons.values())
    assert "Not in native code" in repr(report)


def test_a_tape_of_growing_entries_is_weighed_as_it_runs():
    program = pir.Program()
    with pir.Builder(program.block):
        x = pd_op.data("x", [-1], "float64")
        loop = pd_op.while_(x.sum() < 8, [x])
        with pir.Builder(loop.body):
            twice = pir.concat([loop.args[0] ** 2] * 2)
            cf.yield_([twice.sum() < 8, twice])
        pd_op.fetch(pir.append_backward(loop.results[0])[x], "slope")
    (tape,) = pir.profile(program, {"x": np.ones(1)}).tapes
    assert tape.pushes == 3 and tape.peak_bytes % (8 * (1 + 2 + 4)) == 0 < tape.peak_bytes


def test_a_region_that_meets_nan_and_runs_again_is_counted_once():
    def masked(x):
        return pir.fori_loop(0, 3, lambda i, x: (pir.where(x > 0, pir.sqrt(x), x),), (x,))[0].sum()

    report = pir.profile(pir.grad(masked), np.array([1.0, -1.0]))
    assert_allclose(report.results, [0.125, 1])
    assert [op.trips for op in report.ops if op.trips] == [3, 3]


def test_a_profile_prints_once_and_changes_no_parameter(capsys):
    program = pir.Program()
    with pir.Builder(program.block):
        w = builtin.parameter("w", 1.0)
        pir.debug.print(w)
        builtin.set_parameter(w + 1, "w")
        pd_op.fetch(w * 10, "y")
    core = pir.compile(program)
    core.run()
    assert pir.profile(core).results == pir.profile(program, scope=core.scope).results == {"y": 20}
    assert core.scope["w"] == 2 and capsys.readouterr().out == "1.0\n2.0\n2.0\n"


def test_meters_that_were_read_from_text_count_nothing(run):
    text = 'debug.start() {meter = "m"} debug.tally() {meter = "m", amount = 1}'
    assert run(pir.parse(text + ' debug.watch() {listener = "x"}')) == {}


def test_the_command_line_profiles(tmp_path, capsys):
    pir.save(pir.trace(triangle, np.ones(2)), path := str(tmp_path / "model.pir"))
    assert main(["run", path, "--profile", "[0, 0]"]) == 0
    out, err = capsys.readouterr()
    assert out == "out: tensor<f64>\n0.0\n" and "native region 0" in err
    assert main(["run", path, "[0, 0]", "--no-native", "--trace", str(tmp_path / "t.json")]) == 0
    assert "pd_op.sin" in (tmp_path / "t.json").read_text()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [((3,), "expected a function"), ((pir.trace(pir.exp, 1.0),), "feed 'x' is missing")],
)
def test_what_cannot_be_profiled_is_named(arguments, message):
    with pytest.raises(pir.Error, match=message):
        pir.profile(*arguments)
