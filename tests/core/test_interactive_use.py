"""Cells that run twice or fail halfway, short tracebacks, help and completion."""

import inspect
import pickle
import pydoc
import traceback

import numpy as np
import pytest
from IPython.core.completer import provisionalcompleter
from IPython.core.interactiveshell import InteractiveShell
from traitlets.config import Config

import pir
from pir.core.ir.registry import DEFINITIONS
from pir.dialects import builtin, cf, pd_op

DECLARE = """
with pir.Builder(program.block):
    x = pd_op.data("x", [], "float64")
    stack, inlet, outlet = cf.stack_create()
    loop = pd_op.while_(x < 100, [x])
"""
BODY = """
with pir.Builder(loop.body):
    cf.tuple_push(inlet, loop.args)
    square = loop.args[0] * loop.args[0]
    cf.yield_([square < 100, square])
"""
GRADIENT = """
grads = pir.append_backward(loop.results[0])
with pir.Builder(program.block):
    pd_op.fetch(cf.stack_size(stack), "iterations")
    pd_op.fetch(grads[x], "slope")
"""


class Notebook:
    def __init__(self, shell):
        self.shell = shell
        self.run("import pir; from pir.dialects import *; program = pir.Program()")

    def run(self, *cells, cell_id=None):
        for cell in cells:
            request = {"msg_id": self.shell.execution_count}
            self.shell.parent_header = {"metadata": {"cellId": cell_id}, "header": request}
            self.shell.run_cell(cell, store_history=True).raise_error()

    @property
    def program(self):
        return self.shell.user_ns["program"]

    def results(self):
        return pir.compile(self.program, native=False).run({"x": 2.0})


@pytest.fixture
def notebook(tmp_path):
    config = Config({"HistoryManager": {"enabled": False}})
    shell = InteractiveShell.instance(config=config, ipython_dir=str(tmp_path))
    yield Notebook(shell)
    shell.restore_sys_module_state()
    InteractiveShell.clear_instance()


@pytest.mark.parametrize(
    "order", ["DDBG", "DBBG", "DBGG", "DBGBG", "DBGDBG", "DBGOG", "DBGOBG", "DBGGGBBG"]
)
def test_cells_that_run_again_give_the_program_of_a_fresh_run(notebook, order):
    optimise = 'pir.PassManager("simplify").run(program)'
    cells = {"D": DECLARE, "B": BODY, "G": GRADIENT, "O": optimise}
    notebook.run(DECLARE, BODY, GRADIENT)
    fresh = str(notebook.program)
    notebook.run("program = pir.Program()", *(cells[letter] for letter in order))
    assert str(notebook.program) == fresh
    assert notebook.results() == {"iterations": 3, "slope": 1024}


def test_an_edited_cell_replaces_its_ops(notebook):
    notebook.run(DECLARE, cell_id="first")
    notebook.run(BODY, cell_id="second")
    notebook.run(BODY.replace("100", "10"), cell_id="second")
    notebook.run(GRADIENT, cell_id="third")
    assert notebook.results() == {"iterations": 2, "slope": 32}


def test_a_cell_may_open_a_program_many_times(notebook):
    cell = """
def add(k):
    with pir.Builder(program.block):
        pd_op.fetch(x + k, f"y{k}")
with pir.Builder(program.block):
    x = pd_op.data("x", [], "float64")
for k in range(3):
    add(k)
add(3)
"""
    notebook.run(cell, cell)
    notebook.run("program = pir.Program()")
    notebook.run(cell, cell, cell_id="only")
    assert notebook.results() == {"y0": 2, "y1": 3, "y2": 4, "y3": 5}


def test_another_cell_cannot_take_a_name(notebook):
    notebook.run('with pir.Builder(program.block): builtin.parameter("w", 1.0)')
    with pytest.raises(pir.Error, match=r"In\[3\]:1: .* 'w' is already taken, at In\[2\]:1"):
        notebook.run('with pir.Builder(program.block): builtin.parameter("w", 2.0)')


def test_work_goes_on_after_a_cell_fails_halfway(notebook):
    with pytest.raises(NameError):
        notebook.run(DECLARE + "    misspelt")
    assert not list(notebook.program.walk())
    notebook.run(DECLARE)
    with pytest.raises(pir.Error, match="yields 1 values"):
        notebook.run(BODY.replace("square < 100, ", ""))
    notebook.run(BODY, GRADIENT)
    assert notebook.results() == {"iterations": 3, "slope": 1024}


@pytest.mark.parametrize(
    ("use", "message"),
    [
        ("with pir.Builder(program.block): old + 1", "an earlier cell ran again"),
        ("pir.append_backward(old)", "no longer part of a program"),
        ("with pir.Builder(pir.Program().block): x + 1", "another program"),
        ("with pir.Builder(program.block): square + 1", "loop body or branch"),
        ("x + 1", "no builder is open"),
    ],
)
def test_a_value_that_is_out_of_scope_is_a_clear_error(notebook, use, message):
    notebook.run(DECLARE, "old = x", DECLARE, BODY)
    with pytest.raises(pir.Error, match=message):
        notebook.run(use)


