"""Data-parallel training: `mpiexec -n 2 python examples/data_parallel.py`, or alone as one rank.

Each rank runs a recurrent model over its share of the sequences. The whole training loop is one
compiled function, with the sum of the ranks' gradients inside it.
"""

import numpy as np

import pir
from pir import distributed

SEQUENCES, LENGTH, HIDDEN = 64, 12, 8


def predict(weights, inputs):
    def step(hidden, x):
        return pir.tanh(hidden @ weights["hidden"] + x[:, None] * weights["input"]), None

    hidden, _ = pir.scan(step, pir.zeros((len(inputs), HIDDEN)), inputs.T)
    return hidden @ weights["output"]


def loss(weights, inputs, targets):
    """This rank's share of the mean squared error over all sequences."""
    return pir.sum((predict(weights, inputs) - targets) ** 2) / SEQUENCES


def total_loss_and_gradient(weights, inputs, targets):
    own = pir.value_and_grad(loss)(weights, inputs, targets)
    return pir.tree_map(distributed.all_reduce, own)


@pir.jit
def train(weights, inputs, targets, steps):
    def descend(i, weights):
        _, gradient = total_loss_and_gradient(weights, inputs, targets)
        return (pir.tree_map(lambda w, g: w - 0.1 * g, weights, gradient),)

    return pir.fori_loop(0, steps, descend, (weights,))[0]


def main():
    inputs = np.random.default_rng(0).uniform(-1, 1, (SEQUENCES, LENGTH))
    targets = inputs @ 0.6 ** np.arange(LENGTH)[::-1]  # a fading memory of the inputs
    share = [x[distributed.rank :: distributed.size] for x in (inputs, targets)]

    random = np.random.default_rng(distributed.rank)
    shapes = {"hidden": (HIDDEN, HIDDEN), "input": HIDDEN, "output": HIDDEN}
    weights = {name: distributed.broadcast(random.normal(0, 0.2, n)) for name, n in shapes.items()}

    before, gradient = pir.jit(total_loss_and_gradient)(weights, *share)
    alone = pir.grad(loss)(weights, inputs, targets)
    difference = max(abs(gradient[name] - alone[name]).max() for name in weights)
    after = loss(train(weights, *share, 200), inputs, targets)
    if distributed.rank == 0:
        print(f"ranks: {distributed.size}")
        print(f"largest difference from the gradient of one process: {difference:.1e}")
        print(f"loss: {before:.6f} before training, {after:.6f} after")


if __name__ == "__main__":
    main()
