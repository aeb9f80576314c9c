"""A loop or branch means the same outside `jit` as inside."""

import copy
import math
import pickle
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir

SINGLE = np.float32([1, 2, 3])

# A function of the counter, and its values at 0, 1 and 2.
OF_THE_COUNTER = {
    "not": (lambda i: ~(i > 0), [True, False, False]),
    "not, of a float": (lambda i: ~(0.5 * i > 0.7), [True, True, False]),
    "not, of both": (lambda i: ~((i > 0) & (i < 2)), [True, False, True]),
    "not, of a quotient": (lambda i: ~(divmod(i, 2)[1] == round(i / 4)), [False, True, False]),
    "not, of a branch": (
        lambda i: ~pir.cond(i > 1, lambda: True, lambda: False),
        [True, True, False],
    ),
    "condition": (lambda i: pir.cond(~(i > 0), lambda: 5, lambda: 7), [5, 7, 7]),
    "bits": (lambda i: ~i, [-1, -2, -3]),
    "sum of bools": (lambda i: (i > 0) + (i > 1), [0, 1, 2]),
    "division by zero": (lambda i: 1 / i, [np.inf, 1, 0.5]),
    "integer division by zero": (lambda i: 4 // i + 3 % i, [0, 4, 3]),
    "negative root": (lambda i: (i - 1.0) ** 0.5, [np.nan, 0, 1]),
    "overflow": (lambda i: 2.0 ** (i * 1000), [1, 2.0**1000, np.inf]),
    "weak": (lambda i: SINGLE[1] * i + (i > 0) * 0.5, np.float32([0, 2.5, 4.5])),
    "weak in NumPy": (lambda i: np.where(i > 0, i, SINGLE)[2], np.float32([3, 1, 2])),
    "weak in pir": (lambda i: pir.stack([i, pir.maximum(SINGLE[0], i)])[1], np.float32([1, 1, 2])),
    "method": (lambda i: i.astype("float32"), np.float32([0, 1, 2])),
    "update": (lambda i: pir.at(SINGLE)[i].set(i).sum(), np.float32([5, 5, 5])),
    "argument": (lambda i: pir.jit(lambda k: k * SINGLE[1])(i), np.float32([0, 2, 4])),
    "closed over": (lambda i: pir.grad(lambda x: x * i)(SINGLE[0]), np.float32([0, 1, 2])),
    "inner loop": (
        lambda i: ~(pir.fori_loop(0, i, lambda j, n: (n + 1,), (0,))[0] > 1),
        [True, True, False],
    ),
}


@pytest.mark.parametrize("name", OF_THE_COUNTER)
def test_the_counter(name, jit):
    function, expected = OF_THE_COUNTER[name]
    expected = np.asarray(expected)

    def step(i, rows):
        row = function(i)
        assert pir.result_type(row) == expected.dtype
        return (pir.at(rows)[i].set(row),)

    f = lambda rows: pir.fori_loop(0, 3, step, (rows,))[0]
    for run in (f, jit(f)):
        assert_array_equal(run(np.zeros_like(expected)), expected, strict=True)


def test_a_flag_in_the_state(jit):
    def f(limit):
        step = lambda n, done: (n + 1, n + 1 >= limit)
        n, done = pir.while_loop(lambda n, done: ~done, step, (0, False))
        return n, done, pir.scan(lambda odd, x: (~odd, odd), False, SINGLE)[1]

    for n, done, parities in (f(4), jit(f)(4)):
        assert (n, done, parities.tolist()) == (4, True, [False, True, False])


def test_a_number_from_the_body_takes_the_dtype_of_its_variable(jit):
    f = lambda x: pir.fori_loop(0, 2, lambda i, a, b: (0.1, i), (x, 0.0))
    for a, b in (f(SINGLE[0]), jit(f)(SINGLE[0])):
        assert_array_equal(a, np.float32(0.1), strict=True)
        assert_array_equal(b, np.float64(1), strict=True)


def bumped(a):
    a += 1
    return a


# A function of [1, 2], and what plain Python gives if each loop variable has its own array.
UPDATES = {
    "body": (lambda x: pir.fori_loop(0, 3, lambda i, a: (bumped(a),), (x,))[0], [4, 5]),
    "twice in the state": (
        lambda x: pir.fori_loop(0, 2, lambda i, a, b: (bumped(a), b), (x, x))[1],
        [1, 2],
    ),
    "put into the state": (
        lambda x: pir.fori_loop(0, 3, lambda i, a, b: (x, bumped(a)), (x, x))[1],
        [2, 3],
    ),
    "test": (
        lambda x: pir.while_loop(lambda a: bumped(a)[0] < 4, lambda a: (a * 2,), (x,))[0],
        [5, 7],
    ),
    "old value": (
        lambda x: pir.fori_loop(0, 2, lambda i, a: (bumped(a) * a,), (x,))[0],
        [25, 100],
    ),
    "view": (lambda x: pir.fori_loop(0, 1, lambda i, a: (bumped(a[::-1]),), (x,))[0], [3, 2]),
    "view from pir": (
        lambda x: pir.fori_loop(
            0, 1, lambda i, a: (bumped(pir.split(a, 2)[0]) + bumped(pir.reshape(a, 2)),), (x,)
        )[0],
        [6, 6],
    ),
    "inner branch": (
        lambda x: pir.fori_loop(
            0, 2, lambda i, a: (a + bumped(pir.cond(i > 0, lambda: x, lambda: a)),), (x,)
        )[0],
        [5, 8],
    ),
    "returned twice": (
        lambda x: pir.fori_loop(0, 2, lambda i, a, b: (bumped(b), b), (x, x))[0],
        [3, 4],
    ),
    "returned with its view": (
        lambda x: pir.fori_loop(0, 2, lambda i, a, b: (bumped(a), b if i else a[:]), (x, x))[1],
        [2, 3],
    ),
    "inner loop": (
        lambda x: pir.fori_loop(
            0, 2, lambda i, a: (pir.fori_loop(0, 1, lambda j, b: (bumped(b),), (a,))[0] + a,), (x,)
        )[0],
        [7, 11],
    ),
    "no iteration": (lambda x: bumped(pir.fori_loop(0, 0, lambda i, a: (a,), (x,))[0]), [2, 3]),
    "branch": (lambda x: bumped(pir.cond(x[0] > 0, lambda: x, lambda: -x)), [2, 3]),
    "carry": (lambda x: pir.scan(lambda c, _: (c := bumped(c), c), x, x)[1], [[2, 3], [3, 4]]),
    "rows": (lambda x: pir.scan(lambda c, row: (c, bumped(row)), 0, x[:, None])[1], [[2], [3]]),
}


@pytest.mark.parametrize("name", UPDATES)
def test_an_update_in_place_writes_no_other_array(name):
    f, expected = UPDATES[name]
    assert_array_equal(f(x := np.array([1, 2])), expected, strict=True)
    assert x.tolist() == [1, 2]


def test_a_matrix_in_the_state_is_refused(jit):
    f = lambda m: pir.fori_loop(0, 1, lambda i, a: (a * a,), (m,))
    for run in (f, jit(f)):
        with pytest.raises(pir.Error, match=r"np\.asarray"):
            run(np.ones((2, 2)).view(np.matrix))


def test_the_body_writes_to_one_ordinary_array():
    seen = []

    def step(i, a):
        seen.append(a)
        a[i] = i
        return (a,)

    (result,) = pir.fori_loop(0, 3, step, (np.broadcast_to(7, 4),))
    assert result.tolist() == [0, 1, 2, 7] and type(result) is np.ndarray
    assert all(a is result for a in seen)


def test_results_are_plain_numbers_and_arrays():
    state = (0, 0.0, False, SINGLE)
    step = lambda i, n, x, flag, a: (n + i, x + 0.5, ~flag, a)
    with pytest.raises(KeyError):  # a loop that fails must not leave later ones counted as nested
        pir.fori_loop(0, 1, lambda i: {}[i], ())
    for results in (
        pir.fori_loop(0, 3, step, state),
        pir.fori_loop(0, 2, lambda i, *inner: pir.fori_loop(0, i, step, inner), state),
        pir.while_loop(lambda n, *rest: n < 2, lambda *state: step(1, *state), state),
        pir.scan(lambda carry, x: (step(1, *carry), None), state, SINGLE)[0],
        pir.cond(True, lambda: pir.fori_loop(0, 3, step, state), lambda: state),
    ):
        assert list(map(type, results)) == [int, float, bool, np.ndarray]


# Loops that give the state to `look`, and pass it on unchanged.
PASSING_ON = {
    "fori_loop": lambda look, x: pir.fori_loop(0, 3, lambda i, a: (look(a),), (x,)),
    "test": lambda look, x: pir.while_loop(
        lambda n, a: n < look(a).ndim, lambda n, a: (n + 1, a), (0, x)
    ),
    "carry": lambda look, x: pir.scan(lambda a, row: (look(a), None), x, SINGLE),
    "rows": lambda look, x: pir.scan(lambda n, row: (n, look(row)[0]), 0, x),
    "in place": lambda look, x: pir.fori_loop(0, 3, lambda i, a: (look(bumped(a)),), (x,)),
}


@pytest.mark.parametrize("name", PASSING_ON)
def test_an_iteration_does_not_copy_the_state(name):
    state, peaks = np.zeros((1000, 1000)), []

    def look(a):
        peaks.append(tracemalloc.get_traced_memory()[1])
        return a

    tracemalloc.start()
    try:
        PASSING_ON[name](look, state)
    finally:
        tracemalloc.stop()
    assert len(peaks) >= 3 and max(peaks) < 1.25 * state.nbytes  # the one copy on entry


def test_compiled_functions_take_and_close_over_the_state():
    scaled = pir.jit(lambda a, k: a * k)
    step = lambda i, a: (scaled(a, i) + pir.grad(lambda x: pir.sum(x * a))(SINGLE),)
    assert_array_equal(pir.fori_loop(0, 3, step, (SINGLE,))[0], 6 * SINGLE, strict=True)


def test_outside_jit_python_can_use_the_numbers_of_a_loop():
    seen = []
    pir.fori_loop(2, 3, lambda i, x: (seen.extend([i, x]) or x,), (0.5,))
    n, half = seen
    assert f"{n} {n:03d} {half:.2f} {[half]}" == "2 002 0.50 [0.5]"
    assert (list(range(n)), "abc"[n], {2: "two"}[n], [0] * n) == ([0, 1], "c", "two", [0, 0])
    assert (SINGLE[n], SINGLE[:n].size, np.array([n, half]).tolist()) == (3, 2, [2, 0.5])
    assert (math.floor(half), math.exp(n), half.is_integer()) == (0, math.exp(2), False)
    assert copy.deepcopy(n) == pickle.loads(pickle.dumps(n)) == 2
    assert pir.zeros((n, n)).shape == pir.jit(lambda: pir.ones((3, 2))[:n])().shape == (2, 2)
    assert pir.grad(lambda x, k: sum(x for _ in range(k)))(1.0, n) == 2
    assert (
        pir.compile(pir.trace(lambda x: x, SINGLE[0])).run({"x": half / 5})["out"] == SINGLE[0] / 10
    )


def test_scan_leaves_the_callers_arrays():
    def bump(a):
        np.add.at(a, [0], 1)
        return a

    state, xs = np.zeros(2), np.zeros((3, 2))
    pir.scan(lambda a, row: (bump(a), bump(row)), state, xs)
    assert not state.any() and not xs.any()
