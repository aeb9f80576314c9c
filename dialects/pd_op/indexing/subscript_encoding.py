"""NumPy subscripts as an attribute: `x[i, :, 2:n]` has the key "?, :, 2:?" and operands i and n.

The window `x[i : i + 3]` has the key "?:+3".
"""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from pir.core.building.builder import current_builder, is_building
from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.definition import Namespace, Operand
from pir.core.diagnostics.errors import OutOfRangeError
from pir.core.ir.dynamic_sizes import require_known
from pir.core.ir.types import BOOL, DYNAMIC, INT64, Shape
from pir.core.operation import parent_of
from pir.dialects.pd_op.indexing.fixed_size_slices import Window
from pir.dialects.pd_op.shape.creation import full
from pir.dialects.pd_op.support.constant_analysis import constant_of

OPERAND = "?"


@lru_cache(maxsize=4096)
def entries(key: str) -> tuple[Any, ...]:
    """The subscript that `key` spells, with `OPERAND` where a run-time value goes."""

    def number(text: str) -> Any:
        return None if not text else text if text == OPERAND else int(text)

    def entry(text: str) -> Any:
        if text in ("None", "..."):
            return None if text == "None" else ...
        if text.startswith(f"{OPERAND}:+"):
            return Window(OPERAND, *map(int, text.split(":")[1:]))
        return slice(*map(number, text.split(":"))) if ":" in text else number(text)

    return tuple(entry(text.strip()) for text in key.split(",")) if key else ()


def fill(key: str, indices: Sequence[Any]) -> tuple[Any, ...]:
    """The subscript with its run-time values in place."""
    given = iter(indices)

    def filled(entry: Any) -> Any:
        if isinstance(entry, slice):
            return slice(filled(entry.start), filled(entry.stop), filled(entry.step))
        if isinstance(entry, Window):
            return Window(next(given), entry.span, entry.step)
        return next(given) if entry == OPERAND else entry

    return tuple(map(filled, entries(key)))


def is_mask(entry: Any) -> bool:
    return isinstance(entry, Value | np.ndarray) and entry.dtype == BOOL and entry.ndim > 0


def axes_named(entry: Any) -> int:
    return entry.ndim if is_mask(entry) else int(entry is not None and entry is not ...)


def with_axes(subscript: Sequence[Any], ndim: int) -> Iterator[tuple[Any, int]]:
    """Each entry, with the first axis that it applies to."""
    named = sum(map(axes_named, subscript))
    if named > ndim:
        raise OutOfRangeError(f"{named} indices are too many for rank {ndim}")
    if sum(entry is ... for entry in subscript) > 1:
        raise OutOfRangeError("a subscript can have only one ellipsis")
    axis = 0
    for entry in subscript:
        yield entry, axis
        axis += ndim - named if entry is ... else axes_named(entry)


def fits(index: int, size: int) -> bool:
    return size == DYNAMIC or -size <= index < size


def from_front(m: Namespace, index: Operand, size: Operand) -> Operand:
    """A negative index counts from the end."""
    return m.where(index < 0, index + size, index)


def for_numpy(key: str, indices: Sequence[Any], shape: Shape) -> tuple[Any, ...]:
    """The subscript for an array of `shape`."""
    subscript = fill(key, indices)
    if "+" not in key:
        return subscript
    return tuple(
        entry.as_slice(axis, shape[axis]) if isinstance(entry, Window) else entry
        for entry, axis in with_axes(subscript, len(shape))
    )


def encode(subscript: Sequence[Any], shape: Shape) -> tuple[str, list[Tensor]]:
    """The key and the run-time operands for a subscript that holds no mask."""
    indices: list[Tensor] = []
    # A loop or branch may never run, so an index in it fails only when it does.
    may_not_run = is_building() and parent_of(current_builder().block) is not None

    def operand(x: Any) -> str:
        x = as_tensor(np.zeros(0, INT64) if isinstance(x, list) and not x else x)
        if x.dtype.kind not in "iu":
            raise OutOfRangeError(f"indices must be integers, not {x.dtype}")
        indices.append(x)
        return OPERAND

    def number(x: Any) -> str:
        require_known(x)
        if isinstance(x, int | np.integer) and not isinstance(x, bool):
            return str(operator.index(x))
        return "" if x is None else operand(x)

    def bound(x: Any) -> str:
        known = constant_of(x) if isinstance(x, Value) else None
        return number(x if known is None else known)

    def text(entry: Any, axis: int) -> str:
        if entry is None or entry is ...:
            return "None" if entry is None else "..."
        if isinstance(entry, slice):
            return ":".join(map(bound, (entry.start, entry.stop, entry.step))).removesuffix(":")
        if isinstance(entry, Window):
            return f"{operand(entry.start)}:+{entry.span}:{entry.step}".removesuffix(":1")
        if (
            isinstance(entry, int | np.integer)
            and may_not_run
            and not fits(int(entry), shape[axis])
        ):
            return operand(full((), entry, INT64))
        return number(entry)

    return ", ".join(text(*pair) for pair in with_axes(subscript, len(shape))), indices
