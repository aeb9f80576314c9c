"""A CUDA place: placement, where CuPy differs, feeds and results, and what can be missing."""

import pickle
import sys
import threading

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.cli import main
from pir.dialects import builtin, pd_op
from tests.support import on_cuda
from tests.support.control_flow_programs import PROGRAMS
from tests.support.on_cuda import counted, slope
from tests.support.program_building import build

GPU = pir.CUDAPlace(0)
X, W = np.array([0.7, 0.3, 0.9]), np.array([0.8, 1.1, 0.4])


# Places and copies.


def test_the_kernel_program_shows_places_and_copies():
    def f(x, n):
        (y,) = pir.fori_loop(0, n, lambda i, y: (y + i,), (x,))
        return pir.cond(y.sum() > 0, lambda: y, lambda: -y)

    kernels = pir.pd_op_to_kernel(pir.trace(f, X, 3), GPU)
    shown = [op.attrs.get("kernel") or op.attrs.get("to") for op in kernels.walk()]
    assert {"pd_op.add:cpu:i64", "pd_op.less_than:cpu:i64", "pd_op.add:cuda0:f64"} < set(shown)
    assert (shown.count("cpu"), shown.count("cuda0")) == (2, 2)  # n and the test; x and i
    assert 'pd_kernel.memcpy(%x) {to = "cuda0"}' in str(kernels)
    assert str(pir.parse(str(kernels))) == str(kernels)


def test_every_control_flow_program_reads_back_from_text():
    for f in PROGRAMS:
        kernels = pir.pd_op_to_kernel(pir.trace(f, X, W), pir.CUDAPlace(1))
        pir.parse(str(kernels)).verify()


# Where CuPy is not NumPy.


@pir.define_op("test.negative_zero")
class NegativeZero(pir.OpDef):
    def infer(self, x):
        return x.with_shape(())

    def kernel(self, xp, x):
        return x.dtype.type(-0.0)


@pytest.mark.parametrize("bad", [3, -4, 2**40])
@pytest.mark.parametrize("f", [lambda x, i: x[i], lambda x, i: x.at[i].set(1.0), slope(pir.take)])
def test_an_index_out_of_range_raises(cupy, f, bad):
    jitted = pir.jit(f, place=GPU)
    where = "(test_cuda_place|on_cuda).py"  # `slope` calls `take` from the second
    for index in (bad, cupy.asarray(bad), np.array([0, bad])):
        with pytest.raises(IndexError, match=rf"{where}.*[iI]ndex {bad} is out of bounds"):
            jitted(X, index)
    assert_array_equal(jitted(X, np.array([0, -3])).get(), pir.jit(f)(X, np.array([0, -3])))


def test_a_bad_index_stops_a_loop_that_wrapping_would_keep_going(cupy):
    f = lambda links: pir.while_loop(lambda i: i >= 0, lambda i: (links[i],), (links[0],))
    with pytest.raises(IndexError, match="index 3 is out of bounds"):
        pir.jit(f, place=GPU)(np.array([1, 2, 3]))
    with pytest.raises(IndexError, match="size 0"):
        pir.jit(lambda x, i: x[i], place=GPU)(np.zeros(0), np.array([0, 0]))


@pytest.mark.parametrize(
    "subscript",
    [
        lambda i: i,
        lambda i: (slice(None), i),
        lambda i: (i[:, None], i[:2]),
        lambda i: (1, slice(1, None), i),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "int8", "bool"])
def test_repeated_indices(cupy, subscript, dtype):
    rng, index = np.random.default_rng(0), np.array([1, -2, 0, 1, 0])
    x = rng.integers(-100, 100, (3, 3, 3)).astype(dtype)
    value = rng.integers(-1, 2, x[subscript(index)].shape).astype(dtype)
    f = lambda x, i, v: pir.stack([x.at[subscript(i)].set(v), x.at[subscript(i)].add(v)])
    on_cuda.assert_same_on_both(f, x, index, value, place=GPU)


FLOATS = np.array([0.0, -0.0, 0.1, 1, -1, -7.5, 3e4, np.inf, -np.inf, np.nan, -np.nan])
INTEGERS = np.array([0, 1, -1, 2, -7, 63, 64, 2**32, 2**53 + 1, -(2**63), 2**63 - 1])


