"""Shapes that keep changing cost neither a compile for each call nor memory without bound."""

import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir import at
from pir.dialects import builtin, pd_op
from pir.interpreter.cache import versions
from pir.interpreter.cache.lru_cache import LruCache
from pir.interpreter.native import kernel
from tests.support.masked_programs import array_kernels_in
from tests.support.program_building import build


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The kernels that are compiled. Only five signatures count as the first."""
    made, link = [], kernel.link
    monkeypatch.setattr(kernel, "link", lambda *args: made.append(0) or link(*args))
    monkeypatch.setattr(versions, "_MAX_VERSIONS", 5)
    monkeypatch.setattr(versions, "_MAX_EXACT", 5)
    monkeypatch.setattr(sys.modules["pir.frontend.jit"], "_shared", LruCache(0))
    return made


def as_core(function):
    program = pir.Program()
    with pir.Builder(program.block):
        one = builtin.parameter("one", np.ones(()))
        pd_op.fetch(function(pd_op.data("x", [-1], "float64")) * one, "y")
    core = pir.compile(program)
    return lambda x: core.run({"x": x})["y"]


@pytest.fixture(params=[pir.jit, as_core], ids=["jit", "core"])
def counter_for(request, compiled):
    def counter_for(function):
        call = request.param(function)

        def compiles(sizes):
            before = len(compiled)
            for x in (np.linspace(0, 1, size) for size in sizes):
                assert_allclose(call(x), function(x), strict=True)
            return len(compiled) - before

        return compiles

    return counter_for


def doubled_sum(x):
    return pir.sum(x * 2)


def filtered(x):
    return pir.scan(lambda y, x: (y := pir.sin(y) + x, y), 0.0, x)[1]


@pytest.mark.parametrize("function", [doubled_sum, filtered])
def test_after_three_sizes_one_version_takes_all_others(counter_for, function):
    compiles = counter_for(function)
    assert compiles([200, 300, 200, 400]) == 3
    assert compiles([13]) == 1
    assert compiles([*range(14, 130, 3), 2001, 200, 300, 400]) == 0


def test_a_new_size_is_not_traced_and_its_shape_is_still_right():
    f = pir.jit(lambda x: (doubled_sum(x), x.shape[0] * 2))
    for size in [200, 300, 400, *range(40, 60), 200_000, 300]:
        assert f(np.ones(size)) == (2 * size, 2 * size)
    assert f.trace_count == 3 + 1


def test_small_sizes_stay_static(counter_for):
    compiles = counter_for(filtered)
    assert compiles([200, 300, 400, 500]) == 3 + 1
    assert [compiles([size]) for size in (12, 13, 1, 12)] == [1, 0, 1, 0]


def test_only_the_sizes_that_have_varied_become_dynamic():
    f = pir.jit(lambda x: x.sum(0))

    def traced_for(*shape):
        assert_array_equal(f(np.ones(shape)), np.full(shape[1:], shape[0]))
        (x,) = f._latest.executable.program.feeds.values()
        return x.type.shape

    assert [traced_for(n, 20, 3) for n in (30, 40, 50)] == [(n, 20, 3) for n in (30, 40, 50)]
    assert traced_for(60, 20, 3) == (-1, 20, 3)
    assert traced_for(60, 20, 4) == (-1, 20, 4)
    assert traced_for(60, 21, 3) == (-1, -1, 3)
    assert traced_for(70, 20, 3) == (-1, 20, 3)
    assert traced_for(60, 20) == (60, 20)


def test_past_the_first_versions_only_a_loop_is_compiled(counter_for):
    assert counter_for(doubled_sum)(range(2, 10)) == 5
    assert counter_for(filtered)(range(2, 10)) == 8


def test_later_shapes_do_not_evict_the_first(counter_for):
    compiles = counter_for(filtered)
    assert compiles([200, 300, 400, 2, 3, *range(4, 11)]) == 12
    assert compiles([10, 200, 300, 400, 2, 3]) == 0
    assert compiles([4]) == 1


@pytest.mark.parametrize(
    "function",
    [lambda x: x * len(str(x.shape[0])), lambda x: x * {n: n / 2 for n in range(99)}[x.shape[0]]],
    ids=["as text", "as a key"],
)
def test_a_function_whose_python_needs_the_size_stays_exact(function):
    f = pir.jit(function)
    for size in [20, 30, 40, 50, 60, 50, 60, 20]:
        assert_array_equal(f(np.ones(size)), function(np.ones(size)))
    assert f.trace_count == 5


def test_falling_back_to_exact_sizes_draws_random_numbers_once():
    def noisy(x, rng):
        return x * rng.random() + {n: n for n in range(99)}[x.shape[0]]

    f, (ours, theirs) = pir.jit(noisy), (np.random.default_rng(0) for _ in range(2))
    for size in [20, 30, 40, 50, 60, 50]:
        assert_array_equal(f(np.ones(size), ours), noisy(np.ones(size), theirs))


@pytest.mark.parametrize("way", ["jit", "core"])
def test_a_convolution_stays_exact_for_a_new_image_size_but_not_for_a_new_batch(way, compiled):
    layer = lambda x: pd_op.conv2d(x, FILTERS)
    core = pir.compile(build(layer, (-1, 3, 1, -1)))
    f = pir.jit(layer) if way == "jit" else lambda x: core.run({"x0": x})["out0"]

    def compiles(batch, width):
        x, before = np.random.default_rng(0).random((batch, 3, 1, width)), len(compiled)
        assert_allclose(f(x), pir.jit(layer, native=False)(x), 1e-12, 1e-14, strict=True)
        return len(compiled) - before

    assert [compiles(batch, 20) for batch in (13, 14, 15, 16, 17)] == [1, 1, 1, 1, 0]
    assert [compiles(13, width) for width in (21, 21)] == [1, 0]
    if way == "jit":
        assert not array_kernels_in(f._latest.executable.program)


def smoothed(x):
    return repeated(lambda i, y: pir.tanh(y * 1.1 + y.mean()) / 3 + pir.sum(y * y))(x)


@pytest.mark.parametrize("make", [pir.jit, as_core], ids=["jit", "core"])
@pytest.mark.parametrize("function", [smoothed, lambda x: pir.exp(x) / pir.sum(x * x)])
def test_repeating_a_call_gives_the_same_bits(make, function, compiled):
    f, rng = make(function), np.random.default_rng(0)
    arrays = [rng.random(size) for size in (20, 21, 22, 777, 100, 9, 50, 140_000)]
    first = [f(x) for x in arrays]
    for x, expected in zip(arrays[::-1], first[::-1]):
        assert_array_equal(f(x), expected)
    compiled.clear()
    for _ in range(2000):
        assert_array_equal(f(arrays[3]), first[3])
    assert not compiled


def test_neither_a_new_trace_nor_a_new_static_object_changes_which_code_a_call_gets():
    label = "before"
    f = pir.jit(lambda x, step: label and step(x))

    def codes(sizes):
        calls = (f(np.ones(size), lambda x: smoothed(x)) for size in sizes)
        return [str(f._latest.executable.program) for _ in calls]

    first = codes([20, 21, 22, 777, 100])
    label = "after"
    assert codes([100, 777, 22, 21, 20]) == first[::-1]


def test_a_result_whose_size_depends_on_data_shares_a_version_too(counter_for):
    compiles = counter_for(lambda x: pir.cond(x[0] >= 0, lambda: filtered(x), lambda: x[x > 1]))
    assert compiles([200, 300, 400]) == 3 * compiles([40]) > 0
    assert compiles([21, 500]) == 0


def test_a_fixed_integer_that_keeps_changing_does_not_compile_each_time(compiled):
    f = pir.grad(lambda x, k: pir.sum(x) * k)
    for k in range(2, 30):
        assert_array_equal(f(np.ones(3), k), [k] * 3)
    assert len(compiled) == 5


def test_a_dynamic_version_does_not_go_stale():
    gain = 2.0
    f = pir.jit(lambda x: filtered(x * gain))
    for size in [*range(20, 30), 28, 29]:
        f(np.ones(size))
    assert f.trace_count == 3 + 1
    gain = 3.0
    assert_allclose(f(np.ones(27)), filtered(np.full(27, 3.0)))


def along_time(layer):
    """`layer` takes one row of pixels, and its result is summed into every step."""
    return lambda i, y: y * pir.mean(pir.sin(layer(y.T[None, :, None])))


FILTERS, TABLE = np.linspace(-1, 1, 18).reshape(2, 3, 1, 3), np.linspace(0, 1, 300).reshape(100, 3)


def repeated(body):
    return lambda x: pir.fori_loop(0, 3, lambda i, y: (body(i, y),), (x,))[0]


@pir.define_op("tests.median")
class median(pir.OpDef):
    differentiable = False

    def infer(self, x):
        return x.with_shape(())

    def kernel(self, xp, x):
        return xp.median(x)


BODIES = {
    "reductions": lambda i, y: y / pir.max(y) + pir.mean(y) - pir.prod(y, axis=0),
    "stencil": lambda i, y: at(at(y)[1:-1].add(y[2:] - y[:-2]))[-1].set(y[0]),
    "joined": lambda i, y: pir.concat([y[-2:], y[:-2]]) + pir.pad(y[1:], ((0, 1), (0, 0))),
    "turned": lambda i, y: pir.roll(y, 2, axis=0) * y[::-1] + pir.cumulative_sum(y, axis=0),
    "halves": lambda i, y: at(y)[::2].set(y[::2] * y[y.shape[0] // 2]),
    "products": lambda i, y: pir.softmax(y @ y.T) @ y,
    "flattened": lambda i, y: pir.sin(y.T.reshape(-1)).reshape(y.shape),
    "indexed": lambda i, y: at(y)[pir.argsort(y[:, 0])].set(y * y[-1 - i]),
    "bounded": lambda i, y: y * at(np.ones(y.shape))[i : -1 - i].add(1.0),
    "sorted": lambda i, y: pir.sort(y, axis=0, descending=True) * y[pir.argmax(y[:, 1])],
    "windows": lambda i, y: y * pir.sum(y[i : i + 2]) + pir.arange(len(y))[:, None] / len(y),
    "NumPy takes the size": lambda i, y: y * y[i] + np.linspace(0, 1, y.shape[0])[:, None],
    "moving window": lambda i, y: y * pir.pad(y, ((2, 0), (0, 0)), "edge")[i : i + y.shape[0]],
    "near the front": lambda i, y: y * pir.mean(y[y.shape[0] // 4 :]) + y[y.shape[0] // 4],
    "table": lambda i, y: y * pir.roll(TABLE * y[0], y.shape[0], axis=0)[y.shape[0] - 9],
    "searched": lambda i, y: (
        y * pir.searchsorted(pir.sort(y[:, 0]), [0.3, 9e9, np.nan], side="right")
    ),
    "convolved": along_time(lambda x: pd_op.conv2d(x, FILTERS, (1, 2), (0, 2), (1, 2))),
    "pooled": along_time(lambda x: pd_op.pool2d(-x, (1, 3), (1, 2), (0, 1), ceil_mode=True)),
    "no rule": lambda i, y: y * median(y),
}
NEED_EXACT_SIZES = {"NumPy takes the size", "convolved", "pooled"}


@pytest.mark.parametrize("name", BODIES)
def test_new_sizes_share_their_code_and_gradients(name, compiled):
    def loss(x):
        return pir.sum(repeated(BODIES[name])(x) * x)

    f, rng = pir.jit(pir.value_and_grad(loss)), np.random.default_rng(0)
    for size in (70, 80, 90, 37):
        f(rng.random((size, 3)))
    compiled.clear()
    for size in (38, 41, 41, 42, 67):
        x, direction = rng.random((2, size, 3))
        value, gradient = f(x)
        assert_allclose(value, loss(x))
        if name != "no rule":
            slope = (loss(x + 1e-7 * direction) - loss(x - 1e-7 * direction)) / 2e-7
            assert_allclose(np.sum(gradient * direction), slope, rtol=1e-5)
    is_exact = name in NEED_EXACT_SIZES
    assert len(compiled) == (4 if is_exact else 0)
    called = array_kernels_in(f._latest.executable.program)
    assert called == ({"tests.median"} if name == "no rule" else set())


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda x, k: x[k], "index 21 is out of bounds for axis 0 with size 21"),
        (lambda x, k: x[-1 - k], "index -22 is out of bounds for axis 0 with size 21"),
        (lambda x, k: x[pir.arange(2) + k - 1].sum(), "index 21 is out of bounds"),
        (lambda x, k: x[k - 1 : k + 1].sum(), "spans 2 runs out of axis 0 with size 21"),
    ],
)
def test_an_index_past_a_dynamic_size_is_out_of_range(read, message):
    f = pir.jit(lambda x, k: read(filtered(x), k))
    for size in (40, 50, 60, 21):
        assert_allclose(f(np.ones(size), 20), read(filtered(np.ones(size)), 20))
    with pytest.raises(IndexError, match=rf"(?s)test_changing_shapes\.py.*{message}"):
        f(np.ones(21), 21)


def test_a_mask_ahead_of_a_loop_takes_dynamic_sizes():
    def centred(x):
        return filtered(x - pir.mean(x[x < 0.5])), x[x < 0.5]

    f = pir.jit(centred)
    for x in (np.linspace(0.1, 1, size) for size in (40, 50, 60, 21, 33)):
        for found, expected in zip(f(x), centred(x), strict=True):
            assert_allclose(found, expected, strict=True)
    assert f.trace_count == 3 + 1


def test_only_the_real_elements_can_raise_or_be_printed(capsys):
    def powers(x):
        pir.debug.print("{}", x)
        return pir.while_loop(lambda y: y < 9, lambda y: (y ** (x - 1),), (x,))[0]

    f = pir.jit(powers)
    for size in (20, 30, 40, 13):
        capsys.readouterr()
        assert f(np.full(size, 3)).tolist() == [9] * size
    assert capsys.readouterr().out == f"{np.full(13, 3)}\n"


def test_an_item_is_never_missing_while_another_thread_looks_it_up():
    cache, seen = LruCache(2), []

    class Key:
        def __hash__(self):  # any Python code lets another thread in
            seen.append(cache.items)
            return 0

    cache.keep(key := Key(), "compiled")
    seen.clear()
    assert cache.get(key) == "compiled"
    assert seen
    assert all(items == ["compiled"] for items in seen)


def test_the_least_recently_used_items_make_room_in_bytes():
    cache = LruCache(10, max_bytes=100)
    for name in "abc":
        cache.keep(name, name, 30)
    cache.get("a")
    cache.keep("d", "d", 50)
    assert cache.items == ["a", "d"]
    assert cache.keep("e", "e", 101) == "e"
    assert cache.items == ["a", "d"]
