"""Shapes that keep changing cost neither a compile for each call nor memory without bound."""

import gc
import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir import at
from pir.dialects import builtin, pd_op
from pir.interpreter.cache import buckets, versions
from pir.interpreter.cache.lru_cache import LruCache
from pir.interpreter.native import kernel


@pytest.fixture(autouse=True)
def compiled(monkeypatch):
    """The kernels that are compiled. Only the first three sizes get exact code."""
    made, link = [], kernel.link
    monkeypatch.setattr(kernel, "link", lambda *args: made.append(0) or link(*args))
    monkeypatch.setattr(versions, "_MAX_VERSIONS", 5)
    monkeypatch.setattr(versions, "_MAX_EXACT_SIZES", 3)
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


def test_without_a_loop_small_shapes_share_code_and_are_not_traced_again(compiled):
    f = pir.jit(lambda x: doubled_sum(x))
    for size in [200, 300, 400, *[*range(40, 60)] * 4]:
        assert f(np.ones(size)) == 2 * size
    assert (len(compiled), f.trace_count) == (3 + 1, 3 + 20)


def test_without_a_loop_large_shapes_are_neither_padded_nor_compiled(counter_for):
    compiles = counter_for(doubled_sum)
    assert compiles([200, 300, 400]) == 3
    assert compiles([200_000, 200_001] * 9) == 0


def test_later_shapes_do_not_evict_the_first(counter_for):
    compiles = counter_for(filtered)
    assert compiles([200, 300, 400, *[*range(41, 55)] * 12]) == 3 + 1
    assert compiles([54] * 30 + [200, 300, 400]) == 0


def test_a_loop_is_compiled_once_for_each_power_of_two(counter_for):
    compiles = counter_for(filtered)
    assert compiles([200, 300, 400]) == 3
    assert compiles(range(2, 129, 3)) == 4


def smoothed(x):
    return repeated(lambda i, y: pir.tanh(y * 1.1 + y.mean()) / 3 + pir.sum(y * y))(x)


@pytest.mark.parametrize("make", [pir.jit, as_core], ids=["jit", "core"])
@pytest.mark.parametrize("function", [smoothed, lambda x: pir.exp(x) / pir.sum(x * x)])
def test_repeating_a_call_gives_the_same_bits(make, function, compiled, monkeypatch):
    monkeypatch.setattr(versions, "_MAX_BORROWERS", 2)
    monkeypatch.setattr(buckets, "_MAX_BUCKETS", 1)
    f, rng = make(function), np.random.default_rng(0)
    arrays = [rng.random(size) for size in (20, 21, 22, 777, 100, 50, 140_000)]
    first = [f(x) for x in arrays]
    for x, expected in zip(arrays[::-1], first[::-1]):  # some have been evicted
        assert_array_equal(f(x), expected)
    compiled.clear()
    for _ in range(2000):
        assert_array_equal(f(arrays[3]), first[3])
    assert len(compiled) <= 1  # its bucket


def test_neither_a_new_trace_nor_a_new_static_object_changes_which_code_a_call_gets():
    label = "before"
    f = pir.jit(lambda x, step: label and step(x))

    def codes(sizes):
        calls = (f(np.ones(size), lambda x: smoothed(x)) for size in sizes)
        return [str(f._latest.executable.program) for _ in calls]

    first = codes([20, 21, 22, 777, 100])
    label = "after"
    assert codes([100, 777, 22, 21, 20]) == first[::-1]


def test_a_loop_that_has_no_bucket_is_compiled_all_the_same(counter_for):
    compiles = counter_for(lambda x: pir.cond(x[0] >= 0, lambda: filtered(x), lambda: x[x > 1]))
    assert compiles([200, 300, 400]) == 3 * compiles([40]) > 0


def test_a_fixed_integer_that_keeps_changing_does_not_compile_each_time(compiled):
    f = pir.grad(lambda x, k: pir.sum(x) * k)
    for k in range(2, 30):
        assert_array_equal(f(np.ones(3), k), [k] * 3)
    assert len(compiled) == 3 + 1


def test_a_borrower_is_traced_once_and_does_not_go_stale():
    gain = 2.0
    f = pir.jit(lambda x: filtered(x * gain))
    for size in [*range(20, 30), 28, 29]:
        f(np.ones(size))
    assert f.trace_count == 10
    gain = 3.0
    assert_allclose(f(np.ones(27)), filtered(np.full(27, 3.0)))


