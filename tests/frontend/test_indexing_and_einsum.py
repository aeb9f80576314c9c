"""Seeded random subscripts and einsum equations against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import pir

pytestmark = pytest.mark.also_on_cuda


def random_subscript(rng, shape):
    """Operands to trace, and a function from them to the subscript."""
    operands, parts = [], []
    for size in shape[: rng.integers(1, len(shape) + 1)]:
        k, start = len(operands), int(rng.integers(size - 1))
        choices = [
            (rng.integers(-size, size), lambda xs, k=k: xs[k]),
            (rng.integers(-size, size, (3,)), lambda xs, k=k: xs[k]),
            (rng.integers(-size, size, (2, 1)), lambda xs, k=k: xs[k]),
            (np.int64(start), lambda xs, k=k: slice(xs[k], xs[k] + 2)),
            (np.int64(0), lambda xs, start=start: start),
            (np.int64(0), lambda xs, start=start: slice(start, None, -1)),
            (np.int64(0), lambda xs: slice(None)),
        ]
        operand, part = choices[rng.integers(len(choices))]
        operands.append(operand)
        parts.append(part)
    if rng.random() < 0.3:
        parts.insert(rng.integers(len(parts) + 1), lambda xs: None)
    return operands, lambda xs: tuple(part(xs) for part in parts)


def test_reads_and_updates(jit):
    rng = np.random.default_rng(0)
    for _ in range(60):
        x = rng.integers(100, size=rng.choice([2, 3, 19], rng.integers(1, 4)))
        operands, key = random_subscript(rng, x.shape)
        f = jit(lambda x, *xs, key=key: (x[key(xs)], x.at[key(xs)].add(x[key(xs)])))
        (read, added), expected = f(x, *operands), x.copy()
        np.add.at(expected, key(operands), x[key(operands)])
        assert_array_equal(read, x[key(operands)], strict=True)
        assert_array_equal(added, expected)


def test_updates_between_traced_bounds(jit):
    rng = np.random.default_rng(1)
    for _ in range(25):
        x = rng.integers(100, size=rng.choice([2, 3, 19], rng.integers(1, 4)))
        operands, others = random_subscript(rng, x.shape[1:] or (2,))
        is_traced, is_last = [True, *(rng.random(2) < 0.5)], x.ndim > 1 and rng.random() < 0.3
        rng.shuffle(is_traced)

        def key(bounds, xs, x=x, others=others, is_traced=is_traced, is_last=is_last):
            part = slice(*(bound if given else None for bound, given in zip(bounds, is_traced)))
            if is_last:
                return np.array([1, 0, 1]), ..., part
            return (part, *others(xs)) if x.ndim > 1 else part

        def updates(x, value, bounds, xs, key=key):
            return x.at[key(bounds, xs)].set(value), x.at[key(bounds, xs)].add(value)

        f = jit(updates)
        for trial in range(8):
            bounds = (*rng.integers(-22, 22, 2), rng.choice([1, 1, 2, -1, -3, 2**62]))
            subscript = key(bounds, operands)
            value = rng.integers(100, size=() if trial else x[subscript].shape)
            put, added = x.copy(), x.copy()
            put[subscript] = value
            np.add.at(added, subscript, value)
            assert_array_equal(f(x, value, bounds, operands), (put, added))


def test_a_value_must_fit_between_traced_bounds(jit):
    f = jit(lambda x, stop, step: x.at[:stop:step].set(np.arange(3.0)))
    assert_array_equal(f(np.ones(6), 5, 2), [0, 1, 1, 1, 2, 1])
    with pytest.raises(pir.Error, match=r"index_put.*(do not fit|could not (be )?broadcast)"):
        f(np.ones(6), 4, 1)
    with pytest.raises(pir.Error, match="cannot be zero"):
        f(np.ones(6), 3, 0)


def test_einsum():
    rng = np.random.default_rng(0)
    for _ in range(300):
        sizes = dict(zip("abcde", rng.choice([0, 1, 2, 3], 5, p=[0.04, 0.16, 0.4, 0.4])))
        terms = [
            "".join(rng.choice(list(sizes), rng.integers(4))) for _ in range(rng.integers(1, 5))
        ]
        result = rng.permutation(sorted(set("".join(terms))))[: rng.integers(4)]
        equation = f"{','.join(terms)}->{''.join(result)}"
        operands = []
        for term in terms:
            own = {label: 1 if rng.random() < 0.1 else size for label, size in sizes.items()}
            operands.append(rng.normal(size=[own[label] for label in term]))
        found, expected = pir.einsum(equation, *operands), np.einsum(equation, *operands)
        assert_allclose(found, expected, atol=1e-12, err_msg=equation, strict=True)
