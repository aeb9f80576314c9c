"""`Scope`: the parameters that a program keeps between runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from itertools import islice
from typing import Any

import numpy as np

from pir.core.ir.types import Array, TensorType, as_dtype
from pir.core.support.dlpack import on_host
from pir.core.support.rich_display import Displayed
from pir.interpreter.executor.feeds import as_feed

_MAX_SHOWN = 6
_CACHE_LINE = 64  # bytes; a vector that straddles two takes twice as long to load


def _aligned_copy(array: Array) -> Array:
    memory = np.empty(array.nbytes + _CACHE_LINE, np.uint8)
    copy = np.ndarray(array.shape, as_dtype(array.dtype), memory, -memory.ctypes.data % _CACHE_LINE)
    copy[...] = array
    return copy


class Scope(MutableMapping[str, Array], Displayed):
    """Parameters by name. Several cores may share one; setting a name stores a copy."""

    def __init__(self, arrays: Mapping[str, Any] | None = None) -> None:
        self.arrays: dict[str, Array] = {}
        self.update(arrays or {})

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def __setitem__(self, name: str, array: Any) -> None:
        array = as_feed(array)
        if isinstance(array, np.ndarray):
            self.arrays[name] = _aligned_copy(array)
        else:
            with array.device:
                self.arrays[name] = array.copy()

    def __delitem__(self, name: str) -> None:
        del self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __reduce__(self) -> tuple[Any, ...]:
        return Scope, ({name: on_host(x) for name, x in self.arrays.items()},)

    def __repr__(self) -> str:
        first = islice(self.arrays.items(), _MAX_SHOWN)
        types = [f"{name!r}: {TensorType(x.shape, x.dtype)}" for name, x in first]
        rest = [f"... {len(self) - _MAX_SHOWN} more"] if len(self) > _MAX_SHOWN else []
        return f"Scope({{{', '.join(types + rest)}}})"
