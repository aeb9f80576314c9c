"""In generated code, slices whose lengths are known only at run time, such as `i:j`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pir.core.definition import Emitter, Operand
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import INT64


class DynamicSlice(NamedTuple):
    start: Operand
    step: Operand
    length: Operand

    @classmethod
    def of(cls, g: Emitter, part: slice, size: int) -> DynamicSlice:
        """As `range(size)[part]`. Each bound is None, an int or a tensor of rank 0."""
        m = g.m

        def number(x: Any) -> Operand:
            """Clamped, since a larger bound means the same and might overflow."""
            if isinstance(x, int):
                return g.index_value(min(max(x, -size - 1), size + 1))
            return m.clip(x.load(()).astype(INT64), -size - 1, size + 1)

        step = number(1 if part.step is None else part.step)
        m.require(step != 0, lambda: Error("the step of a slice cannot be zero"))
        low = m.where(step > 0, g.index_value(0), -1)

        def bound(x: Any, is_at_low_end: Operand) -> Operand:
            if x is None:
                return m.where(is_at_low_end, low, low + size)
            x = number(x)
            return m.clip(m.where(x < 0, x + size, x), low, low + size)

        start, stop = bound(part.start, step > 0), bound(part.stop, step < 0)
        length = m.truncated_divide(stop - start + step - m.sign(step), step)
        return cls(start, step, m.maximum(length, 0))


#: For each axis, an element's index within the slice, and its position in the tensor.
SlicePositions = Mapping[int, tuple[Operand, Operand]]


def visit(
    g: Emitter,
    slices: Sequence[tuple[int, DynamicSlice]],
    body: Callable[[SlicePositions], None],
) -> None:
    """Emit a loop nest with one loop for each sliced axis."""
    if not slices:
        return body({})
    (axis, (start, step, length)), *inner = slices

    def iteration(count: Operand) -> None:
        position = g.as_index(start + step * g.index_value(count))
        visit(g, inner, lambda places: body({**places, axis: (count, position)}))

    g.loop(0, g.as_index(length), iteration)
