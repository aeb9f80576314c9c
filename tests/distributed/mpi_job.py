"""Checks of the collectives that `test_collectives.py` runs as an MPI job, of any size."""

from types import SimpleNamespace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.core.ir.types import DTYPES
from pir.dialects import pd_op
from pir.distributed import all_gather, all_reduce, broadcast, rank, size

LAST = size - 1
EVERYONES = np.random.default_rng(0).uniform(-2, 2, (size, 3))


def check_values():
    for dtype in DTYPES:
        for shape in [(), (0, 2), (3, 40)]:
            xs = np.random.default_rng(1).integers(0, 50, (size, *shape)).astype(dtype)
            x = xs.astype(dtype.newbyteorder(), order="F")[rank, ...]
            assert_array_equal(all_gather(x), xs, strict=True)
            assert_array_equal(broadcast(x, LAST), xs[LAST], strict=True)
            assert_array_equal(all_reduce(x, "max"), xs.max(0), strict=True)
            if dtype.kind != "b":
                total = xs.sum(0, dtype)
                assert_array_equal(all_reduce(x), total, strict=True)
                assert_array_equal(pd_op.reduce(x, LAST), total * (rank == LAST), strict=True)
                assert_array_equal(pd_op.reduce_scatter(xs, size), xs[rank] * size, strict=True)
    assert_allclose(all_reduce(EVERYONES[rank], "mean"), EVERYONES.mean(0))
    assert np.isnan(all_reduce(np.nan if rank == LAST else 1.0, "min"))


def relaxed(x, ranks):
    """A loop whose length depends on every rank's data, with each collective inside."""

    def iteration(i, x):
        mixed = pir.sin(ranks.all_reduce(x * x)) + ranks.broadcast(x, LAST) * x
        peak = pir.cond(i == 1, lambda: ranks.largest(x), lambda: x)
        return i + 1, 0.2 * (mixed + peak * ranks.gathered(x, 0))

    far = lambda i, x: (i < 2) | (pir.sum(ranks.all_reduce(x * x)[..., 0]) > 1e-4 * ranks.copies)
    return pir.sum(pir.cos(pir.while_loop(far, iteration, (0, x), ranks.checkpoints)[1] * 50))


def spelled_out(checkpoints):
    """The same on one process, where the first axis stands for the ranks."""
    everywhere = lambda x: pir.broadcast_to(x, EVERYONES.shape)
    row = lambda x, k: everywhere(x[k])
    sums = {"all_reduce": lambda x: everywhere(x.sum(0)), "largest": lambda x: everywhere(x.max(0))}
    return SimpleNamespace(
        **sums, broadcast=row, gathered=row, copies=size, checkpoints=checkpoints
    )


def for_real(checkpoints):
    return SimpleNamespace(
        all_reduce=all_reduce,
        largest=lambda x: all_reduce(x, "max"),
        broadcast=broadcast,
        gathered=lambda x, k: all_gather(x)[k],
        copies=1,
        checkpoints=checkpoints,
    )


def check_derivatives():
    def derivatives(x, ranks):
        first = pir.grad(lambda x: relaxed(x, ranks))
        second = pir.grad(lambda x: pir.sum(pir.sin(first(x))))
        return first(x), second(x), pir.jvp(first, (x,), (x * x,))[1]

    expected = pir.jit(lambda xs: derivatives(xs, spelled_out(None)), False)(EVERYONES)
    assert all(abs(x).max() > 1e-3 for x in expected)
    found = pir.jit(lambda x: derivatives(x, for_real(None)), False)(EVERYONES[rank])
    assert_allclose(found, np.array(expected)[:, rank], 1e-9)
    for checkpoints in (None, 2):
        gradient = pir.grad(relaxed)(EVERYONES[rank], for_real(checkpoints))
        assert_allclose(gradient, expected[0][rank], 1e-9)


