"""A program as lines with source locations, and the shortening of long listings."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any, NamedTuple

from xdsl.dialects.builtin import LocationAttr, UnknownLoc

from pir.core.diagnostics.location import describe, differentiated_op, source_line, source_of
from pir.core.operation import Op
from pir.core.program import Program
from pir.core.text.printer import Printer

_MAX_COLUMNS = 1000


class Line(NamedTuple):
    text: str
    location: LocationAttr = UnknownLoc()
    is_backward: bool = False

    @property
    def opens(self) -> bool:
        return self.text.endswith("{")

    @property
    def closes(self) -> bool:
        return self.text.lstrip().startswith("}")

    @property
    def is_op(self) -> bool:
        return not self.closes and not self.text.lstrip().startswith(("^", "//", "builtin.module"))


def is_backward(op: Op) -> bool:
    return differentiated_op(op.location) is not None or op.name.endswith("_grad")


class _Lister(Printer):
    def op(self, op: Op, indent: str) -> Iterator[Any]:
        for line in super().op(op, indent):
            yield line if isinstance(line, Line) else Line(line, op.location, is_backward(op))


def lines_of(program: Program) -> list[Line]:
    inside: Iterator[Any] = _Lister().block(program.block, "")
    return [Line("builtin.module {"), *inside, Line("}")]


def shortened(lines: Sequence[Line], limit: int | None) -> list[Line]:
    """About `limit` lines from the start and the end, with the regions around those kept whole."""
    if limit is None:
        return list(lines)
    start, stop = limit * 3 // 4, len(lines) - max(limit // 4, 1)
    if len(lines) > limit and start < stop:
        opened: list[list[Line]] = []
        closed: list[Line] = []
        for line in lines[start:stop]:
            if line.closes and not opened:
                closed.append(line)
            elif line.closes and line.opens:  # `} else {`
                opened[-1].append(line)
            elif line.closes:
                opened.pop()
            elif line.opens:
                opened.append([line])
        indent = " " * (len(lines[start].text) - len(lines[start].text.lstrip()))
        count = sum(line.is_op for line in lines[start:stop]) - len(opened)
        gap = Line(f"{indent}// {count:,} more ops; pir.show(..., limit=None) shows all")
        around = (line for heads in opened for line in heads)
        lines = [*lines[:start], gap, *closed, *around, *lines[stop:]]
    return [line._replace(text=clipped(line.text, _MAX_COLUMNS)) for line in lines]


def clipped(text: str, columns: int) -> str:
    return text if len(text) <= columns else text[: columns - 3] + "..." + " {" * text.endswith("{")


def printable(text: str) -> str:
    """`text` on one line, with control characters escaped for terminals and XML parsers."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def place_of(location: LocationAttr) -> str:
    """`model.py:42`, without the folder."""
    return printable(PurePath(describe(location)).name) if source_of(location) else ""


def code_at(location: LocationAttr) -> str:
    return printable(source_line(location))


def with_sources(lines: Sequence[Line]) -> Iterator[tuple[Line, bool]]:
    """Each line, and whether it is the first of a run of ops from the same source line."""
    latest = ""
    for line in lines:
        place = place_of(line.location) if line.is_op else latest
        yield line, place not in (latest, "")
        latest = place
