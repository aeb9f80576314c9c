"""Instrumentation for `pir.profile`: inserts timers and counters into a kernel program.

Python callbacks time each interpreted op. Native code fuses ops, so it gets only a counter for each
block and stack, and a timer for each loop:

    pd_op.while ... { body }    ->    debug.start
                                      pd_op.while ... { debug.tally; body }
                                      debug.stop
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import cast

from xdsl.ir import Block

from pir.core.building.builder import Builder, derived_from
from pir.core.building.value import handles
from pir.core.definition.inputs_outputs import Boundary
from pir.core.ir.attributes import Labelled
from pir.core.ir.interfaces import LoopLike
from pir.core.ir.traits import Trait
from pir.core.ir.types import Array
from pir.core.operation import Op, ancestors
from pir.core.program import Program
from pir.dialects import cf, debug, pd_kernel
from pir.dialects.debug.meters import CALLS, PEAK, STARTED, TOTAL, Meter, now
from pir.interpreter.cuda.device import device_of
from pir.lowering.kernels.selection import select_kernel

_MAX_SPANS = 100_000  # limits only the Chrome trace, not the counts


def native_region_of(op: Op) -> Op | None:
    return next((x for x in ancestors(op) if x.definition is pd_kernel.jit_kernel), None)


@dataclass
class Timer:
    """For an op that Python runs. `synchronise` waits for the device to finish."""

    op: Op
    spans: list[tuple[Op, int, int]]
    synchronise: Callable[[], object]
    calls: int = 0
    nanoseconds: int = 0
    started: int = 0

    def start(self) -> None:
        self.started = now()

    def stop(self) -> None:
        self.synchronise()
        elapsed = now() - self.started
        self.calls += 1
        self.nanoseconds += elapsed
        if len(self.spans) < _MAX_SPANS or self.calls == 1:
            self.spans.append((self.op, self.started, elapsed))


class Instruments:
    """Instruments `kernels` in place, and holds the measurements."""

    def __init__(self, kernels: Program) -> None:
        self.ops = [op for op in kernels.walk() if _does_work(op)]
        device = device_of(kernels.block)
        self._synchronise = device.current.synchronize if device else lambda: None
        self._spans: list[tuple[Op, int, int]] = []
        self._timers: dict[Op, Timer] = {}
        #: The time of each loop in native code, the entries to each block, the bytes on each stack.
        self._loops: dict[Op, Meter] = {}
        self._entries: dict[Block, Meter] = {}
        self._tapes = {op: Meter("tape") for op in self.ops if op.definition is cf.stack_create}
        for op in self.ops:
            with derived_from(op):
                self._instrument(op)
        for op in pd_kernel.interpreted_ops(kernels.block):
            if op.name.startswith("debug."):
                select_kernel(op, "cpu")

    def reset(self) -> None:
        self._spans.clear()
        for timer in self._timers.values():
            timer.calls = timer.nanoseconds = 0
        for meter in (*self._loops.values(), *self._entries.values(), *self._tapes.values()):
            meter.cells[:] = 0

    def calls(self, op: Op) -> int:
        if op in self._timers:
            return self._timers[op].calls
        if op.parent not in self._entries:  # on a device, where no meter can go
            return self.calls(cast(Op, native_region_of(op)))
        return int(self._entries[op.parent].cells[CALLS])

    def iterations(self, op: Op) -> int | None:
        return int(self._entries[op.blocks[0]].cells[CALLS]) if op.implements(LoopLike) else None

    def nanoseconds(self, op: Op) -> int | None:
        if op in self._timers:
            return self._timers[op].nanoseconds
        return int(self._loops[op].cells[TOTAL]) if op in self._loops else None

    def peaks(self) -> Iterator[tuple[Op, int]]:
        """Each stack, with the most bytes that it held."""
        return ((op, int(meter.cells[PEAK])) for op, meter in self._tapes.items())

    def spans(self) -> Iterator[tuple[Op, int, int]]:
        """The start and length of each call. Of native loops, only those that ran once."""
        yield from self._spans
        for op, meter in self._loops.items():
            if meter.cells[CALLS] == 1:
                yield op, int(meter.cells[STARTED]), int(meter.cells[TOTAL])

    def _instrument(self, op: Op) -> None:
        for block in () if pd_kernel.is_device_kernel(op) else op.blocks:
            self._entries[block] = Meter("entries")
            with Builder(block):
                debug.tally(meter=self._entries[block])
        if op.definition in (cf.tuple_push, cf.tuple_pop):
            self._count_bytes(op)
        if native_region_of(op) is None:
            self._timers[op] = timer = Timer(op, self._spans, self._synchronise)
            with Builder.before(op):
                debug.watch(listener=Labelled("start", timer.start))
            with Builder.after(op):
                debug.watch(listener=Labelled("stop", timer.stop))
        elif op.implements(LoopLike):
            self._loops[op] = Meter("loop")
            with Builder.before(op):
                debug.start(meter=self._loops[op])
            with Builder.after(op):
                debug.stop(meter=self._loops[op])

    def _count_bytes(self, op: Op) -> None:
        meter, is_push = self._tapes[cf.stack_of(op)], op.definition is cf.tuple_push
        values, sign = (handles(op.operands[1:]), 1) if is_push else (handles(op.results), -1)

        def count(*arrays: Array) -> None:
            debug.tally.kernel(None, meter=meter, amount=sign * sum(x.nbytes for x in arrays))

        with Builder.after(op):
            if all(x.type.is_static for x in values):
                debug.tally(meter=meter, amount=sign * sum(x.type.nbytes for x in values))
            else:
                debug.watch(*values, listener=Labelled("tape", count))


def _does_work(op: Op) -> bool:
    return not (op.has(Trait.TERMINATOR) or isinstance(op.definition, Boundary))
