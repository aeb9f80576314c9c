"""What a subscript selects in generated code, where indices, bounds and sizes are checked."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from pir.core.definition import Emitter, NativeTensor, Operand
from pir.core.diagnostics.errors import Error, OutOfRangeError
from pir.core.ir.types import INT64, MAX_ELEMENTS, Shape
from pir.dialects.pd_op.indexing.subscript_analysis import Pick, Run, Selection, Span

_MAX_CONSTANT = 2**31  # a larger start or step is kept in a register, where it cannot overflow


class NativeSelection(Selection):
    def __init__(
        self, g: Emitter, key: str, x: NativeTensor, indices: Sequence[NativeTensor]
    ) -> None:
        self._g, self._x, self._indices = g, x, indices
        #: For each axis, the start of its window, or a function that reads its indices.
        self._run_time: dict[int, Any] = {}
        super().__init__(key, x.shape, indices)

    def _broadcast(self, shapes: Sequence[Shape]) -> Shape:
        return self._g.sizes.broadcast(*shapes)

    def _position(self, index: int, axis: int, size: Operand) -> Operand:
        if isinstance(size, int):
            return super()._position(index, axis, size)
        fits = self._g.index_value(size) > min(index if index >= 0 else ~index, MAX_ELEMENTS)
        self._g.require(fits, partial(OutOfRangeError.of, index, axis), size)
        return index + size if index < 0 else index

    def _span(self, part: slice, size: Operand, indices: Sequence[Any]) -> Span:
        bounds = [
            indices[x.operand].load(()) if isinstance(x, Pick) else x
            for x in (part.start, part.stop, part.step)
        ]
        if isinstance(size, int) and all(isinstance(x, int | None) for x in bounds):
            return super()._span(part, size, indices)
        if part in (slice(None), slice(None, None, -1)):
            return Span(0, 1, size) if part.step is None else Span(size - 1, -1, size)
        span: Span = self._g.sizes.once(
            (size, *map(str, bounds)), partial(self._sliced, size, *bounds)
        )
        return span

    def _sliced(self, size: Operand, start: Any, stop: Any, step: Any) -> Span:
        """As `range(size)[start:stop:step]`. Each bound is None, an int or a register."""
        g, m, total = self._g, self._g.m, self._g.index_value(size)

        def is_small(x: Any) -> bool:
            return isinstance(x, int) and abs(x) < _MAX_CONSTANT

        def number(x: Any) -> Operand:
            """Clamped, since a larger bound means the same and might overflow."""
            if isinstance(x, int):
                return g.index_value(min(max(x, -MAX_ELEMENTS - 1), MAX_ELEMENTS + 1))
            return m.clip(x.astype(INT64), -MAX_ELEMENTS - 1, MAX_ELEMENTS + 1)

        step = 1 if step is None else step
        stride = number(step)
        if not isinstance(step, int):
            m.require(stride != 0, lambda: Error("the step of a slice cannot be zero"))
        low = m.where(stride > 0, g.index_value(0), -1)

        def bound(x: Any, is_at_low_end: Operand) -> Operand:
            if x is None:
                return m.where(is_at_low_end, low, low + total)
            x = number(x) if isinstance(x, int) else x.astype(INT64)
            return m.clip(m.where(x < 0, x + total, x), low, low + total)

        first, last = bound(start, stride > 0), bound(stop, stride < 0)
        count = m.truncated_divide(last - first + stride - m.sign(stride), stride)
        is_fixed = all(isinstance(x, int | None) for x in (start, stop))
        # A start past the end needs no clamping, since nothing is read there.
        start = 0 if start is None else start
        is_known = is_small(step) and is_small(start) and step > 0 and start >= 0
        return Span(
            start if is_known else g.as_index(first),
            step if is_small(step) else g.as_index(stride),
            g.sizes.new(count, like=size) if is_fixed else g.sizes.new(count, within=size),
        )

    def check_indices(self) -> None:
        for axis, (read, size) in enumerate(zip(self.reads, self._x.shape)):
            if isinstance(read, Pick):
                self._run_time[axis] = self._reader(self._indices[read.operand], axis, size)
            elif isinstance(read, Run) and read.window:
                start = self._indices[read.window.start.operand].load(())
                self._run_time[axis] = read.window.checked_start(self._g, start, axis, size)

    def _reader(self, indices: NativeTensor, axis: int, size: Operand) -> Any:
        """Checks each index once, however it is broadcast. As in NumPy, it skips unused ones."""
        are_all_used = all(isinstance(n, int) and n for n in (*self.array_shape, *indices.shape))
        shape = indices.shape if are_all_used else self.array_shape
        read = self._g.checked_indices(indices, shape, axis, size)
        added = len(self.array_shape) - len(shape)
        return lambda within: read([0 if n == 1 else i for i, n in zip(within[added:], shape)])

    def locate(self, index: Sequence[Operand]) -> list[Operand]:
        """Where an element of the selection lies, once the indices are checked."""
        within = index[self.array_position : self.array_position + len(self.array_shape)]

        def position(axis: int, read: Any) -> Operand:
            if isinstance(read, Run):
                return self._run_time.get(axis, read.start) + read.step * index[read.position]
            return self._run_time[axis](within) if isinstance(read, Pick) else read

        return [position(axis, read) for axis, read in enumerate(self.reads)]

    @property
    def ends_in_arrays(self) -> bool:
        """Whether index arrays supply the innermost axis, so that neighbours may be one element."""
        after = self.shape[self.array_position + len(self.array_shape) :]
        return any(size != 1 for size in self.array_shape) and {*after} <= {1}
