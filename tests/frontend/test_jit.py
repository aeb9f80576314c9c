"""Signatures, Python numbers, nesting, and that a result never goes stale."""

import gc
import pickle
import subprocess
import sys
import weakref
from collections import OrderedDict, namedtuple
from dataclasses import dataclass, field
from decimal import Decimal
from enum import IntEnum
from functools import partial, reduce
from pathlib import Path
from types import SimpleNamespace

import cloudpickle
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from tests.support.paths import ROOT

X = np.arange(3.0)
RATE = 2.0


def test_trees_go_in_and_come_out(jit):
    Pair = namedtuple("Pair", "left right")
    f = jit(lambda tree, scale=1: {"z": [tree["b"].left * scale, None], "a": Pair(tree["a"], 1)})
    for _ in range(2):
        out = f({"a": 2.0, "b": Pair(X, ())}, scale=3)
        assert list(out) == ["z", "a"]
        assert_array_equal(out["z"][0], 3 * X)
        assert (out["z"][1], out["a"].left, out["a"].right) == (None, 2, 1)


def test_a_python_number_is_traced_and_weak():
    f = pir.jit(lambda x, k: x * k)
    for k in (2.0, 3.0):
        assert_array_equal(f(X.astype("float32"), k), X.astype("float32") * k, strict=True)
    assert f.trace_count == 1
    assert f(X.astype("float32"), np.float64(2)).dtype == "float64"
    assert f(X.astype("float32"), np.array(2.0)).dtype == "float64"
    assert f(X.astype("float32"), 2.0).dtype == "float32"


def test_static_arguments_are_told_apart_exactly():
    f = pir.jit(lambda x, k: x / k, static_argnums=1)
    assert [f(1.0, 0.0), f(1.0, -0.0), f(1.0, k=0.0)] == [np.inf, -np.inf, np.inf]


@dataclass(frozen=True)
class Frozen:
    item: object


class Slotted:
    __slots__ = ("item",)

    def __init__(self, item):
        self.item = item

    def __eq__(self, other):
        return isinstance(other, Slotted) and self.item == other.item

    def __hash__(self):
        return 0


class Items(tuple):
    pass


Named, Level = namedtuple("Named", "item"), IntEnum("Level", ["LOW"])
only = lambda items: next(iter(items))

# How to put a number into a container, and how to get it out again.
CONTAINERS = {
    "bare": (lambda k: k, lambda c: c),
    "tuple": (lambda k: ((k,),), lambda c: c[0][0]),
    "tuple subclass": (lambda k: Items([Frozen(k)]), lambda c: c[0].item),
    "named tuple": (Named, lambda c: c.item),
    "frozenset": (lambda k: frozenset([k]), only),
    "dict key": (lambda k: {k: "value"}, only),
    "nested key": (lambda k: [OrderedDict({(k,): None})], lambda c: only(c[0])[0]),
    "dataclass": (lambda k: Frozen((Frozen(frozenset([k])),)), lambda c: only(c.item[0].item)),
    "slots": (Slotted, lambda c: c.item),
    "dict in an object": (lambda k: Slotted({k: [k]}), lambda c: only(c.item)),
    "deep": (
        lambda k: reduce(lambda c, _: Frozen(c), range(9), k),
        lambda c: reduce(lambda c, _: c.item, range(9), c),
    ),
}
LOOKALIKES = [1, 1.0, True, np.float64(1), np.float32(1), Level.LOW, Decimal(1), Decimal("1.0")]
LOOKALIKES += [0.0, -0.0, 0j, complex(0, -0.0), range(0), range(1, 1)]


@pytest.mark.parametrize("name", CONTAINERS)
def test_static_values_that_are_only_equal_do_not_share_code(name):
    wrap, unwrap = CONTAINERS[name]
    texts = list(map(repr, LOOKALIKES))

    def position(container):
        return texts.index(repr(unwrap(container)))

    f = pir.jit(position, native=False, static_argnums=0)
    for _ in range(2):
        assert [f(wrap(k)) for k in LOOKALIKES] == list(range(len(LOOKALIKES)))
    assert f.trace_count == len(LOOKALIKES)


