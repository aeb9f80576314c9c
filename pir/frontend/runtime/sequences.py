"""What a `for` can count through without unrolling: ranges, arrays, and what is made of those."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from pir.core.diagnostics.errors import Error
from pir.dialects import pd_op
from pir.frontend.tracers.boundary import call_on_values, present, python_number
from pir.frontend.tracers.growing_lists import GrowingList
from pir.frontend.tracers.session import current
from pir.frontend.tracers.tracer import Array, Scalar, Tracer

_ENDLESS = 2**48  # days of running


class Counted(NamedTuple):
    """`item(k)` for each `k` from `start` up to `stop`. Either may be traced."""

    start: Any
    stop: Any
    item: Callable[[Any], Any]

    def at(self, position: Any) -> Any:
        return self.item(position if _is_zero(self.start) else self.start + position)

    @property
    def length(self) -> Any:
        """It may be negative."""
        return self.stop if _is_zero(self.start) else self.stop - self.start


def _is_zero(x: Any) -> bool:
    return type(x) is int and x == 0


def as_counted(items: Any) -> Counted | None:
    if type(items := present(items)) is range:
        return _range(items.start, items.stop, items.step)
    if isinstance(items, Array | GrowingList):
        item = items.__getitem__ if isinstance(items, Array) else items.item_in_loop
        return Counted(0, items.length(), item)
    return items if type(items) is Counted else None


def iterate(items: Any) -> Iterator[Any]:
    if type(items := present(items)) is Counted:
        current().births.add(counting := map(items.item, range(items.start, items.stop)))
        return counting
    found: Iterator[Any] = current().call(iter, items)
    return found


def _integer(x: Any) -> Any:
    if not isinstance(x := present(x), Tracer) or x.is_constant:
        return operator.index(x)
    if x.ndim or x.dtype.kind in "fc":
        raise RangeError(f"range takes integers, not {x.dtype}{list(x.static_shape) or ''}")
    return python_number(x, np.int64)


class RangeError(Error, TypeError):
    """Python would refuse it too."""


def _range(*bounds: Any) -> Counted:
    start, stop, step = map(_integer, (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3])
    if isinstance(step, Scalar):
        current().sources.prefer_static([step.value])
        options = {"problem": "the step of a range cannot be zero"}
        step = python_number(call_on_values(pd_op.check_count, [step, step != 0], options))
    elif step in (0, 1):
        range(0, 0, step)  # which raises for zero
        return Counted(start, stop, lambda k: k)
    elif step == -1:
        return Counted(0, start - stop, lambda k: start - k)
    return Counted(0, -((start - stop) // step), lambda k: start + k * step)


def _enumerate(items: Counted, start: Any = 0) -> Counted:
    start = _integer(start)
    return Counted(0, items.length, lambda k: (k if _is_zero(start) else start + k, items.at(k)))


def _zip(*parts: Counted) -> Counted:
    length = reduce(lambda a, b: current().call(min, a, b), (x.length for x in parts))
    return Counted(0, length, lambda k: tuple(x.at(k) for x in parts))


def _reversed(items: Counted) -> Counted:
    last = items.stop - 1
    return Counted(0, items.length, lambda k: items.item(last - k))


def make_sequence(function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """A call in the header of a loop."""
    if function is range and not kwargs and 1 <= len(args) <= 3:
        return _range(*args)
    if function is itertools.count and not kwargs and all(isinstance(x, int) for x in args):
        start, step = [*args, 1][:2] if args else [0, 1]
        return Counted(0, _ENDLESS, lambda k: start + k * step if args else k)
    parts = list(map(as_counted, args[:1] if function is enumerate else args))
    if parts and None not in parts:
        if function is enumerate:
            return _enumerate(parts[0], *args[1:], **kwargs)  # type: ignore[arg-type]
        if function is reversed and len(parts) == 1:
            return _reversed(*parts)  # type: ignore[arg-type]
        if function is zip and (not kwargs.get("strict") or _are_equally_long(parts)):
            return _zip(*parts)  # type: ignore[arg-type]
    plain = (iterate(x) if type(x) is Counted else x for x in args)
    return current().call(function, *plain, **kwargs)


def _are_equally_long(parts: Any) -> bool:
    return len({max(operator.index(x.length), 0) for x in parts}) == 1
