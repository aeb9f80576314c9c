"""Slices that start at run time but have a static size, such as `x[i : i + 3]`."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from pir.core.definition import Emitter, Operand
from pir.core.diagnostics.errors import Error, OutOfRangeError, UnlikePythonError
from pir.core.ir.types import INT32, INT64
from pir.dialects.pd_op.elementwise.logic import check_count
from pir.dialects.pd_op.support.constant_analysis import constant_of, distance
from pir.dialects.pd_op.support.promotion import convert

_WRAPPED = "a bound of this window has wrapped round in its dtype: compute it as an int64"


class WindowError(OutOfRangeError, UnlikePythonError):
    """A window runs out of its axis, where NumPy would give fewer elements."""


def window_fits(start: Operand, size: Operand, span: Operand, reach: Operand) -> Operand:
    # A negative window must end before zero, which NumPy would read as the front.
    return ((start >= 0) & (start < size - reach)) | ((start >= -size) & (start < -span))


@dataclass(frozen=True, eq=False)
class Window:
    """`start : start + span : step`. Where NumPy would give fewer elements, this is an error."""

    start: Any
    span: int
    step: int = 1

    def __post_init__(self) -> None:
        if self.span <= 0 or self.step <= 0:
            raise Error("the span and the step of a window must be positive")

    @property
    def size(self) -> int:
        return -(-self.span // self.step)

    @property
    def reach(self) -> int:
        """How far its last element lies from its first."""
        return (self.size - 1) * self.step

    def fits(self, start: Operand, size: int) -> Operand:
        return window_fits(start, size, self.span, self.reach)

    def error(self, axis: int, size: int) -> Error:
        return WindowError(
            f"a window that spans {self.span} runs out of axis {axis} with size {size}",
            hint="a slice of fixed length does not shrink: keep it in range, or pad the axis",
        )

    def as_slice(self, axis: int, size: int) -> slice:
        start = int(self.start)
        if not self.fits(start, size):
            raise self.error(axis, size)
        return slice(start, start + self.span, self.step)

    def checked_start(self, g: Emitter, start: Operand, axis: int, size: Operand) -> Operand:
        """In generated code, its first position."""
        start, total = start.astype(INT64), g.index_value(size)
        g.require(self.fits(start, total), self.error, axis, size)
        return g.as_index(g.m.where(start < 0, start + total, start))


def as_window(entry: Any) -> Window | None:
    """The window that an entry of a subscript is, if it is one."""
    if not isinstance(entry, slice):
        return None
    span = distance(entry.start, entry.stop)
    step = 1 if entry.step is None else constant_of(entry.step)
    if span is None or type(step) is not int or min(span, step) <= 0:
        return None
    if constant_of(entry.start) is not None:
        return None
    start, stop = entry.start, entry.stop
    if min(start.dtype.itemsize, stop.dtype.itemsize) < INT32.itemsize:
        start, stop = convert(start, INT64), convert(stop, INT64)
        start = check_count(start, stop - start == span, problem=_WRAPPED)
    return Window(start, span, step)
