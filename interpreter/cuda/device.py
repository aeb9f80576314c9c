"""One CUDA device: its arrays, and the copies to and from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from xdsl.ir import Block

from pir.core.definition import Namespace
from pir.core.errors import Error
from pir.core.types import UINT8, Array, TensorType
from pir.dialects import pd_kernel
from pir.interpreter.cuda.checks import pending
from pir.interpreter.cuda.loading import import_cupy, require_device
from pir.lowering.places import CUDAPlace, place_named


def device_of(block: Block) -> Device | None:
    """The device that a kernel program runs on; None for the host."""
    names = {pd_kernel.place_of(op) for op in pd_kernel.interpreted_ops(block)}
    places = map(place_named, filter(None, names))
    numbers = sorted({place.device for place in places if isinstance(place, CUDAPlace)})
    if len(numbers) > 1:
        raise Error(f"a program runs on one CUDA device, but this one names {numbers}")
    return Device(numbers[0]) if numbers else None


def bytes_of(cupy: Namespace, x: Any) -> Any:
    return cupy.ascontiguousarray(x).ravel().view(UINT8)


class Device:
    def __init__(self, number: int) -> None:
        self.xp = import_cupy()
        require_device(self.xp, number)
        #: A context in which CuPy works on this device, for the thread that enters it.
        self.current = self.xp.cuda.Device(number)

    def running(self, run: Callable[..., tuple[Array, ...]]) -> Callable[..., tuple[Array, ...]]:
        """`run` on this device. It waits at its end only if a check is still open."""

        def run_here(*arrays: Array) -> tuple[Array, ...]:
            token = pending.set({})
            try:
                with self.current:
                    results = run(*arrays)
                    if pending.get():
                        self._read([])
                    return results
            finally:
                pending.reset(token)

        return run_here

    def takes(self, x: Any, kind: TensorType) -> bool:
        """Whether `x` is of this type, and either here already or a mere number."""
        if type(x) is self.xp.ndarray:
            is_here = x.device.id == self.current.id
        else:
            is_here = type(x) is np.ndarray and not x.ndim
        return bool(is_here and x.shape == kind.shape and x.dtype == kind.dtype)

    def available_bytes(self) -> int:
        """CuPy's pool keeps memory that it has done with, which the driver counts as used."""
        free, _ = self.current.mem_info
        return int(free + self.xp.get_default_memory_pool().free_bytes())

    def hold(self, x: Array) -> Any:
        with self.current:
            return self.xp.asarray(x)

    def to_device(self, *arrays: Array) -> tuple[Array, ...]:
        return tuple(map(self.xp.asarray, arrays))

    def to_host(self, *arrays: Array) -> tuple[Array, ...]:
        is_here = [isinstance(x, self.xp.ndarray) for x in arrays]
        here = [self.xp.asarray(x) for x, flag in zip(arrays, is_here) if flag]
        copies = iter(self._read(here) if here else ())
        return tuple(next(copies) if flag else x for x, flag in zip(arrays, is_here))

    def _read(self, arrays: Sequence[Any]) -> list[Array]:
        """One transfer, and so one wait, for `arrays` and for all open checks."""
        checks = list(pending.get().values())
        pending.get().clear()
        copies = self._download([*arrays, *(check.worst for check in checks)])
        for check, worst in zip(checks, copies[len(arrays) :]):
            check.judge(int(worst))
        return copies[: len(arrays)]

    def _download(self, arrays: Sequence[Any]) -> list[Array]:
        if len(arrays) == 1:
            return [arrays[0].get()]
        xp, ends = self.xp, np.cumsum([x.nbytes for x in arrays])
        packed = xp.concatenate([bytes_of(xp, x) for x in arrays])
        parts = zip(np.split(packed.get(), ends[:-1]), arrays)
        return [part.copy().view(x.dtype).reshape(x.shape) for part, x in parts]
