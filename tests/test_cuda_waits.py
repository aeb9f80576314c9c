"""How often a loop on CUDA waits for the device, and that waiting less changes nothing else."""

from functools import partial

import numpy as np
import on_cuda
import pytest
from on_cuda import counted, slope
from programs import branch_in_loop, rows_updated, scanned
from random_trips import random_body, softened

import pir
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.conversion import narrow

GPU = pir.CUDAPlace(0)
X, W = np.array([0.7, 0.3, 0.9]), np.array([0.8, 1.1, 0.4])


@pytest.mark.parametrize("f", [rows_updated, scanned, slope(rows_updated), slope(scanned)])
def test_a_counted_loop_and_its_gradient_never_wait_or_upload(machine, f):
    counts = counted(machine, f, X, W)
    assert counts["launches"] and not counts["waits"] and not counts["uploads"]


def test_a_loop_that_is_timed_by_numbers_never_waits(machine):
    def f(x, end, step):
        return pir.while_loop(lambda t, y: t < end, lambda t, y: (t + step, y * t), (1.0, x))[1]

    assert not counted(machine, slope(f), X, 2.0, 0.1)["waits"]


# The bodies of loops, as functions of the trip's number and two vectors.


def plain(i, y, w):
    return pir.sin(y * w)


def gathering(i, y, w):
    return y * w[pir.argsort(y)] + w[pir.argmax(y)] * pir.sort(y) / 9


def two_branches(i, y, w):
    first = pir.cond(y[0] > 0.5, lambda: y / 2, lambda: pir.cos(y))
    return pir.cond(pir.cos(y[1]) > 0.8, lambda: first * w, lambda: first)


def branches_in_a_chain(i, y, w):
    for k in range(3):
        y = pir.cond(y[k] > 0.6, lambda y=y: pir.sqrt(y * y - 0.001) * w, lambda y=y: pir.cos(y))
    return y


def nested_branches(i, y, w):
    def inner():
        z = pir.cond(y[1] > 0.4, lambda: pir.sin(y) * y, lambda: y + w)
        return pir.cond(z[2] > 0.5, lambda: pir.tanh(z), lambda: z * z + 0.3)

    y = pir.cond(y[0] > 0.6, inner, lambda: pir.cos(y * w))
    return pir.cond(y[1] > 0.7, lambda: y * y, lambda: y)


def conditions_that_can_raise(i, y, w):
    """`table` has no row for the trip after the last, nor `w` an element unless `y[0] < 1`."""
    table = pir.linspace(0, 1, 6)[::-1] * w[0]
    y = pir.cond(table[i] > y[0] / 2, lambda: y + 0.4, lambda: y / 3)
    y = pir.cond(y[0] < 1, lambda: y * w[(y[0] * 3).astype(int)] + 2 ** (5 - i) / 99, lambda: y - 1)
    return pir.cond(y[1] > 0.5, lambda: pir.cos(y), lambda: y)


def windows(i, y, w):
    start = pir.argmax(y[:2])
    y = y.at[start : start + 2].add(pir.sin(w[start : start + 2]))
    return pir.cos(y.at[(k := pir.argmin(y[:2]) - 3) : k + 1].set(w[0] * y[2]))


def linear_systems(i, y, w):
    a = pir.outer(y, y) + pir.diag(w)
    return pir.linalg.solve(pir.linalg.cholesky(a), w) + pir.linalg.solve(a[None], y)[0] / 9


def a_mask_in_a_branch(i, y, w):
    return pir.cond(y[0] > 0.5, lambda: y / pir.max(y[y > 0.4] * 2), lambda: pir.cos(y * w))


def two_masks(i, y, w):
    return pir.cos(y * pir.sum(y[y > 0.5] ** 2) + pir.max(pir.outer(y, w)[pir.outer(y, y) < 2]))


def a_mask_after_a_branch(i, y, w):
    y = pir.cond(y[0] > 0.5, lambda: y * w / 2, lambda: y + w)
    return pir.cos(y.at[y > 0.4].set(y[y > 0.4] ** 2))