def frames_of(error):
    return [frame.name for frame in traceback.extract_tb(error.__traceback__)]


def in_a_builder():
    with pir.Builder(pir.Program().block):
        pir.sum(pd_op.data("x", [2]), axis=3)


def failing_pass(program):
    raise ValueError


@pytest.mark.parametrize(
    "mistake",
    [
        in_a_builder,
        lambda: pir.sum(np.ones(2), axis=3),
        lambda: pir.linalg.cholesky(np.ones(2)),
        lambda: pir.sum(),
        lambda: pd_op.add(np.ones(2), np.ones(3)),
        lambda: pir.trace(pir.exp, 1.0).feeds["x"] * 2,
        lambda: pir.compile(pir.trace(pir.exp, 1.0), native=False).run({}),
        lambda: pir.jit(pir.take)(np.ones(2), np.array([5])),
        lambda: pir.jit(pir.take, native=False)(np.ones(2), np.array([5])),
        lambda: pir.parse("%0 = nonsense"),
        lambda: pir.PassManager([failing_pass]).run(pir.Program()),
    ],
)
def test_a_traceback_ends_at_the_users_line(mistake):
    with pytest.raises((pir.Error, TypeError)) as caught:
        mistake()
    assert frames_of(caught.value)[1:] == [mistake.__name__]


@pytest.mark.parametrize("mistake", [lambda x: x @ x, lambda x: 1 // 0, lambda x: np.sum(x, 4)])
def test_a_traceback_through_nested_traces_has_only_the_users_frames(mistake):
    def model(x):
        return pir.fori_loop(0, 3, lambda i, x: (mistake(x),), (x,))[0]

    with pytest.raises((pir.Error, ZeroDivisionError)) as caught:
        pir.jit(pir.grad(model))(1.0)
    assert frames_of(caught.value)[1:] == ["model", "<lambda>", "<lambda>"]


def test_pirs_frames_stay_on_request_and_for_its_own_bugs(monkeypatch):
    monkeypatch.setattr(pd_op.exp, "dtypes", None)
    with pytest.raises(TypeError) as caught:
        pir.jit(lambda x: pir.exp(x))(1.0)
    assert frames_of(caught.value)[-1] == "__call__"
    monkeypatch.setenv("PIR_FULL_TRACEBACKS", "1")
    with pytest.raises(pir.Error) as caught:
        in_a_builder()
    assert "__call__" in frames_of(caught.value)


def test_help_gives_each_ops_signature_and_meaning():
    for op in DEFINITIONS.values():
        if op.is_built_in and not op.name.startswith("pd_kernel."):
            text = pydoc.plaintext.document(op)
            assert f"{op.name}{inspect.signature(op)}" in text
            assert op.description and "*arguments" not in text, op.name
    assert "pd_op.add_grad(x, y, out_grad, *, wrt=None)" in pydoc.render_doc(pd_op.add_grad)
    assert str(inspect.signature(builtin.parameter)) == "(name, array)"
    assert str(inspect.signature(cf.tuple_pop)) == "(outlet, types=None)"
    assert pickle.loads(pickle.dumps(pir.sum)) is pir.sum


def test_tab_completes_ops(notebook):
    notebook.shell.Completer.use_jedi = False
    with provisionalcompleter():
        found = [each.text for each in notebook.shell.Completer.completions("pd_op.sig", 9)]
    assert {".sigmoid", ".sigmoid_grad", ".sign"} <= set(found)
    assert "while_" in dir(pd_op) and "while" not in dir(pd_op)


def test_reprs_are_short(notebook):
    notebook.run(DECLARE, BODY, GRADIENT)
    names = notebook.shell.user_ns
    assert repr(names["x"]) == "<%x = pd_op.data: tensor<f64> at In[2]:2>"
    assert repr(names["loop"].args[0]) == "<loop argument: tensor<f64> at In[2]:4>"
    assert repr(names["square"].op) == (
        "<pd_op.multiply: (tensor<f64>, tensor<f64>) -> (tensor<f64>) at In[3]:3>"
    )
    assert repr(names["loop"]).endswith("at In[2]:4, holding 6 ops>")
    assert repr(pir.compile(notebook.program, native=False)) == (
        "<InterpreterCore (x: tensor<f64>) -> (iterations, slope), 0 parameters>"
    )
    assert repr(pir.Scope({f"w{k}": 1.0 for k in range(100)})).endswith(", ... 94 more})")


@pytest.mark.parametrize("transform", [pir.jit, pir.grad, pir.vmap, pir.debug.stop_at_nan])
def test_a_call_with_the_wrong_arguments_ends_at_the_users_line(transform):
    def f(x, scale):
        return len(scale)

    with pytest.raises(TypeError, match=r"call of f: missing .* 'scale'") as caught:
        transform(f)(np.ones(2))
    ours = [frame for frame in traceback.extract_tb(caught.tb) if frame.filename == __file__]
    assert len(traceback.extract_tb(caught.tb)) == len(ours) == 1
    with pytest.raises(TypeError, match="has no len"):
        transform(f)(np.ones(2), None)
