"""When a program on CUDA synchronises with the device, and when its checks are read."""

from zipfile import ZipFile

import numpy as np
import pytest

import pir
from pir.dialects import pd_op
from pir.dialects.pd_op.elementwise.conversion import narrow
from tests.support import on_cuda
from tests.support.control_flow_programs import branch_in_loop, rows_updated, scanned
from tests.support.on_cuda import counted, slope
from tests.support.paths import RELEASED_FILES
from tests.support.random_loop_bodies import random_body

GPU = pir.CUDAPlace(0)
X, W = np.array([0.7, 0.3, 0.9]), np.array([0.8, 1.1, 0.4])


@pytest.mark.parametrize("f", [rows_updated, scanned, slope(rows_updated), slope(scanned)])
def test_a_counted_loop_and_its_gradient_never_synchronise_or_upload(machine, f):
    counts = counted(machine, f, X, W)
    assert counts["launches"] and not counts["syncs"] and not counts["uploads"]


def test_a_loop_that_is_timed_by_numbers_never_synchronises(machine):
    def f(x, end, step):
        return pir.while_loop(lambda t, y: t < end, lambda t, y: (t + step, y * t), (1.0, x))[1]

    assert not counted(machine, slope(f), X, 2.0, 0.1)["syncs"]


# The bodies of loops, as functions of the iteration's number and two vectors.


def plain(i, y, w):
    return pir.sin(y * w)


def gathering(i, y, w):
    return y * w[pir.argsort(y)] + w[pir.argmax(y)] * pir.sort(y) / 9


def windows(i, y, w):
    start = pir.argmax(y[:2])
    y = y.at[start : start + 2].add(pir.sin(w[start : start + 2]))
    return pir.cos(y.at[(k := pir.argmin(y[:2]) - 3) : k + 1].set(w[0] * y[2]))


def linear_systems(i, y, w):
    a = pir.outer(y, y) + pir.diag(w)
    return pir.linalg.solve(pir.linalg.cholesky(a), w) + pir.linalg.solve(a[None], y)[0] / 9


def masks_in_a_chain(i, y, w):
    """The rows that are left out hold NaN, or make it."""
    y = y.at[y > 0.5].set(pir.sqrt(y[y > 0.5] - 0.5) * w[0])
    rows = pir.log(pir.outer(y - 0.3, w)[y > 0.3])
    return pir.cos(y * pir.mean(y[y < 0.9] ** 2) + (rows * w).prod(1).sum() / 9)


def sizes_in_a_chain(i, y, w):
    """Each size depends on what has the size before it."""
    y = y.at[: (k := pir.argmax(y) + 1)].set(pir.cumsum(y[:k] * w[:k]))
    y = y.at[pir.argmin(y) :].add(0.3)
    rows = y[y >= y[y > y.min() - 1].max() / 2]
    return pir.cos(y + rows @ rows + w[pir.argmax(y) :].mean())


def printing(i, y, w):
    pir.debug.print("{} {}", y, y * w)
    return pir.cond(y[0] > 0.5, lambda: y * w, lambda: y + 0.3)


def looped(body, checkpoints=None):
    """As many iterations as the last element of `limits` says, which only the device knows."""

    def f(x, w, limits):
        step = lambda left, i, y: (left - 1, i + 1, body(i, y, w))
        return pir.while_loop(lambda left, *_: left > 0, step, (limits[-1], 0, x), checkpoints)[2]

    return f


@pytest.mark.parametrize("body", [plain, gathering, windows, linear_systems])
@pytest.mark.parametrize("derive", [lambda f: f, slope], ids=["forward", "gradient"])
def test_a_loop_reads_its_checks_together_with_its_condition(machine, body, derive):
    f = derive(looped(body))
    none, some, more = (counted(machine, f, X, W, np.array([0, n]))["syncs"] for n in (0, 4, 6))
    assert (none, more - some) == (1, 2) and some <= 4 + 2


def test_a_branch_on_device_data_reads_its_condition_once(machine):
    assert counted(machine, branch_in_loop, X, W)["syncs"] == 5


