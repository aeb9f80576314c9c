"""One piece of native code for feeds of any size: edges, errors, memory and the larger kernels."""

import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import pd_op
from pir.interpreter.native import kernel
from pir.lowering.pipeline import lower
from tests.support.masked_programs import array_kernels_in
from tests.support.op_table import unoptimised
from tests.support.program_building import build


def runner(core):
    return lambda *xs: list(core.run({f"x{k}": x for k, x in enumerate(xs)}).values())


def native(function, *shapes, calls=(), dtype="float64"):
    """Unlike `pir.compile`, it has no version for exact sizes. It `calls` these array kernels."""
    kernels = lower(build(function, *shapes, dtype=dtype), {}, pir.CPUPlace(), native=True)
    assert array_kernels_in(kernels) == set(calls)
    return runner(pir.InterpreterCore(kernels))


def drawn(*shapes):
    rng = np.random.default_rng(0)
    return [rng.normal(size=shape) for shape in shapes]


def assert_as_on_array_kernels(function, declared, *cases):
    found, expected = native(function, *declared), runner(unoptimised(build(function, *declared)))
    for shapes in cases:
        for a, b in zip(found(*drawn(*shapes)), expected(*drawn(*shapes)), strict=True):
            assert_allclose(a, b, 1e-10, 1e-12, err_msg=str(shapes), strict=True)


def with_slopes(function):
    def both(*xs):
        loss = lambda *xs: pir.sin(function(*xs)).sum()
        return function(*xs), *pir.grad(loss, tuple(range(len(xs))))(*xs)

    return both


def looped(step, times=3):
    return lambda x, *others: pir.fori_loop(0, times, lambda i, y: (step(i, y, *others),), (x,))[0]


def test_sizes_of_zero_and_one_and_around_a_vector():
    f = looped(lambda i, y: pir.tanh(y[::-1] + y.sum(0)) * pir.cumsum(y, 1) / 9)
    sizes = 0, 1, 2, 7, 8, 9, 33
    cases = ([(m, n)] for m in sizes for n in sizes)
    assert_as_on_array_kernels(with_slopes(f), [(-1, -1)], *cases)


def test_a_size_of_one_broadcasts_and_so_does_its_gradient():
    f = with_slopes(looped(lambda i, y, w: y + pir.sin(y * w).sum()))
    pairs = (5, 5), (5, 1), (1, 5), (1, 1), (0, 1), (1, 0), (5, 5)
    assert_as_on_array_kernels(f, [(-1,), (-1,)], *pairs)


def test_general_code_is_compiled_once_and_only_when_a_size_broadcasts(monkeypatch):
    f, made, link = native(lambda x, y: x * y, (-1,), (-1,)), [], kernel.link
    f(*drawn(3, 3))
    monkeypatch.setattr(kernel, "link", lambda *args: made.append(0) or link(*args))
    for m, n, compiles in [(9, 9, 0), (1, 1, 0), (9, 1, 1), (1, 4, 1)]:
        x, y = drawn(m, n)
        assert_array_equal(f(x, y), [x * y])
        assert len(made) == compiles


