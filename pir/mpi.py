"""The processes of an MPI job, kept in step: a rank that fails or diverges aborts the job."""

from __future__ import annotations

import atexit
import faulthandler
import hashlib
import os
import stat
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from pir.core.diagnostics.errors import Error

_STDOUT, _STDERR = 1, 2
_JOIN_SECONDS = 120
_OUTPUT_SECONDS = 10


class World:
    def __init__(self) -> None:
        self._mpi, self._communicator = _wait_for_every_rank_to_import_pir_distributed()
        self.rank: int = self._communicator.rank
        self.size: int = self._communicator.size
        self._lock, self._pid = threading.Lock(), os.getpid()
        if self.size > 1:
            self._excepthook, sys.excepthook = sys.excepthook, self._fail
            atexit.register(leave := cache(self._leave))  # once, whichever comes first
            # A user's `MPI.Finalize()` waits for the other ranks, but first deletes this attribute.
            key = self._mpi.Comm.Create_keyval(delete_fn=lambda *_: leave())
            self._mpi.COMM_SELF.Set_attr(key, None)

    @contextmanager
    def together(self, what: str) -> Iterator[Any]:
        """The communicator, once every rank has reached the collective `what`.

        Without this check, MPI would hang or mix the data of different calls.
        """
        if self.size > 1 and os.getpid() != self._pid:
            raise Error("a forked process is no rank of the job, so it cannot take part")
        digest = hashlib.blake2b(what.encode(), digest_size=8).digest()
        digests = np.empty(self.size, np.int64)
        with self._lock:
            self._communicator.Allgather(np.frombuffer(digest, np.int64), digests)
            if digests.tobytes() != digest * self.size:
                raise Error(
                    "the ranks are out of step",
                    *_by_rank(self._communicator.allgather(what)),
                    hint="every rank must reach the same collectives in the same order: "
                    "make a condition agree with all_reduce, and sort the keys of a dict",
                )
            yield self._communicator

    @property
    def _is_rank(self) -> bool:
        return os.getpid() == self._pid and not self._mpi.Is_finalized()

    def _fail(self, *exception: Any) -> None:
        self._excepthook(*exception)
        if self._is_rank:
            try:
                _drain_output()
            finally:
                self._mpi.COMM_WORLD.Abort(1)

    def _leave(self) -> None:
        try:
            if self._is_rank:
                with self.together("the end of its program"):
                    pass
        except Error as error:
            self._fail(type(error), error, None)


def _wait_for_every_rank_to_import_pir_distributed() -> tuple[Any, Any]:
    """The module `MPI`, and a communicator separate from the user's.

    MPI waits for ever for a rank that has failed before it came here, and holds the GIL meanwhile.
    Only faulthandler's watchdog can end that. It prints a traceback, hence this function's name.
    """
    seconds = os.environ.get("PIR_JOIN_SECONDS", str(_JOIN_SECONDS))
    if not seconds.isdecimal() or not int(seconds):
        raise Error(f"PIR_JOIN_SECONDS must be an integer from 1 up, not {seconds!r}")
    faulthandler.dump_traceback_later(int(seconds), file=_STDERR, exit=True)
    try:
        from mpi4py import MPI

        return MPI, MPI.COMM_WORLD.Dup()
    except (ImportError, RuntimeError) as error:  # the second if there is no MPI library
        raise Error(
            f"MPI could not be loaded: {str(error).splitlines()[0]}",
            hint='install the extra "mpi", and an MPI library such as `pip install mpich`',
        ) from None
    finally:
        faulthandler.cancel_dump_traceback_later()


def _drain_output() -> None:
    """On an abort, mpiexec drops what it has not yet read from a rank's pipes."""
    import fcntl
    import termios

    sys.stdout.flush()
    sys.stderr.flush()
    deadline = time.monotonic() + _OUTPUT_SECONDS
    for pipe in (fd for fd in (_STDOUT, _STDERR) if stat.S_ISFIFO(os.fstat(fd).st_mode)):
        while any(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4))) and time.monotonic() < deadline:
            time.sleep(0.001)


def _by_rank(places: list[str]) -> list[str]:
    """A line for the first rank at each distinct collective."""
    return [f"rank {places.index(place)} is at {place}" for place in dict.fromkeys(places)]


@cache
def world() -> World:
    """Starts MPI. Outside `mpiexec`, the job is this process alone."""
    return World()
