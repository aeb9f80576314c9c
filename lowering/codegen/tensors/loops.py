"""Loop nests over a shape, with explicit vectors and masked tails."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from itertools import pairwise, product

from pir.core.ir.types import INT64, DType
from pir.core.support.integer_math import next_power_of_two, rounded_up
from pir.lowering.codegen.llvm.affine import LANE, Affine, Position, as_vector
from pir.lowering.codegen.llvm.function import Function
from pir.lowering.codegen.llvm.vector import Variable
from pir.lowering.codegen.math.scalar_math import minimum, truncated_divide
from pir.lowering.codegen.tensors.accesses import Index, long_axes
from pir.lowering.codegen.tensors.sizes import Shape, Size, is_within, last_block, most
from pir.lowering.codegen.tensors.tensor import MAX_IN_REGISTERS, all_indices


def lanes_for(fn: Function, dtype: DType) -> int:
    """How many elements fill a vector. Narrow ones count as 4 bytes, as they are often widened."""
    return fn.vector_bytes // max(dtype.itemsize, 4)


def loop(
    fn: Function,
    start: Position,
    stop: Position,
    body: Callable[[Position], None],
    step: int = 1,
    max_iterations: int | None = None,
) -> None:
    """`for i in range(start, stop, step): body(i)`, for a positive step."""
    steps = range(start, stop, step) if isinstance(start, int) and isinstance(stop, int) else None
    if steps is not None and (max_iterations := len(steps)) <= 1:
        return body(start) if steps else None
    if max_iterations == 0:
        return None
    first, end = as_vector(fn, start), as_vector(fn, stop)
    counter = Variable(first)

    def iteration() -> str:
        position = counter.get()
        if steps:
            fn.bounds[position.name] = steps[0], steps[-1]
        body(Affine.of(position))
        counter.set(following := position.like(f"add nsw {position}, {step}", INT64))
        again: str = (following < end).name
        return again

    fn.repeat((first < end).name, iteration, max_iterations)


def strips(
    fn: Function,
    count: Size,
    width: int,
    body: Callable[[Position], None],
    splits: Iterable[int] = (),
) -> None:
    """Strip-mine `count` positions into vectors of `width`, and one narrower for the tail.

    The loop is split at each of the `splits`.
    """

    def strip(start: Position, active: Size) -> None:
        with with_lanes(
            fn, next_power_of_two(active) if isinstance(active, int) else width, active
        ):
            body(start if active == 1 else start + LANE)

    if not isinstance(count, int):
        return blocks(fn, count, width, strip)
    whole = count - count % width
    ends = {end for split in splits for end in (split // width * width, rounded_up(split, width))}
    for start, stop in pairwise(sorted({0, whole, *(end for end in ends if 0 < end < whole)})):
        loop(fn, start, stop, lambda start: strip(start, width), width)
    if whole < count:
        strip(whole, count - whole)


def with_lanes(fn: Function, width: int, active: Size) -> AbstractContextManager[None]:
    """Vectors of `width`, of which the first `active` lanes are in bounds."""
    return fn.lanes(width, active if isinstance(active, int) else as_vector(fn, active))


def blocks(fn: Function, count: Size, size: int, body: Callable[[Position, Size], None]) -> None:
    """`body(start, size)` for each whole block, and then for what is left."""
    if isinstance(count, int):
        loop(fn, 0, count - count % size, lambda start: body(start, size), size)
        if count % size:
            body(count - count % size, count % size)
    elif size == 1:
        loop(fn, 0, count, lambda start: body(start, 1), max_iterations=most(fn, count))
    else:
        with fn.when((as_vector(fn, count) > 0).name):
            whole, rest = last_block(fn, count, size)
            loop(fn, 0, whole * size, lambda start: body(start, size), size, most(fn, whole))
            body(whole * size, rest)


def at_most(fn: Function, position: Position, limit: Position) -> Position:
    return Affine.of(minimum(as_vector(fn, position), as_vector(fn, limit)))


def quotient(fn: Function, position: Position, size: int) -> Position:
    if isinstance(position, int):
        return position // size
    return position if size == 1 else Affine.of(truncated_divide(as_vector(fn, position), size))


def unravelled(fn: Function, number: Position, shape: Shape) -> list[Position]:
    """The index of the element with this number in row-major order."""
    index: list[Position] = []
    for size in reversed(shape[1:]):
        whole = quotient(fn, number, size)
        index, number = [number - whole * size, *index], whole
    return [number, *index]


def with_position(index: Index, axis: int, position: Position) -> Index:
    return [*index[:axis], position, *index[axis + 1 :]]


def loops(
    fn: Function, index: Index, sizes: Mapping[int, Size], body: Callable[[Index], None]
) -> None:
    """A loop for each axis in `sizes`, outermost first. `index` gives the other positions."""
    if not sizes:
        return body(index)
    (axis, size), *inner = sizes.items()
    blocks(fn, size, 1, lambda i, _: loops(fn, with_position(index, axis, i), dict(inner), body))


def unrolled(index: Index, sizes: Mapping[int, int]) -> list[Index]:
    places = (dict(zip(sizes, positions)) for positions in product(*map(range, sizes.values())))
    return [[place.get(axis, position) for axis, position in enumerate(index)] for place in places]


def each(fn: Function, shape: Shape, body: Callable[[Index], None], width: int = 1) -> None:
    """Call `body` for each index in row-major order, `width` at a time along the last long axis."""
    sizes = {axis: shape[axis] for axis in long_axes(shape)}
    if is_within(math.prod(shape), MAX_IN_REGISTERS):
        for index in all_indices(shape):
            body(index)
        return
    last, size = sizes.popitem()

    def row(index: Index) -> None:
        strips(fn, size, width, lambda i: body(with_position(index, last, i)))

    loops(fn, [0] * len(shape), sizes, row)