@pytest.mark.parametrize(
    ("f", "values"),
    [
        *((f, FLOATS) for f in (pd_op.floor_divide, pd_op.remainder)),
        *((f, FLOATS.astype("float16")) for f in (pd_op.floor_divide, pd_op.remainder)),
        *((f, INTEGERS) for f in (pd_op.floor_divide, pd_op.remainder, pd_op.fmod)),
        *((f, INTEGERS) for f in (pd_op.bitwise_left_shift, pd_op.bitwise_right_shift)),
        (lambda x, y: pir.clip(x, y, 2) + 0, FLOATS),
        (lambda x, y: pir.argmax(x + y, 1) - 99 * pir.argmin(x + y, 0), FLOATS),
        (lambda x, y: pir.argsort(y) - 99 * pir.argsort(y, descending=True), FLOATS),
        (lambda x, y: pir.sort(y) + 0, FLOATS),
    ],
)
def test_corners_follow_numpy(cupy, f, values):
    on_cuda.assert_same_on_both(f, values[:, None], values, place=GPU)


@pytest.mark.parametrize("dtype", ["float64", "float32", "float16"])
@pytest.mark.parametrize("lower", [on_cuda.plainly, on_cuda.compiled])
def test_a_negative_zero_keeps_its_sign_on_the_way_to_the_device(cupy, lower, dtype):
    program, zero = pir.Program(), np.array(-0.0, dtype)
    with pir.Builder(program.block):
        fed, ones = pd_op.data("zero", [], dtype), pd_op.data("ones", [2], dtype)
        zeros = {
            "feed": fed,
            "parameter": builtin.parameter("w", zero),
            "constant": pd_op.assign_value.build(values=zero),
            "full": pd_op.full((), -0.0, dtype),
            "from the host": pir.cond(-fed == 0, lambda: fed * 2, lambda: fed + 1),
            "from a user's kernel": NegativeZero(ones),
        }
        for name, x in zeros.items():
            pd_op.fetch(pir.stack([ones * x, (-ones).at[0].set(x)]), name)
    results = lower(program, GPU).run({"zero": zero, "ones": np.ones(2, dtype)})
    assert [name for name, x in results.items() if not np.signbit(x).all()] == []


@pytest.mark.parametrize("dtype", ["int64", "int32", "int8", "uint8"])
def test_casts_that_do_not_fit_give_what_native_code_gives(cupy, dtype):
    x = np.array([*FLOATS, 300, -300, 3e9, -3e9, 1e19, -1e19])
    f = lambda x: (x.astype(dtype), pir.reciprocal(x.astype(dtype)))
    assert_array_equal(on_cuda.jit(f, GPU)(x), pir.jit(f)(x))


@pytest.mark.parametrize(
    ("f", "x", "message"),
    [
        (lambda a: pir.linalg.solve(a, a), np.ones((2, 2)), "singular"),
        (lambda a: pir.linalg.solve(a, a[..., :0]), np.ones((3, 2, 2)), "singular"),
        (lambda a: pir.linalg.cholesky(-a), np.ones((3, 2, 2)), "not positive definite"),
        (lambda n: 2**n, np.array([1, -1]), "negative integer powers"),
        (lambda n: pd_op.cross_entropy(pir.ones((2, 3)), n), np.array([1, -1]), "label"),
    ],
)
def test_what_cupy_passes_over_is_an_error(cupy, f, x, message):
    with pytest.raises(pir.Error, match=f"test_cuda_place.py.*{message}"):
        pir.jit(f, place=GPU)(x)


def test_a_batch_is_singular_by_its_own_pivots_and_not_by_those_of_its_transpose(machine):
    """Rounding hides the zero pivot of some singular matrices, but not that of their transposes."""
    rows = np.random.default_rng(0).integers(1, 9, (200, 2, 3))
    matrices = np.concatenate([rows, rows.sum(1, keepdims=True)], 1).astype(float)
    is_caught = lambda a: np.linalg.slogdet(a).sign == 0
    a = matrices[is_caught(matrices) & ~is_caught(matrices.mT)][:1]
    solve = on_cuda.jit(lambda a: pir.linalg.solve(a, W), GPU)
    assert_array_equal(solve(a.mT), np.linalg.solve(a.mT, W))
    with pytest.raises(pir.Error, match="singular"):
        solve(a)


