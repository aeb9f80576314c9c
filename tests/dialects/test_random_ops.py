from functools import partial

import numpy as np
import pytest
import scipy.stats
from numpy.testing import assert_allclose, assert_array_equal

import pir
from pir.dialects import pd_op

normal, uniform = pir.random.normal, pir.random.uniform

each_dtype = pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])


def test_threefry_gives_the_known_answers_of_random123(jit):
    vectors = [
        (0, 0, 0x6B200159_99BA4EFE),
        (2**64 - 1, 2**64 - 1, 0x1CB996FC_BB002BE7),
        (0x13198A2E_03707344, 0x243F6A88_85A308D3, 0xC4923A9C_483DF7A0),
    ]
    keys, counters, answers = np.array(vectors * 7, np.uint64).view(np.int64).T
    assert_array_equal(jit(lambda *words: pd_op.threefry(*words))(keys, counters), answers)


@each_dtype
def test_uniform_numbers_are_the_same_bit_for_bit(jit, dtype):
    def draw(seed, low):
        return uniform(seed, 999, dtype), uniform(seed, (9, 111), dtype, low=low, high=7.3)

    assert_array_equal(*(np.concat(f(-5, 0.1), axis=None) for f in (draw, jit(draw))), strict=True)


@each_dtype
def test_distributions(dtype):
    flat, bell = pir.jit(lambda s: (uniform(s, 20_000, dtype), normal(s + 1, 20_000, dtype)))(3)
    assert 0 <= flat.min() < flat.max() < 1
    assert scipy.stats.kstest(flat.astype(float), "uniform").pvalue > 0.01
    assert scipy.stats.kstest(bell.astype(float), "norm").pvalue > 0.01


def test_the_upper_bound_is_never_drawn():
    assert uniform(0, 10_000, "float16", low=100, high=101).max() < 101


def test_seeds_and_counters_give_unrelated_numbers():
    keys = [(0, 0), (1, 0), (0, 1), (2**32, 0), (0, (0, 1)), (0, (1, 0))]
    draws = [normal(seed, 10_000, counter=counter) for seed, counter in keys]
    assert_allclose(np.corrcoef(draws), np.eye(len(keys)), atol=0.04)


@pytest.mark.parametrize("checkpoints", [None, 3])
def test_a_gradient_sees_the_numbers_that_the_loop_drew(jit, checkpoints):
    def grow(x, seed):
        step = lambda i, x: (x * uniform(seed, x.shape, counter=i, low=0.5, high=1.5),)
        return pir.sum(pir.fori_loop(0, 20, step, (x,), checkpoints=checkpoints)[0])

    factors = [uniform(9, 30, counter=i, low=0.5, high=1.5) for i in range(20)]
    assert_allclose(jit(pir.grad(grow))(np.ones(30), 9), np.prod(factors, axis=0), rtol=1e-13)


def test_parameters_have_gradients():
    def total(mean, std):
        return pir.sum(normal(1, (4, 3), mean=mean, std=std) * uniform(2, 3, low=mean, high=std))

    pir.check_grads(total, (np.arange(3.0), np.array(5.0)))


def test_vmap_over_seeds(jit):
    found = jit(pir.vmap(lambda seed: uniform(seed, (2, 3))))(np.arange(4))
    assert_array_equal(found, [uniform(seed, (2, 3)) for seed in range(4)])


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: uniform(0.5, 3), "must be an integer, not float64"),
        (lambda: uniform(0, 3, counter=(1.5, 2)), "must be an integer, not float64"),
        (lambda: uniform([1, 2], 2), "must be a single integer"),
        (lambda: normal(0, 3, "int32"), "draws floats, not int32"),
        (lambda: normal(0, -3), "negative size"),
        (lambda: normal(0, mean=np.zeros(3)), r"`mean` has shape \(3,\)"),
    ],
)
def test_mistakes(draw, message):
    with pytest.raises(pir.Error, match=message):
        draw()


def _fits(draws, distribution):
    return scipy.stats.kstest(draws, distribution.cdf).pvalue > 1e-3


@pytest.mark.parametrize("concentration", [0.05, 1.0, 30.0])
def test_gamma_draws_and_their_gradient(concentration, jit):
    def mean(a):
        draws = pir.random.gamma(1, 20_000, concentration=a, scale=2)
        return draws.mean(), draws

    slope, draws = jit(pir.grad(mean, has_aux=True))(concentration)
    assert _fits(draws, scipy.stats.gamma(concentration, scale=2))
    assert slope == pytest.approx(2, rel=0.1)
    assert_allclose(draws, mean(concentration)[1], 1e-10)


def test_exponential_draws(jit):
    assert _fits(
        jit(lambda seed: pir.random.exponential(seed, 9999, scale=3))(1), scipy.stats.expon(0, 3)
    )


@pytest.mark.parametrize(
    "low, high, dtype", [(-3, 4, "int8"), (0, 3 * 2**62, "uint64"), (-(2**63), 2**63, "int64")]
)
def test_integers_are_uniform_over_any_range(low, high, dtype, jit):
    draws = jit(lambda seed: pir.random.integers(seed, 9999, dtype, low=low, high=high))(2)
    assert draws.dtype == dtype
    counts = np.bincount([(int(x) - low) * 7 // (high - low) for x in draws])
    assert len(counts) == 7
    assert scipy.stats.chisquare(counts).pvalue > 1e-3


def test_permutations_and_choices(jit):
    def draws(counter):
        weights, choice = np.array([0.0, 1.0, 3.0]), partial(pir.random.choice, 3, counter=counter)
        order = pir.random.permutation(3, 3, counter=counter)
        return (
            order,
            choice(3, p=weights),
            choice(3, 2, p=weights, replace=False),
            choice(np.eye(2)),
        )

    orders, picks, pairs, rows = jit(pir.vmap(draws))(np.arange(6000))
    _, counts = np.unique(orders, axis=0, return_counts=True)
    assert len(counts) == 6
    assert scipy.stats.chisquare(counts).pvalue > 1e-3
    for found in (picks, pairs[:, 0]):
        assert_allclose(np.bincount(found) / 6000, [0, 0.25, 0.75], 0.06)
    assert (pairs.sum(1) == 3).all()
    assert_allclose(rows.mean(0), 0.5, 0.06)
    with pytest.raises(pir.Error, match="too few rows"):
        pir.random.choice(0, 3, 4, replace=False)
    with pytest.raises(pir.Error, match="not empty"):
        pir.random.integers(0, high=0)