def masks_in_a_chain(i, y, w):
    """The rows that are left out hold NaN, or make it."""
    y = y.at[y > 0.5].set(pir.sqrt(y[y > 0.5] - 0.5) * w[0])
    rows = pir.log(pir.outer(y - 0.3, w)[y > 0.3])
    return pir.cos(y * pir.mean(y[y < 0.9] ** 2) + (rows * w).prod(1).sum() / 9)


def decided_by_integers(i, y, w):
    """The backward loop has `k` and `i` at hand, and could compute these from them."""
    k = pir.argmax(y)
    y = y * w[k] + (y[: k + 1] ** 2).sum() + pir.sin(y[0] * pir.arange(k + 2)).sum()
    y = pir.cond(k > 0, lambda: pir.cos(y), lambda: pir.tanh(y))
    return pir.cond(pir.argsort(w)[i % 3] > 0, lambda: y * y, lambda: pir.sin(y))


def sizes_in_a_chain(i, y, w):
    """Each size depends on what has the size before it."""
    y = y.at[: (k := pir.argmax(y) + 1)].set(pir.cumsum(y[:k] * w[:k]))
    y = y.at[pir.argmin(y) :].add(0.3)
    rows = y[y >= y[y > y.min() - 1].max() / 2]
    return pir.cos(y + rows @ rows + w[pir.argmax(y) :].mean())


def masks_beside_a_rule(i, y, w):
    y = softened(y.at[y > 0.5].set(pir.sqrt(y[y > 0.5] - 0.5) * w[0]))
    return softened(y + pir.mean(y[y < 0.9] ** 2))


def a_step_of_descent(i, y, w):
    loss = lambda y: pir.sum(masks_in_a_chain(i, nested_branches(i, y, w), w) ** 2)
    y = y - pir.grad(loss)(y) / 99
    return pir.cos(y + pir.sin(pir.arange(pir.argmax(y) + 1.0)).sum())


def a_branch_after_a_count(i, y, w):
    y = y + pir.sort(y[y >= y.mean()])[0]
    return pir.cond(y[0] > 0.1, lambda: pir.cos(pir.exp(y * w)), lambda: pir.sin(y))


