"""Where in the user's code an op was made."""

from __future__ import annotations

import sys
from functools import lru_cache
from types import FrameType

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, StringAttr

# Frames of these packages stand between the user's line and the op.
_GO_BETWEENS = frozenset({"pir", "contextlib", "functools", "numpy"})


@lru_cache(maxsize=4096)
def file_location(filename: str, line: int, column: int = 0) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(filename), IntAttr(line), IntAttr(column))


def user_frame() -> FrameType:
    """The innermost running frame that is not pir's."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] in _GO_BETWEENS:
        frame = frame.f_back
    return frame


def user_location() -> FileLineColLoc:
    frame = user_frame()
    return file_location(frame.f_code.co_filename, frame.f_lineno)


def describe(location: LocationAttr) -> str:
    """`model.py:42`, with the column where it is known."""
    if not isinstance(location, FileLineColLoc):
        return "<unknown>"
    column = f":{location.column.data}" if location.column.data else ""
    return f"{location.filename.data}:{location.line.data}{column}"
