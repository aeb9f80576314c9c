"""Deferred checks of device data.

Reading the outcome of a check at once would synchronise with the device. So a kernel only records
the value to test, which comes to the host with the next copy, or at the end of the run.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple

from pir.core.definition import Namespace
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array
from pir.core.operation import Op

# A loop that copies nothing to the host must not fill the device, or run for ever on a bad index.
_MAX_PENDING = 1024


class Check(NamedTuple):
    """`op` fails with `error(value)` unless `low <= value <= high`."""

    op: Op
    value: Array
    low: int
    high: int
    error: Callable[[int], Error]


class PendingChecks:
    def __init__(self, download: Callable[[Sequence[Array]], list[Array]]) -> None:
        self._download = download
        self._checks: list[Check] = []

    def add(self, check: Check) -> None:
        self._checks.append(check)
        if len(self._checks) == _MAX_PENDING:
            self.flush()

    def flush(self, *arrays: Array) -> list[Array]:
        """Raises for the oldest check that fails. `arrays` come to the host in the same transfer.

        A failed check stays pending, so that every later flush reports it too.
        """
        count = len(self._checks)
        copies = self._download([*(check.value for check in self._checks), *arrays])
        for (op, _, low, high, error), value in zip(self._checks, map(int, copies[:count])):
            if not low <= value <= high:
                raise error(value).at(op, op.definition.semantics(op).name) from None
        self._checks.clear()
        return copies[count:]


#: The checks of the run in this thread.
pending_checks: ContextVar[PendingChecks] = ContextVar("pending_checks")


class CheckingCupy:
    """CuPy, with the means for the kernel of `op` to check its operands."""

    def __init__(self, cupy: Namespace, op: Op) -> None:
        self._cupy, self._op = cupy, op

    def __getattr__(self, name: str) -> Any:
        return getattr(self._cupy, name)

    def require(self, cond: Any, error: Callable[[], Error]) -> None:
        pending_checks.get().add(Check(self._op, cond.all(), True, True, lambda _: error()))

    def require_within(
        self, values: Array, low: int, high: int, error: Callable[[int], Error]
    ) -> None:
        for extreme in (values.min(), values.max()) if values.ndim else (values.copy(),):
            pending_checks.get().add(Check(self._op, extreme, low, high, error))
