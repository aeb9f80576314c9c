"""The limit on the memory that the stacks (autodiff tapes) of one call may take."""

from __future__ import annotations

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from pir.core.diagnostics.errors import Error

_ALWAYS_GRANTED = 1 << 24  # on the host, not worth asking the system about
_chosen: int | None = None
#: Called when the limit changes, to drop memory that was granted under the old one.
listeners: list[Callable[[], None]] = []


class OutOfMemoryError(MemoryError):
    def __str__(self) -> str:
        return (
            f"{super().__str__()}\n  hint: give a long loop `checkpoints=n` to keep fewer of its "
            "states, or change the limit with pir.set_tape_limit"
        )


def set_tape_limit(nbytes: int | None) -> None:
    """Let the tapes of one call take at most `nbytes`. None means half of the available memory."""
    global _chosen
    if nbytes is not None and not (isinstance(nbytes, int) and nbytes >= 0):
        raise Error(f"the tape limit must be a number of bytes or None, not {nbytes!r}")
    _chosen = nbytes
    for listener in listeners:
        listener()


def limit_for(needed: int, held: int, available: Callable[[], int] | None = None) -> int:
    """The limit, for tapes that hold `held` bytes; raises if they may not grow to `needed`.

    `available` gives the spare bytes of the memory that they lie in, if that is not the host's.
    """
    if _chosen is not None:
        limit = _chosen
    elif available is None and needed <= _ALWAYS_GRANTED // 4:
        limit = _ALWAYS_GRANTED
    else:
        limit = ((available or _available_bytes)() + held) // 2
    if needed > limit:
        raise OutOfMemoryError(f"the tape has outgrown its limit of {limit:,} bytes")
    return limit


def _available_bytes() -> int:
    """What the system has to spare, within the limit of a container if there is one."""
    known = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    with suppress(OSError, IndexError):
        known.append(
            1024 * int(re.findall(r"MemAvailable:\s*(\d+)", Path("/proc/meminfo").read_text())[0])
        )
    for name in ("memory.max", "memory/memory.limit_in_bytes"):
        with suppress(OSError, ValueError):
            known.append(int(Path("/sys/fs/cgroup", name).read_text()))
    return min(known)
