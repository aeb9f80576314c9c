"""Fit a Gaussian process to noisy samples, by the gradient of its marginal likelihood.

The likelihood is plain NumPy and SciPy.
"""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

import pir

TRUTH = {"amplitude": 1.5, "length": 0.8, "noise": 0.2}


def covariance(parameters, times):
    """The Matérn kernel of smoothness 3/2, with white noise."""
    distances = np.sqrt(3) * abs(times[:, None] - times) / parameters["length"]
    signal = parameters["amplitude"] ** 2 * (1 + distances) * np.exp(-distances)
    return signal + parameters["noise"] ** 2 * np.eye(len(times))


def negative_log_likelihood(parameters, times, values):
    factor = cho_factor(covariance(parameters, times), lower=True)
    return values @ cho_solve(factor, values) / 2 + np.log(np.diag(factor[0])).sum()


def samples(count):
    rng = np.random.default_rng(0)
    times = np.sort(rng.uniform(0, count / 8, count))
    return times, np.linalg.cholesky(covariance(TRUTH, times)) @ rng.standard_normal(count)


def fit(times, values):
    guess, unravel = pir.ravel_tree(dict.fromkeys(TRUTH, 1.0))

    def loss(logs):
        return negative_log_likelihood(unravel(np.exp(logs)), times, values)

    best = minimize(pir.jit(pir.value_and_grad(loss)), np.log(guess), jac=True, method="L-BFGS-B")
    return unravel(np.exp(best.x))


if __name__ == "__main__":
    for name, fitted in fit(*samples(400)).items():
        print(f"{name:10} {fitted:.3f}   drawn with {TRUTH[name]}")
