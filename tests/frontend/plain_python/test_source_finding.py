"""Whatever has source is converted, and the source is that of the code that would run."""

import functools
import importlib.util
import os
import re
import sys

import numpy as np
import pytest

import pir
from tests.support.like_python import (
    Table,
    X,
    assert_like_python,
    define,
    numpy_jit,
)
from tests.support.subprocesses import succeeds

case = Table()
BRANCHING = "def f(x):\n    return x * {} if x[0] > 0 else -x\n"


def doubled(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        result = function(*args, **kwargs)
        return result * 2 if result[0] > 0 else result

    return wrapper


class Base:
    def __init__(self, floor):
        self.__floor = floor

    def apply(self, x):
        return x if x[0] > self.__floor else self.__flipped(x)

    @staticmethod
    def __flipped(x):
        return -x if x[1] < 0 else x * 0

    @classmethod
    def of(cls, x):
        return cls(x[1] if x[0] > 0 else x[0])


class Derived(Base):
    def __init__(self, floor):
        super().__init__(floor)
        self.__floor = 10.0

    def apply(self, x):
        __total = 0.0
        for _ in range(2):
            if x[0] < self.__floor:
                __total += super().apply(x).sum()
        return x * __total


@case
def lambdas_on_one_line(x):
    p, q = (lambda v: v if v[0] > 0 else -v), (lambda v: v if v[0] > 1 else -v)
    return p(x), q(x)


@case
@doubled
@doubled
def decorated_twice(x):
    return x if x[1] > 0 else -x


@case
def decorator_inside(x):
    @doubled
    def g(v):
        return v if v[1] > 0 else -v

    return g(x)


@case
def super_and_private_names(x):
    return Derived.of(x).apply(x)


@case
def class_inside(x):
    class Clamp:
        limit = 1.0

        def __call__(self, v):
            return self.limit if v > self.limit else v

    return Clamp()(x[0])


@case
def annotations_docstring_and_import(x):
    """A docstring."""
    from math import sqrt

    def g(v: "np.ndarray", /, *, scale: float = 2.0) -> float:
        total: float = 0.0
        unused: int  # noqa: F842
        for item in v:
            total += sqrt(abs(item)) * scale
        return total

    return g(x), g.__name__


@case
def locals_in_a_format(x):
    scale = 2
    return x * int("{scale}".format(**locals()))


@case
def single_dispatch_and_cache(x):
    @functools.singledispatch
    def g(v):
        return 0

    g.register(np.ndarray, lambda v: v if v[0] > 0 else -v)
    return g(x) * functools.cache(lambda n: n + 1)(2)


@case
def jit_inside_jit(x):
    @pir.jit(native=False)
    def bump(v):
        if v[0] > 0:
            v += 1

    bump(x)


@case.each()
def test_kinds_of_function(f):
    assert_like_python(f)


def test_outer_lambdas_on_one_line():
    for f in (lambda x: x if x[0] > 0 else -x, lambda x: x if x[0] > 1 else -x):
        assert_like_python(f)


def test_a_lambda_that_returns_a_lambda():
    make = lambda limit: lambda x: x if x[0] > limit else -x
    for limit in (0, 1):
        assert_like_python(make(limit))


@pytest.mark.parametrize("f", [Derived(0.0).apply, Base(1.0).apply])
def test_a_bound_method(f):
    assert_like_python(f)


@pytest.mark.parametrize(
    "source",
    [
        "if True:\n\tdef f(x):\n\t\ts = '''a\n  b'''\n\t\treturn x * len(s) if x[0] > 0 else x",
        "def f(x): y = -x; return x if x[0] \\\n > 0 else y",
        "def f(x):\n größe = x[0]\n if größe > 0: größe *= 2\n return größe",
        "from __future__ import annotations\ndef f(x: Missing):\n return x if x[0] > 0 else -x",
        "import math as m, numpy\ndef f(x):\n return m.exp(x[0]) if x[0] > 0 else numpy.sum(x)",
        "class P:\n class Q:\n  g = staticmethod(lambda x: x if x[0] > 0 else -x)\nf = P.Q.g",
        "def f(x):\n return x if x[0] > 0 else -x\nf.__name__ = f.__qualname__ = 'other'",
    ],
    ids=["tabs", "one line", "unicode", "future", "imports", "nested class", "renamed"],
)
def test_ways_to_write_source(source):
    assert_like_python(define(source)["f"])


def load(path, source):
    path.write_text(source)
    os.utime(path, (len(source), len(source)))  # so that a stale cache is told apart
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def test_a_file_that_is_edited_and_loaded_again(tmp_path):
    for factor in (2, 30):
        assert_like_python(load(tmp_path / "model.py", BRANCHING.format(factor)).f)


@pytest.mark.parametrize("edited", ["def f(x):\n    return x * 3\n", "def f(:", ""])
def test_a_file_that_is_edited_and_not_loaded_again(edited, tmp_path):
    f = load(path := tmp_path / "model.py", "def f(x):\n    return x * 2\n").f
    path.write_text(edited)
    assert_like_python(f)


def test_a_users_file_with_the_name_of_a_standard_module(tmp_path, monkeypatch):
    module = load(tmp_path / "colorsys.py", BRANCHING.format(2))
    monkeypatch.setitem(sys.modules, "colorsys", module)
    assert_like_python(module.f)


def test_without_source_straight_code_and_writes_work():
    exec("def f(x, y):\n x[1:] += y[:-1]\n return x * y", names := {})
    assert_like_python(names["f"])


def test_without_source_a_branch_is_refused():
    exec(BRANCHING.format(2), names := {})
    with pytest.raises(pir.Error, match=r"(?s)source is not available.*pir\.cond"):
        numpy_jit(names["f"])(X)


NOTEBOOK = """
import sys, numpy as np, pir
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance(user_ns={"pir": pir})
for cell in sys.argv[1:]:
    shell.run_cell(cell, store_history=True).raise_error()
    print("results", *(shell.user_ns["g"](np.array([v]))[0] for v in (1.0, -1.0)))
"""


def test_notebook_cells(tmp_path):
    """In a process of its own, since a shell takes over `__main__`."""
    cells = [
        f"%env A=1\n{BRANCHING.format(2)}g = pir.jit(lambda x: f(x), native=False)",
        BRANCHING.format(3),
        f"import asyncio\nawait asyncio.sleep(0)\n{BRANCHING.format(4)}",
    ]
    output = succeeds("-c", NOTEBOOK, *cells, IPYTHONDIR=str(tmp_path))
    assert re.findall("results (.*)", output) == ["2.0 1.0", "3.0 1.0", "4.0 1.0"]