def rows_side_by_side(i, y, w):
    """Each size depends on what needs the count before it."""
    y = y + pir.sort(rows := y[y >= y.mean()])[np.size(rows) // 2] + rows[rows < 0.8].prod()
    y = y.at[pir.nonzero(chosen := y > y.min())[0][pir.argmin(w[chosen])]].add(0.3)
    y = y + (y[: (n := pir.argmax(y[:2]) + 1)] * w[1 : n + 1]).sum()
    return pir.cos(y + pir.sin(pir.arange(pir.argmin(y) + 1) * y[0]).sum())


def counted_loops(i, y, w):
    smoothed = lambda y: pir.fori_loop(0, 3, lambda k, u: (pir.sin(u * w + 0.4),), (y,))[0]
    y = smoothed(pir.cond(y[0] > 0.5, lambda: smoothed(y * w), lambda: pir.cos(y)))
    y = pir.cond(y[1] > 0.95, lambda: smoothed(y * y), lambda: y)
    return y + pir.sin(pir.arange((y[0] * 9).astype(int)) * y[1]).sum() / 9


def unbounded(y):
    return y + pir.sin(pir.arange((y[0] ** 2 * 2).astype(int)) * y[1]).sum()


def other_counters(i, y, w):
    y = pir.while_loop(lambda k, u: k >= 0, lambda k, u: (k - 2, pir.sin(u * w + k)), (4, y))[1]
    return pir.cos(unbounded(y))


def descent_through_a_loop(i, y, w):
    loss = lambda v: pir.fori_loop(0, 3, lambda k, u: (pir.sin(u * w + k),), (v,))[0].sum()
    y = pir.cond(y[0] > 0.3, lambda: y - pir.grad(loss)(y) / 9, lambda: y + 0.1)
    return pir.cos(unbounded(y - pir.grad(loss)(y) / 9))


def a_size_from_the_counter(i, y, w):
    y = y + y[: i % 3] @ w[i % 3 : 0 : -1]
    return pir.cos(unbounded(y))


def clipped_descent(i, y, w):
    loss = lambda v: pir.cond(v[0] > 0, lambda: pir.sin(v * v - w).sum(), lambda: pir.sum(v**3))
    norm = pir.linalg.norm(step := pir.grad(loss)(y))
    return pir.cond(norm > 2, lambda: y - 0.2 * step / norm, lambda: y - 0.1 * step)


def printing(i, y, w):
    pir.debug.print("{} {}", y, y * w)
    return pir.cond(y[0] > 0.5, lambda: y * w, lambda: y + 0.3)


BODIES = [
    *(plain, gathering, windows, linear_systems),
    *(two_branches, branches_in_a_chain, nested_branches, conditions_that_can_raise),
    *(two_masks, a_mask_in_a_branch, a_mask_after_a_branch, masks_in_a_chain),
    *(sizes_in_a_chain, masks_beside_a_rule, a_step_of_descent, clipped_descent),
    *(a_branch_after_a_count, decided_by_integers, printing),
    *(rows_side_by_side, counted_loops, a_size_from_the_counter, other_counters),
]


def looped(body, checkpoints=None):
    """As many trips as the last element of `limits` says, which only the device knows."""

    def f(x, w, limits):
        step = lambda left, i, y: (left - 1, i + 1, body(i, y, w))
        return pir.while_loop(lambda left, *_: left > 0, step, (limits[-1], 0, x), checkpoints)[2]

    return f


@pytest.mark.parametrize("body", BODIES)
@pytest.mark.parametrize("derive", [lambda f: f, slope], ids=["forward", "gradient"])
def test_a_loop_that_ends_on_device_data_waits_once_a_trip(machine, body, derive):
    f = derive(looped(body))
    none, some, more = (counted(machine, f, X, W, np.array([0, n]))["waits"] for n in (0, 4, 6))
    assert (none, more - some) == (1, 2) and some <= 4 + 2


@pytest.mark.parametrize("body", [*BODIES, *map(random_body, (0, 5, 17, 76))])
def test_a_trip_that_checkpoints_repeat_waits_once(machine, capsys, body):
    limits, marking = np.array([0, 6]), lambda i, y, w: pir.debug.print("trip") or pir.sin(y)
    pir.jit(slope(looped(marking, 2)))(X, W, limits)
    trips = capsys.readouterr().out.count("trip")
    assert counted(machine, slope(looped(body, 2)), X, W, limits)["waits"] <= trips + 2


@pytest.mark.parametrize("body", [two_branches, nested_branches, decided_by_integers])
def test_generated_kernels_wait_no_more_often(machine, body):
    def chained(i, y):
        z = body(i, y, pir.asarray(W))
        for k in range(3):
            z = 0.9 * pir.cond(y[k] > 0.5, lambda z=z: z * W, lambda z=z: pir.cos(z))
        return (z,)

    f = slope(lambda x: pir.fori_loop(0, 6, chained, (x,))[0])
    assert counted(machine, f, X, place=pir.CUDAPlace(0, generate=True))["waits"] <= 6 + 2


@pytest.mark.parametrize("body", [a_branch_after_a_count, *map(random_body, (0, 5, 13, 17, 26))])
def test_a_gradient_inside_a_trip_needs_no_wait_of_its_own(machine, body):
    descent = lambda i, y, w: pir.sin(y - slope(lambda y: body(i, y, w))(y) / 9)
    assert counted(machine, looped(descent), X, W, np.array([0, 6]))["waits"] <= 6 + 2


def test_masks_need_no_count_in_a_program_that_was_differentiated_and_saved(machine, tmp_path):
    step = lambda i, y: (masks_beside_a_rule(i, masks_in_a_chain(i, y, W), W),)
    program = pir.Program()
    with pir.Builder(program.block):
        x = pd_op.data("x", [3], "float64")
        pd_op.fetch(pir.append_backward(pir.fori_loop(0, 5, step, (x,))[0])[x], "slope")
    pir.save(program, tmp_path / "slope.pir")
    found = on_cuda.compiled(pir.load(tmp_path / "slope.pir"), GPU).run({"x": X})
    assert machine.counts["waits"] == 1  # for the result
    expected = pir.compile(program, native=False).run({"x": X})
    np.testing.assert_allclose(found["slope"], expected["slope"], 1e-12)


@pytest.mark.parametrize("body", [nested_branches, conditions_that_can_raise, two_masks])
def test_a_counted_loop_and_its_gradient_wait_at_most_once_a_trip(machine, body):
    f = slope(lambda x, w: pir.fori_loop(0, 6, lambda i, y: (body(i, y, w),), (x,))[0])
    assert counted(machine, f, X, W)["waits"] <= 6 + 2


@pytest.mark.parametrize("seed", range(8))
def test_random_trips_and_their_gradients_wait_once(machine, seed):
    f = slope(looped(random_body(seed, is_wide=True)))
    assert counted(machine, f, X, W, np.array([0, 3]))["waits"] <= 3 + 2


def test_a_lone_size_keeps_its_wait_and_a_long_loop_its_shape(machine):
    """Either would take more launches than the wait is worth."""

    def long(i, y, w):
        y = pir.fori_loop(0, 300, lambda k, u: (pir.sin(u * w),), (y,))[0]
        return y + pir.arange((y[0] * 9).astype(int)).sum()

    lone = lambda x: pir.fori_loop(0, 5, lambda i, y: (pir.sin(y + y[y > 0][-1]),), (x,))[0]
    assert counted(machine, lone, X)["waits"] == 5 + 1
    kernels = pir.compile(pir.trace(looped(long), X, W, np.array([0, 2])), GPU).kernel_program()
    assert sum(op.name == "pd_op.while" for op in kernels.walk()) == 2


def test_the_gradient_of_a_short_loop_inside_a_trip_needs_no_wait(machine):
    f = looped(descent_through_a_loop)
    assert counted(machine, f, X, W, np.array([0, 6]))["waits"] == 1 + 6
    on_cuda.assert_same_on_both(slope(f), X, W, np.array([0, 3]), place=GPU, rtol=1e-10)


def test_a_light_branch_gives_up_its_wait_for_a_later_size(machine):
    def step(i, y):
        y = pir.cond(y[0] > 0.5, lambda: y / 2, lambda: y + W)
        return (unbounded(pir.fori_loop(0, i + 1, lambda k, u: (pir.cos(u * W),), (y,))[0]),)

    assert counted(machine, lambda x: pir.fori_loop(0, 5, step, (x,))[0], X)["waits"] == 5


@pytest.mark.parametrize(("trips", "then"), [(8, two_branches), (80, lambda i, y, w: unbounded(y))])
def test_a_loop_in_an_arm_runs_for_nothing_only_if_it_is_short_and_must(machine, trips, then):
    def body(i, y, w, trips=trips):
        fallback = lambda: pir.fori_loop(0, trips, lambda k, u: (pir.sin(u * w),), (y,))[0]
        return pir.cos(then(i, pir.cond(y[0] > 9, fallback, lambda: y * w), w))

    functions = (looped(partial(body, trips=n)) for n in (trips, 100 * trips))
    short, long = (counted(machine, f, X, W, np.array([0, 4])) for f in functions)
    assert short == long


@pytest.mark.parametrize(
    "risk", [lambda y, w: y[y > 0.6] * w[y > 0.1], lambda y, w: y[y > 9].max()]
)
def test_a_check_of_sizes_runs_as_early_as_what_relies_on_it(cupy, risk):
    def body(i, y, w):
        y = pir.linalg.cholesky(pir.diag(y - 9 * abs(risk(y, w).sum()) - 1)).sum(0)
        return pir.cond(y[1] > 0.6, lambda: y * y, lambda: pir.cos(y))

    with pytest.raises(pir.Error, match=r"do not broadcast|no element to pick"):
        pir.jit(looped(body), place=GPU)(X, W, np.array([0, 2]))


def test_padding_does_not_fill_the_tape_of_a_long_loop(machine):
    def f(x, limits):
        def step(n, t):
            near = pir.sin(x[x < t] + t)
            return n - 1, t + pir.sin(near[near > 0]).sum() / 99

        return pir.while_loop(lambda n, t: n > 0, step, (limits[0], 3.5))[1]

    machine.memory_bytes = 8 << 20
    arguments = np.arange(2.0**13), np.array([100, 0])
    on_cuda.assert_same_on_both(pir.grad(f), *arguments, place=GPU, rtol=1e-12)


def test_branches_of_a_counted_loop_share_a_wait(machine):
    assert counted(machine, branch_in_loop, X, W)["waits"] == 5


def test_masks_that_feed_only_sums_and_updates_need_no_count(machine):
    def step(i, y):
        y = y.at[y > 0.5].set(pir.log(y[y > 0.5] - 0.5) / -3 + W[:1])
        rows = pir.outer(y, W)[y < pir.mean(y[y != 0])]
        return (
            pir.cos(y.at[y < 1].add(1) + (rows * W).sum(0) + pir.all(rows > 9) / rows.shape[1]),
        )

    assert not counted(machine, lambda x: pir.fori_loop(0, 5, step, (x,))[0], X)["waits"]
    halving = lambda x: pir.while_loop(lambda y: y[y > 0.5].sum() > 1, lambda y: (y / 2,), (x,))[0]
    assert counted(machine, slope(halving), 8 * X)["waits"] == 1 + 4


def test_positions_that_are_not_just_a_subscript_are_still_counted(cupy):
    def f(x):
        step = lambda i, y: (
            y + pd_op.nonzero(pir.outer(y, W) > 0.5)[-1].sum() + y[y > 0][:1].sum(),
        )
        return pir.fori_loop(0, 2, step, (x,))[0]

    on_cuda.assert_same_on_both(f, X, place=GPU)


def countdown(n, body, y):
    """`n` trips, where `n` is on the device."""
    return pir.while_loop(lambda n, y: n > 0, lambda n, y: (n - 1, body(n, y)), (n, y))[1]


@pytest.mark.parametrize(("derive", "body"), [(lambda f: f, plain), (slope, branches_in_a_chain)])
def test_inner_loops_wait_once_for_each_of_their_trips(machine, derive, body):
    def f(x, w, counts):
        def middle(j, y):
            inner = lambda: countdown(counts[j], lambda k, y: body(k, y, w), y)
            return pir.cond(counts[j] * w[0] != 2 * w[0], inner, lambda: y * w)

        def outer(i, y):
            y = countdown(counts[i] + 1, middle, pir.cond(y[0] > 0.5, lambda: y / 2, lambda: y))
            return pir.cond(y[1] > 0.5, lambda: pir.sin(y), lambda: y + w)

        return countdown(counts[0], outer, x)

    counts = np.array([3, 0, 2, 1, 4])
    middles = [j for i in (3, 2, 1) for j in range(1, counts[i] + 2)]
    trips = 3 + len(middles) + sum(counts[j] for j in middles if counts[j] != 2)
    assert counted(machine, derive(f), X, W, counts)["waits"] == 1 + trips


@pytest.mark.parametrize("body", [nested_branches, conditions_that_can_raise, counted_loops])
def test_second_derivatives_skip_what_an_arm_pushed_for_nothing(cupy, body):
    on_cuda.assert_same_on_both(
        slope(slope(looped(body))), X, W, np.array([0, 6]), place=GPU, rtol=1e-10
    )


def test_an_arm_that_is_not_taken_leaves_nothing_on_a_users_stack(cupy):
    def f(xs):
        _, inlet, outlet = cf.stack_create()

        def step(i, total):
            x = xs[i]
            inner = lambda: pir.cond(x < 5, lambda: cf.tuple_push(inlet, [x]) or x, lambda: -x)
            y = pir.cond(x > 1, inner, lambda: x)
            return (pir.cond(y > 0, lambda: total + y, lambda: total),)

        (total,) = pir.fori_loop(0, len(xs), step, (0.0,))
        return total, cf.tuple_pop(outlet)[0], cf.tuple_pop(outlet)[0]

    assert on_cuda.jit(f, GPU)(np.array([2.0, 9, 0.5, 3, 0.25, 7])) == (5.75, 3, 2)
    with pytest.raises(pir.Error, match="the stack is empty"):
        pir.jit(f, place=GPU)(np.array([2.0, 9, 0.5]))


def test_a_branch_with_much_work_keeps_its_own_wait(machine):
    def step(i, y):
        y = pir.cond(y[0] > 9, lambda: y + pir.sin(y[0] * pir.arange(2.0**21)).sum(), lambda: y)
        return (pir.cond(y[1] > 0.5, lambda: y / 2, lambda: y + 1),)

    kernels = pir.compile(pir.trace(lambda x: pir.fori_loop(0, 3, step, (x,)), X), GPU)
    sines = [op for op in kernels.kernel_program().walk() if "sin" in op.attrs.get("kernel", "")]
    assert [op.parent_op().name for op in sines] == ["pd_op.if"]


@pytest.mark.parametrize(
    ("risk", "message"),
    [
        (lambda y, n: y[n], "index 3 is out of bounds"),
        (lambda y, n: y[n : n + 1].sum(), "window that spans 1 runs out"),
        (lambda y, n: y.at[n].set(1.0).sum(), "index 3 is out of bounds"),
        (lambda y, n: y[0] * 2 ** (2 - n), "negative integer powers"),
        (lambda y, n: pd_op.cross_entropy(y[None], n[None]).sum(), "label"),
        (lambda y, n: y[0] * pd_op.check_count(n, n < 3, problem="too many"), "too many"),
        (lambda y, n: y[0] * narrow(n * 50, "int8"), "does not fit in int8"),
        (lambda y, n: pir.linalg.solve(pir.diag(y) * (n - 3), y)[0], "singular"),
        (lambda y, n: pir.linalg.cholesky(pir.diag(y * (2.5 - n)))[0, 0], "not positive"),
    ],
)
def test_what_runs_for_nothing_raises_nothing(cupy, risk, message):
    """`risk` fails for an `n` of 3: in a trip after the last, or in an arm that is not taken."""

    def ahead(x, limits):
        step = lambda n, y: (n + 1, pir.cond(risk(y, n) > 0.5, lambda: y * 2, lambda: y + 1))
        return pir.while_loop(lambda n, y: n < limits[1], step, (limits[0], x))[1]

    def aside(x, limits):
        def step(i, y):
            y = pir.cond(i < limits[1], lambda: y + risk(y, limits[0] + i) ** 2, lambda: y)
            return (pir.cond(y[0] > 2, lambda: y / 2, lambda: y),)

        return pir.fori_loop(0, 5, step, (x,))[0]

    def within(x, limits):
        def step(i, y):
            inner = lambda: pir.cond(risk(y, limits[0] + i) > 0.5, lambda: y * 2, lambda: y + 1)
            return (pir.cond(i >= limits[1], lambda: y, inner),)

        return pir.fori_loop(0, 5, step, (x,))[0]

    for f in (ahead, aside, within):
        on_cuda.assert_same_on_both(f, X, np.array([0, 3]), place=GPU, rtol=1e-12)
        with pytest.raises(pir.Error, match=f"test_cuda_waits.py.*{message}"):
            pir.jit(f, place=GPU)(X, np.array([0, 4]))


def test_a_trip_that_fails_still_prints_what_comes_before(cupy, capsys):
    def step(n, y):
        pir.debug.print("at {}", n)
        return n + 1, pir.cond(y[n] > 0.5, lambda: y / 2, lambda: y + 1)

    f = lambda x, limits: pir.while_loop(lambda n, y: n < limits[1], step, (limits[0], x))
    with pytest.raises(IndexError):
        pir.jit(f, place=GPU)(X, np.array([2, 9]))
    assert capsys.readouterr().out == "at 2\nat 3\n"


def test_a_print_that_is_passed_by_costs_no_wait(machine, capsys):
    def step(i, y):
        pir.cond(i % 5 == 4, lambda: pir.debug.print("{}", y), lambda: None)
        return (y + 1,)

    assert counted(machine, lambda x: pir.fori_loop(0, 10, step, (x,))[0], X)["waits"] == 2
    assert capsys.readouterr().out == "[4.7 4.3 4.9]\n[9.7 9.3 9.9]\n" * 3


def test_an_array_that_is_read_ahead_for_a_print_stays_on_the_device_too(machine, capsys):
    assert not counted(machine, looped(printing), X, W, np.array([0, 3]))["uploads"]
    lines = capsys.readouterr().out.splitlines()
    assert len(lines) == 9 and lines[:3] == lines[6:]  # the last call was on the CPU


def test_the_tape_takes_only_the_selected_rows_of_a_large_array(machine):
    def f(x):
        step = lambda i, t: (t + pir.sin(x[x < t] + t).sum() / 99,)
        return pir.fori_loop(0, 200, step, (3.5,))[0]

    machine.memory_bytes = 8 << 20
    on_cuda.assert_same_on_both(pir.grad(f), np.arange(2.0**17), place=GPU, rtol=1e-12)


@pytest.mark.parametrize("body", [masks_in_a_chain, sizes_in_a_chain])
def test_lanes_with_masks_run_in_step(machine, body):
    f = pir.vmap(looped(body), (0, None, 0))
    limits = np.array([[2], [4], [3]])
    assert counted(machine, f, np.outer([1, 0.9, 0.8], X), W, limits)["waits"] == 1 + 4


@pytest.mark.parametrize("seed", [100, 101, 105])
def test_lanes_stay_in_step_through_the_gradients_of_their_masks(machine, seed):
    f = pir.vmap(slope(looped(random_body(seed, has_rules=False))), (0, None, 0))
    assert counted(machine, f, np.stack([X, W]), W, np.array([[4], [3]]))["waits"] <= 2 + 4


def test_a_check_for_nan_does_not_see_the_rows_that_a_mask_leaves_out(cupy):
    step = lambda i, y: (y + pir.log(y[y > 0.5] - 0.5).sum() / 99,)
    f = pir.debug.stop_at_nan(slope(lambda x: pir.fori_loop(0, 2, step, (x,))[0]))
    on_cuda.assert_same_on_both(f, X, place=GPU, rtol=1e-12)


def test_checks_in_a_counted_loop_are_read_once_at_the_end(machine):
    checked = lambda n: pd_op.exact(pd_op.check_count(n, n < 3, problem="too many"), n * 1.0)

    def f(x, labels):
        def step(i, y):
            losses = pd_op.cross_entropy(y[labels], narrow(checked(labels + i % 2), "int8"))
            return (y + losses[:, None] / 9,)

        return pir.fori_loop(0, 200, step, (x,))[0]

    assert counted(machine, f, np.eye(3), np.array([0, 1, 1]))["waits"] == 1


@pytest.mark.parametrize("trips", [3, 700])
def test_the_first_failure_is_reported_and_not_what_it_leads_to(cupy, trips):
    def f(x, rows):
        return pir.fori_loop(0, trips, lambda i, k: (rows[x[k] + 8 * (i == 1)],), (x[0],))

    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 3"):
        pir.jit(f, place=GPU)(np.array([1, 1]), np.array([7, 0, 0]))
