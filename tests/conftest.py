import importlib
import sys
from functools import partial

import pytest
from building import run_plainly

import pir


def pytest_collection_modifyitems(config, items):
    """Tests that need a GPU run only if `-m` names them, whichever other marks they have."""
    if "gpu" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("gpu")])
        items[:] = [x for x in items if not x.get_closest_marker("gpu")]


@pytest.fixture(params=["plain", "optimised", "native", "reparsed"])
def run(request):
    """Runs a program in each of the ways there are."""

    def run(program, feed=None):
        if request.param == "plain":
            return run_plainly(program, feed)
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
    monkeypatch.setattr(
        "pir.interpreter.cuda.generated_kernel.to_ptx", cupy_stand_in.modules.to_ptx
    )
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
