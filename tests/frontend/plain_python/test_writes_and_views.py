"""Writes into arrays, by NumPy's rules on what is a view, on overlap and on casts."""

import copy

import numpy as np
import pytest

import pir
from tests.support.like_python import A, Table, X, assert_like_python, define, expressions

case = Table()


def statement(source):
    return define(f"def f(x, y, a, k, n):\n    {source}")["f"]


@pytest.mark.parametrize(
    "source",
    [
        "x[n] = y[0]; x[-1] = 2",
        "x[1:] = x[:-1]",
        "x[1:] += x[:-1]",
        "x[::-1] = x",
        "x[:n] = 0; y[n:] *= 2",
        "x[k[0] :] = 1",
        "x[x < 0] = 0",
        "x[y > 0] += y[y > 0]",
        "x[k] += 1",
        "x[k] = y[:4]",
        "x[0], x[n] = x[n], x[0]",
        "a[0], a[1] = a[1], a[0]",
        "a[[0, 2]] = a[[2, 0]]",
        "a[1][2] = x[0]; a.T[0][1] -= 1",
        "a[..., 0] = x[:3]; a[None, 1] = 7",
        "a[:, 1] = [x[0], 2, n]",
        "a += a.T",
        "a @= a",
        "x **= 2; k //= 2; k %= 2; k <<= 1; k |= 1",
        "k[0] = x[1] * 3; k[1] = -2.9",
        "x.fill(y[0]); a[0].fill(1)",
        "x.sort(); y[::-1].sort()",
        "np.add(x, y, out=x); np.multiply(x, 2, y)",
        "np.negative(x, out=y, where=x > 0)",
        "np.clip(x, 0, 1, out=x); y.clip(-1, 1, out=y)",
        "np.dot(a, y[:3], out=x[:3]); np.sum(a, axis=0, out=y[3:])",
        "np.cumsum(x, out=x)",
        "np.add.at(x, k, y[:4]); np.subtract.at(y, k, 1)",
        "np.copyto(x, y, where=y > 0)",
        "np.fill_diagonal(a, x[0])",
        "np.fill_diagonal(a, x[:3])",
        "a[np.diag_indices(3)] += 1; a[np.triu_indices(3, 1)] = 0",
        "a[np.ix_([0, 2], [1, 2])] = x[0]",
        "a.flat[4] = 9; a.flat[::4] += 1",
        "p, q = np.split(x, 2); p += q",
        "p, q, r = a; q *= r",
        "x.real[0] = 3",
        "z = x.astype(np.float32); z += y; return z",
        "z = np.zeros((2, 3), int); z[1] = x[:3]; return z",
        "z = np.empty(2); z[0] = x[0]; z[1] = n; return z",
        "z = np.array([x[0], n, 1]); z[1] += 1; return z",
        "z = np.array([[x[0], 1], [0, y[0]]]); z[1] = z[0]; return z",
        "z = np.eye(3); row = z[1]; z[1, 0] = x[0]; return row",
        "z = np.zeros(3); w = z + 1; z[0] = x[0]; return w, z",
        "z = np.zeros(()); w = z; z += x[0]; return w",
        "z = x[0]; w = z; z += 1; return w, z",
        "z = x[0]; x[0] = 9; return z",
        "z = x[0, ...]; z += 1",
        "return np.arange(6.0)[k[0]], np.array([3, 1, 4, 1, 5, 9])[k]",
        "z = np.zeros(6, bool); z[k] = True; z &= x > 0; return z",
        "z = np.zeros(n + 1); z[n] = x[0]; return z",
        "z = np.full(3, x[0]); z[0] = 1; return z",
        "z = np.zeros(3); w = z[::-1]; w += x[:3]; return z",
        "z = np.zeros(3); w = z + x[:3]; z[0] = 5; return w, z + x[:3]",
        "z = np.arange(3); w = x[z]; z[0] = 5; return w, x[z]",
        "z = np.zeros((2, 3), order='F'); z[0] = x[:3]; z.ravel()[1] = 9; return z",
    ],
)
def test_writes(source):
    assert_like_python(statement(source))


@pytest.mark.parametrize(
    "view",
    [
        *("a[1:]", "a[::-1, ::2]", "a[n % 3]", "a[:, k[0] % 3]", "x[k[1] :]", "x[1:][n:]"),
        *("a.T", "a[None]", "a.reshape(-1)", "a.ravel()[2:7]", "a.swapaxes(0, 1)[0]"),
        *("np.flip(a, 0)", "np.rot90(a)", "np.atleast_2d(x)", "np.squeeze(a[:1])", "np.real(a)"),
        *("np.asarray(a, dtype=float)", "a.astype(float, copy=False)", "np.ascontiguousarray(a)"),
        # Copies.
        *("a.copy()", "np.array(a)", "a.flatten()", "a[[0, 1]]", "x[x > 0]", "a.T.reshape(-1)"),
        *("a[:, 0].ravel()", "a.astype(float)", "+a", "a * 1", "np.take(a, 0, 0)"),
        *("a[np.array(1)]", "np.roll(x, 0)", "np.tile(x, 1)"),
    ],
)
def test_a_write_reaches_the_base_of_a_view_and_not_of_a_copy(view):
    assert_like_python(statement(f"v = {view}; v += 1; a[1] *= 2; x[2] = 0; return v * 1"))


