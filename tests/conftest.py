import gc
import importlib
import shutil
import sys
import zlib
from functools import partial
from itertools import product
from typing import NamedTuple

import pytest

import pir
from tests.support import on_cuda, paddle_cases
from tests.support.op_table import ROWS, samples_of
from tests.support.program_building import run_plainly

# The ways in which the fixtures `jit` and `run` can run a program.
ON_CPU = {"jit": ["numpy", "native"], "run": ["plain", "optimised", "native", "reparsed"]}
ON_CUDA = {"jit": ["compiled"], "run": ["plain", "compiled"]}


class CudaWay(NamedTuple):
    device: str
    kernels: str
    name: str

    def param(self):
        marks = [pytest.mark.gpu] if self.device == "gpu" else []
        marks += [pytest.mark.thorough] if self.kernels == "generated" else []
        return pytest.param(self, id="-".join(("cuda", *self)), marks=marks)

    def place(self, request):
        if self.device == "stand-in":
            request.getfixturevalue("machine")
        return pir.CUDAPlace(0, generate=self.kernels == "generated")


def pytest_generate_tests(metafunc):
    """A test that takes `jit` or `run` runs in each way on the CPU, and if marked, on CUDA."""
    marker = metafunc.definition.get_closest_marker
    for fixture, ways in ON_CPU.items():
        if fixture not in metafunc.fixturenames:
            continue
        if marker("also_on_cuda") and not marker("cpu_only"):
            choices = product(["stand-in", "gpu"], ["cupy", "generated"], ON_CUDA[fixture])
            ways = [*ways, *(CudaWay(*choice).param() for choice in choices)]
        metafunc.parametrize(fixture, ways, indirect=True)


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("sampled") and zlib.crc32(item.name.encode()) % 4:
            item.add_marker("thorough")
    # Tests that need a GPU run only if `-m` names them, whichever other marks they have.
    if "gpu" not in config.option.markexpr:
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("gpu")])
        items[:] = [x for x in items if not x.get_closest_marker("gpu")]


def pytest_collection_finish():
    """Scanning the modules and all collected tests for cycles would take a seventh of the run."""
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture
def run(request):
    """Runs a program in each of the ways there are."""
    if isinstance(way := request.param, CudaWay):
        core = on_cuda.plainly if way.name == "plain" else on_cuda.compiled
        place = way.place(request)
        return lambda program, feed=None: core(program, place).run(feed)

    def run(program, feed=None):
        if way == "plain":
            return run_plainly(program, feed)
        if way == "reparsed":
            text = str(program)
            program = pir.parse(text)
            assert str(program) == text
        return pir.compile(program, native=way != "optimised").run(feed)

    return run


@pytest.fixture
def jit(request):
    if isinstance(way := request.param, CudaWay):
        return partial(on_cuda.jit, place=way.place(request))
    return partial(pir.jit, native=way == "native")


@pytest.fixture(params=range(len(ROWS)), ids=[row.op for row in ROWS])
def samples(request):
    """The cases of each row of the op table, with their operands drawn."""
    return samples_of(request.param)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    """A folder with the models that Paddle saved."""
    shutil.unpack_archive(paddle_cases.ARCHIVE, folder := tmp_path_factory.mktemp("models"))
    return folder


def _forget_compiled_functions():
    """They hold the module that was CuPy when they were compiled."""
    sys.modules["pir.frontend.jit"]._shared._entries.clear()


@pytest.fixture
def machine(monkeypatch):
    """Puts the stand-in in CuPy's place, and gives the machine that it simulates."""
    from tests.support import cupy_stand_in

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
