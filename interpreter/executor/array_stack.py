"""A `cf` stack for array kernels: a list of tuples, whose bytes count against the tape limit."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pir.interpreter.cuda.device import Device
from pir.interpreter.tape_limit import limit_for

_OBJECT_BYTES = 128  # roughly what Python adds for each array and tuple


@dataclass(slots=True)
class TapeMeter:
    """Counts the bytes on all the stacks of one run."""

    device: Device | None
    used: int = 0
    granted: int = 0


class ArrayStack:
    __slots__ = ("_meter", "entries")

    def __init__(self, meter: TapeMeter) -> None:
        self._meter = meter
        self.entries: list[tuple[tuple[Any, ...], int]] = []

    def push(self, *arrays: Any) -> None:
        nbytes, meter, device = _OBJECT_BYTES, self._meter, self._meter.device
        for array in arrays:
            # A view keeps all of its base alive, while a broadcast one takes next to nothing.
            base = array.base
            if base is not None and getattr(base, "nbytes", 0) > 2 * array.nbytes:
                return self.push(*(x.copy() if x is array else x for x in arrays))
            size = min(array.nbytes, getattr(base, "nbytes", array.nbytes))
            nbytes += _OBJECT_BYTES + (device.allocated_bytes(array, size) if device else size)
        meter.used += nbytes
        if meter.used > meter.granted:
            available = device.available_bytes if device else None
            meter.granted = limit_for(meter.used, meter.used, available)
        self.entries.append((arrays, nbytes))

    def pop(self) -> tuple[Any, ...]:
        arrays, nbytes = self.entries.pop()
        self._meter.used -= nbytes
        return arrays

    def __del__(self) -> None:
        self._meter.used -= sum(nbytes for _, nbytes in self.entries)
