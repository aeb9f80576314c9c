"""Reading and updating parts of padded tensors."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import DYNAMIC, INT64, TensorType
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing.fixed_size_slices import Window
from pir.dialects.pd_op.indexing.read_write import Update
from pir.dialects.pd_op.indexing.subscript_analysis import Run, Selection
from pir.dialects.pd_op.indexing.subscript_encoding import fill, with_axes
from pir.dialects.pd_op.shape.ranges import coordinates
from pir.dialects.pd_op.support.promotion import convert
from pir.lowering.padding.checks import check_index
from pir.lowering.padding.padded import Padded, Padding, Size, Span, as_declared, with_capacity

_MIN_SAVING = 4  # a window round a span pays for itself if the axis is this many times as long


class Subscript:
    """Its entries take more than is meant along some axes, where a span then picks that.

    Index arrays have one size along each axis, or 1. `spans` stand for the slices of their axes.
    """

    def __init__(
        self,
        p: Padding,
        x: Padded,
        key: str,
        indices: Sequence[Padded] = (),
        spans: Mapping[int, Span] = {},
    ) -> None:
        self._p, self._x, self._given = p, x, spans
        types = [TensorType(as_declared(each.shape), each.value.dtype) for each in indices]
        selection = Selection(key, as_declared(x.shape), types)
        self._runs = {k: run for k, run in enumerate(selection.reads) if isinstance(run, Run)}
        by_axis = zip_longest(*(reversed(each.shape) for each in indices), fillvalue=1)
        among = tuple(next((n for n in sizes if n != 1), 1) for sizes in by_axis)[::-1]
        self._picked = range(selection.array_position, selection.array_position + len(among))
        #: If so, the index arrays hold no real entry.
        self._picks_none = p.count(among) == 0 if DYNAMIC in as_declared(among) else None
        #: The real one, of the part.
        self.shape: list[Size] = list(selection.shape)
        self.shape[self._picked.start : self._picked.stop] = among
        for axis, run in self._runs.items():
            if not (run.window or isinstance(x.shape[axis], int)):
                self.shape[run.position] = x.shape[axis]
        self._spans: dict[int, Span] = {}  # by axis of the part
        safe = [self._unless_none(p.repeating(each), 0, each.value) for each in indices]
        given = with_axes(fill(key, safe), len(x.shape))
        self._entries = [x if x is None or x is ... else self._entry(x, axis) for x, axis in given]

    def _unless_none(self, x: Tensor, stand_in: Tensor, index: Tensor) -> Tensor:
        """As in NumPy, a single index is checked even if the arrays beside it are empty."""
        is_always_meant = self._picks_none is None or not index.ndim
        return x if is_always_meant else pd_op.where(self._picks_none, stand_in, x)

    def _entry(self, entry: Any, axis: int) -> Any:
        size = self._x.shape[axis]
        if isinstance(entry, slice):
            span = self._given.get(axis) or self._p.span(entry, size)
            return span if isinstance(span, slice) else self._run(axis, span)
        if isinstance(entry, int) and isinstance(size, int):
            return self._p.position(entry, entry % size, size)
        if isinstance(entry, Window):
            return self._window(entry, axis)
        return self._checked(convert(entry, INT64), axis) if self._p.changes(size) else entry

    def _checked(self, indices: Value, axis: int, span: int = 0, reach: int = 0) -> Tensor:
        p = self._p
        lengths = map(p.lift, (span, reach)) if p.changes(span) else (span, reach)
        operands = indices, self._unless_none(p.count([self._x.shape[axis]]), 1, indices), *lengths
        return check_index(*(convert(x, INT64) for x in operands), axis=axis)

    def _window(self, entry: Window, axis: int) -> Any:
        if not self._p.changes(self._x.shape[axis], entry.size):
            return entry
        start = self._checked(entry.start, axis, entry.span, entry.reach)
        return self._run(axis, Span(start, entry.step, entry.size))

    def _run(self, axis: int, span: Span) -> Any:
        """The entry that takes at least `span`."""
        (start, step, length), position = span, self._runs[axis].position
        self.shape[position], is_padded = length, self._p.changes(length)
        if _is_fixed(span):
            if is_padded:
                self._spans[position] = Span(0, 1, length)
            stop = start + self._p.capacity(length) * step
            return slice(start, stop if stop >= 0 else None, step)
        if not is_padded and step > 0:
            return Window(start, (length - 1) * step + 1, step) if length else slice(0)
        room = self._x.value.shape[axis]
        extent = (self._p.capacity(length) - 1) * abs(step) + 1 if isinstance(step, int) else room
        if extent * _MIN_SAVING > room:
            self._spans[position] = span
            return slice(None)
        first = pd_op.clip(start if step > 0 else start - (extent - 1), 0, room - extent)
        self._spans[position] = Span(start - first, step, length)
        return Window(first, extent)

    def read(self) -> Tensor:
        part = pd_op.index.select(self._x.value, self._entries)
        for axis, span in self._spans.items():
            capacity = self._p.capacity(span.length)
            if _is_fixed(span):
                part = with_capacity(part, axis, capacity)
            else:
                part = _taken(part, axis, span.start + span.step * pd_op.iota(capacity))
        return part

    def updated(self, update: Update, value: Padded) -> Tensor:
        p, x, adds = self._p, self._x.value, update is pd_op.index_add
        shape = (1,) * (len(self.shape) - len(value.shape)) + value.shape
        if any(n == DYNAMIC and p.changes(size) for n, size in zip(self.shape, shape)):
            raise Error("the value for a slice with traced bounds changes its size")
        new, is_meant = value.value.reshape(p.capacities(shape)), []
        # The padding of index arrays repeats their last entries, which must then change nothing.
        if adds:
            new = p.masked(Padded(new, tuple(self.shape)), self._picked, -0.0)
        else:
            new = p.repeating(Padded(new, shape), self._picked)
            is_meant = [] if self._picks_none is None else [~self._picks_none]
        if self._spans or is_meant:
            old = pd_op.index.select(x, self._entries)
            for axis, span in self._spans.items():
                is_in_span, new = self._spread(axis, span, new, old)
                is_meant.append(is_in_span)
            for is_inside in is_meant:
                new = pd_op.where(is_inside, new, pd_op.full((), -0.0, x.dtype) if adds else old)
        return update.update(x, self._entries, new)

    def _spread(self, axis: int, span: Span, new: Value, like: Value) -> tuple[Tensor, Tensor]:
        """Along all that the entry takes: where the span lies, and `new` moved there."""
        places, length = coordinates(like, axis), self._p.count([span.length])
        if _is_fixed(span):
            size = like.shape[axis]
            return places < length, new if new.shape[axis] == 1 else with_capacity(new, axis, size)
        places = places - span.start
        if isinstance(span.step, int) and abs(span.step) == 1:
            places = places * span.step
        else:
            places = pd_op.where(places % span.step == 0, places // span.step, -1)
        is_inside = (places >= 0) & (places < length)
        return is_inside, new if new.shape[axis] == 1 else _taken(new, axis, places.reshape(-1))


def _is_fixed(span: Span) -> bool:
    """If so, a constant slice brings it to the front of its axis."""
    return isinstance(span.start, int) and isinstance(span.step, int)


def _taken(x: Value, axis: int, picks: Value) -> Tensor:
    """Those of `picks` that are out of range are not wanted."""
    return pd_op.take(x, pd_op.clip(picks, 0, x.shape[axis] - 1), axis)


def between(p: Padding, x: Padded, spans: Mapping[int, Span]) -> Subscript:
    """The subscript that takes these spans of their axes, and all of the others."""
    return Subscript(p, x, ", ".join(":" * len(x.shape)), spans=spans)
