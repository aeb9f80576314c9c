"""How a notebook shows the objects of the layers below: programs, scopes and reports."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from typing import cast

from pir.core.ir.types import TensorType
from pir.core.operation import Op, defining_op
from pir.core.program import Program
from pir.core.rewrite.pass_manager import PassReport
from pir.core.support.rich_display import html_of, text_of
from pir.core.text.printer import printed_names
from pir.display.listing import clipped, code_at, lines_of, place_of, shortened
from pir.display.markup import Html, element, listing, page
from pir.display.tables import Table, format_seconds
from pir.interpreter import Scope
from pir.lowering.memory.report import MemoryReport, format_bytes

_LINES_PER_ROW = 10  # a table's row counts as this many lines towards a limit
_MAX_COLUMNS = 200  # of the list of values that share a buffer


def max_rows(limit: int | None) -> int | None:
    return None if limit is None else max(limit // _LINES_PER_ROW, 1)


@html_of.register
def _program_html(program: Program, limit: int | None) -> Html:
    return page(listing(shortened(lines_of(program), limit)))


@text_of.register
def _program_text(program: Program, limit: int | None) -> str:
    return "\n".join(line.text for line in shortened(lines_of(program), limit))


@html_of.register
def _scope(scope: Scope, limit: int | None) -> Html:
    rows = [
        (name, TensorType(x.shape, x.dtype), format_bytes(x.nbytes)) for name, x in scope.items()
    ]
    title = f"Scope of {format_bytes(sum(x.nbytes for x in scope.values()))}"
    return page(Table(title, ("parameter", "type", ">size"), rows, max_rows(limit)).html())


@html_of.register
def _passes(report: PassReport, limit: int | None) -> Html:
    rows = [(*run[:-1], format_seconds(run.seconds)) for run in report]
    return page(Table("", ("pass", ">changes", ">ops before", ">ops after", ">time"), rows).html())


@html_of.register
def _memory(report: MemoryReport, limit: int | None) -> Html:
    totals = "; ".join(f"{title} {total}" for title, total in report.totals())
    rows = list(_buffer_rows(report, max_rows(limit)))
    rest = len(report.pool) - len(rows)
    key = (
        "A row is a buffer, and the program runs from left to right. Blue allocates, green reuses."
    )
    return page(
        element("div", "title", f"Memory: {totals}"),
        *rows,
        element("div", "note", key, f" {rest:,} smaller buffers are left out." * bool(rest)),
    )


@text_of.register
def _memory_text(report: MemoryReport, limit: int | None) -> str:
    if limit is None:
        return str(report)
    largest = report.pool[-limit:]
    lines = [clipped(line, _MAX_COLUMNS) for line in str(replace(report, pool=largest)).split("\n")]
    rest = len(report.pool) - len(largest)
    return "\n".join(lines + [f"{rest:,} smaller buffers are left out"] * bool(rest))


def _buffer_rows(report: MemoryReport, limit: int | None) -> Iterator[Html]:
    """The largest buffers, in the order of allocation. Bars are merged if there are too many."""
    names = printed_names(report.program.block)
    all_ranges = [each for of_buffer in report.live_ranges for each in of_buffer]
    first = min((x.start for x in all_ranges), default=0)
    # The live range of a fetched value has no end.
    ends = (x.stop if x.stop < sys.maxsize else x.start + 3 for x in all_ranges)
    length = max(ends, default=1) + 1 - first
    largest = list(zip(report.pool, report.live_ranges))[::-1][:limit]
    for buffer, live_ranges in sorted(largest, key=lambda pair: pair[1][0].start):
        bars, step = [], -(-len(live_ranges) // (limit or len(live_ranges)))
        for merged in (live_ranges[k : k + step] for k in range(0, len(live_ranges), step)):
            x, instants = merged[0], (merged[0].start, merged[-1].stop)
            start, stop = (min(instant - first, length) / length for instant in instants)
            values = (names[value] for each in merged for value in each.values)
            label = clipped(" ".join(values), _MAX_COLUMNS)
            op = cast(Op, defining_op(x.values[0]))
            size = format_bytes(x.size.nbytes, x.size.growth)
            where = f"{place_of(op.location)} {code_at(op.location)}"
            bars.append(
                element(
                    "div",
                    "bar" if x is live_ranges[0] else "bar reusing",
                    label,
                    style=f"left:{start:.2%};width:{stop - start:.2%}",
                    title=f"{label}: {size} from {op.definition.semantics(op).name}\n{where}",
                )
            )
        size = format_bytes(buffer.nbytes, buffer.growth)
        yield element("div", "buffer", element("div", "size", size), element("div", "track", *bars))