def test_borrowers_are_bounded_in_number_and_in_bytes(monkeypatch):
    monkeypatch.setattr(versions, "_MAX_BORROWERS", 4)
    monkeypatch.setattr(versions, "_MAX_BORROWED_BYTES", 1 << 20)
    f = pir.jit(lambda x: filtered(x * np.arange(x.shape[0])))

    def borrowers_after(sizes):
        for size in sizes:
            f(np.ones(size))
        gc.collect()
        return [x.fit.shapes[0][0] for x in gc.get_objects() if type(x) is buckets.Borrowed]

    before = borrowers_after([])
    kept = borrowers_after([*range(20, 30), 200_000, 200_001, 29])
    assert sorted(kept) == sorted([*before, 26, 27, 28, 29])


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
    "windows": lambda i, y: y * pir.sum(y[i : i + 2]) + np.linspace(0, 1, y.shape[0])[:, None],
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


@pytest.mark.parametrize("name", BODIES)
def test_sizes_in_one_bucket_share_their_code_and_gradients(name, compiled):
    def loss(x):
        return pir.sum(repeated(BODIES[name])(x) * x)

    f, rng = pir.jit(pir.value_and_grad(loss)), np.random.default_rng(0)
    for size in (70, 80, 90, 37):
        f(rng.random((size, 3)))
    compiled.clear()
    for size in (38, 41, 41, 41, 42):
        x, direction = rng.random((2, size, 3))
        value, gradient = f(x)
        assert_allclose(value, loss(x))
        if name != "no rule":
            slope = (loss(x + 1e-7 * direction) - loss(x - 1e-7 * direction)) / 2e-7
            assert_allclose(np.sum(gradient * direction), slope, rtol=1e-5)
    assert not compiled
    assert isinstance(f._latest.executable, buckets.Borrowed)
    names = {op.name for op in f._latest.executable.program.walk()}
    assert ("pd_kernel.phi_kernel" in names) == (name == "no rule")


@pytest.mark.parametrize(
    ("read", "message"),
    [
        (lambda x, k: x[k], "index 21 is out of bounds for axis 0 with size 21"),
        (lambda x, k: x[-1 - k], "index -22 is out of bounds for axis 0 with size 21"),
        (lambda x, k: x[pir.arange(2) + k - 1].sum(), "index 21 is out of bounds"),
        (lambda x, k: x[k - 1 : k + 1].sum(), "spans 2 runs out of axis 0 with size 21"),
        (lambda x, k: x[(j := k - 19) : j + len(x) - 1].sum(), "spans 20 runs out of axis 0"),
    ],
)
def test_an_index_into_the_padding_is_out_of_range(read, message):
    f = pir.jit(lambda x, k: read(filtered(x), k))
    for size in (40, 50, 60, 21):
        assert_allclose(f(np.ones(size), 20), read(filtered(np.ones(size)), 20))
    with pytest.raises(IndexError, match=rf"(?s)test_changing_shapes\.py.*{message}"):
        f(np.ones(21), 21)


def test_a_mask_ahead_of_a_loop_sees_no_padding_and_leaves_it_a_bucket():
    def centred(x):
        return filtered(x - pir.mean(x[x < 0.5])), x[x < 0.5]

    f = pir.jit(centred)
    for x in (np.linspace(0.1, 1, size) for size in (40, 50, 60, 21)):
        for found, expected in zip(f(x), centred(x), strict=True):
            assert_allclose(found, expected, strict=True)
    assert isinstance(f._latest.executable, buckets.Borrowed)


def test_padding_does_not_enter_a_value_whose_size_depends_on_data():
    f = pir.jit(lambda x: pir.cond(x[0] > 0, lambda: filtered(x), lambda: x[x > 1]))
    for x in map(np.ones, (40, 50, 60, 21)):
        assert_allclose(f(x), filtered(x), strict=True)


def test_padding_raises_nothing_and_is_not_printed(capsys):
    def powers(x):
        pir.debug.print("{}", x)
        return pir.while_loop(lambda y: y < 9, lambda y: (y ** (x - 1),), (x,))[0]

    f = pir.jit(powers)
    for size in (2, 3, 4, 5):
        capsys.readouterr()
        assert f(np.full(size, 3)).tolist() == [9] * size
    assert capsys.readouterr().out == "[3 3 3 3 3]\n"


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
