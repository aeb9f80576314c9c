"""`x[mask]` gets static shapes where possible, as `x[i:j]` does on CUDA, with unchanged results."""

import random

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.dialects import pd_op
from tests.support import on_cuda
from tests.support.masked_programs import (
    DYNAMIC,
    IDS,
    SELECTORS,
    STATIC,
    A,
    X,
    assert_as_on_array_kernels,
    by_mask,
    is_native,
    is_static,
    slopes,
    twice,
)
from tests.support.random_loop_bodies import random_body


@pytest.mark.parametrize(("select", "limits"), SELECTORS, ids=["mask", "slice"])
@pytest.mark.parametrize("name", STATIC)
def test_ops_that_can_be_predicated(name, select, limits):
    for f in (select(STATIC[name]), slopes(twice(select(STATIC[name])))):
        assert (
            is_static(f, X, A, *limits[0]) if select is by_mask else is_native(f, X, A, *limits[0])
        )
        run = pir.jit(f)
        for pair in limits:
            assert_as_on_array_kernels(f, X, A, *pair, run=run)


@pytest.mark.parametrize(("select", "limits"), SELECTORS, ids=["mask", "slice"])
@pytest.mark.parametrize("name", DYNAMIC)
def test_ops_that_need_compacted_rows(name, select, limits):
    f = select(DYNAMIC[name])
    assert not is_static(f, X, A, *limits[0])
    run = pir.jit(f)
    for pair in limits:
        assert_as_on_array_kernels(f, X, A, *pair, run=run)


@pytest.mark.parametrize(("select", "limits"), SELECTORS, ids=["mask", "slice"])
@pytest.mark.parametrize("name", STATIC)
def test_the_same_on_cuda(cupy, name, select, limits):
    def f(x, a, both):
        return slopes(twice(select(STATIC[name])))(x, a, both[0], both[1])

    run = on_cuda.jit(f, pir.CUDAPlace(0))
    for pair in limits:
        assert_as_on_array_kernels(f, X, A, np.array(pair), run=run)


@pytest.mark.parametrize(("select", "limits"), SELECTORS, ids=["mask", "slice"])
@pytest.mark.parametrize("value", [2.0, A[0, :1], A[0, :2], X])
def test_a_static_value_must_fit_the_rows_on_cuda(cupy, value, select, limits):
    f = lambda x, a, both: select(lambda s, x, a: x.at[s].set(value))(x, a, both[0], both[1])
    run = on_cuda.jit(f, pir.CUDAPlace(0))
    for pair in limits:
        assert_as_on_array_kernels(f, X, A, np.array(pair), run=run)


@pytest.mark.parametrize("name", STATIC)
def test_a_gradient_around_vmap_sees_no_row_that_was_left_out(cupy, name):
    batched = pir.vmap(twice(by_mask(STATIC[name])), (0, None, None, None))
    f = slopes(lambda xs, a: batched(xs, a, 0.0, 9.0).sum())
    xs = np.stack([X, X * [1, 1, -1, 1, 1]])
    assert_as_on_array_kernels(f, xs, A, run=on_cuda.jit(f, pir.CUDAPlace(0)))


@pytest.mark.parametrize(
    "fold", [pir.max, pir.min, pd_op.logsumexp, lambda rows: pd_op.logsumexp(rows, 1).sum()]
)
def test_infinite_rows_keep_their_gradients_around_vmap(cupy, fold):
    batched = pir.vmap(lambda x, keep: fold((x[:, None] + A[0])[keep]))
    f = pir.grad(lambda xs, keep: batched(xs, keep).sum())
    xs = np.array([[-np.inf, 1, -np.inf], [np.inf, 1, np.inf], [np.inf, 2, 1]])
    keep = np.array([[True, False, True]] * 3)
    assert_as_on_array_kernels(f, xs, keep, run=on_cuda.jit(f, pir.CUDAPlace(0)))


@pytest.mark.parametrize(
    "cut",
    [
        lambda i: slice(i),
        lambda i: slice(i, None),
        lambda i: slice(1, i),
        lambda i: slice(-4, i, 1),
        lambda i: slice(i, -1),
        lambda i: slice(i.astype("int8"), 2**70),
        lambda i: slice(i, None, 2),
        lambda i: slice(i, None, -1),
        lambda i: slice(None, None, i * 2 + 1),
    ],
)
def test_bounds_mean_what_they_mean_to_numpy(cut):
    f = lambda x, i: x.at[cut(i)].set(pir.cumsum(x[cut(i)]))
    jitted = pir.jit(f)
    for i in np.arange(-7, 8):
        expected = X.copy()
        expected[cut(i)] = X[cut(i)].cumsum()
        assert_allclose(jitted(X, i), expected, 1e-14)


