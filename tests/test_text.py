"""Printed IR parses back exactly, and the verifier refuses what the builder would."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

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
def test_faults_in_text_are_named(old, new, message):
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
    assert "test_text.py" in text
    assert pir.parse(text).text(locations=True) == text
