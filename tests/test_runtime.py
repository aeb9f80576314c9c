"""Long loops can be stopped, tapes are bounded, and compiled functions can be shared."""

import signal
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose

import pir


def iterate(x, n):
    return pir.sum(pir.fori_loop(0, n, lambda i, y: (pir.sin(y) + x,), (x,))[0])


def test_ctrl_c_stops_a_loop_and_the_function_still_works(jit):
    f = jit(iterate)
    expected = f(np.ones(2), 3)
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        f(np.ones(2), 2**62)
    assert f(np.ones(2), 3) == expected


def test_a_tape_past_its_limit(jit):
    f = jit(pir.grad(iterate))
    expected = f(np.ones(100), 5)
    pir.set_tape_limit(1 << 20)
    try:
        with pytest.raises(MemoryError, match="checkpoints"):
            f(np.ones(100), 10**9)
        assert_allclose(f(np.ones(100), 5), expected)
    finally:
        pir.set_tape_limit(None)


def test_no_python_runs_per_trip():
    f = pir.jit(pir.grad(iterate))

    def python_calls(n):
        calls = []
        sys.setprofile(lambda *event: calls.append(1))
        f(np.ones(2), n)
        sys.setprofile(None)
        return len(calls)

    f(np.ones(2), 10_000)
    assert python_calls(10_000) == python_calls(1)


def test_threads_do_not_share_a_tape(jit):
    f = jit(pir.grad(iterate))
    inputs = [np.full(300, k / 10) for k in range(8)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda x: f(x, 500), inputs))
    assert_allclose(found, [f(x, 500) for x in inputs], rtol=0)
