"""Whatever is changed between two calls, `jit` gives what the plain function gives."""

import array
import collections
import contextvars
import functools
import operator
import os
import random
import sys
import threading
import tracemalloc
import types
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import scipy.interpolate
import scipy.sparse
from numpy.testing import assert_allclose

import pir
from pir.interpreter.cache.lru_cache import LruCache

X = np.arange(3.0)

# A cell that defines what is read; an expression that reads it; a cell that changes it.
CHANGES = [
    ("w = np.ones(3); dot = lambda x: x @ w", "dot(x) / float(dot(X))", "w[0] = 5; w[1] = 2"),
    ("w = np.ones(3); g = lambda a, b: a / int(b)", "g(*[v @ w for v in (x, X)])", "w[2] = 9"),
    ("class D(dict): pass\nd = D(); d.k = 1", "d.k", "d.k = 2"),
    ("class D(dict): pass\nd = D(); d.k = 1", "getattr(d, 'k')", "d.k = 2"),
    ("class L(list): k = 1\nd = L()", "getattr(d, 'k')", "d.k = 2"),
    ("class N(float): pass\nd = N(); d.k = 1", "vars(d)['k']", "d.k = 2"),
    ("class C: pass", "getattr(C, 'k', 1)", "C.k = 2"),
    ("class B: k = 1\nclass C(B): pass", "C.k", "C.k = 2"),
    ("class B: k = 1\nclass C(B): pass", "C().k", "C.k = 2"),
    ("class A: k = 1\nclass B: k = 2\nclass C(A): pass", "C.k", "C.__bases__ = (B,)"),
    ("class M(type): k = 1\nclass C(metaclass=M): pass", "C.k", "M.k = 2"),
    ("class A: k = 1\nclass B: k = 2\no = A()", "o.k", "o.__class__ = B"),
    ("class A: k = 1\nclass B: k = 2\no = A()", "getattr(o, 'k')", "o.__class__ = B"),
    ("class A: pass\no = A(); o.k = 1", "o.k", "o.__dict__ = {'k': 2}"),
    ("class A: __slots__ = ['k']\no = A(); o.k = 1", "o.k", "o.k = 2"),
    ("k = 1\nclass A:\n def __getattribute__(s, n): return k\no = A()", "o.k", "k = 2"),
    ("k = 1\nclass A:\n __slots__ = ()\n def __getattr__(s, n): return k\no = A()", "o.k", "k = 2"),
    ("class A:\n __slots__ = ['d']\n def __getattr__(s, n): return s.d[n]\no = A(); o.d = {'k': 1}",
     "o.k", "o.d['k'] = 2"),
    ("class A: k = 1\no = A(); d = {o: 0}", "next(iter(d)).k", "o.k = 2"),
    ("class A: k = 1\no = A(); d = np.array([o])", "d[0].k", "o.k = 2"),
    ("class A: k = 1\no = A(); d = weakref.ref(o)", "d().k", "o.k = 2"),
    ("class A: k = 1\no = A(); d = weakref.proxy(o)", "d.k", "o.k = 2"),
    ("g = lambda k=1: k", "g()", "g.__defaults__ = (2,)"),
    ("g = lambda *, k=1: k", "g()", "g.__kwdefaults__ = {'k': 2}"),
    ("g = lambda: 0", "getattr(g, 'k', 1)", "g.k = 2"),
    ("g = lambda: 0; g.k = 1", "g.k", "g.k = 2"),
    ("k = 1; g = np.vectorize(lambda v: v * k)", "g(X)", "k = 2"),
    ("k = 1; g = np.frompyfunc(lambda v: v * k, 1, 1)", "g(1)", "k = 2"),
    ("k = 1; g = functools.singledispatch(lambda v: k)", "g(0)", "k = 2"),
    ("g = functools.cache(lambda: np.ones(3)); g()", "g()", "g()[1] = 2"),
    ("g = functools.partial(pow, exp=1)", "g(2)", "g.keywords['exp'] = 2"),
    ("d = [1]; g = operator.methodcaller('__add__', d)", "g([])[0]", "d[0] = 2"),
    ("d = scipy.sparse.csr_array(np.eye(3))", "d.toarray()[1]", "d[1, 1] = 2"),
    ("d = scipy.sparse.lil_array((3, 3))", "d.sum()", "d[1, 1] = 2"),
    ("d = scipy.interpolate.CubicSpline(X, X)", "d(0.5)", "d.c *= 2"),
    ("d = np.poly1d([1.0, 1])", "d(1.0)", "d[0] = 2"),
    ("d = np.polynomial.Polynomial([1.0, 1])", "d(1.0)", "d.coef[0] = 2"),
    ("d = np.ma.array(X + 1, mask=False)", "d.sum()", "d[1] = np.ma.masked"),
    ("d = np.ones(1, [('k', float)]); row = d[0]", "row['k']", "d['k'] = 2"),
    ("d = collections.ChainMap({}, {'k': 1})", "d['k']", "d['k'] = 2"),
    ("d = collections.UserList([1])", "d[0]", "d[0] = 2"),
    ("d = collections.defaultdict(lambda: 1)", "d.default_factory()", "d.default_factory = int"),
    ("d = {'k': 1}; view = types.MappingProxyType(d)", "view['k']", "d['k'] = 2"),
    ("d = {'k': 1}; view = d.values()", "sum(view)", "d['k'] = 2"),
    ("d = {1: 0}", "sum(d)", "d.clear(); d[2] = 0"),
    ("d = array.array('d', [1])", "d[0]", "d[0] = 2"),
    ("d = bytearray([1])", "sum(d)", "d.append(1)"),
    ("d = threading.local(); d.k = 1", "d.k", "d.k = 2"),
    ("d = types.ModuleType('d')", "getattr(d, 'k', 1)", "d.k = 2"),
    ("d = contextvars.ContextVar('d', default=1)", "d.get()", "d.set(2)"),
    ("d = contextvars.ContextVar('d'); d.set([1])", "d.get()[0]", "d.get()[0] = 2"),
    ("k = 1", "globals()['k']", "k = 2"),
    ("k = 1", "eval('k')", "k = 2"),
    ("", "int(os.environ.get('PIR_TEST_RATE', 1))", "os.environ['PIR_TEST_RATE'] = '2'"),
    ("k = 1; op = pir.define_op('test.times')(lambda x: x * k)", "op(x)", "k = 2"),
]  # fmt: skip


