"""Checks of device data that cost no wait: each is read with the next copy to the host."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from typing import Any, NamedTuple

from pir.core.definition import Namespace
from pir.core.errors import Error
from pir.core.operation import Op
from pir.core.types import Array

_MOST_OPEN = 1024  # a loop that never reads must not fill the device with them


class Limits(NamedTuple):
    """What a number that `op` meets must lie within, and the error if it does not."""

    op: Op
    low: int
    high: int
    error: Callable[[int], Error]


class Checks:
    """The numbers that are still to be judged, oldest first, each with the number of its limits."""

    def __init__(self, cupy: Namespace) -> None:
        self._xp = cupy
        self._limits: list[Limits] = []
        self._numbering: dict[Hashable, int] = {}
        self.open: list[tuple[Any, Array]] = []

    def note(self, value: Array, limits: Limits, subject: Hashable) -> None:
        key = limits.op, limits.low, limits.high, subject
        if key not in self._numbering:
            self._numbering[key] = len(self._limits)
            self._limits.append(limits)
        self.open.append((self._numbering[key], value))
        if len(self.open) == _MOST_OPEN:
            self._keep_first_failure()

    def _keep_first_failure(self) -> None:
        """Which one that is only the device knows, so its number stays there too."""
        xp, (first, *others) = self._xp, (number for number, _ in self.open)
        values = xp.stack([value for _, value in self.open])
        numbers = xp.concatenate([xp.asarray(first).reshape(1), xp.asarray(others)])
        low, high = xp.asarray([(x.low, x.high) for x in self._limits])[numbers].T
        position = ((values < low) | (values > high)).argmax(0)
        self.open = [(numbers[position], values[position])]

    def judge(self, copies: Iterator[Array]) -> None:
        """Takes one of `copies` for each half of each pair in `open`."""
        count, self.open = len(self.open), []
        for _ in range(count):
            (op, low, high, error), value = self._limits[int(next(copies))], int(next(copies))
            if not low <= value <= high:
                raise error(value).at(op, op.definition.semantics(op).name)


#: Those of the run in this thread.
checks: ContextVar[Checks] = ContextVar("checks")


class CheckingCupy:
    """CuPy, with the means for the kernel of `op` to check its operands."""

    def __init__(self, cupy: Namespace, op: Op) -> None:
        self._cupy, self._op = cupy, op

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)

    def require(self, cond: Any, error: Callable[[], Error], subject: Hashable = None) -> None:
        checks.get().note(cond.all(), Limits(self._op, True, True, lambda _: error()), subject)

    def require_within(
        self, values: Array, low: int, high: int, error: Callable[[int], Error], subject: Hashable
    ) -> None:
        """`subject` tells apart the checks of one op whose errors differ."""
        for extreme in (values.min(), values.max()) if values.ndim else (values.copy(),):
            checks.get().note(extreme, Limits(self._op, low, high, error), subject)
