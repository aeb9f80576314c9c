"""Train a recurrent network to recall the sign of its first input, in one program.

The program reads its parameters from a `Scope`, and writes the updated ones back. Its loop runs one
iteration per time step, and the number of steps varies between batches.
"""

import numpy as np

import pir
from pir.dialects import builtin, cf, pd_op

HIDDEN, BATCH, RATE = 16, 64, 0.2


def training_step(random):
    starts = {
        "input": random.normal(0, 0.5, (2, HIDDEN)),
        "recurrent": 0.9 * np.eye(HIDDEN) + random.normal(0, 0.05, (HIDDEN, HIDDEN)),
        "output": np.zeros(HIDDEN),
    }
    program = pir.Program()
    with pir.Builder(program.block):
        xs, signs = pd_op.data("xs", [-1, BATCH, 2]), pd_op.data("signs", [BATCH])
        weights = {k: builtin.parameter(k, start.astype("float32")) for k, start in starts.items()}

        steps, first = pd_op.numel(xs, 0), pd_op.full([], 0, "int64")
        loop = pd_op.while_(first < steps, [first, pd_op.full([BATCH, HIDDEN], 0)])
        with pir.Builder(loop.body):
            t, hidden = loop.args
            hidden = pd_op.tanh(xs[t] @ weights["input"] + hidden @ weights["recurrent"])
            cf.yield_([t + 1 < steps, t + 1, hidden])
        guesses = pd_op.tanh(loop.results[1] @ weights["output"])
        loss = pd_op.mean((guesses - signs) ** 2)

        grads = pir.append_backward(loss, wrt=weights.values())
        for name, weight in weights.items():
            builtin.set_parameter(weight - RATE * grads[weight], name)
        pd_op.fetch(loss, "loss")
        pd_op.fetch(guesses, "guesses")
    return program


def batch(random):
    """The sign comes in the first channel of the first step. The second channel is noise."""
    xs = np.zeros((random.integers(4, 9), BATCH, 2), "float32")
    xs[0, :, 0] = random.choice([-1, 1], BATCH)
    xs[:, :, 1] = random.normal(0, 1, xs.shape[:2])
    return {"xs": xs, "signs": xs[0, :, 0]}


def train():
    random, scope = np.random.default_rng(0), pir.Scope()
    program = training_step(random)
    core = pir.compile(program, scope=scope)
    losses = [float(core.run(batch(random))["loss"]) for _ in range(300)]
    # Another core finds the trained parameters in the scope.
    unseen = batch(random)
    guesses = pir.compile(program, native=False, scope=scope).run(unseen)["guesses"]
    return losses, np.mean(np.sign(guesses) == unseen["signs"])


if __name__ == "__main__":
    losses, accuracy = train()
    for step in range(0, len(losses), 50):
        print(f"step {step:3}: loss {losses[step]:.4f}")
    print(f"accuracy on a new batch: {accuracy:.0%}")
