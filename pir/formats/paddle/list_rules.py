"""Paddle's tensor arrays, which become one tensor with the items along its first axis.

Appending to that tensor copies it, so a loop that only appends pushes the items on a stack instead.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from pir.core.building.builder import Builder
from pir.core.building.value import Tensor, Value
from pir.core.ir.types import DYNAMIC, INT64, TensorType
from pir.core.operation import Op
from pir.dialects import cf, pd_op
from pir.dialects.pd_op.control.loops import count_up, counter_of
from pir.dialects.pd_op.shape.dynamic_shapes import Size, size_of, sizes_of
from pir.dialects.pd_op.support.constant_analysis import distance
from pir.dialects.pd_op.support.promotion import convert
from pir.dialects.pd_op.support.shape_rules import normalise_axis
from pir.formats.paddle.operands import as_item, entries, sizes
from pir.formats.paddle.rules import rule
from pir.formats.paddle.shape_rules import flatten


class RandomAccess(Exception):
    """The loop uses more of a list than its end, so it has to carry all of it."""

    def __init__(self, tail: Tail) -> None:
        self.tail = tail


class Tail:
    """The end of an append-only list, as a loop body sees it. `before` is the list on entry."""

    def __init__(self, before: Value) -> None:
        self.before, self.stack = before, cf.stack_create(tape=True)

    def begin_iteration(self, last: Value | None, counters: Mapping[Value, int]) -> None:
        """`counters` are the integer loop variables that start as constants."""
        self.items, self.added = [] if last is None else [last], 0
        self._length = cf.stack_size(self.stack.stack) + size_of(self.before, 0)
        # Each counter's offset from the length, assuming that they grow alike.
        self._offsets = {self._length: 0}
        if (length := self.before.shape[0]) != DYNAMIC:
            self._offsets |= {counter: start - length for counter, start in counters.items()}
        self._assumed: set[Value] = set()  # those for which `end_iteration` must check that

    def end_iteration(self, nexts: Mapping[Value, Value]) -> None:
        for counter in self._assumed - {self._length}:
            if distance(counter, nexts[counter]) != self.added:
                raise RandomAccess(self)

    def _from_end(self, position: Size) -> int | None:
        if not isinstance(position, Value):
            return position if position < 0 else None
        for origin, offset in self._offsets.items():
            if (apart := distance(origin, position)) is not None:
                self._assumed.add(origin)
                return apart + offset - self.added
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

    def materialise(self, loop: Op) -> Tensor:
        """The list after `loop`."""
        stack, iterations = self.stack, _iteration_count(loop)
        count = cf.stack_size(stack.stack) if iterations is None else iterations * self.added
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


def _iteration_count(loop: Op) -> Tensor | None:
    """The iteration count of `while i < n: i += 1`, which is static if `n` is a size."""
    if (counter := counter_of(loop)) is None:
        return None
    return pd_op.maximum(entries(counter.stop)[0] - entries(counter.start)[0], 0)


def empty_list(item: TensorType) -> Tensor:
    return pd_op.full((0, *(max(size, 0) for size in item.shape)), 0, item.dtype)


@rule()
def array_length(array: Value | Tail) -> Tensor:
    return pd_op.unsqueeze(array.length() if isinstance(array, Tail) else pd_op.numel(array, 0), 0)


@rule("array_read", "slice_array_dense")
def _read(array: Value | Tail, position: Value) -> Tensor:
    (at,) = sizes(position)
    return array.read(at) if isinstance(array, Tail) else array[at]


@rule()
def slice_array(array: Value, start: Value, stop: Value) -> Tensor:
    return array[slice(*sizes([start, stop]))]


@rule(result_count=2, writes=0)
def array_pop(array: Value, *, index: int) -> tuple[Tensor, Tensor]:
    before = array[:index]
    return before if index == -1 else pd_op.array_extend(before, array[index + 1 :]), array[index]


@rule(writes=0)
def array_write_(array: Value | Tail, item: Value, position: Value) -> Tensor:
    (at,) = sizes(position)
    if isinstance(array, Tail):
        array.write(at, item)
        return array
    items = pd_op.unsqueeze(as_item(item, array), 0)
    if not isinstance(at, Value):
        is_at_end = at == array.shape[0]
    else:
        is_at_end = bool(at.op and at.op.definition is pd_op.numel and at.op.inputs[0] is array.ssa)
    if is_at_end:
        return pd_op.array_extend(array, items)
    added = convert(pd_op.greater_equal(at, size_of(array, 0)), INT64)
    return pd_op.index_put(pd_op.array_extend(array, items[:added]), at, items[0])


@rule()
def array_to_tensor(array: Value, *, axis: int, use_stack: bool) -> Tensor:
    axis = normalise_axis(axis, array.ndim if use_stack else array.ndim - 1)
    moved = array.transpose(*range(1, axis + 1), 0, *range(axis + 1, array.ndim)) if axis else array
    return moved if use_stack else flatten(moved, start_axis=axis, stop_axis=axis + 1)
