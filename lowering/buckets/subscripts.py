"""Reading and updating parts of padded tensors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple, cast

from pir.core.errors import Error
from pir.core.types import DYNAMIC, INT64, TensorType
from pir.core.value import Tensor, Value
from pir.dialects import pd_op
from pir.dialects.pd_op.indexing import Update
from pir.dialects.pd_op.joining import along
from pir.dialects.pd_op.promotion import convert
from pir.dialects.pd_op.ranges import coordinates
from pir.dialects.pd_op.selection import Run, Selection
from pir.dialects.pd_op.subscript import fill, from_front, with_axes
from pir.dialects.pd_op.windows import Window
from pir.lowering.buckets.check_index import check_index
from pir.lowering.buckets.padding import Padded, Padding, moved


class _Stretch(NamedTuple):
    """A slice of an axis of the selection. Its start is an int unless that depends on the sizes."""

    axis: int
    start: Tensor
    step: int
    length: int


class Subscript:
    """`entries` take whole the axes of which only a stretch is meant."""

    def __init__(self, p: Padding, x: Padded, key: str, indices: Sequence[Padded] = ()) -> None:
        self._p, self._x = p, x
        types = [TensorType(each.shape, each.value.dtype) for each in indices]
        self._selection = Selection(key, x.shape, types)
        self._stretches: list[_Stretch] = []
        given = with_axes(fill(key, list(map(p.repeating, indices))), len(x.shape))
        self._entries = [x if x is None or x is ... else self._entry(x, axis) for x, axis in given]

    def _entry(self, entry: Any, axis: int) -> Any:
        size = self._x.shape[axis]
        if isinstance(entry, slice):
            return self._slice(entry, axis)
        if isinstance(entry, int):
            return self._position(entry, entry % size, size)
        if isinstance(entry, Window):
            return self._window(entry, axis)
        return self._checked(entry, axis) if self._p.changes(size) else entry

    def _checked(self, indices: Value, axis: int, span: int = 0, reach: int = 0) -> Tensor:
        p = self._p
        lengths = map(p.lift, (span, reach)) if p.changes(span) else (span, reach)
        operands = indices, p.count([self._x.shape[axis]]), *lengths
        return check_index(*(convert(x, INT64) for x in operands), axis=axis)

    def _position(self, written: int, position: int, size: int) -> Tensor:
        """As an int if it is the same for the whole bucket."""
        follows_size = position != written and self._p.changes(size)
        return self._p.lift(position) if follows_size or self._p.moves(written) else position

    def _window(self, entry: Window, axis: int) -> Any:
        if not self._p.changes(self._x.shape[axis], entry.size):
            return entry
        start = self._checked(entry.start, axis, entry.span, entry.reach)
        return self._run(axis, start, entry.step, entry.size)

    def _slice(self, entry: slice, axis: int) -> Any:
        size = self._x.shape[axis]
        if any(isinstance(x, Value) for x in (entry.start, entry.stop, entry.step)):
            return self._traced_slice(entry, size) if self._p.changes(size) else entry
        span = range(size)[entry]
        if not span:
            return slice(0)
        if span == range(size):
            return slice(None)
        start = self._position(entry.start or 0, span.start, size)
        return self._run(axis, start, span.step, len(span))

    def _run(self, axis: int, start: Tensor, step: int, length: int) -> Any:
        """The entry for `length` elements, which lie within the axis."""
        if not self._p.changes(length):
            if isinstance(start, int):
                stop = start + length * step
                return slice(start, stop if stop >= 0 else None, step)
            if step > 0:
                return Window(start, (length - 1) * step + 1, step)
        position = cast(Run, self._selection.reads[axis]).position
        self._stretches.append(_Stretch(position, start, step, length))
        return slice(None)

    def _traced_slice(self, entry: slice, size: int) -> slice:
        if isinstance(entry.step, Value) or (entry.step or 1) < 0:
            raise Error("a slice with traced bounds may run backward")
        real = self._p.lift(size)

        def within(bound: Tensor) -> Tensor:
            return pd_op.clip(from_front(pd_op, convert(bound, INT64), real), 0, real)

        start = None if entry.start is None else within(entry.start)
        return slice(start, real if entry.stop is None else within(entry.stop), entry.step)

    def read(self) -> Tensor:
        part = pd_op.index.select(self._x.value, self._entries)
        for axis, start, step, length in self._stretches:
            capacity = self._p.capacity(length)
            if isinstance(start, int):
                part = moved(part[along(axis, slice(start, None, step))], axis, 0, capacity)
            else:
                part = _taken(part, axis, start + step * pd_op.iota(capacity))
        return part

    def updated(self, update: Update, value: Padded) -> Tensor:
        p, x, selection = self._p, self._x.value, self._selection
        shape = (1,) * (len(selection.shape) - len(value.shape)) + value.shape
        if any(n == DYNAMIC and p.changes(size) for n, size in zip(selection.shape, shape)):
            raise Error("the value for a slice with traced bounds changes its size")
        new, first = value.value.reshape(p.capacities(shape)), selection.array_position
        # The padding of index arrays repeats their last entries, which must then change nothing.
        picked = range(first, first + len(selection.array_shape))
        if adds := update is pd_op.index_add:
            new = p.masked(Padded(new, selection.shape), picked, -0.0)
        else:
            new = p.repeating(Padded(new, shape), picked)
        if self._stretches:
            old, is_inside = pd_op.index.select(x, self._entries), True
            for stretch in self._stretches:
                is_in_stretch, new = self._spread(stretch, new, old)
                is_inside &= is_in_stretch
            new = pd_op.where(is_inside, new, pd_op.full((), -0.0, x.dtype) if adds else old)
        return update.update(x, self._entries, new)

    def _spread(self, stretch: _Stretch, new: Value, like: Value) -> tuple[Tensor, Tensor]:
        """Along the whole axis: where the stretch lies, and `new` moved there."""
        axis, start, step, length = stretch
        offsets = coordinates(like, axis) - start
        places = offsets if step == 1 else pd_op.where(offsets % step == 0, offsets // step, -1)
        is_inside = (places >= 0) & (places < self._p.count([length]))
        if new.shape[axis] == 1:
            return is_inside, new
        if isinstance(start, int) and step == 1:
            return is_inside, moved(new, axis, start, like.shape[axis])
        return is_inside, _taken(new, axis, places.reshape(-1))


def _taken(x: Value, axis: int, picks: Value) -> Tensor:
    """Those of `picks` that are out of range are not wanted."""
    return pd_op.take(x, pd_op.clip(picks, 0, x.shape[axis] - 1), axis)
