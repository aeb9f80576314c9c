"""Where a program runs."""

from __future__ import annotations

import re
from dataclasses import dataclass
from typing import TypeAlias

from pir.core.diagnostics.errors import Error


@dataclass(frozen=True)
class CPUPlace:
    """The host's processor, with NumPy's arrays."""

    kind = "cpu"

    def __str__(self) -> str:
        return self.kind


@dataclass(frozen=True)
class CUDAPlace:
    """A CUDA device, with CuPy's arrays.

    With `generate`, elementwise ops and reductions are fused into kernels that pir generates.
    Those have not yet run on a GPU, so by default every op is one of CuPy's kernels.
    """

    device: int = 0
    generate: bool = False
    kind = "cuda"

    def __post_init__(self) -> None:
        if type(self.device) is not int or not 0 <= self.device < 10_000:
            raise Error(f"{self.device!r} is not the number of a CUDA device", hint="count from 0")

    def __str__(self) -> str:
        return f"{self.kind}{self.device}"


Place: TypeAlias = CPUPlace | CUDAPlace


def as_place(place: object) -> Place:
    if not isinstance(place, CPUPlace | CUDAPlace | None):
        raise Error(f"{place!r} is not a place", hint="pass pir.CPUPlace() or pir.CUDAPlace(0)")
    return place or CPUPlace()


def place_named(name: str) -> Place:
    """The place that prints as `name`. A colon may stand before the number of a device."""
    if cuda := re.fullmatch(r"cuda(?::?(\d{1,4}))?", name):
        return CUDAPlace(int(cuda[1] or 0))
    if name != CPUPlace.kind:
        raise Error(f"{name!r} is not a place", hint="use cpu, cuda or cuda:N")
    return CPUPlace()
