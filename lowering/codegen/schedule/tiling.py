"""Tiling: fuses the outermost loops of several tasks, and cuts that loop into blocks.

A producer's block is then still in the cache for its consumer, and blocks can run in parallel.

    t = x @ w               parallel for rows in blocks:
    y = tanh(t)        ->       t = x[rows] @ w         # t shrinks to one block
                                y[rows] = tanh(t)
"""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator
from functools import partial

from pir.core.ir.types import INT8, INT64
from pir.core.support.integer_math import blocks_in, rounded_up
from pir.lowering.codegen.llvm.affine import Affine, Position, as_vector, content_of, exact_quotient
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Vector
from pir.lowering.codegen.math.scalar_math import minimum
from pir.lowering.codegen.schedule.tasks import MAX_FUSED_OPS, Task
from pir.lowering.codegen.tensors.accesses import Footprint
from pir.lowering.codegen.tensors.arena import Buffer
from pir.lowering.codegen.tensors.loops import blocks, loop
from pir.lowering.codegen.tensors.memoisation import emit_or_call, parallel_for
from pir.lowering.codegen.tensors.sizes import (
    Size,
    are_static,
    divided,
    estimate,
    is_at_least,
    is_within,
    new_size,
)
from pir.lowering.codegen.tensors.tensor import on_stack

_BLOCK_BYTES = 1 << 14  # of one tensor
_MIN_BLOCK_BYTES = 1 << 12
_MAX_LOCAL_BYTES = 1 << 18  # on a thread's stack
_MAX_TASKS = 32