@pytest.mark.parametrize(
    ("a_batch", "b_batch"), [((), ()), ((3,), (3,)), ((), (3,)), ((3,), ()), ((0,), (1,))]
)
@pytest.mark.parametrize(("rows", "columns"), [(2, 0), (0, 2), (0, 0)])
def test_an_empty_solve_and_its_gradient(cupy, a_batch, b_batch, rows, columns):
    a, b = np.tile(np.eye(rows), (*a_batch, 1, 1)), np.ones((*b_batch, rows, columns))
    for f in (pir.linalg.solve, slope(pir.linalg.solve)):
        on_cuda.assert_same_on_both(f, a, b, place=GPU)


def test_the_stand_in_is_strict(machine):
    import cupy

    x = cupy.asarray(X)
    for mistake in (lambda: x + X, lambda: np.asarray(x), lambda: cupy.add(x, x, where=True)):
        with pytest.raises(TypeError):
            mistake()
    with pytest.raises(NotImplementedError):
        cupy.maximum.reduce(x)
    assert float(x[cupy.asarray(4)]) == X[1] and float(cupy.asarray(1.0) // 0.1) == 10
    assert float(cupy.asarray(np.float32(1e-40)) * 2) == 0 and machine.counts["syncs"] == 3


@pytest.mark.parametrize(
    ("subscript", "message"),
    [
        (slice(2), r"could not be broadcast together with shapes \(3,\) \(2,\)"),
        (slice(1), "Out shape is mismatched"),
        ([0, 1], r"with shape \(3,\) and requested shape \(2,\)"),
    ],
)
def test_the_stand_in_words_a_broadcast_error_as_cupy_does(cupy, subscript, message):
    x = cupy.asarray(X)
    with pytest.raises(ValueError, match=message):
        x[subscript if isinstance(subscript, slice) else cupy.asarray(subscript)] = cupy.asarray(W)


@pytest.mark.gpu
def test_the_stand_in_offers_only_what_cupy_does():
    import cupy

    from tests.support import cupy_stand_in

    def missing(ours, theirs):
        names = (name for name in vars(ours) if not name.startswith("_"))
        return [name for name in names if not hasattr(theirs, name)]

    assert not missing(cupy_stand_in.cupy, cupy) + missing(cupy_stand_in.ndarray, cupy.ndarray)
    assert not missing(cupy_stand_in.cupy.cuda, cupy.cuda)
    assert not missing(cupy_stand_in.runtime.Pool, cupy.cuda.MemoryPool)
    assert not missing(cupy_stand_in.cupy.linalg, cupy.linalg)


# Feeds, parameters and results.


class Foreign:
    """Another library's array, which speaks nothing but DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


def test_feeds_of_any_kind_give_results_on_the_device(cupy):
    core, jitted = pir.compile(build(lambda x: x * 2, [-1]), GPU), pir.jit(pir.exp, place=GPU)
    on_device = cupy.asarray(X)
    for x in (X, X.astype(">f8"), on_device, Foreign(X), Foreign(on_device)) * 2:
        assert_array_equal(core.run({"x0": x})["out0"].get(), X * 2)
        assert_allclose(jitted(x).get(), np.exp(X))
    assert_array_equal(pir.jit(lambda x: x * 2)(Foreign(X)), X * 2)
    assert_array_equal(core.run({"x0": on_device[::-2]})["out0"].get(), X[::-2] * 2)


def test_a_feed_that_is_in_place_is_not_copied(machine):
    import cupy

    core = pir.compile(build(lambda x: -x, [3]), GPU)
    for x in (on_device := cupy.asarray(X), Foreign(on_device)):
        machine.counts.clear()
        core.run({"x0": x})
        assert +machine.counts == {"launches": 1}


def test_a_device_feed_is_converted_only_where_nothing_is_lost(cupy):
    core = on_cuda.compiled(build(lambda x: -x, [2], dtype="float32"), GPU)
    for dtype in ("float16", "int64"):
        assert_array_equal(core.run({"x0": cupy.asarray([1, 2], dtype)})["out0"], [-1, -2])
    for x in ([0.1, 0.2], [2**24 + 1, 0]):
        with pytest.raises(pir.Error, match="lose information"):
            core.run({"x0": cupy.asarray(x)})


def test_results_share_no_memory_with_feeds_or_constants(cupy):
    f, x = pir.jit(lambda x: (x, x[::-1], pir.ones(3), pir.asarray(W * 1)), place=GPU), X.copy()
    given = cupy.asarray(x)
    for _ in range(2):
        results = f(given)
        assert_array_equal(on_cuda.fetched(results), [X, X[::-1], np.ones(3), W])
        for result in results:
            result[...] = 0


def training_step():
    program = pir.Program()
    with pir.Builder(program.block):
        w = builtin.parameter("w", W)
        builtin.set_parameter(w * builtin.parameter("rate", np.full(3, 0.5)), "w")
        pd_op.fetch(w.sum(), "total")
    return program


def test_parameters_stay_on_the_device(machine):
    core = pir.compile(training_step(), GPU)
    for _ in range(3):
        core.run()
    assert (machine.counts["uploads"], machine.counts["syncs"]) == (2, 0)
    core.scope["w"] = X
    assert float(core.run()["total"]) == X.sum()


def test_a_scope_on_the_device_can_be_saved_pickled_and_used_on_the_host(cupy, tmp_path):
    program = training_step()
    core = pir.compile(program, GPU, scope=pir.Scope({"w": cupy.asarray(X)}))
    core.run()
    pir.save(program, tmp_path / "model.pir", scope=core.scope)
    on_host = pir.compile(pir.load(tmp_path / "model.pir")), pir.compile(program, scope=core.scope)
    for other in (pickle.loads(pickle.dumps(core)), *on_host):
        assert_allclose(float(other.run()["total"]), X.sum() / 2)


def test_another_device_and_several_threads(machine):
    import cupy

    jitted, outcomes = pir.jit(lambda x, i: x[i], place=pir.CUDAPlace(1)), []
    assert jitted(cupy.asarray(X), np.array([0, 1])).device.id == 1

    def call(index):
        for _ in range(50):
            try:
                outcomes.append((index, jitted(X, np.array([0, index])).size))
            except IndexError:
                outcomes.append((index, None))

    threads = [threading.Thread(target=call, args=(index,)) for index in (1, 5)]
    for action in ("start", "join"):
        for thread in threads:
            getattr(thread, action)()
    assert set(outcomes) == {(1, 2), (5, None)} and cupy.cuda.Device().id == 0


def test_a_device_array_never_goes_to_the_host_unasked(cupy):
    x = cupy.asarray(X)
    for mistake in (
        lambda: pir.jit(pir.exp)(x),
        lambda: pir.compile(build(pir.exp, [3])).run({"x0": x}),
        lambda: pir.jit(lambda y: y * x)(X),
    ):
        with pytest.raises(pir.Error, match=r"on a GPU(.|\n)*place=pir.CUDAPlace"):
            mistake()


def test_an_array_that_is_closed_over_stays_on_the_device(machine):
    import cupy

    w = cupy.asarray(np.outer(X, W))
    f = pir.jit(lambda x: w.T @ x + pir.sum(x * w), place=GPU)
    x = cupy.asarray(X)
    for scale in (1, 2, 4):
        assert_allclose(f(x).get(), scale * (np.outer(W, X) @ X + (X * np.outer(X, W)).sum()))
        w *= 2
    machine.counts.clear()
    f(x)
    assert (f.trace_count, machine.counts["syncs"], machine.counts["uploads"]) == (1, 0, 0)


@pytest.mark.parametrize(
    "use",
    [lambda x, ws: x * (2 * ws[0]), lambda x, ws: x * float(ws[0][1]), lambda x, ws: ws[1] - x],
)
def test_a_function_sees_changes_to_the_device_arrays_that_it_closes_over(cupy, use):
    ws = [cupy.asarray(W), cupy.asarray(X)]
    f = pir.jit(lambda x: use(x, ws), place=GPU)
    for _ in range(2):
        assert_allclose(f(X).get(), use(X, on_cuda.fetched(ws)))
        for w in ws:
            w += 1
    alone = pir.compile(pir.trace(lambda x: use(x, ws), X))
    assert_allclose(alone.run({"x": X})["out"], use(X, on_cuda.fetched(ws)))


def test_device_arrays_may_stand_in_a_list(cupy):
    w = cupy.asarray(W)
    f = lambda x: pir.asarray([w, (w[0], 1, x[0])], "float64") @ pir.from_dlpack(w)
    assert_allclose(pir.jit(f, place=GPU)(X).get(), [W @ W, [W[0], 1, X[0]] @ W])


def test_check_grads_takes_device_arrays_to_the_host(cupy):
    w, x, rows = cupy.asarray(W), cupy.asarray(X), cupy.asarray([2, 0])
    pir.check_grads(lambda x, rows: pir.sin(x * w)[rows], (x, rows), 2, ("reverse", "forward"))
    with pytest.raises(AssertionError, match="is wrong"):
        pir.check_grads(lambda x: pir.stop_gradient(x) * w, (x,))


def test_a_mask_that_is_closed_over_may_be_on_the_device(cupy):
    mask = cupy.asarray(X > 0.5)
    assert_array_equal(pir.jit(lambda x: x[mask], place=GPU)(X).get(), X[X > 0.5])


def test_arrays_that_a_function_has_computed_with_are_all_compared_in_one_sync(machine):
    import cupy

    layers = [cupy.asarray(W * k) for k in range(5)]
    f = pir.jit(lambda x: sum(x * float(w[0]) for w in layers), place=GPU)
    f(x := cupy.asarray(X))
    machine.counts.clear()
    assert_allclose(f(x).get(), 10 * X * W[0])
    assert (machine.counts["syncs"], machine.counts["uploads"]) == (1 + 1, 0)


def squarings(x, n):
    return pir.fori_loop(0, n, lambda i, y: (y * y,), (x,))[0]


@pytest.mark.parametrize(("memory", "pool_limit"), [(32, 0), (32, 64), (1024, 32), (1024, 8)])
def test_the_tape_may_take_half_of_what_the_device_and_the_pool_allow(machine, memory, pool_limit):
    machine.memory_bytes = memory << 20
    machine.pool.set_limit(pool_limit << 20)
    machine.pool.malloc(6 << 20)  # dropped at once, but the driver still counts it as used
    jitted, allowed = pir.jit(slope(squarings), place=GPU), min(memory, pool_limit or memory) << 20
    x = np.ones(allowed // 64 // 8)
    jitted(x, 29)
    with pytest.raises(MemoryError, match="outgrown its limit"):
        jitted(x, 33)


def test_a_small_array_on_the_tape_counts_as_the_512_bytes_that_it_takes(machine, monkeypatch):
    monkeypatch.setattr("pir.interpreter.tape_limit._chosen", limit := 1 << 19)
    with pytest.raises(MemoryError, match="outgrown its limit"):
        pir.jit(slope(squarings), place=GPU)(np.ones(2), 5000)
    assert limit / 2 < machine.pool.total_bytes() <= limit


def test_random_numbers_take_few_launches(machine):
    assert counted(machine, lambda seed: pir.random.normal(seed, 9), 7)["launches"] < 40


def test_running_out_of_device_memory_names_checkpoints(machine):
    machine.memory_bytes = 4096
    with pytest.raises(MemoryError, match="checkpoints"):
        pir.jit(lambda x: x * x[:, None], place=GPU)(np.ones(99))


@pir.define_op("test.running_median")
class RunningMedian(pir.OpDef):
    needs_host = True

    def infer(self, x):
        return x

    def kernel(self, xp, x):
        return np.array([np.median(np.asarray(x)[: k + 1]) for k in range(len(x))])


@pir.define_op("test.doubled")
class Doubled(pir.OpDef):
    def infer(self, x):
        return x

    def kernel(self, xp, x):
        return xp.add(x, x)


def test_users_ops_run_on_the_device_or_ask_for_the_host(machine, monkeypatch):
    counts = counted(machine, lambda x: Doubled(RunningMedian(Doubled(x))), X)
    assert (counts["syncs"], counts["uploads"]) == (1, 1)
    monkeypatch.setattr(RunningMedian, "needs_host", False)
    with pytest.raises(pir.Error, match=r"running_median: its kernel fails(.|\n)*needs_host"):
        pir.jit(RunningMedian, place=GPU)(X)


def test_the_command_line(cupy, tmp_path, capsys):
    pir.save(build(lambda x: x * 2, [2]), path := tmp_path / "double.mlir")
    for options in (["--place", "cuda:0"], ["--place", "cuda", "--generate"]):
        assert main(["run", str(path), "[1, 2]", *options]) == 0
        assert "[2. 4.]" in capsys.readouterr().out
    assert main(["run", str(path), "[1, 2]", "--generate"]) == 1


# What can be missing.


def test_without_cupy(machine, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    with pytest.raises(pir.Error, match=r"CuPy, which is not installed\n.*pip install.*cuda12x"):
        pir.jit(pir.exp, place=GPU)(X)


@pytest.mark.parametrize(
    ("state", "number", "message"),
    [
        ({"has_driver": False}, 0, "no working CUDA driver(.|\n)*install NVIDIA's driver"),
        ({"devices": 0}, 0, "no CUDA device 0: the driver finds none"),
        ({}, 2, "no CUDA device 2: the driver finds 2"),
    ],
)
def test_without_a_driver_or_that_device(machine, state, number, message):
    vars(machine).update(state)
    with pytest.raises(pir.Error, match=message):
        pir.compile(build(lambda x: x, []), pir.CUDAPlace(number))


@pytest.mark.parametrize("number", [-1, "0", 0.0, None])
def test_a_device_has_a_number(number):
    with pytest.raises(pir.Error, match="not the number of a CUDA device"):
        pir.CUDAPlace(number)


@pytest.mark.parametrize(
    "transform",
    [
        pir.grad,
        pir.vmap,
        pir.hessian,
        pir.jit,
        pir.debug.stop_at_nan,
        lambda f: pir.grad(lambda x: 2 * f(x)),
        lambda f: lambda x: pir.jvp(f, (x,), (x,))[1],
        lambda f: lambda x: pir.vjp(f, x)[1](1.0)[0],
    ],
)
def test_a_transformed_function_stays_on_its_device(cupy, transform):
    f = lambda x: pir.sum(x**3)
    for x in (X, cupy.asarray(X)):
        assert_allclose(transform(pir.jit(f, place=GPU))(x).get(), transform(f)(X))


def test_a_place_that_is_given_overrules_those_of_inner_functions(machine):
    first, second = (pir.jit(pir.exp, place=pir.CUDAPlace(k)) for k in (0, 1))
    both = lambda x: first(x) + second(x)
    with pytest.raises(pir.Error, match=r"device=0.* and .*device=1"):
        pir.jit(both)(X)
    assert_allclose(pir.jit(both, place=pir.CPUPlace())(X), 2 * np.exp(X))
    pir.check_grads(first, (X,))
    assert not machine.counts["launches"]


@pytest.mark.parametrize("order", [lambda f: slope(pir.vmap(f)), lambda f: pir.vmap(slope(f))])
def test_a_mapped_loop_and_its_gradient_sync_once_an_iteration_for_the_batch(machine, order):
    def f(x):
        step = lambda y: (pir.cond(y[0] > 3, lambda: y @ (np.eye(2) / 2), lambda: y / 2),)
        return pir.while_loop(lambda y: y[0] > 1, step, (x,))[0]

    assert counted(machine, order(f), np.linspace(1, 7, 60).reshape(30, 2))["syncs"] == 1 + 3


def test_control_flow_outside_jit_reads_a_condition_from_the_device(cupy):
    is_large, halve = (pir.jit(f, place=GPU) for f in (lambda x: x[0] > 1, lambda x: (x / 2,)))
    (x,) = pir.while_loop(is_large, halve, (8 * X,))
    assert_array_equal(x.get(), X)
    assert pir.cond(is_large(x), lambda: "large", lambda: "small") == "small"
