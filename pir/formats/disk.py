"""Reading and writing files, with the system's failures as `pir.Error`."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from pir.core.errors import Error


def file_error(path: object, message: str, *details: str, hint: str | None = None) -> Error:
    """An error that blames a file, and not the line that opened it."""
    error = Error(message, *details, hint=hint)
    error.where = str(path)
    return error


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield file
    except OSError as cause:
        raise file_error(path, f"cannot be read: {cause.strerror or cause}") from cause


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` only once all of it is on the disk."""
    try:
        if path.exists() and not path.is_file():  # such as a pipe, which must stay one
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        draft = target.with_name(f".pir-{os.urandom(6).hex()}.tmp")
        try:
            with draft.open("xb") as file:
                if target.exists():
                    draft.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as cause:
        raise file_error(path, f"cannot be written: {cause.strerror or cause}") from cause
