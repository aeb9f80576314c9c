"""The errors that pir raises."""

from __future__ import annotations

from typing import Self

from xdsl.ir import Operation

from pir.core.diagnostics.location import describe, user_location


class Error(Exception):
    """A mistake in a program or in what it was given.

    Reads as `file:line: op: message`, followed by details and a hint on lines of their own.
    """

    def __init__(self, message: str, *details: str, hint: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.details = list(details)
        self.hint = hint
        self.where = describe(user_location())
        self.op_name: str | None = None

    def at(self, op: Operation, name: str | None = None) -> Self:
        """Blame `op`, and the line that made it."""
        self.where, self.op_name = describe(op.location), name or op.name
        return self

    def __str__(self) -> str:
        head = ": ".join(part for part in (self.where, self.op_name, self.message) if part)
        hint = [f"hint: {self.hint}"] if self.hint else []
        return "\n  ".join([head, *self.details, *hint])


class RaisedAt(str):
    """The note on an exception of the user's that `debug.raise` raised."""


def is_raised_by_program(error: BaseException) -> bool:
    return any(isinstance(note, RaisedAt) for note in getattr(error, "__notes__", ()))


def account_of(cause: Exception) -> str:
    """What went wrong, as a detail of another error."""
    return str(cause) if isinstance(cause, Error) else f"{type(cause).__name__}: {cause}"


class OutOfRangeError(Error, IndexError):
    """An index lies outside its axis."""

    @classmethod
    def of(cls, index: int, axis: int, size: int) -> OutOfRangeError:
        return cls(f"index {index} is out of bounds for axis {axis} with size {size}")


class UnlikePythonError(Error):
    """Python would have gone on here, with a longer integer, a float or a shorter slice."""


class CallError(Error, TypeError):
    """The arguments of a call do not fit the parameters."""


class TracedValueError(Error, TypeError):
    """Python asked for the contents of a value that has none until the program runs."""
