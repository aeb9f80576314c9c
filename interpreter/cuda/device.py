"""One CUDA device: its arrays, and the copies to and from it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import copy_context
from typing import Any

import numpy as np
from xdsl.ir import Block

from pir.core.definition import Namespace
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import UINT8, Array, TensorType
from pir.core.support.dlpack import copy_to
from pir.dialects import pd_kernel
from pir.interpreter.cuda.deferred_checks import PendingChecks, pending_checks
from pir.interpreter.cuda.loading import import_cupy, require_device
from pir.lowering.places import CUDAPlace, place_named

_ALLOCATION_UNIT = 512  # bytes; CuPy's pool rounds every request up to a multiple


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
        """`run` on this device. It synchronises at its end only if a check is still pending."""

        def run_here(*arrays: Array) -> tuple[Array, ...]:
            pending_checks.set(checks := PendingChecks(self._download))
            with self.current:
                try:
                    results = run(*arrays)
                except Exception:
                    checks.flush()  # a check that failed earlier may be the cause
                    raise
                checks.flush()
                return results

        return lambda *arrays: copy_context().run(run_here, *arrays)

    def accepts(self, x: Any, kind: TensorType) -> bool:
        """Whether `x` has this type, and is on this device or is a host scalar."""
        if type(x) is self.xp.ndarray:
            is_here = x.device.id == self.current.id
        else:
            is_here = type(x) is np.ndarray and not x.ndim
        return bool(is_here and x.shape == kind.shape and x.dtype == kind.dtype)

    def available_bytes(self) -> int:
        """What CuPy's pool can still hand out. The driver counts the pool's free blocks as used."""
        pool, (free, _) = self.xp.get_default_memory_pool(), self.current.mem_info
        if limit := pool.get_limit():
            free = min(free, limit - pool.total_bytes())
        return int(max(free + pool.free_bytes(), 0))

    def allocated_bytes(self, x: Array, nbytes: int) -> int:
        """What it takes to hold `nbytes` where `x` lies."""
        return nbytes + -nbytes % _ALLOCATION_UNIT if isinstance(x, self.xp.ndarray) else nbytes

    def hold(self, x: Array) -> Any:
        with self.current:
            return self._upload(x)

    def to_device(self, *arrays: Array) -> tuple[Array, ...]:
        return tuple(map(self._upload, arrays))

    def _upload(self, x: Array) -> Any:
        return self.xp.asarray(x) if isinstance(x, self.xp.ndarray) else copy_to(self.xp, x)

    def to_host(self, *arrays: Array) -> Sequence[Array]:
        is_needed = any(isinstance(x, self.xp.ndarray) for x in arrays)
        return pending_checks.get().flush(*arrays) if is_needed else arrays

    def _download(self, arrays: Sequence[Array]) -> list[Array]:
        """Those that are on the host already pass through."""
        on_device = self.to_device(*(x for x in arrays if isinstance(x, self.xp.ndarray)))
        copies = iter(self._transfer(on_device))
        return [next(copies) if isinstance(x, self.xp.ndarray) else x for x in arrays]

    def _transfer(self, arrays: Sequence[Any]) -> list[Array]:
        """Several arrays are packed into one, so that they cost one synchronisation."""
        if len(arrays) <= 1:
            return [x.get() for x in arrays]
        packed = self.xp.concatenate([bytes_of(self.xp, x) for x in arrays]).get()
        parts = zip(np.split(packed, np.cumsum([x.nbytes for x in arrays[:-1]])), arrays)
        return [part.copy().view(x.dtype).reshape(x.shape) for part, x in parts]