@pytest.mark.parametrize(("before", "expression", "change"), CHANGES)
def test_a_change_between_two_cells(before, expression, change, monkeypatch):
    monkeypatch.setenv("PIR_TEST_RATE", "1")
    modules = [array, collections, contextvars, functools, operator, os, pir, scipy, threading]
    modules += [types, weakref]
    cell = {"__name__": "__main__", "np": np, "X": X, **{x.__name__: x for x in modules}}
    exec(f"{before}\nplain = lambda x: x * ({expression})", cell)
    plain, x = cell["plain"], X + 1
    compiled = pir.jit(plain, native=False)
    assert_allclose(first := compiled(x), plain(x))
    exec(change, cell)
    assert not np.allclose(first, plain(x))
    assert_allclose(compiled(x), plain(x))


def test_the_classes_and_keys_in_an_argument_are_watched():
    rate = 1

    class Point(collections.namedtuple("Point", "x")):
        def scaled(self):
            return self.x * rate

    key = type("Key", (), {"weight": 1})()
    f = pir.jit(lambda point, parts: point.scaled() * sum(k.weight * x for k, x in parts.items()))
    assert f(Point(1.0), {key: 1.0}) == 1
    rate = 2
    assert f(Point(1.0), {key: 1.0}) == 2
    key.weight = 3
    assert f(Point(1.0), {key: 1.0}) == 6


def test_an_installed_package_that_uses_pir_is_watched(monkeypatch):
    monkeypatch.setitem(sys.modules, "model", model := types.ModuleType("model"))
    model.__file__ = os.path.join("lib", "site-packages", "model.py")
    exec("import pir\nRATE = 1\nf = lambda x: x * RATE", vars(model))
    f = pir.jit(lambda x, scale=model.f: scale(x))
    assert f(1.0) == 1
    model.RATE = 2
    assert f(1.0) == 2


class Layer:
    def __init__(self):
        self.w = np.eye(3)

    def apply(self, x):
        return x @ self.w


def test_arrays_that_only_reach_pir_stay_inputs_beside_constants():
    first, second = Layer(), Layer()
    plain = lambda x: second.apply(first.apply(x) * np.arange(1, 4)) + np.float64(1)
    compiled = pir.jit(plain)
    for _ in range(3):
        assert_allclose(compiled(X), plain(X))
        first.w += 1
    assert compiled.trace_count == 1


@pytest.mark.parametrize(
    "source", [random, np.random, random.Random(), np.random.RandomState()], ids=type
)
def test_a_generator_that_is_seeded_again(source):
    plain = lambda x: x * source.random()
    compiled = pir.jit(plain, native=False)
    for seed in (1, 2, 1):
        source.seed(seed)
        found = compiled(1.0)
        source.seed(seed)
        assert found == plain(1.0)


def test_a_generator_counts_only_if_the_function_draws_from_it():
    model = types.SimpleNamespace(rate=2.0, noise=np.random.default_rng(0))
    quiet, noisy = pir.jit(lambda x: x * model.rate), pir.jit(lambda x: x * model.noise.random())
    found = [(quiet(1.0), noisy(1.0))[1] for _ in range(3)]
    assert (found, quiet.trace_count) == (list(np.random.default_rng(0).random(3)), 1)


class Settings:
    rate = 1


def test_a_version_that_another_thread_is_still_compiling_is_watched(monkeypatch):
    is_compiled, may_go_on, keep = threading.Event(), threading.Event(), LruCache.keep

    def keep_late(*arguments):
        if threading.current_thread() is not threading.main_thread():
            is_compiled.set()
            assert may_go_on.wait(60)
        return keep(*arguments)

    monkeypatch.setattr(LruCache, "keep", keep_late)
    f, theirs = pir.jit(lambda x, settings: x * settings.rate, native=False), Settings()
    with ThreadPoolExecutor(1) as other:
        first = other.submit(f, 1.0, theirs)
        assert is_compiled.wait(60)
        assert f(1.0, Settings()) == 1
        may_go_on.set()
        assert first.result() == 1
    theirs.rate = 2
    assert f(1.0, theirs) == 2


def test_a_change_while_another_thread_compiles_is_noticed(monkeypatch):
    f, mine = pir.jit(lambda x, settings: x * settings.rate, native=False), Settings()
    assert f(1.0, mine) == 1
    trace_call = pir.frontend.jit.trace_call

    def trace_while_mine_changes(*arguments):
        mine.rate = 2
        return trace_call(*arguments)

    monkeypatch.setattr(pir.frontend.jit, "trace_call", trace_while_mine_changes)
    assert f(1.0, Settings()) == 1
    assert f(1.0, mine) == 2


def test_versions_for_many_shapes_keep_one_copy_of_an_array_that_is_compared():
    table = np.ones(1 << 20)
    f = pir.jit(lambda x, n: x * float(table[n]), native=False, static_argnums=1)
    f(X, 0)
    tracemalloc.start()
    try:
        for size in range(1, 6):
            f(np.ones(size), size)
        assert tracemalloc.get_traced_memory()[0] < 2 * table.nbytes
    finally:
        tracemalloc.stop()
