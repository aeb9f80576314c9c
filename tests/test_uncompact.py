"""`x[mask]` and `x[i:j]` get static shapes where they can, and give what dynamic ones give."""

import random

import numpy as np
import on_cuda
import pytest
from numpy.testing import assert_allclose
from random_loop_bodies import random_body

import pir
from pir.dialects import cf, pd_op
from pir.lowering.native_regions import obstacle

X = np.array([0.7, -0.3, 0.9, 0.2, -1.1])
A = np.random.default_rng(0).normal(size=(5, 3))
IDS = np.array([2, 99, 0, 2, -99])  # those where `X` is negative are out of range


def is_static(f, *args):
    kernels = pir.compile(pir.trace(f, *args)).kernel_program()
    return "a size is known only at run time" not in map(obstacle, kernels.walk())


def assert_as_on_array_kernels(f, *args, run=None):
    try:
        expected = pir.jit(f, native=False)(*args)
    except pir.Error as error:
        with pytest.raises(type(error)):
            (run or pir.jit(f))(*args)
    else:
        assert_allclose((run or pir.jit(f))(*args), expected, 1e-10, 1e-12, strict=True)


# Functions of a subscript `s` that selects among five rows, a vector and a matrix.
STATIC = {
    "sum": lambda s, x, a: pir.sqrt(x[s]).sum(),
    "mean": lambda s, x, a: a[s].mean(0) + pir.var(x[s]),
    "extremes": lambda s, x, a: x[s].max() + a[s].min(0) + a[s].max(1).sum(),
    "bools": lambda s, x, a: x * pir.any(x[s] > 0.8) + pir.all(a[s] > -1) * np.size(a[s]),
    "set": lambda s, x, a: x.at[s].set(pir.log(x[s]) * a[s, 1]),
    "add": lambda s, x, a: a.at[s, 1:].add(a[s, :2] * pir.sqrt(x[s])[:, None]),
    "second axis": lambda s, x, a: a.T.at[:, s].set(a.T[::-1, s] * x[s]),
    "beside an index": lambda s, x, a: a.T.at[(k := pir.argmax(a[0])), s].set(a.T[k - 1, s] ** 2),
    "products": lambda s, x, a: pir.sqrt(x[s]) @ a[s] + (a[s].T @ a[s]) @ a[0] + (a[s] @ a.T).sum(),
    "running sums": lambda s, x, a: x.at[s].set(pir.cumsum(x[s]) * pir.cumprod(a[s], 1)[:, 2]),
    "joined": lambda s, x, a: pir.concat([a[s], pir.stack([x[s], x[s] ** 2], 1)], 1).prod(1).sum(),
    "each row": lambda s, x, a: (
        (pir.argsort(a[s]) * pir.roll(a[s], 1, 1)).sum(0) + a[s].argmax(1).sum()
    ),
    "padded": lambda s, x, a: pir.pad(a[s].reshape(-1, 1, 3), ((0, 0), (1, 0), (0, 2))).sum(0) ** 2,
    "labels": lambda s, x, a: pd_op.cross_entropy(a[s], pir.asarray(IDS)[s]).sum(),
    "powers": lambda s, x, a: x * (2 ** (pir.asarray(abs(IDS)) * pir.sign(x).astype(int))[s]).sum(),
    "gathered": lambda s, x, a: (a[ids := pir.asarray(IDS)[s]].T * x[s] * a[ids, ids]).sum(1),
    "scattered": lambda s, x, a: a.at[pir.asarray(IDS)[s], 1].add(pir.sqrt(x[s])),
    "best": lambda s, x, a: x * pir.argmax(a[s, 0]) + pir.argmin(pir.log(a[s]), 0) @ a[0],
    "all alike": lambda s, x, a: (
        x * pir.argmax(x[s] - np.inf) + a[s].argmin(0, keepdims=True)[0, 1]
    ),
    "columns": lambda s, x, a: a[s].at[:, pir.argmax(a[1])].add(x[s])[:, [2, 0]].sum(0) ** 2,
    "softmax": lambda s, x, a: pir.softmax(x[s]) @ a[s] + pir.exp(pd_op.logsumexp(x[s])),
    "in a branch": lambda s, x, a: _branch(x[s], x).sum(),
    "in a loop": lambda s, x, a: _loop(x[s], a[s, 0]).sum(),
}
DYNAMIC = {
    "first": lambda s, x, a: x[s][0] + x[s][-1],
    "reversed": lambda s, x, a: x[s][::-1] @ x[s],
    "at most five": lambda s, x, a: x[s][:5].sum() + x[s][:2].sum(),
    "sorted": lambda s, x, a: pir.sort(x[s]) @ x[s],
    "rolled": lambda s, x, a: pir.roll(x[s], 1) @ x[s],
    "part cleared": lambda s, x, a: x[s].at[:1].set(0).sum() + x[s].at[1:].add(1).sum(),
    "window cleared": lambda s, x, a: x[s].at[(k := pir.argmin(x) - 4) : k + 1].set(0).sum(),
    "square": lambda s, x, a: pir.outer(x, x)[s].at[:, s].set(x[s]).sum(0),
    "another mask": lambda s, x, a: (x[s] * x[a[:, 0] > -9]).sum(),
    "shifted": lambda s, x, a: (x[s] * pir.roll(x, 1)[pir.roll(x, 1) > 0]).sum(),
    "a static size": lambda s, x, a: x[s] * a[0],
    "all rows": lambda s, x, a: x[s] * x,
    "a static part": lambda s, x, a: a.at[s].set(x[s]),
    "other counts": lambda s, x, a: (x[s] * pir.arange(np.size(a[s]))[::3]).sum(),
    "pairs": lambda s, x, a: pir.sin(x[s][:, None] - 2 * x[s]).sum(),
    "flattened": lambda s, x, a: a[s].reshape(3, -1).sum(1),
    "appended": lambda s, x, a: pir.concat([x[s], x[s]]).mean(),
    "written twice": lambda s, x, a: x.at[pir.asarray(IDS)[s]].set(x[s]),
    "a result": lambda s, x, a: x[s] * 2,
    "a condition": lambda s, x, a: _on_rows(x[s] > -9, x),
}


