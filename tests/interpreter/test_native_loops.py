"""A compiled loop stays in native code."""

import sys

import numpy as np

import pir
from tests.support.control_flow_programs import iterated


def test_no_python_runs_per_iteration():
    f = pir.jit(pir.grad(iterated))

    def python_calls(n):
        calls = []
        sys.setprofile(lambda *event: calls.append(1))
        f(np.ones(2), n)
        sys.setprofile(None)
        return len(calls)

    f(np.ones(2), 10_000)
    assert python_calls(10_000) == python_calls(1)
