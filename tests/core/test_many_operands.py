"""Ops with many operands, whose operand lists are edited by a separate code path."""

import cProfile
import pstats

import numpy as np
import pytest

import pir
from pir.core.operation import set_operand
from pir.dialects import pd_op
from tests.support.program_building import build, run_plainly, transformed


def wide_loop(x, count):
    state = tuple(x * 2 for _ in range(count))
    return pd_op.add_n(pir.fori_loop(0, 2, lambda i, *ys: tuple(y * 1 + x for y in ys), state))


def test_every_use_follows_its_operand():
    program = transformed(build(lambda x: wide_loop(x, 100), [2]), "simplify")
    assert run_plainly(program, {"x0": np.ones(2)})["out0"].tolist() == [400, 400]
    for op in program.walk():
        for position, x in enumerate(op.operands):
            assert (op, position) in [(use.operation, use.index) for use in x.uses]
        assert all(use.operation.operands[use.index] is x for x in op.results for use in x.uses)


def test_edits_are_undone_when_a_cell_or_a_pass_fails():
    program = build(lambda x, y: pd_op.add_n([x] * 100), [], [])
    total, y = program.fetches["out0"].op, program.feeds["x1"].ssa

    def failing(program):
        set_operand(total, 1, y)
        raise ValueError

    set_operand(total, 0, y)
    with pytest.raises(pir.Error, match="failing"):
        pir.PassManager([failing]).run(program)
    set_operand(total, 2, y)
    assert [x is y for x in total.operands[:4]] == [True, False, True, False]
    assert run_plainly(program, {"x0": 1.0, "x1": 1000.0})["out0"] == 2098


def test_the_calls_of_simplify_grow_no_faster_than_the_operands():
    def calls(count):
        program, profile = build(lambda x: wide_loop(x, count), [2]), cProfile.Profile()
        profile.runcall(pir.PassManager("simplify").run, program)
        return pstats.Stats(profile).total_calls

    assert calls(400) < 4.2 * calls(100)


def test_checks_for_nan_grow_no_faster_than_the_operands():
    def size(count):
        joined = lambda x: pir.concat([x * k for k in range(count)]).sum()
        checked = pir.debug.stop_at_nan(pir.trace(pir.grad(joined), np.ones(2)))
        return sum(len(op.operands) for op in checked.walk())

    assert size(80) < 4.2 * size(20)


def test_an_error_counts_many_operands_instead_of_listing_them():
    with pytest.raises(pir.Error, match=r"received 1,000 of tensor<2x2xf64>, 1 of tensor<2xf64>$"):
        build(lambda x: pir.concat([x] * 1000 + [x[0]]), [2, 2])
