"""Counting and timing for `pir.profile`. Native code does it without a call to Python."""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from pir.core.definition import Emitter, Namespace, OpDef, Operand
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64

CALLS, TOTAL, PEAK, STARTED = range(4)


def now() -> int:
    """Nanoseconds, on the clock that native code reads."""
    return time.clock_gettime_ns(time.CLOCK_MONOTONIC)


class Meter(str):
    """An attribute with counts attached. Text keeps only the name, and then nothing is counted."""

    def __init__(self, name: str) -> None:
        self.cells = np.zeros(4, INT64)


class Metering(OpDef):
    """Declare `update(m, cells, clock, **attrs)`: new values by position, as a scalar formula."""

    update: Callable[..., dict[int, Operand]]

    has_effect = needs_host = True

    def infer(self, *, meter: str) -> None:
        return None

    def kernel(self, xp: Namespace, *, meter: str, **attrs: Any) -> None:
        if isinstance(meter, Meter):
            for position, value in self.update(np, meter.cells, now, **attrs).items():
                meter.cells[position] = value

    def native(self, g: Emitter, results: tuple[()], *, meter: str, **attrs: Any) -> None:
        if isinstance(meter, Meter):
            cells = g.shared(meter.cells)
            old = [cells.load([position]) for position in range(cells.size)]
            for position, value in self.update(g.m, old, g.clock, **attrs).items():
                cells.store([position], value)


class Start(Metering):
    """Start the clock of a meter."""

    def update(self, m: Namespace, cells: Operand, clock: Operand) -> dict[int, Operand]:
        return {STARTED: clock()}


class Stop(Metering):
    """Count a call, and add the nanoseconds since `debug.start`."""

    def update(self, m: Namespace, cells: Operand, clock: Operand) -> dict[int, Operand]:
        return {CALLS: cells[CALLS] + 1, TOTAL: cells[TOTAL] + (clock() - cells[STARTED])}


class Tally(Metering):
    """Count a call, add `amount`, and keep the highest total."""

    def infer(self, *, meter: str, amount: int = 0) -> None:
        if type(amount) is not int:
            raise Error(f"the amount must be an integer, not {amount!r}")

    def update(
        self, m: Namespace, cells: Operand, clock: Operand, *, amount: int
    ) -> dict[int, Operand]:
        total = cells[TOTAL] + amount
        return {CALLS: cells[CALLS] + 1, TOTAL: total, PEAK: m.maximum(cells[PEAK], total)}


start = Start("debug.start")
stop = Stop("debug.stop")
tally = Tally("debug.tally")
