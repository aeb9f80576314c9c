"""Printing from a program as it runs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from string import Formatter
from typing import Any

import numpy as np

from pir.core.definition import as_tensor
from pir.core.errors import Error
from pir.core.types import Array, TensorType
from pir.core.value import Tensor
from pir.dialects.debug.probes import Probe

_is_muted = ContextVar("is_muted", default=False)
_HINT = 'write pir.debug.print("trip {}: {x:.3f}", i, x=x)'


@contextmanager
def muted() -> Iterator[None]:
    """For a run that only repeats another."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


def _pieces(text: str) -> list[tuple[str, str | None, str]]:
    """Each stretch of plain text, with the name and the format of the field after it."""
    try:
        parsed = list(Formatter().parse(text))
    except ValueError as error:
        raise Error(f"cannot read the format {text!r}: {error}", hint=_HINT) from None
    return [(plain, name, spec or "") for plain, name, spec, _ in parsed]


def _escaped(plain: str) -> str:
    return plain.replace("{", "{{").replace("}", "}}")


def _formatted(x: Any, spec: str) -> str:
    if re.search(r"\d{4}", spec):
        raise Error(f"the format {spec!r} is past the limit of 999 characters")
    try:
        if not isinstance(x, np.ndarray):
            return format(x, spec)
        if not spec or not x.ndim:
            return format(x.item(), spec) if spec else str(x)
        each: Any = {"all": lambda item: format(item.item(), spec)}
        return np.array2string(x, formatter=each)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"cannot print with the format {spec!r}: {error}", hint=_HINT) from None


class Print(Probe):
    """Print each time that the program gets here, as `print(text.format(...))` would.

    A format such as `{:.3f}` applies to each element. Values with no field follow the text.
    """

    def __call__(self, text: Any = "", /, *values: Any, **named: Any) -> None:
        if not isinstance(text, str):
            return self("{}", text, *values, **named)
        given = {str(k): x for k, x in enumerate(values)} | named
        operands: list[Tensor] = []
        plain_text = ""
        for plain, name, spec in self._fields(text, len(values)):
            plain_text += _escaped(plain)
            if name is None:
                continue
            if name not in given:
                raise Error(f"the format {text!r} has no value for field {name}", hint=_HINT)
            if isinstance(given[name], str | None):
                plain_text += _escaped(_formatted(given[name], spec))
            else:
                operands.append(as_tensor(given[name]))
                plain_text += f"{{:{spec}}}" if spec else "{}"
        self.build(*operands, text=plain_text)

    def _fields(self, text: str, positions: int) -> Iterator[tuple[str, str | None, str]]:
        numbers = map(str, count())
        pieces = [(a, next(numbers) if name == "" else name, b) for a, name, b in _pieces(text)]
        yield from pieces
        used = {name for _, name, _ in pieces}
        yield from ((" ", str(k), "") for k in range(positions) if str(k) not in used)

    def infer(self, *values: TensorType, text: str) -> None:
        if [name for _, name, _ in _pieces(text) if name is not None] != [""] * len(values):
            raise Error("its text needs one field with no name for each operand")
        self._filled(text, [np.zeros((), x.dtype) for x in values])

    def _filled(self, text: str, arrays: list[Array]) -> str:
        values = iter(arrays)
        return "".join(
            plain if name is None else plain + _formatted(next(values), spec)
            for plain, name, spec in _pieces(text)
        )

    def look(self, *arrays: Array, text: str) -> None:
        if not _is_muted.get():
            print(self._filled(text, list(arrays)))


print_ = Print("debug.print")