class Tiling:
    """The rows of each task are cut into the same number of `units`, and a block is some units."""

    def __init__(self, fn: Function, first: Task) -> None:
        self.fn, self.tasks, self.units = fn, [first], first.rows
        self.touched, self.written = dict(first.touched), dict(first.written)

    def try_fuse(self, other: Tiling) -> bool:
        """Add the one task of `other`, if each of its units depends only on the same unit here."""
        (task,) = other.tasks
        tasks, units = [*self.tasks, task], _common_units(self.units, task.rows)
        if units is None or len(tasks) > _MAX_TASKS or sum(x.ops for x in tasks) > MAX_FUSED_OPS:
            return False
        if estimate(units) < min(estimate(self.units), estimate(task.rows), 8):
            return False
        if _max_blocks(tasks) < min(4, max(_max_blocks(self.tasks), _max_blocks([task]))):
            return False
        conflicts = (task.touched.keys() & self.written) | (task.written.keys() & self.touched)
        if not all(_footprint(tasks, units, buffer) for buffer in conflicts):
            return False
        self.tasks, self.units = tasks, units
        self.touched |= task.touched
        self.written |= task.written
        return True

    def _units_per_block(self) -> int:
        rows = {task: _rows_per_unit(task, self.units) for task in self.tasks}
        unit_bytes = max(task.row_bytes * count for task, count in rows.items())
        wanted = min(_BLOCK_BYTES, max(unit_bytes * estimate(self.units) // 8, _MIN_BLOCK_BYTES))
        size = 1 << max(wanted // max(unit_bytes, 1), 1).bit_length() - 1
        least = max(blocks_in(task.min_rows, count) for task, count in rows.items())
        step = math.lcm(*(_aligned_units(task, self.units) for task in self.tasks))
        least = rounded_up(least, step)
        size = rounded_up(size, least)
        if not isinstance(self.units, int):
            return size
        # With a divisor, no code is needed for a last, shorter block.
        nearby = range(size, size // 2, -1) if size < 16 else range(size, size // 2, -16)
        return next((n for n in nearby if self.units % n == 0 and n % least == 0), size)

    def emit(self, private: Collection[Buffer]) -> None:
        """The `private` buffers are used nowhere else, so each shrinks to one block's part."""
        fn, size = self.fn, self._units_per_block()
        if estimate(self.units) < 2 * size and not any(task.has_own_frame for task in self.tasks):
            for task in self.tasks:
                fn.maybe_split()
                for buffer in task.stored():
                    if buffer.pending_allocation:
                        buffer.touch(fn)
                emit_or_call(fn, partial(task.emit, 0, task.rows, 0))
            return
        local = dict(self._local(private, size))
        kept = [x for task in self.tasks for x in task.stored() if x not in local]
        for buffer in kept:
            buffer.touch(fn)
        for buffer in local:
            buffer.pending_allocation = None
        count = divided(fn, self.units + size - 1, size)[0]
        for task in self.tasks:
            task.prepare(count)

        def some_blocks(first: str, stop: str) -> None:
            start, end = Vector(fn, first, INT64), Vector(fn, stop, INT64)
            storage = {x: on_stack(fn, (nbytes,), INT8).buffer for x, (_, nbytes) in local.items()}

            def block(number: Position, units: Size) -> None:
                for buffer, (footprint, _) in local.items():
                    ahead = footprint.offset + footprint.low + number * (footprint.step * size)
                    shift = as_vector(fn, -ahead * buffer.itemsize)
                    buffer.pointer = fn.emit(
                        f"getelementptr i8, ptr {storage[buffer].pointer}, {shift}"
                    )
                self._emit_block(number, number * size, units)

            def whole_or_last(number: Position) -> None:
                left = as_vector(fn, self.units - number * size)
                block(number, 1 if size == 1 else new_size(minimum(left, size), size, size))

            if not isinstance(self.units, int):
                return loop(fn, Affine.of(start), Affine.of(end), whole_or_last)
            whole, rest = divmod(self.units, size)
            if whole:
                last = Affine.of(minimum(end, whole) if rest else end)
                loop(fn, Affine.of(start), last, lambda number: block(number, size), 1, whole)
            if rest:
                with fn.when((end > whole).name):
                    block(whole, rest)

        is_static = are_static(*(task.iterations for task in self.tasks))
        parallel_for(fn, count, some_blocks, None if is_static else self._work)
        for buffer in kept:
            buffer.touch(fn)
        for buffer in local:
            buffer.is_used = False
        for task in self.tasks:
            task.finish()

    def _emit_block(self, number: Position, start: Position, units: Size) -> None:
        def strip(offset: Position, count: Size) -> None:
            for task in self.tasks:
                rows = _rows_per_unit(task, self.units)
                task.emit((start + offset) * rows, count * rows, number)

        height = max(task.strip_rows // _rows_per_unit(task, self.units) for task in self.tasks)
        if not height or any(task.min_rows > 1 and not task.strip_rows for task in self.tasks):
            return strip(0, units)
        for task in self.tasks:
            task.begin_strips(number)
        blocks(self.fn, units, height, strip)

    def _work(self) -> Vector:
        sixteenths = (x.iterations * math.ceil(16 * x.work_per_iteration) for x in self.tasks)
        work: Vector = as_vector(self.fn, sum(sixteenths)) >> 4
        return work

    def _local(
        self, private: Collection[Buffer], size: int
    ) -> Iterator[tuple[Buffer, tuple[Footprint, int]]]:
        budget = _MAX_LOCAL_BYTES
        for buffer in dict.fromkeys(x for task in self.tasks for x in task.stored()):
            if buffer in private and (footprint := _footprint(self.tasks, self.units, buffer)):
                nbytes = footprint.step * size * buffer.itemsize
                if is_within(nbytes, budget):
                    budget -= nbytes
                    yield buffer, (footprint, nbytes)


def _common_units(a: Size, b: Size) -> Size | None:
    """Their greatest common divisor, if both are constant multiples of it."""
    symbols = exact_quotient(a, content_of(a))
    if symbols is None or symbols != exact_quotient(b, content_of(b)):
        return None
    return symbols * math.gcd(content_of(a), content_of(b))


def _rows_per_unit(task: Task, units: Size) -> int:
    return content_of(task.rows) // content_of(units)


def _aligned_units(task: Task, units: Size) -> int:
    return task.row_alignment // math.gcd(task.row_alignment, _rows_per_unit(task, units))


def _max_blocks(tasks: Collection[Task]) -> int:
    return min(estimate(task.rows) // task.min_rows for task in tasks)


def _footprint(tasks: Collection[Task], units: Size, buffer: Buffer) -> Footprint | None:
    """What a unit touches of `buffer`, if no other unit touches any of that."""
    total = None
    for task in (task for task in tasks if buffer in task.touched):
        for footprint in task.footprints_in[buffer]:
            if footprint is None or not is_at_least(footprint.step, 1):
                return None
            footprint = footprint.of_rows(_rows_per_unit(task, units))
            if (total := (total or footprint).union(footprint)) is None:
                return None
    return total
