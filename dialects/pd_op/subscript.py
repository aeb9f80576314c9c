"""NumPy subscripts as an attribute: `x[i, :, 2:n]` has the key "?, :, 2:?" and operands i and n."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np

from pir.core.builder import current_builder, is_building
from pir.core.definition import Operand, as_tensor
from pir.core.errors import Error, OutOfRangeError
from pir.core.operation import parent_of
from pir.core.types import DYNAMIC, INT64, Shape, TensorType
from pir.core.value import Tensor, Value
from pir.dialects.pd_op.creation import full
from pir.dialects.pd_op.shapes import broadcast_shapes

OPERAND = "?"


@lru_cache(maxsize=4096)
def entries(key: str) -> tuple[Any, ...]:
    """The subscript that `key` spells, with `OPERAND` where a run-time value goes."""

    def number(text: str) -> Any:
        return None if not text else text if text == OPERAND else int(text)

    def entry(text: str) -> Any:
        if text in ("None", "..."):
            return None if text == "None" else ...
        return slice(*map(number, text.split(":"))) if ":" in text else number(text)

    return tuple(entry(text.strip()) for text in key.split(",")) if key else ()


def fill(key: str, indices: Sequence[Any]) -> tuple[Any, ...]:
    """The subscript with its run-time values in place."""
    given = iter(indices)

    def filled(entry: Any) -> Any:
        if isinstance(entry, slice):
            return slice(filled(entry.start), filled(entry.stop), filled(entry.step))
        return next(given) if entry == OPERAND else entry

    return tuple(map(filled, entries(key)))


def _with_axes(subscript: Sequence[Any], ndim: int) -> Iterator[tuple[Any, int]]:
    """Each entry, with the first axis that it applies to."""
    named = sum(entry is not None and entry is not ... for entry in subscript)
    if named > ndim:
        raise OutOfRangeError(f"{named} indices are too many for rank {ndim}")
    if sum(entry is ... for entry in subscript) > 1:
        raise OutOfRangeError("a subscript can have only one ellipsis")
    axis = 0
    for entry in subscript:
        yield entry, axis
        axis += ndim - named if entry is ... else entry is not None


def _fits(index: int, size: int) -> bool:
    return size == DYNAMIC or -size <= index < size


def encode(subscript: Any, shape: Shape) -> tuple[str, list[Tensor]]:
    """The key and the run-time operands for a subscript as Python passes it."""
    indices: list[Tensor] = []
    # A loop or branch may never run, so an index in it fails only when it does.
    may_not_run = is_building() and parent_of(current_builder().block) is not None

    def operand(x: Any) -> str:
        x = as_tensor(np.zeros(0, INT64) if isinstance(x, list) and not x else x)
        if x.dtype.kind not in "iu":
            raise OutOfRangeError(f"indices must be integers, not {x.dtype}")
        indices.append(x)
        return OPERAND

    def number(x: Any) -> str:
        if isinstance(x, int | np.integer) and not isinstance(x, bool):
            return str(operator.index(x))
        return "" if x is None else operand(x)

    def text(entry: Any, axis: int) -> str:
        if entry is None or entry is ...:
            return "None" if entry is None else "..."
        if isinstance(entry, slice):
            return ":".join(map(number, (entry.start, entry.stop, entry.step))).removesuffix(":")
        if (
            isinstance(entry, int | np.integer)
            and may_not_run
            and not _fits(int(entry), shape[axis])
        ):
            return operand(full((), entry, INT64))
        return number(entry)

    parts = subscript if isinstance(subscript, tuple) else (subscript,)
    return ", ".join(text(*pair) for pair in _with_axes(parts, len(shape))), indices


@dataclass(frozen=True)
class Run:
    """An axis read at `start + step * i`, where `i` runs along axis `position` of the selection."""

    start: int
    step: int
    position: int


@dataclass(frozen=True)
class Pick:
    """An axis read at the values of one of the run-time operands."""

    operand: int


class Selection:
    """What a subscript selects from a tensor: its shape, and how it reads each axis."""

    def __init__(self, key: str, x: Shape, indices: Sequence[TensorType | Value]) -> None:
        if key.count(OPERAND) != len(indices) or any(i.dtype.kind not in "iu" for i in indices):
            raise Error(f'the key "{key}" needs {key.count(OPERAND)} integer operands')
        subscript = fill(key, [Pick(position) for position in range(len(indices))])
        subscript += () if ... in subscript else (...,)
        picked = [indices[entry.operand].shape for entry in subscript if isinstance(entry, Pick)]
        self.array_shape = broadcast_shapes((), *picked)
        self.reads: list[int | Run | Pick] = []
        shape: list[int] = []

        # NumPy puts the index arrays' axes where they stand if that is together, and else first.
        advanced = [k for k, entry in enumerate(subscript) if isinstance(entry, Pick | int)]
        together = advanced and advanced[-1] - advanced[0] < len(advanced)
        self.array_position = 0
        unnamed = len(x) - sum(entry is not None and entry is not ... for entry in subscript)
        for k, (entry, axis) in enumerate(_with_axes(subscript, len(x))):
            if k == (advanced[0] if together else 0):
                self.array_position = len(shape)
                shape += self.array_shape
            if entry is None:
                shape.append(1)
            elif entry is ... or isinstance(entry, slice):
                part, count = (slice(None), unnamed) if entry is ... else (entry, 1)
                for size in x[axis : axis + count]:
                    span = self._span(part, size, indices)
                    self.reads.append(
                        Run(*((span.start, span.step) if span else (0, 1)), len(shape))
                    )
                    shape.append(DYNAMIC if span is None else len(span))
            elif isinstance(entry, Pick):
                self.reads.append(entry)
            elif _fits(entry, x[axis]):
                self.reads.append(entry + x[axis] if entry < 0 else entry)
            else:
                raise OutOfRangeError.of(entry, axis, x[axis])
        self.shape = tuple(shape)

    @staticmethod
    def _span(part: slice, size: int, indices: Sequence[Any]) -> range | None:
        run_time = [p for p in (part.start, part.stop, part.step) if isinstance(p, Pick)]
        if any(indices[bound.operand].ndim for bound in run_time):
            raise Error("the bounds of a slice must have rank 0")
        if part.step == 0:
            raise Error("the step of a slice cannot be zero")
        return None if run_time or size == DYNAMIC else range(size)[part]

    def locate(self, index: Sequence[Operand], picks: Sequence[Any] = ()) -> list[Operand]:
        """Where an element of the selection lies. `picks[k]` reads operand k at an index."""
        within = index[self.array_position : self.array_position + len(self.array_shape)]

        def position(read: int | Run | Pick) -> Operand:
            if isinstance(read, Run):
                return read.start + read.step * index[read.position]
            return picks[read.operand](within) if isinstance(read, Pick) else read

        return [position(read) for read in self.reads]

    @property
    def ends_in_arrays(self) -> bool:
        """Whether neighbours along the last axis that is longer than 1 may be one element."""
        after = self.shape[self.array_position + len(self.array_shape) :]
        return any(size != 1 for size in self.array_shape) and all(size == 1 for size in after)