def test_what_is_made_from_the_count_has_the_same_rows():
    def f(x):
        count = np.size(rows := x[x > 0])
        return pd_op.full_with_tensor((2, count), 3) @ (rows * pd_op.iota(count))

    assert is_static(f, X)
    assert_allclose(pir.jit(f)(X), [3 * (0.9 + 2 * 0.2)] * 2)


def test_a_value_that_only_more_rows_would_fit_fails_when_it_runs():
    f = lambda x, wanted: pir.cond(wanted, lambda: x[x > 0].at[:2].set(X[:2]).sum(), x.sum)
    assert pir.jit(f)(X[:1], np.False_) == X[0]
    with pytest.raises(pir.Error, match="broadcast"):
        pir.jit(f)(X[:1], np.True_)


def substitute(lower, b):
    step = lambda i, y: (y.at[i].set((b[i] - lower[i, :i] @ y[:i]) / lower[i, i]),)
    return pir.fori_loop(0, len(b), step, (pir.zeros_like(b),))[0]


def test_a_triangular_solve_compiles_with_its_derivatives():
    lower = np.tril(A @ A.T + 3 * np.eye(5)) + np.triu(np.full((5, 5), np.nan), 1)
    assert_allclose(pir.jit(substitute)(lower, X), np.linalg.solve(np.tril(lower), X))
    assert is_native(pir.hessian(lambda b: (substitute(pir.asarray(lower), b) ** 3).sum()), X)
    pir.check_grads(substitute, (np.tril(lower), X), order=2, modes=("reverse", "forward"))


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.sampled
def test_random_loops_and_their_second_derivatives(seed):
    body = random_body(seed)
    f = lambda x, w: pir.fori_loop(0, 3, lambda i, y: (body(i, y, w),), (x,))[0]
    rng = random.Random(seed)
    x, w = (np.array([rng.uniform(0.1, 1) for _ in range(3)]) for _ in range(2))
    twice_derived = on_cuda.slope(on_cuda.slope(f))
    assert is_native(twice_derived, x, w)
    assert_as_on_array_kernels(twice_derived, x, w)
    pir.check_grads(f, (x, w))


def test_an_extremum_of_no_rows_is_an_error_at_the_users_line():
    with pytest.raises(pir.Error, match=r"test_mask_predication.py.*pd_op.max has no element"):
        pir.jit(lambda x: x[x > 9].max())(X)


def test_few_rows_of_much_data_still_cost_only_those_rows():
    long, wide = np.zeros(1 << 20), np.zeros((1 << 10, 1 << 10))
    assert not is_static(lambda x, i, j: x[i:j].sum(), long, 0, 3)
    assert not is_static(lambda x: pir.sin(x[x[:, 0] > 0]).sum(), wide)
    assert not is_static(lambda x, w: (x[x[:, 0] > 0] @ w).sum(), wide[:, :64], wide[:64, :64])
    assert is_static(lambda x: pir.sin(x[x > 0]).sum(), long)


def test_a_saving_outside_a_loop_does_not_offset_work_inside_it():
    def f(x, iterations):
        rows = x[x > 0]
        return pir.fori_loop(0, iterations, lambda i, t: ((rows * t).sum(),), (0.5,))[0]

    assert is_static(f, np.ones(1000), 5) and not is_static(f, np.ones(1 << 20), 5)


def test_a_tape_is_predicated_only_if_it_grows_little():
    def summed(iterations, update=lambda y: y):
        step = lambda i, y: (update(y) + pir.sin(y[y > 0] * y[0]).sum(),)
        return pir.grad(lambda x, n: pir.fori_loop(0, iterations or n, step, (x,))[0].sum())

    def sparse(iterations):
        step = lambda x: lambda i, t: (pir.sin(x[x > t] * t).sum(),)
        return pir.grad(lambda x, n: pir.fori_loop(0, iterations or n, step(x), (0.5,))[0])

    few, many = np.ones(300), np.ones(20_000)
    assert is_static(sparse(None), few, np.int64(9)) and is_static(sparse(9), many, 0)
    assert not is_static(sparse(None), many, np.int64(9)) and not is_static(sparse(9999), many, 0)
    assert is_static(summed(9999, lambda y: pir.sin(pir.tanh(y) * y)), many, 0)


@pytest.mark.parametrize("bar", [0.0, 9.0])
def test_a_single_index_is_checked_also_beside_no_rows(jit, bar):
    read = lambda x, a, k: a[pir.asarray(IDS)[x > bar], k].sum()
    add = lambda x, a, k: a.at[pir.asarray(IDS)[x > bar], k].add(1.0)
    for f in (read, add):
        with pytest.raises(IndexError, match="index 7"):
            jit(f)(X, A, np.int64(7))


def test_normalising_no_rows_is_no_error(jit):
    total, weights = jit(lambda x: (pd_op.logsumexp(x[x > 9]), pir.softmax(x[x > 9])))(X)
    assert total == -np.inf and weights.shape == (0,)
