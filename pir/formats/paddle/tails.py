"""A list that a loop only appends to. Its items go on a stack, so that no trip copies it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pir.core.building.builder import Builder
from pir.core.building.value import Tensor, Value
from pir.core.ir.types import DYNAMIC
from pir.core.operation import Op
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.control.loops import count_up, counter_of
from pir.dialects.pd_op.shape.dynamic_shapes import Size, size_of, sizes_of
from pir.dialects.pd_op.support.constant_analysis import distance
from pir.formats.paddle.operands import as_item, entries


class RandomAccess(Exception):
    """The loop uses more of a list than its end, so it has to carry all of it."""

    def __init__(self, tail: Tail) -> None:
        self.tail = tail


class Tail:
    """What the body of a loop sees of the list, which held `before` when the loop began."""

    def __init__(self, before: Value) -> None:
        self.before, self.stack = before, cf.stack_create(tape=True)

    def begin_trip(self, last: Value | None, counters: Mapping[Value, int]) -> None:
        """`counters` are the integer loop variables that start as constants."""
        self.items, self.added = [] if last is None else [last], 0
        self._length = cf.stack_size(self.stack.stack) + size_of(self.before, 0)
        # How far each of these is past the length, if it keeps step with it.
        self._leads = {self._length: 0}
        if (length := self.before.shape[0]) != DYNAMIC:
            self._leads |= {counter: start - length for counter, start in counters.items()}
        self._trusted: set[Value] = set()

    def end_trip(self, nexts: Mapping[Value, Value]) -> None:
        for counter in self._trusted - {self._length}:
            if distance(counter, nexts[counter]) != self.added:
                raise RandomAccess(self)

    def _from_end(self, position: Size) -> int | None:
        if not isinstance(position, Value):
            return position if position < 0 else None
        for origin, lead in self._leads.items():
            if (apart := distance(origin, position)) is not None:
                self._trusted.add(origin)
                return apart + lead - self.added
        return None

    def length(self) -> Tensor:
        return self._length + self.added

    def read(self, position: Size) -> Value:
        offset = self._from_end(position)
        if offset is None or not -len(self.items) <= offset < 0:
            raise RandomAccess(self)
        return self.items[offset]

    def write(self, position: Size, item: Value) -> None:
        if self._from_end(position) != 0:
            raise RandomAccess(self)
        self.items.append(as_item(item, self.before))
        self.added += 1
        cf.tuple_push(self.stack.inlet, self.items[-1:])

    def whole(self, loop: Op) -> Tensor:
        """The list after `loop`."""
        stack, trips = self.stack, _trips(loop)
        count = cf.stack_size(stack.stack) if trips is None else trips * self.added
        (item,) = cf.entry_types(stack.stack.op)
        kind = item.with_shape((DYNAMIC, *item.shape))
        branch = pd_op.if_(cf.has_elements(stack.stack), [kind])
        with Builder(branch.then_block):
            (last,) = cf.tuple_pop(stack.outlet)

            def take(done: Value, rows: Value) -> Sequence[Tensor]:
                # The reshape refuses an item of another size, which might otherwise be broadcast.
                row = pd_op.reshape_as(*cf.tuple_pop(stack.outlet), last)
                return [rows.at[count - 2 - done].set(row)]

            rows = pd_op.full_with_tensor([count, *sizes_of(last)], 0, kind.dtype)
            cf.yield_(count_up(count - 1, take, [rows.at[-1].set(last)]))
        with Builder(branch.else_block):
            cf.yield_([pd_op.placeholder(shape=kind.shape, dtype=kind.dtype)])
        return pd_op.array_extend(self.before, branch.results[0])


def _trips(loop: Op) -> Tensor | None:
    """The number of trips of `while i < n: i += 1`, which is static if `n` is a size."""
    if (counter := counter_of(loop)) is None:
        return None
    return pd_op.maximum(entries(counter.stop)[0] - entries(counter.start)[0], 0)
