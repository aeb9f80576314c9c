"""How many threads native code uses, and starting their pool."""

from __future__ import annotations

import ctypes
import os
from functools import cache
from typing import Any

from pir.core.diagnostics.errors import Error
from pir.interpreter.native.target import host
from pir.interpreter.native.thread_pool import MAX_THREADS, SOURCE

_chosen: int | None = None
_pools: list[Any] = []


def num_threads() -> int:
    """The most threads that one call uses, its caller included."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return _chosen or min(cores or 1, MAX_THREADS)


def set_num_threads(count: int | None) -> None:
    """None means one for each core that the process may use. No result depends on the count."""
    global _chosen
    if count is not None and not (isinstance(count, int) and 1 <= count <= MAX_THREADS):
        raise Error(f"the number of threads must be from 1 to {MAX_THREADS} or None, not {count!r}")
    _chosen = count
    for library in _pools:
        ctypes.c_int64.from_address(library["wanted"]).value = num_threads()
        ctypes.PYFUNCTYPE(None)(library["wake_workers"])()


@cache
def parallel_for_address(poll_address: int) -> int:
    """The address of `pir_parallel_for`. Its first call starts the threads, also after a fork."""
    exports = ["pir_parallel_for", "reset", "wake_workers", "wanted"]
    library = host().load(SOURCE, exports, {"pir_poll": poll_address}, quick=True)
    _pools.append(library)
    # The threads may still run this code while the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object((host(), library)))
    reset = ctypes.PYFUNCTYPE(None)(library["reset"])
    reset()
    os.register_at_fork(after_in_child=reset)
    set_num_threads(_chosen)
    address: int = library["pir_parallel_for"]
    return address
