"""Telling whether CuPy arrays have changed, without bringing them to the host."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from pir.interpreter.cuda.device import bytes_of
from pir.interpreter.cuda.loading import import_cupy


class ArraySnapshots:
    """A copy of each array on its device. Comparing them takes one synchronisation a device."""

    def __init__(self) -> None:
        self._by_device: defaultdict[int, list[tuple[Any, Any]]] = defaultdict(list)

    def add(self, array: Any) -> None:
        with array.device:
            self._by_device[array.device.id].append((array, bytes_of(import_cupy(), array).copy()))

    def are_unchanged(self) -> bool:
        cupy = import_cupy()
        for number, pairs in self._by_device.items():
            with cupy.cuda.Device(number):
                if not cupy.stack([(bytes_of(cupy, x) == then).all() for x, then in pairs]).all():
                    return False
        return True
