"""Fit the Lotka-Volterra model to pelt counts, differentiating through an adaptive solver.

    hare' = (a - b lynx) hare        lynx' = (d hare - c) lynx

The data are the Hudson's Bay Company's lynx and hare pelts of 1900-1920, in thousands, as used in
Stan's Lotka-Volterra case study.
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


def one_year(rates, populations, step):
    """Bogacki-Shampine steps. A rejected step is retried at half the size."""
    a, b, c, d = rates

    def slope(u):
        hare, lynx = u
        return pir.stack([(a - b * lynx) * hare, (d * hare - c) * lynx])

    def attempt(t, step, u):
        h = pir.minimum(step, 1 - t)
        k1 = slope(u)
        k2 = slope(u + h / 2 * k1)
        k3 = slope(u + 3 * h / 4 * k2)
        new = u + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(new)) / 72
        ratio = pir.stop_gradient(pir.max(pir.abs(error / u))) / TOLERANCE
        return pir.cond(ratio > 1, lambda: (t, h / 2, u), lambda: (t + h, step * 1.1, new))

    _, step, populations = pir.while_loop(lambda t, *_: t < 1, attempt, (0.0, step, populations))
    return populations, step


def loss(logs):
    """Squared errors of the logarithms. `logs` holds those of a, b, c, d and the initial state."""
    rates, start = pir.exp(logs[:4]), pir.exp(logs[4:])
    observed = pir.log(PELTS)

    def misfit(year, populations):
        return pir.sum((pir.log(populations) - observed[year]) ** 2)

    def advance(year, populations, step, total):
        populations, step = one_year(rates, populations, step)
        return populations, step, total + misfit(year, populations)

    return pir.fori_loop(1, len(YEARS), advance, (start, 0.1, misfit(0, start)))[2]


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
    populations, step = parameters[4:], 0.1
    for year, (hares, lynxes) in zip(YEARS, PELTS):
        print(f"{year:.0f} {hares:7.1f} {populations[0]:7.1f} {lynxes:7.1f} {populations[1]:7.1f}")
        populations, step = pir.jit(one_year)(parameters[:4], populations, step)

    print()
    for name, native in (("native code", True), ("NumPy kernels", False)):
        gradient = pir.jit(pir.value_and_grad(loss), native=native)
        seconds = min(timeit.repeat(lambda f=gradient: f(logs), number=1, repeat=5))
        print(f"one gradient on {name}: {seconds * 1e6:,.0f} us")


if __name__ == "__main__":
    main()
