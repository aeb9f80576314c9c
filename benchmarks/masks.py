"""Times the gradients of loops that use `x[mask]` or `x[:i]`, against eager PyTorch.

JAX cannot compile them. Each program takes pir or torch as `m`, and a `fori_loop` to match.
"""

import numpy as np
import torch
from timing import median_seconds

import pir


def trimmed_mean(m, loop, x):
    def step(i, centre):
        return (x[abs(x - centre) < 1.5].mean(),)

    return loop(0, 50, step, (x[0] * 0,))[0]


def cooling(m, loop, x):
    def step(i, t):
        excess = t[t > 0.5] - 0.5
        return (t * 0.99 + m.log1p(excess).sum() / len(t) / 99,)

    return loop(0, 50, step, (x,))[0].sum()


def memory(m, loop, x):
    def step(i, y):
        return (m.tanh(y + m.sin(x[:i] * y).sum() / i),)

    return loop(1, 51, step, (x[0],))[0]


def clipped_twice(m, loop, x):
    def step(i, centre):
        near = x[abs(x - centre) < 2]
        return (near[near < near.mean() + 1].mean(),)

    return loop(0, 50, step, (x[0] * 0,))[0]


def echo(m, loop, x):
    def step(i, y):
        return (m.tanh(y + m.sin(x[:i] * y) @ m.flip(x[1 : i + 1], (0,)) / i),)

    return loop(1, 51, step, (x[0],))[0]


def python_loop(start, stop, step, state):
    for i in range(start, stop):
        state = step(i, *state)
    return state


def speed_up(program, size):
    x = np.random.default_rng(0).standard_normal(size)
    leaf = torch.tensor(x, requires_grad=True)
    ours = pir.jit(pir.grad(lambda x: program(pir, pir.fori_loop, x)))

    def theirs():
        return torch.autograd.grad(program(torch, python_loop, leaf), leaf)[0]

    np.testing.assert_allclose(ours(x), theirs(), 1e-9, 1e-12)
    return median_seconds(theirs) / median_seconds(lambda: ours(x))


if __name__ == "__main__":
    sizes = 100, 1000, 10_000, 100_000
    print(f"| PyTorch's time over pir's | {' | '.join(f'{size:,}' for size in sizes)} |")
    print("|---|" + "--:|" * len(sizes))
    for program in (trimmed_mean, cooling, memory, clipped_twice, echo):
        ratios = (f"{speed_up(program, size):.1f}" for size in sizes)
        print(f"| {program.__name__} | {' | '.join(ratios)} |")