def test_the_keys_of_a_traced_dict_keep_their_types(jit):
    f = jit(lambda parts: {k: x * k for k, x in parts.items()})
    for k in (2, 2.0, 2):
        ((key, product),) = f({k: np.arange(3)}).items()
        assert type(key) is type(k)
        assert_array_equal(product, np.arange(3) * k, strict=True)


def test_static_objects_that_hold_each_other_or_cache_their_text():
    f = pir.jit(lambda x, ring, path: x * len(path.name))
    ring = Slotted(None)
    ring.item = [ring]
    assert [f(1.0, ring, Path("a") / "bc") for _ in range(3)] == [2, 2, 2]
    assert f.trace_count == 1


@pytest.mark.parametrize("slots", [False, True])
def test_objects_that_are_equal_share_code_only_if_they_hold_the_same(slots):
    @dataclass(frozen=True, slots=slots)
    class Layer:
        scale: float
        weights: np.ndarray = field(compare=False)

    g = pir.jit(lambda x, held: x @ held[0].weights / held[0].scale)
    f = lambda x, layer: g(x, Items([layer]))  # which is a leaf, so the layer is static
    assert [f(X, Layer(0.0, X)), f(X, Layer(-0.0, X))] == [np.inf, -np.inf]
    assert [f(X, Layer(1.0, weights)) for weights in (X, 2 * X, X)] == [5, 10, 5]
    assert g.trace_count == 4


def test_a_number_in_the_state_takes_the_dtype_of_the_body(jit):
    f = jit(lambda x: pir.fori_loop(0, 3, lambda i, total: (total + x[i] * i,), (0,))[0])
    assert_array_equal(f(X.astype("float32")), np.float32(5), strict=True)


def test_results_belong_to_the_caller(jit):
    f, x = jit(lambda x: (x, x, x.reshape(3, 1), X)), np.ones(3)
    for _ in range(2):
        for result, expected in zip(f(x), (1, 1, 1, [0, 1, 2])):
            assert_array_equal(result, expected)
            result += 1


def test_control_flow_is_plain_python_outside_a_trace():
    seen = []
    step = lambda i, x: (seen.append(i) or pir.cond(x > 1, lambda: x + 1, lambda: 2 * x),)
    assert pir.fori_loop(0, 3, step, (1.0,)) == (4,)
    assert seen == [0, 1, 2]


def test_a_closed_over_array_is_read_at_each_call_without_tracing():
    w = np.eye(3)
    f = pir.jit(lambda x: x @ w.T + w.shape[0])
    for _ in range(3):
        assert_array_equal(f(X), X @ w.T + 3)
        w += 1
    assert f.trace_count == 1


@pytest.mark.parametrize(
    "use",
    [lambda x, w: x * np.exp(w), lambda x, w: x * w * w[1], lambda x, w: x * w / float(w.sum())],
)
def test_what_numpy_made_of_a_closed_over_array_is_made_again(use):
    w = np.ones(3)
    f = pir.jit(lambda x: use(x, w))
    for _ in range(3):
        assert_allclose(f(X), use(X, w))
        w += 1


def test_a_line_that_runs_for_both_numpy_and_pir():
    w = np.ones(3)
    scaled = lambda x: x * w
    f = pir.jit(lambda x: scaled(x) + scaled(np.ones(3)))
    f(X)
    w += 1
    assert_array_equal(f(X), 2 * X + 2)


def test_a_buffer_that_the_function_itself_refills():
    buffer = np.zeros(3)

    def f(x):
        buffer[:] = 1
        first = x + buffer
        buffer[:] = 2
        return first * buffer

    assert_array_equal(pir.jit(f)(X), (X + 1) * 2)


def test_a_closed_over_array_outlives_ops_that_are_taken_back():
    w = np.ones(3)

    def f(outer):
        x, scale = outer
        with pytest.raises(pir.Error):
            x[:2] * X
        # The body is traced again once `total` has a dtype.
        return pir.fori_loop(0, 2, lambda i, total: (total + x @ w * scale,), (0,))[0] + x @ X

    assert pir.jit(f)((X, 10.0)) == 60 + 5