@pytest.mark.parametrize("generate", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_random_loops_and_their_gradients(cupy, seed, generate):
    f, place = slope(looped(random_body(seed, is_wide=True))), pir.CUDAPlace(0, generate)
    on_cuda.assert_same_on_both(f, X, W, np.array([0, 3]), place=place, rtol=1e-12)


def test_an_iteration_that_fails_still_prints_what_comes_before(cupy, capsys):
    def step(n, y):
        pir.debug.print("at {}", n)
        return n + 1, pir.cond(y[n] > 0.5, lambda: y / 2, lambda: y + 1)

    f = lambda x, limits: pir.while_loop(lambda n, y: n < limits[1], step, (limits[0], x))
    with pytest.raises(IndexError):
        pir.jit(f, place=GPU)(X, np.array([2, 9]))
    assert capsys.readouterr().out == "at 2\nat 3\n"


def test_a_print_that_is_skipped_does_not_synchronise(machine, capsys):
    def step(i, y):
        pir.cond(i % 5 == 4, lambda: pir.debug.print("{}", y), lambda: None)
        return (y + 1,)

    assert counted(machine, lambda x: pir.fori_loop(0, 10, step, (x,))[0], X)["syncs"] == 2
    assert capsys.readouterr().out == "[4.7 4.3 4.9]\n[9.7 9.3 9.9]\n" * 3


def test_an_array_that_is_printed_stays_on_the_device_too(machine, capsys):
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
def test_batch_elements_with_masks_run_in_step(machine, body):
    f = pir.vmap(looped(body), (0, None, 0))
    limits = np.array([[2], [4], [3]])
    assert counted(machine, f, np.outer([1, 0.9, 0.8], X), W, limits)["syncs"] == 1 + 4


@pytest.mark.parametrize("seed", [100, 101, 105])
def test_batch_elements_stay_in_step_through_the_gradients_of_their_masks(machine, seed):
    f = pir.vmap(slope(looped(random_body(seed, has_rules=False))), (0, None, 0))
    assert counted(machine, f, np.stack([X, W]), W, np.array([[4], [3]]))["syncs"] <= 2 + 4


def test_a_check_for_nan_does_not_see_the_rows_that_a_mask_leaves_out(cupy):
    step = lambda i, y: (y + pir.log(y[y > 0.5] - 0.5).sum() / 99,)
    f = pir.debug.stop_at_nan(slope(lambda x: pir.fori_loop(0, 2, step, (x,))[0]))
    on_cuda.assert_same_on_both(f, X, place=GPU, rtol=1e-12)


# Deferred checks.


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
def test_a_check_fails_only_if_it_is_reached(cupy, risk, message):
    """`risk` fails for an `n` of 3."""

    def f(x, limits):
        def step(i, y):
            return (pir.cond(i < limits[1], lambda: y + risk(y, limits[0] + i) ** 2, lambda: y),)

        return pir.fori_loop(0, 5, step, (x,))[0]

    on_cuda.assert_same_on_both(f, X, np.array([0, 3]), place=GPU, rtol=1e-12)
    with pytest.raises(pir.Error, match=f"test_synchronisation.py.*{message}"):
        pir.jit(f, place=GPU)(X, np.array([0, 4]))


@pytest.mark.parametrize(("iterations", "reads"), [(100, 1), (300, 2)])
def test_checks_in_a_counted_loop_are_read_in_batches(machine, iterations, reads):
    checked = lambda n: pd_op.exact(pd_op.check_count(n, n < 3, problem="too many"), n * 1.0)

    def f(x, labels):
        def step(i, y):
            losses = pd_op.cross_entropy(y[labels], narrow(checked(labels + i % 2), "int8"))
            return (y + losses[:, None] / 9,)

        return pir.fori_loop(0, iterations, step, (x,))[0]

    assert counted(machine, f, np.eye(3), np.array([0, 1, 1]))["syncs"] == reads


@pytest.mark.parametrize("iterations", [3, 700])
def test_the_first_failure_is_reported_and_not_what_it_leads_to(cupy, iterations):
    def f(x, rows):
        return pir.fori_loop(0, iterations, lambda i, k: (rows[x[k] + 8 * (i == 1)],), (x[0],))

    with pytest.raises(IndexError, match="index 9 is out of bounds for axis 0 with size 3"):
        pir.jit(f, place=GPU)(np.array([1, 1]), np.array([7, 0, 0]))


def test_a_failed_check_comes_before_the_error_that_it_causes(cupy):
    def f(x, rows):
        y = x[rows]
        return y[y > 0.5] + x[x > 0.2]

    with pytest.raises(IndexError, match="index 4 is out of bounds"):
        pir.jit(f, place=GPU)(X, np.array([0, 2, 4]))


def test_a_bad_index_stops_a_loop_that_copies_nothing_to_the_host(cupy):
    """CuPy's `nonzero` reads its count by itself, and wrapping would keep the loop going."""
    follow = lambda links, i: links[i]

    def f(links):
        goes_on = lambda i: np.size(links[links >= i]) > 0
        return pir.while_loop(goes_on, lambda i: (follow(links, i),), (links[0],))

    with pytest.raises(IndexError, match=f"py:{follow.__code__.co_firstlineno}: .*index 3 is out"):
        pir.jit(f, place=GPU)(np.array([1, 2, 3]))


# Saved kernel programs.


@pytest.mark.parametrize("suffix", [".pir", ".mlir"])
def test_a_kernel_program_with_merged_synchronisations_still_runs(cupy, tmp_path, suffix):
    """A loop's gradient from an earlier pir. The .npz has its feeds and the result that it gave.

    It holds `pd_kernel.prefetch`, copies of several values, and checks of padded sizes.
    """
    with ZipFile(path := RELEASED_FILES / "version_1_cuda.pir") as archive:
        assert b"pd_kernel.prefetch" in archive.read("program.mlir")
        path = archive.extract("program.mlir", tmp_path) if suffix == ".mlir" else path
    feed = dict(np.load(RELEASED_FILES / "version_1_cuda.npz"))
    expected, found = feed.pop("out"), pir.InterpreterCore(pir.load(path)).run(feed)["out"]
    np.testing.assert_allclose(found.get(), expected, 1e-12, strict=True)
