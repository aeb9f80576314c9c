from functools import partial

import pytest

import pir


@pytest.fixture(params=["plain", "optimised", "native", "reparsed"])
def run(request):
    """Runs a program in each of the ways there are."""

    def run(program, feed=None):
        if request.param == "plain":
            return pir.InterpreterCore(pir.pd_op_to_kernel(program, pir.CPUPlace())).run(feed)
        if request.param == "reparsed":
            text = str(program)
            program = pir.parse(text)
            assert str(program) == text
        return pir.compile(program, native=request.param != "optimised").run(feed)

    return run


@pytest.fixture(params=[False, True], ids=["numpy", "native"])
def jit(request):
    return partial(pir.jit, native=request.param)
