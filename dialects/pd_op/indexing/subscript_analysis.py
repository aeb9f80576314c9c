"""What a subscript selects from a tensor."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from pir.core.building.value import Value
from pir.core.definition import Emitter, NativeTensor, Operand
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.types import DYNAMIC, Shape, TensorType
from pir.dialects.pd_op.indexing.dynamic_slices import DynamicSlice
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


class Selection:
    """What a subscript selects from a tensor: its shape, and how it reads each axis."""

    def __init__(
        self, key: str, x: Shape, indices: Sequence[TensorType | Value | NativeTensor]
    ) -> None:
        if key.count(OPERAND) != len(indices) or any(i.dtype.kind not in "iu" for i in indices):
            raise Error(f'the key "{key}" needs {key.count(OPERAND)} integer operands')
        self._key = key
        subscript = fill(key, [Pick(position) for position in range(len(indices))])
        subscript += () if ... in subscript else (...,)
        picked = [indices[entry.operand].shape for entry in subscript if isinstance(entry, Pick)]
        self.array_shape = broadcast_shapes((), *picked)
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
                    span = self._span(part, size, indices)
                    start, step = (span.start, span.step) if span else (0, 1)
                    self.reads.append(Run(start, step, len(shape)))
                    shape.append(DYNAMIC if span is None else len(span))
            elif isinstance(entry, Window):
                if indices[entry.start.operand].ndim:
                    raise Error("the bounds of a slice must have rank 0")
                self.reads.append(Run(0, entry.step, len(shape), entry))
                shape.append(entry.size)
            elif isinstance(entry, Pick):
                self.reads.append(entry)
            elif fits(entry, x[axis]):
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

    def locate(self, index: Sequence[Operand], run_time: Mapping[int, Any] = {}) -> list[Operand]:
        """Where an element of the selection lies. `run_time` is what `check` returned."""
        within = index[self.array_position : self.array_position + len(self.array_shape)]

        def position(axis: int, read: int | Run | Pick) -> Operand:
            if isinstance(read, Run):
                return run_time.get(axis, read.start) + read.step * index[read.position]
            return run_time[axis](within) if isinstance(read, Pick) else read

        return [position(axis, read) for axis, read in enumerate(self.reads)]

    def check(self, g: Emitter, x: Shape, indices: Sequence[Operand]) -> dict[int, Any]:
        """Check the run-time operands. Returns each axis's window start or index reader."""
        run_time = {}
        for axis, (read, size) in enumerate(zip(self.reads, x)):
            if isinstance(read, Pick):
                run_time[axis] = self._reader(g, indices[read.operand], axis, size)
            elif isinstance(read, Run) and read.window:
                start = indices[read.window.start.operand].load(())
                run_time[axis] = read.window.checked_start(g, start, axis, size)
        return run_time

    def dynamic_slices(
        self, g: Emitter, x: Shape, indices: Sequence[Operand], value: Shape
    ) -> list[tuple[int, DynamicSlice]]:
        """The axes with run-time bounds. Checks that a `value` of the same rank fits along them."""
        found = []
        for entry, axis in with_axes(fill(self._key, indices), len(x)):
            read = self.reads[axis] if isinstance(entry, slice) else None
            if isinstance(read, Run) and self.shape[read.position] == DYNAMIC:
                found.append((read.position, part := DynamicSlice.of(g, entry, x[axis])))
                if (size := value[read.position]) != 1:
                    problem = f"a value of size {size} does not fit the slice of axis {axis}"
                    g.m.require(part.length == size, partial(Error, problem))
        return found

    def _reader(self, g: Emitter, indices: NativeTensor, axis: int, size: int) -> Any:
        """Checks each index once, however it is broadcast. As in NumPy, it skips unused ones."""
        shape = self.array_shape if 0 in self.array_shape else indices.shape
        read = g.checked_indices(
            indices, shape, size, partial(OutOfRangeError.of, axis=axis, size=size)
        )
        added = len(self.array_shape) - len(shape)
        return lambda within: read([0 if n == 1 else i for i, n in zip(within[added:], shape)])

    @property
    def ends_in_arrays(self) -> bool:
        """Whether index arrays supply the innermost axis, so that neighbours may be one element."""
        after = self.shape[self.array_position + len(self.array_shape) :]
        return any(size != 1 for size in self.array_shape) and {*after} <= {1, DYNAMIC}
