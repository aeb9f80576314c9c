"""Times the gradients of the Gaussian process and spectral PDE examples against JAX's."""

import runpy
from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from timing import median_seconds

import pir

jax.config.update("jax_enable_x64", True)
PROCESS, PDE = (
    runpy.run_path(str(Path(__file__).parents[1] / "examples" / f"{name}.py"))
    for name in ("gaussian_process", "spectral_pde")
)


def likelihood_in_jax(parameters, times, values):
    distances = jnp.sqrt(3) * abs(times[:, None] - times) / parameters["length"]
    signal = parameters["amplitude"] ** 2 * (1 + distances) * jnp.exp(-distances)
    covariance = signal + parameters["noise"] ** 2 * jnp.eye(len(times))
    factor = jax.scipy.linalg.cho_factor(covariance, lower=True)
    fit = values @ jax.scipy.linalg.cho_solve(factor, values) / 2
    return fit + jnp.log(jnp.diag(factor[0])).sum()


def misfit_in_jax(logs, u, seen):
    (speed, viscosity, dispersion), dt = jnp.exp(logs), PDE["DT"]
    k = jnp.arange(len(u) // 2 + 1)
    half = jnp.exp(dt / 2 * (1j * dispersion * k**3 - viscosity * k**2))
    advection = -0.5j * dt * speed * k * (k < len(u) / 3)

    def change(v):
        return advection * jnp.fft.rfft(jnp.fft.irfft(v) ** 2)

    def step(_, v):
        a = change(v)
        b = change(half * (v + a / 2))
        c = change(half * v + b / 2)
        d = change(half * (half * v + c))
        return half * (half * (v + a / 6) + (b + c) / 3) + d / 6

    v = jax.lax.fori_loop(0, PDE["STEPS"], step, jnp.fft.rfft(u))
    return jnp.sum((jnp.fft.irfft(v) - seen) ** 2)


def cases():
    for n in (30, 100, 400, 2000):
        args = PROCESS["TRUTH"], *PROCESS["samples"](n)
        yield (
            f"Gaussian process, {n:,} samples",
            PROCESS["negative_log_likelihood"],
            likelihood_in_jax,
            args,
        )
    for n in (64, 256, 1024, 8192):
        args = np.log([0.7, 0.05, 0.02]), *PDE["snapshots"](n)
        yield f"Spectral PDE, {n:,} points", PDE["misfit"], misfit_in_jax, args


def main():
    print("| Gradient | pir, ms | JAX's time over pir's |\n|---|--:|--:|")
    for name, ours, theirs, args in cases():
        own = partial(pir.jit(pir.grad(ours)), *args)
        peer = partial(jax.jit(jax.grad(theirs)), *jax.device_put(args))
        jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-6), own(), peer())
        seconds = median_seconds(own)
        ratio = median_seconds(lambda peer=peer: jax.block_until_ready(peer())) / seconds
        print(f"| {name} | {seconds * 1e3:.2f} | {ratio:.2f} |", flush=True)


if __name__ == "__main__":
    main()
