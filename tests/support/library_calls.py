"""Calls of NumPy and SciPy, as expressions in a 4 x 4 matrix `x` with entries in (0.2, 0.9)."""

import textwrap
from functools import cache

import numpy as np
import scipy.fft
import scipy.linalg
import scipy.sparse
import scipy.special
from numpy.testing import assert_allclose

from pir.frontend.trees import flatten
from tests.support.like_python import define
from tests.support.paths import TESTS

X = np.random.default_rng(0).uniform(0.2, 0.9, (4, 4))
_PATTERN = np.triu(np.arange(12.0).reshape(3, 4)) / 9

#: What the expressions may name.
NAMES = {
    "np": np,
    "la": np.linalg,
    "sl": scipy.linalg,
    "sf": scipy.fft,
    "sp": scipy.special,
    "csr": scipy.sparse.csr_array(_PATTERN),
    "coo": scipy.sparse.coo_array(([1.0, 2.0, 3.0], ([0, 0, 2], [1, 1, 3])), (3, 4)),
    "csc": scipy.sparse.csc_matrix(_PATTERN),
    "holes": np.where(np.arange(16).reshape(4, 4) % 5 == 1, np.nan, 0),
}
#: Further values, which follow from `x`.
PREAMBLE = """
z = x + 1j * x[::-1].T
spd, hpd = x @ x.T + np.eye(4), z @ z.conj().T + np.eye(4)
v, k, gappy = x.ravel(), (x * 7).astype(int), x + holes
"""

_LINES = (TESTS / "support" / "library_calls.txt").read_text().splitlines()
CALLS = [line for line in _LINES if line and not line.startswith("#")]


@cache
def function_of(call):
    body = textwrap.indent(f"{PREAMBLE}\nreturn {call}", "    ")
    names = define(f"def f(x):{body}")
    names.update(NAMES)
    return names["f"]


def check(found, expected):
    for own, theirs in zip(flatten(found)[0], flatten(expected)[0], strict=True):
        assert_allclose(own, theirs, 1e-9, 1e-12, strict=True)
