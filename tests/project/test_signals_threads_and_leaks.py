"""What docs/promises.md says of Ctrl-C, threads, forks and leaks. Each test has its own process."""

import ctypes
import gc
import os
import re
import signal
import sys
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import pir
from tests.support.control_flow_programs import iterated
from tests.support.subprocesses import PATIENCE, in_child, succeeds

SMALL, SHARED = np.linspace(0, 1, 3), np.linspace(0, 1, 1 << 18)  # threads share work on the second


def threads():
    return set(os.listdir("/proc/self/task"))


@in_child
def test_5_ctrl_c_stops_a_loop_and_the_function_still_works(jit):
    pir.set_num_threads(3)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    f = jit(iterated)
    for x in (SMALL, SHARED):
        expected = f(x, 3)
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGINT]).start()
        with pytest.raises(KeyboardInterrupt):
            f(x, 2**62)
        assert f(x, 3) == expected


@in_child
def test_5_ctrl_c_may_come_while_memory_grows():
    def grown(x, iterations):
        for _ in range(iterations):
            x = np.tanh(np.concatenate([x, x[: len(x) // 2]]))
        return x.sum()

    f, x = pir.jit(pir.grad(grown)), np.linspace(0, 1, 100)
    expected = f(x, 20)
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    for delay in np.linspace(1e-5, 2e-3, 500):
        with suppress(KeyboardInterrupt):  # which drops the memory, so each call grows its own
            signal.setitimer(signal.ITIMER_REAL, delay)
            f(x, 20)
            signal.setitimer(signal.ITIMER_REAL, 0)
    assert_array_equal(f(x, 20), expected)


@in_child
def test_6_threads_compile_and_call_at_once_and_share_one_pool(jit):
    pir.set_num_threads(2)
    f, before = jit(pir.grad(iterated)), threads()
    calls = [(x + k, iterations) for x, iterations in ((SHARED, 3), (SMALL, 500)) for k in range(6)]
    with ThreadPoolExecutor(3) as callers:
        found = list(callers.map(f, *zip(*calls)))
        assert len(threads() - before) <= 3 + 1
    for call, gradient in zip(calls, found):
        assert_array_equal(gradient, f(*call))


def succeeds_after_fork(check):
    if not (child := os.fork()):
        signal.alarm(PATIENCE // 2)
        try:
            os._exit(0 if check() else 1)
        finally:
            os._exit(2)
    return os.waitpid(child, 0)[1] == 0


@in_child
def test_6_a_fork_while_other_threads_call_and_compile():
    pir.set_num_threads(2)
    f, done = pir.jit(iterated), threading.Event()
    expected, scales = f(SHARED, 2), iter(range(2, 10**9))
    scaled = lambda scale: pir.jit(lambda x: pir.sin(x) * scale)(np.pi / 2) == scale

    def until_done(work):
        while not done.is_set():
            assert work()

    def all_works():
        return f(SHARED, 2) == expected and len(threads()) == 2 and scaled(-1) and gc.isenabled()

    with ThreadPoolExecutor(2) as others:
        works = lambda: f(SHARED, 2) == expected, lambda: scaled(next(scales))
        running = [others.submit(until_done, work) for work in works]
        try:
            assert all(succeeds_after_fork(all_works) for _ in range(8))
        finally:
            done.set()
    assert [each.exception() for each in running] == [None, None]


@in_child
def test_6_the_pool_follows_the_setting_and_sleeps_when_idle():
    f, before, results = pir.jit(pir.value_and_grad(iterated)), threads(), []
    for count in (1, 3, 2):
        pir.set_num_threads(count)
        results.append(pir.jit(f)(SHARED, 2))
        assert pir.num_threads() == count
        workers = threads() - before
        assert len(workers) == (0 if count == 1 else 2)
        pir.tree_map(assert_array_equal, results[0], results[-1])
    state = lambda worker: Path("/proc/self/task", worker, "stat").read_text().split(") ")[1][0]
    while any(state(worker) != "S" for worker in workers):
        time.sleep(0.01)
    with pytest.raises(pir.Error, match="from 1 to"):
        pir.set_num_threads(0)


def test_6_python_exits_while_a_daemon_thread_is_in_a_loop():
    code = """
import threading, numpy as np, pir
f = pir.jit(lambda x, n: pir.fori_loop(0, n, lambda i, y: (pir.sin(y),), (x,)))
f(x := np.ones(1 << 18), 1)
threading.Thread(target=f, args=(x, 2**62), daemon=True).start()
f(x, 9)
"""
    assert succeeds("-c", code) == ""


def bytes_in_use():
    """By malloc, by Python and by machine code. The resident size would hide a slow leak."""
    gc.collect()
    heap = ctypes.CFUNCTYPE(_HeapReport)(("mallinfo2", ctypes.CDLL(None)))().numbers
    code = re.findall(r"(\w+)-(\w+) r.x", Path("/proc/self/maps").read_text())
    code_bytes = sum(int(stop, 16) - int(start, 16) for start, stop in code)
    return heap[4] + heap[7] + 32 * sys.getallocatedblocks() + code_bytes


class _HeapReport(ctypes.Structure):
    _fields_ = (("numbers", ctypes.c_size_t * 10),)  # 4 is the mapped bytes, and 7 the others


def growth(work, count, warming):
    """The bytes that the process gains over `count` runs, once its caches are full.

    It is the minimum over three intervals: a leak shows in all, a hash table resize in only one.
    """
    sizes = []
    for runs in (range(-warming, 0), *(range(n * count, (n + 1) * count) for n in range(3))):
        for k in runs:
            work(k)
        sizes.append(bytes_in_use())
    return min(np.diff(sizes))


def sizes(short, long):
    return pytest.mark.parametrize("count", [short, pytest.param(long, marks=pytest.mark.thorough)])


@sizes(5_000, 100_000)
@in_child
def test_6_calls_leak_nothing(jit, count):
    f = jit(pir.value_and_grad(lambda x, k: iterated(x, 2) * x[k]))

    def call(k):
        f(SMALL[::-1] if k % 2 else SMALL, 0)
        if k % 10 == 0:
            with pytest.raises(IndexError):
                f(SMALL, 3)

    assert growth(call, count, warming=1000) < 1 << 14


@sizes(32, 1024)
@in_child
def test_6_compiled_functions_that_are_dropped_are_freed(count):
    # llvmlite keeps 1.5 kB of each; a function that stayed would take many times that.
    compile_and_drop = lambda k: pir.jit(lambda x: x * k + np.full(5000, k))(1.0)
    assert growth(compile_and_drop, count, warming=64) < 2000 * count


@in_child
def test_6_large_constants_of_dropped_functions_do_not_pile_up():
    assert pir.grad(pir.sin)(0.0) == 1
    tracemalloc.start()
    for k in range(12):
        pir.grad(lambda w, k=k: pir.sum(pir.sin(w * np.linspace(0, k + 1, 1 << 20))))(1.0)
    assert tracemalloc.get_traced_memory()[0] < 80 << 20  # without waiting for the collector
    gc.collect()
    assert tracemalloc.get_traced_memory()[0] < 33 << 20


@in_child
def test_6_a_dropped_function_leaves_its_code_for_the_next_but_not_its_tape():
    x = np.ones(10_000)
    assert pir.grad(pir.sin)(0.0) == 1
    tracemalloc.start()
    codes = []
    for _ in range(2):
        gradient = pir.grad(iterated)
        gradient(x, 200)
        codes.append(gradient._latest.executable)
    assert codes[0] is codes[1]
    gradient(x, 200)
    assert tracemalloc.get_traced_memory()[0] > 200 * x.nbytes
    del gradient
    gc.collect()
    assert tracemalloc.get_traced_memory()[0] < 20 * x.nbytes
