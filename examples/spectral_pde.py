"""Recover the coefficients of a wave equation from one snapshot, through a spectral solver.

    u_t + speed u u_x = viscosity u_xx - dispersion u_xxx

This is the Korteweg-de Vries-Burgers equation, on a periodic domain. The solver is plain NumPy.
"""

import numpy as np
from scipy.optimize import minimize

import pir

TRUTH = np.array([1.0, 0.02, 0.01])  # speed, viscosity and dispersion
STEPS, DT = 200, 0.005


def solve(coefficients, u):
    """Runge-Kutta steps in Fourier space. An integrating factor takes the linear terms exactly."""
    speed, viscosity, dispersion = coefficients
    k = np.arange(len(u) // 2 + 1)
    half = np.exp(DT / 2 * (1j * dispersion * k**3 - viscosity * k**2))
    advection = -0.5j * DT * speed * k * (k < len(u) / 3)  # the highest modes would alias

    def change(v):
        return advection * np.fft.rfft(np.fft.irfft(v) ** 2)

    v = np.fft.rfft(u)
    for _ in range(STEPS):
        a = change(v)
        b = change(half * (v + a / 2))
        c = change(half * v + b / 2)
        d = change(half * (half * v + c))
        v = half * (half * (v + a / 6) + (b + c) / 3) + d / 6
    return np.fft.irfft(v)


def misfit(logs, start, seen):
    return np.sum((solve(np.exp(logs), start) - seen) ** 2)


def snapshots(points):
    x = np.linspace(0, 2 * np.pi, points, endpoint=False)
    start = np.sin(x) + np.cos(2 * x) / 2
    return start, solve(TRUTH, start)


def fit(start, seen):
    value_and_grad, guess = pir.jit(pir.value_and_grad(misfit)), np.log([0.7, 0.05, 0.02])
    return np.exp(minimize(value_and_grad, guess, (start, seen), jac=True, method="L-BFGS-B").x)


if __name__ == "__main__":
    for name, *pair in zip(("speed", "viscosity", "dispersion"), fit(*snapshots(256)), TRUTH):
        print("{:10} {:.5f}   made with {}".format(name, *pair))
