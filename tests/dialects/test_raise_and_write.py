"""Raising the user's exception, and writing text, from compiled code."""

import traceback

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects.debug import raise_, write
from pir.interpreter.cache.fingerprint import fingerprint


class Diverged(ValueError):
    __slots__ = ("limit",)

    def __init__(self, step, *, limit):
        super().__init__(f"step {step} passed {{{limit}}}")
        self.step, self.limit = step, limit


def fail_if(test, *arguments):
    pir.cond(test, lambda: raise_(*arguments), lambda: None)


NOTE = f"raised at {__file__}:{fail_if.__code__.co_firstlineno + 1}"


def checked(*arguments):
    return lambda x: fail_if(x < 0, *arguments) or 2 * x


def raised(function, *args):
    with pytest.raises(BaseException) as caught:
        function(*args)
    return caught.value


ERRORS = [
    ValueError("a {b}"),
    IndexError(1, 2),
    AssertionError(),
    KeyError("k"),
    MemoryError("mine"),
    StopIteration(3),
    OSError(2, "missing", "file"),
    UnicodeDecodeError("ascii", b"a", 0, 1, "why"),
    ExceptionGroup("both", [ValueError(), KeyError()]),
    pir.Error("mine", hint="a hint"),
    Diverged(3, limit=1.5),
]


@pytest.mark.also_on_cuda
@pytest.mark.parametrize("error", ERRORS, ids=lambda error: type(error).__name__)
def test_each_run_raises_a_fresh_copy(error, jit):
    f = jit(checked(error))
    first, second = raised(f, -1.0), raised(f, -1.0)
    assert f(1.0) == 2 and first is not second and not hasattr(error, "__notes__")
    for found in (first, second):
        assert (type(found), found.args, str(found)) == (type(error), error.args, str(error))
        assert vars(found) == {**vars(error), "__notes__": [NOTE]}
        assert getattr(found, "limit", None) == getattr(error, "limit", None)
        assert all("tests" in x.filename for x in traceback.extract_tb(found.__traceback__))


def halve(x, count=5, checkpoints=None):
    def step(i, x):
        fail_if(x < 1, Diverged(0, limit=1), "{:.2f} in iteration {}", [x, i])
        return (x / 2,)

    return pir.fori_loop(0, count, step, (x,), checkpoints)[0]


TRANSFORMED = {
    "plain": (halve, 2),
    "grad": (pir.grad(halve), 1 / 32),
    "second derivative": (pir.grad(pir.grad(halve)), 0),
    "checkpoints": (pir.grad(lambda x: halve(x, checkpoints=2)), 1 / 32),
    "jvp": (lambda x: pir.jvp(halve, (x,), (1.0,))[1], 1 / 32),
    "unused": (lambda x: (halve(x), x)[1], 64),
    "unused under grad": (pir.grad(lambda x: (halve(x), x)[1]), 1),
}


@pytest.mark.also_on_cuda
@pytest.mark.parametrize("name", TRANSFORMED)
def test_a_loop_raises_only_where_it_is_reached(name, jit):
    function, expected = TRANSFORMED[name]
    for f in (function, jit(function)):
        assert f(64.0) == expected
        error = raised(f, 3.0)
        assert (type(error), error.args, error.limit) == (Diverged, ("0.75 in iteration 2",), 1)


def test_a_loop_that_may_raise_stays_native():
    ops = pir.compile(pir.trace(halve, 1.0)).kernel_program().walk()
    (loop,) = (op for op in ops if op.name == "pd_op.while")
    assert loop.parent_op().name == "pd_kernel.jit_kernel"


def test_it_is_not_hoisted_out_of_a_loop(jit):
    f = jit(lambda n: pir.fori_loop(0, n, lambda i: raise_(KeyError()) or (), ()))
    assert f(0) == () and type(raised(f, 1)) is KeyError


