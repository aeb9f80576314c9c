"""Compares a function under `jit` with running it: results, arguments, output and exceptions.

A case is a plain function. Its parameters name its inputs in `SAMPLES`, and it is called once for
each column there, so that one compiled function takes several paths.
"""

import contextlib
import inspect
import io
import linecache
import math
from copy import deepcopy
from functools import partial
from itertools import count

import numpy as np
import pytest

import pir

X = np.array([0.5, -1.25, 2.0, -0.75, 1.5, 3.25])
Y = np.array([1.75, 0.25, -2.5, 0.625, -1.0, 1.125])
A = np.array([[4.0, -1.0, 0.5], [1.5, 3.0, -2.0], [-0.25, 0.75, 5.0]])
SAMPLES = {
    "x": [X, np.abs(Y), -np.abs(X)],  # of mixed signs, positive, negative
    "y": [Y, -X, np.abs(Y) + 2],
    "a": [A, -A.T.copy(), A * A],
    "k": [np.array(k) for k in ([2, 0, 2, 5], [1, 3, 4, 0], [5, 5, 5, 5])],
    "n": [3, 0, 5],
    "t": [0.75, -2.5, 3.5],
    "flag": [True, False, True],
}

numpy_jit = partial(pir.jit, native=False)
_numbers = count()


class Table(list):
    """As a decorator, it collects functions."""

    def __call__(self, function):
        self.append(function)
        return function

    def each(self, step=1):
        return pytest.mark.parametrize("f", self[::step], ids=lambda f: f.__name__)


def expressions(*sources):
    """Parametrises `f` with a lambda for each expression, of the samples that it names."""
    return pytest.mark.parametrize("f", map_to_lambdas(sources), ids=sources)


def map_to_lambdas(sources):
    def as_lambda(source):
        code = compile(source, "", "eval")
        names = [name for name in SAMPLES if name in _names_in(code)]
        return define(f"f = lambda {', '.join(names)}: ({source})")["f"]

    return list(map(as_lambda, sources))


def _names_in(code):
    return set(code.co_names).union(*(_names_in(x) for x in code.co_consts if inspect.iscode(x)))


def define(source):
    """Runs `source` so that it can be found again, as a notebook does. Gives its globals."""
    filename, names = f"<case {next(_numbers)}>", {"__name__": "case", "np": np, "math": math}
    linecache.cache[filename] = len(source), None, source.splitlines(True), filename
    exec(compile(source, filename, "exec"), names)
    return names


def calls_of(f):
    return deepcopy(list(zip(*(SAMPLES[name] for name in inspect.signature(f).parameters))))


def assert_same(actual, expected, where="result"):
    """`jit` gives a number as an array of rank 0, and a Python number has no dtype to keep."""
    if isinstance(expected, np.ndarray | np.generic | int | float | complex):
        assert np.shape(actual) == np.shape(expected), f"{where}: {actual!r} for {expected!r}"
        assert np.asarray(actual).dtype.kind in "biufc", f"{where}: {actual!r} for {expected!r}"
        if hasattr(expected, "dtype"):
            assert actual.dtype == expected.dtype, f"{where}: {actual!r} for {expected!r}"
        if (dtype := np.asarray(expected).dtype).kind in "fc":
            bound = 64 * np.finfo(dtype).eps
            np.testing.assert_allclose(actual, expected, bound, bound, err_msg=where)
        else:
            np.testing.assert_array_equal(actual, expected, err_msg=where)
        return
    assert type(actual) is type(expected), f"{where}: {actual!r} for {expected!r}"
    if isinstance(expected, dict):
        assert list(actual) == list(expected), where
        assert_same(list(actual.values()), list(expected.values()), where)
    elif isinstance(expected, list | tuple):
        assert len(actual) == len(expected), f"{where}: {actual!r} for {expected!r}"
        for position, pair in enumerate(zip(actual, expected)):
            assert_same(*pair, f"{where}[{position}]")
    elif hasattr(expected, "__dict__"):
        assert_same(vars(actual), vars(expected), where)
    else:
        assert actual == expected, f"{where}: {actual!r} for {expected!r}"


@contextlib.contextmanager
def _printing():
    with contextlib.redirect_stdout(text := io.StringIO()):
        yield text


def assert_like_python(f, jit=numpy_jit, calls=None, may_raise=False):
    """With `may_raise`, `f` must raise for some call, and the compiled function likewise."""
    compiled, failures = jit(f), 0
    for call in calls or calls_of(f):
        plain_args, args = deepcopy(call), deepcopy(call)
        try:
            with _printing() as expected_text:
                expected = f(*plain_args)
        except Exception as error:
            if not may_raise:
                raise
            failures += 1
            with _printing() as text, pytest.raises(type(error)) as caught:
                compiled(*args)
            assert isinstance(caught.value, pir.Error) or str(caught.value) == str(error)
        else:
            with _printing() as text:
                actual = compiled(*args)
            assert_same(actual, expected)
            assert_same(args, plain_args, "arguments")
        assert text.getvalue() == expected_text.getvalue()
    assert bool(failures) == may_raise
    return compiled


def assert_same_story(story, jit=numpy_jit):
    """`story(jit)` yields what it observes, and must not notice whether `jit` does anything."""
    actual, expected = (list(map(deepcopy, story(each))) for each in (jit, lambda f: f))
    assert expected
    assert_same(actual, expected, "observations")


def count_ops(program, name):
    return sum(op.name == name for op in program.walk())
