"""What a program keeps between runs."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from typing import Any

from pir.core.definition import as_array
from pir.core.types import Array, TensorType


class Scope(MutableMapping[str, Array]):
    """Parameters by name. Several cores may share one; setting a name stores a copy."""

    def __init__(self, arrays: Mapping[str, Any] | None = None) -> None:
        self.arrays: dict[str, Array] = {}
        self.update(arrays or {})

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]

    def __setitem__(self, name: str, array: Any) -> None:
        self.arrays[name] = as_array(array).copy()

    def __delitem__(self, name: str) -> None:
        del self.arrays[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.arrays)

    def __len__(self) -> int:
        return len(self.arrays)

    def __repr__(self) -> str:
        types = (f"{name!r}: {TensorType(x.shape, x.dtype)}" for name, x in self.arrays.items())
        return f"Scope({{{', '.join(types)}}})"
