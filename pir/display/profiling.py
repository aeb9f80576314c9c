"""`pir.profile`: where the time of a run goes, line by line."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from pir.core.diagnostics.location import differentiated_op
from pir.core.diagnostics.tracebacks import public
from pir.core.operation import Op
from pir.core.rewrite.passes import compiling
from pir.core.support.rich_display import MAX_LINES, Displayed, html_of, text_of
from pir.dialects import cf, pd_kernel
from pir.dialects.debug.printing import muted
from pir.display.inspected_program import Subject
from pir.display.instrumentation import Instruments, native_region_of
from pir.display.listing import clipped, code_at, place_of
from pir.display.markup import Html, page
from pir.display.reports import max_rows
from pir.display.tables import Table, format_seconds
from pir.formats.disk import replacing
from pir.interpreter import Scope
from pir.lowering.memory.report import format_bytes
from pir.lowering.passes.region_outlining import why_not_native
from pir.lowering.places import CPUPlace, Place


class OpRow(NamedTuple):
    """`seconds` includes what is in the op's regions. Inside native code only loops have a time."""

    name: str
    where: str
    code: str
    is_backward: bool
    #: The number of the native region that it is, or is in.
    region: int | None
    calls: int
    #: For a loop, its iterations in all calls.
    trips: int | None
    seconds: float | None
    why_not_native: str | None


class TapeRow(NamedTuple):
    where: str
    code: str
    pushes: int
    peak_bytes: int


class Span(NamedTuple):
    row: OpRow
    start: int
    nanoseconds: int


@dataclass(repr=False)
class Profile(Displayed):
    """`ops` and `tapes` are in the order of the kernel program. `results` is what the run gave."""

    seconds: float
    ops: list[OpRow]
    tapes: list[TapeRow]
    results: Any
    _spans: list[Span]

    def tables(self, limit: int | None) -> Iterator[Table]:
        row_limit = max_rows(limit and limit // 2)
        timed = (row for row in self.ops if row.seconds is not None and row.calls)
        rows = list(map(self._cells, sorted(timed, key=lambda row: -(row.seconds or 0))))
        headers = "op", ">calls", ">trips", ">time", ">share", "line", ""
        yield Table(f"One run took {format_seconds(self.seconds)}", headers, rows, row_limit)
        if tapes := [(x.pushes, format_bytes(x.peak_bytes), *_source(x)) for x in self.tapes]:
            yield Table("Tapes", (">pushes", ">peak", "line", ""), tapes, row_limit)
        if interpreted := {
            (x.name, x.why_not_native, x.where): 0 for x in self.ops if x.why_not_native
        }:
            yield Table(
                "Not in native code", ("op", "reason", "line"), list(interpreted), row_limit
            )

    def _cells(self, row: OpRow) -> tuple[object, ...]:
        seconds = row.seconds or 0
        time = format_seconds(seconds), f"{seconds / (self.seconds or 1):.0%}"
        return _label(row), row.calls, row.trips, *time, *_source(row)

    def __repr__(self) -> str:
        return _text(self, MAX_LINES)

    @public
    def save_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a Chrome trace, which Perfetto and chrome://tracing open."""
        origin = min((span.start for span in self._spans), default=0)
        events = [
            {"name": _label(row), "ph": "X", "pid": 0, "tid": 0, "args": row._asdict()}
            | {"ts": (start - origin) / 1e3, "dur": nanoseconds / 1e3}
            for row, start, nanoseconds in sorted(self._spans, key=lambda span: span.start)
        ]
        with replacing(Path(path)) as file:
            file.write(json.dumps({"traceEvents": events}).encode())


def _source(row: OpRow | TapeRow) -> tuple[str, str]:
    return row.where, clipped(row.code, 50)


def _label(row: OpRow) -> str:
    if row.name == pd_kernel.jit_kernel.name:
        return f"native region {row.region}"
    notes = ["backward"] * row.is_backward + [f"in region {row.region}"] * (row.region is not None)
    return f"{row.name} ({', '.join(notes)})" if notes else row.name


@text_of.register
def _text(profile: Profile, limit: int | None) -> str:
    return "\n\n".join(table.text() for table in profile.tables(limit))


@html_of.register
def _html(profile: Profile, limit: int | None) -> Html:
    return page(*(table.html() for table in profile.tables(limit)))


def _why_not_native(op: Op) -> str | None:
    definition = op.definition.semantics(op)
    if definition is pd_kernel.jit_kernel or native_region_of(op):
        return None
    if reason := why_not_native(op):
        return reason
    if op.regions:
        return "it holds an op that is not"
    if cf.is_stack_op(definition):
        return "its stack is used outside one native region"
    if definition.prefers_kernel(op):
        return "its array kernel is faster at this size"
    return "it is too little work for a region of its own"


def _rows(instruments: Instruments, reasons: dict[Op, str | None]) -> dict[Op, OpRow]:
    kernels = (op for op in instruments.ops if op.definition is pd_kernel.jit_kernel)
    numbers: dict[Op | None, int] = {op: number for number, op in enumerate(kernels)}
    rows = {}
    for op in instruments.ops:
        calls, nanoseconds = instruments.calls(op), instruments.nanoseconds(op)
        rows[op] = OpRow(
            op.definition.semantics(op).name,
            place_of(op.location),
            code_at(op.location),
            differentiated_op(op.location) is not None,
            numbers.get(native_region_of(op) or op),
            calls,
            instruments.iterations(op),
            None if nanoseconds is None else nanoseconds / 1e9,
            reasons.get(op),
        )
    return rows


def profile(
    subject: Any,
    /,
    *args: Any,
    native: bool | None = None,
    place: Place | None = None,
    scope: Scope | None = None,
    **kwargs: Any,
) -> Profile:
    """Time one run of `function(*args)`, or of `(program, feed)`, in an instrumented copy.

    A warm-up run, which prints nothing, comes first. Native code fuses its ops, so there only
    regions and loops have times; `native=False` times every op. No parameter changes.
    """
    found = Subject.of(subject, args, kwargs, native, place, scope)
    kernels = found.lowered(found.program.clone())
    was_native = pd_kernel.jit_kernel in (op.definition for op in kernels.walk())
    explains = was_native or (found.native and found.place == CPUPlace() and not found.is_lowered)
    reasons = {op: _why_not_native(op) for op in kernels.walk() if explains}
    with compiling():
        instruments = Instruments(kernels)
    run = found.runner(kernels)
    with muted():
        run()
    instruments.reset()
    results = run()
    rows = _rows(instruments, reasons)
    seconds = sum(row.seconds or 0 for op, row in rows.items() if op.parent is kernels.block)
    tapes = [
        TapeRow(rows[op].where, rows[op].code, sum(map(instruments.calls, cf.pushes(op))), peak)
        for op, peak in instruments.peaks()
    ]
    spans = [Span(rows[op], *times) for op, *times in instruments.spans()]
    return Profile(seconds, list(rows.values()), tapes, results, spans)
