"""A view as steps from its storage: subscripts, transposes and reshapes.

Each step can be applied, inverted for a write, and often folded into a subscript that follows it,
so that `a.T[i][j] = v` writes one element.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from pir.core.building.value import Tensor, Value
from pir.core.ir.types import DYNAMIC, Shape
from pir.dialects import pd_op

Key = tuple[Any, ...]
SizeOf = Callable[[int], Any]
_WHOLE = slice(None)


def is_scalar(entry: Any) -> bool:
    if isinstance(entry, Value):
        return entry.ndim == 0 and entry.dtype.kind in "iu"
    return isinstance(entry, int | np.integer) and not isinstance(entry, bool)


def is_basic(key: Key) -> bool:
    """Whether NumPy gives a view for it, and not a copy."""
    return all(x is None or x is ... or isinstance(x, slice) or is_scalar(x) for x in key)


def holds_values(entry: Any) -> bool:
    """For a key, or one of its entries."""
    if type(entry) is slice:
        entry = entry.start, entry.stop, entry.step
    return any(map(holds_values, entry)) if type(entry) in (tuple, list) else type(entry) is Value


def _for_each_axis(key: Key, ndim: int) -> Key | None:
    """An integer or a slice for each axis, if the key is only that."""
    if not all(isinstance(x, slice) or is_scalar(x) for x in key if x is not ...):
        return None
    dots = next((k for k, x in enumerate(key) if x is ...), len(key))
    before, after = key[:dots], key[dots + 1 :]
    missing = ndim - len(before) - len(after)
    is_valid = missing >= 0 and not any(x is ... for x in after)
    return (*before, *[_WHOLE] * missing, *after) if is_valid else None


def is_whole(entry: Any) -> bool:
    return type(entry) is slice and entry.start is entry.stop is entry.step is None


def checked(index: Any, size: Any) -> Any:
    """`index` counted from the front. It raises `IndexError` when it is outside `size`."""
    if not (isinstance(index, Value) or isinstance(size, Value)):
        return range(size)[index]
    return pd_op.check_index(index, size)


class Subscript(NamedTuple):
    key: Key
    #: Of what it is applied to, as in the other steps.
    source: Shape

    def apply(self, x: Tensor) -> Tensor:
        return x[self.key]

    def update(self, x: Value, part: Value) -> Tensor:
        return pd_op.index_put(x, self.key, part)

    def absorb(self, key: Key, size_of: SizeOf) -> Key | None:
        if (own := _for_each_axis(self.key, len(self.source))) is None:
            return None
        kept = [axis for axis, entry in enumerate(own) if isinstance(entry, slice)]
        if (entries := _for_each_axis(key, len(kept))) is None:
            return None
        merged = list(own)
        for position, (axis, entry) in enumerate(zip(kept, entries)):
            if is_whole(own[axis]) or is_whole(entry):
                merged[axis] = own[axis] if is_whole(entry) else entry
            elif holds_values(own[axis]) or not is_scalar(entry):
                return None
            elif self.source[axis] == DYNAMIC:
                step = own[axis].step or 1
                start = -(step < 0) if own[axis].start is None else own[axis].start
                if (start < 0) != (step < 0):  # the axis may end before that start
                    return None
                merged[axis] = start + step * checked(entry, size_of(position))
            else:
                span = range(*own[axis].indices(self.source[axis]))
                merged[axis] = span.start + span.step * checked(entry, len(span))
        return tuple(merged)


class Transpose(NamedTuple):
    perm: tuple[int, ...]

    def apply(self, x: Tensor) -> Tensor:
        return x.transpose(self.perm)

    def update(self, x: Value, part: Value) -> Tensor:
        return part.transpose(np.argsort(self.perm).tolist())

    def absorb(self, key: Key, size_of: SizeOf) -> Key | None:
        entries = _for_each_axis(key, len(self.perm))
        kept = [axis for axis, entry in zip(self.perm, entries or ()) if isinstance(entry, slice)]
        if entries is None or kept != sorted(kept):
            return None
        return tuple(entries[k] for k in np.argsort(self.perm))


class Reshape(NamedTuple):
    shape: Shape
    source: Shape

    def apply(self, x: Tensor) -> Tensor:
        return x.reshape(self.shape)

    def update(self, x: Value, part: Value) -> Tensor:
        return part.reshape(self.source)

    def absorb(self, key: Key, size_of: SizeOf) -> Key | None:
        if len(key) != len(self.shape) or not all(map(is_scalar, key)):
            return None
        position: Any = 0
        for entry, size in zip(key, self.shape):
            position = position * size + checked(entry, size)
        strides = [math.prod(self.source[axis + 1 :]) for axis in range(len(self.source))]
        return tuple(position // stride % size for stride, size in zip(strides, self.source))


Step = Subscript | Transpose | Reshape
Steps = tuple[Step, ...]


def absorbed(steps: Steps, key: Key, size_of: Callable[[Steps, int], Any]) -> tuple[Steps, Key]:
    """The same part, through as few steps as possible. `size_of` counts an axis of a view."""
    with suppress(IndexError):  # the op that is built for it reports that
        while steps and (merged := steps[-1].absorb(key, partial(size_of, steps))) is not None:
            steps, key = steps[:-1], merged
    return steps, key


def applied(steps: Sequence[Step], x: Tensor) -> Tensor:
    for step in steps:
        x = step.apply(x)
    return x


def map_keys(function: Callable[[Any], Any], steps: Steps) -> Steps:
    """With `function` applied to each index, and to each bound of a slice."""

    def entry(x: Any) -> Any:
        return slice(*map(function, (x.start, x.stop, x.step))) if type(x) is slice else function(x)

    return tuple(
        x._replace(key=tuple(map(entry, x.key))) if type(x) is Subscript else x for x in steps
    )


def updated(steps: Sequence[Step], x: Value, part: Value) -> Any:
    """`x` with `part` in place of its view."""
    if not steps:
        return part
    first, *others = steps
    return first.update(x, updated(others, first.apply(x), part) if others else part)


def model_of(shape: Shape) -> Any:
    """A row-major array to try NumPy's view functions on. Its pages are never touched."""
    return np.empty(shape, np.uint8)


