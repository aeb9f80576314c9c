"""The programs without loops for which pir's speed target is set."""

import numpy as np
from cases import Case, gaussian, logsumexp, standardised


def call(m, rng):
    """A sum of two 2x2 tensors, which costs nothing but the call."""
    return Case(lambda x, y: x + y, tuple(gaussian(rng, (2, 2, 2))))


def add_transpose(m, rng):
    """Two batches of 4x56x56x96 added, and transposed to channels first."""

    def fn(x, y):
        return m.permute_dims(m.reshape(x + y, (4, 56, 56, 96)), (0, 3, 1, 2))

    return Case(fn, tuple(gaussian(rng, (2, 4, 56 * 56, 96))))


def norm_gelu(m, rng):
    """Layer normalisation and GELU over 2,048 rows of 768."""

    def fn(x, scale, shift):
        x = standardised(m, x) * scale + shift
        return 0.5 * x * (1 + m.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))

    return Case(fn, (gaussian(rng, (2048, 768)), *gaussian(rng, (2, 768))))


def mlp(m, rng):
    """Loss and gradients of a 784-256-10 classifier on 128 samples."""

    def fn(w, b, v, c, x, labels):
        scores = m.tanh(x @ w + b) @ v + c
        return m.mean(logsumexp(m, scores, 1) - m.sum(scores * labels, axis=1, keepdims=True))

    weights = (gaussian(rng, shape, scale=0.05) for shape in [(784, 256), 256, (256, 10), 10])
    labels = np.eye(10, dtype="float32")[rng.integers(10, size=128)]
    return Case(fn, (*weights, gaussian(rng, (128, 784)), labels), (0, 1, 2, 3))


def attention(m, rng):
    """Loss and gradients of four heads over 8 sequences of 64 tokens, 128 wide."""

    def fn(queries, keys, values, x):
        q, k, v = (m.reshape(x @ w, (8, 64, 4, 32)) for w in (queries, keys, values))
        scores = m.permute_dims(q, (0, 2, 1, 3)) @ m.permute_dims(k, (0, 2, 3, 1)) / 32**0.5
        weights = m.exp(scores - m.stop_gradient(m.max(scores, axis=-1, keepdims=True)))
        mixed = weights / m.sum(weights, axis=-1, keepdims=True) @ m.permute_dims(v, (0, 2, 1, 3))
        joined = m.reshape(m.permute_dims(mixed, (0, 2, 1, 3)), (8, 64, 128))
        return m.mean(x * standardised(m, x + joined))

    weights = gaussian(rng, (3, 128, 128), scale=0.09)
    return Case(fn, (*weights, gaussian(rng, (8, 64, 128))), (0, 1, 2))


PROGRAMS = [call, add_transpose, norm_gelu, mlp, attention]
