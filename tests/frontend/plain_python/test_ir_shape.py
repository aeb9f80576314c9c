"""What the captured program looks like, and how much tracing it takes."""

import numpy as np
import pytest

import pir
from pir.frontend.runtime import loops
from tests.support.like_python import (
    A,
    Table,
    X,
    assert_like_python,
    assert_same,
    count_ops,
    define,
)

one_loop = Table()


@one_loop
def over_a_range(x):
    for i in range(1, len(x)):
        x[i] += x[i - 1]


@one_loop
def over_an_array_with_jumps(x):
    total = 0
    for v in x:
        if v < 0:
            continue
        if total > 1e6:
            return -1.0
        total += v
    return total


@one_loop
def over_enumerate_zip_and_reversed(x):
    out = np.zeros(len(x))
    for i, (u, v) in enumerate(zip(x, reversed(x))):
        out[i] = u * v
    return out


@one_loop
def while_with_a_python_counter(x):
    i = 0
    while i < len(x):
        x[i] *= 2
        i += 1


@one_loop
def appending(x):
    items = []
    for v in x:
        items.append(v * 2)
    return np.array(items)


@one_loop
def comprehension(x):
    return np.sum([v * v for v in x if v > 0])


@one_loop
def swapping_buffers(x):
    old, new = x.copy(), np.empty_like(x)
    for _ in range(len(x)):
        new[:] = old / 2
        old, new = new, old
    return old


@one_loop
def state_in_a_dict_and_a_print(x):
    state = {"best": None}
    for i in range(len(x)):
        if state["best"] is None or x[i] > state["best"]:
            state["best"] = x[i]
            print(f"new best at {i}")
    return x


@one_loop.each()
def test_a_loop_is_one_while_of_any_length(f):
    short, long = (pir.trace(f, np.ones(size)) for size in (20, 10_000))
    assert count_ops(long, "pd_op.while") == 1
    assert len(list(long.walk())) == len(list(short.walk()))


def test_a_branch_that_python_decides_leaves_no_op():
    program = pir.trace(lambda x: np.sin(x) if x.ndim == 1 else np.cos(x), X)
    assert [count_ops(program, f"pd_op.{name}") for name in ("sin", "cos", "if")] == [1, 0, 0]


def test_only_the_loop_whose_index_python_needs_is_unrolled():
    def f(x):
        functions = [np.sin, np.cos]
        for _ in range(100):
            for i in range(2):
                x = functions[i](x)
        return x

    program = pir.trace(f, X)
    assert count_ops(program, "pd_op.while") == 1
    assert count_ops(program, "pd_op.sin") <= 2


def test_a_loop_carries_only_what_it_changes_and_is_read_again():
    def f(x, a):
        for _ in range(5):
            scratch = x * a[0, 0]
            x = scratch + 1
        return x

    (loop,) = (op for op in pir.trace(f, X, A).walk() if op.name == "pd_op.while")
    assert sorted(kind.shape for kind in loop.result_types) == [(), (6,)]


def test_values_are_named_after_variables():
    def f(signal):
        energy = 0.0
        for sample in signal:
            squared = sample * sample
            energy += squared
        return energy

    text = str(pir.trace(f, X))
    assert [x for x in ("signal", "energy", "sample", "squared") if f"%{x}" not in text] == []
    assert "%__" not in text


def nest(x):
    for _ in range(20):
        for _ in range(3):
            x = np.sin(x)
    return x.sum()


def nest_with_checkpoints(x):
    with pir.checkpoints(4):
        return nest(x)


def test_checkpoints_do_not_cost_a_trace_on_each_call():
    f = pir.jit(pir.grad(nest_with_checkpoints))
    for x in X, X + 1:
        np.testing.assert_allclose(f(x), pir.grad(nest)(x))
    assert f.trace_count == 1


def test_checkpoints_may_be_asked_in_a_branch_and_under_vmap():
    gradient = pir.grad(lambda x: nest_with_checkpoints(x) if x.sum() > 0 else 0.0)
    found = pir.jit(pir.vmap(gradient))(np.stack([abs(X), -abs(X)]))
    np.testing.assert_allclose(found, [pir.grad(nest)(abs(X)), 0 * X])


def test_checkpoints_are_asked_of_the_outermost_loop_inside():
    program = pir.trace(lambda x: nest_with_checkpoints(x) + nest(x), X)
    found = [op.attrs.get("checkpoints") for op in program.walk() if op.name == "pd_op.while"]
    assert [x for x in found if x] == [4]
    assert len(found) == 4


def test_checkpoints_change_neither_the_value_nor_the_gradient(jit):
    assert nest_with_checkpoints(X) == nest(X)
    assert_same(jit(pir.grad(nest_with_checkpoints))(X), jit(pir.grad(nest))(X))


@pytest.mark.parametrize("count", [0, -1, 2.5])
def test_checkpoints_must_be_a_positive_integer(count):
    with pytest.raises(pir.Error, match="checkpoints"), pir.checkpoints(count):
        pass


@pytest.mark.parametrize("body", ["total += x[0]", "x[0] += 1", "state['sum'] += x[0]"])
def test_nested_loops_are_not_traced_exponentially_often(body, monkeypatch):
    """Counts calls of pir's own, since a count that the body kept would be loop state."""
    depth, attempts, attempt = 6, [], loops._Loop._attempt
    monkeypatch.setattr(loops._Loop, "_attempt", lambda *x: attempts.append(1) or attempt(*x))
    lines = ["def f(x):", " total, state = 0, {'sum': 0}"]
    lines += [" " * level + "for _ in range(2):" for level in range(1, depth + 1)]
    lines += [" " * (depth + 1) + body, " return total, state, x"]
    program = pir.trace(define("\n".join(lines))["f"], X)
    assert count_ops(program, "pd_op.while") == depth
    assert len(attempts) <= depth**2


@pytest.mark.parametrize(("size", "count"), [(16, 0), (17, 1)])
def test_a_comprehension_is_a_loop_beyond_16_items(size, count):
    f, x = lambda x: [v * 2 for v in x], np.arange(float(size))
    assert count_ops(pir.trace(f, x), "pd_op.while") == count
    assert_like_python(f, calls=[(x,)])


def horner(x, coefficients):
    y = x * 0
    for c in coefficients:
        y = y * x + c
    return y.sum()


def rolling(x, coefficients):
    for c in coefficients:
        x = np.roll(x, 1) * c
    return x[0]


@pytest.mark.parametrize(
    ("f", "size", "steps", "count"),
    [(horner, 4096, 5, 0), (horner, 4095, 5, 1), (horner, 4096, 65, 1), (rolling, 4096, 5, 1)],
)
def test_jit_unrolls_only_a_few_elementwise_steps_on_large_arrays(f, size, steps, count):
    args = np.ones(size), np.ones(steps)
    assert count_ops(pir.jit(f).staged(args, {}).traced.program, "pd_op.while") == count
    assert count_ops(pir.trace(f, *args), "pd_op.while") == 1


def test_unrolling_changes_neither_the_value_nor_the_gradient(jit):
    x = np.arange(4096) % 8 / 8  # so that no operation rounds
    assert_like_python(horner, jit, calls=[(x, X)])
    expected = np.polyval(np.polyder(X), x), np.vander(x, len(X)).sum(axis=0)
    assert_same(jit(pir.grad(horner, (0, 1)))(x, X), expected)
