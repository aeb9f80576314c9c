"""Checks of device data that cost no wait: each is read with the next copy to the host."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from itertools import islice
from typing import Any, NamedTuple

from pir.core.definition import Namespace
from pir.core.errors import Error
from pir.core.operation import Op
from pir.core.types import Array

_MOST_OPEN = 1024  # a loop that never reads must not fill the device with them


class Limits(NamedTuple):
    """What a number that `op` meets must lie within, and the error, from it and its details."""

    op: Op
    low: int
    high: int
    error: Callable[..., Error]


class Checks:
    """The numbers that are still to be judged, oldest first, each after the number of its limits.

    Details for its error may follow one.
    """

    def __init__(self, cupy: Namespace) -> None:
        self._xp = cupy
        self._limits: list[Limits] = []
        self._numbering: dict[Hashable, int] = {}
        self.open: list[tuple[Any, ...]] = []

    def note(self, value: Array, limits: Limits, subject: Hashable, *details: Array) -> None:
        key = limits.op, limits.low, limits.high, subject
        if key not in self._numbering:
            self._numbering[key] = len(self._limits)
            self._limits.append(limits)
        self.open.append((self._numbering[key], value, *details))
        if len(self.open) == _MOST_OPEN:
            self._keep_first_failure()

    def _keep_first_failure(self) -> None:
        """Which one that is only the device knows, so its number stays there too."""
        xp, (first, *others) = self._xp, (entry[0] for entry in self.open)
        columns = range(1, max(map(len, self.open)))  # a short entry repeats its last
        values, *details = (xp.stack([x[min(k, len(x) - 1)] for x in self.open]) for k in columns)
        numbers = xp.concatenate([xp.asarray(first).reshape(1), xp.asarray(others)])
        low, high = xp.asarray([(x.low, x.high) for x in self._limits])[numbers].T
        position = ((values < low) | (values > high)).argmax(0)
        self.open = [tuple(column[position] for column in (numbers, values, *details))]

    def judge(self, copies: Iterator[Array]) -> None:
        """Takes one of `copies` for each item of each entry in `open`."""
        lengths, self.open = list(map(len, self.open)), []
        for length in lengths:
            number, value, *details = map(int, islice(copies, length))
            op, low, high, error = self._limits[number]
            if not low <= value <= high:
                raise error(value, *details).at(op, op.definition.semantics(op).name)


#: Those of the run in this thread.
checks: ContextVar[Checks] = ContextVar("checks")


class CheckingCupy:
    """CuPy, with the means for the kernel of `op` to check its operands."""

    def __init__(self, cupy: Namespace, op: Op) -> None:
        self._cupy, self._op = cupy, op

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)

    def require(
        self, cond: Any, error: Callable[..., Error], subject: Hashable = None, *details: Array
    ) -> None:
        """`error` is given the `details`, which are single integers."""
        count = len(details)
        limits = Limits(self._op, True, True, lambda _, *numbers: error(*numbers[:count]))
        checks.get().note(cond.all(), limits, subject, *(x.copy() for x in details))

    def require_within(
        self, values: Array, low: int, high: int, error: Callable[[int], Error], subject: Hashable
    ) -> None:
        """`subject` tells apart the checks of one op whose errors differ."""
        limits = Limits(self._op, low, high, lambda value, *_: error(value))
        for extreme in (values.min(), values.max()) if values.ndim else (values.copy(),):
            checks.get().note(extreme, limits, subject)