def test_a_run_that_is_repeated_for_a_broadcast_prints_each_line_once(capsys):
    def step(i, y, w):
        pir.debug.print("{}", i)
        return y * w[: 3 - i // 2 * 2]  # only the last two iterations broadcast

    f = native(looped(step, 4), (-1,), (-1,))
    for _ in range(2):
        assert_array_equal(f(np.ones(3), np.array([2.0, 3, 5])), [[16, 36, 100]])
        assert capsys.readouterr().out == "0\n1\n2\n3\n"


@pytest.mark.parametrize(
    ("function", "other", "name"),
    [
        (lambda x, y: x + y, (4, 3), "add"),
        (lambda x, y: x @ y, (4, 3), "matmul"),
        (lambda x, y: pir.concat([x, y], 1), (4, 3), "concat"),
        (lambda x, y: pir.stack([x, y]), (1, 3), "(stack|concat)"),
    ],
)
def test_a_mismatch_names_the_line_the_op_and_the_real_sizes(function, other, name):
    f = native(function, (-1, -1), (-1, -1))
    message = rf"(?s)test_dynamic_feeds\.py:\d+: pd_op\.{name}.*2x3xf64.*{other[0]}x3xf64"
    with pytest.raises(pir.Error, match=message):
        f(*drawn((2, 3), other))
    x, y = drawn((3, 3), (3, 3))
    assert_allclose(f(x, y), [function(x, y)])


def test_a_shape_past_the_limit_is_an_error_and_does_not_overflow():
    f = native(lambda m, n: pd_op.full_with_tensor((m, n), 1.0)[-1, -1], (), (), dtype="int64")
    assert f(np.int64(3), np.int64(4)) == [1]
    for m, n in [(2**29, 2**28), (2**32, 2**32), (2**57, 1), (0, 2**62)]:
        with pytest.raises(pir.Error, match=r"past the limit of 2\*\*56"):
            f(np.int64(m), np.int64(n))


RESIZING = {
    "growing": lambda i, y: pir.concat([pir.sin(y), y[-2:] * pir.tanh(y).sum() / 99]),
    "doubling": lambda i, y: pir.concat([y[::-1], pir.sin(y)]),
    "shrinking": lambda i, y: pir.sin(y[1:] * y[:-1]) + 1,
    "both": lambda i, y: pir.concat([pir.sin(y), y])[: 40 - i % 2 * 37],
}


@pytest.mark.parametrize("name", RESIZING)
def test_a_loop_variable_and_its_tape_change_size(name):
    f = with_slopes(looped(RESIZING[name], 6))
    assert_as_on_array_kernels(f, [(-1,)], *([size] for size in (3, 0, 1, 700, 7)))


def test_entries_of_run_time_size_count_against_the_tape_limit():
    slope = pir.grad(lambda x: looped(lambda i, y: pir.sin(y[1:]), 50)(x).sum())
    f, (short, long) = native(slope, (-1,)), drawn(100, 10_000)
    expected = f(long)
    pir.set_tape_limit(1 << 20)
    try:
        with pytest.raises(MemoryError, match="set_tape_limit"):
            f(long)
        assert_allclose(f(short)[0], runner(unoptimised(build(slope, (-1,))))(short)[0])
    finally:
        pir.set_tape_limit(None)
    assert_array_equal(f(long), expected)


def test_a_loop_updates_a_dynamic_array_in_place():
    """A copy in each iteration would move 64 GB. There is one, of the result."""
    f = native(looped(lambda i, y: y.at[i + 1].add(y[i]), 8191), (-1,))
    x, start = np.ones(1 << 20), time.thread_time()
    tracemalloc.start()
    try:
        (y,) = f(x)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2.5 * x.nbytes and time.thread_time() - start < 0.5
    assert_array_equal(y[:8192], np.arange(8192) + 1)
    assert y[8192:].max() == x.max() == 1


def test_results_that_are_repeated_or_passed_through_share_no_memory():
    def results(x):
        y = looped(lambda i, y: y[1:] * 2)(x)
        return y, y, x, x[::-1], looped(lambda i, y: y[1:], 0)(x)

    f = native(results, (-1,))
    arrays = drawn(9, 0, 4, 300)
    for x, found in [(x, f(x)) for x in arrays]:  # no later call may overwrite them
        for a, b in zip(found, [x[3:] * 8, x[3:] * 8, x, x[::-1], x], strict=True):
            assert_array_equal(a, b, strict=True)
        held = [x, *found]
        assert not any(np.shares_memory(a, b) for k, a in enumerate(held) for b in held[:k])


def test_threads_run_the_same_code_at_different_sizes():
    f = native(with_slopes(looped(RESIZING["growing"], 20)), (-1,))
    arrays = drawn(*range(10, 3000, 150))
    with ThreadPoolExecutor(4) as pool:
        for found, x in zip(list(pool.map(f, arrays)), arrays):
            assert_array_equal(np.concatenate(found), np.concatenate(f(x)))


@pytest.mark.parametrize("dynamic", ["m", "k", "n", "b", "bmkn"])
def test_matrix_products(dynamic):
    def shapes(size, others):
        sizes = others | dict.fromkeys(dynamic, size)
        return [tuple(sizes[axis] for axis in operand) for operand in ("bmk", "bkn")]

    static = {"b": 2, "m": 19, "k": 21, "n": 37}
    sizes = 0, 1, 2, 7, 16, 33, *([] if "b" in dynamic else [300])
    cases = (shapes(size, static) for size in sizes)
    assert_as_on_array_kernels(pir.matmul, shapes(-1, static), shapes(5, static), *cases)


ORDERING = {
    "sort": lambda xp, x: (xp.sort(x, axis=0), xp.sort(x, axis=1)),
    "argsort": lambda xp, x: (xp.argsort(x, axis=0, stable=True), xp.argsort(x, stable=True)),
    "searchsorted": lambda xp, x: tuple(
        xp.searchsorted(xp.sort(x[::2].reshape(-1)), x, side=side) for side in ("left", "right")
    ),
    "roll": lambda xp, x: (xp.roll(x, 3, 0), xp.roll(x, -70, 1), xp.roll(x, 5)),
    "nonzero": lambda xp, x: xp.nonzero(x > 0),
}


@pytest.mark.parametrize("name", ORDERING)
def test_ops_that_order_or_move_elements(name):
    """With no loop in the program, a sort would be left to its array kernel."""
    f = native(lambda x: (looped(lambda i, y: y * y)(x.sum()), *ORDERING[name](pir, x)), (-1, -1))
    for x in drawn((0, 3), (3, 0), (1, 1), (2, 17), (33, 1), (5, 300), (130, 7)):
        x = np.where(x > 1.5, np.nan, x.round(1))  # with ties
        for found, expected in zip(f(x)[1:], ORDERING[name](np, x), strict=True):
            assert_array_equal(found, expected, strict=True)


LAYERS = {
    "convolution": lambda x: pd_op.conv2d(x, drawn((4, 2, 3, 3))[0], (1, 2), (1, 1)),
    "max pooling": lambda x: pd_op.pool2d(x, (2, 3), (2, 2), (0, 1)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_with_a_dynamic_batch(name):
    cases = ([(batch, 2, 6, 7)] for batch in (3, 0, 1, 14))
    assert_as_on_array_kernels(lambda x: pir.tanh(LAYERS[name](x * 2)), [(-1, 2, 6, 7)], *cases)


@pir.define_op("tests.distinct")
class distinct(pir.OpDef):
    differentiable = False

    def infer(self, x):
        return x.with_shape((-1,)), x.with_shape(())

    def kernel(self, xp, x):
        if (x < 0).any():
            raise ValueError("a negative element")
        return xp.unique(x), 1 / len(x)


def test_a_native_loop_calls_a_users_op():
    def step(i, y):
        (values, share), (halves, _) = distinct(y), distinct(y // 2)
        return pir.concat([values + share, halves])

    f = native(looped(step), (-1,), calls=["tests.distinct"])
    for x in (np.arange(size) // 3 * 1.0 for size in (1, 200, 7)):
        y = x
        for _ in range(3):
            y = np.concatenate([np.unique(y) + 1 / len(y), np.unique(y // 2)])
        assert_array_equal(f(x)[0], y, strict=True)


def test_what_a_users_op_raises_ends_the_native_loop_and_leaves_it_usable():
    f = native(looped(lambda i, y: distinct(y)[0] - 1), (-1,), calls=["tests.distinct"])
    with pytest.raises(pir.Error, match=r"test_dynamic_feeds\.py.*distinct.*a negative element"):
        f(np.ones(4))
    with pytest.raises(ZeroDivisionError):
        f(np.ones(0))
    assert_array_equal(f(np.array([5.0, 3, 5])), [[0, 2]])
