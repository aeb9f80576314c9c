"""Reading and writing files, with the system's failures as `pir.Error`."""

from __future__ import annotations

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, BinaryIO

from pir.core.diagnostics.errors import Error

MAX_TEXT_BYTES = 1 << 30
_CHUNK = 1 << 24


def file_error(path: object, message: str, *details: str, hint: str | None = None) -> Error:
    """An error located at a file, and not at the line of Python that opened it."""
    error = Error(message, *details, hint=hint)
    error.where = str(path)
    return error


def require_short_text(nbytes: int, path: object) -> None:
    if nbytes > MAX_TEXT_BYTES:
        problem = f"it is past the limit of {MAX_TEXT_BYTES >> 30} GiB for text and for pipes"
        raise file_error(path, problem, hint="keep a large program in a .pir file")


def read_limited(file: IO[bytes], path: object) -> bytes:
    """All that is left of a stream, which may never end."""
    contents = io.BytesIO()
    while chunk := file.read(_CHUNK):
        require_short_text(contents.tell() + len(chunk), path)
        contents.write(chunk)
    return contents.getvalue()


def seekable(file: BinaryIO, path: object) -> BinaryIO:
    return file if file.seekable() else io.BytesIO(read_limited(file, path))


@contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    try:
        with path.open("rb") as file:
            yield seekable(file, path)
    except OSError as cause:
        raise file_error(path, f"cannot be read: {cause.strerror or cause}") from cause


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """An atomic write: the new file replaces `path` only once all of it is on the disk."""
    try:
        if path.exists() and not path.is_file():  # such as a pipe, which must stay one
            with path.open("wb") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        temporary = target.with_name(f".pir-{os.urandom(6).hex()}.tmp")
        try:
            with temporary.open("xb") as file:
                if target.exists():
                    temporary.chmod(target.stat().st_mode)
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary.replace(target)
        finally:
            temporary.unlink(missing_ok=True)
    except OSError as cause:
        raise file_error(path, f"cannot be written: {cause.strerror or cause}") from cause
