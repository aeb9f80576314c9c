"""The examples give the answers that they are there to show."""

import runpy

import numpy as np
from numpy.testing import assert_allclose

import pir
from tests.support.paths import ROOT


def example(name):
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))


def test_the_lynx_and_hare_fit_matches_scipy():
    parameters, loss = example("lynx_and_hare")["fit"]()
    assert_allclose(
        [*parameters, loss], [0.5402, 0.02717, 0.7964, 0.02369, 34.60, 5.845, 2.0187], 1e-3
    )


def test_the_recurrent_network_learns_in_its_scope():
    losses, accuracy = example("recurrent_network")["train"]()
    assert losses[-1] < losses[0] / 20
    assert accuracy > 0.98


def test_the_hanging_chain_matches_the_catenary():
    names = example("hanging_chain")
    # A uniform chain of length 2 sinh(1) between points 2 apart sags by cosh(1) - 1.
    assert_allclose(names["sag"](2 * np.sinh(1), np.ones(200)), np.cosh(1) - 1, 1e-4)
    pir.check_grads(names["sag"], (2.5, np.linspace(1, 2, 20)), order=2)


def test_the_gaussian_process_finds_what_drew_its_samples():
    names = example("gaussian_process")
    fitted = names["fit"](*names["samples"](400))
    assert_allclose(list(fitted.values()), list(names["TRUTH"].values()), 0.2)


def test_the_spectral_solver_recovers_its_coefficients():
    names = example("spectral_pde")
    assert_allclose(names["fit"](*names["snapshots"](128)), names["TRUTH"], 1e-3)
