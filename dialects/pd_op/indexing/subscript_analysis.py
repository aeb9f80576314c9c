"""What a subscript selects from a tensor."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pir.core.building.value import Value
from pir.core.definition import NativeTensor, Operand
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.types import DYNAMIC, Shape, TensorType
from pir.dialects.pd_op.indexing.fixed_size_slices import Window
from pir.dialects.pd_op.indexing.subscript_encoding import (
    OPERAND,
    axes_named,
    fill,
    fits,
    with_axes,
)
from pir.dialects.pd_op.support.shape_rules import broadcast_shapes


@dataclass(frozen=True)
class Run:
    """An axis read at `start + step * i`, where `i` runs along axis `position` of the selection."""

    start: int
    step: int
    position: int
    #: If given, its start is added at run time.
    window: Window | None = None


@dataclass(frozen=True)
class Pick:
    """An axis read at the values of one of the run-time operands."""

    operand: int


class Span(NamedTuple):
    start: Operand
    step: Operand
    length: Operand


class Selection:
    """What a subscript selects from a tensor: its shape, and how it reads each axis."""

    def __init__(
        self, key: str, x: Shape, indices: Sequence[TensorType | Value | NativeTensor]
    ) -> None:
        if key.count(OPERAND) != len(indices) or any(i.dtype.kind not in "iu" for i in indices):
            raise Error(f'the key "{key}" needs {key.count(OPERAND)} integer operands')
        subscript = fill(key, [Pick(position) for position in range(len(indices))])
        subscript += () if ... in subscript else (...,)
        picked = [indices[entry.operand].shape for entry in subscript if isinstance(entry, Pick)]
        self.array_shape = self._broadcast(picked)
        self.reads: list[int | Run | Pick] = []
        shape: list[int] = []

        # NumPy leaves the axes of adjacent index arrays in place, and otherwise puts them first.
        advanced = [k for k, entry in enumerate(subscript) if isinstance(entry, Pick | int)]
        self.arrays_stay = bool(advanced) and advanced[-1] - advanced[0] < len(advanced)
        self.array_position = 0
        unnamed = len(x) - sum(map(axes_named, subscript))
        for k, (entry, axis) in enumerate(with_axes(subscript, len(x))):
            if k == (advanced[0] if self.arrays_stay else 0):
                self.array_position = len(shape)
                shape += self.array_shape
            if entry is None:
                shape.append(1)
            elif entry is ... or isinstance(entry, slice):
                part, count = (slice(None), unnamed) if entry is ... else (entry, 1)
                for size in x[axis : axis + count]:
                    start, step, length = self._span(part, size, indices)
                    self.reads.append(Run(start, step, len(shape)))
                    shape.append(length)
            elif isinstance(entry, Window):
                if indices[entry.start.operand].ndim:
                    raise Error("the bounds of a slice must have rank 0")
                self.reads.append(Run(0, entry.step, len(shape), entry))
                shape.append(entry.size)
            elif isinstance(entry, Pick):
                self.reads.append(entry)
            else:
                self.reads.append(self._position(entry, axis, x[axis]))
        self.shape = tuple(shape)

    # These three may run on sizes in generated code too.

    def _broadcast(self, shapes: Sequence[Shape]) -> Shape:
        try:
            return broadcast_shapes((), *shapes)
        except Error as error:  # an `IndexError`, as from NumPy
            raise OutOfRangeError(error.message, *error.details, hint=error.hint) from None

    def _position(self, index: int, axis: int, size: int) -> int:
        if not fits(index, size):
            raise OutOfRangeError.of(index, axis, size)
        return index + size if index < 0 else index

    def _span(self, part: slice, size: int, indices: Sequence[Any]) -> Span:
        run_time = [p for p in (part.start, part.stop, part.step) if isinstance(p, Pick)]
        if any(indices[bound.operand].ndim for bound in run_time):
            raise Error("the bounds of a slice must have rank 0")
        if part.step == 0:
            raise Error("the step of a slice cannot be zero")
        if run_time or size == DYNAMIC:
            return Span(0, 1, DYNAMIC)
        span = range(size)[part]
        return Span(span.start, span.step, len(span)) if span else Span(0, 1, 0)
