"""The time of a first call: with an empty disk cache, with a filled one, and in JAX.

python benchmarks/compile_time.py [--no-jax] [--repeats N] [programs ...]

Each call is made in a new process, after a tiny function has paid for the imports and the runtime.
Times are CPU seconds of all threads, and the least of the repeats.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from itertools import pairwise

import numpy as np

normal = np.random.default_rng(0).standard_normal


def logsumexp(xp, x):
    top = xp.max(x, axis=1, keepdims=True)
    return top[:, 0] + xp.log(xp.sum(xp.exp(x - top), axis=1))


def mixture(xp, grad):
    def log_likelihood(parameters, x):
        logits, means, log_scales = parameters
        z = (x[:, None, :] - means) * xp.exp(-log_scales)
        densities = xp.sum(-0.5 * z * z - log_scales, axis=2)
        return xp.mean(logsumexp(xp, densities + logits - logsumexp(xp, logits[None])))

    return grad(log_likelihood), ((normal(8), normal((8, 5)), normal((8, 5))), normal((2000, 5)))


def gated_block(xp, grad):
    def loss(weights, x):
        gain, gate, up, down = weights
        h = x / xp.sqrt(xp.mean(x * x, axis=1, keepdims=True) + 1e-6) * gain
        a = h @ gate
        return xp.mean((x + (a / (1 + xp.exp(-a)) * (h @ up)) @ down) ** 2)

    shapes = (96,), (96, 256), (96, 256), (256, 96), (64, 96)
    *weights, x = (normal(shape, np.float32) for shape in shapes)
    return grad(loss), (weights, x)


def attention(xp, grad):
    def loss(weights, x):
        q, k, v = (x @ w for w in weights)
        scores = q @ k.T / 8
        return xp.sum(xp.tanh(xp.exp(scores - logsumexp(xp, scores)[:, None]) @ v))

    *weights, x = (normal(shape, np.float32) for shape in [(48, 64)] * 3 + [(100, 48)])
    return grad(loss), (weights, x)


def layers_loss(xp):
    def loss(layers, x):
        for w, b in layers:
            x = xp.tanh(x @ w + b)
        return xp.mean(x * x)

    return loss


def small_products(xp, grad):
    """Twelve layers, no two of one shape."""
    sizes = [7, 19, 12, 33, 9, 26, 14, 40, 11, 23, 17, 30, 5]
    layers = [(normal(shape), normal(shape[1])) for shape in pairwise(sizes)]
    return grad(layers_loss(xp)), (layers, normal((20, 7)))


def training_step(xp, grad, count=500):
    slopes = grad(layers_loss(xp))

    def step(layers, x):
        pairs = zip(layers, slopes(layers, x))
        return [(w - 0.01 * dw, b - 0.01 * db) for (w, b), (dw, db) in pairs]

    layers = [(normal((16, 16), np.float32), normal(16, np.float32)) for _ in range(count // 2)]
    return step, (layers, normal((32, 16), np.float32))


def element_reads(xp, grad, count=2000):
    positions = [7 * k % count for k in range(count)]

    def total(x):
        found = 0.0
        for k in positions:
            found = 0.5 * found + x[k]
        return found

    return total, (normal(count),)


def element_reads_gradient(xp, grad, count=500):
    total, arguments = element_reads(xp, grad, count)
    return grad(total), arguments


PROGRAMS = {
    program.__name__: program
    for program in (
        mixture,
        gated_block,
        attention,
        small_products,
        training_step,
        element_reads,
        element_reads_gradient,
    )
}


def first_call(library, name):
    if library == "jax":
        import jax

        jax.config.update("jax_enable_x64", True)
        xp, jit, grad, wait = jax.numpy, jax.jit, jax.grad, jax.block_until_ready
    else:
        import pir

        xp, jit, grad, wait = np, pir.jit, pir.grad, id
    wait(jit(grad(lambda x: xp.sum(x * x)))(np.ones(100_000)))
    function, arguments = PROGRAMS[name](xp, grad)
    start = time.process_time()
    wait(jit(function)(*arguments))
    return time.process_time() - start


def in_new_process(library, name, folder):
    command = [sys.executable, __file__, "--child", library, name]
    settings = {"PIR_CACHE_DIR": folder, "OPENBLAS_NUM_THREADS": "1"}
    return float(subprocess.check_output(command, env=os.environ | settings))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", default=list(PROGRAMS))
    parser.add_argument("--no-jax", action="store_true")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        return print(first_call(options.child, *options.programs))
    titles = "cold, s", "cached, s", "JAX, s", "cold / JAX", "cached / JAX"
    print(f"{'':24}" + "".join(f"{title:>14}" for title in titles))
    for name in options.programs:
        libraries, runs = ["pir", "pir", *["jax"] * (not options.no_jax)], []
        for _ in range(options.repeats):
            with tempfile.TemporaryDirectory() as folder:
                runs.append([in_new_process(library, name, folder) for library in libraries])
        times = list(map(min, zip(*runs)))
        ratios = [seconds / jax for jax in times[2:] for seconds in times[:2]]
        print(f"{name:24}" + "".join(f"{x:14.3f}" for x in (*times, *ratios)), flush=True)


if __name__ == "__main__":
    main()
