"""The peak memory of array kernels (`native=False`), as tracemalloc sees it."""

import tracemalloc

import numpy as np

import pir
from pir.dialects import pd_op

LAYERS = 20


def peak_bytes(function, *args):
    function(*args)  # compiles
    tracemalloc.start()
    try:
        function(*args)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def chain_peak(nbytes=64 << 20):
    """The peak of 50 elementwise ops, as a multiple of their input's size."""

    def chain(x):
        y = x
        for _ in range(10):
            y = pd_op.sigmoid(pir.tanh(abs(y * 0.9 + x)))
        return y

    return peak_bytes(pir.jit(chain, native=False), np.ones(nbytes // 4, "float32")) / nbytes


def training_peak(batch=2048, width=512, activation=pir.relu):
    """The peak of a gradient descent step, divided by the bytes that must be live at once.

    The backward pass starts with the activation of every layer, and ends with every new weight.
    """

    def loss(weights, x):
        for w, b in weights:
            x = activation(x @ w + b)
        return pir.mean(x * x)

    def step(weights, x):
        return pir.tree_map(lambda w, g: w - 0.01 * g, weights, pir.grad(loss)(weights, x))

    rng = np.random.default_rng(0)
    draw = lambda *shape: rng.standard_normal(shape, "float32") / width**0.5  # noqa: E731
    weights, x = [(draw(width, width), draw(width)) for _ in range(LAYERS)], draw(batch, width)
    needed = LAYERS * max(x.nbytes, sum(array.nbytes for array in weights[0]))
    return peak_bytes(pir.jit(step, native=False), weights, x) / needed


if __name__ == "__main__":
    print(f"50 elementwise ops over 64 MiB: {chain_peak():.2f} buffers beside the input")
    for activation in (pir.relu, pir.tanh):
        for batch in (2048, 512, 128):
            ratio = training_peak(batch, activation=activation)
            print(f"{LAYERS} {activation.__name__} layers, batch {batch}: {ratio:.2f}x")
