"""Printed IR parses back exactly, and the verifier refuses what the builder would."""

import re

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from xdsl.transforms.dead_code_elimination import dce

import pir
from pir.dialects import builtin, pd_op


def round_trip(program):
    parsed = pir.parse(str(program))
    assert str(parsed) == str(program)
    return parsed


@pytest.mark.parametrize("value", [np.nan, -np.nan, -0.0, np.inf, -np.inf, 5e-324, 1e22, 0.1])
def test_floats_keep_their_bits(value):
    program = pir.Program()
    with pir.Builder(program.block):
        pd_op.fetch(pd_op.full([], value, "float64"), "scalar")
        pd_op.fetch(builtin.parameter("few", np.full(2, value)), "few")
        pd_op.fetch(builtin.parameter("many", np.full(99, value)), "many")
    for array in pir.compile(round_trip(program)).run().values():
        assert array.tobytes() == np.full(array.shape, value).tobytes()


@pytest.mark.parametrize("name", ["权重", "вес", 'a"b\\c\n', "", "{-# x", "0", "x'); import os #"])
def test_names_stay_text(run, name):
    program = pir.Program()
    with pir.Builder(program.block):
        pd_op.fetch(pd_op.data(name, [2], "int32") + 1, name)
    assert_array_equal(run(program, {name: np.int32([1, 2])})[name], [2, 3])


LOOP = """builtin.module {
  %x = pd_op.data() {name = "x", shape = [], dtype = f32} : tensor<f32>
  %0 = pd_op.less_than(%x, %x) : tensor<i1>
  %1, %2, %3 = cf.stack_create() : !cf.stack, !cf.inlet, !cf.outlet
  %4 = pd_op.while(%0, %x) : tensor<f32> {
  ^bb0(%arg0: tensor<f32>):
    cf.tuple_push(%2, %arg0)
    %5 = pd_op.add(%arg0, %x) : tensor<f32>
    cf.yield(%0, %5)
  }
  %6 = cf.tuple_pop(%3) : tensor<f32>
  pd_op.fetch(%4) {name = "y"}
}"""


@pytest.mark.parametrize(
    "saved", [LOOP, "\ufeff" + LOOP.replace("\n", "\r\n"), LOOP.replace(" ", " \t") + " // end"]
)
def test_text_as_people_save_it(saved):
    assert str(pir.parse(saved)) == LOOP


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("fetch(%4)", "fetch(%5)", "12:15: %5 is not defined above"),
        ("    cf.yield(%0, %5)\n", "", "does not end in cf.yield"),
        ("cf.yield(%0, %5)", "cf.yield(%0, %0)", "loop variable 0 changes type"),
        ("cf.yield(%0, %5)", "cf.yield(%5, %5)", "must be a bool"),
        ("(%3) : tensor<f32>", "(%3) : tensor<f64>", "pop does not match"),
        ("(%3) :", "(%2) :", "must be a !cf.outlet"),
        ("%x) : tensor<i1>", "%x) : tensor<2xi1>", "do not follow"),
        ("pd_op.add", "pd_op.addd", "did you mean pd_op.add"),
        ('"y"}', '"y}', "12:"),
    ],
)
def test_errors_in_text_are_named(old, new, message):
    with pytest.raises(pir.Error, match=message):
        pir.parse(LOOP.replace(old, new))


def test_the_verifier_checks_dominance():
    program = pir.parse(LOOP)
    *_, add, _, _, fetch = program.walk()
    fetch.operands = add.results
    with pytest.raises(pir.Error, match="not defined on every path"):
        program.verify()


def test_locations_survive_on_request():
    program = pir.Program()
    with pir.Builder(program.block):
        pd_op.data("x", [1])
    text = program.text(locations=True)
    assert "test_printer_and_parser.py" in text
    assert pir.parse(text).text(locations=True) == text


def test_any_name_of_python_survives():
    @pir.define_op("test.shifted")
    def shifted(x, *, décalage=1.0):
        return x + décalage

    program = pir.trace(lambda arg0: shifted(arg0, décalage=2.0), 1.0)
    assert pir.compile(round_trip(program), native=False).run({"arg0": 1.0})["out"] == 3
    with pytest.raises(pir.Error, match="cannot be an attribute"):
        shifted(1.0, décalage={1})


def constant(numbers, kind):
    return f"%0 = pd_op.assign_value() {{values = dense<{numbers}> : {kind}}} : {kind}"


@pytest.mark.parametrize(
    ("numbers", "kind", "message"),
    [
        ("[1.5, 2.7]", "tensor<2xi32>", "cannot hold"),
        ('[none, "2"]', "tensor<2xf32>", "cannot hold"),
        ("[300]", "tensor<1xui8>", "out of bounds"),
        ("[[1, 2, 3], [4, 5, 6]]", "tensor<3x2xi32>", r"shape \[2, 3\] do not make"),
    ],
)
def test_numbers_that_do_not_fit_their_type_are_refused(numbers, kind, message):
    with pytest.raises(pir.Error, match=message):
        pir.parse(constant(numbers, kind))


def test_numbers_may_be_listed_flat_and_as_integers():
    parsed = pir.parse(constant("[1, 2, 3, 4]", "tensor<2x2xf32>"))
    assert "dense<[[1.0, 2.0], [3.0, 4.0]]>" in str(parsed)


def test_xdsl_can_print_a_program_and_knows_its_effects():
    program = pir.trace(lambda x: (pir.sin(x), pir.debug.print(x), -x)[-1], 1.0)
    dce(program.module)
    names = re.findall(r'"\w+\.(\w+)"\(', str(program.module))
    assert names == ["data", "print", "negative", "fetch"]
