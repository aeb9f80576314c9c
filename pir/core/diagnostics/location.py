"""Where in the user's code an op was made. An op of a derivative also knows whose that is."""

from __future__ import annotations

import linecache
import sys
from functools import lru_cache
from traceback import walk_tb
from types import FrameType
from typing import Any

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, NameLoc, StringAttr

# Frames of these packages stand between the user's line and the op.
_GO_BETWEENS = frozenset({"pir", "contextlib", "functools", "numpy", "scipy", "xdsl"})
_running_files: set[str] = set()


@lru_cache(maxsize=4096)
def file_location(filename: str, line: int, column: int = 0) -> FileLineColLoc:
    return FileLineColLoc(StringAttr(filename), IntAttr(line), IntAttr(column))


@lru_cache(maxsize=4096)
def derivative_location(name: str, location: LocationAttr) -> NameLoc:
    """For the derivative of the op `name` at `location`. Higher ones keep the first op's name."""
    return location if isinstance(location, NameLoc) else NameLoc(StringAttr(name), location)


def differentiated_op(location: LocationAttr) -> str | None:
    """The name of the forward op, if this is the location of a part of its derivative."""
    return location.desc.data if isinstance(location, NameLoc) else None


def source_of(location: LocationAttr) -> FileLineColLoc | None:
    found = location.location if isinstance(location, NameLoc) else location
    return found if isinstance(found, FileLineColLoc) else None


def source_line(location: LocationAttr) -> str:
    """The user's line of Python, or nothing.

    Only sources that this process runs are read, since a loaded program may name any file.
    """
    source = source_of(location)
    if source is None or source.filename.data not in _running_files:
        return ""
    return linecache.getline(source.filename.data, source.line.data).strip()


def is_users(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__", "").partition(".")[0] not in _GO_BETWEENS


def user_frame() -> FrameType:
    """The innermost running frame that is not pir's."""
    frame = sys._getframe(1)
    while frame.f_back and not is_users(frame):
        frame = frame.f_back
    return frame


def user_location() -> FileLineColLoc:
    frame = user_frame()
    _running_files.add(frame.f_code.co_filename)
    return file_location(frame.f_code.co_filename, frame.f_lineno)


def raised_location(error: BaseException) -> FileLineColLoc:
    """The user's line that raised `error`."""
    lines = [x for x in walk_tb(error.__traceback__) if is_users(x[0])]
    return (
        file_location(lines[-1][0].f_code.co_filename, lines[-1][1]) if lines else user_location()
    )


def ipython() -> Any:
    """The shell, if this is a notebook or IPython's terminal."""
    module: Any = sys.modules.get("IPython")
    return module and module.get_ipython()


def describe(location: LocationAttr) -> str:
    """`model.py:42`, with the column where it is known. In a notebook, `In[3]:2`."""
    if (source := source_of(location)) is None:
        return "<unknown>"
    filename = source.filename.data
    if (shell := ipython()) and (cell := shell.compile.format_code_name(filename)):
        filename = cell[1]
    column = f":{source.column.data}" if source.column.data else ""
    return f"{filename}:{source.line.data}{column}"
