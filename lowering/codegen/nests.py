"""Loop nests over a shape, with explicit vectors and masked tails."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from pir.core.types import INT64, DType, Shape
from pir.lowering.codegen.function import Function
from pir.lowering.codegen.index import LANE, Affine, Position, as_lanes
from pir.lowering.codegen.lanes import Variable
from pir.lowering.codegen.tensors import Index, Memory, Tensor, all_indices, long_axes
from pir.lowering.fusion import MOST_IN_REGISTERS


def lanes_for(fn: Function, dtype: DType) -> int:
    """How many elements fill a vector. Narrow ones count as 4 bytes, as they are often widened."""
    return fn.vector_bytes // max(dtype.itemsize, 4)


def next_power_of_two(count: int) -> int:
    return 1 << max(count - 1, 0).bit_length()


def loop(
    fn: Function,
    start: Position,
    stop: Position,
    body: Callable[[Position], None],
    step: int = 1,
    most_trips: int | None = None,
) -> None:
    """`for i in range(start, stop, step): body(i)`, for a positive step."""
    if isinstance(start, int) and isinstance(stop, int):
        most_trips = len(range(start, stop, step))
        if most_trips <= 1:
            return body(start) if most_trips else None
    first, end = as_lanes(fn, start), as_lanes(fn, stop)
    counter = Variable(first)

    def trip() -> str:
        position = counter.get()
        body(Affine.of(position))
        counter.set(following := position.like(f"add nsw {position}, {step}", INT64))
        again: str = (following < end).name
        return again

    fn.repeat((first < end).name, trip, most_trips)


def strips(fn: Function, count: int, width: int, body: Callable[[Position], None]) -> None:
    """Cover `count` positions with vectors of `width`, and what is left with one narrower."""

    def strip(start: Position, active: int) -> None:
        with fn.lanes(next_power_of_two(active), active):
            body(start + LANE if active > 1 else start)

    whole = count - count % width
    loop(fn, 0, whole, lambda start: strip(start, width), width)
    if whole < count:
        strip(whole, count - whole)


def flattened(shape: Shape, flat_from: int) -> Shape:
    """`shape` with its axes from `flat_from` on merged into the last long one."""
    merged = [axis for axis in long_axes(shape) if axis >= flat_from]
    total = math.prod(shape[flat_from:])
    return tuple(
        n if k not in merged else total if k == merged[-1] else 1 for k, n in enumerate(shape)
    )


def nest(fn: Function, shape: Shape, body: Callable[[Index], None], width: int = 1) -> None:
    """Call `body` for each index in row-major order, `width` at a time along the last long axis."""

    def descend(index: list[Position], axes: Sequence[int]) -> None:
        if not axes:
            return body(index)

        def at(position: Position) -> None:
            descend([*index[: axes[0]], position, *index[axes[0] + 1 :]], axes[1:])

        if len(axes) == 1 and width > 1:
            strips(fn, shape[axes[0]], width, at)
        else:
            loop(fn, 0, shape[axes[0]], at)

    if math.prod(shape):
        descend([0] * len(shape), long_axes(shape))


def each(fn: Function, shape: Shape, body: Callable[[Index], None], width: int = 1) -> None:
    """Like `nest`, but unrolled for a shape whose tensors live in registers."""
    if math.prod(shape) > MOST_IN_REGISTERS:
        return nest(fn, shape, body, width)
    for index in all_indices(shape):
        body(index)


def copy(target: Memory, source: Tensor) -> None:
    if target.is_same_as(source):
        return
    fn, shape = target.fn, target.shape
    if target.size > MOST_IN_REGISTERS:
        shape = flattened(shape, max(target.flat_from, source.flat_from))
    each(
        fn,
        shape,
        lambda index: target.store(index, source.load(index)),
        lanes_for(fn, target.dtype),
    )