def _address(x: Any) -> int:
    return int(x.__array_interface__["data"][0])


def _is_same_view(a: Any, b: Any) -> bool:
    strides = (size == 1 or s == t for size, s, t in zip(a.shape, a.strides, b.strides))
    return a.shape == b.shape and _address(a) == _address(b) and all(strides)


def steps_to(view: Any, model: Any) -> Steps | None:
    """How to get a view of a `model_of`, unless it repeats elements or runs diagonally."""
    if not np.may_share_memory(view, model):
        return None
    if view.size == model.size and _is_same_view(view, model.reshape(view.shape)):
        return () if view.shape == model.shape else (Reshape(view.shape, model.shape),)
    corner = np.unravel_index(_address(view) - _address(model), model.shape)
    key, order = [slice(int(k), int(k) + 1) for k in corner], []
    for size, stride in zip(view.shape, view.strides):
        fits = (
            k for k, own in enumerate(model.strides) if model.shape[k] > 1 and stride % own == 0
        )
        if size > 1:
            if not stride or (axis := next(fits)) in order:
                return None
            start, step = key[axis].start, stride // model.strides[axis]
            key[axis] = slice(start, stop if (stop := start + size * step) >= 0 else None, step)
            order.append(axis)
    whole = tuple(_WHOLE if range(n)[x] == range(n) else x for x, n in zip(key, model.shape))
    steps: Steps = () if all(map(is_whole, whole)) else (Subscript(whole, model.shape),)
    if order != sorted(order):
        steps += (Transpose((*order, *(k for k in range(model.ndim) if k not in order))),)
    found = applied(steps, model)
    if found.size != view.size:
        return None
    steps += () if found.shape == view.shape else (Reshape(view.shape, found.shape),)
    return steps if _is_same_view(view, applied(steps, model)) else None


def without_traced_indices(steps: Steps) -> Steps | None:
    """Steps with the same strides, if all have static shapes."""
    plain: list[Step] = []
    for step in steps:
        if isinstance(step, Subscript):
            key = tuple(0 if isinstance(x, Value) else x for x in step.key)
            if holds_values(key):
                return None
            step = step._replace(key=key)
        plain.append(step)
    return tuple(plain)
