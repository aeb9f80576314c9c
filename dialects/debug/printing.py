"""Printing from a program as it runs."""

from __future__ import annotations

import re
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import count
from string import Formatter
from typing import Any, NamedTuple

import numpy as np

from pir.core.building.operands import as_tensor
from pir.core.building.value import Tensor, Value
from pir.core.diagnostics.errors import Error
from pir.core.ir.types import Array, TensorType
from pir.dialects.debug.probes import Probe

_is_muted = ContextVar("is_muted", default=False)
_HINT = 'write pir.debug.print("step {}: {x:.3f}", i, x=x)'


@contextmanager
def muted() -> Iterator[None]:
    """Suppress printing, for a run that only repeats an earlier one."""
    token = _is_muted.set(True)
    try:
        yield
    finally:
        _is_muted.reset(token)


class _Piece(NamedTuple):
    """A run of plain text, and the field after it if it has a `name`."""

    plain: str
    name: str | None
    spec: str = ""
    conversion: str | None = None


def _pieces(text: str) -> list[_Piece]:
    try:
        parsed = list(Formatter().parse(text))
    except ValueError as error:
        raise Error(f"cannot read the format {text!r}: {error}", hint=_HINT) from None
    return [_Piece(plain, name, spec or "", conversion) for plain, name, spec, conversion in parsed]


def escaped(plain: str) -> str:
    return plain.replace("{", "{{").replace("}", "}}")


def _formatted(x: Any, spec: str, conversion: str | None = None) -> str:
    if re.search(r"\d{4}", spec):
        raise Error(f"the format {spec!r} is past the limit of 999 characters")
    try:
        if not isinstance(x, np.ndarray):
            return format(Formatter().convert_field(x, conversion), spec)
        if conversion == "r":
            return repr(x[()])
        if not spec or not x.ndim:
            return format(x.item(), spec) if spec else str(x)
        each: Any = {"all": lambda item: format(item.item(), spec)}
        return np.array2string(x, formatter=each)
    except (TypeError, ValueError, OverflowError) as error:
        raise Error(f"cannot print with the format {spec!r}: {error}", hint=_HINT) from None


def _fields(text: str, given: Iterable[str]) -> list[_Piece]:
    """The pieces of `text` with every field named, and then a field for each value without one."""
    numbers = map(str, count())
    pieces = [x._replace(name=next(numbers)) if x.name == "" else x for x in _pieces(text)]
    used = {piece.name for piece in pieces}
    for name in given:
        if name not in used:
            space, label = " " if pieces else "", "" if name.isdigit() else f"{name}="
            pieces.append(_Piece(space + label, name))
    return pieces


def _template(x: Any, spec: str, operands: list[Tensor], conversion: str | None = None) -> str:
    """`x` as text, with a field for each tensor in it. Those join `operands`."""

    def nested(item: Any) -> str:
        return escaped(repr(item)) if isinstance(item, str) else _template(item, spec, operands)

    if isinstance(x, dict):
        return "{{" + ", ".join(f"{escaped(repr(k))}: {nested(x[k])}" for k in x) + "}}"
    if isinstance(x, list | tuple):
        items = ", ".join(map(nested, x))
        return f"[{items}]" if isinstance(x, list) else f"({items}{',' * (len(x) == 1)})"
    if isinstance(x, str) or not (isinstance(x, Value) or hasattr(type(x), "__array__")):
        return escaped(_formatted(x, spec, conversion))
    operands.append(as_tensor(x))
    return "{!r}" if conversion == "r" else f"{{:{spec}}}" if spec else "{}"


def template_of(
    text: str, values: Sequence[Any], named: Mapping[str, Any]
) -> tuple[str, list[Tensor]]:
    """`text` with all but the tensors filled in, and those tensors."""
    given = {**{str(k): x for k, x in enumerate(values)}, **named}
    operands: list[Tensor] = []
    template = ""
    for plain, name, spec, conversion in _fields(text, given):
        template += escaped(plain)
        if name is None:
            continue
        if name not in given:
            raise Error(f"the format {text!r} has no value for field {name}", hint=_HINT)
        template += _template(given[name], spec, operands, conversion)
    return template, operands


def check_template(text: str, values: Sequence[TensorType]) -> None:
    if [x.name for x in _pieces(text) if x.name is not None] != [""] * len(values):
        raise Error("its text needs one field with no name for each operand")
    filled(text, [np.zeros((), x.dtype) for x in values])


def filled(text: str, arrays: Iterable[Array]) -> str:
    values = iter(arrays)
    return "".join(
        plain if name is None else plain + _formatted(next(values), spec, conversion)
        for plain, name, spec, conversion in _pieces(text)
    )


class Print(Probe):
    """Print each time that the program gets here, as `print(text.format(...))` would.

    A format such as `{:.3f}` applies to each element. Values with no field follow the text.
    """

    def __call__(self, text: Any = "", /, *values: Any, **named: Any) -> None:
        if not isinstance(text, str):
            return self("", text, *values, **named)
        template, operands = template_of(text, values, named)
        self.build(*operands, text=template)

    def infer(self, *values: TensorType, text: str) -> None:
        check_template(text, values)

    def observe(self, *arrays: Array, text: str) -> None:
        write.observe(*arrays, text=text + "\n", stream="stdout")


class Write(Probe):
    """Like `debug.print`, but with no newline at the end, and to "stdout" or "stderr"."""

    def __call__(self, text: str, values: Sequence[Any] = (), stream: str = "stdout") -> None:
        template, operands = template_of(text, values, {})
        self.build(*operands, text=template, stream=stream)

    def infer(self, *values: TensorType, text: str, stream: str) -> None:
        if stream not in ("stdout", "stderr"):
            raise Error(f'the stream must be "stdout" or "stderr", not {stream!r:.60}')
        check_template(text, values)

    def observe(self, *arrays: Array, text: str, stream: str) -> None:
        if not _is_muted.get():
            print(filled(text, arrays), end="", file=getattr(sys, stream))


print_ = Print("debug.print")
write = Write("debug.write")