@case
def copies_by_the_copy_module(x):
    shallow, deep = copy.copy(x), copy.deepcopy({"x": x})
    shallow[0] = deep["x"][1] = 9
    return shallow, deep


@case
def rows_of_a_loop_are_views(a):
    for i, row in enumerate(a):
        row -= row.mean() * i
    for column in a.T:
        column[0] = column[2]


@case
def parameters_are_updated_in_a_helper(x, a):
    def descend(p, g):
        p -= 0.1 * g

    for p in [x, a]:
        descend(p, p * p)


@case
def insertion_sort(x):
    for i in range(1, len(x)):
        key, j = x[i], i - 1
        while j >= 0 and x[j] > key:
            x[j + 1] = x[j]
            j -= 1
        x[j + 1] = key


@case
def elimination_with_pivoting(a):
    for c in range(3):
        p = c + np.argmax(np.abs(a[c:, c]))
        if p != c:
            a[[c, p]] = a[[p, c]]
        for r in range(c + 1, 3):
            a[r, c:] -= a[r, c] / a[c, c] * a[c, c:]


@case
def cholesky(a):
    m, low = a @ a.T, np.zeros((3, 3))
    for i in range(3):
        for j in range(i + 1):
            s = m[i, j] - low[i, :j] @ low[j, :j]
            low[i, j] = np.sqrt(s) if i == j else s / low[j, j]
    return low


@case
def histogram(x):
    counts = np.zeros(4, np.int32)
    for v in x:
        counts[min(int(abs(v)), 3)] += 1
    return counts


@case
def edit_distance(x, y):
    table = np.zeros((7, 7), int)
    table[0] = table[:, 0] = np.arange(7)
    for i in range(1, 7):
        for j in range(1, 7):
            cost = (x[i - 1] > 0) != (y[j - 1] > 0)
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


@case
def windows_that_reach_past_the_end(x):
    out = np.zeros(6)
    for i in range(0, 6, 4):
        out[i : i + 4] = x[i : i + 4] - x[i : i + 4].mean()
    return out


@case
def windows_that_start_before_the_front(x):
    out = np.zeros(6)
    for i in range(6):
        out[i] = x[i - 2 : i + 1].sum() + x[max(i - 2, 0) : i + 1].mean()
    return out


@case
def constant_that_a_loop_reads_and_then_writes(x):
    weights, total = np.ones(2), 0.0
    for v in x:
        total += weights.sum() * v
        weights[0] += 1
    return total


@case
def constant_written_in_one_arm(x):
    z = np.zeros(3)
    if x[0] > 0:
        z[1] = 1
    return z.sum(), z


@case
def scratch_made_in_each_iteration(x):
    total = 0.0
    for v in x:
        scratch = np.zeros(2)
        scratch[0] += 1
        scratch[1] += v
        total += scratch.prod()
    return total


@case.each()
def test_programs(f):
    assert_like_python(f)


@case.each(step=4)
def test_programs_on_each_back_end(f, jit):
    assert_like_python(f, jit)


@pytest.mark.parametrize(
    "source",
    [
        "x[k[0] + 1] = 0",
        "a[1:][n] = 0",
        "x[1:][-n - 1] += 1",
        "a.reshape(-1)[2 * n] = 0",
    ],
)
def test_a_write_out_of_range(source):
    assert_like_python(statement(source), may_raise=True)


def test_an_argument_of_any_layout_is_written_back(jit):
    def f(a):
        a[0] += a[1]

    bases = [np.arange(36.0).reshape(6, 6) for _ in range(2)]
    for function, base in zip((f, jit(f)), bases):
        for view in (base[::2, ::2], base[:3, :3].T, base[::-2, 3:]):
            function(view)
    np.testing.assert_array_equal(*bases)
    assert_like_python(f, jit, [(np.asfortranarray(A),)])


@pytest.mark.parametrize("source", ["return x[1:3][2]", "x[::2][3] = 1", "return a.T[1:][0, -4]"])
def test_an_index_out_of_range_in_a_view_raises_only_when_it_is_reached(source, jit):
    f = jit(define(f"def f(x, a):\n    if x[0] < 0:\n        {source}\n    return x[0]")["f"])
    assert f(X.copy(), A) == X[0]
    with pytest.raises(IndexError, match="out of") as caught:
        f(-X, A)
    assert isinstance(caught.value, pir.Error)


@expressions(
    "x[x > 0].reshape(len(x[x > 0]), 1)",
    "np.reshape(a[a[:, 0] > 0], (3, (a[:, 0] > 0).sum()))",
    "x.reshape(k[0] % 2 + 1, -1)",
    "np.array(x[0], ndmin=2), np.atleast_2d(x, t), np.broadcast_arrays(a, x[:3]), np.diff(x, 0)",
)
def test_shapes(f):
    assert_like_python(f)


@pytest.mark.parametrize(
    "source", ["a.T.flat[1] = 9", "z = np.asarray(x[0]); z += 1; y[0] = z", "x[1, ...][...] = 9"]
)
def test_writes_through_flat_and_into_rank_0(source):
    assert_like_python(statement(source))


def test_out_may_be_given_by_position():
    def f(x):
        np.clip(x, 0, 1, x)
        np.cumsum(x, 0, None, x)

    assert_like_python(f)
