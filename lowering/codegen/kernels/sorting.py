"""Sorting values in vectors, by Batcher's bitonic network.

The line lies in a table with a column for each lane, and is sorted down the first column, then
down the second, and so on. So most steps compare whole rows, and only a few shuffle lanes.
"""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import numpy as np

from pir.core.definition.emitter import SizedType
from pir.core.ir.types import BOOL, FLOAT32, FLOAT64, INT32, INT64, UINT64
from pir.core.support.integer_math import next_power_of_two
from pir.lowering.codegen.llvm.affine import LANE, Affine, Position, as_vector
from pir.lowering.codegen.llvm.vector import Operand, Vector, select
from pir.lowering.codegen.math.floats import bits_of
from pir.lowering.codegen.math.scalar_math import maximum, minimum
from pir.lowering.codegen.tensors.loops import lanes_for, loop
from pir.lowering.codegen.tensors.sizes import bit_length, divided, estimate, new_size
from pir.lowering.codegen.tensors.tensor import Memory, Tensor

if TYPE_CHECKING:
    from pir.lowering.codegen.emitter import Emitter


def sort_line(g: Emitter, target: Memory, line: Tensor) -> None:
    """Fill `target` with the elements of `line` in ascending order, NaN last. It has some."""
    size, is_float = line.size, line.dtype.kind == "f"
    is_narrow = np.can_cast(line.dtype, FLOAT32 if is_float else INT32)
    integers, floats = (INT32, FLOAT32) if is_narrow else (INT64, FLOAT64)
    width = lanes_for(g.fn, integers)
    if isinstance(size, int):
        height = max(next_power_of_two(size) // width, 2)
    else:
        rows = 1 << as_vector(g.fn, bit_length(g.fn, divided(g.fn, size - 1, width)[0]))
        height = new_size(maximum(rows, 2), estimate(size) // width)

    top_bit = np.iinfo(INT64).min if line.dtype == UINT64 else 0  # flipped, it compares as signed

    def key_of(m: Operand, x: Operand) -> Operand:
        if is_float:
            return _in_order(bits_of(select(x != x, math.nan, x)))
        return x.astype(integers) ^ top_bit

    def value_of(m: Operand, key: Vector) -> Operand:
        return _in_order(key).view(floats) if is_float else key ^ top_bit

    keys = g.scratch((height * width,), integers)
    g.copy(keys, g.splat(SizedType(keys.shape, integers), np.iinfo(integers).max))
    g.copy(keys.window(0, 0, size), g.map(SizedType(line.shape, integers), key_of, line))
    table = keys.reshaped((height, width))
    _sort_table(table)
    ordered = g.stored(table.permuted((1, 0))).reshaped(keys.shape).window(0, 0, size)
    g.copy(target, g.map(SizedType(line.shape, line.dtype), value_of, ordered))


def _in_order(bits: Operand) -> Operand:
    """The bits of floats as integers that compare as those do, or the other way round."""
    return select(bits < 0, bits ^ np.iinfo(bits.dtype).max, bits)


def _sort_table(table: Memory) -> None:
    """Two sorted runs become one if each meets the other's mirror image, and then `_halve`s."""
    fn, (height, width) = table.fn, table.shape
    levels = bit_length(fn, height) - 1

    def merge_in_columns(level: Position) -> None:
        run: Operand = 1 << as_vector(fn, level)
        _order_rows(table, run, 2 * run - 1)
        _halve(table, level)

    def merge_columns(run: int) -> None:
        def order_with_mirror_image(row: Position) -> None:
            with fn.lanes(width):
                places = [row, LANE], [height - 1 - row, LANE]
                pair = [table.load(place) for place in places]
                for place, mine, theirs in zip(places, pair, reversed(pair)):
                    mine = _order_lanes(mine, theirs, 2 * run - 1)
                    for level in reversed(range(run.bit_length() - 1)):
                        mine = _order_lanes(mine, mine, 2**level)
                    table.store(place, mine)

        loop(fn, 0, divided(fn, height, 2)[0], order_with_mirror_image)
        _halve(table, levels)

    loop(fn, 0, levels, merge_in_columns)
    for level in range(width.bit_length() - 1):
        merge_columns(2**level)


def _halve(table: Memory, levels: Position) -> None:
    """Order the rows that are `2 ** (levels - 1)` apart, then those half as far, down to 1."""

    def step(done: Position) -> None:
        distance = 1 << as_vector(table.fn, levels - 1 - done)
        _order_rows(table, distance, distance)

    loop(table.fn, 0, levels, step)


def _order_rows(table: Memory, bit: Operand, flipped: Operand) -> None:
    """Each row whose number lacks `bit` takes the lesser keys of it and of `row ^ flipped`."""
    fn, (height, width) = table.fn, table.shape

    def order(pair: Position) -> None:
        number: Operand = as_vector(fn, pair)
        row = number + (number & -bit)
        first, second = [Affine.of(row), LANE], [Affine.of(row ^ flipped), LANE]
        with fn.lanes(width):
            a, b = table.load(first), table.load(second)
            table.store(first, minimum(a, b))
            table.store(second, maximum(a, b))

    loop(fn, 0, divided(fn, height, 2)[0], order)


def _order_lanes(mine: Vector, theirs: Vector, flipped: int) -> Vector:
    """Each lane of `mine` meets `lane ^ flipped` of `theirs`. The earlier one takes the lesser."""
    partners = [lane ^ flipped for lane in range(mine.width)]
    is_earlier = Vector.constants(mine.fn, [lane < k for lane, k in enumerate(partners)], BOOL)
    theirs = theirs.shuffled(partners)
    return select(is_earlier, minimum(mine, theirs), maximum(mine, theirs))
