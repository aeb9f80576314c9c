"""Fit the Lotka-Volterra model to pelt counts, differentiating through an adaptive solver.

    hare' = (a - b lynx) hare        lynx' = (d hare - c) lynx

The model and the solver are plain NumPy. The data are the Hudson's Bay Company's lynx and hare
pelts of 1900-1920, in thousands, as used in Stan's Lotka-Volterra case study.
"""

import timeit
from pathlib import Path

import numpy as np
from scipy.optimize import minimize

import pir

YEARS, HARES, LYNXES = np.loadtxt(
    Path(__file__).with_name("lynx_hare.csv"), delimiter=",", skiprows=1, unpack=True
)
PELTS = np.stack([HARES, LYNXES], axis=1)
TOLERANCE = 1e-6


def slope(rates, populations):
    a, b, c, d = rates
    hare, lynx = populations
    return np.array([(a - b * lynx) * hare, (d * hare - c) * lynx])


def one_year(rates, u, step):
    """Bogacki-Shampine steps. A rejected step is retried at half the size."""
    t = 0.0
    while t < 1:
        h = min(step, 1 - t)
        k1 = slope(rates, u)
        k2 = slope(rates, u + h / 2 * k1)
        k3 = slope(rates, u + 3 * h / 4 * k2)
        new = u + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(rates, new)) / 72
        if np.max(np.abs(error / u)) > TOLERANCE:
            step = h / 2
        else:
            t, u, step = t + h, new, step * 1.1
    return u, step


def simulate(rates, start, years):
    """The hares and lynxes at the start of each year."""
    populations, step = np.empty((years, 2)), 0.1
    populations[0] = start
    for year in range(1, years):
        populations[year], step = one_year(rates, populations[year - 1], step)
    return populations


def loss(logs):
    """Squared errors of the logarithms. `logs` holds those of a, b, c, d and the initial state."""
    model = simulate(np.exp(logs[:4]), np.exp(logs[4:]), len(YEARS))
    return np.sum((np.log(model) - np.log(PELTS)) ** 2)


def fit():
    guess = np.log([0.5, 0.025, 0.8, 0.025, *PELTS[0]])
    bounds = np.stack([guess - 1, guess + 1], axis=1)  # far outside, the equations are stiff
    value_and_grad = pir.jit(pir.value_and_grad(loss))
    best = minimize(value_and_grad, guess, jac=True, method="L-BFGS-B", bounds=bounds)
    return np.exp(best.x), best.fun


def excerpt(program):
    """The control flow and the tape, with each run of other ops as one line."""
    skipped = []
    for line in repr(program).splitlines():
        if "cf." not in line and not line.endswith(("{", "):")) and line.strip() != "}":
            skipped.append(line)
            continue
        if skipped:
            indent = skipped[0].removesuffix(skipped[0].lstrip())
            yield skipped[0] if len(skipped) == 1 else f"{indent}// {len(skipped)} ops"
        yield line
        skipped = []


def main():
    parameters, value = fit()
    logs = np.log(parameters)
    print("The forward loops push on tapes, and the backward loops pop them:\n")
    for line in excerpt(pir.trace(pir.value_and_grad(loss), logs)):
        print(line if len(line) <= 100 else line[:94] + " ..." + " {" * line.endswith("{"))

    a, b, c, d, hare, lynx = parameters
    print(f"\na = {a:.4f}   b = {b:.5f}   c = {c:.4f}   d = {d:.5f}")
    print(f"start = ({hare:.2f}, {lynx:.3f})   loss = {value:.4f}\n")
    print("year    hare   model    lynx   model")
    model = simulate(parameters[:4], parameters[4:], len(YEARS))  # the same code, run by Python
    for year, counted, fitted in zip(YEARS, PELTS, model):
        print(f"{year:.0f} {counted[0]:7.1f} {fitted[0]:7.1f} {counted[1]:7.1f} {fitted[1]:7.1f}")

    print()
    for name, native in (("native code", True), ("NumPy kernels", False)):
        gradient = pir.jit(pir.value_and_grad(loss), native=native)
        seconds = min(timeit.repeat(lambda f=gradient: f(logs), number=1, repeat=5))
        print(f"one gradient on {name}: {seconds * 1e6:,.0f} us")


if __name__ == "__main__":
    main()