def test_it_comes_before_the_failure_that_it_guards_against(jit):
    def f(x, k):
        def step(i, total):
            fail_if(k >= 3, KeyError())
            return (total + x[k],)

        return pir.fori_loop(0, k, step, (0.0,))[0]

    def rows(x, k):
        return pir.scan(lambda _, row: (None, fail_if(k >= 3, KeyError()) or x[x > x[k]]), None, x)

    for function in (f, rows):
        assert type(raised(jit(function), np.ones(3), 3)) is KeyError


@pytest.mark.also_on_cuda
def test_under_vmap_only_an_element_that_gets_there_raises(jit):
    branches = jit(pir.vmap(checked(KeyError())))
    assert_array_equal(branches(np.arange(40.0)), 2 * np.arange(40))
    assert type(raised(branches, 38 - np.arange(40.0))) is KeyError
    for function, expected in ((halve, [0.5, 2]), (pir.grad(halve), [0.5, 1 / 32])):
        loops = jit(pir.vmap(function))
        assert_allclose(loops(np.array([1.0, 64]), np.array([1, 5])), expected)
        assert str(raised(loops, np.array([64.0, 1]), np.array([5, 2]))) == "0.50 in iteration 1"


def test_classes_of_one_name_and_their_attributes_do_not_share_code(jit):
    first, second = (type("Same", (ValueError,), {}) for _ in range(2))
    for kind, code in [(first, 1), (second, 1), (second, 1.0), (second, [1]), (second, [2])]:
        (error := kind("text")).code = code
        found = raised(jit(checked(error)), -1.0)
        assert (type(found), repr(found.code)) == (kind, repr(code))


def test_equal_errors_share_code():
    programs = [pir.trace(checked(Diverged(1, limit=2)), 1.0) for _ in range(2)]
    assert len({fingerprint(program, locations=False) for program in programs}) == 1


def test_changing_shapes_raise_alike():
    f = pir.jit(lambda x: halve(x.sum()))
    for size in range(1, 12):
        assert f(np.full(size, 64.0)) == 2 * size
        assert type(error := raised(f, np.zeros(size))) is Diverged and error.__notes__ == [NOTE]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ([KeyError("k")], KeyError("k")),
        ([AssertionError()], AssertionError()),
        ([Diverged(3, limit=1)], ValueError("step 3 passed {1}")),
        ([TypeError(), "{:.1f}", [np.ones(2)]], TypeError("[1.0 1.0]")),
    ],
)
def test_text_keeps_the_message_and_the_built_in_class(arguments, expected, run, tmp_path):
    program = pir.trace(checked(*arguments), 1.0)
    pir.save(program, tmp_path / "saved.pir")
    for copy in (pir.parse(str(program)), pir.load(tmp_path / "saved.pir")):
        assert str(copy) == str(program)
        assert repr(raised(run, copy, {"x": -1.0})) == repr(expected)


@pytest.mark.parametrize("name", ["print", "int", "os.error", "Diverged"])
def test_text_can_name_only_a_built_in_exception(name):
    text = str(pir.trace(checked(ValueError()), 1.0))
    with pytest.raises(pir.Error, match="not a built-in exception"):
        pir.parse(text.replace("ValueError", name))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: raise_(ValueError), "takes an exception"),
        (lambda x: raise_(ValueError(), values=[x]), "no text"),
        (lambda x: raise_(ValueError(), "{} {}", [x]), "no value for field 1"),
        (lambda x: write("{}", [x], "file"), "stdout"),
    ],
)
def test_a_mistake_is_refused_when_it_is_built(call, message):
    with pytest.raises(pir.Error, match=message):
        pir.trace(call, 1.0)


@pytest.mark.also_on_cuda
def test_write_adds_no_newline_and_can_go_to_stderr(run, capsys):
    def count(x):
        pir.fori_loop(0, 3, lambda i: write("{}, ", [i]) or (), ())
        write("{:.1f}!\n", [x], stream="stderr")

    count(0.25)
    assert capsys.readouterr() == ("0, 1, 2, ", "0.2!\n")
    run(pir.trace(count, 0.25), {"x": 0.25})
    assert capsys.readouterr() == ("0, 1, 2, ", "0.2!\n")
