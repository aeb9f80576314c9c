"""Loops over elements give Python's results and errors, whether or not they are vectorised."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.lowering.pipeline import lower
from tests.fuzzing import loop_nests

random = np.random.default_rng(0)
X, A = random.uniform(-1, 1, 50), random.uniform(-1, 1, (50, 50))


def names(f, *args):
    return [op.name for op in lower(pir.trace(f, *args), {}, pir.CPUPlace(), True).walk()]


def assert_like_python(f, *args):
    assert_allclose(pir.jit(f)(*args), f(*args), rtol=1e-11, atol=1e-13)
    pir.check_grads(lambda x: np.sum(np.sin(f(x, *args[1:]))), args[:1])


def stencil(x):
    y = np.zeros(len(x))
    for i in range(1, len(x) - 1):
        y[i] = x[i - 1] * x[i] - x[i + 1]
    return y


def product(a):
    c = np.zeros(a.shape)
    for i in range(len(a)):
        for k in range(len(a)):
            for j in range(len(a)):
                c[i, j] += a[i, k] * a[k, j]
    return c


def backward_and_strided(x):
    y = np.ones(len(x))
    for i in range(23, -1, -1):
        y[2 * i] = x[24 - i]
        y[2 * i + 1] *= x[i]
    return y


def reads_ahead(x):
    x = x.copy()
    for i in range(len(x) - 1):
        x[i] = x[i] * x[i + 1]
    return x


def masked_roots(x):
    y, total = x.copy(), 0.0
    for i in range(len(x)):
        if x[i] > 0:
            y[i] = math.sqrt(x[i])
        else:
            total -= math.log(-x[i])
    return y + total


def histogram(x):
    bins = np.zeros(8)
    for v in x:
        if abs(v) < 0.9:
            bins[(4 * v + 4).astype(int)] += v * v
    return bins


def wraps_round(x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i] = x[i - 1] * x[(i + 1) % len(x)]
    return y


def last_value(x):
    total = last = 0.0
    for i in range(len(x)):
        last = x[i] * i
        total += last
    return total + last * i


def subscripts_a_temporary(a):
    y = np.zeros(a.shape)
    for i in range(len(a)):
        row = np.exp(a[i])
        y[i] = a[i] * row[i]
    return y


def offset_from_an_inner_sum(x):
    y, z, signs = np.zeros((12, 5)), np.zeros(12), (A > 0).astype(np.uint8)
    for i in range(12):
        count = np.uint8(0)
        for j in range(10):
            count += signs[i, j]
        offset = count.astype(np.int64) + 1
        for k in range(5):
            y[i, k] = x[offset] * k
        z[i] = x[i + offset]
    return y.T + z


INDEPENDENT = {
    stencil: X,
    product: A,
    backward_and_strided: X,
    reads_ahead: X,
    masked_roots: X,
    histogram: X,
    wraps_round: X,
    last_value: X,
    subscripts_a_temporary: A,
    offset_from_an_inner_sum: X,
}


@pytest.mark.parametrize("f", INDEPENDENT)
def test_an_independent_loop_leaves_no_loop_and_no_tape(f):
    x = INDEPENDENT[f]
    assert "pd_op.while" in [op.name for op in pir.trace(f, x).walk()]
    assert "pd_op.while" not in names(f, x) + names(pir.grad(lambda x: f(x).sum()), x)
    assert_like_python(f, x)


def test_three_loops_become_one_matrix_product():
    assert names(product, A).count("pd_op.matmul") == 1


def recurrence(x):
    x = x.copy()
    for i in range(1, len(x)):
        x[i] += x[i - 1] / 2
    return x


def meets_its_own_end(x):
    x = x.copy()
    for i in range(-len(x), len(x)):
        x[i] = np.sin(x[i])
    return x


def reads_its_sum(x):
    y, total = x.copy(), 0.0
    for i in range(len(x)):
        total += x[i]
        y[i] = total
    return y


def reads_ahead_twice(x):
    x = x.copy()
    for i in range(len(x) - 1):
        for _ in range(2):
            x[i] = np.sin(x[i] + x[i + 1])
    return x


def repeats_an_index(x):
    y = np.zeros(3)
    for i in range(len(x)):
        y[np.array([0, 0, 1])] += x[i]
    return y


@pytest.mark.parametrize(
    "f", [recurrence, meets_its_own_end, reads_its_sum, reads_ahead_twice, repeats_an_index]
)
def test_iterations_that_depend_on_each_other_keep_their_order(f):
    assert_like_python(f, X)


def test_inner_loops_that_diverge_run_in_blocks():
    def roots(x):
        out = np.empty(len(x))
        for i in range(len(x)):
            guess = 1.0
            while abs(guess * guess - x[i]) > 1e-13 * x[i]:
                guess = (guess + x[i] / guess) / 2
            out[i] = guess
        return out

    x = 10 ** random.uniform(-1, 2, 101)
    assert "pd_op.any" in names(roots, x)
    assert_array_equal(pir.jit(roots)(x), roots(x))
    assert_allclose(pir.grad(lambda x: roots(x).sum())(x), 0.5 / np.sqrt(x), rtol=1e-6)


@pytest.mark.parametrize("count", [-3, 0, 1, 1 << 17, (1 << 17) + 1, 300_001])
def test_a_long_sum_runs_in_blocks(count):
    def f(n):
        total = 0.0
        for i in range(n):
            total += i / 4
        return total

    assert pir.jit(f)(count) == max(count, 0) * (count - 1) / 8


def mostly_past_the_end(x):
    total = 0.0
    for i in range(10**7):
        if i < len(x):
            total += x[i] * x[i]
    return total


def fills_a_temporary(x):
    total = 0.0
    for i in range(len(x)):
        row = np.zeros(len(x))
        row[i] = x[i]
        total += row[i] + row[0]
    return total


def reads_a_broadcast(x):
    rows, y = np.broadcast_to(x, (len(x), len(x))), np.zeros(len(x))
    for i in range(len(x)):
        y[i] = np.cumsum(rows[i] * x[i])[-1]
    return y


@pytest.mark.parametrize("f", [mostly_past_the_end, fills_a_temporary, reads_a_broadcast])
def test_temporaries_do_not_grow_with_the_number_of_iterations(f):
    x = random.uniform(-1, 1, 2000)
    program = lower(pir.trace(f, x), {}, pir.CPUPlace(), True)
    made = (op for op in program.walk() if "expand" not in op.name)
    assert max(math.prod(kind.shape) for op in made for kind in op.result_types) < 10**6


@pytest.mark.parametrize("stop", [50, 51, 70])
def test_an_index_past_the_end_raises_as_in_python(stop):
    def f(x, n):
        total = 0.0
        for i in range(n):
            total += x[i + 1]
        return total

    for function in f, pir.jit(f), pir.jit(f, static_argnums=1), pir.grad(f):
        with pytest.raises(IndexError, match="index 50 is out of"):
            function(X, stop)


def test_an_index_that_a_branch_avoids_does_not_raise():
    def f(x):
        y = np.zeros(len(x))
        for i in range(len(x)):
            if i + 3 < len(x):
                y[i] = x[i + 3]
        return y

    assert_like_python(f, X)


@pytest.mark.parametrize("term", [lambda kept, v: kept.max(), lambda kept, v: kept @ (X * v)])
@pytest.mark.parametrize("cutoff", [-5.0, 5.0])
def test_sizes_that_misfit_in_a_branch_that_is_never_taken_do_not_raise(term, cutoff):
    def one(v, kept, cutoff):
        return term(kept, v) if v > cutoff else 0.0

    def looped(x, cutoff):
        y, kept = np.zeros(len(x)), x[x > cutoff]
        for i in range(len(x)):
            y[i] = one(x[i], kept, cutoff)
        return y

    def mapped(x, cutoff):
        kept = x[x > cutoff]
        return pir.vmap(lambda v: one(v, kept, cutoff))(x)

    for f in looped, mapped:
        assert_allclose(pir.jit(f)(X, np.array(cutoff)), looped(X, cutoff))


def test_an_element_that_is_left_out_keeps_the_sign_of_its_zero():
    def f(y, x):
        for i in range(len(x)):
            if x[i] > 0:
                y[i] += x[i]
        return y

    assert_array_equal(np.signbit(pir.jit(f)(-np.zeros(50), X)), X <= 0)


def factorise(a):
    a = a / 9 + np.eye(len(a))
    for i in range(len(a)):
        for j in range(len(a)):
            k = min(i, j)
            a[i, j] -= a[i, :k] @ a[:k, j]
            if j < i:
                a[i, j] /= a[j, j]
    return a


def test_a_gradient_logs_overwritten_elements_and_no_rows():
    loss = lambda a: np.sum(factorise(a) ** 2)
    pushes = [op for op in pir.trace(pir.grad(loss), A).walk() if op.name == "cf.tuple_push"]
    saved = [pir.Value.of(x) for op in pushes for x in op.operands[1:]]
    assert all(x.op.name == "pd_op.expand_as" for x in saved if x.ndim)  # only a size
    assert_like_python(factorise, A[:9, :9])
    curvature = pir.grad(lambda a: np.sum(pir.grad(loss)(a) * A[:9, :9]))
    along, step = A[:9, :9], 1e-6
    moved = [pir.grad(loss)(along + t * along) for t in (step, -step)]
    assert_allclose(curvature(along), (moved[0] - moved[1]) / (2 * step), atol=1e-6)
    assert_allclose(
        pir.vmap(pir.grad(loss))(np.stack([along, A[1:10, :9]]))[0], pir.grad(loss)(along)
    )


def test_a_recurrence_stays_in_a_register_and_its_counter_off_the_tape():
    program = lower(pir.trace(pir.grad(lambda x: recurrence(x).sum()), X), {}, pir.CPUPlace(), True)
    loops = [op for op in program.walk() if op.name == "pd_op.while"]
    assert "cf.tuple_push" not in [op.name for op in program.walk()]
    assert all("tensor<f64>" in map(str, loop.result_types) for loop in loops) and loops


@pytest.mark.parametrize("seed", range(1, 25))
@pytest.mark.sampled
def test_random_loop_nests(seed):
    assert loop_nests.failure(loop_nests.draw(seed), seed) is None
