"""Dataclasses and registered classes as the nodes of trees."""

from collections import OrderedDict
from dataclasses import dataclass
from enum import IntEnum, IntFlag

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir
from pir.frontend.trees import children, flatten, is_container, set_children

X = np.arange(3.0)


def line_class(**options):
    @dataclass(**options)
    class Line:
        w: np.ndarray
        b: float

        def __post_init__(self):
            assert type(self.b) is float  # so it must not run on traced values

    return Line


class Slots:
    __slots__ = ("unset", "w")


@pir.register_tree
class Registered(Slots):
    def __init__(self, w, b):
        assert type(b) is float
        self.w, self.b = w, b


class Derived(Registered):
    pass


LINES = {
    "plain": line_class(),
    "frozen": line_class(frozen=True),
    "slots": line_class(frozen=True, slots=True),
    "registered": Registered,
    "derived": Derived,
}


@pytest.fixture(params=LINES)
def kind(request):
    return LINES[request.param]


def assert_line(line, kind, w, b):
    assert type(line) is kind
    assert_array_equal(line.w, w)
    assert_array_equal(line.b, b)


def test_objects_go_in_and_come_out_of_jit(kind, monkeypatch):
    f = pir.jit(lambda line: pir.tree_map(lambda x: x * line.b, line))
    assert_line(f(kind(X, 2.0)), kind, 2 * X, 4)
    monkeypatch.setattr("pir.frontend.jit.Arguments", None)  # only the fast path is left
    assert_line(f(kind(X + 1, 3.0)), kind, 3 * X + 3, 9)
    assert f.trace_count == 1


def test_objects_under_grad_and_vmap(kind):
    apply = lambda line, x: line.w @ x + line.b**2
    assert_line(pir.grad(apply)(kind(X, 2.0), X + 1), kind, X + 1, 4)
    lines = pir.vmap(lambda k: pir.tree_map(lambda x: x * k, kind(X, 1.0)))(X)
    assert_line(lines, kind, np.outer(X, X), X)
    assert_array_equal(pir.vmap(apply, (0, None))(lines, X), 5 * X + X**2)
    set_children(axes := kind(X, 0.0), ("b", "w"), (None, 0))
    for given in (axes, {"w": 0, "b": None}):
        assert_array_equal(pir.vmap(apply, (given, None))(kind(np.eye(3), 2.0), X), X + 4)


def test_objects_as_the_state_of_a_loop(kind, jit):
    step = lambda line: (pir.tree_map(lambda x, y: x + y, line, line),)
    f = lambda line: pir.while_loop(lambda line: line.b < 5, step, (line,))[0]
    for run in (f, jit(f)):
        assert_line(run(kind(X, 1.0)), kind, 8 * X, 8)


def test_extra_attributes_are_children_and_part_of_the_signature():
    f, line = pir.jit(lambda line: line), LINES["plain"](X, 1.0)
    assert list(vars(f(line))) == ["w", "b"]
    line.extra = [2.0]
    assert f(line).extra == [2]
    line.other = vars(line).pop("extra")
    assert list(vars(f(line))) == ["w", "b", "other"]
    vars(line).clear()
    assert vars(f(line)) == vars(f(line)) == {}
    line.w = X
    assert list(vars(f(line))) == ["w"]
    assert list(flatten([line])[1].paths()) == [(0, "w")]


def test_another_class_does_not_pass():
    with pytest.raises(pir.Error, match=r"expected \[Line\(w=x, b=x\)\]\n.*\[Registered\(w=x"):
        pir.tree_map(np.add, [LINES["plain"](X, 1.0)], [Registered(X, 1.0)])


def test_what_stays_a_leaf():
    @dataclass
    class Items(list):
        name: str

    leaves = [pir.TensorType((), X.dtype), pir.CPUPlace(), LINES["plain"], Slots(), Items("a")]
    assert not any(map(is_container, leaves))
    for refused in (Items, np.ndarray, object, Slots()):
        with pytest.raises(pir.Error, match="register_tree"):
            pir.register_tree(refused)


def test_contents_can_be_replaced_in_place(kind):
    for node in (kind(X, 1.0), {"w": X, "b": 1.0}, OrderedDict(w=X, b=1.0)):
        assert sorted(children(node)[0]) == ["b", "w"]
        set_children(node, ("b",), [5])
        assert children(node) == (("b",), (5,))
    set_children(items := [1, 2], (), [3])
    assert children(items) == ((), [3])
    with pytest.raises(pir.Error, match="in place"):
        set_children((1,), (), [3])


def test_a_container_that_holds_itself_is_refused():
    items, table, line = [], {}, Registered(X, 1.0)
    items += [items, items]
    table["self"], line.b = [table], (line,)
    (f := pir.jit(lambda x: 1))(1.0)
    for tree in (items, table, line):
        for use in (f, pir.grad(f), lambda x: pir.fori_loop(0, 1, lambda i, x: (x,), (x,))):
            with pytest.raises(pir.Error, match="holds itself"):
                use(tree)


@pytest.mark.parametrize("base", [IntEnum, IntFlag])
def test_members_of_an_enum_are_static(base):
    mode = base("Mode", ["ADD", "SUBTRACT"])
    f = pir.jit(lambda x, how: x + 1 if how is mode.ADD else x - 1)
    assert [f(1.0, how) for how in (*mode, *mode)] == [2, 0, 2, 0]
