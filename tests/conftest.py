import importlib
import sys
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


def _forget_compiled_functions():
    """They hold the module that was CuPy when they were compiled."""
    sys.modules["pir.frontend.jit"]._shared._entries.clear()


@pytest.fixture
def machine(monkeypatch):
    """Puts the stand-in in CuPy's place, and gives the machine that it simulates."""
    import cupy_stand_in

    for name, module in cupy_stand_in.MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setattr("pir.interpreter.cuda.generated.to_ptx", cupy_stand_in.modules.to_ptx)
    cupy_stand_in.machine.reset()
    _forget_compiled_functions()
    yield cupy_stand_in.machine
    _forget_compiled_functions()


@pytest.fixture(params=["stand-in", pytest.param("gpu", marks=pytest.mark.gpu)])
def cupy(request):
    """The stand-in, or under `pytest -m gpu` CuPy itself."""
    if request.param == "stand-in":
        request.getfixturevalue("machine")
    return importlib.import_module("cupy")
