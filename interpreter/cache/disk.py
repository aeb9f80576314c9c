"""The disk cache: values that outlive the process, in a folder that is private to the user.

An entry is a file named by the hash of its key, and holds a checksum and a pickle. Whatever goes
wrong with one is a miss. As in ccache, each of 16 subfolders has its own share of the size limit,
so that a write has few files to look at.
"""

from __future__ import annotations

import hashlib
import os
import pickle
import platform
import sys
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import platformdirs

import pir.core

_MAX_SUBFOLDER_BYTES = 32 << 20  # docs/programs.md states the total
_MIN_ENTRY_BYTES = 1 << 16  # what a small entry counts as, which bounds the number of files
_CHECKSUM_BYTES = 32

T = TypeVar("T")


def cached(key: object, make: Callable[[], T], saved: Callable[[T], T | None] = lambda x: x) -> T:
    """What was saved under `key`, or else `make()`, of which `saved` gives the part to keep.

    The `repr` of `key` must hold all that the value depends on, besides pir and its libraries.
    """
    if (path := _path(key)) is None:
        return make()
    with suppress(OSError):
        found: T = _read(path)
        return found
    if (kept := saved(value := make())) is not None:
        with suppress(OSError):
            _write(path, kept)
    return value


def is_on() -> bool:
    return os.environ.get("PIR_CACHE_DIR") != ""


def _path(key: object) -> Path | None:
    try:
        if not is_on() or (versions := _versions()) is None:
            return None
        folder = Path(os.environ.get("PIR_CACHE_DIR") or platformdirs.user_cache_dir("pir"), "code")
        folder.mkdir(0o700, parents=True, exist_ok=True)
        _require_private(folder.stat())
    except (OSError, RuntimeError):  # the latter if the user has no home
        return None
    name = hashlib.sha256(repr((versions, key)).encode()).hexdigest()
    return folder / name[0] / name


def _require_private(status: os.stat_result) -> None:
    """Whoever can write an entry can run code in this process."""
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise PermissionError


@cache
def _versions() -> tuple[object, ...] | None:
    """None if the files do not tell which source of pir is running."""
    import scipy  # which most programs have not loaded

    root, digest = Path(pir.core.__file__).parents[1], hashlib.sha256()
    folders = os.walk(root, followlinks=True)
    sources = [f"{top}/{x}" for top, _, names in folders for x in names if x.endswith(".py")]
    for source in sorted(sources):
        with open(source, "rb", buffering=0) as file:
            digest.update(file.read())
            if os.fstat(file.fileno()).st_ctime > pir.core.IMPORTED_AT:
                return None
    libraries = np.__version__, scipy.__version__, llvmlite.__version__, llvm.llvm_version_info
    system = sys.version, sys.platform, platform.machine()
    return (digest.digest(), libraries, system) if sources else None


def _checksum(path: Path, data: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + data).digest()


def _read(path: Path) -> Any:
    with path.open("rb") as file:
        _require_private(os.fstat(file.fileno()))  # the folder may have been swapped since
        checksum, data = file.read(_CHECKSUM_BYTES), file.read(_MAX_SUBFOLDER_BYTES)
    if checksum != _checksum(path, data):
        raise OSError("damaged entry")
    with suppress(OSError):
        os.utime(path)  # for eviction
    return pickle.loads(data)


def _write(path: Path, value: object) -> None:
    """Readers see a whole entry or none. What a killed writer leaves is evicted like any entry."""
    data = pickle.dumps(value)
    if (room := _MAX_SUBFOLDER_BYTES - _CHECKSUM_BYTES - len(data)) < 0:
        return
    path.parent.mkdir(0o700, exist_ok=True)
    _evict(path.parent, room)
    with suppress(FileNotFoundError), tempfile.NamedTemporaryFile(dir=path.parent) as file:
        file.write(_checksum(path, data) + data)
        file.flush()
        os.replace(file.name, path)


def _evict(folder: Path, room: int) -> None:
    """Keep the most recently used entries that fit into `room` bytes."""
    for entry in sorted(os.scandir(folder), key=lambda entry: -entry.stat().st_mtime):
        room -= max(entry.stat().st_size, _MIN_ENTRY_BYTES)
        if room < 0:
            os.unlink(entry)
