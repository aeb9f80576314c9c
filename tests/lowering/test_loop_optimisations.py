"""Work that leaves its loop, or is done twice to spare the tape, gives the same results."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.lowering.passes import product_batching
from pir.lowering.pipeline import lower

random = np.random.default_rng(0)
W, XS = random.standard_normal((40, 40)) / 8, random.standard_normal((300, 2, 40))


def lowered(f, *args):
    return lower(pir.trace(f, *args), {}, pir.CPUPlace(), native=True)


def products_in_loops(f, *args):
    loops = (op for op in lowered(f, *args).walk() if op.name == "pd_op.while")
    return sum(inner.name == "pd_op.matmul" for op in loops for inner in op.walk())


def assert_as_on_arrays(f, *args):
    close = lambda a, b: assert_allclose(a, b, rtol=1e-9, atol=1e-11 * abs(b).max(), strict=True)
    pir.tree_map(close, pir.jit(f)(*args), pir.jit(f, native=False)(*args))


STEPS = {
    "rows": lambda h, w: h @ w,
    "transposed": lambda h, w: h @ w.T,
    "negated": lambda h, w: h @ -w,
    "vector": lambda h, w: h + w @ h[0],
    "twice": lambda h, w: pir.sin(h @ w) @ w + w[0] * w.mean(),
    "stacked": lambda h, w: h + (w.reshape(2, 20, 40) @ h[1]).reshape(40),
}


@pytest.mark.parametrize("step", STEPS.values(), ids=STEPS)
def test_the_gradient_of_a_weight_is_collected_over_iterations(step):
    def f(w, xs, iterations):
        body = lambda i, h: (pir.tanh(step(h, w)) + xs[i],)
        return pir.sum(pir.fori_loop(0, iterations, body, (xs[0],))[0] ** 2)

    assert "pd_op.add_products" in str(lowered(pir.grad(f), W, XS, 1))
    for iterations in (0, 1, 63, 64, 65, 128, 129, 256, 300):
        assert_as_on_arrays(pir.grad(f), W, XS, iterations)


def test_long_factors_take_no_more_memory_than_their_sum(monkeypatch):
    def f(xs):
        body = lambda i, total: (total + xs[i, :1, :7].T @ xs[i].reshape(1, -1),)
        return pir.fori_loop(0, 20, body, (pir.zeros((7, xs[0].size)),))

    monkeypatch.setattr(product_batching, "_BATCH_ELEMENTS", 0)
    buffers = [op for op in lowered(f, XS).walk() if op.name == "pd_op.scratch"]
    assert 0 < sum(math.prod(op.attrs["shape"]) for op in buffers) <= 7 * XS[0].size
    assert_as_on_arrays(f, XS)


def test_a_sum_that_the_loop_reads_is_not_put_off():
    def f(xs):
        body = lambda i, total: (total + xs[i].T @ (xs[i] * pir.cos(total[0])),)
        return pir.fori_loop(0, 9, body, (pir.zeros((40, 40)),))

    assert_as_on_arrays(f, XS)


def test_a_sum_of_no_iterations_is_untouched():
    def f(xs, total, iterations):
        return pir.fori_loop(0, iterations, lambda i, total: (total + xs[i].T @ xs[i],), (total,))[
            0
        ]

    assert_array_equal(np.signbit(pir.jit(f)(XS, np.full((40, 40), -0.0), 0)), True)
    assert_allclose(pir.jit(f)(XS, W, 300), W + np.einsum("tbi,tbj->ij", XS, XS), atol=1e-11)


@pytest.mark.parametrize(
    ("product", "xs"),
    [(lambda x, w: x @ w, XS), (lambda x, w: x @ w, XS[:, 0]), (lambda x, w: w @ x, XS[:, 0])],
)
def test_the_product_of_each_iterations_row_moves_ahead(product, xs):
    def f(w, xs):
        return pir.fori_loop(3, 50, lambda i, h: (pir.sin(h + product(xs[i], w)),), (xs[0],))

    assert products_in_loops(f, W, xs) == 0
    assert_as_on_arrays(f, W, xs)


@pytest.mark.parametrize(
    ("product", "is_hoisted"),
    [
        (lambda a, i: a[:, i] @ a[:, i:], True),
        (lambda a, i: a[:, i] @ a[:, i + 1 : 40], True),
        (lambda a, i: a[:i] @ a[i], True),
        (lambda a, i: a[i::-1] @ a[:, i], True),
        (lambda a, i: a[i] @ a[:, i : i + 3], False),
        (lambda a, i: a[i] @ a[:, i + 30 :], False),
        (lambda a, i: a[i, i:] @ a[i:], False),
    ],
)
def test_products_with_a_triangle_move_ahead_but_not_those_with_a_band(product, is_hoisted):
    def f(a):
        y = np.zeros((40, 40))
        for i in range(2, 37):
            row = product(a, i)
            y[i, : len(row)] = row + y[i - 1, 0]
        return y

    a = np.random.default_rng(0).random((40, 40))
    assert products_in_loops(f, a) == (not is_hoisted)
    np.testing.assert_allclose(pir.jit(f)(a), f(a))


def test_a_row_out_of_range_still_raises():
    f = lambda w, xs: pir.fori_loop(0, 301, lambda i, h: (h + xs[i] @ w,), (xs[0],))
    with pytest.raises(IndexError, match="300"):
        pir.jit(f)(W, XS)


@pytest.mark.parametrize(("count", "saves_pairs"), [(4, True), (100, False)])
def test_pairs_are_computed_again_from_the_points_if_that_costs_less(count, saves_pairs):
    def f(x):
        pull = lambda i, x: (x + ((x[:, None] - x) ** 2).mean(1) / 9,)
        return pir.sum(pir.fori_loop(0, 3, pull, (x,))[0] ** 2)

    x = np.linspace(0, 1, count)
    (push,) = (op for op in pir.trace(pir.grad(f), x).walk() if op.name == "cf.tuple_push")
    assert any(v.type.size == count**2 for v in push.operands[1:]) == saves_pairs
    pir.check_grads(f, (x,))


def test_a_value_goes_on_the_tape_once():
    f = lambda x: pir.fori_loop(0, 3, lambda i, x: (x * x[0] + x[0] * x[1],), (x,))[0].sum()
    ops = lowered(pir.grad(f), np.ones(2)).walk()
    (push,) = (op for op in ops if op.name == "cf.tuple_push")
    assert len(set(push.operands)) == len(push.operands)
    pir.check_grads(f, (np.array([0.5, 0.7]),))
