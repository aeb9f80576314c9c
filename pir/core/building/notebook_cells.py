"""Notebook cells that fail halfway or run again, and the programs that they build on.

A cell that runs again first takes the program back to where that cell found it. So a program is
always what its cells would build from top to bottom, and never holds a push or a fetch twice.
"""

from __future__ import annotations

import linecache
from collections.abc import Hashable
from types import FrameType
from typing import NamedTuple

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block

from pir.core.building.snapshot import Snapshot
from pir.core.diagnostics.location import ipython


class _Visit(NamedTuple):
    """A line at which one run of a cell opened a program, and what it found there."""

    cell: Hashable
    run: object
    line: tuple[str, int]
    found: Snapshot


def open_for_cell(block: Block, caller: FrameType) -> Snapshot | None:
    """Note that `caller` is about to build in `block`. In a cell, this gives a way to undo that."""
    top = _top_of_cell(caller)
    if top is None or not isinstance(module := block.get_toplevel_object(), ModuleOp):
        return None
    cell, run = _identity(top)
    for visit in _visits(module):
        if visit.cell == cell and visit.run != run:
            visit.found.restore()  # which also forgets that visit, and the later ones
            break
    line = caller.f_code.co_filename, caller.f_lineno
    if any((visit.run, visit.line) == (run, line) for visit in _visits(module)):
        return None  # a Python loop, which must not copy the program on each iteration
    found = Snapshot(module)
    vars(module)["visits"] = (*_visits(module), _Visit(cell, run, line, found))
    return found


def _visits(module: ModuleOp) -> tuple[_Visit, ...]:
    visits: tuple[_Visit, ...] = vars(module).get("visits", ())
    return visits


def _top_of_cell(frame: FrameType) -> FrameType | None:
    """The cell that is running, if `frame` is that or a function of the same notebook below it."""
    names = frame.f_globals
    if frame.f_code.co_filename == names.get("__file__"):
        return None
    while frame.f_code.co_name != "<module>":
        if frame.f_back is None or frame.f_back.f_globals is not names:
            return None
        frame = frame.f_back
    return frame


def _identity(top: FrameType) -> tuple[Hashable, object]:
    """Which cell this is, and which run of it. Only a front end can recognise an edited cell."""
    request = getattr(ipython(), "parent_header", None) or {}
    if cell := request.get("metadata", {}).get("cellId"):
        return cell, request["header"]["msg_id"]
    return (top.f_code, *linecache.getlines(top.f_code.co_filename)), top
