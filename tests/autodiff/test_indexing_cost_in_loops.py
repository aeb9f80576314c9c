"""Indexing one row in a loop costs only that row, also with `grad`, checkpoints and `vmap`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.operation import ancestors
from pir.dialects import pd_op
from pir.interpreter.executor.array_stack import ArrayStack

ROWS = 100
X = np.random.default_rng(0).normal(size=(ROWS, 3))


def over_rows(read):
    step = lambda x: lambda i, total: (total + pir.sum(pir.sin(read(x, i))),)
    return lambda x: pir.fori_loop(0, ROWS - 1, step(pir.asarray(x)), (0.0,))[0]


def filling_a_table(read, checkpoints=None):
    def f(x):
        step = lambda i, table: (pir.at(table)[i].set(pir.sin(read(table, i - 1)) + x[i]),)
        return pir.sum(pir.fori_loop(1, len(x), step, (x,), checkpoints)[0] ** 2)

    return f


def whole_arrays_per_iteration(f, x, depth=1, size=ROWS):
    """The kernels within `depth` loops that fill an array of at least `size` elements."""
    return [
        op
        for op in pir.compile(pir.trace(f, x), native=False).kernel_program().walk()
        if op.name == "pd_kernel.phi_kernel"
        and sum(holder.implements(LoopLike) for holder in ancestors(op)) >= depth
        and pir.Value.of(op.results[0]).size >= size
        and not (kind := op.definition.semantics(op)).has(Trait.VIEW)
        and not (kind.has(Trait.UPDATE) and "inplace" in op.attrs)
    ]


VIEWS = [
    lambda x, i: x.T[..., i],
    lambda x, i: x[:, 0][i],
    lambda x, i: x.reshape(-1)[-i],
    lambda x, i: x[::-1].T[1:, i : i + 2],
    lambda x, i: x.T[0, 5],
    lambda x, i: pir.cond(i % 2 == 0, lambda: x.T[:, i], lambda: x[None][0, i]),
    lambda x, i: (lambda t: pir.cond(i % 2 == 0, lambda: t[:, i], lambda: t[:, 0]))(x.T),
]
COMPUTED = [
    lambda x, i: pir.exp(2 * x)[i],
    lambda x, i: pir.exp(2 * x)[0] * i,
    lambda x, i: (x @ x[:3])[i],
    lambda x, i: pir.cumsum(x, axis=0)[i] / pir.max(x),
    lambda x, i: x[i] @ (x.T @ x) / ROWS,
    lambda x, i: pir.fori_loop(0, 2, lambda j, y: (y * (x @ x[0])[i + j],), (1.0,))[0],
    lambda x, i: pir.concat([x, pir.pad(x, ((1, 1), (0, 0)))])[2 * i],
    lambda x, i: pir.fori_loop(0, 3, lambda j, y: (y * pir.tanh(x).T[j, i],), (1.0,))[0],
]


@pytest.mark.parametrize(
    "f", [*map(over_rows, VIEWS + COMPUTED), *map(filling_a_table, VIEWS[:3] + VIEWS[4:])]
)
def test_rows_read_through_other_ops(f):
    assert whole_arrays_per_iteration(pir.grad(f), X) == []
    pir.check_grads(f, (X,))


def test_rows_read_through_views_of_a_dynamic_shape(run):
    f, program = over_rows(VIEWS[3]), pir.Program()
    with pir.Builder(program.block):
        x = pd_op.data("x", [-1, 3], "float64")
        pd_op.fetch(pir.grad(over_rows(VIEWS[0]))(x) + pir.grad(f)(x), "grad")
    expected = pir.grad(lambda x: pir.sin(x[:-1]).sum() + f(x))(X)
    assert_allclose(run(program, {"x": X})["grad"], expected, atol=1e-12)


@pytest.mark.parametrize("checkpoints", [None, 2])
def test_a_product_in_loops_that_may_not_run(checkpoints):
    def f(w, x, outer, inner):
        row = lambda i, total: (total + (x @ (w * w))[i] ** 2,)
        rows = lambda _, total: pir.fori_loop(0, inner, row, (total,))
        return pir.fori_loop(0, outer, rows, (0.0,), checkpoints)[0]

    slope, curvature = pir.jit(pir.grad(f)), pir.jit(pir.hessian(f))
    for iterations in [(0, 3), (3, 0)]:
        assert_array_equal(slope(X[0], X * np.nan, *iterations), 0)
        assert_array_equal(curvature(X[0], X * np.nan, *iterations), 0)
    assert_allclose(slope(X[0], X, 2, 5), 8 * X[0] * (X[:5] @ X[0] ** 2 @ X[:5]))
    counted = lambda w, iterations: pir.grad(f)(w, X, iterations, iterations)
    assert whole_arrays_per_iteration(lambda w: counted(w, (9 * w[0]).astype(int)), X[0]) == []


def test_a_product_stays_in_a_branch_that_may_not_run():
    def f(w, x):
        row = lambda i, total: (pir.cond(i > 5, lambda: total + (x @ w)[i], lambda: total),)
        return pir.fori_loop(0, 3, row, (0.0,))[0]

    assert_array_equal(pir.grad(f)(X[0], X * np.nan), 0)


def test_a_custom_rule_sees_the_gradient_of_each_iteration():
    clipped = pir.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, grad: (pir.minimum(grad, 1.0),))
    f = lambda x: pir.fori_loop(0, 5, lambda i, total: (total + 3 * clipped(x)[0],), (0.0,))[0]
    assert_array_equal(pir.grad(f)(X[0]), [5, 0, 0])


def test_a_gradient_that_nothing_uses_costs_no_copies():
    f = pir.grad(filling_a_table(lambda table, i: table[i]))
    assert whole_arrays_per_iteration(lambda x: pir.jvp(f, (x,), (x,))[1], X) == []


def shifted(x, i):
    return (i + (x[0, 0] > 0)) % (ROWS - 2)


@pytest.mark.parametrize(
    "read",
    [
        lambda x, i: pir.cond(x[i, 0] > 0, lambda: 2 * x[i], lambda: pir.zeros(3)),
        lambda x, i: pir.cond(x[i, 0] > 0, lambda: x[i] * x[i], lambda: x[i + 1]),
        lambda x, i: x.T[:, shifted(x, i)],
        lambda x, i: (lambda k: x[k : k + 2])(shifted(x, i)),
    ],
)
def test_rows_read_in_each_batch_element(read):
    f, xs = over_rows(read), np.stack([X, -X])
    expected = [pir.grad(f)(x) for x in xs]
    for g in (pir.vmap(pir.grad(f)), pir.grad(lambda xs: pir.vmap(f)(xs).sum())):
        assert_allclose(pir.jit(g)(xs), expected)
        # The loop over the batch may copy a whole element, but the inner loop may not.
        assert whole_arrays_per_iteration(g, xs, depth=2) == []
        assert whole_arrays_per_iteration(g, xs, size=xs.size) == []


def test_each_batch_element_reads_its_own_window_of_a_shared_array():
    def f(x, offset):
        return over_rows(lambda x, i: (lambda k: x[k : k + 2])((i + offset) % (ROWS - 2)))(x)

    g = lambda x: pir.vmap(pir.grad(f), (None, 0))(x, np.arange(2))
    assert_allclose(pir.jit(g)(X), [pir.grad(f)(X, offset) for offset in range(2)])
    assert whole_arrays_per_iteration(g, X, size=2 * X.size) == []


@pytest.fixture
def pushed(monkeypatch):
    """The size of each tuple that array kernels put on a stack."""
    sizes, push = [], ArrayStack.push
    record = lambda stack, *arrays: (
        sizes.append(sum(x.size for x in arrays)),
        push(stack, *arrays),
    )
    monkeypatch.setattr(ArrayStack, "push", record)
    return sizes


def test_checkpoints_leave_out_the_rows_that_scan_collects(pushed):
    def f(x, checkpoints=5):
        return pir.scan(lambda h, row: (pir.sin(h + row), h * row), x[0], x, checkpoints)[1].sum()

    found = pir.jit(pir.grad(f), native=False)(X)
    assert 0 < max(pushed) < 10
    assert_allclose(found, pir.grad(f)(X, None))
    assert_allclose(found, pir.grad(f)(X))


def nested_rows(table, i):
    step = lambda j, y: (pir.cond(j > 0, lambda: y * table[i, j] / 9, lambda: y + 1),)
    return pir.fori_loop(0, 3, step, (table[i],))[0]


@pytest.mark.parametrize("read", [lambda table, i: table[i], nested_rows])
def test_checkpoints_of_a_table_cost_no_more_than_its_rows(read, pushed):
    x, f = np.tile(X, (3, 1)), filling_a_table(read, checkpoints=3)
    found = pir.jit(pir.grad(f), native=False)(x)
    assert sum(pushed) < 50 * x.size  # where a table for each iteration would be 300
    assert_allclose(found, pir.grad(filling_a_table(read))(x))
    pir.check_grads(f, (X[:30],), order=1 if read is nested_rows else 2, native=False)
