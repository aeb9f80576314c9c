"""The inner loop of a matrix product: a tile of the result, summed in registers."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from pir.core.types import DType
from pir.lowering.codegen.function import Function
from pir.lowering.codegen.index import LANE, Position
from pir.lowering.codegen.lanes import Lanes, Variable
from pir.lowering.codegen.nests import lanes_for, loop

_IN_FLIGHT = 8  # independent multiply-adds that keep a core's pipelines full


class Tile(NamedTuple):
    rows: int
    columns: int

    @classmethod
    def choose(cls, fn: Function, m: int, n: int, dtype: DType) -> Tile:
        """The one that covers an `m` by `n` result in the fewest cycles."""
        lanes = lanes_for(fn, dtype)

        def cycles(tile: Tile) -> float:
            return sum(
                across * down * _step_cost(height, -(-width // lanes))
                for across, width in _cover(n, tile.columns)
                for down, height in _cover(m, tile.rows)
            )

        tiles = [
            cls(rows, vectors * lanes)
            for vectors in (1, 2, 3, 4, 8)
            for rows in range(1, min(m, 8) + 1)
            if (vectors - 1) * lanes < n
            and rows * vectors + min(rows, vectors) + 1 <= fn.vector_registers - 2
        ]
        return min(tiles, key=cycles)


def _cover(count: int, size: int) -> list[tuple[int, int]]:
    return [(count // size, size), (count % size > 0, count % size)]


def _step_cost(rows: int, vectors: int) -> float:
    """A step is bound by its multiplications or its loads, which hinder each other a little."""
    loads = rows + 1.5 * vectors
    return max(rows * vectors, loads) + 0.25 * loads


def multiply(
    fn: Function,
    dtype: DType,
    tile: Tile,
    depth: Position,
    most_depth: int,
    left: Callable[[int, Position], Lanes],
    right: Callable[[Position, Position], Lanes],
    keep: Callable[[int, Position, Lanes], None],
) -> None:
    """`keep(row, column, sum(left(row, k) * right(k, column) for k in range(depth)))`."""
    lanes = lanes_for(fn, dtype)
    vectors = [(start, min(lanes, tile.columns - start)) for start in range(0, tile.columns, lanes)]
    # A small tile sums every other step apart, so that no step waits for the one before.
    ways = max(1, min(_IN_FLIGHT // (tile.rows * len(vectors)), most_depth // 8))
    ways = next(
        n for n in range(ways, 0, -1) if n == 1 or (isinstance(depth, int) and depth % n == 0)
    )
    zero = Lanes.constant(fn, 0, dtype).widened(lanes)
    sums = [[[Variable(zero) for _ in vectors] for _ in range(tile.rows)] for _ in range(ways)]

    def step(first: Position) -> None:
        for way, rows in enumerate(sums):
            factors = []
            for start, active in vectors:
                with fn.lanes(lanes, active):
                    factors.append(right(first + way, start + LANE).astype(dtype))
            for row, totals in enumerate(rows):
                factor = left(row, first + way).astype(dtype).widened(lanes)
                for total, other in zip(totals, factors):
                    total.set(total.get() + factor * other)

    with fn.lanes(1):
        loop(fn, 0, depth, step, ways, most_depth)
    for row in range(tile.rows):
        for position, (start, active) in enumerate(vectors):
            with fn.lanes(lanes, active):
                total = functools.reduce(operator.add, (way[row][position].get() for way in sums))
                keep(row, start + LANE, total)