def _branch(rows, x):
    return pir.cond(x[0] > 0.5, lambda: pir.sqrt(rows) * rows, lambda: rows + x[1])


def _loop(rows, others):
    return pir.fori_loop(0, 3, lambda i, y: (pir.sin(y * others) + pir.sqrt(rows),), (rows,))[0]


def _on_rows(holds, x):
    branch = pd_op.if_(holds, [x.type])
    for block, result in ((branch.then_block, x), (branch.else_block, 0 * X)):
        with pir.Builder(block):
            cf.yield_([result])
    return branch.results[0]


def by_mask(form):
    return lambda x, a, low, high: form((x > low) & (x < high), x, a)


def by_slice(form):
    return lambda x, a, start, stop: form(slice(start, stop), x, a)


def twice(f):
    """In a loop, so that a gradient's rows pass over a tape."""

    def looped(x, a, *limits):
        step = lambda i, x, a: (x * 0.99 + pir.tanh(f(x, a, *limits)).sum() / 99, a * 1.01)
        return pir.fori_loop(0, 2, step, (x, a))[0].sum()

    return looped


def slopes(f):
    return lambda *args: pir.concat(pir.grad(f, (0, 1))(*args), None)


SELECTORS = [
    (by_mask, [(0.0, 9.0), (0.8, 9.0), (5.0, 9.0), (-9.0, 9.0)]),
    (by_slice, [(2, 4), (-3, -2), (3, 1), (-9, 9)]),
]


@pytest.mark.parametrize(("select", "limits"), SELECTORS, ids=["mask", "slice"])
@pytest.mark.parametrize("name", STATIC)
def test_rows_that_need_no_count(name, select, limits):
    for f in (select(STATIC[name]), slopes(twice(select(STATIC[name])))):
        assert is_static(f, X, A, *limits[0])
        run = pir.jit(f)
        for pair in limits:
            assert_as_on_array_kernels(f, X, A, *pair, run=run)


