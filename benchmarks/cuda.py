"""pir on a GPU, beside plain CuPy, PyTorch and JAX where those are installed.

python benchmarks/cuda.py [--shrink N] [programs ...]

Arguments are on the device, every call is synchronised, and results are checked against NumPy's.
The share of bandwidth counts each argument and result once, against a copy on the same device.
"""

import argparse
import importlib.util
import os
from functools import partial

import cupy
import numpy as np
from timing import median_seconds

import pir


def python_loop(test, body, state):
    while test(*state):
        state = body(*state)
    return state


def saxpy(m, loop, x, y):
    return 2.5 * x + y


def gated(m, loop, x, y):
    return m.tanh(x * y + 0.5) / (1 + m.exp(-x))


def row_distances(m, loop, x, y):
    return m.sqrt(((x - y) * (x - y)).sum(1))


def column_products(m, loop, x, y):
    return (x * y).sum(0)


def kepler(m, loop, x, y):
    """Newton's method on Kepler's equation for each element, until all have converged."""
    miss = lambda angle: angle - 0.9 * y * m.sin(angle) - 3 * x  # noqa: E731

    def step(angle):
        better = angle - miss(angle) / (1 - 0.9 * y * m.cos(angle))
        return (m.where(abs(miss(angle)) > 1e-5, better, angle),)

    return loop(lambda angle: (abs(miss(angle)) > 1e-5).any(), step, (x * 0 + 3,))[0]


MEMORY_BOUND = dict.fromkeys((saxpy, gated, row_distances, column_products), (8192, 8192))
SHAPES = MEMORY_BOUND | {kepler: (256, 256)}


def synchronised(function, synchronise):
    def call(*arrays):
        result = function(*arrays)
        synchronise()
        return result

    return call


def runners(program):
    """By name: the function, and the copies to and from the device."""
    on_cupy = partial(synchronised, synchronise=cupy.cuda.Device(0).synchronize)
    for name, generate in (("pir", False), ("pir generated", True)):
        place = pir.CUDAPlace(0, generate)
        jitted = pir.jit(lambda x, y: program(pir, pir.while_loop, x, y), place=place)
        yield name, on_cupy(jitted), cupy.asarray, cupy.ndarray.get
    yield "cupy", on_cupy(partial(program, cupy, python_loop)), cupy.asarray, cupy.ndarray.get
    if importlib.util.find_spec("torch"):
        yield from torch_runners(program)
    if importlib.util.find_spec("jax"):
        yield from jax_runners(program)


def torch_runners(program):
    import torch

    eager, upload = partial(program, torch, python_loop), partial(torch.tensor, device="cuda")
    for name, function in (("torch", eager), ("torch.compile", torch.compile(eager))):
        yield (
            name,
            synchronised(function, torch.cuda.synchronize),
            upload,
            lambda x: x.cpu().numpy(),
        )


def jax_runners(program):
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # it would starve the others
    import jax

    def loop(test, body, state):
        return jax.lax.while_loop(lambda state: test(*state), lambda state: body(*state), state)

    jitted = jax.jit(partial(program, jax.numpy, loop))
    upload = partial(jax.device_put, device=jax.devices("gpu")[0])
    yield "jax", lambda *arrays: jitted(*arrays).block_until_ready(), upload, np.asarray


def copy_bandwidth(shape):
    """Bytes read and written in a second."""
    source = cupy.zeros(shape, "float32")
    copy = synchronised(source.copy, cupy.cuda.Device(0).synchronize)
    return 2 * source.nbytes / median_seconds(copy)


def report(program, shape):
    arrays = np.random.default_rng(0).random((2, *shape), "float32")
    expected = program(np, python_loop, *arrays)
    least = (arrays.nbytes + expected.nbytes) / copy_bandwidth(shape)
    for name, function, upload, download in runners(program):
        call = partial(function, *map(upload, arrays))
        np.testing.assert_allclose(download(call()), expected, 1e-3, 1e-3, err_msg=name)
        seconds = median_seconds(call)
        share = f"{least / seconds:6.0%} of copy bandwidth" if program in MEMORY_BOUND else ""
        print(f"{program.__name__:16} {name:14} {seconds * 1e6:10.0f} us {share}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("programs", nargs="*", help=", ".join(f.__name__ for f in SHAPES))
    parser.add_argument("--shrink", type=int, default=1, help="divide every size by this")
    options = parser.parse_args()
    if unknown := set(options.programs) - {f.__name__ for f in SHAPES}:
        parser.error(f"there is no program {min(unknown)!r}")
    for program, shape in SHAPES.items():
        if program.__name__ in options.programs or not options.programs:
            report(program, [max(size // options.shrink, 1) for size in shape])


if __name__ == "__main__":
    main()
