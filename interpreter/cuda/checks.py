"""Checks of device data that cost no wait: each is read with the next copy to the host."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from contextvars import ContextVar
from typing import Any, NamedTuple

from pir.core.definition import Namespace
from pir.core.errors import Error
from pir.core.operation import Op
from pir.core.types import Array


class Check(NamedTuple):
    """The worst number that an op has met, still on the device, and what to make of it."""

    worst: Array
    is_allowed: Callable[[int], bool]
    error: Callable[[int], Error]
    op: Op

    def judge(self, number: int) -> None:
        if not self.is_allowed(number):
            raise self.error(number).at(self.op, self.op.definition.semantics(self.op).name)


#: Those of the run in this thread, in the order in which they were first made.
pending: ContextVar[dict[Hashable, Check]] = ContextVar("pending")


class CheckingCupy:
    """CuPy, with the means for the kernel of `op` to check its operands."""

    def __init__(self, cupy: Namespace, op: Op) -> None:
        import cupyx

        self._cupy, self._op, self.errstate = cupy, op, cupyx.errstate

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)

    def require(self, cond: Any, error: Callable[[], Error]) -> None:
        self._note((), Check(cond.all(), bool, lambda _: error(), self._op), "minimum")

    def require_within(
        self, values: Array, low: int, high: int, error: Callable[[int], Error], subject: Hashable
    ) -> None:
        least, most = (values.min(), values.max()) if values.ndim else (values.copy(),) * 2
        self._note((subject, low), Check(least, low.__le__, error, self._op), "minimum")
        self._note((subject, high), Check(most, high.__ge__, error, self._op), "maximum")

    def _note(self, key: Hashable, check: Check, worse: str) -> None:
        """A loop that never reads keeps one number for each check, however long it runs."""
        checks, key = pending.get(), (self._op, key, worse)
        if key in checks:
            check = check._replace(worst=getattr(self, worse)(checks[key].worst, check.worst))
        checks[key] = check
