"""Generated loops, fused, tiled and shared between threads, give what array kernels give."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.lowering.codegen import function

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


def random_step(random, values):
    """One more value from those so far, by an op that changes how loops can be shared."""
    pick = lambda items: items[random.integers(len(items))]
    x = pick(values[-4:])
    y = pick([v for v in values if v.shape == x.shape])
    axis = int(random.integers(x.ndim))
    size, along = x.shape[axis], lambda part: (slice(None),) * axis + (part,)
    shift, cut = int(random.integers(-size, size + 1)), int(random.integers(size))
    order = tuple(random.permutation(x.ndim).tolist())
    steps = [
        lambda: x * y + 0.5,
        lambda: pir.tanh(x) - y,
        lambda: x - pir.mean(y, axis=axis, keepdims=True),
        lambda: x / (1 + pir.max(pir.abs(y), axis=axis, keepdims=True)),
        lambda: x * pir.mean(y * y),
        lambda: pir.roll(x, shift, axis) + pir.roll(y, pick([1, -1]), -1),
        lambda: pir.permute_dims(x, order) * 1.5,
        lambda: x[along(slice(None, None, -1))] + y,
        lambda: x[along(slice(cut // 2, None, pick([1, 2, 3, 5])))] * 0.5,
        lambda: pir.concat([x[along(slice(cut, None))], y[along(slice(cut))] * 2], axis=axis),
        lambda: x.at[along(slice(cut, None))].add(y[along(slice(size - cut))]),
        lambda: x.at[along(cut)].set(y[along(0)]),
        lambda: pir.sin(x.reshape(-1, x.shape[0])),
        lambda: x @ (y.mT @ x / x.size) if x.shape[-1] < 300 else x,
        lambda: x + (x @ y[(0,) * (x.ndim - 1)])[..., None] / x.shape[-1],
        lambda: pir.fori_loop(0, 2, lambda i, a, b: (pir.sin(b), pir.roll(a, 1, axis) + x), (x, y))[
            1
        ],
    ]
    return pick(steps)()


@pytest.mark.parametrize("seed", range(30))
def test_random_programs_and_their_gradients(seed, monkeypatch):
    if seed % 3 == 0:  # as the code of a very long program is
        monkeypatch.setattr(function, "_CHAPTER_LINES", 10)

    def f(*values):
        random, values = np.random.default_rng(seed), list(values)
        for _ in range(7):
            values.append(random_step(random, values))
        return pir.sum(pir.cos(values[-1])) + pir.sum(values[-3] ** 2), values[-2]

    args = np.random.default_rng(seed).standard_normal((2, *SHAPES[seed % len(SHAPES)]))
    both = pir.value_and_grad(f, (0, 1), has_aux=True)
    close = lambda a, b: assert_allclose(
        a, b, rtol=1e-9, atol=1e-10 * (1 + abs(b).max()), strict=True
    )
    pir.tree_map(close, pir.jit(both)(*args), pir.jit(both, native=False)(*args))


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
    random = np.random.default_rng(0)
    a, b = (random.integers(-4, 5, shape).astype(dtype) for shape in ((m, k), (k, n)))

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

    random = np.random.default_rng(0)
    args = [random.random(shape, "float32") for shape in [(210, 170), (210, 7), (7, 170)]]
    close = lambda a, b: assert_allclose(a, b, rtol=1e-5)
    pir.tree_map(close, pir.jit(factorise)(*args), factorise(*args))