@pytest.mark.parametrize(("select", "limits"), SELECTORS, ids=["mask", "slice"])
@pytest.mark.parametrize("name", DYNAMIC)
def test_rows_that_must_lie_side_by_side(name, select, limits):
    f = select(DYNAMIC[name])
    assert not is_static(f, X, A, *limits[0])
    for pair in limits:
        assert_as_on_array_kernels(f, X, A, *pair)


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
    lanes = pir.vmap(twice(by_mask(STATIC[name])), (0, None, None, None))
    f = slopes(lambda xs, a: lanes(xs, a, 0.0, 9.0).sum())
    xs = np.stack([X, X * [1, 1, -1, 1, 1]])
    assert_as_on_array_kernels(f, xs, A, run=on_cuda.jit(f, pir.CUDAPlace(0)))


@pytest.mark.parametrize(
    "fold", [pir.max, pir.min, pd_op.logsumexp, lambda rows: pd_op.logsumexp(rows, 1).sum()]
)
def test_infinite_rows_keep_their_gradients_around_vmap(cupy, fold):
    lanes = pir.vmap(lambda x, keep: fold((x[:, None] + A[0])[keep]))
    f = pir.grad(lambda xs, keep: lanes(xs, keep).sum())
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
    assert is_static(pir.hessian(lambda b: (substitute(pir.asarray(lower), b) ** 3).sum()), X)
    pir.check_grads(substitute, (np.tril(lower), X), order=2, modes=("reverse", "forward"))


@pytest.mark.parametrize("seed", range(6))
def test_random_loops_and_their_second_derivatives(seed):
    body = random_body(seed)
    f = lambda x, w: pir.fori_loop(0, 3, lambda i, y: (body(i, y, w),), (x,))[0]
    rng = random.Random(seed)
    x, w = (np.array([rng.uniform(0.1, 1) for _ in range(3)]) for _ in range(2))
    twice_derived = on_cuda.slope(on_cuda.slope(f))
    assert is_static(twice_derived, x, w)
    assert_as_on_array_kernels(twice_derived, x, w)
    pir.check_grads(f, (x, w))


def test_an_extreme_of_no_rows_is_an_error_at_the_users_line():
    with pytest.raises(pir.Error, match=r"test_uncompact.py.*pd_op.max has no element"):
        pir.jit(lambda x: x[x > 9].max())(X)


def test_few_rows_of_much_data_still_cost_only_those_rows():
    long, wide = np.zeros(1 << 20), np.zeros((1 << 10, 1 << 10))
    assert not is_static(lambda x, i, j: x[i:j].sum(), long, 0, 3)
    assert not is_static(lambda x: pir.sin(x[x[:, 0] > 0]).sum(), wide)
    assert not is_static(lambda x, w: (x[x[:, 0] > 0] @ w).sum(), wide[:, :64], wide[:64, :64])
    assert is_static(lambda x: pir.sin(x[x > 0]).sum(), long)


def test_what_is_spared_once_does_not_pay_for_every_trip():
    def f(x, trips):
        rows = x[x > 0]
        return pir.fori_loop(0, trips, lambda i, t: ((rows * t).sum(),), (0.5,))[0]

    assert is_static(f, np.ones(1000), 5) and not is_static(f, np.ones(1 << 20), 5)


def test_a_tape_takes_all_rows_only_if_it_stays_small_or_held_as_much():
    def summed(trips, update=lambda y: y):
        step = lambda i, y: (update(y) + pir.sin(y[y > 0] * y[0]).sum(),)
        return pir.grad(lambda x, n: pir.fori_loop(0, trips or n, step, (x,))[0].sum())

    def sparse(trips):
        step = lambda x: lambda i, t: (pir.sin(x[x > t] * t).sum(),)
        return pir.grad(lambda x, n: pir.fori_loop(0, trips or n, step(x), (0.5,))[0])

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