def test_a_call_keeps_no_argument_alive():
    f = pir.jit(lambda x: x + 1, native=False)
    for size in (1, 2):
        f(np.ones(size))
    gc.disable()
    try:
        argument = weakref.ref(x := np.ones(1))
        f(x)
        del x
        assert argument() is None
    finally:
        gc.enable()


def times_rate(x):
    return x * RATE


def test_a_rebound_global_below_the_function(monkeypatch):
    f = pir.jit(pir.grad(lambda x: times_rate(x)))
    assert f(1.0) == 2
    monkeypatch.setattr(sys.modules[__name__], "RATE", 3.0)
    assert f(1.0) == 3
    monkeypatch.setattr(sys.modules[__name__], "times_rate", lambda x: -x)
    assert f(1.0) == -1


@dataclass
class Model:
    rate: float

    @property
    def twice(self):
        return 2 * self.rate

    def __call__(self, x):
        return x * self.twice / 2

    @pir.jit
    def compiled(self, x):
        return self(x)


def test_objects_and_containers_are_watched():
    model, config, table, rates = Model(2), SimpleNamespace(rate=2), {"a": {"b": 2}}, [2]
    functions = [
        pir.jit(model),
        pir.jit(model.__call__),
        pir.jit(partial(Model.__call__, model)),
        model.compiled,
        pir.jit(lambda x: x * model.twice / 2),
        pir.jit(lambda x: x * config.rate),
        pir.jit(lambda x: x * table["a"]["b"]),
        pir.jit(lambda x: x * table.get("a").get("b")),
        pir.jit(lambda x: x * sum(rates)),
        pir.jit(lambda x, rates=rates: x * sum(rates)),
    ]
    assert [f(1.0) for f in functions] == [2] * len(functions)
    model.rate = config.rate = table["a"]["b"] = 3
    rates.append(1)
    assert [f(1.0) for f in functions] == [3] * len(functions)


def test_a_rebound_closure_variable():
    f = pir.jit(lambda x: x + w)
    for w in (np.ones(3), np.zeros((2, 3)), 5):
        assert_array_equal(f(X), X + w)


@pir.jit
def doubled(x):
    return 2 * x


def test_compiled_functions_run_in_another_process():
    w, add = np.full(3, 2.0), pir.dialects.pd_op.add
    cube = pir.define_op("test.cube")(lambda x: x * x * x)

    @pir.define_op("test.thrice")
    class Thrice(pir.Elementwise):
        def scalar(self, m, x):
            return 3 * x

        def partials(self):
            return 3

    @pir.jit(static_argnums=1)
    def power(x, n=2):
        return x * power(x, n - 1) if n else w

    clipped = pir.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (g / 2,))
    loss = lambda x: pir.sum(add(cube(clipped(x)), Thrice(pir.exp(x))))
    functions = [power, pir.jit(pir.grad(loss), native=False), pir.vmap(pir.value_and_grad(loss))]
    expected = [f(X) for f in functions]
    child = "import pickle, sys; fs, x = pickle.load(sys.stdin.buffer)\n"
    child += "pickle.dump([f(x) for f in fs], sys.stdout.buffer)"
    sent = cloudpickle.dumps((functions, X))
    output = subprocess.check_output([sys.executable, "-c", child], input=sent, cwd=ROOT)
    pir.tree_map(assert_allclose, pickle.loads(output), expected)
    assert pickle.loads(pickle.dumps(doubled)) is doubled
    assert pickle.loads(pickle.dumps(pir.jit(times_rate)))(1.0) == RATE


@pytest.mark.parametrize("tracer", [pir.trace, pir.vjp])
def test_tracing_what_does_not_fit_is_a_clear_error(tracer):
    with pytest.raises(pir.Error, match="takes a function, not int"):
        tracer(3, 1.0)
    with pytest.raises(pir.Error, match="missing a required argument: 'y'"):
        tracer(lambda x, y: x, 1.0)
