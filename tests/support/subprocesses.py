"""Running Python in a process of its own, which may crash, hang or be signalled."""

import faulthandler
import functools
import importlib
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager, suppress

from tests.support.paths import ROOT

PATIENCE = 300  # seconds; only a hang takes this long


@contextmanager
def python(*arguments, launcher=(), **environment):
    """The running child. Nothing that it started is left afterwards."""
    paths = {"PYTHONPATH": str(ROOT)}
    child = subprocess.Popen(
        [*launcher, sys.executable, "-W", "error", "-X", "faulthandler", *map(str, arguments)],
        env={**os.environ, "OPENBLAS_NUM_THREADS": "1", **paths, **environment},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        process_group=0,
    )
    with child:
        try:
            yield child
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGTERM)


def finished(*arguments, **options):
    """The exit status, and all that was printed."""
    with python(*arguments, **options) as child:
        output, _ = child.communicate(timeout=PATIENCE)
    return child.returncode, output


def succeeds(*arguments, **options):
    status, output = finished(*arguments, **options)
    assert status == 0, output
    return output


_SERVER = multiprocessing.get_context("forkserver")
_SERVER.set_forkserver_preload(["pytest", "pir.interpreter.native.kernel"])


def in_child(test):
    """Run a test in a new process, which has imported pir and compiled nothing."""

    @functools.wraps(test)
    def run(**fixtures):
        with ProcessPoolExecutor(1, _SERVER) as child:
            child.submit(_call, test.__module__, test.__name__, fixtures).result()

    return run


def _call(module, name, fixtures):
    faulthandler.enable()
    signal.alarm(PATIENCE)
    getattr(importlib.import_module(module), name).__wrapped__(**fixtures)
