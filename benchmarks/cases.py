"""What the benchmark programs share. Each is written once, against pir or a peer's adapter, `m`.

Each takes `m` and a random generator, and returns a function, its arguments, and the `argnums`
for the gradient of its scalar result.
"""

from collections.abc import Callable
from typing import NamedTuple


class Case(NamedTuple):
    fn: Callable
    args: tuple
    wrt: tuple = ()


def gaussian(rng, shape, dtype="float32", scale=1.0):
    return (scale * rng.standard_normal(shape)).astype(dtype)


def logsumexp(m, x, axis):
    top = m.stop_gradient(m.max(x, axis=axis, keepdims=True))
    return m.log(m.sum(m.exp(x - top), axis=axis, keepdims=True)) + top


def standardised(m, x):
    x = x - m.mean(x, axis=-1, keepdims=True)
    return x / m.sqrt(m.mean(x * x, axis=-1, keepdims=True) + 1e-5)
