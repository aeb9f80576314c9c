"""Running Python in a process of its own, which may crash, hang or be signalled."""

import os
import signal
import subprocess
import sys
from contextlib import contextmanager, suppress
from pathlib import Path

TESTS = Path(__file__).parent
PATIENCE = 300  # seconds; only a hang takes this long


@contextmanager
def python(*arguments, launcher=(), **environment):
    """The running child. Nothing that it started is left afterwards."""
    paths = {"PYTHONPATH": os.pathsep.join(map(str, (TESTS.parent, TESTS)))}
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
