"""What docs/promises.md says of results and errors, numbered as it is, through public names."""

import re
import resource
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import pd_op
from tests.support.control_flow_programs import iterated
from tests.support.subprocesses import in_child


def assert_identical(found, expected):
    assert_array_equal(found, expected, strict=True)
    assert_array_equal(*(np.signbit(x) & (x == x) for x in (found, expected)))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_1_special_values_follow_numpy_where_a_rewrite_is_tempting(jit, dtype):
    tiny = np.finfo(dtype).smallest_subnormal
    values = np.array([0.0, -0.0, np.nan, np.inf, -np.inf, tiny, -6 * tiny, 1, -3], dtype)

    def f(x, y):
        alone = x + 0, x * 0, x - x, x / x, 0 - x, x * 1, x / 3, (x + 1) - 1, x**0.5, x == x
        return *alone, x + y, x * y, x / y, -(x - y), x // y, x % y, ~(x < y), np.sqrt(x * x)

    x, y = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        pir.tree_map(assert_identical, jit(f)(x, y), f(x, y))


@in_child
def test_1_integer_division_follows_numpy_where_the_processor_would_trap(jit):
    f = lambda x, y: (x // y, x % y, np.fmod(x, y), x // 0, x % -1, x << y, abs(x))
    for dtype in ("int64", "int8"):
        x, y = np.meshgrid(*[np.array([np.iinfo(dtype).min, -7, -1, 0, 2, 64], dtype)] * 2)
        with np.errstate(all="ignore"):
            pir.tree_map(assert_identical, jit(f)(x, y), f(x, y))


def test_2_elements_left_out_give_zero_in_a_loop_over_vectors(jit):
    def f(x, scale):
        step = lambda i, y: (y + pir.where(x > 0, scale * pir.sqrt(x) / x, 0),)
        return pir.sum(pir.fori_loop(0, 2, step, (x * 0,))[0])

    by_x, by_scale = jit(pir.grad(f, (0, 1)))(np.tile([4.0, 0.0, -1.0], 11), 8.0)
    assert_array_equal(by_x, np.tile([-1.0, 0, 0], 11))
    assert by_scale == 11


def test_2_a_missing_derivative_is_an_error():
    @pir.define_op("promises.opaque")
    class opaque(pir.OpDef):
        def infer(self, x):
            return x

        def kernel(self, xp, x):
            return x + 1

    with pytest.raises(pir.Error, match="no derivative"):
        pir.grad(lambda x: pir.fori_loop(0, 2, lambda i, y: (opaque(y),), (x,))[0])(1.0)
    assert pir.grad(lambda x: x * opaque(pir.stop_gradient(x)))(1.0) == 2


@in_child
def test_3_an_index_out_of_range_raises_only_if_it_is_reached(jit):
    x = np.ones((300, 200))
    for use in (
        lambda x, k: x[k],
        lambda x, k: x.at[k].add(1.0),
        lambda x, k: pir.grad(lambda x: pir.take(x, k + pir.zeros(300, "int64"), 0).sum())(x),
    ):

        def f(x, k, iterations, use=use):
            step = lambda i, total: (total + pir.cond(i > 0, lambda: use(x, k).sum(), lambda: 0.0),)
            return pir.fori_loop(0, iterations, step, (0.0,))[0]

        f = jit(f)
        for k in (300, -301, 2**63 - 1, -(2**63)):
            assert f(x, k, 0) == f(x, k, 1) == 0
            with pytest.raises(IndexError, match=str(k)):
                f(x, k, 2)
        assert f(x, -300, 2) > 0


@in_child
def test_3_a_long_program_fits_a_small_stack():
    def layers(x, w):
        for _ in range(12):
            x = x @ w.mT
        return x

    f, x, w = pir.jit(layers), np.ones((4, 32, 512), "f4"), np.full((4, 512, 512), 2**-9, "f4")
    f(x, w)
    threading.stack_size(1 << 20)
    assert_array_equal(ThreadPoolExecutor(1).submit(f, x, w).result(), x)


def nested(x, depth):
    inner = lambda x: nested(x, depth - 1)
    if depth % 8 == 1:
        return pir.fori_loop(0, 1, lambda i, y: (inner(y),), (x,))[0]
    return pir.cond(x > 0, lambda: inner(x), lambda: x) if depth else x * x


@in_child
def test_3_the_limits_of_nesting_and_rank():
    assert pir.jit(pir.grad(lambda x: nested(x, 64)))(3.0) == 6
    with pytest.raises(pir.Error, match="nested past the limit of 64"):
        pir.trace(lambda x: nested(x, 10**6), 3.0)
    x = np.arange(64.0).reshape((1, 2) * 6 + (1,) * 20)
    assert_array_equal(pir.jit(pir.grad(lambda x: pir.sum(x.T**2)))(x), 2 * x)
    for too_many, message in [
        (lambda x: x[None], "rank 33 is past the limit of 32"),
        (lambda x: pir.zeros((1,) * 10**5), "past the limit of 32"),
        (lambda x: pir.zeros((2**40, 2**40)), "limit"),
    ]:
        with pytest.raises(pir.Error, match=message):
            pir.trace(too_many, x)


def test_4_inputs_of_any_layout_stay_as_they_are(jit):
    f = jit(lambda x: pir.fori_loop(0, 2, lambda i, y: (y.at[i].add(y[0]) * 2,), (x,))[0])
    x = np.arange(200 * 200.0).reshape(200, 200)
    unaligned = np.frombuffer(b"." + x.tobytes(), offset=1).reshape(x.shape)
    repeated = np.broadcast_to(x[1], x.shape)
    for given in (
        x,
        x.T,
        x[::-1, ::-1],
        np.tile(x, 2)[:, ::2],
        x.astype(">f8"),
        unaligned,
        repeated,
    ):
        before = np.array(given, "float64", order="C")
        assert_array_equal(f(given), f(before), strict=True)
        assert_array_equal(given, before)
    assert_array_equal(x.ravel(), np.arange(x.size))


def test_4_results_belong_to_the_caller(jit):
    outer = np.ones(40_000)

    def f(x):
        doubled = x * 2
        return x, x[::-1], doubled, doubled, outer, pir.zeros(40_000), pir.broadcast_to(x[0], (9,))

    f, x = jit(f), np.ones(40_000)
    for _ in range(2):
        for result, value in zip(f(x), [1, 1, 2, 2, 1, 0, 1], strict=True):
            assert_array_equal(result, value)
            result[:] = np.nan
    assert_array_equal([x, outer], 1)


@in_child
def test_5_a_tape_past_its_limit(jit):
    f, x = jit(pir.grad(iterated), static_argnums=2), np.ones(1000)
    expected = f(x, 200, None)
    pir.set_tape_limit(1 << 20)
    with pytest.raises(MemoryError, match="checkpoints"):
        f(x, 200, None)
    assert_allclose(f(x, 200, 20), expected)


@in_child
def test_5_an_allocation_that_fails(jit):
    f, x = jit(pir.grad(iterated)), np.zeros(1 << 17)
    f(x, 1)
    with open("/proc/self/statm") as pages:
        in_use = int(pages.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (in_use + (200 << 20), resource.RLIM_INFINITY))
    with pytest.raises(MemoryError, match="checkpoints"):
        f(x, 10**6)
    for huge in (lambda x: x + pir.zeros(2**40), lambda x: pir.cumsum(x + pir.zeros(2**56))[-1]):
        with pytest.raises(MemoryError, match="checkpoints"):
            jit(huge)(1.0)
    assert_array_equal(f(x, 3), 1)


@pytest.mark.parametrize(
    ("mistake", "parts"),
    [
        (lambda x: x @ pir.exp(x), "matmul tensor<2x3xf32>"),
        (lambda x: pd_op.fc(x, x.T, x), "tensor<2x3xf32>"),
        (lambda x: pir.fori_loop(0, 2, lambda i, y: (y.T,), (x,)), "while tensor<3x2xf32> hint:"),
        (lambda x: pir.cond(x.sum(), lambda: x, lambda: -x), "if tensor<f32> hint:"),
        (lambda x: pir.append_backward(x, wrt=[x, 1.0]), "wrt 1.0"),
    ],
)
def test_7_a_mistake_names_its_line_and_can_be_corrected(mistake, parts):
    program = pir.Program()
    with pir.Builder(program.block):
        x = pd_op.data("x", [2, 3])
        with pytest.raises(pir.Error) as caught:
            mistake(x)
        pd_op.fetch(x + 1, "y")
    assert re.match(rf".*test_promises.py:{mistake.__code__.co_firstlineno}: ", str(caught.value))
    assert all(part in str(caught.value) for part in parts.split())
    assert_array_equal(pir.compile(program, native=False).run({"x": np.ones((2, 3), "f4")})["y"], 2)
    assert not {"pd_op.matmul", "pd_op.while", "pd_op.if"} & {op.name for op in program.walk()}
