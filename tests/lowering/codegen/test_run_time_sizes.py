"""Native code takes sizes that are known only at run time, and gives what array kernels give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir
from pir.core.ir.types import TensorType
from pir.dialects import cf, pd_op
from tests.support import on_cuda
from tests.support.masked_programs import (
    DYNAMIC,
    SELECTORS,
    A,
    X,
    array_kernels_in,
    assert_as_on_array_kernels,
    is_native,
    kernels_of,
    slopes,
    twice,
)
from tests.support.random_dynamic_shapes import arguments, random_function

GPU = pir.CUDAPlace(0)

# Functions of a subscript `s` that selects among five rows, a vector and a matrix.
FORMS = {
    **{name: form for name, form in DYNAMIC.items() if name != "a condition"},
    "from the iteration before": lambda s, x, a: _carried(x[s], x),
    "on a user's stack": lambda s, x, a: _delayed(s, x),
    "a mask of a mask": lambda s, x, a: a[s][x[s] < 0.8].sum(0),
    "the best of the rows": lambda s, x, a: x[pir.arange(5)[s][pir.argmin(a[s, 0])]],
    "the median": lambda s, x, a: pir.sort(x[s], descending=True)[np.size(x[s]) // 2],
    "differences": lambda s, x, a: pir.diff(a[s], axis=0).sum(1) * x[s][1:],
    "products": lambda s, x, a: x[s].prod() + pir.cumprod(a[s], 0)[::-2].sum(),
    "one row for all": lambda s, x, a: (a[s] * a[x > 0.8]).sum(0),
    "a system": lambda s, x, a: pir.linalg.solve((a @ a.T + np.eye(5))[s][:, s], x[s]),
    "a batch of systems": lambda s, x, a: pir.linalg.solve(pir.tril(a[s, None] + a[:3]), a[0]),
    "images": lambda s, x, a: pd_op.conv2d(a[s, None, None], a[None, None, :1, :2]) ** 2,
    "a step": lambda s, x, a: x[s][:: pir.argmax(x) - 3] * x[s][:: np.size(x[s]) - 2].sum(),
    "checked": lambda s, x, a: x[s][::-1] * 2 ** (pir.sign(x).astype(int)[s]),
}
# The ops with no native code at run-time sizes. The native loop calls their kernels.
CALLED = {
    "a system": {"pd_op.solve"},
    "a batch of systems": {"pd_op.solve"},
    "images": {"pd_op.patches", "pd_op.add_patches"},
}


def _carried(rows, x):
    def step(i, before, total):
        now = (y := pir.roll(x, i))[y > 0]
        return now, total + before @ now

    return pir.fori_loop(0, 3, step, (rows, 0.0))[1]


def _delayed(s, x):
    _, inlet, outlet = cf.stack_create(tape=True)

    def step(i, total):
        now = (y := pir.roll(x, i))[y > 0]
        cf.tuple_push(inlet, [now])
        return (total + pir.cond(i > 1, lambda: _two_back(outlet) @ now, lambda: total),)

    return pir.fori_loop(0, 3, step, (x[s].sum(),))[0]


def _two_back(outlet):
    cf.tuple_pop(outlet)
    return cf.tuple_pop(outlet)[0]


@pytest.fixture
def tape_limit():
    yield pir.set_tape_limit
    pir.set_tape_limit(None)


@pytest.mark.parametrize(("select", "limits"), SELECTORS, ids=["mask", "slice"])
@pytest.mark.parametrize("name", FORMS)
@pytest.mark.sampled
def test_selected_rows_in_a_loop(name, select, limits):
    f = twice(select(FORMS[name]))
    for each in (f,) if name == "on a user's stack" else (f, slopes(f)):
        assert array_kernels_in(kernels_of(each, X, A, *limits[0])) <= CALLED.get(name, set())
        run = pir.jit(each)
        for pair in limits:
            assert_as_on_array_kernels(each, X, A, *pair, run=run)


@pytest.mark.parametrize("name", [name for name in FORMS if name != "on a user's stack"])
def test_the_same_on_cuda(cupy, name):
    select, limits = SELECTORS[0]
    f = lambda x, a, both: slopes(twice(select(FORMS[name])))(x, a, both[0], both[1])
    run = on_cuda.jit(f, GPU)
    for pair in limits:
        assert_as_on_array_kernels(f, X, A, np.array(pair), run=run)


@pytest.mark.parametrize("seed", range(24))
@pytest.mark.sampled
def test_random_functions_and_their_gradients(seed):
    f, rng = slopes(random_function(seed)), np.random.default_rng(seed)
    run = pir.jit(f)
    for _ in range(4):
        assert_as_on_array_kernels(f, *arguments(rng), run=run)


def levinson(r):
    def step(k, a, error):
        g = (r[k + 1] - a[:k] @ r[k:0:-1]) / error
        return a.at[:k].add(-g * a[:k][::-1]).at[k].set(g), error * (1 - g * g)

    return pir.fori_loop(0, len(r) - 1, step, (pir.zeros(len(r) - 1), r[0]))[0]


def test_a_toeplitz_solve_compiles_with_its_derivatives():
    r = np.array([4.0, 1.5, -0.4, 0.3, 0.8, -0.2])
    toeplitz = r[abs(np.arange(5)[:, None] - np.arange(5))]
    assert_allclose(pir.jit(levinson)(r), np.linalg.solve(toeplitz, r[1:]))
    assert is_native(pir.hessian(lambda r: levinson(r).sum()), r)
    pir.check_grads(levinson, (r,), order=2, modes=("reverse", "forward"))


def thinned(x):
    step = lambda y: (y[y > y.mean()] * 1.5,)
    return pir.while_loop(lambda y: np.size(y) > 2, step, (x[x > -1],))[0]


def test_a_loop_variable_may_shrink_and_be_the_result():
    x = np.random.default_rng(0).normal(size=50)
    assert_as_on_array_kernels(thinned, x)
    kernels = pir.compile(pir.trace(thinned, x)).kernel_program()
    assert [op.parent_op().name for op in kernels.walk() if op.name == "pd_op.while"] == [
        "pd_kernel.jit_kernel"
    ]
    pir.check_grads(lambda x: thinned(x).sum(), (x,))


def test_a_loop_variable_may_outgrow_its_start_or_keep_growing():
    def f(step):
        return lambda x: pir.fori_loop(0, 3, lambda i, y: (step(x, y),), (x[:2][x[:2] > 0],))[
            0
        ].sum()

    larger = f(lambda x, y: pir.concat([x[x < y.max()], y[:3]]))
    growing = f(lambda x, y: pir.concat([y, x[x < y.max()]]))
    for each in (larger, growing):
        assert is_native(pir.grad(each), X)
        assert_as_on_array_kernels(slopes(lambda x, _, each=each: each(x)), X, A)


@pytest.mark.parametrize("checkpoints", [None, 2])
def test_rows_from_a_branch_or_loop_keep_their_count_on_a_later_tape(checkpoints):
    def f(x):
        ids = pir.cond(x[0] < 0, lambda: pir.nonzero(x > 0)[0], lambda: pir.nonzero(x < 0)[0])
        step = lambda i, ids, u: (ids, pir.sin(u).at[ids].set(0.0) + (x[ids] * u[0]).sum())
        return pir.fori_loop(0, 3, step, (ids, x), checkpoints)[1].sum()

    assert is_native(pir.grad(f), X)
    assert_as_on_array_kernels(pir.grad(f), X)
    pir.check_grads(f, (X,))


def test_a_count_may_be_negative_and_needs_no_bound():
    def f(x, n):
        step = lambda i, t: (t + pir.sort(x[x < t])[-1] + pir.sin(pir.arange(n) + t).sum() / 9,)
        return pir.fori_loop(0, 3, step, (0.5,))[0]

    assert is_native(f, X, np.int64(3))
    run = pir.jit(f)
    for n in (-9, 0, 3, 100_000, 9):
        assert_as_on_array_kernels(f, X, np.int64(n), run=run)


@pir.define_op("tests.noted")
class noted(pir.OpDef):
    """Its effect keeps a loop in Python."""

    differentiable = False
    has_effect = True

    def infer(self, x):
        return x

    def kernel(self, xp, x):
        return x.copy()


def test_a_loop_that_stays_in_python_still_updates_a_large_array_in_place():
    def f(x, n):
        step = lambda i, y: (y.at[i + 1].add(noted(pir.sin(pir.arange(n) * y[i]).sum())),)
        return pir.fori_loop(0, 9, step, (x * 2,))[0]

    arguments = np.ones(1 << 16), np.int64(3)
    kernels = pir.compile(pir.trace(f, *arguments)).kernel_program()
    (update,) = (op for op in kernels.walk() if "index_add" in op.attrs.get("kernel", ""))
    assert update.attrs["inplace"]
    scatter = lambda i, y: (y.at[np.arange(5000)].add(noted(y[0])),)
    wide = pir.compile(pir.trace(lambda x: pir.fori_loop(0, 9, scatter, (x,)), arguments[0]))
    assert "pd_op.index_add" in [op.name for op in wide.kernel_program().walk()]  # in native code
    assert_as_on_array_kernels(f, *arguments)


def summed(term, iterations=3):
    return lambda x: pir.fori_loop(1, iterations, lambda i, t: (t + term(i, t, x),), (x[0],))[0]


def test_a_few_elements_of_a_long_array_take_little_tape(tape_limit):
    long = np.ones(1 << 20)
    assert is_native(summed(lambda i, t, x: pir.sort(x[x < t])[:1].sum()), long)
    lagged = lambda i, t, x: pir.sin(pir.tanh(x[1 : i % 9 + 1] * t) * x[: i % 9]).sum() / 9
    f = pir.grad(summed(lagged, 99))
    assert is_native(f, long)
    tape_limit(long.nbytes // 8)
    assert_allclose(pir.jit(f)(long)[:20], pir.jit(f, native=False)(long[:20]))
    near = lambda i, t, x: x[(k := i % 3) : k + i % 5][::-1].cumsum().sum()
    assert is_native(pir.grad(summed(near)), long)
    assert_as_on_array_kernels(pir.grad(summed(near, 20)), np.arange(99.0))


@pytest.mark.parametrize(
    ("risk", "kind", "message"),
    [
        (lambda rows, x: rows[3], IndexError, "index 3 is out of bounds for axis 0 with size 3"),
        (lambda rows, x: rows[pir.argsort(x)].sum(), IndexError, "index 4 is out of bounds"),
        (lambda rows, x: rows[(k := x.argmax()) : k + 2].sum(), IndexError, "window that spans 2"),
        (lambda rows, x: pir.outer(x, x)[x > 0, x < 0].sum(), IndexError, r"\[3\] and \[2\]"),
        (lambda rows, x: (rows + x[x < 0]).sum(), pir.Error, r"add: shapes \[3\] and \[2\] do not"),
        (lambda rows, x: rows @ x[x > 0.8], pir.Error, "inner sizes 3 and 1 differ"),
        (lambda rows, x: rows.reshape(-1, 2).sum(), pir.Error, "3 elements do not fill"),
        (lambda rows, x: rows[rows > 9].max(), pir.Error, "no element to pick"),
        (lambda rows, x: rows[:: x.argmax() - 2].sum(), pir.Error, "step of a slice"),
    ],
)
def test_errors_name_the_users_line_and_the_real_sizes(cupy, risk, kind, message):
    def term(i, t, x):
        y = x + t * 0
        return risk(y[y > 0], y) + pir.sort(y[y < 0])[0]

    with pytest.raises(kind, match=f"test_run_time_sizes.py.*{message}"):
        pir.jit(summed(term))(X)
    with pytest.raises(kind, match=r"test_run_time_sizes\.py"):  # in CuPy's words
        pir.jit(summed(term), place=GPU)(X)


def test_an_element_that_is_not_there_is_an_error_even_if_nothing_uses_it(jit):
    for unused in (lambda rows: rows[3], lambda rows: rows.at[-4].set(0)):
        with pytest.raises(IndexError):
            jit(lambda x, unused=unused: (unused(x[x > 0]), x)[1])(X)


def test_a_variable_that_is_declared_dynamic_takes_static_values_too():
    def f(x):
        loop = pd_op.while_(x[0] > -9, [x[:0], x[0]], [TensorType((-1,), x.dtype), x[0].type])
        with pir.Builder(loop.body):
            y, t = loop.args
            z = pir.cond(t < 1.5, lambda: x[x < t][1:], lambda: x[x > t - 2])
            cf.yield_([t < 3, z, t + 1 + y.sum() / 99])
        return pir.cumsum(loop.results[0]).sum() * loop.results[1]

    assert is_native(f, X)
    assert_as_on_array_kernels(f, X)