def check_ranks_that_differ():
    """Only one rank gives a value that needs a gradient, and only one uses the result."""

    def f(x):
        shared = pir.fori_loop(0, 2, lambda i, y: (broadcast(x * x if rank == 0 else y),), (0 * x,))
        unrelated = broadcast(x if rank == 0 else np.zeros(3))
        return pir.sum(shared[0] + unrelated) if rank == LAST else pir.sum(x * 0)

    x = EVERYONES[rank]
    assert_allclose(pir.grad(f)(x), (2 * x + 1) * (rank == 0))
    slope = pir.jvp(f, (x,), (np.ones(3),))[1]
    assert_allclose(slope, (2 * EVERYONES[0] + 1).sum() * (rank == LAST))


def check_vmap():
    assert_allclose(pir.vmap(all_reduce)(EVERYONES[rank]), EVERYONES.sum(0))


def check_ranks_out_of_step():
    """Each gets the error, so that they can go on together."""
    if size > 1:
        with pytest.raises(pir.Error, match=r"(?s)out of step.*tensor<1xf64>.*tensor<2xf64>"):
            pir.jit(all_reduce)(np.ones(rank + 1))
    with pytest.raises(pir.Error, match=f"does not fit a job of {size}"):
        broadcast(1.0, size)
    assert all_reduce(1) == size


def assert_out_of_step(tags, function, *args):
    if size > 1:
        with pytest.raises(pir.Error, match=rf"(?s)out of step.*{tags}"):
            function(*args)


def reduced(tree):
    return pir.tree_map(all_reduce, tree)


def summed(tree):
    return sum(pir.sum(x * x) for x in reduced(tree).values())


def reduced_in_a_loop(tree):
    return pir.fori_loop(0, 1, lambda i, tree: (reduced(tree),), (tree,))[0]


def jacobians(tree):
    """One collective forwards, and one in the backward pass of each result."""

    def f(x):
        total = all_reduce(x)
        return {key: total * scale for key, scale in tree.items()}

    return pir.tree_map(pir.sum, pir.jacrev(f)(np.ones(3)))


def check_leaves_of_one_type_are_never_mixed():
    same = {"a": EVERYONES[rank], "b": 10 * EVERYONES[rank]}
    swapped = dict(reversed(same.items())) if rank else same
    renamed = {"b" if rank else "a": same["a"]}
    compiled, slope = pir.jit(all_reduce), pir.grad(lambda x: pir.sum(all_reduce(x) ** 2) / 2)
    total = 10 * EVERYONES.sum(0)
    for function, expected in [
        (reduced, total),
        (pir.jit(reduced), total),
        (pir.jit(reduced, native=False), total),
        (pir.jit(reduced) if rank else reduced, total),
        (pir.jit(reduced_in_a_loop), total),
        (pir.vmap(reduced), total),
        (pir.grad(summed), 2 * size * total),
        (pir.jit(jacobians), total.sum()),
        (lambda tree: pir.tree_map(compiled, tree), total),  # traced once, for both leaves
        (lambda tree: pir.tree_map(slope, tree), size * total),
        (lambda tree: pir.tree_map(reduced, tree), total),  # the inner tree is one leaf
        (lambda tree: pir.tree_map(broadcast, tree), 10 * EVERYONES[0]),
        (lambda tree: pir.tree_map(all_gather, tree), 10 * EVERYONES),
    ]:
        assert_out_of_step(r"\['a'\].*\['b'\]", function, swapped)
        assert_allclose(function(same)["b"], expected)
    assert_out_of_step(r"\['a'\].*\['b'\]", reduced, renamed)


def check_tags():
    def tagged(keys):
        return [all_reduce(1.0, tag=key) for key in keys]

    for function in (tagged, pir.jit(tagged)):
        assert_out_of_step("tagged a.*tagged b", function, "ba" if rank else "ab")
        assert function("ab") == [size, size]


def check_calls_that_share_an_op_are_told_apart():
    def loss(x):
        return all_reduce(x) ** 2

    assert_out_of_step("mean", all_reduce, 1.0, "mean" if rank else "sum")
    assert_out_of_step("max.*min", all_reduce, 1.0, "min" if rank else "max")
    assert_out_of_step("grad", pir.grad(loss) if rank else lambda x: loss(loss(x)), 1.0)


if __name__ == "__main__":
    checks = [check for name, check in globals().items() if name.startswith("check_")]
    for check in checks:
        check()
    print(f"rank {rank} of {size} passed {len(checks)} checks")
