"""Stacks for array kernels."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from pir.interpreter.tape_limit import limit_for

_OBJECT_BYTES = 128  # roughly what Python adds for each array and tuple


class TapeMeter:
    """Counts the bytes on all the stacks of one run."""

    __slots__ = ("available", "granted", "used")

    def __init__(self, available: Callable[[], int] | None) -> None:
        self.available = available
        self.used = self.granted = 0


class ArrayStack:
    __slots__ = ("_meter", "entries")

    def __init__(self, meter: TapeMeter) -> None:
        self._meter = meter
        self.entries: list[tuple[tuple[Any, ...], int]] = []

    def push(self, *arrays: Any) -> None:
        nbytes, meter = _OBJECT_BYTES, self._meter
        for array in arrays:
            # A view keeps all of its base alive, while a broadcast one takes next to nothing.
            base = array.base
            if base is not None and getattr(base, "nbytes", 0) > 2 * array.nbytes:
                return self.push(*(x.copy() if x is array else x for x in arrays))
            nbytes += _OBJECT_BYTES + min(array.nbytes, getattr(base, "nbytes", array.nbytes))
        meter.used += nbytes
        if meter.used > meter.granted:
            meter.granted = limit_for(meter.used, meter.used, meter.available)
        self.entries.append((arrays, nbytes))

    def pop(self) -> tuple[Any, ...]:
        arrays, nbytes = self.entries.pop()
        self._meter.used -= nbytes
        return arrays

    def __del__(self) -> None:
        self._meter.used -= sum(nbytes for _, nbytes in self.entries)
