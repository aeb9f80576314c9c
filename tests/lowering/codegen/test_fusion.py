"""Generated loops, fused, tiled and shared between threads, give what array kernels give."""

import random
from contextlib import nullcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.lowering.codegen.schedule.tiling import Tiling
from tests.fuzzing.oracle import Reference, outcome
from tests.fuzzing.program_generator import Author
from tests.fuzzing.recipes import Recipe, Step
from tests.support.codegen_options import in_fragments_of

SHAPES = [
    (3, 5),
    (17, 19),
    (64, 64),
    (130, 3),
    (3, 700),
    (257, 33),
    (900, 5, 3),
    (90, 6, 6),
    (6, 40, 24),
    (2, 3, 50, 16),
]


# The fuzzer's steps that change how loops can be shared.
STEPS = "arithmetic smooth centred rolled transposed flipped sliced joined updated reshaped matmul"


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_and_their_gradients(seed):
    names = random.Random(seed).choices(STEPS.split(), k=6)
    steps = tuple(Step(name, number) for number, name in enumerate(names, 2))
    if seed % 4 == 0:
        steps = Step("counted_loop", 1, steps[:2]), *steps[2:]
    author = Author(Recipe(seed, SHAPES[seed % len(SHAPES)], "float64", steps, derivatives=1))
    with in_fragments_of(10) if seed % 3 == 0 else nullcontext():
        found = outcome(pir.compile(author.program), author.arrays)
    reference = Reference(author.program, author.arrays)
    reference.check(found)
    assert not reference.blunted


@pytest.mark.parametrize("dtype", ["float32", "float64", "int32"])
@pytest.mark.parametrize(
    ("m", "k", "n"),
    [
        (1, 70, 130),
        (130, 70, 1),
        (5, 600, 33),
        (7, 1030, 300),
        (200, 30, 70),
        (131, 3, 3),
        (90, 300, 270),
        (40, 1, 40),
    ],
)
def test_matrix_products_in_each_layout(m, k, n, dtype):
    rng = np.random.default_rng(0)
    a, b = (rng.integers(-4, 5, shape).astype(dtype) for shape in ((m, k), (k, n)))

    def products(a, b, at, bt):
        in_loop = pir.fori_loop(
            0, 2, lambda i, total: (total + (a + i) @ bt.T + at.T @ (b - i),), (a @ b,)
        )
        return at.T @ b, a @ bt.T, pir.stack([a, -a]) @ pir.stack([bt, bt]).mT, in_loop

    args = a, b, a.T.copy(), b.T.copy()
    pir.tree_map(assert_array_equal, pir.jit(products)(*args), products(*args))


@pytest.mark.parametrize("rows", [50_000, 1 << 21])
def test_long_sums_are_as_accurate_as_numpys(rows):
    x = np.full((rows, 2), 0.1, "float32")
    for total in pir.jit(lambda x: (x.sum() / 2, x.sum(0), x[:, 0] @ (x[:, 1] * 0 + 1)))(x):
        assert_allclose(total, x[:, 0].sum(dtype="float64"), rtol=2 * np.finfo("float32").eps)


def test_a_weight_used_many_times_gets_every_term():
    def f(w, x):
        for k in range(40):
            x = pir.sin(x * w + k)
        return x.sum()

    pir.check_grads(f, tuple(np.linspace(0.2, 0.9, 40).reshape(2, 20)))


def test_packed_products_that_share_blocks_with_other_work():
    def factorise(v, w, h):
        def step(i, w, h):
            h = h * (w.T @ v) / (w.T @ w @ h)
            return w * (v @ h.T) / (w @ (h @ h.T)), h

        return pir.fori_loop(0, 2, step, (w, h))

    rng = np.random.default_rng(0)
    args = [rng.random(shape, "float32") for shape in [(210, 170), (210, 7), (7, 170)]]
    close = lambda a, b: assert_allclose(a, b, rtol=1e-5)
    pir.tree_map(close, pir.jit(factorise)(*args), factorise(*args))


def least_squares(a, x, y):
    residuals = a @ x - y
    return residuals @ a, (residuals**2).sum(), residuals.max(), a.max(0), residuals


@pytest.mark.parametrize("shape", [(1531, 1403), (523, 4099), (70_001, 31)])
def test_products_with_one_large_matrix_share_a_pass(shape, monkeypatch):
    passes, emit = [], Tiling.emit
    monkeypatch.setattr(Tiling, "emit", lambda self, *a: passes.append(self) or emit(self, *a))
    rng = np.random.default_rng(0)
    a, x, y = rng.random(shape), rng.random(shape[1]), rng.random(shape[0])
    for found, expected in zip(pir.jit(least_squares)(a, x, y), least_squares(a, x, y)):
        np.testing.assert_allclose(found, expected, rtol=1e-12)
    assert sum(any(task.iterations == a.size for task in x.tasks) for x in passes) == 1


@pytest.mark.parametrize("width", [40, 1403])
def test_a_shared_pass_takes_any_number_of_rows(width):
    rng, fast = np.random.default_rng(0), pir.jit(least_squares)
    for rows in 20, 21, 22, 23, 1, 7, 8, 129, 1531:  # from 23 on, the size is dynamic
        args = rng.random((rows, width)), rng.random(width), rng.random(rows)
        for found, expected in zip(fast(*args), least_squares(*args)):
            np.testing.assert_allclose(found, expected, rtol=1e-12)


@pytest.mark.parametrize("dtype", ["float16", "int8", "bool"])
def test_reductions_down_wide_rows(dtype):
    a = np.random.default_rng(0).integers(0, 3, (601, 1030)).astype(dtype)
    reduce = lambda a: (a.sum(0), a.min(0), a.argmax(0), a.any(0), a.sum(1).max())
    for found, expected in zip(pir.jit(reduce)(a), reduce(a)):
        np.testing.assert_array_equal(found, expected, strict=True)
