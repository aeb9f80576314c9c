"""A function is traced again when what it read has changed, and only then."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

import pir
from tests.support.like_python import X, Y, assert_same, define, numpy_jit

PRELUDE = """
import collections, dataclasses, functools, operator, os, types
class Base:
    rate = 2.0
    def get(self): return self.rate
    @classmethod
    def shared(cls): return cls.rate
class Model(Base):
    @property
    def twice(self): return 2 * self.rate
class Lenient:
    def __init__(self): self.known = {}
    def __getattr__(self, name): return self.known.get(name, 1.0)
m = Model()
"""


def before_and_after(setup, expression, change):
    """The compiled function, once it has agreed with Python on both sides of `change`."""
    names = define(f"{PRELUDE}{setup}\nf = lambda x: x * ({expression})")
    f, results = numpy_jit(names["f"]), []
    for step in ("pass", "pass", change):
        exec(step, names)
        results.append(names["f"](X))
        assert_same(f(X), results[-1])
    return f, not np.array_equal(results[0], results[-1])


@pytest.mark.parametrize(
    ("setup", "expression", "change"),
    [
        ("c = 2", "c", "c = 3"),
        ("c = 0.0", "math.copysign(1, c)", "c = -0.0"),
        ("", "abs(-2)", "abs = lambda v: 5"),
        ("", "m.rate", "m.rate = 3"),
        ("", "m.rate", "Base.rate = 3"),
        ("", "m.twice", "Model.rate = 3"),
        ("", "m.get()", "Model.get = lambda self: 7"),
        ("", "m.shared()", "Base.rate = 3"),
        ("", "getattr(m, 'extra', 1)", "m.extra = 3"),
        ("", "1 + hasattr(m, 'extra')", "m.extra = 3"),
        ("m.p = 1", "vars(m)['p']", "m.p = 3"),
        ("m.p = 1", "sum(m.__dict__.values())", "m.q = 3"),
        ("", "operator.attrgetter('rate')(m)", "m.rate = 3"),
        ("c = Lenient()", "c.anything", "c.known['anything'] = 3"),
        ("c = {'p': [1, 2]}", "c['p'][-1]", "c['p'].append(3)"),
        ("c = {}", "c.get('p', 1)", "c['p'] = 3"),
        ("c = {}", "1 + ('p' in c)", "c['p'] = 3"),
        ("c = {'p': 1}", "sum(v for _, v in c.items())", "c['p'] = 3"),
        ("c = {'p': 1}", "(lambda p: p)(**c)", "c['p'] = 3"),
        ("c = {'p': 1}; v = c.values()", "sum(v)", "c['p'] = 3"),
        ("c = {'p': 1}", "(c | {})['p']", "c['p'] = 3"),
        ("c = collections.ChainMap({}, {'p': 1})", "c['p']", "c.maps[1]['p'] = 3"),
        ("c = collections.deque([1])", "c[0]", "c.appendleft(3)"),
        ("c = []", "2 if c else 1", "c.append(0)"),
        ("c = [1, 2]", "max(c) + len(c)", "c[0] = 9"),
        ("c = [[1, 2]]", "np.array(c).sum()", "c[0][1] = 9"),
        ("c = [0, 1]", "x[c].sum()", "c[0] = 2"),
        ("c = [1, 2]", "1 + (c == [1, 2])", "c[0] = 9"),
        ("c = {1}", "1 + (2 in c)", "c.add(2)"),
        ("c = bytearray(b'a')", "c[0]", "c[0] = 1"),
        ("c = np.ones(6)", "c", "c[0] = 3"),
        ("c = np.ones(6)", "c", "c = np.zeros(6)"),
        ("c = np.ones(6)", "np.median(c) if c[0] > 0 else c[1]", "c[:2] = -4"),
        ("c = np.array([2])", "x[: c[0]].sum()", "c[0] = 3"),
        ("c = np.array([True] * 6)", "x[c].sum()", "c[0] = False"),
        ("c = np.ones(6); v = c[:1]", "v", "c[0] = 3"),
        ("c = np.ones(6)", "len(c)", "c.resize(2, 3)"),
        ("c = np.array(['p'])", "1 + (c[0] == 'p')", "c[0] = 'q'"),
        ("c = np.ones(2, [('p', float)])", "c['p'][0]", "c['p'] = 3"),
        ("def g(p=2): return p", "g()", "g.__defaults__ = (3,)"),
        ("def g(): return 2", "g()", "g.__code__ = (lambda: 3).__code__"),
        ("def g(): return g.p\ng.p = 2", "g()", "g.p = 3"),
        ("c = 2; g = eval('lambda: c')", "g()", "c = 3"),
        ("c = 2; g = np.vectorize(lambda v: v * c)", "g(1.0)", "c = 3"),
        ("c = [2]; g = functools.partial(sum, c)", "g()", "c[0] = 3"),
        ("c = 2", "globals()['c']", "c = 3"),
        ("c = types.ModuleType('c'); c.p = 2", "c.p", "c.p = 3"),
    ],
)
def test_a_change_to_what_was_read(setup, expression, change):
    _, has_changed = before_and_after(setup, expression, change)
    assert has_changed


@pytest.mark.parametrize(
    ("setup", "expression", "change"),
    [
        ("c = 2.5", "c", "c = 5 / 2"),
        ("m.steps = 0", "m.rate", "m.steps = 1"),
        ("m.steps = 0", "m.get() + m.twice", "m.steps = 1"),
        ("c = {'p': 1, 'q': 1}", "c['p']", "c['q'] = c['r'] = 2"),
        ("c = [1, 2]", "c[0]", "c[1] = 5"),
        ("c = [object()] * 100_000", "len(c)", "c[7] = None"),
        ("c = 1", "2 if x.ndim else c", "c = 3"),
        ("c = np.ones(6)", "c", "c[0] = 3"),
        ("c = np.ones(6)", "c.shape[0]", "c[0] = 3"),
        ("c = Lenient()", "c.anything", "c.known['other'] = 3"),
    ],
)
def test_a_change_that_needs_no_trace(setup, expression, change):
    f, _ = before_and_after(setup, expression, change)
    assert f.trace_count == 1


@pytest.mark.parametrize(
    "read", [lambda: os.getenv("GAIN"), lambda: os.environ["GAIN"], lambda: os.environ.get("GAIN")]
)
def test_the_environment(read, monkeypatch):
    f = numpy_jit(lambda x: x * float(read()))
    for gain in (2, 2, 3):
        monkeypatch.setenv("GAIN", str(gain))
        assert_same(f(X), X * gain)


@pytest.mark.parametrize("read", [np.load, lambda path: len(path.read_bytes())])
def test_a_file(read, tmp_path):
    path = tmp_path / "table.npy"
    f = numpy_jit(lambda x: x.sum() * read(path))
    for table in (X, Y[:3]):
        np.save(path, table)
        assert_same(f(X), X.sum() * read(path))


def test_a_field_of_an_argument():
    class Settings:
        gain, unused = 2.0, 0

    f, settings = numpy_jit(lambda x, settings: x * settings.gain), Settings()
    for name, value, count in [("unused", 1, 1), ("unused", 2, 1), ("gain", 3.0, 2)]:
        setattr(settings, name, value)
        assert_same(f(X, settings), X * settings.gain)
        assert f.trace_count == count


def test_numbers_that_only_compute_or_steer_share_one_trace():
    def f(x, steps, limit):
        for _ in range(steps):
            if x.sum() < limit:
                x = x * 2
        return x

    compiled = numpy_jit(f)
    for call in [(X, 1, 9.0), (Y, 4, 3.0), (X, 0, -1.0)]:
        assert_same(compiled(*call), f(*call))
    assert compiled.trace_count == 1


def test_a_number_that_python_needs_gets_one_trace_for_each_value():
    f = numpy_jit(lambda size, gain: np.ones(size) * gain)
    for size, gain in [(2, 1.0), (3, 2.0), (2, 3.0), (3, 4.0)]:
        assert_same(f(size, gain), np.full(size, gain))
    assert f.trace_count == 2


def test_an_outer_array_that_the_function_updates_needs_no_new_trace():
    state = SimpleNamespace(weights=np.ones(6))

    @numpy_jit
    def step(x):
        state.weights -= x * state.weights.sum()

    expected = np.ones(6)
    for _ in range(4):
        step(X)
        expected -= X * expected.sum()
    assert_same(state.weights, expected)
    assert step.trace_count == 1


def test_explain_names_the_cause_of_the_last_trace():
    gain = 2.0
    f = numpy_jit(lambda x: x * gain)
    f(X)
    gain = 3.0
    f(X)
    assert "`gain` has changed" in str(pir.explain(f, X))
