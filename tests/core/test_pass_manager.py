"""The registry, pipeline text, reports, and what a failing pass leaves behind."""

import gc
import io

import numpy as np
import pytest

import pir
from pir.core.operation import erase
from pir.dialects import cf, pd_op
from pir.lowering.pipeline import lower


def repetitive():
    """Has work for cse, licm and dce, with a dead loop variable."""
    program = pir.Program()
    with pir.Builder(program.block):
        x = pd_op.data("x", [], "float64")
        loop = pd_op.while_(x < 100, [x, x])
        with pir.Builder(loop.body):
            y = loop.args[0] + pd_op.exp(x) + pd_op.exp(x)
            cf.yield_([y < 100, y, loop.args[1] * 2])
        pd_op.fetch(loop.results[0], "y")
    return program, x


def test_the_report_counts_each_pass():
    program, _ = repetitive()
    before = len(list(program.walk()))
    report = pir.PassManager(" cse , dce").run(program)
    assert [run.name for run in report] == ["cse", "dce"]
    assert before == report[0].ops_before > report[0].ops_after == report[1].ops_before
    assert report[1].ops_after == len(list(program.walk()))
    assert str(report).splitlines()[1].startswith("cse")


def test_options_in_the_text_take_the_kind_of_their_default():
    seen = []

    @pir.register_pass
    def note(program, *, level=1, rate=0.5, loud=False, names=(), label=""):
        seen.append((level, rate, loud, names, label))
        return 7

    pipeline = 'note{level=3 rate=2 loud names=a label="x, y"},note{names=a,b},note'
    report = pir.PassManager([pipeline, ("note", {"level": 9}), note]).run(pir.Program())
    assert seen[:2] == [(3, 2, True, ("a",), "x, y"), (1, 0.5, False, ("a", "b"), "")]
    assert [options[0] for options in seen[2:]] == [1, 9, 1]
    assert {run.changes for run in report} == {7}
    with pytest.raises(pir.Error, match="option level of pass note takes one int"):
        pir.PassManager("note{level=high}")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("{rate=1e-3 loud=False}", {"rate": 0.001, "loud": False}),
        (" { rate = -2.5e1 } ", {"rate": -25.0}),
        (
            "{names=%0, %h.1,权重 op=pd_op.exp}",
            {"names": ("%0", "%h.1", "权重"), "op": "pd_op.exp"},
        ),
        ('{op=" a = {b}, c" other=3}', {"op": " a = {b}, c", "other": 3}),
    ],
)
def test_options_are_read_as_people_write_them(text, expected):
    @pir.register_pass(name="with-options")
    def anything(program, *, rate=0.5, loud=True, names=(), op="", **others):
        pass

    assert pir.PassManager(f"with-options{text}").steps[0].options == expected


def test_a_pipeline_is_made_of_any_kind_of_pass():
    nested = lambda program: pir.PassManager("cse").run(program)
    counting = lambda program, *, count: np.int64(count)
    parts = [nested, (counting, {"count": 4}), pir.PassManager("licm"), (x for x in ["dce"])]
    report = pir.PassManager(parts).run(repetitive()[0])
    assert [run.name for run in report[2:]] == ["licm", "dce"]
    assert [run.changes for run in report[:2]] == [2, 4]


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (lambda program, *, level: None, "missing a required .*'level'"),
        ("csee", "did you mean cse"),
        ("cse{level=2}", "cse has no option level"),
        ("cse{", "cannot read this pipeline"),
        ("cse;dce", "cannot read this pipeline"),
        ([3], "3 is not a pass"),
    ],
)
def test_a_bad_pipeline_is_refused_at_once(pipeline, message):
    with pytest.raises(pir.Error, match=message):
        pir.PassManager(pipeline)


def test_a_built_in_pass_cannot_be_replaced():
    with pytest.raises(pir.Error, match="own passes"):
        pir.register_pass(lambda program: None, "cse")


def crash(program):
    raise KeyError("oops")


def drop_exp(program):
    erase(next(op for op in program.walk() if op.name == "pd_op.exp"))


@pytest.mark.parametrize(
    ("pipeline", "message"),
    [
        (["simplify,pd_op_to_kernel", crash], "pass crash failed\n.*KeyError.*\n.*after simplify"),
        (["dce", drop_exp, "licm"], "invalid after pass drop_exp"),
        (["dce", lambda program: program.clone()], "it returned a Program"),
    ],
)
def test_a_failure_names_the_pass_and_restores_the_program(pipeline, message):
    program, x = repetitive()
    text, expected = str(program), pir.compile(program, native=False).run({"x": 1.0})["y"]
    with pytest.raises(pir.Error, match=message):
        pir.PassManager(pipeline, verify_each=True).run(program)
    assert str(program) == text
    assert gc.isenabled()
    with pir.Builder(program.block):  # handles from before still work
        pd_op.fetch(x + 1, "next")
    pir.PassManager("simplify").run(program)
    assert pir.compile(program, native=False).run({"x": 1.0}) == {"y": expected, "next": 2}


def test_a_broken_result_is_caught_without_verify_each():
    with pytest.raises(pir.Error, match="verify_each=True"):
        pir.PassManager([drop_exp, "cse"]).run(repetitive()[0])


def test_each_stage_can_be_printed_and_observed():
    file, seen = io.StringIO(), []
    observe = lambda name, program: seen.append((name, str(program).count("pd_op.exp")))
    pir.PassManager("dce,cse", print_each=file, after_each=observe).run(repetitive()[0])
    assert seen == [("dce", 2), ("cse", 1)]
    assert file.getvalue().startswith("// after dce\nbuiltin.module")


def test_a_pipeline_can_lower_a_program():
    program, _ = repetitive()
    pir.PassManager("simplify,pd_op_to_kernel{place=cpu}").run(program)
    assert pir.InterpreterCore(program).run({"x": 0.0})["y"] == np.float64(100)


@pytest.mark.parametrize("native", [False, True])
def test_every_stage_of_lowering_verifies_and_parses(native):
    names = []

    def check(name, program):
        names.append(name)
        program.verify()
        assert str(pir.parse(str(program))) == str(program)

    lower(repetitive()[0], {}, pir.CPUPlace(), native, check)
    assert names[0] == "specialise"
    assert ("outline_native_regions" in names) == native
